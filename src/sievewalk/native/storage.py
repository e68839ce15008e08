"""Where an array's entries are kept while native code runs.

In memory each entry takes eight bytes a lane, with the lanes side by side. Data that all lanes share
are read where NumPy keeps them.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sievewalk.graph import Array, Shape
from sievewalk.native.assembly import Cell, CodeBlock, Function, Position, Value

Index = Sequence[Position]
CACHE_LINE_ENTRIES = 8


def replaced[Entry](entries: Sequence[Entry], axis: int, new: Entry) -> tuple[Entry, ...]:
    return (*entries[:axis], new, *entries[axis + 1 :])


@functools.lru_cache(maxsize=1024)
def row_major_strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) if length > 1 else 0 for axis, length in enumerate(shape)]


class Storage(Protocol):
    def read(self, index: Index) -> Value: ...


@dataclass(eq=False)
class Registers:
    """A small array, as one value an entry."""

    function: Function
    shape: Shape
    values: list[Value]

    def read(self, index: Index) -> Value:
        if len(self.values) == 1:
            return self.values[0]
        function = self.function
        flat = function.weighted_sum(0, row_major_strides(self.shape), list(index))
        if isinstance(flat, int):
            return self.values[flat]
        chosen = self.values[0]
        for number, value in enumerate(self.values[1:], 1):
            chosen = function.select(
                function.binary("icmp eq", flat, function.literal(number)), value, chosen
            )
        return chosen


@dataclass(eq=False)
class Cells:
    """A small array that is still changing."""

    function: Function
    shape: Shape
    cells: list[Cell]

    def _cell(self, index: Index) -> Cell:
        flat = self.function.weighted_sum(0, row_major_strides(self.shape), list(index))
        assert isinstance(flat, int)
        return self.cells[flat]

    def get(self, block: CodeBlock, index: Index) -> Value:
        return self._cell(index).get(block)

    def set(self, block: CodeBlock, index: Index, value: Value) -> None:
        self._cell(index).set(block, value)

    def settled(self, block: CodeBlock) -> Storage:
        return Registers(self.function, self.shape, [cell.get(block) for cell in self.cells])


@dataclass(eq=False)
class Buffer:
    """An array in memory, with its own entries for each lane. It does not change during `block`."""

    function: Function
    shape: Shape
    dtype: type
    pointer: Value
    block: CodeBlock

    @property
    def _stored(self) -> type:
        return int if self.dtype is bool else self.dtype

    def _address(self, index: Index) -> Value:
        function = self.function
        strides = [stride * function.lanes for stride in row_major_strides(self.shape)]
        offset = function.weighted_sum(0, strides, list(index))
        if isinstance(offset, Value) and not offset.uniform:
            offset = function.binary("add", offset, function.lane_numbers())
        return function.advance(self.pointer, "i64", offset)

    def _decoded(self, value: Value) -> Value:
        return (
            self.function.binary("icmp slt", value, self.function.literal(0)) if self.dtype is bool else value
        )

    def read(self, index: Index) -> Value:
        address = self._address(index)
        instruction = _load(self.function, address, self._stored, uniform=False)
        return self._decoded(self.function.pure(instruction, self._stored, False, address, self.block))

    def get(self, block: CodeBlock, index: Index) -> Value:
        instruction = _load(self.function, self._address(index), self._stored, uniform=False)
        return self._decoded(self.function.effect(block, instruction, self._stored))

    def set(self, block: CodeBlock, index: Index, value: Value) -> None:
        function, address = self.function, self._address(index)
        value = function.widen(value)
        entry = function.typed(function.convert("sext", value, int) if self.dtype is bool else value)
        if address.uniform:
            block.lines.append(f"store {entry}, ptr {address.text}, align 8")
            return
        name = f"llvm.masked.scatter.{function.suffix(self._stored)}.{function.suffix(bytes)}"
        kinds = f"{function.type_name(self._stored)}, {function.type_name(bytes)}, i32, {function.type_name(bool)}"
        function.declarations[name] = f"declare void @{name}({kinds})"
        every_lane = f"{function.type_name(bool)} splat (i1 true)"
        block.lines.append(f"call void @{name}({entry}, {function.typed(address)}, i32 8, {every_lane})")

    def settled(self, block: CodeBlock) -> Buffer:
        return Buffer(self.function, self.shape, self.dtype, self.pointer, block)


def _load(function: Function, address: Value, dtype: type, *, uniform: bool) -> str:
    if address.uniform:
        return f"load {function.type_name(dtype, uniform)}, ptr {address.text}, align 8"
    name = f"llvm.masked.gather.{function.suffix(dtype)}.{function.suffix(bytes)}"
    vector, flags = function.type_name(dtype), function.type_name(bool)
    function.declarations[name] = (
        f"declare {vector} @{name}({function.type_name(bytes)}, i32, {flags}, {vector})"
    )
    return (
        f"call {vector} @{name}({function.typed(address)}, i32 8, {flags} splat (i1 true), {vector} poison)"
    )


@dataclass(eq=False)
class Shared:
    """An array in memory that is the same for all lanes. Strides count entries, and booleans take 64 bits."""

    function: Function
    strides: list[int]
    dtype: type
    pointer: Value

    def read(self, index: Index) -> Value:
        function = self.function
        address = function.advance(self.pointer, "i64", function.weighted_sum(0, self.strides, list(index)))
        stored = int if self.dtype is bool else self.dtype
        value = function.pure(
            _load(function, address, stored, uniform=True), stored, address.uniform, address
        )
        return function.binary("icmp ne", value, function.literal(0)) if self.dtype is bool else value


def affine_form(data: Array) -> tuple[int, list[int]] | None:
    """The start and the step along each axis, if the data are integers that only count."""
    if data.dtype.kind != "i":
        return None
    start = int(data.flat[0])
    steps = [
        int(np.moveaxis(data, axis, -1).flat[1]) - start if length > 1 else 0
        for axis, length in enumerate(data.shape)
    ]
    if abs(start) + sum(abs(step) * length for step, length in zip(steps, data.shape, strict=True)) > 2**62:
        return None
    axes: Sequence[Array] = np.indices(data.shape, sparse=True)
    counted = sum((step * axis for step, axis in zip(steps, axes, strict=True)), np.array(start))
    return (start, steps) if np.array_equal(counted, data) else None
