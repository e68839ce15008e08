"""A family of distributions in standard form, and one member of it with a location and a scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sievewalk.distributions import terms
from sievewalk.distributions.terms import every, guard
from sievewalk.distributions.variates import joint_shape
from sievewalk.graph import Node, Operand, Shape, ops
from sievewalk.graph.node import broadcast
from sievewalk.graph.passes.identities import exponential
from sievewalk.graph.random import Stream

Formula = Callable[..., Node]


@dataclass(frozen=True)
class Family:
    """Formulas of a point inside the support, then SciPy's shape parameters in SciPy's order.

    One of the four tail functions is enough: give more only where they are more accurate than the rest.
    """

    log_density: Formula
    support: Callable[..., tuple[Operand, Operand]] = lambda *shapes: (-np.inf, np.inf)
    valid: Formula = terms.positive
    cdf: Formula | None = None
    sf: Formula | None = None
    log_cdf: Formula | None = None
    log_sf: Formula | None = None
    quantile: Formula | None = None
    draw: Formula | None = None  # of a stream, the shape parameters and an array shape; else by `quantile`
    symmetric: bool = False  # about zero
    circular: bool = False  # so that draws are wrapped to within pi of zero
    open_ends: bool = False
    discrete: bool = False

    def tail(self, z: Node, shapes: tuple[Node, ...], *, upper: bool, log: bool) -> Node:
        if upper and self.symmetric:
            z, upper = -z, False
        lower_pair, upper_pair = (self.cdf, self.log_cdf), (self.sf, self.log_sf)
        (plain, logged), (other, other_logged) = (
            (upper_pair, lower_pair) if upper else (lower_pair, upper_pair)
        )
        if logged and (log or not plain):
            return logged(z, *shapes) if log else ops.exp(logged(z, *shapes))
        if plain:
            value = plain(z, *shapes)
        elif other_logged:
            value = -ops.expm1(other_logged(z, *shapes))
        elif other:
            value = 1 - other(z, *shapes)
        else:
            raise NotImplementedError
        return ops.log(value) if log else value


class Univariate:
    """Values are SciPy's, outside the support (zero density) and for invalid parameters (NaN) too."""

    event_shape: Shape = ()

    def __init__(self, family: Family, *shapes: Operand, loc: Operand = 0.0, scale: Operand = 1.0) -> None:
        self.family, self.discrete = family, family.discrete
        self.shapes = tuple(terms.floats(*shapes))
        self.loc, self.scale = terms.floats(loc, scale)
        self.batch_shape = joint_shape((), *shapes, loc, scale)
        # Testing a regression's scales would need the exponentials that its formula may do without.
        modelled = exponential(self.scale) if self.scale.size > 1 else None
        self.valid = every(family.valid(*self.shapes), (modelled[1] if modelled else self.scale) > 0)
        self._low, self._high = terms.floats(*family.support(*self.shapes))

    @property
    def can_draw(self) -> bool:
        return bool(self.family.draw or self.family.quantile)

    @property
    def support(self) -> tuple[Node, Node]:
        """The lowest and highest values, which are constants if the parameters are."""
        low, high = (
            end if terms.always(~ops.isfinite(end)) else self.loc + self.scale * end
            for end in (self._low, self._high)
        )
        return low, high

    def _standard(self, x: Operand) -> Node:
        return (x - self.loc) / self.scale

    def _finished(self, value: Node, x: Operand, valid: Operand = True) -> Node:
        return broadcast(guard(every(self.valid, valid), value, np.nan), joint_shape(self.batch_shape, x))

    def log_density(self, x: Operand) -> Node:
        z = self._standard(x)
        formula = ops.cast(self.family.log_density(z, *self.shapes), float)
        # Tests are negated so that NaN passes them. A bound at 0 needs no scale, so data can settle it early.
        inside = [terms.whole(z)] if self.discrete else []
        if not terms.always(ops.equal(self._low, -np.inf)):
            above = x - self.loc if self._low.is_filled_with(0) else z
            inside.append(~(above <= self._low if self.family.open_ends else above < self._low))
        bounded = not terms.always(ops.equal(self._high, np.inf))
        if bounded:
            inside.append(~(z > self._high))
        may_drop_nan = (bounded or self.discrete) and z.op != "to_float"  # as a flat density does
        is_number = ~ops.isnan(x - self.loc) if may_drop_nan else True
        return self._finished(guard(every(*inside), formula - terms.log(self.scale), -np.inf), x, is_number)

    def tail(self, x: Operand, *, upper: bool, log: bool) -> Node:
        """The probability of a value above x, or else of one that is at most x."""
        z = ops.floor(self._standard(x)) if self.discrete else self._standard(x)
        value = self.family.tail(z, self.shapes, upper=upper, log=log)
        none, everything = (-np.inf, 0.0) if log else (0.0, 1.0)
        if not terms.always(ops.equal(self._low, -np.inf)):
            below = z < self._low if self.discrete else z <= self._low
            value = guard(~below, value, everything if upper else none)
        return self._finished(guard(~(z >= self._high), value, none if upper else everything), x)

    def quantile(self, q: Operand) -> Node:
        (level,) = terms.floats(q)
        if self.family.quantile is None:
            raise NotImplementedError
        z = ops.where(ops.equal(level, 1.0), self._high, self.family.quantile(level, *self.shapes))
        z = ops.where(ops.equal(level, 0.0), self._low, z)
        return self._finished(self.loc + self.scale * z, level, terms.probability(level))

    def draw(self, stream: Stream, shape: Shape = ()) -> Node:
        """Independent floats, in `shape` broadcast against the parameters."""
        shape = np.broadcast_shapes(shape, self.batch_shape)
        if self.family.draw:
            z = self.family.draw(stream, *self.shapes, shape)
        elif self.family.quantile:
            z = self.family.quantile(stream.uniform(shape), *self.shapes)
        else:
            raise NotImplementedError
        x = self.loc + self.scale * z
        return self._finished(x - math.tau * ops.floor(x / math.tau + 0.5) if self.family.circular else x, z)
