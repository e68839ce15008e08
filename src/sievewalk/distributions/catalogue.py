"""Recognises SciPy's distribution objects, and builds their counterparts."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sievewalk.distributions import composed, continuous, discrete, multivariate
from sievewalk.distributions.multivariate import Multivariate
from sievewalk.distributions.terms import every
from sievewalk.distributions.univariate import Univariate
from sievewalk.graph import Node, constant

type Distribution = Univariate | Multivariate
UNIVARIATE = continuous.FAMILIES | discrete.FAMILIES
# SciPy's newer random variables, from their parameters. A binomial of no trials is invalid there.
_BINOMIAL = replace(UNIVARIATE["binom"], valid=lambda n, p: every(n > 0, UNIVARIATE["binom"].valid(n, p)))
_VARIABLES: dict[str, Callable[..., Univariate]] = {
    "Normal": lambda *, mu=0.0, sigma=1.0: Univariate(UNIVARIATE["norm"], loc=mu, scale=sigma),
    "StandardNormal": lambda: Univariate(UNIVARIATE["norm"]),
    "Uniform": lambda *, a, b: Univariate(UNIVARIATE["uniform"], loc=a, scale=b - a),
    "Logistic": lambda: Univariate(UNIVARIATE["logistic"]),
    "Binomial": lambda *, n, p: Univariate(_BINOMIAL, n, p),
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


def variable_class(kind: type) -> tuple[str, Callable[..., Univariate]] | None:
    """For `Normal` or a result of `make_distribution`, its name in scipy.stats and its counterpart's maker."""
    if not kind.__module__.startswith("scipy.stats"):
        return None
    if kind.__name__ in _VARIABLES:
        return kind.__name__.removeprefix("Standard"), _VARIABLES[kind.__name__]
    # Such a class has the methods of the family that it was made from.
    owners = (getattr(each, "__self__", None) for each in vars(kind).values() if inspect.ismethod(each))
    if (name := family_name(next(owners, None))) is None:
        return None
    return name, lambda **shapes: Univariate(UNIVARIATE[name], *signature(name).bind(**shapes).args)


def random_variable(given: Any) -> tuple[str, Univariate] | None:
    """The name and the counterpart of one of SciPy's newer random variables, if it is covered."""
    kind = type(given)
    if not kind.__module__.startswith("scipy.stats"):
        return None
    if found := variable_class(kind):
        names = given._parameterization.parameters if given._parameterization else ()
        return found[0], found[1](**{name: constant(np.asarray(getattr(given, name))) for name in names})
    if kind.__name__ == "Mixture":
        parts = [each[1] for each in map(random_variable, given.components) if each]
        return (
            ("Mixture", composed.mixture(parts, given.weights)) if len(parts) == len(given.weights) else None
        )
    if not (inner := random_variable(getattr(given, "_dist", None))):
        return None
    match kind.__name__:
        case "ShiftedScaledDistribution":
            return inner[0], composed.shifted(composed.scaled(inner[1], given.scale), given.loc)
        case "TruncatedDistribution":
            with contextlib.suppress(NotImplementedError):  # it has no tails
                return "truncate", composed.truncated(inner[1], given.lb, given.ub)
        case "FoldedDistribution":
            return "abs", composed.folded(inner[1])
        case "MonotonicTransformedDistribution" if given._g in (np.exp, np.log):
            return given._g.__name__, (composed.exp if given._g is np.exp else composed.log)(inner[1])
    return None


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
    elif named := random_variable(distribution):
        found = named[1]
    elif parts := parts_of(distribution):
        found = build(*parts, lambda each: constant(np.asarray(each)))
    elif (bare := family_name(distribution)) in UNIVARIATE and not distribution.shapes:
        found = Univariate(UNIVARIATE[str(bare)])
    return found if found is not None and found.can_draw else None
