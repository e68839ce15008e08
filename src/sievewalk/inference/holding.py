"""Holds still, during the search for modes, the integers that have moves of their own.

The search would take each subset of coefficients for a mode, and would hardly ever hit on counts with the right sums.
"""

import copy

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.graph.values import evaluate
from sievewalk.inference.explore import explore
from sievewalk.numerics.lattice import nearest_solution
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.supports import Integer
from sievewalk.target.indicators import MANY, indicators, is_separable, ranges, switches
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target, combine
from sievewalk.target.ties import Ties, tied, ties

# So few models may differ in any way, as in their noise or their family, and each is searched for its own modes.
_FEW_MODELS = 4


class _Holding(Evaluator):
    """The same compiled kernel, on supports that allow only the values `held`, where those are not NaN."""

    def __init__(self, evaluator: Evaluator, held: Array) -> None:
        vars(self).update(vars(evaluator))
        self.target = target = copy.copy(evaluator.target)
        self._numbers = np.flatnonzero(~np.isnan(held))
        self._held, (low, high) = held[self._numbers], np.where(np.isnan(held), ranges(target), held)
        owns = {name: target.numbers[name] for name in target.names_of(self._numbers)}
        target.supports = target.supports | {
            name: Integer(low[at], high[at], at.shape) for name, at in owns.items()
        }

    def values(self, points: Array) -> Array:
        inside = (np.floor(points[:, self._numbers] + 0.5) == self._held).all(axis=1)
        return np.where(inside, super().values(points), -np.inf)


def single_integers(target: Target) -> Array:
    """Those that may change alone, with all else as it is."""
    return np.setdiff1d(target.integers, np.union1d(indicators(target), tied(target)))


def explore_holding(evaluator: Evaluator, given: Array, rng: np.random.Generator, **options: bool) -> Survey:
    """`explore`, with indicators at the full model and tied integers at a central solution.

    Chains start at solutions that are far apart, so that they disagree if they cannot get from one to another.
    """
    target, held, wanted = evaluator.target, _full_model(evaluator.target), given.copy()
    if found := ties(target):
        central, wanted[:, found.numbers] = _solutions(target, found, given[:, found.numbers], rng)
        choices = np.vstack([central, wanted[:, found.numbers]])
        points = np.tile(np.where(np.isnan(given[0]), switches(target).all_on, given[0]), (len(choices), 1))
        points[:, found.numbers] = choices
        with target.kernel.caller.forgiving():
            held[found.numbers] = choices[np.isfinite(evaluator.values(points)).argmax()]
    if np.isnan(held).all():
        return explore(evaluator, given, rng, **options)
    survey = explore(_Holding(evaluator, held), np.where(np.isnan(held), given, np.nan), rng, **options)
    starts = np.where(np.isnan(wanted), survey.starts, wanted)
    possible = np.isfinite(evaluator.values(starts))
    if not possible.all() and not np.isnan(given[:, ~np.isnan(held)]).all():
        names = ", ".join(target.names_of(np.flatnonzero(~np.isnan(held + given).all(axis=0))))
        raise ModelError(
            f"The kernel is -inf or NaN at the start that init gives for {names}. Give another init."
        )
    survey.starts = np.where(possible[:, None], starts, survey.starts)
    return survey


def _full_model(target: Target) -> Array:
    """The indicators' values, and NaN elsewhere. If their own terms forbid it, as a cap does, then a smaller model."""
    found, numbers, (low, high) = switches(target), indicators(target), ranges(target)
    point, ours = found.all_on.copy(), target.mask(numbers)
    governed = np.unique(found.coefficients)
    shared = [each for each in target.factors_with(governed) if not is_separable(target, each, governed)]
    if len(numbers) > MANY and shared and 2 * len(governed) > max(each.entries.size for each in shared):
        # With so few rows the full model fits the noise, and is no guide. Chains start from the empty one.
        point[found.indicators] = low[found.indicators] + found.off.argmax(axis=1)
    leaves_some_off = found.off[np.arange(len(found.off)), (point - low)[found.indicators].astype(int)].any()
    if np.log(high - low + 1)[numbers].sum() > np.log(_FEW_MODELS + 0.5) and not (
        len(numbers) == 1 and leaves_some_off
    ):
        prior = combine([each for each in target.factors_with(numbers) if ours[target.involved[each]].all()])
        for number in numbers[::-1]:
            if np.isfinite(evaluate([prior], target.given(point))[0]):
                return np.where(ours, point, np.nan)
            point[number] = low[number] if point[number] > low[number] else high[number]
    return np.full(target.size, np.nan)


def _solutions(target: Target, found: Ties, given: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """One solution in the middle of the others, and one for each chain that agrees with what is given."""
    bounds = ranges(target)[:, found.numbers]

    def near(point: Array, fixed: Array) -> Array:
        within = np.where(np.isnan(fixed), bounds, fixed)
        if (solution := nearest_solution(found.matrix, found.low, found.high, within, point)) is None:
            raise ModelError(
                f"No values of {', '.join(target.names_of(found.numbers))} were found that have the sums that the "
                "kernel requires, within their bounds. Check that those agree"
                f"{', and that init has them' * bool(np.isfinite(fixed).any())}."
            )
        return solution

    least = near(np.zeros(given.shape[1]), given[0])
    reach = 2 * abs(least).mean() + 5
    low, high = (
        np.maximum(bounds[0], np.minimum(least, -reach)),
        np.minimum(bounds[1], np.maximum(least, reach)),
    )
    solutions = np.array([near(low + rng.uniform(size=len(row)) * (high - low), row) for row in given])
    return near(solutions.mean(axis=0), given[0]), solutions
