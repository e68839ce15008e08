"""Continuous distributions that are made from others, as SciPy's random variables are."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sievewalk.distributions import variates
from sievewalk.distributions.terms import always, every, floats, guard, log_difference
from sievewalk.distributions.univariate import Family, Univariate
from sievewalk.graph import Node, Operand, Shape, arrays, as_node, ops
from sievewalk.graph.node import broadcast
from sievewalk.graph.random import Stream

type _Function = Callable[[Node], Node]


def _composed(
    log_density: _Function,
    log_tail: Callable[[Node, bool], Node],
    support: Sequence[Operand],
    valid: Node,
    *shapes: Shape,
    **others: Any,
) -> Univariate:
    """`log_tail(x, upper)` is asked only for points inside the support."""
    low, high = support
    family = Family(
        log_density,
        lambda: (low, high),
        lambda: valid,
        log_cdf=lambda x: log_tail(x, False),
        log_sf=lambda x: log_tail(x, True),
        **others,
    )
    return Univariate(family, loc=broadcast(0.0, np.broadcast_shapes(*shapes)))


def _monotone(
    base: Univariate, forth: _Function, back: _Function, log_slope: _Function, rises: Node, **others: Any
) -> Univariate:
    """The law of forth(X). `log_slope` is that of its inverse, `back`."""

    def either(rising: Callable[[bool], Node]) -> Node:
        return rising(True) if always(rises) else ops.where(rises, rising(True), rising(False))

    low, high = map(forth, base.support)
    return _composed(
        lambda x: base.log_density(back(x)) + log_slope(x),
        lambda x, upper: either(lambda same: base.tail(back(x), upper=upper == same, log=True)),
        (ops.where(rises, low, high), ops.where(rises, high, low)),
        base.valid,
        base.batch_shape,
        low.shape,
        quantile=base.family.quantile and (lambda q: forth(base.quantile(ops.where(rises, q, 1 - q)))),
        draw=(lambda stream, shape: forth(base.draw(stream, shape))) if base.can_draw else None,
        **others,
    )


def shifted(base: Univariate, shift: Operand) -> Univariate:
    return Univariate(base.family, *base.shapes, loc=base.loc + shift, scale=base.scale)


def scaled(base: Univariate, multiple: Operand, *, is_positive: bool = False) -> Univariate:
    (factor,) = floats(multiple)
    is_positive = is_positive or always(factor > 0)
    if is_positive or base.family.symmetric:
        loc, size = (
            base.loc if base.loc.is_filled_with(0) else base.loc * factor,
            factor if is_positive else abs(factor),
        )
        return Univariate(base.family, *base.shapes, loc=loc, scale=base.scale * size)
    return _monotone(
        base, lambda x: x * factor, lambda x: x / factor, lambda x: -ops.log(abs(factor)), factor > 0
    )


def exp(base: Univariate) -> Univariate:
    return _monotone(base, ops.exp, ops.log, lambda x: -ops.log(x), as_node(True), open_ends=True)


def log(base: Univariate) -> Univariate:
    return _monotone(base, ops.log, ops.exp, lambda x: x, as_node(True))


def _log_mass(base: Univariate, low: Node, high: Node) -> Node:
    """Between two points, from whichever tail keeps the digits."""

    def tail(end: Node, upper: bool) -> Node:
        finite = ~ops.equal(abs(end), np.inf)
        found = base.tail(guard(finite, end, 0.0), upper=upper, log=True)
        return ops.where(finite, found, ops.where(end < 0 if upper else end > 0, 0.0, -np.inf))

    if low.is_filled_with(-np.inf):
        return tail(high, False)
    if high.is_filled_with(np.inf):
        return tail(low, True)
    below, above = tail(low, False), tail(high, True)
    return ops.where(
        below < above, log_difference(tail(high, False), below), log_difference(tail(low, True), above)
    )


def truncated(base: Univariate, lb: Operand = -np.inf, ub: Operand = np.inf) -> Univariate:
    low, high = floats(lb, ub)
    log_mass, (least, most) = _log_mass(base, low, high), base.support
    return _composed(
        lambda x: base.log_density(x) - log_mass,
        lambda x, upper: _log_mass(base, *((x, high) if upper else (low, x))) - log_mass,
        (
            low if least.is_filled_with(-np.inf) else ops.maximum(low, least),
            high if most.is_filled_with(np.inf) else ops.minimum(high, most),
        ),
        every(base.valid, low < high),
        log_mass.shape,
        low.shape,
        high.shape,
    )


def folded(base: Univariate) -> Univariate:
    def log_tail(x: Node, upper: bool) -> Node:
        if not upper:
            return _log_mass(base, -x, x)
        return ops.logaddexp(base.tail(x, upper=True, log=True), base.tail(-x, upper=False, log=True))

    return _composed(
        lambda x: ops.logaddexp(base.log_density(x), base.log_density(-x)),
        log_tail,
        (0.0, np.inf),
        base.valid,
        base.batch_shape,
        draw=(lambda stream, shape: abs(base.draw(stream, shape))) if base.can_draw else None,
    )


def mixture(components: Sequence[Univariate], weights: Operand | None = None) -> Univariate:
    count = len(components)
    (shares,) = floats(np.ones(count) / count if weights is None else weights)
    if shares.shape != (count,) or any(each.batch_shape or each.discrete for each in components):
        raise ValueError("A mixture needs continuous components of one number each, and a weight for each.")

    def mixed(logs: Callable[[Univariate], Node]) -> Node:
        terms = (ops.log(shares)[at] + logs(each) for at, each in enumerate(components))
        return functools.reduce(ops.logaddexp, terms)

    def draw(stream: Stream, shape: Shape) -> Node:
        chosen = variates.weighted_index(stream, shares, shape)
        drawn = (
            ops.where(ops.equal(chosen, at), each.draw(stream, shape), 0.0)
            for at, each in enumerate(components)
        )
        return sum(drawn, as_node(0.0))

    return _composed(
        lambda x: mixed(lambda each: each.log_density(x)),
        lambda x, upper: mixed(lambda each: each.tail(x, upper=upper, log=True)),
        (-np.inf, np.inf),
        abs(arrays.total(shares) - 1) <= 1e-5 + 1e-8,  # as np.isclose has it
        draw=draw if all(each.can_draw for each in components) else None,
    )
