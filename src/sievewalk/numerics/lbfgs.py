"""Limited-memory BFGS from many starts at once: Nocedal and Wright (2006), algorithm 7.5.

The initial matrix is the diagonal of Gilbert and Lemaréchal (1989), equation 4.9. SciPy's optimisers take one start
at a time, which would leave all lanes but one idle.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array

Objective = Callable[
    [Array, Array], tuple[Array, Array]
]  # from points and their widths to heights and gradients
ITERATIONS = 64
_MEMORY = 6
_NEGLIGIBLE_GAIN = 1e-5  # in log density
_MOST_FAILURES = 12  # in a row. Each shortens the step by up to 20 times.


class Paths(NamedTuple):
    """The points (stage, start, coordinate) and their heights, at iterations that grow geometrically."""

    points: Array
    heights: Array
    converged: Array


def _dot(first: Array, second: Array) -> Array:
    products: Array = np.einsum("ij,ij->j", first, second)
    return products


@np.errstate(all="ignore")
def climb(objective: Objective, starts: Array, widths: Array, reach: Array) -> Paths:
    """Go uphill. `widths` guess each coordinate's scale, and no step along it is longer than its `reach`."""

    def columns(rows: Array) -> Array:
        """One start to a column, with the longer axis contiguous, as NumPy is slow on short inner loops."""
        return np.asarray(rows.T, order="C" if len(starts) > starts.shape[1] else "F")

    ends, widths = starts.copy(), np.broadcast_to(widths, starts.shape)
    active: Array = np.arange(len(starts))
    tops, gradients = objective(starts, widths)
    stages = [(ends.copy(), tops.copy())]
    points, heights, units = columns(starts), tops.copy(), columns(widths)
    slopes = units * columns(gradients)
    diagonal = np.ones_like(slopes) / np.maximum(abs(slopes).max(axis=0), 1)
    lengths, failures = np.ones_like(heights), np.zeros_like(heights)
    memory: list[tuple[Array, ...]] = []
    converged = np.zeros(len(starts), bool)
    for iteration in range(1, ITERATIONS + 1):
        directions = _newton_directions(slopes, memory, diagonal)
        promised = _dot(directions, slopes)
        going = (failures < _MOST_FAILURES) & (promised > _NEGLIGIBLE_GAIN * (iteration > 2))
        converged[active[~going]] = True
        going = ~converged[active]
        if not going.any():
            break
        if 2 * going.sum() <= len(going):  # dropping finished climbs costs as much as an iteration
            active, heights, lengths, failures, promised, points, units, slopes, diagonal, directions = (
                each[going] if each.ndim == 1 else columns(each.T[going])
                for each in (
                    active,
                    heights,
                    lengths,
                    failures,
                    promised,
                    points,
                    units,
                    slopes,
                    diagonal,
                    directions,
                )
            )
            memory = [(columns(s.T[going]), columns(y.T[going]), rho[going]) for s, y, rho in memory]
            going = going[going]
        lengths = np.fmin(lengths, 1 / abs(directions * units / reach[:, None]).max(axis=0))
        steps = lengths * directions
        trials = points + units * steps
        new_heights, gradients = np.full(len(going), -np.inf), np.zeros_like(trials)
        new_heights[going], gradients.T[going] = objective(trials.T[going], units.T[going])
        new_slopes, gains = units * gradients, new_heights - heights
        better = gains >= 1e-4 * lengths * promised  # Armijo's condition
        changes = slopes - new_slopes
        curvatures, weighted = _dot(steps, changes), _dot(changes, diagonal * changes)
        curved = better & (curvatures > 1e-12 * lengths * promised) & np.isfinite(weighted)
        if curved.any():
            pair = (
                np.where(curved, steps, 0),
                np.where(curved, changes, 0),
                np.where(curved, 1 / curvatures, 0),
            )
            memory = [*memory[1 - _MEMORY :], pair]
            shares = steps**2 / diagonal
            updated = curvatures / (weighted * (1 - shares / shares.sum(axis=0)) / diagonal + changes**2)
            diagonal = np.where(curved & (updated > 0) & (updated < np.inf), updated, diagonal)
        # After a failure, aim for the top of the parabola. Where the slope shows no curve, go further.
        shorter = np.nan_to_num(0.5 / (1 - gains / (lengths * promised))).clip(0.05, 0.5)
        lengths = np.where(curved, 1.0, lengths * np.where(better, 4.0, shorter))
        failures = np.where(better & (gains > _NEGLIGIBLE_GAIN), 0, failures + 1)
        points, slopes = np.where(better, trials, points), np.where(better, new_slopes, slopes)
        heights = np.where(better, new_heights, heights)
        ends[active], tops[active] = points.T, heights
        if iteration**2 >= 2 ** (len(stages) - 1):
            stages.append((ends.copy(), tops.copy()))
    all_points, all_heights = map(np.array, zip(*stages, (ends, tops), strict=True))
    return Paths(all_points, all_heights, converged)


def _newton_directions(slopes: Array, memory: list[tuple[Array, ...]], diagonal: Array) -> Array:
    directions, weights = slopes.copy(order="K"), []
    for step, change, inverse_curvature in reversed(memory):
        weights.append(inverse_curvature * _dot(step, directions))
        directions -= weights[-1] * change
    directions *= diagonal
    for step, change, inverse_curvature in memory:
        directions += (weights.pop() - inverse_curvature * _dot(change, directions)) * step
    return directions
