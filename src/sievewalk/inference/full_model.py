"""Keeps the search for modes from taking each subset of coefficients for one. The chains find the subsets themselves."""

import numpy as np

from sievewalk.graph import Array
from sievewalk.graph.values import evaluate
from sievewalk.inference.explore import explore
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.supports import Integer
from sievewalk.target.indicators import indicators, ranges, switches
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target, combine

# So few models may differ in any way, as in their noise or their family, and each is searched for its own modes.
_FEW_MODELS = 4


def explore_full_model(
    evaluator: Evaluator, given: Array, rng: np.random.Generator, **options: bool
) -> Survey:
    """`explore`, with any indicators held where they switch on all that they can."""
    target, numbers = evaluator.target, indicators(evaluator.target)
    if not len(numbers) or (held := _held_values(target, numbers, rng)) is None:
        return explore(evaluator, given, rng, **options)
    low, high = ranges(target)
    low[numbers] = high[numbers] = held
    owns = {name: target.numbers[name] for name in target.names_of(numbers)}
    narrower = {name: Integer(low[own], high[own], own.shape) for name, own in owns.items()}
    full = Evaluator(Target(target.kernel.within(narrower)), evaluator.workers, evaluator.monitor)
    survey = explore(full, np.where(target.mask(numbers), np.nan, given), rng, **options)
    asked = np.where(np.isnan(given), survey.starts, given)
    survey.starts = np.where(np.isfinite(evaluator.values(asked))[:, None], asked, survey.starts)
    return survey


def _held_values(target: Target, numbers: Array, rng: np.random.Generator) -> Array | None:
    """If the indicators' own terms forbid the full model, as a cap on its size does, then a smaller one."""
    found, (low, high) = switches(target), ranges(target)[:, numbers]
    columns = (found.all_on - ranges(target)[0])[found.indicators].astype(int)
    has_full_model = not found.off[np.arange(len(columns)), columns].any()
    if np.log(high - low + 1).sum() < np.log(_FEW_MODELS + 0.5) or (len(numbers) == 1 and not has_full_model):
        return None
    ours = target.mask(numbers)
    prior = combine([each for each in target.factors_with(numbers) if ours[target.involved[each]].all()])
    point = found.all_on.copy()
    for place in rng.permutation(len(numbers)):
        if np.isfinite(evaluate([prior], target.given(point))[0]):
            return np.asarray(point[numbers])
        point[numbers[place]] = low[place] if point[numbers[place]] > low[place] else high[place]
    return None
