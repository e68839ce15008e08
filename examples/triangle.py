"""A triangular density: from a uniform proposal, and under an envelope that Sievewalk builds."""

from pathlib import Path

import numpy as np
from scipy import stats

import sievewalk as sw


def log_density(x):
    if x < 0.25:
        return np.log(8 * x)
    return np.log(8 * (1 - x) / 3)


unit = sw.Interval(0, 1)
samplers = {
    "M = 2.5": sw.RejectionSampler(log_density, unit, proposal=stats.uniform(), M=2.5),
    "M = 2": sw.RejectionSampler(log_density, unit, proposal=stats.uniform(), M=2),
    "built": sw.RejectionSampler(log_density, unit),
}
for name, sampler in samplers.items():
    mean = sampler.rvs(1_000_000, rng=1).mean()
    print(f"{name:8} acceptance {sampler.acceptance_rate:.4f}, mean {mean:.4f} (exactly {5 / 12:.4f})")

Path("plots").mkdir(exist_ok=True)
samplers["M = 2.5"].plot().savefig("plots/triangle.png")
