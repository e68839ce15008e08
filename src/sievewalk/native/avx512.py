"""Shorter routines for processors with AVX-512, which can look up a table in registers and split a double.

The exponential is that of Tang (1989), "Table-driven implementation of the exponential function in IEEE
floating-point arithmetic". Each routine keeps the error bound of its portable namesake.
"""

import functools
import math
from collections.abc import Callable, Iterable

from sievewalk.graph import Node, ops
from sievewalk.graph.random import polynomial
from sievewalk.native import elementary
from sievewalk.native.assembly import Function, Value

_WIDTH = 8
_DOUBLES = f"<{_WIDTH} x double>"
# An intrinsic's last arguments, as types and texts: every lane, in the usual rounding mode.
_PLAINLY = ((_DOUBLES, "poison"), ("i8", "-1"), ("i32", "4"))
_FROM_ONE_TO_TWO_OR_NAN = ("i32", "12")
_STEPS = 2 * _WIDTH  # of the table, to a factor of two
# Adding this rounds to a whole number of steps, which is then found in the sum's low bits.
_ROUNDER = 1.5 * 2.0**52 / _STEPS
_REACH = math.log(2) / (2 * _STEPS)
# Taylor's series for (exp(r) - 1) / r, with its next term economised by Chebyshev's fifth polynomial.
_EXP = (1.0, 1 / 2, 1 / 6 - _REACH**4 * 5 / 16 / 5040, 1 / 24, 1 / 120 + _REACH**2 * 5 / 4 / 5040, 1 / 720)


def _shuffle(code: Function, width: int, first: Value, second: Value, lanes: Iterable[int]) -> Value:
    """Some lanes of two vectors that are `width` long, numbered end to end."""
    chosen = [f"i32 {lane}" for lane in lanes]
    if chosen == [f"i32 {lane}" for lane in range(width)]:
        return first
    kind = f"<{width} x {code.type_name(first.dtype, uniform=True)}>"
    picks = f"<{len(chosen)} x i32> <{', '.join(chosen)}>"
    instruction = f"shufflevector {kind} {first.text}, {kind} {second.text}, {picks}"
    return code.pure(instruction, first.dtype, False, first, second)


def _by_registers(code: Function, intrinsic: str, *arguments: Value | tuple[str, str]) -> Value:
    """Call an intrinsic on each register's worth of lanes. An argument may be a type and a text."""
    name, lanes = f"llvm.x86.avx512.{intrinsic}.pd.512", range(code.lanes)
    values = [each for each in arguments if isinstance(each, Value)]

    def share(argument: Value | tuple[str, str], start: int) -> tuple[str, str]:
        if not isinstance(argument, Value):
            return argument
        wide, own = code.widen(argument), (lane % code.lanes for lane in range(start, start + _WIDTH))
        kind = f"<{_WIDTH} x {code.type_name(argument.dtype, uniform=True)}>"
        return kind, _shuffle(code, code.lanes, wide, wide, own).text

    result = Value("poison", float, False, code.root)
    for start in lanes[::_WIDTH]:
        shares = [share(each, start) for each in arguments]
        code.declarations[name] = f"declare {_DOUBLES} @{name}({', '.join(kind for kind, _ in shares)})"
        part = code.pure(
            f"call {_DOUBLES} @{name}({', '.join(map(' '.join, shares))})", float, False, *values
        )
        part = _shuffle(code, _WIDTH, part, part, (lane % _WIDTH for lane in lanes))
        result = _shuffle(code, code.lanes, part, result, (at + code.lanes * (at < start) for at in lanes))
    return result


def _step_of_two(code: Function, shifted: Value) -> Value:
    """2 to the fraction that is in the low bits."""
    entries = [code.typed(code.literal(2 ** (step / _STEPS))) for step in range(_STEPS)]
    low, high = ((_DOUBLES, f"<{', '.join(half)}>") for half in (entries[:_WIDTH], entries[_WIDTH:]))
    return _by_registers(code, "vpermi2var", low, code.convert("bitcast", shifted, int), high)


INSTRUCTIONS: dict[str, Callable[..., Value]] = {
    "step_of_two": _step_of_two,
    "times_two_to_floor": lambda code, x, k: _by_registers(code, "mask.scalef", x, k, *_PLAINLY),
    "binary_exponent": lambda code, x: _by_registers(code, "mask.getexp", x, *_PLAINLY),
    "mantissa": lambda code, x: _by_registers(code, "mask.getmant", x, _FROM_ONE_TO_TWO_OR_NAN, *_PLAINLY),
}


def _bounded_exp(x: Node) -> Node:
    shifted = ops.fma(x, 1 / math.log(2), _ROUNDER)
    k, step = shifted - _ROUNDER, ops.apply("step_of_two", shifted)
    r = elementary.less_logs_of_two(x, k)
    return ops.apply("times_two_to_floor", ops.fma(step * r, polynomial(r, _EXP), step), k)


def exp(x: Node) -> Node:
    return _bounded_exp(elementary.at_most(elementary.at_least(x, elementary.UNDERFLOW), elementary.OVERFLOW))


def decay(x: Node) -> Node:
    return _bounded_exp(elementary.at_least(-abs(x), elementary.UNDERFLOW))


def log(x: Node) -> Node:
    """The two instructions see to zero, infinity, and negative and subnormal numbers."""
    k, mantissa = ops.apply("binary_exponent", x), ops.apply("mantissa", x)
    high = mantissa > math.sqrt(2)
    f = ops.fma(mantissa, ops.where(high, 0.5, 1.0), -1.0)
    return ops.fma(ops.where(high, k + 1.0, k), math.log(2), elementary.log_near_one(f))


VECTOR_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "exp": exp,
    "log": log,
    "logaddexp": functools.partial(elementary.logaddexp, decay=decay),
    "expit": functools.partial(elementary.expit, decay=decay),
}
