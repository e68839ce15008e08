"""Emitters for the ops that take and give whole arrays: loops, callbacks and triangular algebra."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from sievewalk.graph import Node, loops
from sievewalk.graph.node import intern
from sievewalk.native.assembly import Block, Function, Position, Value
from sievewalk.native.schedule import SMALL
from sievewalk.native.storage import Buffer, Index, Registers, Storage

if TYPE_CHECKING:
    from sievewalk.native.lowering import Scope


class _Carried:
    """One part of a loop's state. A large one alternates between two buffers, so that it is never copied."""

    def __init__(self, scope: Scope, node: Node, initial: Storage) -> None:
        self.cells = scope.cells(node.shape, node.dtype) if node.size <= SMALL else None
        if self.cells:
            scope.copy(initial, self.cells)
            return
        self.buffers = [scope.module.scratch(node.shape, node.dtype, scope.block) for _ in range(2)]
        self.pointers = [scope.code.cell(bytes, uniform=True) for _ in self.buffers]
        scope.copy(initial, self.buffers[0])
        for cell, buffer in zip(self.pointers, self.buffers, strict=True):
            cell.set(scope.block, buffer.pointer)

    def enter(self, block: Block) -> tuple[Storage, Buffer | None]:
        """The present value, and where the next one belongs."""
        if self.cells:
            return self.cells.settled(block), None
        present, following = (
            dataclasses.replace(self.buffers[0], pointer=cell.get(block), block=block)
            for cell in self.pointers
        )
        self.buffers = [present, following]
        return present, following

    def leave(self, scope: Scope, old: Storage, new: Storage, mask: Value | None) -> None:
        target = self.cells or self.buffers[1]
        if mask is None:
            scope.copy(new, target)
        else:
            scope.fill(target, lambda index: scope.code.select(mask, new.read(index), old.read(index)))
        if not self.cells:
            for cell, buffer in zip(self.pointers, self.buffers[::-1], strict=True):
                cell.set(scope.block, buffer.pointer)


def _loop(scope: Scope, node: Node, limit: Storage, *given: Storage) -> list[Storage]:
    body: loops.Body = node.detail
    code, count = scope.code, len(body.carried)
    bound = dict(zip(body.carried + body.captured, given, strict=True))
    # A masked loop may not run at all, so work on its state stays inside even if that state never changes.
    pairs = zip(body.carried, body.updates, strict=True)
    moving = [(old, new) for old, new in pairs if old is not new or (body.masked and old.size <= SMALL)]
    state = {old: _Carried(scope, old, bound[old]) for old, _ in moving}
    stacks = [
        scope.buffer(intern("item", (node,), (body.length, *output.shape), output.dtype, count + number))
        for number, output in enumerate(body.outputs)
    ]
    times = limit.read(())
    assert times.uniform, "a loop's limit must be the same for all chains"
    steps: Position = int(times.text) if times.is_literal else times
    with scope.module.temporary_scratch(), code.loop(scope.block, steps) as (block, counter):
        branch = body.masked and steps == 1
        if body.masked:  # its limit says nothing of how often it runs
            block.repeats = 1 if branch else scope.block.repeats
        inside = bound | {body.counter: Registers(code, (), [code.value(counter)])}
        destinations: dict[Node, Buffer] = {}
        for old, new in moving:
            inside[old], following = state[old].enter(block)
            if following and not body.masked:
                destinations[new] = following
        rows = []
        for output, stack in zip(body.outputs, stacks, strict=True):
            offset = code.weighted_sum(0, [output.size * code.lanes], [counter])
            rows.append(
                Buffer(code, output.shape, output.dtype, code.advance(stack.pointer, "i64", offset), block)
            )
        mask = scope.mask
        if body.masked:
            mask = code.binary("and", mask, inside[body.carried[0]].read(()))
            code.leave_unless(block, code.any_lane(mask), block, rare=branch)
        inner = type(scope)(
            scope.module, block, mask, inside, dict(zip(body.outputs, rows, strict=True)) | destinations
        )
        results = inner.run([*(new for _, new in moving), *body.outputs])
        for result, row in zip(results[len(moving) :], rows, strict=True):
            inner.copy(result, row)
        for (old, _), result in zip(moving, results, strict=False):
            state[old].leave(inner, inside[old], result, mask if body.masked else None)
    return [state[old].enter(scope.block)[0] if old in state else bound[old] for old in body.carried] + [
        stack.settled(scope.block) for stack in stacks
    ]


def _callback(scope: Scope, node: Node, enabled: Storage, *inputs: Storage) -> Sequence[Storage]:
    code = scope.code
    number, (status, flags, *buffers) = scope.module.add_callback(node, scope.block)
    wanted = code.binary("and", scope.mask, enabled.read(()))
    flags.set(scope.block, (), wanted)
    for source, buffer in zip(inputs, buffers, strict=False):
        scope.copy(source, buffer)
    # Python raises the status last, so that even an exception which ctypes swallows ends the program.
    status.set(scope.block, (), code.literal(False))
    scope.block.lines.append(f"call void %callback(i64 {number})")
    code.leave_unless(scope.block, code.any_lane(status.get(scope.block, ())), code.root)
    return buffers[len(inputs) :]


def _less_inner_product(
    code: Function,
    block: Block,
    start: Value,
    length: Position,
    factors: Callable[[Block, Position], list[Value]],
) -> Value:
    total = code.cell(float)
    total.set(block, start)
    with code.loop(block, length) as (inner, position):
        left, right = factors(inner, position)
        negated = code.pure(f"fneg {code.typed(left)}", float, left.uniform, left)
        total.set(inner, code.intrinsic("fmuladd", negated, right, total.get(inner)))
    return total.get(block)


def _cholesky(scope: Scope, node: Node, matrix: Storage) -> Sequence[Storage]:
    """Column by column, as in Golub and Van Loan (2013), "Matrix Computations", section 4.2.5."""
    code, factor, size = scope.code, scope.buffer(node), node.shape[0]
    scope.fill(factor, lambda index: code.literal(0.0))

    def remainder(block: Block, row: Position, column: Position) -> Value:
        def factors(inner: Block, position: Position) -> list[Value]:
            return [factor.get(inner, (row, position)), factor.get(inner, (column, position))]

        return _less_inner_product(code, block, matrix.read((row, column)), column, factors)

    with code.loop(scope.block, size) as (outer, column):
        scale = code.binary(
            "fdiv", code.literal(1.0), code.intrinsic("sqrt", remainder(outer, column, column))
        )
        with code.loop(outer, code.weighted_sum(size, [-1], [column])) as (inner, below):
            row = code.weighted_sum(0, [1, 1], [column, below])
            factor.set(inner, (row, column), code.binary("fmul", remainder(inner, row, column), scale))
    return [factor.settled(scope.block)]


def _solve_lower(scope: Scope, node: Node, lower: Storage, right: Storage) -> Sequence[Storage]:
    """Forward substitution."""
    code, solution = scope.code, scope.buffer(node)
    with (
        code.loop(scope.block, node.shape[0]) as (outer, row),
        code.loop(outer, node.shape[1]) as (block, column),
    ):
        place: Index = (row, column)

        def factors(inner: Block, position: Position) -> list[Value]:
            return [lower.read((row, position)), solution.get(inner, (position, column))]

        rest = _less_inner_product(code, block, right.read(place), row, factors)
        solution.set(block, place, code.binary("fdiv", rest, lower.read((row, row))))
    return [solution.settled(scope.block)]


EMITTERS: dict[str, Callable[..., Sequence[Storage]]] = {
    "loop": _loop,
    "callback": _callback,
    "cholesky": _cholesky,
    "solve_lower": _solve_lower,
}
