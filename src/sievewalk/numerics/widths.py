"""The local shape of a log density, at any location and scale: its width along each axis, and its Hessian."""

from collections.abc import Callable

import numpy as np

from sievewalk.graph import Array
from sievewalk.numerics.lbfgs import Objective

Heights = Callable[[Array], Array]
_ENTRIES_AT_ONCE = 2**20


@np.errstate(all="ignore")
def bracketed_widths(heights_at: Heights, points: Array, guess: Array) -> Array:
    """The distance along each axis over which the log density bends by about one. Kinks and walls count too."""
    size, widths = points.shape[1], np.array(np.broadcast_to(guess, points.shape), order="C").ravel()
    heights = heights_at(points).repeat(size)
    wanted = np.maximum(1.0, 1e-8 * abs(heights))  # well clear of rounding
    distances, waiting = widths * np.sqrt(wanted), np.flatnonzero(np.isfinite(heights) & (widths > 0))
    near, far = np.spacing(abs(points.ravel())), np.full(points.size, 1e30)

    def on_both_sides(some: Array) -> Array:
        trials = np.tile(points[some // size], (2, 1, 1))
        trials[:, np.arange(len(some)), some % size] += np.outer([1, -1], distances[some])
        return heights_at(trials.reshape(-1, size)).reshape(2, -1)

    for _ in range(40):
        if not len(waiting):
            break
        batches = np.array_split(waiting, min(len(waiting), 1 + len(waiting) * size // _ENTRIES_AT_ONCE))
        drops = (heights[waiting] - np.hstack([on_both_sides(each) for each in batches])) / wanted[waiting]
        # Beside a wall, the open side has to speak for both. On a straight slope, its steepness sets the width.
        bends = np.where(
            np.isfinite(drops).all(axis=0),
            np.maximum(abs(drops.sum(axis=0)), (drops.max(axis=0).clip(0) / 4) ** 2),
            2 * abs(drops.min(axis=0)),
        )
        factors = (1 / np.sqrt(bends)).clip(0.01, 100)
        widths[waiting] = distances[waiting] * factors.clip(0.5, 2) / np.sqrt(wanted[waiting])
        low = near[waiting] = np.where(bends < 1, distances[waiting], near[waiting])
        high = far[waiting] = np.where(bends < 1, far[waiting], distances[waiting])
        proposed = distances[waiting] * factors
        inside = (proposed > 1.5 * low) & (proposed < high / 1.5)
        distances[waiting] = np.where(inside, proposed, np.sqrt(low) * np.sqrt(high))
        waiting = waiting[((factors < 0.5) | (factors > 2)) & (high > 2 * low)]
    return widths.reshape(points.shape)


@np.errstate(all="ignore")
def equilibrated_widths(objective: Objective, points: Array, guess: Array, rng: np.random.Generator) -> Array:
    """The same from a few gradients, however many the coordinates: Bradley and Murray (2011).

    Along steps of one width with random signs, each slope should change by about one over its width.
    """
    widths, signs = (
        np.array(np.broadcast_to(guess, points.shape)),
        rng.choice([-1.0, 1.0], (4, 1, points.shape[1])),
    )
    for _ in range(12):
        trials = (points + np.concatenate([signs, -signs]) * widths).reshape(-1, points.shape[1])
        heights, slopes = objective(trials, np.resize(widths, trials.shape))
        changes = np.subtract(*slopes.reshape(2, len(signs), *points.shape)) * widths / 2
        factors = (np.mean(changes**2, axis=0) ** -0.25).clip(0.01, 10)
        factors[~np.isfinite(heights.reshape(-1, len(points))).all(axis=0)] = 0.3
        widths *= factors
        if np.all((abs(np.log(factors)) < 0.5) | (widths == 0)):
            break
    return widths


@np.errstate(all="ignore")
def curvature(objective: Objective, point: Array, widths: Array, step: float) -> Array | None:
    """The negative Hessian in units of the widths, by differences of gradients, unless it is not smooth there."""
    size = len(point)
    moved = point + step * np.vstack([np.diag(widths), -np.diag(widths)])
    heights, slopes = objective(moved, np.broadcast_to(widths, moved.shape))
    spans = (moved[:size] - moved[size:]).diagonal() / widths
    matrix = (slopes[size:] - slopes[:size]) * widths / spans[:, None]
    # Integers have no slope, and a flat top or a kink has a curvature that says nothing of its width.
    odd = ~(abs(np.log(matrix.diagonal())) < 3)
    matrix = np.where(odd | odd[:, None], np.eye(size), (matrix + matrix.T) / 2)
    return None if odd.all() or not (np.isfinite(heights).all() and np.isfinite(matrix).all()) else matrix
