"""Visits many indicators in turn, each with its own coefficient integrated out: Geweke (1996), "Variable selection and
model comparison in regression".

A correlated partner is integrated out too, and the two may swap, as collinear predictors must. The visits are made
under a surrogate, along a run of indicators and back, which is reversible. The kernel then accepts or rejects the whole
run: the surrogate transitions of Liu (2001), "Monte Carlo Strategies in Scientific Computing", section 9.4.3.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Node, constant, ops
from sievewalk.graph.passes.work import work
from sievewalk.samplers.base import Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.collapsed import Carrying
from sievewalk.samplers.unconstrain import within_interval
from sievewalk.target.block import Block
from sievewalk.target.coefficients import PARTNERS
from sievewalk.target.surrogate import Quadratic, Surrogate, Terms
from sievewalk.target.target import Position

_RUN = 24
_WORK_OF_A_VISIT = 600


class _State(NamedTuple):
    upper: Node  # for each coefficient, 1 if its indicator has the upper value
    values: Node
    height: Node
    prior: Node


class _Pair:
    """The normal law of two coefficients, whose precision has the Cholesky factor [[a, 0], [b, c]]."""

    def __init__(self, terms: list[Terms], slopes: list[Node], curvature: list[Node]) -> None:
        first, second = terms
        self.a = ops.sqrt(first.bend + first.weight * first.weight * curvature[0])
        self.b = first.weight * second.weight * curvature[1] / self.a
        self.c = ops.sqrt(second.bend + second.weight * second.weight * curvature[2] - self.b * self.b)
        self.x = (first.slope + first.weight * slopes[0]) / self.a
        self.y = (second.slope + second.weight * slopes[1] - self.b * self.x) / self.c
        self.peak = first.height + second.height + (self.x * self.x + self.y * self.y) / 2

    def standardise(self, first: Node, second: Node) -> tuple[Node, Node]:
        return self.a * first + self.b * second - self.x, self.c * second - self.y

    def restore(self, first: Node, second: Node) -> tuple[Node, Node]:
        second = (second + self.y) / self.c
        return (first + self.x - self.b * second) / self.a, second


class Pairs(Sampler):
    method = "Metropolis for one indicator or two at a time"
    uses_density = False

    def __init__(self, block: Carrying) -> None:
        super().__init__(block)
        self.surrogate, self.joint = Surrogate(block.coefficients), block.joint
        self.runs = math.ceil(block.width / _RUN)

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        surrogate, start = self.surrogate, chain.position
        quadratic, coefficients = surrogate.at(start), surrogate.coefficients

        def run(number: Node, old: tuple[_State, Node]) -> tuple[_State, Node]:
            def visit(turn: Node, state: _State) -> _State:
                at = number * _RUN + ops.minimum(turn, 2 * _RUN - 2 - turn)
                site = constant(np.resize(surrogate.places, self.runs * _RUN))[at]
                rank = chain.sweep & (PARTNERS - 1)
                partner = ops.cast(coefficients.variables["partners"][site, rank], int)
                return self._visit(chain, quadratic, state, [site, partner])

            after = chain.repeat(visit, old[0], 2 * _RUN - 1)
            new = after._replace(height=self.joint.log_density(self._position(start, after))[0])
            log_ratio = new.height - after.height
            taken = ops.log(chain.stream.uniform()) < log_ratio
            return _State(*(ops.where(taken, *each) for each in zip(new, old[0], strict=True))), old[
                1
            ] + taken

        upper = surrogate.spread(ops.floor(surrogate.block.read(start)[0] + 0.5) - surrogate.low)
        first = _State(
            upper,
            coefficients.block.read(start)[0],
            self.joint.log_density(start)[0],
            self._prior(start, upper),
        )
        last, accepted = chain.repeat(run, (first, constant(0.0)), self.runs)
        end = self._position(start, last)
        chain.position = block.write(end, within_interval(block.read(end), chain.stream))
        return {"accepted": accepted / (self.runs)}

    def _visit(self, chain: Chain, quadratic: Quadratic, state: _State, sites: list[Node]) -> _State:
        """The state's height changes by as much as the surrogate does."""
        surrogate, size = self.surrogate, quadratic.size
        matrix, numbers = surrogate.coefficients.variables["curvature"][0], np.arange(state.values.size)
        is_here = [ops.equal(site, numbers) for site in sites]
        weighted = ops.where(state.upper > 0, quadratic.upper.weight, quadratic.lower.weight) * state.values
        others = ops.where(is_here[0] | is_here[1], 0.0, weighted)
        slopes = [quadratic.slope[site] - size * (matrix[site] @ others) for site in sites]
        curvature = [size * matrix[sites[row], sites[column]] for row, column in ((0, 0), (0, 1), (1, 1))]

        def pair(uppers: list[Node]) -> _Pair:
            both = list(zip(quadratic.upper, quadratic.lower, strict=True))
            terms = [
                Terms(*(ops.where(upper > 0, high[site], low[site]) for high, low in both))
                for site, upper in zip(sites, uppers, strict=True)
            ]
            return _Pair(terms, slopes, curvature)

        def written(old: Node, entries: Sequence[Node]) -> Node:
            return ops.where(is_here[0], entries[0], ops.where(is_here[1], entries[1], old))

        one, other = (state.upper[site] for site in sites)
        # Half of the time, two that differ swap. Otherwise the first flips.
        has_indicator, differ = constant(np.isin(numbers, surrogate.places))[sites[1]], ~ops.equal(one, other)
        swaps = has_indicator & differ & (chain.stream.uniform() < 0.5)
        hastings = ops.where(has_indicator & ~swaps, ops.where(differ, 2.0, 0.5), 1.0)
        uppers, values = [1 - one, ops.where(swaps, one, other)], [state.values[site] for site in sites]
        old, new = pair([one, other]), pair(uppers)
        prior = self._prior(chain.position, written(state.upper, uppers))
        rise = new.peak - old.peak + prior - state.prior
        # Barker's rule, as Metropolis's would undo on the way back a flip that is as likely as not.
        taken = chain.stream.uniform() * (1 + ops.exp(-rise) * new.a * new.c / (hastings * old.a * old.c)) < 1

        def chosen(news: Sequence[Node], olds: Sequence[Node]) -> list[Node]:
            return [ops.where(taken, *each) for each in zip(news, olds, strict=True)]

        return _State(
            written(state.upper, chosen(uppers, [one, other])),
            written(state.values, chosen(new.restore(*old.standardise(*values)), values)),
            *chosen([state.height + rise, prior], [state.height, state.prior]),
        )

    def _prior(self, position: Position, upper: Node) -> Node:
        surrogate = self.surrogate
        moved = surrogate.block.write(position, (surrogate.low + upper[surrogate.places])[None])
        return self.block.target.at([surrogate.prior], moved)[0]

    def _position(self, start: Position, state: _State) -> dict[str, Node]:
        surrogate = self.surrogate
        moved = surrogate.block.write(start, (surrogate.low + state.upper[surrogate.places])[None])
        return surrogate.coefficients.block.write(moved, state.values[None])

    def work(self, tuning: Tuning, info: Info) -> float:
        visit = _WORK_OF_A_VISIT + 12 * self.surrogate.coefficients.block.width + work([self.surrogate.prior])
        return float(self.surrogate.work + self.runs * (2 * _RUN * visit + self.joint.work))
