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

from sievewalk.graph import Node, Operand, arrays, constant, ops
from sievewalk.samplers.base import Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.collapsed import Carrying
from sievewalk.samplers.unconstrain import within_interval
from sievewalk.target.block import Block
from sievewalk.target.coefficients import PARTNERS
from sievewalk.target.surrogate import Quadratic, Surrogate, Terms

_RUN = 24
_WORK_OF_A_VISIT = 1500


class _State(NamedTuple):
    upper: Node  # for each coefficient, 1 if its indicator has the upper value
    values: Node
    height: Node
    prior: Node
    total: Node  # of `upper`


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


class _Run:
    """The surrogate for some coefficients and, after them, their partners. One that appears twice is kept alike."""

    def __init__(self, surrogate: Surrogate, quadratic: Quadratic, whole: _State, places: Node) -> None:
        self.surrogate, self.whole, self.places = surrogate, whole, places
        self.shares = 1 / arrays.total(ops.equal(places[:, None], places), 1)
        self.lower, self.upper = (Terms(*(each[places] for each in terms)) for terms in quadratic[:2])
        self.has_indicator = constant(np.isin(np.arange(whole.values.size), surrogate.places))[places]
        self.is_inside = self._spread(1.0) > 0
        weights = ops.where(whole.upper > 0, quadratic.upper.weight, quadratic.lower.weight)
        matrix, outside = (
            surrogate.coefficients.variables["curvature"][0],
            ops.where(self.is_inside, 0.0, weights * whole.values),
        )
        self.slopes = quadratic.slope[places] - quadratic.size * (matrix[places] @ outside)
        self.curvature = quadratic.size * matrix[places[:, None], places]
        self.start = whole._replace(upper=whole.upper[places], values=whole.values[places])

    def _spread(self, entries: Operand) -> Node:
        return arrays.scatter_add(self.shares * entries, [self.places], self.whole.values.shape)

    def merged(self, state: _State) -> _State:
        return state._replace(
            upper=ops.where(self.is_inside, ops.floor(self._spread(state.upper) + 0.5), self.whole.upper),
            values=ops.where(self.is_inside, self._spread(state.values), self.whole.values),
        )

    def visit(self, chain: Chain, state: _State, slots: list[Node], share: Node) -> _State:
        """The state's height changes by as much as the surrogate does."""
        is_here = [ops.equal(self.places[slot], self.places) for slot in slots]
        weighted = ops.where(state.upper > 0, self.upper.weight, self.lower.weight) * state.values
        others = ops.where(is_here[0] | is_here[1], 0.0, self.shares * weighted)
        slopes = [self.slopes[slot] - self.curvature[slot] @ others for slot in slots]
        curvature = [self.curvature[slots[row], slots[column]] for row, column in ((0, 0), (0, 1), (1, 1))]

        def pair(uppers: list[Node]) -> _Pair:
            both = list(zip(self.upper, self.lower, strict=True))
            terms = [
                Terms(*(ops.where(upper > 0, high[slot], low[slot]) for high, low in both))
                for slot, upper in zip(slots, uppers, strict=True)
            ]
            return _Pair(terms, slopes, curvature)

        def written(old: Node, entries: Sequence[Node]) -> Node:
            return ops.where(is_here[0], entries[0], ops.where(is_here[1], entries[1], old))

        # Half of the time, two that differ swap. Otherwise the first flips.
        one, other = (state.upper[slot] for slot in slots)
        has_indicator, differ = self.has_indicator[slots[1]], ~ops.equal(one, other)
        swaps = has_indicator & differ & (chain.stream.uniform() < 0.5)
        hastings = ops.where(has_indicator & ~swaps, ops.where(differ, 2.0, 0.5), 1.0)
        uppers, values = [1 - one, ops.where(swaps, one, other)], [state.values[slot] for slot in slots]
        count = state.total + ops.where(swaps, 0.0, 1 - 2 * one)
        flipped = self.merged(state._replace(upper=written(state.upper, uppers))).upper
        prior = self.surrogate.prior(chain.position, flipped, count)
        old, new = pair([one, other]), pair(uppers)
        rise = new.peak - old.peak + prior - state.prior
        # Barker's rule, as Metropolis's would undo on the way back a flip that is as likely as not.
        taken = (
            chain.stream.uniform() * (1 + ops.exp(-rise) * new.a * new.c / (hastings * old.a * old.c)) < share
        )

        def chosen(news: Sequence[Node], olds: Sequence[Node]) -> list[Node]:
            return [ops.where(taken, *each) for each in zip(news, olds, strict=True)]

        standard, height = old.standardise(*values), state.height
        if self.surrogate.coefficients.is_exact:  # otherwise, so many fresh draws would have the run rejected
            fresh = chain.stream.normal((2,))
            height = height + (sum(map(ops.square, standard)) - fresh @ fresh) / 2
            standard = fresh[0], fresh[1]
            values = list(old.restore(*standard))
        return _State(
            written(state.upper, chosen(uppers, [one, other])),
            written(state.values, chosen(new.restore(*standard), values)),
            *chosen([height + rise, prior, count], [height, state.prior, state.total]),
        )


class Pairs(Sampler):
    """Its "step size" is the share of visits that may flip, which falls where the surrogate is poor."""

    method = "Metropolis for one indicator or two at a time"
    uses_density = False

    def __init__(self, block: Carrying) -> None:
        super().__init__(block)
        self.surrogate, self.joint = Surrogate(block.coefficients), block.joint
        self.runs = math.ceil(block.width / _RUN)

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        surrogate, start, runs = self.surrogate, chain.position, PARTNERS * self.runs
        quadratic, coefficients = surrogate.at(start), surrogate.coefficients
        firsts = constant(np.resize(surrogate.places, (runs, _RUN)))
        ranks = constant(np.arange(runs) // self.runs)

        def position(state: _State) -> dict[str, Node]:
            return coefficients.block.write(surrogate.write(start, state.upper), state.values[None])

        def attempt(number: Node, old: tuple[_State, Node]) -> tuple[_State, Node]:
            partners = ops.cast(coefficients.variables["partners"][firsts[number], ranks[number]], int)
            run = _Run(surrogate, quadratic, old[0], arrays.flatten([firsts[number], partners]))

            def visit(turn: Node, state: _State) -> _State:
                slot = ops.minimum(turn, 2 * _RUN - 2 - turn)
                return run.visit(chain, state, [slot, slot + _RUN], tuning["step size"][0])

            after = run.merged(chain.repeat(visit, run.start, 2 * _RUN - 1))
            new = after._replace(height=self.joint.log_density(position(after))[0])
            taken = ops.log(chain.stream.uniform()) < new.height - after.height
            chosen = (ops.where(taken, *each) for each in zip(new, old[0], strict=True))
            return _State(*chosen), old[1] + taken

        upper = surrogate.spread(ops.floor(surrogate.block.read(start)[0] + 0.5) - surrogate.low)
        values, count = coefficients.block.read(start)[0], arrays.total(upper)
        first = _State(
            upper, values, self.joint.log_density(start)[0], surrogate.prior(start, upper, count), count
        )
        last, accepted = chain.repeat(attempt, (first, constant(0.0)), runs)
        end = position(last)
        chain.position = block.write(end, within_interval(block.read(end), chain.stream))
        return {"accepted": accepted / runs}

    def work(self, tuning: Tuning, info: Info) -> float:
        visit = _WORK_OF_A_VISIT + 2 * self.surrogate.coefficients.block.width + self.surrogate.prior_work
        return float(self.surrogate.work + PARTNERS * self.runs * (2 * _RUN * visit + self.joint.work))
