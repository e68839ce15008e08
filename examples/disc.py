"""Uniform points on the unit disc, by rejection from the square around it."""

from pathlib import Path

import numpy as np
from scipy import stats

import sievewalk as sw


def log_kernel(point):
    return np.where(np.sum(point**2) <= 1, 0.0, -np.inf)


# The proposal's density on the square is 1/4, so M = 4.
sampler = sw.RejectionSampler(log_kernel, sw.Interval(-1, 1, shape=2), proposal=stats.uniform(-1, 2), M=4)
points = sampler.rvs(1_000_000, rng=1)
print(f"{len(points):,} points. Acceptance {sampler.acceptance_rate:.4f}, against pi/4 = {np.pi / 4:.4f}.")

Path("plots").mkdir(exist_ok=True)
sampler.plot().savefig("plots/disc.png")
