"""The ops that have a vector routine, and how accurate each routine is."""

from collections.abc import Callable
from typing import NamedTuple

from sievewalk.graph import Node
from sievewalk.native import elementary, special

VECTOR_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "logaddexp": elementary.logaddexp,
    "expit": elementary.expit,
    "tanh": elementary.tanh,
    "power": elementary.power,
    "sin": elementary.sin,
    "cos": elementary.cos,
    "tan": elementary.tan,
    "arctan2": elementary.arctan2,
    "arctan": elementary.arctan,
    "arcsin": elementary.arcsin,
    "arccos": elementary.arccos,
    "hypot": elementary.hypot,
    "sinh": elementary.sinh,
    "cosh": elementary.cosh,
    "gammaln": special.gammaln,
    "psi": special.psi,
    "betaln": special.betaln,
    "erf": special.erf,
    "erfc": special.erfc,
    "erfcx": special.erfcx,
    "ndtr": special.ndtr,
    "log_ndtr": special.log_ndtr,
    "ndtri": special.ndtri,
}


class ErrorBound(NamedTuple):
    """A result is within `ulps * spacing(exact) + absolute` of the exact one."""

    ulps: float
    absolute: float = 0.0  # for results that are a difference of larger terms


# With or without fused multiply-add. These are not proved: they leave a margin above the largest errors
# that the tests find. Negative arguments of gammaln, psi and betaln go to SciPy, and have its accuracy.
ERROR_BOUNDS: dict[str, ErrorBound] = {
    "exp": ErrorBound(2),
    "expm1": ErrorBound(3),
    "log": ErrorBound(2),
    "log1p": ErrorBound(3),
    "logaddexp": ErrorBound(3, 4e-16),  # the absolute part is not needed if either argument is 0
    "expit": ErrorBound(4),
    "tanh": ErrorBound(6),
    "power": ErrorBound(64),
    "sin": ErrorBound(4),
    "cos": ErrorBound(4),
    "tan": ErrorBound(8),
    "arctan2": ErrorBound(4),
    "arctan": ErrorBound(4),
    "arcsin": ErrorBound(6),
    "arccos": ErrorBound(6),
    "hypot": ErrorBound(2),
    "sinh": ErrorBound(5),
    "cosh": ErrorBound(5),
    "gammaln": ErrorBound(16, 1e-15),
    "psi": ErrorBound(16, 2e-15),
    "betaln": ErrorBound(16, 4e-14),
    "erf": ErrorBound(4),
    "erfc": ErrorBound(16),
    "erfcx": ErrorBound(16),
    "ndtr": ErrorBound(16),
    "log_ndtr": ErrorBound(16),
    "ndtri": ErrorBound(16),
}
