"""A stand-in for the density of many binary indicators, each with one coefficient, that is quadratic in those.

Under it, a flip costs one row of a stored matrix, where the kernel would cost a pass over the data.
"""

from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.work import work
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.trees import leaves, refill
from sievewalk.graph.values import evaluate
from sievewalk.target.block import Block
from sievewalk.target.coefficients import Coefficients
from sievewalk.target.indicators import is_separable, ranges, switches
from sievewalk.target.target import Position, combine


class Terms(NamedTuple):
    """A coefficient b has the terms height + slope b - bend b^2 / 2 to itself, and enters the others as weight b."""

    weight: Node
    height: Node
    slope: Node
    bend: Node


class Quadratic(NamedTuple):
    """With u the weighted coefficients, the terms that they share are slope'u - size u' curvature u / 2."""

    lower: Terms  # at the indicator's lower value
    upper: Terms
    slope: Node
    size: Node


def is_paired(indicators: Array, coefficients: Coefficients) -> bool:
    """Whether there can be a surrogate."""
    own, places, _ = coefficients.pairs
    low, high = ranges(coefficients.target)[:, indicators]
    counts = {len(own), len(np.unique(own)), len(np.unique(places)), len(indicators)}
    return "curvature" in coefficients.variables and len(counts) == 1 and bool((high - low == 1).all())


class Surrogate:
    """The indicators of `block` go with the coefficients at `places`. Any other coefficients are always on."""

    def __init__(self, coefficients: Coefficients) -> None:
        target, (indicators, self.places, _) = coefficients.target, coefficients.pairs
        self.coefficients, self.block = coefficients, Block(target, indicators[None])
        self.low, numbers = ranges(target)[0, indicators], coefficients.block.numbers[0]
        sites = Block(target, np.column_stack([indicators, numbers[self.places]]))
        linking = [each for each in sites.factors if not is_separable(target, each, indicators)]
        sites.factors = [
            each for each in sites.factors if each not in linking and is_separable(target, each, numbers)
        ]
        # What ties the indicators to each other alone, as a prior on their count does, is kept as it is.
        prior = combine([each for each in linking if not np.isin(numbers, target.involved[each]).any()])
        self._count = variable(())
        self._prior = self._by_count(prior)
        self.prior_work = work([self._prior])

        def terms(values: Array) -> Terms:
            position = self.block.write(target.free, constant(values[None]))
            (start,) = target.at([coefficients.start], position)
            templates = [coefficients.sensitivity, coefficients.own_slope, coefficients.diagonal]
            weight, slope, bend = substitute(target.at(templates, position), {coefficients.values: start})
            height = self.spread(sites.log_density(coefficients.block.write(position, start)))[None]
            height = height - start * (slope + bend * start / 2)
            return Terms(weight[0], height[0], (slope + bend * start)[0], bend[0])

        all_on = self.block.write(target.free, constant(switches(target).all_on[indicators][None]))
        templates = [coefficients.sensitivity, coefficients.shared_slope, coefficients.size]
        fit, curvature = coefficients.variables["fit"], coefficients.variables["curvature"][0]
        weight, slope, size = substitute(target.at(templates, all_on), {coefficients.values: fit})
        slope = ops.where(ops.equal(weight, 0.0), 0.0, slope / weight)[0] + size * (
            curvature @ (weight * fit)[0]
        )
        self._quadratic = Quadratic(terms(self.low), terms(self.low + 1), slope, size)
        self.work = work(leaves(self._quadratic))

    @np.errstate(all="ignore")
    def _by_count(self, prior: Node) -> Node:
        """With each sum of all the indicators replaced by a running count, so that a flip need not add them up."""
        target, rng = self.block.target, np.random.default_rng(0)
        sums = [
            node
            for node in ancestry([prior])
            if node.op == "reduce" and not node.shape and node.dtype is not bool
        ]
        point = switches(target).all_on.copy()
        for share in np.linspace(0.1, 0.9, 12):
            point[self.block.numbers[0]] = values = self.low + (rng.random(len(self.low)) < share)
            found = evaluate(sums, target.given(point))
            sums = [node for node, total in zip(sums, found, strict=True) if total == values.sum()]
        return substitute(
            [prior], {node: ops.cast(self._count + self.low.sum(), node.dtype) for node in sums}
        )[0]

    def prior(self, position: Position, upper: Node, count: Node) -> Node:
        (found,) = self.block.target.at([self._prior], self.write(position, upper))
        return substitute([found], {self._count: count})[0]

    def write(self, position: Position, upper: Node) -> dict[str, Node]:
        """`upper` has a 1 for each coefficient whose indicator takes its upper value."""
        return self.block.write(position, (self.low + upper[self.places])[None])

    def spread(self, values: Node) -> Node:
        """From a number for each indicator to one for each coefficient."""
        return arrays.scatter_add(values, [self.places], (self.coefficients.block.width,))

    def at(self, position: Position) -> Quadratic:
        """It depends on neither the indicators nor the coefficients."""
        return refill(self._quadratic, self.block.target.at(leaves(self._quadratic), position))
