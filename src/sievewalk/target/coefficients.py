"""A normal approximation to the conditional of the coefficients that indicators govern, which follows the indicators.

It never depends on the coefficients' own values, so the moves that use it are valid however badly it fits.
"""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, loops, ops, variable
from sievewalk.graph.linear_algebra import over_stack
from sievewalk.graph.node import ancestry, broadcast
from sievewalk.graph.passes.degrees import degrees
from sievewalk.graph.passes.derivatives import gradient, pull_back
from sievewalk.graph.passes.work import work
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.values import evaluate
from sievewalk.target.block import Block
from sievewalk.target.indicators import MANY, is_separable, ranges, switches
from sievewalk.target.target import Position, Target, smooth_part

_STEPS_IF_CURVED = 3
PARTNERS = 4  # of each coefficient, among the others with which it is most correlated
# A Hessian that takes less work than this is found anew each time.
_CHEAP_HESSIAN = 5e4


class Normal(NamedTuple):
    """For each unit, a centre and the Cholesky factor of a precision, or its diagonal if that is all there is."""

    centre: Node
    factor: Node

    @property
    def log_volume(self) -> Node:
        """The log Jacobian of `restore`."""
        return -arrays.reduce(
            "add_logs", self.factor if self.factor.ndim == 2 else arrays.diagonal(self.factor), 1
        )

    def standardise(self, values: Node) -> Node:
        offsets = values - self.centre
        return (
            self.factor * offsets
            if self.factor.ndim == 2
            else arrays.total(self.factor * offsets[..., None], 1)
        )

    def restore(self, standard: Node) -> Node:
        if self.factor.ndim == 2:
            return self.centre + standard / self.factor
        solved = _each(
            lambda lower, right: arrays.solve_upper(arrays.transpose(lower), right),
            self.factor,
            standard[..., None],
        )
        return self.centre + solved[..., 0]

    def standard_slope(self, slope: Node) -> Node:
        if self.factor.ndim == 2:
            return slope / self.factor
        return _each(arrays.solve_lower, self.factor, slope[..., None])[..., 0]


def _each(function: Callable[..., Node], *stacks: Node) -> Node:
    return (
        function(*(each[0] for each in stacks))[None]
        if stacks[0].shape[0] == 1
        else over_stack(function, *stacks)
    )


class Coefficients:
    """Newton's method, from a reference that has one value for when a coefficient is on and one for when it is off.

    Terms whose entries each hold one coefficient, as priors do, give a diagonal. The Hessian of the others takes a
    gradient for each column, so if that is dear it is a stored "curvature", rescaled to follow the other parameters.
    """

    by_products = ()  # its factor follows the indicators, and is found anew in each sweep

    def __init__(self, block: Block) -> None:
        self.block, self.target, self.values = block, block.target, variable(block.shape)
        target, values = self.target, self.values
        self.variables = {"on": variable(block.shape), "off": variable(block.shape)}
        self._stored = variable((*block.shape, block.width))
        factors = [each for each in block.factors if not each.is_constraint]
        apart = [each for each in factors if is_separable(target, each, block.numbers)]
        parts = [smooth_part(apart), smooth_part(each for each in factors if each not in apart)]
        own, self._shared = target.at(parts, block.write(target.free, values))
        degree = degrees(ancestry([own, self._shared]), [values])
        self.is_exact, self._is_dense = max(degree[own], degree[self._shared]) <= 2, degree[self._shared] > 0
        (slope,), (self.shared_slope,) = gradient(own, [values]), gradient(self._shared, [values])
        bend = -gradient(slope, [values])[0]
        # At a kink, as of a Laplace prior, the slope gives the scale.
        self.diagonal = ops.where(bend > 0, bend, slope * slope)
        self.own_slope = ops.where(bend > 0, slope, 0.0)
        self.start = ops.where(self._is_off(), self.variables["off"], self.variables["on"])
        self._hessian = self._shared_hessian() if self._is_dense else None
        self.normal = self._newton()
        self.how = "integrated out" if self.is_exact else "nearly integrated out"
        self.solving_work = self.normal.factor.size
        self.work = work(self.normal) + 2 * self.solving_work

    def at(self, position: Position) -> Normal:
        return Normal(*self.target.at(self.normal, position))

    def standardise(self, position: Position) -> list[Node]:
        return [self.at(position).standardise(self.block.read(position))]

    def restore(self, position: Position, standard: list[Node]) -> Node:
        return self.at(position).restore(standard[0])

    def force(self, position: Position, standard: Node) -> Node:
        """The slope of the log density in standard units, less that of the normal."""
        normal = self.at(position)
        return standard + normal.standard_slope(self.block.gradient(position, normal.restore(standard)))

    def log_jacobian(self, position: Position) -> float:
        """The approximation is in free coordinates."""
        return 0.0

    def off_only(self) -> Coefficients:
        """The same with no factorisation: coefficients that are off follow their priors, and the others stay."""
        cheap, off = copy.copy(self), self._is_off()
        slope, bend = substitute([self.own_slope, self.diagonal], {self.values: self.start})
        cheap.normal = Normal(
            ops.where(off, self.start + slope / bend, 0.0), ops.where(off, ops.sqrt(bend), 1.0)
        )
        cheap.work, cheap.how = work(cheap.normal), "non-centred where off"
        return cheap

    def were_off(self, points: Array) -> Array:
        """For each point and coefficient."""
        indicators, places, table = self.pairs
        columns = np.floor(points[:, indicators] + 0.5) - ranges(self.target)[0, indicators]
        rows, pairs = np.nonzero(table[np.arange(len(table)), columns.astype(int)])
        off = np.zeros((len(points), self.block.numbers.size), bool)
        off[rows, places[pairs]] = True
        return off.reshape(-1, *self.block.shape)

    def _is_off(self) -> Node:
        indicators, places, table = self.pairs
        values = ops.floor(Block(self.target, indicators[None]).read(self.target.free)[0] + 0.5)
        off = arrays.gather(1.0 * table, [np.arange(len(table)), values - ranges(self.target)[0, indicators]])
        return (
            arrays.reshape(arrays.scatter_add(off, [places], (self.block.numbers.size,)), self.block.shape)
            > 0
        )

    @cached_property
    def pairs(self) -> tuple[Array, Array, Array]:
        """The switches of these coefficients, each of which is given by its place in the block."""
        found, places = switches(self.target), np.full(self.target.size, -1)
        places[self.block.numbers.ravel()] = np.arange(self.block.numbers.size)
        ours = places[found.coefficients] >= 0
        return found.indicators[ours], places[found.coefficients[ours]], found.off[ours]

    @np.errstate(all="ignore")
    def peak_when_off(self, point: Array) -> Array:
        """Of each coefficient's own terms. On a log scale, a spike is far from the origin."""
        (indicators, _, table), point, values = self.pairs, point.copy(), np.zeros(self.block.shape)
        point[indicators] = ranges(self.target)[0, indicators] + table.argmax(axis=1)
        for _ in range(0 if self.is_exact else 100):
            slope, bend = evaluate(
                [self.own_slope, self.diagonal], self.target.given(point) | {self.values: values}
            )
            values = values + np.nan_to_num(slope / bend).clip(-2, 2)
            if not (slope * slope > 1e-4 * bend).any():
                break
        return values

    def curvature(self, point: Array) -> Array:
        """The tuning of that name, from a point at which all the coefficients are on."""
        given = self.target.given(point)
        matrix, sensitivity = evaluate(
            [self._exact_hessian(), self.sensitivity], given | {self.values: point[self.block.numbers]}
        )
        weights = np.divide(1, sensitivity, out=np.zeros_like(sensitivity), where=sensitivity != 0)
        return np.asarray(weights[..., None] * matrix * weights[:, None])

    def _times_hessian(self, direction: Node) -> Node:
        return -pull_back([(self.shared_slope, broadcast(direction, self.block.shape))], [self.values])[0]

    def _exact_hessian(self) -> Node:
        columns = np.arange(self.block.width)
        rows = loops.scan(
            lambda at, _: (None, self._times_hessian(ops.cast(ops.equal(at, columns), float))),
            None,
            len(columns),
        )[1]
        return arrays.transpose(rows, (1, 0, 2))

    @cached_property
    def sensitivity(self) -> Node:
        """The slope of a fixed mixture of the linear predictors, which follows what multiplies each coefficient."""
        rng, predictors = np.random.default_rng(0), linear_predictors(self._shared, self.values)
        return pull_back(
            [(each, constant(rng.normal(size=each.shape))) for each in predictors], [self.values]
        )[0]

    @cached_property
    def size(self) -> Node:
        """What multiplies the stored curvature, besides the sensitivities, to make it right along one direction."""
        direction = constant(np.random.default_rng(0).normal(size=self.block.shape))
        exact, weighted = (
            arrays.total(direction * self._times_hessian(direction)),
            direction * self.sensitivity,
        )
        stored = arrays.total(weighted * arrays.total(self._stored * weighted[:, None], 2))
        return ops.where(stored > 0, exact / stored, 0.0)

    @np.errstate(all="ignore")
    def _shared_hessian(self) -> Node:
        """The stored one serves only if it proves exact at other values of the indicators and the rest."""
        exact, found, rng = self._exact_hessian(), switches(self.target), np.random.default_rng(0)
        is_cheap = work([exact]) < _CHEAP_HESSIAN and self.block.width <= MANY  # a surrogate needs it stored
        if is_cheap or self.block.units > 1 or self.block.width <= PARTNERS:
            return exact
        point, curvature = found.all_on.copy(), self._stored
        point[self.block.numbers] = 0
        rescaled = (self.size * self.sensitivity)[..., None] * curvature * self.sensitivity[:, None]
        direction = constant(rng.normal(size=self.block.shape))
        products = [self._times_hessian(direction), arrays.total(rescaled * direction[:, None], 2)]
        given = {curvature: self.curvature(point), self.values: point[self.block.numbers]}
        (low, high), is_integer = ranges(self.target), self.target.mask(self.target.integers)
        for _ in range(3):
            other = np.where(is_integer, point, rng.normal(0, 0.3, len(point)))
            other[found.indicators] = rng.integers(low[found.indicators], high[found.indicators] + 1)
            right, guess = evaluate(products, given | self.target.given(other))
            if not abs(right - guess).max() <= 1e-6 * abs(right).max():
                return exact
        partners = variable((self.block.width, PARTNERS))
        self.variables |= {"curvature": curvature, "fit": variable(self.block.shape), "partners": partners}
        return rescaled

    def _newton(self) -> Normal:
        start, whole_slope = self.start, self.shared_slope + self.own_slope
        if self._hessian is None:
            factor = ops.sqrt(self.diagonal)
        else:
            identity = np.eye(self.block.width)
            factor = _each(arrays.cholesky, self._hessian + identity * self.diagonal[:, None])
            if not self.is_exact:  # where the conditional is not concave, the correlations are given up
                spare = ops.sqrt(abs(arrays.diagonal(self._hessian)) + self.diagonal)
                factor = ops.where((factor[:, -1, -1] > 0)[:, None, None], factor, identity * spare[:, None])
        (factor,) = substitute([factor], {self.values: start})

        def standard_slope(point: Node) -> Node:
            return Normal(point, factor).standard_slope(substitute([whole_slope], {self.values: point})[0])

        def improve(_: Node, old: tuple[Node, Node, Node]) -> tuple[Node, Node, Node]:
            """A step that does not lessen the slope is tried again at a third of the length."""
            point, slope, stride = old
            new = Normal(point, factor).restore(stride * slope)
            new_slope = standard_slope(new)
            better = (arrays.total(new_slope * new_slope, 1) < arrays.total(slope * slope, 1))[:, None]
            return (
                ops.where(better, new, point),
                ops.where(better, new_slope, slope),
                ops.where(better, stride, stride / 3),
            )

        state = start, standard_slope(start), broadcast(1.0, (self.block.units, 1))
        point, slope, stride = state if self.is_exact else loops.repeat(improve, state, _STEPS_IF_CURVED - 1)
        return Normal(Normal(point, factor).restore(stride * slope), factor)


def linear_predictors(density: Node, *variables: Node) -> list[Node]:
    """The arguments, linear in the variables, of the density's first operations that are not."""
    ordered = ancestry([density])
    degree = degrees(ordered, variables)
    found = {
        arg: None
        for node in ordered
        if degree[node] > 1 and node.op not in ("add", "subtract", "where")
        for arg in node.args
        if degree[arg] == 1
    }
    return list(found)


def companions(target: Target, governed: Array) -> Array:
    """The other parameters that enter the same linear predictors, as an intercept does."""
    names = target.names_of(governed)
    size = len(target.numbers_of(names))
    density = smooth_part(
        each
        for each in target.factors_with(governed)
        if not (
            each.entries.size > 1 and each.is_prior_of(names, size) and is_separable(target, each, governed)
        )
    )
    ordered, chosen = ancestry([density]), [target.free[name] for name in names]
    predictors = linear_predictors(density, *chosen)
    for name in target.names_in(arrays.flatten([0.0, *predictors])):
        degree = degrees(ordered, [*chosen, target.free[name]])
        if name not in names and all(degree[each] == 1 for each in predictors):
            chosen.append(target.free[name])
            names.append(name)
    return np.setdiff1d(target.numbers_of(names), governed)
