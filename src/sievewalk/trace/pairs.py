"""Complex arithmetic on pairs of real nodes.

On a branch cut, the sign of a zero picks the side. So each operation gives its zeros the signs that NumPy's does.
The functions follow Kahan (1987), "Branch cuts for complex elementary functions".
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Node, constant, ops
from sievewalk.graph.node import compact
from sievewalk.trace.ufuncs import is_negative

ZERO = constant(0.0)
_MOST_FACTORS = 100  # NumPy multiplies out whole powers below this


def _plus(x: Node, y: Node) -> Node:
    """The graph drops a term of 0, which here must turn -0 into 0."""
    for zero, other in (x, y), (y, x):
        if zero.is_filled_with(0):
            return other if np.signbit(zero.value.flat[0]) else _minus_from(zero, -other)
    return x + y


def _minus_from(zero: Node, x: Node) -> Node:
    return constant(zero.value - x.value) if x.is_constant else zero - x


def _minus(x: Node, y: Node) -> Node:
    return _plus(x, -y) if y.is_filled_with(0) else x - y


def _vanishes(x: Node, depth: int = 12) -> bool:
    """Whether a node is plainly 0 wherever it is finite, as the real part of `1j * x` is."""
    x = compact(x)
    if x.is_constant or not depth:
        return x.is_constant and not x.value.any()
    if x.op in ("negative", "gather", "divide"):
        return _vanishes(x.args[0], depth - 1)
    found = (_vanishes(each, depth - 1) for each in x.args)
    return any(found) if x.op == "multiply" else x.op in ("add", "subtract") and all(found)


@dataclass(frozen=True)
class Pair:
    real: Node
    imag: Node = ZERO

    def map(self, function: Callable[[Node], Node]) -> Pair:
        return Pair(function(self.real), function(self.imag))

    def __add__(self, other: Pair) -> Pair:
        return Pair(_plus(self.real, other.real), _plus(self.imag, other.imag))

    def __sub__(self, other: Pair) -> Pair:
        return Pair(_minus(self.real, other.real), _minus(self.imag, other.imag))

    def __neg__(self) -> Pair:
        return Pair(-self.real, -self.imag)

    def __mul__(self, other: Pair) -> Pair:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Pair(_minus(a * c, b * d), _plus(a * d, b * c))

    def __truediv__(self, other: Pair) -> Pair:
        """Smith (1962), "Algorithm 116: Complex division", which squares nothing and so cannot overflow."""
        c, d = other.real, other.imag
        is_flat = constant(True) if _vanishes(d) else abs(d) <= abs(c)
        ratio = ops.where(is_flat, d, c) / ops.where(is_flat, c, d)
        p, q = ops.where(is_flat, 1.0, ratio), ops.where(is_flat, ratio, 1.0)
        scale = 1 / (c * p + d * q)
        return (self * Pair(p, -q)).map(lambda part: part * scale)

    def __abs__(self) -> Node:
        return ops.apply("hypot", self.real, self.imag)

    @property
    def conjugate(self) -> Pair:
        return Pair(self.real, -self.imag)

    @property
    def is_zero(self) -> Node:
        return equal(self, Pair(ZERO))


ONE = Pair(constant(1.0))


def where(condition: Node, chosen: Pair, otherwise: Pair) -> Pair:
    return Pair(
        ops.where(condition, chosen.real, otherwise.real), ops.where(condition, chosen.imag, otherwise.imag)
    )


def equal(z: Pair, w: Pair) -> Node:
    return ops.equal(z.real, w.real) & ops.equal(z.imag, w.imag)


def _side(x: Node) -> Node:
    return ops.where(is_negative(x), -1.0, 1.0)


def angle(z: Pair) -> Node:
    """At the origin, as at a frequency of 0, the derivative is 0 and not NaN. So it is for `sqrt` and `power`."""
    return ops.apply("arctan2", z.imag, ops.where(z.is_zero, _side(z.real), z.real))


def sqrt(z: Pair) -> Pair:
    root = ops.sqrt(ops.where(z.is_zero, 1.0, 0.5 * (abs(z.real) + abs(z))))
    larger, smaller = ops.where(z.is_zero, 0.0, root), 0.5 * z.imag / root
    return where(z.real < 0, Pair(_side(z.imag) * smaller, _side(z.imag) * larger), Pair(larger, smaller))


def _circle(x: Node) -> tuple[Node, Node]:
    return (ONE.real, x) if _vanishes(x) else (ops.apply("cos", x), ops.apply("sin", x))


def _hyperbola(x: Node) -> tuple[Node, Node]:
    return (ONE.real, x) if _vanishes(x) else (ops.apply("cosh", x), ops.apply("sinh", x))


def exp(z: Pair) -> Pair:
    size = ONE.real if _vanishes(z.real) else ops.exp(z.real)
    return Pair(*(size * each for each in _circle(z.imag)))


def _expm1(z: Pair) -> Pair:
    drop = 2 * ops.square(ops.apply("sin", z.imag / 2))
    return Pair(ops.expm1(z.real) * _circle(z.imag)[0] - drop, exp(z).imag)


def log(z: Pair) -> Pair:
    return Pair(ops.log(abs(z)), ops.apply("arctan2", z.imag, z.real))


def power(z: Pair, w: Pair) -> Pair:
    if w.real.is_constant and compact(w.real).size == 1 and w.imag.is_filled_with(0):
        count = compact(w.real).value.item()
        if count.is_integer() and abs(count) < _MOST_FACTORS:
            return _whole_power(z, int(count))
    logarithm = log(Pair(ops.where(z.is_zero, 1.0, z.real), z.imag))
    at_zero = ops.where(w.real > 0, 0.0, ops.where(w.is_zero, 1.0, np.nan))
    return where(z.is_zero, Pair(at_zero, 0 * at_zero), exp(w * logarithm))


def _whole_power(z: Pair, count: int) -> Pair:
    if 0 < count <= 3:
        return functools.reduce(Pair.__mul__, [z] * count)
    result = ONE
    for bit in range(abs(count).bit_length()):
        result, z = result * z if abs(count) >> bit & 1 else result, z * z
    return ONE / result if count < 0 else result


def _sinh(z: Pair) -> Pair:
    (cosh, sinh), (cos, sin) = _hyperbola(z.real), _circle(z.imag)
    return Pair(sinh * cos, cosh * sin)


def _cosh(z: Pair) -> Pair:
    (cosh, sinh), (cos, sin) = _hyperbola(z.real), _circle(z.imag)
    return Pair(cosh * cos, sinh * sin)


def _tanh(z: Pair) -> Pair:
    """Divided through by cosh(x) squared, which would overflow."""
    tanh, (cos, sin) = ops.apply("tanh", z.real), _circle(z.imag)
    sech_squared = 4 * ops.expit(2 * z.real) * ops.expit(-(2 * z.real))
    scale = 1 / (cos * cos + ops.square(tanh * sin))
    return Pair(tanh * scale, sin * cos * sech_squared * scale)


def _roots(z: Pair) -> tuple[Pair, Pair]:
    """Of 1 - z and 1 + z."""
    return sqrt(Pair(1 - z.real, -z.imag)), sqrt(Pair(1 + z.real, z.imag))


def _arcsin(z: Pair) -> Pair:
    below, above = _roots(z)
    height = ops.apply("arcsinh", (below.conjugate * above).imag)
    return Pair(ops.apply("arctan2", z.real, (below * above).real), height)


def _arccos(z: Pair) -> Pair:
    below, above = _roots(z)
    return Pair(2 * ops.apply("arctan2", below.real, above.real), -_arcsin(z).imag)


def _arccosh(z: Pair) -> Pair:
    turned = _arccos(z)
    return Pair(-turned.imag, turned.real).map(lambda part: part * _side(z.imag))


def _arctanh(z: Pair) -> Pair:
    x, y = z.real, z.imag
    real = ops.log1p(4 * x / (ops.square(1 - x) + y * y)) / 4
    return Pair(real, ops.apply("arctan2", 2 * y, (1 - x) * (1 + x) - y * y) / 2)


def _turned(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """f(iz) / i, which takes an odd function between its circular and hyperbolic forms."""

    def turned(z: Pair) -> Pair:
        w = function(Pair(-z.imag, z.real))
        return Pair(w.imag, -w.real)

    return turned


def _precedes(z: Pair, w: Pair) -> Node:
    return (z.real < w.real) | (ops.equal(z.real, w.real) & (z.imag < w.imag))


# By the names of NumPy's ufuncs.
FUNCTIONS: dict[str, Callable[..., Pair | Node]] = {
    "add": Pair.__add__,
    "subtract": Pair.__sub__,
    "multiply": Pair.__mul__,
    "divide": Pair.__truediv__,
    "negative": Pair.__neg__,
    "positive": lambda z: z,
    "absolute": abs,
    "conjugate": lambda z: z.conjugate,
    "sign": lambda z: z.map(lambda part: part / ops.where(z.is_zero, 1.0, abs(z))),
    "square": lambda z: z * z,
    "reciprocal": lambda z: Pair(ONE.real, -ZERO) / z,
    "power": power,
    "float_power": power,
    "sqrt": sqrt,
    "exp": exp,
    "exp2": lambda z: exp(z.map(lambda part: part * math.log(2))),
    "expm1": _expm1,
    "log": log,
    "log2": lambda z: log(z).map(lambda part: part / math.log(2)),
    "log10": lambda z: log(z).map(lambda part: part / math.log(10)),
    "log1p": lambda z: log(Pair(1 + z.real, z.imag)),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh(Pair(-z.imag, z.real)),
    "tan": _turned(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _turned(_arctanh),
    "arcsinh": _turned(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "equal": equal,
    "not_equal": lambda z, w: ~equal(z, w),
    "less": _precedes,
    "greater": lambda z, w: _precedes(w, z),
    "less_equal": lambda z, w: _precedes(z, w) | equal(z, w),
    "greater_equal": lambda z, w: _precedes(w, z) | equal(z, w),
    "isnan": lambda z: ops.isnan(z.real) | ops.isnan(z.imag),
    "isinf": lambda z: ops.equal(abs(z), np.inf),
    "isfinite": lambda z: ops.isfinite(z.real) & ops.isfinite(z.imag),
}
