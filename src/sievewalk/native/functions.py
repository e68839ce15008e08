"""The ops that have a vector routine, and how accurate each routine is."""

from collections.abc import Callable

from sievewalk.graph import Node
from sievewalk.native import elementary

VECTOR_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "logaddexp": elementary.logaddexp,
    "expit": elementary.expit,
}
