"""Calls a density improper, but only on evidence from the kernel. A chain that wanders off is our failure.

If the density along one line through a random point has no finite integral, then neither has the whole. So the kernel
is read at the far ends of each axis, as far as doubles can go, where a proper density must be losing mass.
"""

from collections.abc import Callable, Iterator

import numpy as np

from sievewalk.errors import ConvergenceError, ImproperError
from sievewalk.graph import Array, constant, variable
from sievewalk.graph.values import evaluate
from sievewalk.numerics.widths import bracketed_widths, curvature
from sievewalk.results.entries import entry_name
from sievewalk.runtime.evaluator import FARTHEST, Evaluator
from sievewalk.supports import LARGEST_INTEGER, Box, Integer, Interval, Positive, Support
from sievewalk.target.non_centred import NonCentred
from sievewalk.target.normals import PriorNormal
from sievewalk.target.survey import Mode, Survey
from sievewalk.target.target import Target, combine

_DECADES = np.array([2, 4, 6, 8, 10, 12, 14, 50, 75, 100])
_TOLERATED_ROUNDING = 0.05  # in log density
# A density so many nats below the mode is zero in double precision, as where a kernel clips its probabilities.
UNDERFLOW = 745
_MOST_ENTRIES = 64  # of each parameter
_Heights = Callable[
    [Array], Array
]  # of some rows, of which the first is the point that the others were moved from


@np.errstate(all="ignore")
def require_proper(evaluator: Evaluator, point: Array, blocks: list[NonCentred], numbers: Array) -> None:
    """Probe these axes through the point, and the scales of the `blocks` with their groups non-centred."""
    found = list(_probe(evaluator, point, numbers, None))
    for block in blocks:
        found += _probe(evaluator, point, block.numbers.ravel(), _non_centred_heights(block))
    if found:
        _, name, label, where = max(found, key=lambda each: each[0])  # the evidence that reaches farthest
        raise levels_off(name, label, where)


def levels_off(name: str, label: str, where: str) -> ImproperError:
    return ImproperError(
        f"{label} has no finite integral, or has mass beyond double precision: the density levels "
        f"off as {name} goes to {where}. Give {name} a proper prior or narrower bounds."
    )


def _probe(
    evaluator: Evaluator, point: Array, numbers: Array, heights_at: _Heights | None
) -> Iterator[tuple[int, str, str, str]]:
    """For each level end, the decades that were followed, and in words the parameter, its entry and the end."""
    target = evaluator.target
    for name in target.names_of(numbers):
        support, own = target.supports[name], target.numbers[name].ravel()
        entries = np.flatnonzero(np.isin(own, numbers))
        count = min(len(entries), _MOST_ENTRIES, 1 + 2**17 // target.size)
        entries = entries[np.linspace(0, len(entries) - 1, count).astype(int)]
        box: Box = Positive(count)
        # The free coordinates of an ordering, a simplex or a matrix are logs, as is a scale that may be negative.
        is_log = not isinstance(support, Box) or (heights_at is not None and np.isinf(support.extent).all())
        if isinstance(support, Box) and not is_log:
            box = (Integer if support.dtype is int else Interval)(
                support.low.flat[entries], support.high.flat[entries]
            )
        for entry, end, decade in _level_ends(evaluator, point, own[entries], box, heights_at):
            label, where = name, "the edge of its support"
            if isinstance(support, Box):
                label = entry_name(name, np.empty((0, 0, *support.shape)), {}, int(entries[entry]))
                where = f"{np.log(end) if is_log else end:g}"
            yield decade, name, label, where


def _non_centred_heights(block: NonCentred) -> _Heights:
    """The group's prior is left out. It is constant along the line, but not once rounding has merged the group."""
    (normal,), target = block.normals, block.target
    assert isinstance(normal, PriorNormal)
    whole = NonCentred(block.numbers.ravel(), [normal])
    values, others = variable(whole.shape), [factor for factor in target.factors if factor not in normal.ties]
    roots = target.at(
        [combine(others) + whole.log_volume, combine(normal.ties)], whole.write(target.free, values)
    )

    def heights_at(points: Array) -> Array:
        nearby = np.vstack([points[0] - 1, points])[:, whole.numbers]
        heights, priors = np.array(
            [evaluate(roots, target.given(points[0]) | {values: each}) for each in nearby]
        ).T
        return np.asarray(np.where(np.isclose(priors[0], priors[1], 1e-3), heights[1:], np.nan))

    return heights_at


@np.errstate(all="ignore")
def require_identified(evaluator: Evaluator, mode: Mode) -> None:
    """Follow the direction in which the density is flattest, as a combination of collinear terms would be."""
    target, centre, widths = evaluator.target, mode.centre, mode.widths
    matrix = mode.precision
    if matrix is None and target.size <= 4 * _MOST_ENTRIES and evaluator.has_gradient:
        matrix = curvature(evaluator.with_gradients, centre, widths, 0.01)
    if matrix is None or target.size > 4 * _MOST_ENTRIES:
        return
    values, vectors = np.linalg.eigh(matrix)
    if not (flat := abs(values) < 1e-7).any():
        return
    inverse, direction = (vectors[:, ~flat] / values[~flat]) @ vectors[:, ~flat].T, vectors[:, flat][:, 0]
    for distance in 10.0 ** _DECADES[_DECADES <= 12]:
        offset = distance * direction
        for _ in range(3):  # Newton's method keeps to the ridge
            offset += inverse @ (
                evaluator.with_gradients((centre + widths * offset)[None], widths)[1][0] * widths
            )
        here, there = evaluator.values(np.array([centre, centre + widths * offset]))
        if not there > here - 1:
            return
        direction = offset / distance
    raise unidentified(target, direction)


def unidentified(target: Target, direction: Array) -> ImproperError:
    names = " and ".join(target.names_of(np.flatnonzero(abs(direction) > 0.01)))
    return ImproperError(
        f"The density has no finite integral: it stays level along a line in {names}, so the data do not identify "
        "a combination of them. Give them proper priors, or drop a redundant term."
    )


def _level_ends(
    evaluator: Evaluator, point: Array, numbers: Array, box: Box, heights_at: _Heights | None
) -> Iterator[tuple[int, float, int]]:
    """The entries and bounds towards which the mass in a decade does not fall, as far as doubles resolve it."""
    bounds, outward = np.array([box.low, box.high])[:, None], np.array([-1, 1])[:, None, None]
    ends, bounds = bounds, np.where(box.is_wide, outward * np.inf, bounds)
    distances = 10.0 ** np.where(np.isinf(bounds), _DECADES[:, None], -_DECADES[:, None])
    places = constant(np.where(np.isinf(bounds), outward * distances, bounds - outward * distances))
    free = box.unconstrain(places)
    usable = box.contains(places).value & ~(distances < 1000 * np.spacing(abs(bounds)))
    # A density also rises towards a peak, which may well lie as far out as 1e12.
    usable &= (outward * (places.value - box.constrain(constant(point[numbers])).value.value) > 0) | (
        _DECADES[:, None] > 20
    )
    log_scales = (np.log(distances) - box.constrain(free).log_jacobian.value)[usable]
    sides, decades, entries = np.nonzero(usable)
    trials = np.tile(point, (len(sides), 1))
    trials[np.arange(len(sides)), numbers[entries]] = free.value[usable]
    errors, rows = evaluator.rounding_error(trials), np.full(usable.shape, -1)
    rows[usable] = np.where(errors < _TOLERATED_ROUNDING, np.arange(len(sides)), -1)
    last = np.sort(rows, axis=1)[:, -3:].swapaxes(0, 1).reshape(3, -1)  # the last three points of each ray
    if (last := last[:, last[0] >= 0]).size:
        heights = (heights_at or evaluator.unchecked_values)(np.vstack([point, trials[last.ravel()]]))
        masses = (heights[1:] - heights[0] + log_scales[last.ravel()]).reshape(3, -1)
        # A power law is a straight line here, which rounding noise is not.
        first, second = np.diff(masses, axis=0) / np.diff(_DECADES[decades[last]], axis=0)
        tolerance = 1e-4 + errors[last[2]]
        level = (masses[0] > -UNDERFLOW) & (second > -tolerance) & (abs(second - first) < 0.05 + tolerance)
        end, decade = ends[sides[last[2]], 0, entries[last[2]]], _DECADES[decades[last[2]]]
        # Bounds such as 1e40 only stand in for none. They make a plateau proper, but it may still hold all the mass.
        light = box.is_wide[entries[last[2]]] & (masses[2] + second * (np.log10(abs(end)) - decade) < 0)
        for at in np.flatnonzero(level & (decade >= 8) & ~light):
            yield entries[last[2, at]], end[at], decade[at]


@np.errstate(all="ignore")
def require_within_doubles(
    evaluator: Evaluator, points: Array, survey: Survey, *, closely: bool = False
) -> None:
    """Raise if chains have got to where doubles no longer describe the density."""
    target, heights = evaluator.target, np.zeros(len(points))
    lost = np.any(
        [_at_the_end(each, points[:, target.numbers[name]]) for name, each in target.supports.items()], axis=0
    )
    if target.kernel.compiled:
        heights = evaluator.values(points)
        noisy = evaluator.rounding_error(points) > _TOLERATED_ROUNDING
        if closely:  # noise can hold chains in place, and make them seem to converge
            nudges = (
                2
                * np.where(np.arange(points.size).reshape(points.shape) % 3, 1, -1)
                * np.spacing(abs(points))
            )
            noise = abs(evaluator.values(points + nudges) - heights)
            noisy |= np.isfinite(noise) & (noise > _TOLERATED_ROUNDING * np.sqrt(target.size))
        lost |= np.isinf(heights) | (noisy & (noisy.mean() > 0.1))
    if lost.any():
        raise _diagnosis(evaluator, points[lost][0], survey)


def _at_the_end(support: Support, free: Array) -> Array:
    """For each chain."""
    if isinstance(support, Interval):
        values = support.constrain(constant(free)).value.value
        extreme = abs(values) > FARTHEST
        for bound in (support.low, support.high):
            extreme |= abs(values - bound) < np.maximum(1e-290, 64 * np.spacing(abs(bound)))
    elif isinstance(support, Integer):
        extreme = abs(free) > LARGEST_INTEGER / 64
    else:
        extreme = abs(free).reshape(len(free), -1).max(axis=1) > np.log(FARTHEST)
        for row in np.flatnonzero(extreme):
            sizes = abs(support.constrain(constant(free[row])).value.value)
            extreme[row] = ((sizes > FARTHEST) | ((sizes > 0) & (sizes < 1e-290))).any()
    return np.asarray(extreme.reshape(len(free), -1).any(axis=1))


def _diagnosis(evaluator: Evaluator, point: Array, survey: Survey) -> Exception:
    """The density is to blame only if it has as much mass out there as at the mode."""
    target, mode = evaluator.target, survey.modes[0]
    farthest = int(abs(point).argmax())
    (name,) = target.names_of(np.array([farthest]))
    if not target.kernel.compiled:  # it has not been probed, but a chain has been as far
        require_proper(evaluator, mode.centre, [], np.array([farthest]))
    values = evaluator.natural(point[None])[0][name].ravel()
    where = f"{name} has drifted to {values[min(farthest - target.numbers[name].min(), len(values) - 1)]:.3g}"
    height = evaluator.unchecked_values(point[None])[0]
    heavy = height == np.inf
    if np.isfinite(height) and target.size <= _MOST_ENTRIES:
        # A typical draw is half a nat a coordinate below its peak.
        mass = (
            height
            + np.log(bracketed_widths(evaluator.values, point[None], mode.widths)).sum()
            + target.size / 2
        )
        heavy = mass > evaluator.values(mode.centre[None])[0] + np.log(mode.widths).sum() - 12
    if heavy:
        cause = "overflows" if height == np.inf else "is lost to rounding while it still has mass"
        return ImproperError(
            f"{where}, where the kernel {cause}. So the density is improper there, or has mass beyond double "
            f"precision. Give {name} a proper prior or narrower bounds, or centre and rescale it."
        )
    return ConvergenceError(
        f"{where}, where doubles no longer describe the density. Nothing shows that there is mass there, so the "
        f"sampler has failed, not the model. Start the chains with init, or bound {name} more narrowly."
    )
