"""The instructions for one entry of a node, or one row of a pass. Emitters of whole arrays build on these."""

import abc
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Node, Shape, loops, ops, variable
from sievewalk.graph.node import COPY_LIMIT_BYTES, without_repeats
from sievewalk.native.assembly import CodeBlock, Position, Value
from sievewalk.native.elementary import bits_of
from sievewalk.native.instructions import lane_by_lane
from sievewalk.native.machine import Processor, Source
from sievewalk.native.module import Module
from sievewalk.native.schedule import SMALL, Job, accumulates, looped_axes, row_axis
from sievewalk.native.storage import Buffer, Cells, Index, Registers, Storage, replaced, row_major_strides

# A call spills every vector register, but each inlined function takes milliseconds to compile.
_LEAST_REPEATS_TO_INLINE, _MOST_INLINED = 8, 32
# A running product stays within this factor of one, so that one more factor cannot overflow unseen.
_PRODUCT_RANGE = 1e150


def _multiply_in(product: Node, logs: Node, factor: Node) -> Sequence[Node]:
    """One step of a sum of logs, taken as the log of a product. Logs are needed only when that gets extreme."""
    larger = product * factor
    # One comparison, in which the bits of anything below the range wrap round to lie above it.
    low, high = bits_of(1 / _PRODUCT_RANGE), bits_of(_PRODUCT_RANGE)
    extreme = ops.float_bits(larger) + (2**63 - low) > high - low - 2**63

    def take_logs(state: tuple[Node, ...]) -> tuple[Node, ...]:
        _, total, first, second = state
        return ops.cast(1.0, float), total + (ops.log(first) + ops.log(second)), first, second

    before: tuple[Node, ...] = (larger, logs, product, factor)
    return loops.when(extreme, take_logs, before)[:2]


def identity_of(kind: str, dtype: type) -> float:
    largest = np.inf if dtype is float else 2**63 - 1
    numbers = {"multiply": 1, "bitwise_and": -1, "maximum": -largest, "minimum": largest}
    identity: float = dtype(numbers.get(kind, -0.0))
    return identity


def _aligned(index: Index, shape: Shape) -> tuple[Position, ...]:
    """The index of an argument that is broadcast."""
    if not shape:
        return ()
    trailing = index[len(index) - len(shape) :]
    return tuple(position if length > 1 else 0 for position, length in zip(trailing, shape, strict=True))


def _stays_within(index: Node, length: int) -> bool:
    """Large data are borrowed, not copied, so the user may change them while the code runs."""
    if not index.is_constant:
        return False
    data = without_repeats(index.value)
    return bool(data.nbytes <= COPY_LIMIT_BYTES and data.min() >= 0 and data.max() < length)


def _siblings(node: Node, index: tuple[Position, ...]) -> list[tuple[Position, ...]]:
    """The entries of a reduction that should share a loop with this one, and so what they have in common."""
    choices: list[Sequence[Position]] = [
        range(length) if isinstance(position, int) and length <= SMALL else [position]
        for position, length in zip(index, node.shape, strict=True)
    ]
    has_loop = not set(node.detail[1]).isdisjoint(looped_axes(node.args[0].shape))
    few = math.prod(map(len, choices)) <= SMALL**2
    return list(itertools.product(*choices)) if has_loop and few else [index]


@dataclass
class Tile:
    """Some rows of an array. `slots` says where each is kept in the buffer."""

    buffer: Buffer
    axis: int
    slots: Mapping[Position, Position]

    def read(self, index: Index) -> Value | None:
        slot = self.slots.get(index[self.axis])
        return None if slot is None else self.buffer.read(replaced(index, self.axis, slot))


class Scope(abc.ABC):
    """The emitter of one graph: a program, a loop's body or a mathematical function.

    `mask` says which lanes' results will be used. A root with one of `destinations` is best written there.
    """

    def __init__(
        self,
        module: Module,
        block: CodeBlock,
        mask: Value,
        given: Mapping[Node, Storage],
        destinations: Mapping[Node, Buffer] | None = None,
    ) -> None:
        self.module, self.code, self.block, self.mask = module, module.code, block, mask
        self.stored = dict(given)
        self.destinations = destinations or {}
        self.tiles: Mapping[Node, Tile] = {}
        self._rows: dict[Node, dict[Position, Buffer]] = {}
        self._results: dict[Node, Sequence[Storage]] = {}
        self._entries: dict[tuple[Node, tuple[Position, ...]], Value] = {}

    @abc.abstractmethod
    def run(self, roots: Sequence[Node]) -> list[Storage]:
        """Emit all that the roots need, and say where each is."""

    def storage(self, node: Node) -> Storage:
        return self.module.constant(node, self.block) if node.is_constant else self.stored[node]

    def buffer(self, node: Node) -> Buffer:
        return self.destinations.get(node) or self.module.scratch(node.shape, node.dtype, self.block)

    def cells(self, shape: Shape, dtype: type) -> Cells:
        return Cells(self.code, shape, [self.code.cell(dtype) for _ in np.ndindex(shape)])

    def visit(
        self,
        block: CodeBlock,
        shape: Shape,
        fixed: Mapping[int, Position] | None = None,
        *,
        rolled: bool = False,
    ) -> Iterator[tuple[CodeBlock, tuple[Position, ...]]]:
        """Each index of the shape that agrees with `fixed`, with the block in which it holds.

        If `rolled`, only the smallest axes are unrolled.
        """
        choices: dict[int, Sequence[Position]] = {
            axis: [position] for axis, position in (fixed or {}).items()
        }
        with ExitStack() as nest:
            for axis, length in enumerate(shape):
                if axis not in choices and (axis in looped_axes(shape) or (rolled and length > SMALL)):
                    block, counter = nest.enter_context(self.code.loop(block, length))
                    choices[axis] = [counter]
            for index in itertools.product(
                *(choices.get(axis, range(size)) for axis, size in enumerate(shape))
            ):
                yield block, index

    def fill(self, target: Buffer | Cells, entry: Callable[[Index], Value]) -> None:
        for block, index in self.visit(self.block, target.shape):
            target.set(block, index, entry(index))

    def copy(self, source: Storage, target: Buffer | Cells) -> None:
        if not (
            isinstance(source, Buffer) and isinstance(target, Buffer) and source.pointer == target.pointer
        ):
            self.fill(target, source.read)

    def do_row(
        self, jobs: list[Job], targets: Mapping[Node, Buffer | Cells], block: CodeBlock, row: Position
    ) -> None:
        for job in jobs:
            for inner, index in self.visit(
                block, job.domain, dict.fromkeys(looped_axes(job.domain)[:1], row)
            ):
                self._do(job, targets[job.node], inner, index)

    def _do(self, job: Job, target: Buffer | Cells, block: CodeBlock, index: Index) -> None:
        node = job.node
        if not accumulates(node):
            target.set(block, index, self.entry(node, index))
        elif node.op == "concatenate":
            position = self.code.weighted_sum(job.offset, row_major_strides(job.domain), list(index))
            target.set(block, [position], self.entry(job.sources[0], index))
        elif node.op == "scatter_add":
            place = self._positions(node.args[1:], node.shape, index)
            target.set(block, place, self.combine("add", target.get(block, place), node.args[0], index))
        elif target.shape != node.shape:
            self._add_log(target, block, self.entry(node.args[0], index))
        else:
            place = [position for axis, position in enumerate(index) if axis not in node.detail[1]]
            target.set(
                block, place, self.combine(node.detail[0], target.get(block, place), node.args[0], index)
            )

    def _running_product(self, block: CodeBlock) -> Cells:
        """The product of the latest factors, and the sum of the logs of the earlier ones."""
        running = self.cells((2,), float)
        running.set(block, [0], self.code.literal(1.0))
        running.set(block, [1], self.code.literal(0.0))
        return running

    def _add_log(self, running: Buffer | Cells, block: CodeBlock, factor: Value) -> None:
        state = [running.get(block, [0]), running.get(block, [1]), factor]
        for number, value in enumerate(self.inline(_multiply_in, state)):
            running.set(block, [number], value)

    def _sum_of_logs(self, running: Buffer | Cells, block: CodeBlock) -> Value:
        return self._combine_value("add_logs", running.get(block, [1]), running.get(block, [0]))

    def reduced(self, node: Node, block: CodeBlock, indices: Sequence[Index]) -> list[Value]:
        """Some entries of a reduction, in one loop."""
        (kind, axes), source = node.detail, node.args[0]
        kept = [axis for axis in range(source.ndim) if axis not in axes]
        as_product = kind == "add_logs" and source.size > SMALL * node.size
        totals = [self._running_product(block) if as_product else self.cells((), node.dtype) for _ in indices]
        for total in [] if as_product else totals:
            total.set(block, (), self.code.literal(identity_of(kind, node.dtype)))
        for inner, place in self.visit(block, source.shape, dict.fromkeys(kept, 0), rolled=len(indices) > 1):
            for total, index in zip(totals, indices, strict=True):
                full = list((dict(enumerate(place)) | dict(zip(kept, index, strict=True))).values())
                if as_product:
                    self._add_log(total, inner, self.entry(source, full))
                else:
                    total.set(inner, (), self.combine(kind, total.get(inner, ()), source, full))
        return [self._sum_of_logs(total, block) if as_product else total.get(block, ()) for total in totals]

    def combine(self, kind: str, so_far: Value, source: Node, index: Index) -> Value:
        if kind == "add" and source.op == "multiply" and source.dtype is float:
            factors = [self.entry(arg, _aligned(index, arg.shape)) for arg in source.args]
            return self.elementwise("fma", [*factors, so_far])
        return self._combine_value(kind, so_far, self.entry(source, index))

    def _combine_value(self, kind: str, so_far: Value, value: Value) -> Value:
        if kind == "add_logs":
            kind, value = "add", self.elementwise("log", [value])
        return self.elementwise(kind, [so_far, value])

    def entry(self, node: Node, index: Index) -> Value:
        if node.op == "constant" or node in self.stored:
            return self.storage(node).read(index)
        if node in self.tiles and (held := self.tiles[node].read(index)):
            return held
        if node in self._rows:
            return self._from_row(node, index, self._rows[node])
        key = (node, tuple(index))
        if key not in self._entries:
            self._entries[key] = self.compute(node, key[1])
        return self._entries[key]

    def _from_row(self, node: Node, index: Index, rows: dict[Position, Buffer]) -> Value:
        """An entry of an array whose rows are each stored when first needed."""
        axis = row_axis(node.shape)
        row = index[axis]
        if row not in rows:
            block = self.code.innermost(self.block, row)
            buffer = self.module.scratch(replaced(node.shape, axis, 1), node.dtype, block)
            for inner, place in self.visit(block, node.shape, {axis: row}):
                buffer.set(inner, replaced(place, axis, 0), self.compute(node, place))
            rows[row] = buffer
        return rows[row].read(replaced(index, axis, 0))

    def _positions(self, indices: Sequence[Node], lengths: Shape, index: Index) -> list[Position]:
        positions: list[Position] = []
        for each, length in zip(indices, lengths, strict=True):
            value = self.entry(each, _aligned(index, each.shape))
            if value.is_literal and value.uniform:
                positions.append(min(max(int(value.text), 0), length - 1))
            elif _stays_within(each, length):
                positions.append(value)
            else:  # whatever a chain computes, it stays within the array
                raised = self.code.intrinsic("smax", value, self.code.literal(0))
                positions.append(self.code.intrinsic("smin", raised, self.code.literal(length - 1)))
        return positions

    def compute(self, node: Node, index: tuple[Position, ...]) -> Value:
        first = node.args[0]
        if node.op == "gather":
            return self.entry(first, self._positions(node.args[1:], first.shape, index))
        if node.op == "concatenate":
            entries = [self.entry(piece, at) for piece in node.args for at in np.ndindex(piece.shape)]
            return Registers(self.code, node.shape, entries).read(index)
        if node.op == "reduce":
            together = _siblings(node, index)
            totals = self.reduced(node, self.code.innermost(self.block, *index), together)
            self._entries.update({(node, each): total for each, total in zip(together, totals, strict=True)})
            return self._entries[node, index]
        values = [self.entry(arg, _aligned(index, arg.shape)) for arg in node.args]
        return values[0] if node.op == "broadcast" else self.elementwise(node.op, values, node.detail)

    def inline(self, function: Callable[..., Node | Sequence[Node]], values: Sequence[Value]) -> list[Value]:
        """Emit a function of scalar nodes in place."""
        code = self.code
        names = [variable((), value.dtype, ("argument", number)) for number, value in enumerate(values)]
        results = function(*names)
        given = {name: Registers(code, (), [value]) for name, value in zip(names, values, strict=True)}
        scope = type(self)(self.module, code.innermost(*values), code.literal(True), given)
        with self.module.formula():
            return [each.read(()) for each in scope.run([results] if isinstance(results, Node) else results)]

    def elementwise(self, op: str, values: Sequence[Value], detail: str | None = None) -> Value:
        if op in self.module.instructions:
            return self.module.instructions[op](self.code, *values)
        routine = None if detail == "lanewise" else self.module.recipes.get(op)
        block, key = self.code.innermost(*values), (op, detail, *values)
        if key not in block.known:
            if routine and block.repeats >= _LEAST_REPEATS_TO_INLINE and self.module.inlined < _MOST_INLINED:
                self.module.inlined += 1
                block.known[key] = self.inline(routine, values)[0]
            else:
                callee = _routine(type(self), op, len(values), routine, self.module.lanes, self.module.target)
                self.module.routines[callee.name] = callee
                block.known[key] = self.code.call(callee.name, float, False, *map(self.code.widen, values))
        result: Value = block.known[key]
        return result


@functools.cache
def _routine(
    emitter: type[Scope],
    op: str,
    arity: int,
    recipe: Callable[..., Node] | None,
    lanes: int,
    target: Processor,
) -> Source:
    module = Module(lanes, target)
    code = module.code
    parameters = [Value(f"%x{number}", float, False, code.root) for number in range(arity)]
    scope = emitter(module, code.root, code.literal(True), {})
    result = scope.inline(recipe, parameters)[0] if recipe else lane_by_lane(code, op, *parameters)
    code.root.lines.append(f"ret {code.typed(code.widen(result))}")
    name = f"{'vector' if recipe else 'lanewise'}.{op}"
    return module.source(name, code.type_name(float), ", ".join(map(code.typed, parameters)))
