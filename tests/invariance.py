"""An exact test that moves leave a law unchanged: start many chains from true draws, step, and compare.

If the law is unchanged, then of the chains that cross the border of any fixed set, each is as likely to
be going in as coming out. That is McNemar's sign test, which needs no approximation and no mixing.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

import sievewalk as sw
from sievewalk.graph import arrays, variable
from sievewalk.inference.plan import assign
from sievewalk.native.program import Program
from sievewalk.runtime.monitor import Monitor
from sievewalk.runtime.sweep import Stepper
from sievewalk.runtime.workers import Workers
from sievewalk.samplers.unconstrain import is_integer
from sievewalk.target.block import Block
from sievewalk.target.survey import Mode, Survey
from sievewalk.target.target import Target

# For each call of `assert_invariant`, over all its sets. With under 250 calls, sound code fails one of them
# for under 1 seed in 4,000.
FALSE_ALARM = 1e-6
_PILOTS, _MOST_COLUMNS = 2000, 8


@dataclass
class Law:
    """A model, and `draw(rng, count)`, which gives true draws by name without Sievewalk's help."""

    model: sw.Model
    draw: Callable
    chains: int = 10_000

    @cached_property
    def target(self):
        return Target(self.model.snapshot())

    @cached_property
    def _unconstrain(self):
        given = [variable(each.shape) for each in self.model.supports.values()]
        free = [
            each.unconstrain(node) for each, node in zip(self.model.supports.values(), given, strict=True)
        ]
        return Program(given, [arrays.flatten(free)])

    def points(self, rng, count):
        """True draws in free coordinates, where an integer is spread over the interval that it owns."""
        drawn = self.draw(rng, count)
        (points,) = self._unconstrain(*(drawn[name] for name in self.model.supports))
        whole = is_integer(Block(self.target, np.arange(self.target.size)[None]))
        return points + whole * rng.uniform(-0.5, 0.5, points.shape)

    @cached_property
    def pilots(self):
        return self.points(np.random.default_rng(0), _PILOTS)

    @cached_property
    def survey(self):
        """A little off in place and in size, since a move must be valid however it is tuned."""
        centre, scales = self.pilots.mean(axis=0), self.pilots.std(axis=0)
        precision = np.linalg.inv(np.atleast_2d(np.corrcoef(self.pilots.T)))
        return Survey([Mode(centre + 0.3 * scales, 0.8 * scales, precision, 0.0)], self.pilots[:4])

    def numbers(self, *names):
        return self.target.numbers_of(names or self.model.supports)

    def block(self, *names):
        return Block(self.target, self.numbers(*names)[None])

    def moves(self, *steps):
        assigned, _ = assign(self.target, steps)
        return [
            move
            for step, numbers in assigned[: len(steps)]
            for move in step.moves(self.target, numbers, self.survey)
        ]

    def default_moves(self):
        """Those of the first step that the integers get."""
        step, numbers = assign(self.target, [])[0][0]
        return step.moves(self.target, numbers, self.survey)

    def stepper(self, moves):
        return Stepper(self.target, moves, Workers(1, 16, Monitor(False, None), calls_python=False))

    def advance(self, moves, points, rng, sweeps):
        """The points after some sweeps, and each move's info."""
        stepper = self.stepper(moves)
        states = stepper.states(points, rng, sweeps)
        return states[:, : self.target.size], stepper.sweep.info(states, sweeps)

    def memberships(self, points):
        """Whether each point is in each set: tails and halves of single coordinates, and of some mixtures."""
        size = self.target.size
        chosen = {*np.linspace(0, size - 1, _MOST_COLUMNS).astype(int)}
        chosen = sorted(chosen | {own.flat[0] for own in self.target.numbers.values()})

        def features(rows):
            white = (rows - self.pilots.mean(axis=0)) / self.pilots.std(axis=0)
            columns = [*white.T, white.sum(axis=1), (white**2).sum(axis=1), abs(np.diff(white)).sum(axis=1)]
            for first, second in itertools.combinations(white.T[chosen], 2):
                columns += [first - second, first * second, first * abs(second), abs(first) * second]
            return np.array(columns)

        borders = np.quantile(features(self.pilots), [0.03, 0.25, 0.5, 0.75, 0.97], axis=1)
        return (features(points) <= borders[..., None]).reshape(-1, len(points))


def invariance(law, moves, *, sweeps=9):
    """A p-value, by Bonferroni's bound; the least share of chains in which a coordinate moved; and the info."""
    rng = np.random.default_rng(1)
    start = law.points(rng, law.chains)
    end, info = law.advance(moves, start, rng, sweeps)
    assert np.isfinite(end).all()
    before, after = law.memberships(start), law.memberships(end)
    entered, left = (after & ~before).sum(axis=1), (before & ~after).sum(axis=1)
    p_value = 2 * len(left) * stats.binom.cdf(np.minimum(entered, left), entered + left, 0.5).min()
    whole = is_integer(law.block())[0]
    moved = np.where(whole, np.round(start) != np.round(end), abs(start - end) > 0.02 * start.std(axis=0))
    numbers = np.concatenate([move.sampler.block.numbers.ravel() for move in moves])
    return p_value, moved[:, numbers].mean(axis=0).min(), info


def assert_invariant(law, moves, *, sweeps=9, moved=0.3):
    p_value, share, info = invariance(law, moves, sweeps=sweeps)
    assert p_value > FALSE_ALARM
    assert share > moved
    for move, own in zip(moves, info, strict=True):
        move.sampler.check(own, adapting=False)
    return info
