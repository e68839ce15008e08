"""NumPy's and SciPy's ufuncs on nodes: compositions of a few ops, where that is as accurate as the ufunc."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Protocol

import numpy as np

from sievewalk.graph import Node, arrays, ops
from sievewalk.graph.values import elementwise_function
from sievewalk.trace.registry import NO_RULE
from sievewalk.trace.session import refuse


def _truth(x: Node) -> Node:
    return ops.cast(x, bool)


def _real(x: Node) -> Node:
    return ops.cast(x, float)


def is_negative(x: Node) -> Node:
    """The sign bit, which is also set for -0.0."""
    return ops.float_bits(x) < 0


def _copysign(x: Node, sign: Node) -> Node:
    return ops.where(is_negative(sign), -abs(_real(x)), abs(_real(x)))


def _floor(x: Node) -> Node:
    return ops.floor(x) if x.dtype is float else x


def _ceil(x: Node) -> Node:
    return -ops.floor(-x) if x.dtype is float else x


def _remainder(x: Node, divisor: Node) -> Node:
    """Has the divisor's sign, where C's fmod has the dividend's."""
    rest = ops.apply("fmod", x, divisor)
    rest = ops.where(~ops.equal(rest, 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest)
    return rest if ops.common_dtype(x, divisor) is float else ops.cast(rest, int)


def _floor_divide(x: Node, divisor: Node) -> Node:
    if ops.common_dtype(x, divisor) is float:
        whole = ops.floor((x - _remainder(x, divisor)) / divisor + 0.5)
        return ops.where(ops.equal(divisor, 0), x / divisor, whole)
    return ops.where(ops.equal(divisor, 0), 0, ops.cast(ops.floor(x / divisor), int))


def _power(base: Node, exponent: Node) -> Node:
    if not exponent.shape and exponent.is_filled_with(2):
        return ops.cast(squared(base), int if ops.common_dtype(base, exponent) is not float else float)
    return base**exponent


def _is_sum_of_squares(node: Node) -> bool:
    if node.op != "reduce" or node.detail[0] != "add":
        return False
    term = node.args[0]
    return term.op == "multiply" and term.args[0] is term.args[1]


def squared(x: Node) -> Node:
    """x * x, in which a norm, even if scaled, turns back into a sum of squares."""
    if x.op == "sqrt" and _is_sum_of_squares(x.args[0]):
        return x.args[0]
    if x.op == "hypot":
        return ops.square(x.args[0]) + ops.square(x.args[1])
    if x.op in ("multiply", "divide") and any(each.op == "sqrt" for each in x.args):
        left, right = map(squared, x.args)
        if any(each.op == "reduce" for each in (left, right)):
            return ops.apply(x.op, left, right)
    return x * x


def _boolean_or(op: str, logical: Callable[[Node, Node], Node]) -> Callable[[Node, Node], Node]:
    """NumPy keeps booleans boolean, where the graph's arithmetic makes them integers."""
    return lambda x, y: logical(x, y) if x.dtype is bool and y.dtype is bool else ops.apply(op, x, y)


def _either(x: Node, y: Node) -> Node:
    if not x.shape and not y.shape:
        refuse("True + True is 2 in Python but True in NumPy; convert one with int()")
    return x | y


def _times(x: Node, logarithm: Node, y: Node) -> Node:
    """x * logarithm, but 0 where x is, unless y is NaN."""
    if x.is_constant and x.value.all():
        return x * logarithm
    return ops.where(ops.equal(x, 0) & ~ops.isnan(y), 0.0, x * logarithm)


def _logit(p: Node) -> Node:
    # Near one half the quotient is near 1, and its log would lose digits.
    return ops.where(p < 0.25, ops.log(p / (1 - p)), ops.log1p((2 * p - 1) / (1 - p)))


def _sign(x: Node) -> Node:
    return ops.where(x > 0, 1, ops.where(x < 0, -1, x))


COMPOSITIONS: dict[str, Callable[..., Node]] = {
    "add": _boolean_or("add", _either),
    "multiply": _boolean_or("multiply", operator.and_),
    "maximum": _boolean_or("maximum", operator.or_),
    "minimum": _boolean_or("minimum", operator.and_),
    "fmax": lambda x, y: ops.where((x >= y) | ops.isnan(y), x, y),
    "fmin": lambda x, y: ops.where((x <= y) | ops.isnan(y), x, y),
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "fabs": lambda x: abs(_real(x)),
    "square": squared,
    "power": _power,
    "float_power": operator.pow,
    "reciprocal": lambda x: ops.cast(1 / x, x.dtype),
    "matmul": arrays.matmul,
    "vecdot": lambda x, y: arrays.total(x * y, -1),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "floor": _floor,
    "ceil": _ceil,
    "trunc": lambda x: ops.where(x < 0, _ceil(x), _floor(x)),
    "sign": _sign,
    "signbit": is_negative,
    "copysign": _copysign,
    "heaviside": lambda x, middle: ops.where(ops.equal(x, 0), _real(middle), ops.maximum(_sign(x), 0)),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "not_equal": lambda x, y: ~ops.equal(x, y),
    "invert": operator.invert,
    "logical_not": lambda x: ~_truth(x),
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "logical_xor": lambda x, y: _truth(x) ^ _truth(y),
    "isnan": ops.isnan,
    "isfinite": ops.isfinite,
    "isinf": lambda x: ops.equal(abs(x), np.inf),
    "log2": lambda x: ops.log(x) / math.log(2),
    "log10": lambda x: ops.log(x) / math.log(10),
    "exp2": lambda x: 2.0**x,
    "exp10": lambda x: 10.0**x,
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "logit": _logit,
    "log_expit": ops.log_expit,
    "xlogy": lambda x, y: _times(x, ops.log(y), y),
    "xlog1py": lambda x, y: _times(x, ops.log1p(y), y),
    "loggamma": lambda x: ops.where(x < 0, np.nan, ops.gammaln(x)),
    "right_shift": lambda x, count: ops.where(x < 0, ~(~x >> count), x >> count),
}
_PRIMITIVE = ops.BITWISE | ops.COMPARISONS | ops.INTEGRAL | {"divide", "left_shift"}


class Formula(Protocol):
    """An elementwise function that goes wherever a ufunc does."""

    def on_nodes(self, *nodes: Node) -> Node: ...


def apply_ufunc(ufunc: np.ufunc | Formula, *nodes: Node) -> Node:
    if not isinstance(ufunc, np.ufunc):
        return ufunc.on_nodes(*nodes)
    name = ufunc.__name__
    if name in COMPOSITIONS:
        return COMPOSITIONS[name](*nodes)
    if name not in _PRIMITIVE and not _takes_doubles(ufunc):
        refuse(f"{name} {NO_RULE}")
    return ops.apply(name, *nodes)


@functools.cache
def _takes_doubles(ufunc: np.ufunc) -> bool:
    """Whether the graph knows the ufunc by its name, as a function from doubles to one double."""
    try:
        namesake = elementwise_function(ufunc.__name__)
    except AttributeError:
        return False
    same = namesake is ufunc or ufunc.__name__ in ("log1p", "expm1", "cbrt")  # in both NumPy and SciPy
    return same and ufunc.signature is None and "d" * ufunc.nin + "->d" in ufunc.types
