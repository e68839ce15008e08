"""Calls a density improper, but only on evidence from the kernel. A chain that wanders off is our failure.

If the density along one line through a random point has no finite integral, then neither has the whole. So the kernel
is read at the far ends of each axis, as far as doubles can go, where a proper density must be losing mass.
"""

from collections.abc import Callable, Iterator

import numpy as np

from sievewalk.errors import ConvergenceError, ImproperError
from sievewalk.graph import Array, arrays, constant, variable
from sievewalk.graph.values import evaluate
from sievewalk.numerics.widths import bracketed_widths
from sievewalk.results.entries import entry_name
from sievewalk.runtime.evaluator import FARTHEST, Evaluator
from sievewalk.supports import LARGEST_INTEGER, Box, Integer, Interval, Support
from sievewalk.target.non_centred import NonCentred
from sievewalk.target.survey import Survey

_DECADES = np.array([2, 4, 6, 8, 10, 12, 14, 50, 100])
_TOLERATED_ROUNDING = 0.05  # in log density
# A density so many nats below the mode is zero in double precision, as where a kernel clips its probabilities.
_UNDERFLOW = 745
_MOST_ENTRIES = 64  # of each parameter
# From points to the same with a group moved too, and the log Jacobians of that.
_Carry = Callable[[Array], tuple[Array, Array]]


@np.errstate(all="ignore")
def require_proper(evaluator: Evaluator, points: Array, blocks: list[NonCentred], numbers: Array) -> None:
    """Probe these axes through the first point, and the scales of the `blocks` with their groups non-centred.

    Rounding can spoil a group that has shrunk onto its mean, so that is tried from several points.
    """
    _probe(evaluator, points[0], numbers, None)
    for block in blocks:
        carry = _carrier(NonCentred(block.numbers.ravel(), block.normals))
        for point in points[:6]:
            _probe(evaluator, point, block.numbers.ravel(), carry)


def _probe(evaluator: Evaluator, point: Array, numbers: Array, carry: _Carry | None) -> None:
    target = evaluator.target
    for name in target.names_of(numbers):
        if isinstance(support := target.supports[name], Box):
            own = target.numbers[name].ravel()
            entries = np.flatnonzero(np.isin(own, numbers))
            count = min(len(entries), _MOST_ENTRIES, 1 + 2**17 // target.size)
            entries = entries[np.linspace(0, len(entries) - 1, count).astype(int)]
            box = (Integer if support.dtype is int else Interval)(
                support.low.flat[entries], support.high.flat[entries]
            )
            for entry, end in _level_ends(evaluator, point, own[entries], box, carry):
                label = entry_name(name, np.empty((0, 0, *support.shape)), {}, entries[entry])
                raise ImproperError(
                    f"{label} has no finite integral, or has mass beyond double precision: the density levels "
                    f"off as {name} goes to {end:g}. Give {name} a proper prior or narrower bounds."
                )


def _carrier(block: NonCentred) -> _Carry:
    """The first of the points is the one that the others are moved from."""
    target, values = block.target, variable(block.shape)
    moved = block.write(target.free, values)
    roots = [arrays.flatten(list(moved.values())), *target.at([block.log_volume], moved)]

    def carry(points: Array) -> tuple[Array, Array]:
        rows = [evaluate(roots, target.given(points[0]) | {values: each[block.numbers]}) for each in points]
        found, volumes = map(np.array, zip(*rows, strict=True))
        return found, volumes

    return carry


def _level_ends(
    evaluator: Evaluator, point: Array, numbers: Array, box: Box, carry: _Carry | None
) -> Iterator[tuple[int, float]]:
    """The entries and bounds towards which the mass in a decade does not fall, as far as doubles resolve it."""
    bounds, outward = np.array([box.low, box.high])[:, None], np.array([-1, 1])[:, None, None]
    distances = 10.0 ** np.where(np.isinf(bounds), _DECADES[:, None], -_DECADES[:, None])
    places = constant(np.where(np.isinf(bounds), outward * distances, bounds - outward * distances))
    free = box.unconstrain(places)
    usable = box.contains(places).value & ~(distances < 1000 * np.spacing(abs(bounds)))
    usable &= outward * (places.value - box.constrain(constant(point[numbers])).value.value) > 0
    log_scales = (np.log(distances) - box.constrain(free).log_jacobian.value)[usable]
    sides, decades, entries = np.nonzero(usable)
    trials = np.tile(point, (len(sides), 1))
    trials[np.arange(len(sides)), numbers[entries]] = free.value[usable]
    errors, rows = evaluator.rounding_error(trials), np.full(usable.shape, -1)
    rows[usable] = np.where(errors < _TOLERATED_ROUNDING, np.arange(len(sides)), -1)
    pairs = np.sort(rows, axis=1)[:, -2:].swapaxes(0, 1).reshape(2, -1)  # the last two of each ray
    if (pairs := pairs[:, (pairs[0] >= 0)]).size:
        trials = np.vstack([point, trials[pairs.ravel()]])
        trials, volumes = carry(trials) if carry else (trials, np.zeros(1))
        heights = evaluator.unchecked_values(trials) + volumes
        near, far = (heights[1:] - heights[0] + log_scales[pairs.ravel()]).reshape(2, -1)
        level = (near > -_UNDERFLOW) & (far > near - 1e-3 - 2 * errors[pairs[1]]) & (far < np.inf)
        for row in pairs[1, level & (_DECADES[decades[pairs[1]]] >= 8)]:
            yield entries[row], bounds[sides[row], 0, entries[row]]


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
    else:  # the other supports have logs and linear coordinates, which are the same to the ends of the doubles
        extreme = abs(free) > (LARGEST_INTEGER / 64 if isinstance(support, Integer) else FARTHEST)
    return np.asarray(extreme.reshape(len(free), -1).any(axis=1))


def _diagnosis(evaluator: Evaluator, point: Array, survey: Survey) -> Exception:
    """The density is to blame only if it has as much mass out there as at the mode."""
    target, mode = evaluator.target, survey.modes[0]
    farthest = int(abs(point).argmax())
    (name,) = target.names_of(np.array([farthest]))
    if not target.kernel.compiled:  # it has not been probed, but a chain has been as far
        require_proper(evaluator, mode.centre[None], [], np.array([farthest]))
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
