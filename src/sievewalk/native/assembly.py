"""Writes one LLVM function as text.

A pure instruction goes in the outermost loop where its operands exist, and only once. So invariant code
is hoisted and common code is shared as it is written, and LLVM's slow optimisers need not run.
"""

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

SCALAR_TYPES: dict[type, str] = {float: "double", int: "i64", bool: "i1", bytes: "ptr"}
# LLVM selects and orders a basic block's instructions in quadratic time, so longer ones are cut.
_LONGEST_BASIC_BLOCK = 150


@dataclass(eq=False)
class CodeBlock:
    """The body of a loop, or of the function. `repeats` is how often it is known to run."""

    depth: int = 0
    repeats: int = 1
    end: str = ""
    lines: list[str] = field(default_factory=list)
    known: dict[Any, Any] = field(default_factory=dict)


class Value(NamedTuple):
    """One number in each lane or, if `uniform`, one for all lanes. The dtype `bytes` is a pointer."""

    text: str
    dtype: type
    uniform: bool
    block: CodeBlock

    @property
    def is_literal(self) -> bool:
        return not self.text.startswith("%")


type Position = int | Value


class Function:
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.declarations: dict[str, str] = {}
        self.root = CodeBlock()
        self._cells: list[str] = []
        self._numbers = itertools.count()
        self._written = self._executed = 0

    @property
    def mean_repeats(self) -> float:
        """How often an instruction is known to run, on average."""
        return self._executed / max(self._written, 1)

    def text(self, header: str) -> str:
        definition = [f"define {header} nounwind {{", *self._cells, *self.root.lines, "}"]
        return "\n".join([*self.declarations.values(), *definition])

    def cut_long_blocks(self, always: Value) -> None:
        """Insert branches on a condition that holds, though LLVM must not know that."""
        lines, self.root.lines, length = self.root.lines, [], 0
        for line in lines:
            length = 0 if line.endswith(":") else length + 1
            if length > _LONGEST_BASIC_BLOCK:
                self.leave_unless(self.root, always, self.root)
                length = 0
            self.root.lines.append(line)

    def type_name(self, dtype: type, uniform: bool = False) -> str:
        return SCALAR_TYPES[dtype] if uniform else f"<{self.lanes} x {SCALAR_TYPES[dtype]}>"

    def typed(self, value: Value) -> str:
        return f"{self.type_name(value.dtype, value.uniform)} {value.text}"

    def literal(self, number: float) -> Value:
        if isinstance(number, float):
            return Value(f"0x{struct.pack('>d', number).hex()}", float, True, self.root)
        return Value(str(number).lower(), type(number), True, self.root)

    def value(self, position: Position) -> Value:
        return position if isinstance(position, Value) else self.literal(position)

    def lane_numbers(self) -> Value:
        return Value(f"<{', '.join(f'i64 {lane}' for lane in range(self.lanes))}>", int, False, self.root)

    def innermost(self, *places: Position | CodeBlock) -> CodeBlock:
        found = self.root
        for place in places:
            if not isinstance(place, int):
                block = place if isinstance(place, CodeBlock) else place.block
                found = block if block.depth > found.depth else found
        return found

    def effect(self, block: CodeBlock, instruction: str, dtype: type, uniform: bool = False) -> Value:
        """An instruction that must run exactly here."""
        name = f"%v{next(self._numbers)}"
        self._written += 1
        self._executed += block.repeats
        block.lines.append(f"{name} = {instruction}")
        return Value(name, dtype, uniform, block)

    def pure(self, instruction: str, dtype: type, uniform: bool, *operands: Position | CodeBlock) -> Value:
        block = self.innermost(*operands)
        found: Value | None = block.known.get(instruction)
        if found is None:
            found = block.known[instruction] = self.effect(block, instruction, dtype, uniform)
        return found

    def widen(self, value: Value) -> Value:
        """The value in every lane."""
        if not value.uniform:
            return value
        if value.is_literal:
            return Value(f"splat ({self.typed(value)})", value.dtype, False, self.root)
        vector = self.type_name(value.dtype)
        first = self.pure(
            f"insertelement {vector} poison, {self.typed(value)}, i32 0", value.dtype, False, value
        )
        spread = f"shufflevector {vector} {first.text}, {vector} poison, <{self.lanes} x i32> zeroinitializer"
        return self.pure(spread, value.dtype, False, first)

    def alike(self, *values: Value) -> list[Value]:
        """The values, all uniform or all not."""
        for each in values:
            if not each.uniform:
                return list(map(self.widen, values))
        return list(values)

    def binary(self, opcode: str, first: Value, second: Value) -> Value:
        left, right = self.alike(first, second)
        dtype = bool if "cmp" in opcode else left.dtype
        return self.pure(f"{opcode} {self.typed(left)}, {right.text}", dtype, left.uniform, left, right)

    def negative(self, value: Value) -> Value:
        if value.dtype is float:
            return self.pure(f"fneg {self.typed(value)}", float, value.uniform, value)
        return self.binary("sub", self.literal(0), value)

    def convert(self, opcode: str, value: Value, dtype: type) -> Value:
        target = self.type_name(dtype, value.uniform)
        return self.pure(f"{opcode} {self.typed(value)} to {target}", dtype, value.uniform, value)

    def select(self, *condition_and_choices: Value) -> Value:
        values = self.alike(*condition_and_choices)
        return self.pure(
            f"select {', '.join(map(self.typed, values))}", values[1].dtype, values[1].uniform, *values
        )

    def call(self, name: str, dtype: type, uniform: bool, *arguments: Value) -> Value:
        """Call a pure function."""
        returns = self.type_name(dtype, uniform)
        if name not in self.declarations:
            parameters = ", ".join(self.type_name(each.dtype, each.uniform) for each in arguments)
            self.declarations[name] = f"declare {returns} @{name}({parameters})"
        listed = ", ".join(map(self.typed, arguments))
        return self.pure(f"call {returns} @{name}({listed})", dtype, uniform, *arguments)

    def suffix(self, dtype: type, uniform: bool = False) -> str:
        """How the name of an intrinsic spells a type."""
        return ("" if uniform else f"v{self.lanes}") + {float: "f64", bytes: "p0"}.get(
            dtype, SCALAR_TYPES[dtype]
        )

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        first, *_ = values = self.alike(*arguments)
        return self.call(
            f"llvm.{name}.{self.suffix(first.dtype, first.uniform)}", first.dtype, first.uniform, *values
        )

    def any_lane(self, flags: Value) -> Value:
        return (
            flags
            if flags.uniform
            else self.call(f"llvm.vector.reduce.or.{self.suffix(bool)}", bool, True, flags)
        )

    def weighted_sum(self, start: int, weights: list[int], positions: list[Position]) -> Position:
        """start + sum(weights * positions), with the outer loops' share computed outside the inner ones."""
        unknown = []
        for weight, position in zip(weights, positions, strict=True):
            if isinstance(position, int):
                start += weight * position
            elif weight:
                unknown.append((weight, position))
        total: Value | None = None
        for weight, position in sorted(unknown, key=lambda pair: pair[1].block.depth):
            term = position if weight == 1 else self.binary("mul", position, self.literal(weight))
            total = term if total is None else self.binary("add", total, term)
        if total is None:
            return start
        return self.binary("add", total, self.literal(start)) if start else total

    def advance(self, pointer: Value, element: str, count: Position, *within: CodeBlock) -> Value:
        """The address `count` elements after the pointer."""
        if count == 0:
            return pointer
        steps = self.value(count)
        instruction = f"getelementptr {element}, ptr {pointer.text}, {self.typed(steps)}"
        return self.pure(instruction, bytes, steps.uniform, pointer, steps, *within)

    def cell(self, dtype: type, uniform: bool = False) -> Cell:
        name = f"%c{next(self._numbers)}"
        self._cells.append(f"{name} = alloca {self.type_name(dtype, uniform)}")
        return Cell(self, name, dtype, uniform)

    def leave_unless(
        self, block: CodeBlock, condition: Value, loop: CodeBlock, *, rare: bool = False
    ) -> None:
        """If the condition is `rare`, LLVM keeps registers for the path that leaves."""
        label = f"b{next(self._numbers)}"
        odds = ', !prof !{!"branch_weights", i32 1, i32 30}' if rare else ""
        block.lines += [f"br i1 {condition.text}, label %{label}, label %{loop.end}{odds}", f"{label}:"]

    @contextmanager
    def loop(self, parent: CodeBlock, limit: Position) -> Iterator[tuple[CodeBlock, Position]]:
        """The body of a counted loop, and its counter."""
        number = next(self._numbers)
        body = CodeBlock(
            parent.depth + 1, parent.repeats * (limit if isinstance(limit, int) else 1), f"end{number}"
        )
        if limit == 1:
            yield body, 0
            parent.lines += [*body.lines, f"br label %{body.end}", f"{body.end}:"]
            return
        count = self.cell(int, uniform=True)
        counter = count.get(body)
        if not isinstance(limit, int) or limit < 1:
            self.leave_unless(body, self.binary("icmp slt", counter, self.value(limit)), body)
        yield body, counter
        following = self.binary("add", counter, self.literal(1))
        count.set(body, following)
        again = self.binary("icmp slt", following, self.value(limit))
        count.set(parent, self.literal(0))
        parent.lines += [f"br label %top{number}", f"top{number}:", *body.lines]
        parent.lines += [f"br i1 {again.text}, label %top{number}, label %{body.end}", f"{body.end}:"]


@dataclass
class Cell:
    """A variable that LLVM will keep in a register."""

    function: Function
    name: str
    dtype: type
    uniform: bool

    def get(self, block: CodeBlock) -> Value:
        kind = self.function.type_name(self.dtype, self.uniform)
        return self.function.effect(block, f"load {kind}, ptr {self.name}", self.dtype, self.uniform)

    def set(self, block: CodeBlock, value: Value) -> None:
        stored = value if self.uniform else self.function.widen(value)
        block.lines.append(f"store {self.function.typed(stored)}, ptr {self.name}")
