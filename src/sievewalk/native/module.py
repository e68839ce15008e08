"""LLVM text for a program, with its memory, or for a mathematical routine that programs call."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sievewalk.graph import Array, Node, Shape, loops
from sievewalk.graph.node import without_repeats
from sievewalk.native import avx512, machine
from sievewalk.native.assembly import CodeBlock, Function, Value
from sievewalk.native.functions import VECTOR_FUNCTIONS
from sievewalk.native.instructions import INSTRUCTIONS
from sievewalk.native.machine import Processor, Source
from sievewalk.native.storage import Buffer, Index, Shared, Storage, affine_form

_LEAST_REPEATS_TO_OPTIMISE = 10
# LLVM makes cheaper instructions of these, and of limits such as the largest float. Data are hardly ever either.
_PLAIN_NUMBERS, _SMALLEST_LIMIT = (0.0, 0.5, 1.0, 2.0), 1e100


@dataclass
class CallbackSite:
    """Where in scratch memory a callback finds its status, lanes and inputs, and leaves its results."""

    callback: loops.Callback
    slots: list[tuple[int, Shape, type]]


@dataclass(eq=False)
class _Constant:
    """Single floats are loaded in `block`, so that the text serves other data. With no block they are literals."""

    module: Module
    node: Node
    block: CodeBlock | None
    form: tuple[int, list[int]] | None

    def read(self, index: Index) -> Value:
        code, data = self.module.code, self.node.value
        known = [position if stride else 0 for position, stride in zip(index, data.strides, strict=True)]
        literals = [position for position in known if isinstance(position, int)]
        if len(literals) == len(known):
            number = data.item(*literals)
            is_plain = abs(number) in _PLAIN_NUMBERS or not abs(number) < _SMALLEST_LIMIT
            if self.block is None or self.node.dtype is not float or is_plain:
                return code.literal(number)
            return self.module.load((self.node, *literals), number, self.block)
        if self.form:
            return code.value(code.weighted_sum(*self.form, known))
        return self.module.in_memory(self.node).read(known)


class Module:
    """One function's code, memory and routines. The addresses of `numbers`, then `data`, start at `first_data`."""

    def __init__(self, lanes: int, target: Processor | None = None) -> None:
        self.lanes, self.target = lanes, target or machine.host()
        self.instructions = INSTRUCTIONS | (avx512.INSTRUCTIONS if self.target.has_avx512 else {})
        self.recipes = VECTOR_FUNCTIONS | (avx512.VECTOR_FUNCTIONS if self.target.has_avx512 else {})
        # Enough sums in progress to keep the multipliers busy, in at most half of the registers.
        self.tile_height = min(8, max(2, self.target.register_doubles // (2 * lanes)))
        self.numbers: list[float] = []
        self.data: list[Array] = []
        self.callbacks: list[CallbackSite] = []
        self.scratch_entries = self._scratch_in_use = self.inlined = self.first_data = 0
        self.routines: dict[str, Source] = {}
        self._forms: dict[Node, tuple[int, list[int]] | None] = {}
        self._places: dict[Hashable, int] = {}
        self._in_formula = False
        self._in_memory: dict[Node, Shared] = {}
        self.code = Function(lanes)

    def source(self, name: str, returns: str, parameters: str) -> Source:
        text = self.code.text(f"{returns} @{name}({parameters})")
        return Source(
            name, text, (*self.routines.values(),), self.code.mean_repeats >= _LEAST_REPEATS_TO_OPTIMISE
        )

    def address(self, number: int) -> Value:
        slot = self.code.advance(Value("%addresses", bytes, True, self.code.root), "ptr", number)
        return self.code.pure(f"load ptr, ptr {slot.text}", bytes, True)

    def constant(self, node: Node, block: CodeBlock) -> Storage:
        if node not in self._forms:
            self._forms[node] = affine_form(node.value) if node.size > 1 else None
        return _Constant(self, node, None if self._in_formula else block, self._forms[node])

    @contextmanager
    def formula(self) -> Iterator[None]:
        """While a mathematical function is written out, constants are its coefficients, and never data."""
        before, self._in_formula = self._in_formula, True
        yield
        self._in_formula = before

    def load(self, key: Hashable, number: float, block: CodeBlock) -> Value:
        """Not hoisted out of the block: the many numbers of an unrolled loop would only be copied to the stack."""
        if key not in self._places:
            self._places[key] = len(self.numbers)
            self.numbers.append(number)
        place = self.code.advance(self.address(self.first_data), "double", self._places[key], block)
        return self.code.pure(f"load double, ptr {place.text}, align 8", float, True, place, block)

    def in_memory(self, node: Node) -> Shared:
        if node not in self._in_memory:
            data = (
                without_repeats(node.value).astype(int) if node.dtype is bool else without_repeats(node.value)
            )
            strides = [
                stride // 8 if length > 1 else 0
                for stride, length in zip(data.strides, data.shape, strict=True)
            ]
            address = self.address(self.first_data + 1 + len(self.data))
            self._in_memory[node] = Shared(self.code, strides, node.dtype, address)
            self.data.append(data)
        return self._in_memory[node]

    def scratch(self, shape: Shape, dtype: type, block: CodeBlock) -> Buffer:
        pointer = self.code.advance(self.address(0), "i64", self._scratch_in_use * self.lanes)
        self._scratch_in_use += math.prod(shape)
        self.scratch_entries = max(self.scratch_entries, self._scratch_in_use)
        return Buffer(self.code, shape, dtype, pointer, block)

    @contextmanager
    def temporary_scratch(self) -> Iterator[None]:
        in_use = self._scratch_in_use
        yield
        self._scratch_in_use = in_use

    def add_callback(self, node: Node, block: CodeBlock) -> tuple[int, list[Buffer]]:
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
