"""A pass over rows that has matrix products in it, taken a few rows at a time.

Row by row, `X @ beta` is a chain of additions that wait for each other, and `X.T @ r` loads and stores all its
sums for each row. A tile of rows shares those loads and overlaps the waits (Goto and van de Geijn 2008,
"Anatomy of high-performance matrix multiplication"). Each sum keeps its order, so results do not change.
"""

import itertools
from collections.abc import Mapping
from contextlib import ExitStack

from sievewalk.graph import Node
from sievewalk.graph.node import ancestry
from sievewalk.native.assembly import CodeBlock, Position
from sievewalk.native.schedule import SMALL, Job, accumulates, looped_axes, row_axis
from sievewalk.native.scope import Scope, Tile
from sievewalk.native.storage import CACHE_LINE_ENTRIES, Buffer, Cells, replaced

_FEWEST_ROWS, _WIDEST_ROW = 32, 64
_CACHED_ENTRIES, _ROWS_AHEAD, _WIDEST_PREFETCHED_ROW = 2**17, 64, 128


def run_tiles(scope: Scope, jobs: list[Job], targets: Mapping[Node, Buffer | Cells]) -> int:
    """Do the jobs for as many whole tiles as there are, if that pays. Returns the number of rows done."""
    rows, code, height = jobs[0].rows, scope.code, scope.module.tile_height
    if rows < _FEWEST_ROWS:
        return 0
    fused = ancestry([source for job in jobs for source in job.sources], scope.stored.__contains__)
    products = [node for node in fused if _is_product(scope, node, rows)]
    transposed = {job: factor for job in jobs if (factor := _row_factor(scope, job)) is not None}
    if not products and not transposed:
        return 0

    def buffers(nodes: list[Node]) -> dict[Node, Buffer]:
        return {
            node: scope.module.scratch(replaced(node.shape, row_axis(node.shape), height), float, scope.block)
            for node in nodes
        }

    def hold(held: dict[Node, Buffer], block: CodeBlock, slots: Mapping[Position, Position]) -> None:
        scope.tiles = {
            node: Tile(buffer.settled(block), row_axis(node.shape), slots) for node, buffer in held.items()
        }

    sums, factors = buffers(products), buffers(list(transposed.values()))
    with code.loop(scope.block, rows // height) as (block, number):
        own = [code.weighted_sum(slot, [height], [number]) for slot in range(height)]
        for node, buffer in sums.items():
            _multiply(scope, node, buffer, block, own)
        for node in filter(lambda each: _is_streamed(each, rows), fused):
            _prefetch(scope, node, block, own[0])
        with code.loop(block, height) as (inner, slot):
            row = code.weighted_sum(0, [height, 1], [number, slot])
            hold(sums, inner, {row: slot})
            scope.do_row([job for job in jobs if job not in transposed], targets, inner, row)
            for node, buffer in factors.items():
                axis = row_axis(node.shape)
                for place, index in scope.visit(inner, node.shape, {axis: row}):
                    buffer.set(place, replaced(index, axis, slot), scope.entry(node, index))
        hold(factors, block, {row: slot for slot, row in enumerate(own)})
        for job in transposed:
            _add_rows(scope, job.node, targets[job.node], block, own)
    scope.tiles = {}
    return rows - rows % height


def matrix_product(scope: Scope, node: Node) -> Buffer:
    """A tile of the result at a time, in registers. At an edge, a tile overlaps the one before it."""
    code, result = scope.code, scope.buffer(node)
    shape = (3, 3) if scope.module.tile_height > 4 else (3, 2)
    with ExitStack() as nest:
        block, sides = scope.block, []
        for length, side in zip(node.shape, shape, strict=True):
            block, number = nest.enter_context(code.loop(block, -(-length // side)))
            start = code.value(code.weighted_sum(0, [side], [number]))
            start = code.intrinsic("smin", start, code.literal(length - side))
            sides.append([code.weighted_sum(offset, [1], [start]) for offset in range(side)])
        places = list(itertools.product(*sides))
        for place, total in zip(places, scope.reduced(node, block, places), strict=True):
            result.set(block, place, total)
    return result.settled(scope.block)


def _is_in_memory(scope: Scope, node: Node) -> bool:
    while node.op == "gather" and node not in scope.stored:
        node = node.args[0]
    return node.is_constant or node in scope.stored


def _sums_products(node: Node) -> bool:
    return (
        node.op == "reduce"
        and node.detail[0] == "add"
        and node.dtype is float
        and node.args[0].op == "multiply"
    )


def _has_short_rows(node: Node, rows: int) -> bool:
    return [node.shape[axis] for axis in looped_axes(node.shape)[:1]] == [rows] and (
        node.size <= _WIDEST_ROW * rows
    )


def _is_product(scope: Scope, node: Node, rows: int) -> bool:
    """Whether the node is like `X @ beta`."""
    return (
        _sums_products(node)
        and node not in scope.stored
        and not accumulates(node)
        and _has_short_rows(node, rows)
        and node.args[0].size > SMALL * node.size
        and all(_is_in_memory(scope, arg) for arg in node.args[0].args)
    )


def _row_factor(scope: Scope, job: Job) -> Node | None:
    """The r of a job that is like `X.T @ r`."""
    node = job.node
    if not (_sums_products(node) and accumulates(node) and node.size > SMALL and len(node.detail[1]) == 1):
        return None
    product = node.args[0]
    for factor, matrix in (product.args, product.args[::-1]):
        if (
            factor.size < product.size
            and _has_short_rows(factor, job.rows)
            and row_axis(factor.shape) - factor.ndim == row_axis(product.shape) - product.ndim
            and _is_in_memory(scope, matrix)
        ):
            return factor
    return None


def _is_streamed(node: Node, rows: int) -> bool:
    """Whether the node is data beyond the cache, which tiles read in an order that processors do not foresee."""
    return (
        node.is_constant
        and node.shape[:-1] == (rows,)
        and _CACHED_ENTRIES < node.size <= _WIDEST_PREFETCHED_ROW * rows
    )


def _prefetch(scope: Scope, node: Node, block: CodeBlock, row: Position) -> None:
    code, data = scope.code, scope.module.in_memory(node)
    by_rows = data.strides[1] == 1
    lines = -(-node.shape[1] * scope.module.tile_height // CACHE_LINE_ENTRIES) if by_rows else node.shape[1]
    weights = [data.strides[0], CACHE_LINE_ENTRIES if by_rows else data.strides[1]]
    code.declarations["llvm.prefetch.p0"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
    with code.loop(block, lines) as (inner, line):
        offset = code.weighted_sum(_ROWS_AHEAD * data.strides[0], weights, [row, line])
        address = code.advance(data.pointer, "i64", offset)
        inner.lines.append(f"call void @llvm.prefetch.p0(ptr {address.text}, i32 0, i32 2, i32 1)")


def _multiply(scope: Scope, node: Node, buffer: Buffer, block: CodeBlock, rows: list[Position]) -> None:
    axis = row_axis(node.shape)
    for place, index in scope.visit(block, node.shape, {axis: 0}):
        totals = scope.reduced(node, place, [replaced(index, axis, row) for row in rows])
        for slot, total in enumerate(totals):
            buffer.set(place, replaced(index, axis, slot), total)


def _add_rows(
    scope: Scope, node: Node, target: Buffer | Cells, block: CodeBlock, rows: list[Position]
) -> None:
    source, (axis,) = node.args[0], node.detail[1]
    for place, index in scope.visit(block, source.shape, {axis: 0}, rolled=True):
        column = index[:axis] + index[axis + 1 :]
        total = target.get(place, column)
        for row in rows:
            total = scope.combine("add", total, source, replaced(index, axis, row))
        target.set(place, column, total)
