"""Kernel density estimates of one entry, and its mode."""

import math

import numpy as np

from sievewalk.results.entries import Array

GRID_SIZE = 512


def kernel_density(
    ordered: Array, low: float, high: float, decay: float = 1 / 5, *, periodic: bool = False
) -> tuple[Array, Array]:
    """A grid from `low` to `high`, and the density of the sorted draws on it.

    The kernel is Gaussian and reflected at the ends unless `periodic`, with a bandwidth of 0.9 * spread * n ** -decay
    (Silverman 1986, "Density Estimation for Statistics and Data Analysis").
    """
    count = len(ordered)
    edges = np.linspace(low, high, GRID_SIZE + 1)
    ends = np.searchsorted(ordered, edges, side="right")
    ends[0] = np.searchsorted(ordered, low)
    width = (high - low) / GRID_SIZE

    # The sd would blur separate modes together. The shortest interval that holds a quarter of the
    # draws measures the tallest mode alone, and for a normal it is 0.637 sd long.
    quarter = max(1, count // 4)
    spread = (ordered[quarter:] - ordered[:-quarter]).min() / 0.637
    bandwidth = max(0.9 * spread / width * count**-decay, 0.5)
    reach = math.ceil(4 * bandwidth)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / bandwidth) ** 2)
    smooth = np.convolve(
        np.pad(np.diff(ends), reach, mode="wrap" if periodic else "symmetric"), kernel / kernel.sum(), "valid"
    )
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
    low, high = max(ordered[0], lower - fence), min(ordered[-1], upper + fence)
    # A peak is best located with more smoothing than a curve needs (Eddy 1980).
    grid, density = kernel_density(ordered, low, high, decay=1 / 7)
    return float(grid[density.argmax()])
