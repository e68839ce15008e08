"""Each elementwise op's partial derivatives, as functions of its result and its arguments.

Identities and asymptotic series are those of the NIST Digital Library of Mathematical Functions.
"""

import math
from collections.abc import Callable

from sievewalk.graph import ops
from sievewalk.graph.node import Node, Operand
from sievewalk.graph.ops import apply, exp, sqrt, square, where
from sievewalk.graph.random import polynomial

LOG_ROOT_TAU = math.log(math.tau) / 2
_ROOT_PI = math.sqrt(math.pi)
_EVEN_BERNOULLI = (1, 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def _sign(x: Node) -> Node:
    return where(x < 0, -1.0, 1.0)


def _trigamma(x: Node) -> Node:
    """Reflect a negative argument, step up to where the asymptotic series holds, and sum that."""
    positive = where(x < 0, 1 - x, x)
    inverse = 1 / (positive + 10)
    total = inverse * (polynomial(square(inverse), _EVEN_BERNOULLI) + inverse / 2)
    for step in range(10):
        total += 1 / square(positive + step)
    return where(x < 0, square(math.pi / apply("sin", math.pi * (x - ops.floor(x)))) - total, total)


def _betaln_slope(a: Node, b: Node) -> Node:
    """psi(a) - psi(a + b), which cancels for a large a."""
    share = b / (a + b) / a
    large = -ops.log1p(b / a) - share * (0.5 + (1 / a + 1 / (a + b)) / 12)
    return where((a > 1e4) & (b > 0), large, apply("psi", a) - apply("psi", a + b))


def _erfcx_slope(y: Node, x: Node) -> Node:
    inverse = 1 / (x * x)
    series = inverse * polynomial(inverse, (-1, 3 / 2, -15 / 4, 105 / 8, -945 / 16, 10395 / 32))
    return where(x > 50, series / _ROOT_PI, 2 * x * y - 2 / _ROOT_PI)


def _log_ndtr_slope(x: Node) -> Node:
    """The inverse Mills ratio, without the squares that cancel in the left tail."""
    return where(x > 37.5, 0.0, math.sqrt(2 / math.pi) / apply("erfcx", x * -math.sqrt(0.5)))


def _times(weight: Node, logarithm: Node) -> Node:
    return where(ops.equal(weight, 0.0), 0.0, weight * logarithm)


def _gamma_density(a: Node, x: Node) -> Node:
    return exp(_times(a - 1, ops.log(x)) - x - ops.gammaln(a))


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    return exp(_times(a - 1, ops.log(x)) + _times(b - 1, ops.log1p(-x)) - apply("betaln", a, b))


def _student_density(df: Node, x: Node) -> Node:
    df = ops.minimum(df, 1e100)
    return exp(-(df + 1) / 2 * ops.log1p(x * x / df) - apply("betaln", df / 2, 0.5)) / sqrt(df)


def _over(y: Node, x: Node, limit: float) -> Node:
    """y / x, or its limit at x = 0."""
    return where(ops.equal(x, 0.0), limit, y / x)


# None marks an argument with no known derivative. An op that is not listed has none at all.
PARTIALS: dict[str, tuple[Callable[..., Operand] | None, ...]] = {
    "add": (lambda y, a, b: 1.0, lambda y, a, b: 1.0),
    "subtract": (lambda y, a, b: 1.0, lambda y, a, b: -1.0),
    "multiply": (lambda y, a, b: b, lambda y, a, b: a),
    "divide": (lambda y, a, b: 1 / b, lambda y, a, b: -y * (1 / b)),
    "fma": (lambda y, a, b, c: b, lambda y, a, b, c: a, lambda y, a, b, c: 1.0),
    "power": (
        lambda y, a, b: _times(b, a ** (b - 1)),
        lambda y, a, b: where(ops.equal(a, 0.0), 0.0, y * ops.log(a)),
    ),
    "maximum": (lambda y, a, b: ops.cast(a >= b, float), lambda y, a, b: ops.cast(a < b, float)),
    "minimum": (lambda y, a, b: ops.cast(a <= b, float), lambda y, a, b: ops.cast(a > b, float)),
    # Both in terms of b - a, as the vector routine is, so that native code takes one exponential in all.
    "logaddexp": (lambda y, a, b: ops.expit(-(b - a)), lambda y, a, b: ops.expit(b - a)),
    "fmod": (lambda y, a, b: 1.0, lambda y, a, b: -ops.floor((a - y) / b + 0.5)),
    "hypot": (lambda y, a, b: _over(a, y, 0.0), lambda y, a, b: _over(b, y, 0.0)),
    "arctan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    "negative": (lambda y, x: -1.0,),
    "absolute": (lambda y, x: _sign(x),),
    "floor": (lambda y, x: 0.0,),
    "rint": (lambda y, x: 0.0,),
    "sqrt": (lambda y, x: 0.5 / y,),
    "cbrt": (lambda y, x: 1 / (3 * y * y),),
    "exp": (lambda y, x: y,),
    "expm1": (lambda y, x: exp(x),),
    "log": (lambda y, x: 1 / x,),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "expit": (lambda y, x: y * ops.expit(-x),),
    "sin": (lambda y, x: apply("cos", x),),
    "cos": (lambda y, x: -apply("sin", x),),
    "tan": (lambda y, x: 1 + y * y,),
    "arcsin": (lambda y, x: 1 / sqrt((1 - x) * (1 + x)),),
    "arccos": (lambda y, x: -1 / sqrt((1 - x) * (1 + x)),),
    "arctan": (lambda y, x: 1 / (1 + x * x),),
    "sinh": (lambda y, x: apply("cosh", x),),
    "cosh": (lambda y, x: apply("sinh", x),),
    "tanh": (lambda y, x: 4 * ops.expit(2 * x) * ops.expit(-(2 * x)),),
    "arcsinh": (lambda y, x: 1 / apply("hypot", x, 1.0),),
    "arccosh": (lambda y, x: 1 / (sqrt(x - 1) * sqrt(x + 1)),),
    "arctanh": (lambda y, x: 1 / ((1 - x) * (1 + x)),),
    "gamma": (lambda y, x: y * apply("psi", x),),
    "gammaln": (lambda y, x: apply("psi", x),),
    "psi": (lambda y, x: _trigamma(x),),
    "beta": (lambda y, a, b: y * _betaln_slope(a, b), lambda y, a, b: y * _betaln_slope(b, a)),
    "betaln": (lambda y, a, b: _betaln_slope(a, b), lambda y, a, b: _betaln_slope(b, a)),
    "erf": (lambda y, x: exp(-(x * x)) * (2 / _ROOT_PI),),
    "erfc": (lambda y, x: exp(-(x * x)) * (-2 / _ROOT_PI),),
    "erfcx": (_erfcx_slope,),
    "erfinv": (lambda y, x: exp(y * y) * (_ROOT_PI / 2),),
    "erfcinv": (lambda y, x: exp(y * y) * (-_ROOT_PI / 2),),
    "ndtr": (lambda y, x: exp(-(x * x) / 2 - LOG_ROOT_TAU),),
    "log_ndtr": (lambda y, x: _log_ndtr_slope(x),),
    "ndtri": (lambda y, x: exp(y * y / 2 + LOG_ROOT_TAU),),
    "i0": (lambda y, x: apply("i1", x),),
    "i1": (lambda y, x: apply("i0", x) - _over(y, x, 0.5),),
    "i0e": (lambda y, x: apply("i1e", x) - _sign(x) * y,),
    "i1e": (lambda y, x: apply("i0e", x) - _over(y, x, 0.5) - _sign(x) * y,),
    "j0": (lambda y, x: -apply("j1", x),),
    "j1": (lambda y, x: apply("j0", x) - _over(y, x, 0.5),),
    "k0": (lambda y, x: -apply("k1", x),),
    "k1": (lambda y, x: -apply("k0", x) - y / x,),
    "iv": (None, lambda y, v, x: (apply("iv", v - 1, x) + apply("iv", v + 1, x)) / 2),
    "kv": (None, lambda y, v, x: (apply("kv", v - 1, x) + apply("kv", v + 1, x)) / -2),
    "gammainc": (None, lambda y, a, x: _gamma_density(a, x)),
    "gammaincc": (None, lambda y, a, x: -_gamma_density(a, x)),
    "betainc": (None, None, lambda y, a, b, x: _beta_density(a, b, x)),
    "betaincc": (None, None, lambda y, a, b, x: -_beta_density(a, b, x)),
    "stdtr": (None, lambda y, df, x: _student_density(df, x)),
}
