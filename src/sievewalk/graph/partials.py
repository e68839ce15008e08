"""Each elementwise op's partial derivatives, as functions of its result and its arguments."""

import math
from collections.abc import Callable

from sievewalk.graph import ops
from sievewalk.graph.node import Operand

_LOG_ROOT_TAU = math.log(math.tau) / 2

# None marks an argument with no known derivative. An op that is not listed has none at all.
PARTIALS: dict[str, tuple[Callable[..., Operand] | None, ...]] = {
    "add": (lambda y, a, b: 1.0, lambda y, a, b: 1.0),
    "subtract": (lambda y, a, b: 1.0, lambda y, a, b: -1.0),
    "multiply": (lambda y, a, b: b, lambda y, a, b: a),
    "divide": (lambda y, a, b: 1 / b, lambda y, a, b: -y * (1 / b)),
    "fma": (lambda y, a, b, c: b, lambda y, a, b, c: a, lambda y, a, b, c: 1.0),
    "power": (
        lambda y, a, b: b * a ** (b - 1),
        lambda y, a, b: ops.where(ops.equal(a, 0.0), 0.0, y * ops.log(a)),
    ),
    "maximum": (lambda y, a, b: ops.cast(a >= b, float), lambda y, a, b: ops.cast(a < b, float)),
    "minimum": (lambda y, a, b: ops.cast(a <= b, float), lambda y, a, b: ops.cast(a > b, float)),
    "logaddexp": (lambda y, a, b: ops.expit(a - b), lambda y, a, b: ops.expit(b - a)),
    "negative": (lambda y, x: -1.0,),
    "absolute": (lambda y, x: ops.where(x < 0, -1.0, 1.0),),
    "floor": (lambda y, x: 0.0,),
    "sqrt": (lambda y, x: 0.5 / y,),
    "exp": (lambda y, x: y,),
    "expm1": (lambda y, x: ops.exp(x),),
    "log": (lambda y, x: 1 / x,),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "expit": (lambda y, x: y * ops.expit(-x),),
    "gammaln": (lambda y, x: ops.apply("psi", x),),
    "ndtr": (lambda y, x: ops.exp(-(x * x) / 2 - _LOG_ROOT_TAU),),
    "log_ndtr": (lambda y, x: ops.exp(-(x * x) / 2 - _LOG_ROOT_TAU - y),),
    "ndtri": (lambda y, x: ops.exp(y * y / 2 + _LOG_ROOT_TAU),),
}
