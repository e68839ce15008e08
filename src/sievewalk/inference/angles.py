"""Places each angle's window so that its edges fall between the modes.

Any place is valid. But an edge within a mode makes two of it, and for k angles that would be 2^k modes. So climbs on
the periodic density, which has no edges, come first.
"""

from collections.abc import Callable, Sequence

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.graph import Array
from sievewalk.inference.modes import NEGLIGIBLE_LOG_MASS, Climber
from sievewalk.inference.starts import Scatter
from sievewalk.inference.summing import summed_targets
from sievewalk.inference.symmetries import images_of, usual_maps
from sievewalk.runtime.chains import Run
from sievewalk.samplers.metropolis import MetropolisHastings
from sievewalk.samplers.turns import AnyAngle, Turns
from sievewalk.steps.base import Step
from sievewalk.supports import Circular
from sievewalk.target.block import Block
from sievewalk.target.partition import partition
from sievewalk.target.survey import Mode, Survey
from sievewalk.target.target import Target

_WORK_OF_A_ROUND, _FEWEST_CLIMBS, _MOST_CLIMBS = 2e9, 8, 256
# In radians. Peaks that leave no wider gap lie along a ridge, which stays whole if all windows centre on one point.
_LEAST_GAP = 1.0


def angles_of(target: Target) -> dict[str, Circular]:
    return {name: each for name, each in target.supports.items() if isinstance(each, Circular)}


def circle_moves(target: Target, survey: Survey) -> list[Move]:
    """What every plan with angles has, whichever steps were named."""
    if not len(numbers := target.numbers_of(angles_of(target))):
        return []
    jumping = partition(target, numbers, jointly=False) if len(survey.modes) > 1 else []
    return [
        Move(Turns(Block(target, numbers[None])), {}),
        *(Move(MetropolisHastings(each, AnyAngle()), {}) for each in jumping),
    ]


def with_windows_placed(
    whole: Target, begin: Callable[[Target], Run], steps: Sequence[Step], given: Array
) -> Target:
    if not (angles := angles_of(whole)):
        return whole
    periodic = Target(whole.kernel.within({name: each.centred(None) for name, each in angles.items()}))
    run = begin(target := next(summed_targets(periodic, steps), periodic))
    with np.errstate(all="ignore"), target.kernel.caller.forgiving():
        peaks = _peaks(run, given[:, whole.numbers_of(target.supports)])
    if not len(peaks):  # the search proper has more ways to find a start
        return whole
    placed = {name: each.centred(_centres(peaks[:, target.numbers[name]])) for name, each in angles.items()}
    return Target(whole.kernel.within(placed))


def _peaks(run: Run, given: Array) -> Array:
    """The ends of two rounds of climbs, highest first, less those that are far lower."""
    target, evaluator = run.target, run.evaluator
    scatter = Scatter(target, np.random.default_rng(run.seed))
    climber = Climber(evaluator, scatter)
    count = int(np.clip(_WORK_OF_A_ROUND / climber.work, _FEWEST_CLIMBS, _MOST_CLIMBS))
    count, group = (count, 16) if target.kernel.compiled else (_FEWEST_CLIMBS, 4)

    def best_of(groups: Array) -> Array:
        heights = evaluator.values(groups.reshape(-1, target.size)).reshape(groups.shape[:2])
        best: Array = heights.argmax(axis=1)
        possible: Array = np.flatnonzero(heights.max(axis=1) > -np.inf)
        points: Array = groups[possible, best[possible]]
        return points

    groups = scatter.from_origin(np.full((count * group, 1), 2.0)).reshape(count, group, -1)
    own = given[:count, None]
    groups[: len(own)] = np.where(np.isnan(own), groups[: len(own)], own)
    if not len(starts := best_of(groups)):
        return starts
    points, heights, _ = climber.climb(starts, np.ones(target.size))
    best = points[heights.argmax()]
    widths = climber.widths(best[None], np.ones(target.size))[0]
    widths[scatter.angles] = np.fmin(widths[scatter.angles], 1)
    starts = np.vstack([points, best_of(scatter.widely([Mode(best, widths, None, 0)], count, group))])
    points, heights, _ = climber.climb(starts, widths)
    # Entries whose labels swap then get the same window.
    images = images_of(target, points[heights.argmax()], usual_maps(target, scatter.linear, _FEWEST_CLIMBS))
    points = np.vstack([points, images := scatter.rounded(images)])
    heights = np.append(heights, evaluator.values(images))
    order = np.argsort(-heights, kind="stable")
    high = int(np.count_nonzero(heights > heights.max() - NEGLIGIBLE_LOG_MASS))
    kept: Array = points[order[:high]]
    return kept


def _centres(peaks: Array) -> Array:
    """For each entry, half a turn from the middle of the widest gap between its peaks."""
    ordered = np.sort(peaks % (2 * np.pi), axis=0)
    gaps = np.diff(ordered, axis=0, append=ordered[:1] + 2 * np.pi)
    widest = (gaps > gaps.max(axis=0) - 0.01).argmax(axis=0)[None]  # noise does not choose among equals
    middles = np.take_along_axis(ordered + gaps / 2, widest, axis=0)[0]
    return np.asarray(
        np.where(gaps.max(axis=0) > _LEAST_GAP, middles, peaks[0] + np.pi) % (2 * np.pi) - np.pi
    )
