"""Stand-ins for scipy.stats: the module, its families, frozen distributions, and the methods of both.

SciPy itself answers whatever does not depend on a parameter.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from sievewalk.distributions import Distribution, catalogue, composed
from sievewalk.distributions.multivariate import (
    Dirichlet,
    MatrixNormal,
    Multinomial,
    Multivariate,
    Wishart,
    as_matrix,
)
from sievewalk.distributions.univariate import Univariate
from sievewalk.graph import Node, arrays, ops
from sievewalk.trace import dispatch, ranges, traced
from sievewalk.trace.generator import TracedGenerator, as_integers, shape_of
from sievewalk.trace.registry import operand_rule
from sievewalk.trace.rules.tables import kde_log_density
from sievewalk.trace.selection import Selection
from sievewalk.trace.session import (
    Density,
    count_operation,
    current_session,
    guarded,
    raise_where,
    refuse,
    users_line,
)

_TAILS = {"cdf": (False, False), "logcdf": (False, True), "sf": (True, False), "logsf": (True, True)}
_NEWER_NAMES = {"ccdf": "sf", "logccdf": "logsf", "icdf": "ppf"}
_COMPILED = {"logpdf", "pdf", "logpmf", "pmf", "ppf", "rvs", "sample", *_TAILS, *_NEWER_NAMES}
_POINT_NAMES = ("x", "X", "k", "q")
_COMPOSERS: dict[str, Callable[..., Univariate]] = {
    "Mixture": composed.mixture,
    "truncate": composed.truncated,
    "exp": composed.exp,
    "log": composed.log,
    "abs": composed.folded,
}


def stand_in(value: Any) -> object | None:
    """What takes the place of an object of scipy.stats during a trace. None for any other object."""
    stats = sys.modules.get("scipy.stats")
    if stats is None:
        return None
    if value is stats:
        return _Module(stats)
    if inspect.ismethod(value):
        owner = stand_in(value.__self__)
        return None if owner is None else getattr(owner, value.__name__)
    for name, make in _COMPOSERS.items():
        if value is getattr(stats, name):
            return _Maker(value, name, make)
    if isinstance(value, type) and (maker := catalogue.variable_class(value)):
        return _Maker(value, *maker)
    if not type(value).__module__.startswith("scipy.stats"):
        return None
    if named := catalogue.random_variable(value):
        return _Variable(*named, value)
    if parts := catalogue.parts_of(value):
        return _Frozen(getattr(stats, parts[0]), *parts[1:], real=value)
    if type(value).__name__.endswith("_gen"):
        return _Family(value)
    return _Whole(value) if hasattr(value, "logpdf") or hasattr(value, "logpmf") else None


class _Fixed(traced.StandIn):
    def __init__(self, real: Any) -> None:
        self._real = real

    @property
    def is_known(self) -> bool:
        return True

    def real_value(self) -> Any:
        return self._real


class _Module(_Fixed):
    def __getattr__(self, name: str) -> Any:
        return dispatch.adopt(getattr(self._real, name))


class _Methods(_Fixed):
    """Sends each method's calls to SciPy if nothing is traced, and to `_compiled` otherwise."""

    @property
    def _label(self) -> str:
        kind = getattr(self._real, "dist", self._real)
        return f"scipy.stats.{type(kind).__name__.removesuffix('_gen').removesuffix('_frozen')}"

    def _compiled(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if self.is_known and not callable(found := getattr(self.real_value(), name)):
            return dispatch.adopt(found)
        if name not in _COMPILED and not self.is_known:
            refuse(f"{self._label}.{name} cannot be compiled")
        return functools.partial(self._call, name)

    @guarded
    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if method in ("rvs", "sample", "resample"):
            if not any(isinstance(each, TracedGenerator) for each in (*args, *kwargs.values())):
                refuse(f"{self._label}.{method} draws from a generator of its own", repeatable=False)
        elif self.is_known and traced.is_known(args) and traced.is_known(kwargs):
            return dispatch.run(getattr(self.real_value(), method), args, kwargs)
        operands = (*args, *kwargs.values())
        if selections := [each for each in operands if isinstance(each, Selection)]:
            return selections[0].alongside(
                lambda *whole: self._call(
                    method, *whole[: len(args)], **dict(zip(kwargs, whole[len(args) :], strict=True))
                ),
                operands,
            )
        count_operation()
        try:
            return traced.wrap(self._compiled(method, args, kwargs))
        except NotImplementedError as error:
            refuse(f"{self._label}.{method} cannot be compiled {error}")


class _Whole(_Methods):
    """A kernel density estimate, or a distribution that is not covered."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("__call__", *args, **kwargs)

    def _compiled(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        is_kde = type(self._real) is sys.modules["scipy.stats"].gaussian_kde
        if not is_kde or method not in ("logpdf", "pdf", "evaluate", "__call__") or kwargs:
            raise NotImplementedError
        logs = kde_log_density(self._real, *map(traced.node_of, args))
        return logs if method == "logpdf" else ops.exp(logs)


class _Variable(_Methods):
    """One of SciPy's newer random variables. It has a `real` one only if it does not depend on the parameters."""

    def __init__(self, name: str, distribution: Univariate, real: Any = None) -> None:
        self._name, self._distribution, self._real = name, distribution, real

    @property
    def _label(self) -> str:
        return f"scipy.stats.{self._name}"

    @property
    def is_known(self) -> bool:
        return self._real is not None

    def real_value(self) -> Any:
        if not self.is_known:
            refuse(f"this use of {self._label} cannot be compiled; use its logpdf, logcdf or logccdf")
        return self._real

    def on_nodes(self) -> Univariate:
        return self._distribution

    def _compiled(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        distribution = self._distribution
        if method == "sample":
            shape = shape_of(args[0] if args else kwargs.get("shape", ())) + distribution.batch_shape
            return distribution.draw(kwargs["rng"].stream, shape)
        if kwargs or len(args) != 1:
            raise NotImplementedError("with more than one argument")
        return _evaluate(distribution, self._label, _NEWER_NAMES.get(method, method), *args)


def _continuous(variable: Any) -> Univariate:
    if not isinstance(variable, _Variable) or variable.on_nodes().discrete:
        refuse("only a continuous random variable of a family that compiles can be transformed or mixed")
    return variable.on_nodes()


class _Maker(_Fixed):
    """A class of random variables, or a function that makes one from others."""

    def __init__(self, real: Any, name: str, make: Callable[..., Univariate]) -> None:
        self._real, self._name, self._make = real, name, make

    @guarded
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if traced.is_known(args) and traced.is_known(kwargs):
            return dispatch.run(self._real, args, kwargs)
        if options := kwargs.keys() & {"tol", "validation_policy", "cache_policy"}:
            refuse(f"scipy.stats.{self._name} cannot be compiled with {min(options)}; leave that out")
        args = (*args, *(kwargs.pop(key) for key in ("X", "components") if key in kwargs))
        first = [*map(_continuous, args[:1])] if self._name != "Mixture" else [[*map(_continuous, args[0])]]
        given = {key: traced.node_of(each) for key, each in kwargs.items() if each is not None}
        try:
            return _Variable(self._name, self._make(*first, *map(traced.node_of, args[1:]), **given))
        except NotImplementedError:
            refuse(f"scipy.stats.{self._name} cannot be compiled for a family whose cdf does not compile")


@operand_rule
def _arithmetic(ufunc: np.ufunc, operand: Any, operands: tuple[Any, ...]) -> Any:
    """Shifts, scales and folds a random variable."""
    if not isinstance(operand, _Variable):
        return NotImplemented
    base, is_first = _continuous(operand), operand is operands[0]
    if ufunc is np.absolute:
        return _Variable("abs", composed.folded(base))
    other = traced.node_of(-1.0 if ufunc is np.negative else operands[is_first and len(operands) > 1])
    if ufunc is np.add or (ufunc is np.subtract and is_first):
        moved = composed.shifted(base, other if ufunc is np.add else -other)
    elif ufunc is np.subtract:
        moved = composed.shifted(composed.scaled(base, -1.0), other)
    elif ufunc in (np.multiply, np.negative) or (ufunc is np.divide and is_first):
        is_positive = ranges.range_of(other)[0] >= 0 or other.op in ("exp", "sqrt")
        moved = composed.scaled(base, 1 / other if ufunc is np.divide else other, is_positive=is_positive)
    else:
        refuse(f"{ufunc.__name__} of a random variable cannot be compiled; write out its density")
    return _Variable(operand._name, moved)


class _Family(_Methods):
    """Such as `stats.norm`."""

    def __call__(self, *args: Any, **kwargs: Any) -> _Frozen:
        return _Frozen(self._real, args, kwargs)

    def on_nodes(self) -> Distribution | None:
        return catalogue.from_scipy(self._real)

    def _compiled(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        own = {key: kwargs.pop(key) for key in ("size", "random_state", *_POINT_NAMES) if key in kwargs}
        if method == "rvs":
            count = len(catalogue.signature(_covered(self._real)).parameters.keys() - {"allow_singular"})
            return self(*args[:count], **kwargs)._compiled(method, args[count:], own)
        count = 0 if own else 1
        return self(*args[count:], **kwargs)._compiled(method, args[:count], own)


class _Frozen(_Methods):
    """Such as `stats.norm(mu, 2)`. `from_scipy` accepts it, through `on_nodes`."""

    def __init__(self, family: Any, args: tuple[Any, ...], kwargs: dict[str, Any], real: Any = None) -> None:
        self._real, self._args, self._kwargs, self._frozen = family, args, kwargs, real

    @property
    def is_known(self) -> bool:
        return traced.is_known(self._args) and traced.is_known(self._kwargs)

    def real_value(self) -> Any:
        if self._frozen is None:
            self._frozen = self._real(*traced.known(self._args), **traced.known(self._kwargs))
        return self._frozen

    def _built(self) -> Distribution:
        return catalogue.build(_covered(self._real), self._args, self._kwargs, traced.node_of)

    def on_nodes(self) -> Distribution | None:
        try:
            return self._built()
        except NotImplementedError:
            return None

    def _compiled(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        if method == "rvs":
            return _draw(self._built(), *args, **kwargs)
        return _evaluate(self._built(), self._label, method, *args, *kwargs.values())


def _covered(family: Any) -> str:
    name = catalogue.family_name(family)
    if name is None:
        raise NotImplementedError
    return name


def _evaluate(distribution: Distribution, label: str, method: str, point: Any) -> Node:
    x = traced.node_of(point)
    if method in (("logpmf", "pmf") if distribution.discrete else ("logpdf", "pdf")):
        single = isinstance(distribution, Univariate)
        value = distribution.log_density(x) if single else _joint_log_density(distribution, x)
        current_session().densities.setdefault(value, Density(label, users_line(), x))
        return value if method.startswith("log") else ops.exp(value)
    if isinstance(distribution, Univariate) and method in _TAILS:
        upper, log = _TAILS[method]
        return distribution.tail(x, upper=upper, log=log)
    if isinstance(distribution, Univariate) and method == "ppf":
        return distribution.quantile(x)
    raise NotImplementedError


def _joint_log_density(distribution: Distribution, x: Node) -> Node:
    """Follows SciPy's conventions for the axes of several points, and its errors."""
    size = distribution.event_shape[0]
    if isinstance(distribution, Multinomial):
        return distribution.log_density(x)
    if isinstance(distribution, Dirichlet):
        x = arrays.transpose(x)
    elif isinstance(distribution, Wishart):
        if x.ndim > 2:
            x = arrays.transpose(x, (2, 0, 1))
        elif x.ndim < 2:
            x = arrays.reshape(x, (x.size, 1, 1)) if size == 1 else as_matrix(x, size)
    elif x.ndim == 1 and size == 1:
        x = x[:, None]
    value = distribution.log_density(x)
    error = ValueError if isinstance(distribution, Dirichlet) else np.linalg.LinAlgError
    raise_where(arrays.any_true(ops.isnan(value)), error("The distribution's arguments are invalid."))
    return arrays.rearrange(value, np.squeeze)


def _draw(distribution: Distribution, size: Any = None, random_state: Any = None) -> Node:
    if isinstance(distribution, Dirichlet) and size is None:
        size = 1
    if isinstance(distribution, MatrixNormal):
        return distribution.draw(random_state.stream, () if size in (None, 1) else shape_of(size))
    drawn = distribution.draw(random_state.stream, shape_of(size, distribution.batch_shape))
    if distribution.discrete:
        return as_integers(drawn)
    squeezed = isinstance(distribution, Multivariate) and not isinstance(distribution, Dirichlet)
    return arrays.rearrange(drawn, np.squeeze) if squeezed else drawn
