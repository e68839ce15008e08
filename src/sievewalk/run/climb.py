"""Limited-memory BFGS from many starts at once, one in each lane: Nocedal and Wright (2006), algorithm 7.5.

SciPy's optimisers take one start at a time, which would leave all lanes but one idle.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from sievewalk.graph import Array

Slopes = Callable[[Array], tuple[Array, Array]]  # from points to their heights and gradients
_MEMORY = 10
_NEGLIGIBLE_GAIN = 1e-6  # in log density
_MOST_FAILURES = 25


def _dot(first: Array, second: Array) -> Array:
    products: Array = np.einsum("ij,ij->i", first, second)
    return products


def climb(surface: Slopes, starts: Array, factor: Array, iterations: int) -> tuple[list[Array], Array, Array]:
    """Go uphill, in units of `factor`: a matrix, or the diagonal of one.

    Returns all the points after 1, 2, 4, ... iterations and at the end, their heights, and which have stopped.
    """

    def stretched(vectors: Array, matrix: Array) -> Array:
        return np.asarray(vectors @ matrix if matrix.ndim == 2 else vectors * matrix)

    points, count = starts.copy(), len(starts)
    heights, slopes = surface(points)
    slopes = stretched(slopes, factor)
    memory: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
    spread = 1 / np.maximum(abs(slopes).max(axis=1), 1)
    lengths, failures, active, path = np.ones(count), np.zeros(count), np.isfinite(heights), []
    for iteration in range(1, iterations + 1):
        directions = _newton_directions(slopes, memory, spread)
        promised = _dot(directions, slopes)
        active &= (
            (failures < _MOST_FAILURES) & ((promised > _NEGLIGIBLE_GAIN) | (iteration < 3)) & (promised > 0)
        )
        if not active.any():
            break
        steps = lengths[:, None] * directions
        trials = points + stretched(steps, factor.T)
        new_heights, new_slopes = np.full(count, -np.inf), np.zeros(slopes.shape)
        new_heights[active], new_slopes[active] = surface(trials[active])
        new_slopes = stretched(new_slopes, factor)
        gains = new_heights - heights
        better = gains >= 1e-4 * lengths * promised
        changes = slopes - new_slopes
        curvatures = _dot(steps, changes)
        curved = better & (curvatures > 1e-12 * lengths * promised) & np.isfinite(_dot(changes, changes))
        if curved.any():
            rows = curved[:, None]
            memory.append(
                (np.where(rows, steps, 0), np.where(rows, changes, 0), np.where(curved, 1 / curvatures, 0))
            )
            spread = np.where(curved, curvatures / _dot(changes, changes), spread)
        # After a failure, aim for the top of the parabola. Where the slope shows no curve, go further.
        shorter = np.nan_to_num(0.5 / (1 - gains / (lengths * promised))).clip(0.05, 0.5)
        lengths = np.where(curved, 1.0, lengths * np.where(better, 4.0, shorter))
        failures = np.where(better & (gains > _NEGLIGIBLE_GAIN), 0, failures + 1)
        points[better], heights[better], slopes[better] = (
            trials[better],
            new_heights[better],
            new_slopes[better],
        )
        if iteration & (iteration - 1) == 0:
            path.append(points.copy())
    return [*path, points], heights, ~active


def _newton_directions(slopes: Array, memory: deque[tuple[Array, Array, Array]], spread: Array) -> Array:
    directions, weights = slopes.copy(), []
    for step, change, inverse_curvature in reversed(memory):
        weights.append(inverse_curvature * _dot(step, directions))
        directions -= weights[-1][:, None] * change
    directions *= spread[:, None]
    for step, change, inverse_curvature in memory:
        directions += (weights.pop() - inverse_curvature * _dot(change, directions))[:, None] * step
    return directions
