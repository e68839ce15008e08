"""Reads and rewrites compiled functions, so that loops can be found without source code.

The formats are those of CPython's InternalDocs/code_objects.md and exception_handling.md.
"""

import dis
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_COLLECTS = {"LIST_APPEND", "SET_ADD", "MAP_ADD", "YIELD_VALUE"}
_ENDS = {"RETURN_VALUE", "RAISE_VARARGS", "RERAISE"}
_ENDS |= {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_NO_COLUMNS, _NO_LINE = 13, 15


class Hooks(NamedTuple):
    """Each takes its own offset and a value, and gives what replaces the value. Those of `while` ignore theirs."""

    iterate: Callable[[int, Any], Any]  # the iterable of a `for` statement
    comprehend: Callable[[int, Any], Any]  # the iterator of a comprehension or a generator expression
    build: Callable[[int, Any], Any]  # the empty list of a comprehension
    enter: Callable[[int, Any], Any]  # before a `while`
    turn: Callable[[int, Any], Any]  # before each test of a `while`
    subscript: Callable[[int, Any], Any]  # gives `a[b]` for the pair (a, b)
    identical: Callable[[int, Any], Any]  # gives `a is b` for the pair (a, b)


class _Hook:
    """A subscript calls it, which takes the fewest instructions."""

    def __init__(self, function: Callable[[int, Any], Any], site: int) -> None:
        self.function, self.site = function, site

    def __getitem__(self, value: Any) -> Any:
        return self.function(self.site, value)


class _Piece(NamedTuple):
    code: bytes
    line: int | None
    handler: Any
    jump: dis.Instruction | None = None


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def _handler(table: list[Any], offset: int) -> Any:
    return next((entry for entry in table if entry.start <= offset < entry.end), None)


def _exception_table(code: CodeType) -> list[Any]:
    return list(dis.Bytecode(code).exception_entries)  # type: ignore[attr-defined]


def _encoded(name: str, argument: int = 0) -> bytes:
    """Always of the same length, so that a jump can be placed before its distance is known."""
    high, middle, low = argument.to_bytes(3)
    return bytes([dis.EXTENDED_ARG, high, dis.EXTENDED_ARG, middle, dis.opmap[name], low])


@functools.cache
def _subscript() -> bytes:
    code = compile("a[b]", "", "eval")
    found = next(each for each in dis.get_instructions(code) if each.opname == "BINARY_OP")
    return code.co_code[found.offset : found.end_offset]


def with_hooks(code: CodeType, hooks: Hooks) -> CodeType:
    """The same function, and those defined in it, calling the hooks at their loops."""
    constants = [with_hooks(each, hooks) if isinstance(each, CodeType) else each for each in code.co_consts]
    has_loops = dis.opmap["JUMP_BACKWARD"] in code.co_code[::2]
    has_identities = dis.opmap["IS_OP"] in code.co_code[::2]
    if not (has_loops or has_identities) or (code.co_flags & _SUSPENDS and code.co_name != "<genexpr>"):
        return code.replace(co_consts=tuple(constants))
    instructions, table = _instructions(code), _exception_table(code)

    def call(function: Callable[[int, Any], Any], site: int) -> bytes:
        constants.append(_Hook(function, site))
        load = _encoded("LOAD_CONST", len(constants) - 1)
        if function in (hooks.enter, hooks.turn):
            return load + load + _subscript() + bytes([dis.opmap["POP_TOP"], 0])
        return load + bytes([dis.opmap["SWAP"], 2]) + _subscript()

    heads = {each.jump_target for each in instructions if each.opname == "JUMP_BACKWARD"}
    before = dict(_for_loops(instructions, hooks))
    pieces: list[_Piece] = []
    arrivals, returns = {}, {}  # for each old offset, the piece that jumps lead to, and that loops go back to
    for each in instructions:
        at, line, handler = each.start_offset, each.line_number, _handler(table, each.offset)
        arrivals[at] = len(pieces)
        if at in heads and each.opname != "FOR_ITER":  # no `except` may catch what these raise
            pieces += [_Piece(call(hook, at), line, None) for hook in (hooks.enter, hooks.turn)]
            returns[at] = len(pieces) - 1
        if at in before:
            pieces.append(_Piece(call(before[at], at), line, handler))
        returns.setdefault(at, len(pieces))
        if code.co_code[at : each.end_offset] == _subscript():
            pieces.append(_Piece(_encoded("BUILD_TUPLE", 2) + call(hooks.subscript, at), line, handler))
        elif each.opname == "IS_OP":
            test = _encoded("BUILD_TUPLE", 2) + call(hooks.identical, at)
            pieces.append(_Piece(test + (_encoded("UNARY_NOT") if each.arg else b""), line, handler))
        elif each.jump_target is None:
            pieces.append(_Piece(code.co_code[at : each.end_offset], line, handler))
        else:
            caches = bytes(each.end_offset - each.cache_offset)
            pieces.append(_Piece(_encoded(each.opname) + caches, line, handler, each))
    starts = [0, *itertools.accumulate(len(piece.code) // 2 for piece in pieces)]
    for number, piece in enumerate(pieces):
        if piece.jump is not None and piece.jump.jump_target is not None:
            target = (returns if piece.jump.opname == "JUMP_BACKWARD" else arrivals)[piece.jump.jump_target]
            jump = _encoded(piece.jump.opname, abs(starts[target] - starts[number + 1]))
            pieces[number] = piece._replace(code=jump + piece.code[len(jump) :])
    return code.replace(
        co_code=b"".join(piece.code for piece in pieces),
        co_consts=tuple(constants),
        co_stacksize=code.co_stacksize + 2,
        co_linetable=bytes(_lines(pieces, code.co_firstlineno)),
        co_exceptiontable=bytes(_handlers(pieces, starts, arrivals)),
    )


def _for_loops(instructions: list[dis.Instruction], hooks: Hooks) -> Iterator[tuple[int, Any]]:
    """The hooks of `for` loops, each with the offset of the instruction that it goes before."""
    for number, head in enumerate(instructions):
        if head.opname != "FOR_ITER" or head.jump_target is None:
            continue
        earlier = [each.opname for each in instructions[max(number - 2, 0) : number]]
        depth, collects = 0, False  # whether it adds to something that lies on the stack beneath it
        for each in instructions[number + 1 :]:
            if each.offset >= head.jump_target:
                break
            depth += (each.opname == "FOR_ITER") - (each.opname == "END_FOR")
            collects |= each.opname in _COLLECTS and (
                each.opname == "YIELD_VALUE" or (each.arg or 0) > depth + 1
            )
        if earlier == ["BUILD_LIST", "SWAP"]:
            yield instructions[number - 1].start_offset, hooks.build
            yield head.start_offset, hooks.comprehend
        elif instructions[number - 1].argval == ".0":
            yield head.start_offset, hooks.comprehend
        elif earlier[-1] == "GET_ITER" and not collects:
            yield instructions[number - 1].start_offset, hooks.iterate


def _lines(pieces: list[_Piece], previous: int) -> Iterator[int]:
    for piece in pieces:
        for left in range(len(piece.code) // 2, 0, -8):
            yield 128 | (_NO_LINE if piece.line is None else _NO_COLUMNS) << 3 | min(left, 8) - 1
            if piece.line is not None:
                step, previous = piece.line - previous, piece.line
                number = -2 * step + 1 if step < 0 else 2 * step
                while number >= 64:
                    yield 64 | number & 63
                    number >>= 6
                yield number


def _handlers(pieces: list[_Piece], starts: list[int], arrivals: dict[int, int]) -> Iterator[int]:
    for handler, group in itertools.groupby(range(len(pieces)), lambda number: pieces[number].handler):
        if handler is not None:
            numbers = list(group)
            start, target = starts[numbers[0]], starts[arrivals[handler.target]]
            fields = start, starts[numbers[-1] + 1] - start, target, handler.depth << 1 | handler.lasti
            for position, field in enumerate(fields):
                yield (128 if position == 0 else 0) | 64 | field >> 18
                yield from (64 | field >> 12 & 63, 64 | field >> 6 & 63, field & 63)


@functools.lru_cache(maxsize=256)
def live_names(code: CodeType, offset: int) -> frozenset[str]:
    """The local variables that may be read, from this instruction on, before they are assigned."""
    if not {"locals", "vars", "eval", "exec"}.isdisjoint(code.co_names):
        return frozenset(code.co_varnames + code.co_cellvars + code.co_freevars)
    instructions, table = _instructions(code), _exception_table(code)
    live: dict[int | None, frozenset[str]] = {}
    previous = None
    while live != previous:
        previous = dict(live)
        for each in reversed(instructions):
            handler = _handler(table, each.offset)
            names = set(live.get(each.jump_target, ()))
            names.update(() if each.opname in _ENDS else live.get(each.end_offset, ()))
            if "_FAST" in each.opname:
                named = each.argval if isinstance(each.argval, tuple) else (each.argval,)
                verbs = [word for word in each.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
                for verb, name in reversed(list(zip(verbs, named, strict=True))):
                    (names.discard if verb == "STORE" else names.add)(name)
            names.update(live.get(handler.target, ()) if handler else ())
            live[each.start_offset] = frozenset(names)
    start = max(each.start_offset for each in instructions if each.start_offset <= offset)
    return live[start].union(code.co_cellvars, code.co_freevars)
