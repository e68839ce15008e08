"""LLVM text for a program, with its memory, or for a mathematical routine that programs call.

A program's entry point is `run(addresses, count, callback)`. `addresses` lists the scratch memory, the inputs,
the outputs and the constants. It runs `count` chains, one group of lanes after another, and returns the bytes
in its own stack frame.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sievewalk.graph import Array, Node, Shape, loops, variable
from sievewalk.graph.node import without_repeats
from sievewalk.native import avx512, machine
from sievewalk.native.assembly import Block, Function, Value
from sievewalk.native.functions import VECTOR_FUNCTIONS
from sievewalk.native.instructions import INSTRUCTIONS, lane_by_lane
from sievewalk.native.lowering import Scope
from sievewalk.native.machine import Source, Target
from sievewalk.native.storage import Buffer, Index, Registers, Shared, Storage, affine_form, row_major_strides

# A call spills every vector register, but each inlined function takes milliseconds to compile.
_LEAST_REPEATS_TO_INLINE, _MOST_INLINED = 8, 32
_LEAST_REPEATS_TO_OPTIMISE = 10


@dataclass
class CallbackSite:
    """Where in scratch memory a callback finds its status, lanes and inputs, and leaves its results."""

    callback: loops.Callback
    slots: list[tuple[int, Shape, type]]


@dataclass(eq=False)
class _Constant:
    module: "Module"
    node: Node

    def __post_init__(self) -> None:
        self.form = affine_form(self.node.value) if self.node.size > 1 else None

    def read(self, index: Index) -> Value:
        code, data = self.module.code, self.node.value
        known = [position if stride else 0 for position, stride in zip(index, data.strides, strict=True)]
        literals = [position for position in known if isinstance(position, int)]
        if len(literals) == len(known):
            return code.literal(data.item(*literals))
        if self.form:
            return code.value(code.weighted_sum(*self.form, known))
        return self.module.in_memory(self.node).read(known)


class Module:
    """The emitter of one function."""

    def __init__(self, lanes: int, target: Target | None = None) -> None:
        self.lanes, self.target = lanes, target or machine.host()
        self._instructions = INSTRUCTIONS | (avx512.INSTRUCTIONS if self.target.has_avx512 else {})
        self._recipes = VECTOR_FUNCTIONS | (avx512.VECTOR_FUNCTIONS if self.target.has_avx512 else {})
        # Enough sums in progress to keep the multipliers busy, in at most half of the registers.
        self.tile_height = min(8, max(2, self.target.register_doubles // (2 * lanes)))
        self.data: list[Array] = []
        self.callbacks: list[CallbackSite] = []
        self.scratch_entries = self._scratch_in_use = self._inlined = self._first_data = 0
        self._routines: dict[str, Source] = {}
        self._constants: dict[Node, Storage] = {}
        self._in_memory: dict[Node, Shared] = {}
        self.code = Function(lanes)

    def source(self, name: str, returns: str, parameters: str) -> Source:
        text = self.code.text(f"{returns} @{name}({parameters})")
        return Source(
            name, text, (*self._routines.values(),), self.code.mean_repeats >= _LEAST_REPEATS_TO_OPTIMISE
        )

    def write_program(
        self, inputs: Sequence[Node], outputs: Sequence[Node], shared: Collection[Node]
    ) -> Source:
        code, self._first_data = self.code, 1 + len(inputs) + len(outputs)
        code.root.end = "finish"
        count = Value("%count", int, True, code.root)
        groups = code.binary(
            "udiv", code.binary("add", count, code.literal(self.lanes - 1)), code.literal(self.lanes)
        )
        always = code.binary("icmp ne", count, code.literal(-1))
        with code.loop(code.root, groups) as (block, group):

            def argument(number: int, node: Node) -> Buffer:
                offset = code.weighted_sum(0, [node.size * self.lanes], [group])
                return Buffer(
                    code, node.shape, node.dtype, code.advance(self._address(number), "i64", offset), block
                )

            given: dict[Node, Storage] = {
                node: Shared(code, row_major_strides(node.shape), node.dtype, self._address(number))
                if node in shared
                else argument(number, node)
                for number, node in enumerate(inputs, 1)
            }
            targets = [argument(number, node) for number, node in enumerate(outputs, 1 + len(inputs))]
            chains = code.value(code.weighted_sum(0, [self.lanes, 1], [group, code.lane_numbers()]))
            mask = code.binary("icmp slt", chains, count)
            scope = Scope(self, block, mask, given, dict(zip(outputs, targets, strict=True)))
            for result, target in zip(scope.run(outputs), targets, strict=True):
                scope.copy(result, target)
        code.cut_long_blocks(always)
        code.root.lines += ["br label %finish", "finish:"]
        top, bottom = (
            code.convert("ptrtoint", code.call(f"llvm.{name}.p0", bytes, True), int)
            for name in ("addressofreturnaddress", "stacksave")
        )
        code.root.lines.append(f"ret {code.typed(code.binary('sub', top, bottom))}")
        return self.source("run", "i64", "ptr %addresses, i64 %count, ptr %callback")

    def _address(self, number: int) -> Value:
        slot = self.code.advance(Value("%addresses", bytes, True, self.code.root), "ptr", number)
        return self.code.pure(f"load ptr, ptr {slot.text}", bytes, True)

    def constant(self, node: Node) -> Storage:
        if node not in self._constants:
            self._constants[node] = _Constant(self, node)
        return self._constants[node]

    def in_memory(self, node: Node) -> Shared:
        if node not in self._in_memory:
            data = (
                without_repeats(node.value).astype(int) if node.dtype is bool else without_repeats(node.value)
            )
            strides = [
                stride // 8 if length > 1 else 0
                for stride, length in zip(data.strides, data.shape, strict=True)
            ]
            address = self._address(self._first_data + len(self.data))
            self._in_memory[node] = Shared(self.code, strides, node.dtype, address)
            self.data.append(data)
        return self._in_memory[node]

    def scratch(self, shape: Shape, dtype: type, block: Block) -> Buffer:
        pointer = self.code.advance(self._address(0), "i64", self._scratch_in_use * self.lanes)
        self._scratch_in_use += math.prod(shape)
        self.scratch_entries = max(self.scratch_entries, self._scratch_in_use)
        return Buffer(self.code, shape, dtype, pointer, block)

    @contextmanager
    def temporary_scratch(self) -> Iterator[None]:
        in_use = self._scratch_in_use
        yield
        self._scratch_in_use = in_use

    def add_callback(self, node: Node, block: Block) -> tuple[int, list[Buffer]]:
        site, buffers = CallbackSite(node.detail, []), []
        for shape, dtype in [
            ((), bool),
            *((arg.shape, arg.dtype) for arg in node.args),
            *node.detail.results,
        ]:
            site.slots.append((self._scratch_in_use, shape, dtype))
            buffers.append(self.scratch(shape, dtype, block))
        self.callbacks.append(site)
        return len(self.callbacks) - 1, buffers

    def inline(self, function: Callable[..., Node | Sequence[Node]], values: Sequence[Value]) -> list[Value]:
        """Emit a function of scalar nodes in place."""
        code = self.code
        names = [variable((), value.dtype, ("argument", number)) for number, value in enumerate(values)]
        results = function(*names)
        given = {name: Registers(code, (), [value]) for name, value in zip(names, values, strict=True)}
        scope = Scope(self, code.innermost(*values), code.literal(True), given)
        return [each.read(()) for each in scope.run([results] if isinstance(results, Node) else results)]

    def elementwise(self, op: str, values: Sequence[Value], detail: str | None = None) -> Value:
        if op in self._instructions:
            return self._instructions[op](self.code, *values)
        routine = None if detail == "lanewise" else self._recipes.get(op)
        block, key = self.code.innermost(*values), (op, detail, *values)
        if key not in block.known:
            if routine and block.repeats >= _LEAST_REPEATS_TO_INLINE and self._inlined < _MOST_INLINED:
                self._inlined += 1
                block.known[key] = self.inline(routine, values)[0]
            else:
                callee = _routine(op, len(values), routine, self.lanes, self.target)
                self._routines[callee.name] = callee
                block.known[key] = self.code.call(callee.name, float, False, *map(self.code.widen, values))
        result: Value = block.known[key]
        return result


@functools.cache
def _routine(op: str, arity: int, recipe: Callable[..., Node] | None, lanes: int, target: Target) -> Source:
    module = Module(lanes, target)
    code = module.code
    parameters = [Value(f"%x{number}", float, False, code.root) for number in range(arity)]
    result = module.inline(recipe, parameters)[0] if recipe else lane_by_lane(code, op, *parameters)
    code.root.lines.append(f"ret {code.typed(code.widen(result))}")
    name = f"{'vector' if recipe else 'lanewise'}.{op}"
    return module.source(name, code.type_name(float), ", ".join(map(code.typed, parameters)))
