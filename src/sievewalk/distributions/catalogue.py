"""Recognises SciPy's distribution objects, and builds their counterparts."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from sievewalk.distributions import continuous, discrete, multivariate
from sievewalk.distributions.multivariate import Multivariate
from sievewalk.distributions.univariate import Univariate
from sievewalk.graph import Node, constant

type Distribution = Univariate | Multivariate
UNIVARIATE = continuous.FAMILIES | discrete.FAMILIES
# SciPy's newer random variables: the family, and its location and scale.
_NEW_STYLE: dict[str, Callable[[Any], tuple[str, Any, Any]]] = {
    "Normal": lambda given: ("norm", given.mu, given.sigma),
    "StandardNormal": lambda given: ("norm", 0.0, 1.0),
    "Uniform": lambda given: ("uniform", given.a, given.b - given.a),
    "Logistic": lambda given: ("logistic", 0.0, 1.0),
}


def family_name(family: Any) -> str | None:
    """The name of an object such as `scipy.stats.norm`, if it is covered. A subclass is not."""
    stats = sys.modules.get("scipy.stats")
    name = type(family).__name__.removesuffix("_gen")
    if name not in UNIVARIATE and name not in multivariate.FAMILIES:
        return None
    original = getattr(stats, name, None)
    if type(original) is not type(family):
        return None
    same_ends = all(getattr(family, end, None) == getattr(original, end, None) for end in "ab")
    return name if same_ends else None


@functools.cache
def signature(name: str) -> inspect.Signature:
    """The parameters that SciPy's family of this name takes."""
    if name in multivariate.FAMILIES:
        return inspect.signature(multivariate.FAMILIES[name][0])
    shapes = getattr(sys.modules["scipy.stats"], name).shapes or ""
    defaults: dict[str, Any] = dict.fromkeys(shapes.replace(",", " ").split(), inspect.Parameter.empty)
    defaults |= {"loc": 0.0} if UNIVARIATE[name].discrete else {"loc": 0.0, "scale": 1.0}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(key, kind, default=each) for key, each in defaults.items()])


def build(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any], convert: Callable[[Any], Node]
) -> Distribution:
    """The counterpart of `scipy.stats.<name>(*args, **kwargs)`. `convert` turns an argument into a node."""
    given = {
        key: each if each is None or key == "allow_singular" else convert(each)
        for key, each in signature(name).bind(*args, **kwargs).arguments.items()
    }
    if name in multivariate.FAMILIES:
        built: Multivariate = multivariate.FAMILIES[name][0](**given)
        return built
    placement = {key: given.pop(key) for key in ("loc", "scale") if key in given}
    return Univariate(UNIVARIATE[name], *given.values(), **placement)


def parts_of(frozen: Any) -> tuple[str, tuple[Any, ...], dict[str, Any]] | None:
    """The family's name and the arguments of a frozen distribution, if it is covered."""
    kind = type(frozen)
    if not kind.__module__.startswith("scipy.stats"):
        return None
    if kind.__name__.startswith("rv_"):
        name = family_name(getattr(frozen, "dist", None))
        return None if name is None else (name, frozen.args, frozen.kwds)
    name = kind.__name__.removesuffix("_frozen")
    if name == kind.__name__ or name not in multivariate.FAMILIES:
        return None
    spread = getattr(frozen, "cov_object", getattr(frozen, "shape_info", None))
    if spread is not None and spread.rank < frozen.dim:
        return None
    return name, tuple(getattr(frozen, each) for each in multivariate.FAMILIES[name][1]), {}


def from_scipy(distribution: Any) -> Distribution | None:
    """The counterpart of a SciPy distribution or of its stand-in in a trace; None if not covered in full.

    It has `log_density(x)`, `draw(stream, shape)`, `support`, `discrete`, `event_shape` and `batch_shape`.
    """
    kind = type(distribution)
    found: Distribution | None = None
    if isinstance(distribution, Univariate | Multivariate):
        found = distribution
    elif hasattr(kind, "on_nodes"):
        found = distribution.on_nodes()
    elif kind.__module__.startswith("scipy.stats") and kind.__name__ in _NEW_STYLE:
        name, loc, scale = _NEW_STYLE[kind.__name__](distribution)
        found = Univariate(UNIVARIATE[name], loc=loc, scale=scale)
    elif parts := parts_of(distribution):
        found = build(*parts, lambda each: constant(np.asarray(each)))
    elif (bare := family_name(distribution)) in UNIVARIATE and not distribution.shapes:
        found = Univariate(UNIVARIATE[str(bare)])
    return found if found is not None and found.can_draw else None
