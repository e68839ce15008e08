"""Kernel density estimates of one entry, and its mode."""

import math

import numpy as np

from sievewalk.results.entries import Array

GRID_SIZE = 512


def kernel_density(ordered: Array, low: float, high: float) -> tuple[Array, Array]:
    """A grid from `low` to `high`, and the density of the sorted draws on it.

    The kernel is Gaussian, with the bandwidth and the reflection at the ends of Silverman (1986),
    "Density Estimation", sections 3.4.2 and 2.10.
    """
    count = len(ordered)
    edges = np.linspace(low, high, GRID_SIZE + 1)
    ends = np.searchsorted(ordered, edges, side="right")
    ends[0] = np.searchsorted(ordered, low)
    width = (high - low) / GRID_SIZE

    # Spreads are in cells of the grid, so that the scale of the draws plays no part.
    deviation = ((np.clip(ordered, low, high) - low) / width).std()
    quartile_range = (ordered[3 * count // 4] - ordered[count // 4]) / width
    bandwidth = max(0.9 * min(deviation, quartile_range / 1.34) * count**-0.2, 0.5)
    reach = math.ceil(4 * bandwidth)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / bandwidth) ** 2)
    smooth = np.convolve(np.pad(np.diff(ends), reach, mode="symmetric"), kernel / kernel.sum(), "valid")
    return edges[:-1] + width / 2, smooth / count / width


def find_mode(ordered: Array, discrete: bool) -> float:
    """The most frequent of the sorted draws if they are discrete, and otherwise the peak of their density."""
    if discrete:
        values, counts = np.unique(ordered, return_counts=True)
        return float(values[counts.argmax()])
    lower, upper = ordered[len(ordered) // 4], ordered[3 * len(ordered) // 4]
    if lower == upper:
        return float(lower)
    # Heavy tails would stretch the grid until the peak fell inside one cell.
    fence = 3 * (upper - lower)
    grid, density = kernel_density(ordered, max(ordered[0], lower - fence), min(ordered[-1], upper + fence))
    return float(grid[density.argmax()])
