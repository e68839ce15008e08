"""Which scale suits a random walk? With the Laplace covariance, there is a flat peak near 1.4."""

import warnings
from pathlib import Path

import numpy as np

import sievewalk as sw

rng = np.random.default_rng(1)
x = rng.normal(12, 4, 1000)
y = -2 + 4 * x + rng.normal(size=len(x))


def log_posterior(alpha, beta, sigma):
    squares = np.sum((y - alpha - beta * x) ** 2)
    return -len(y) * np.log(sigma) - squares / (2 * sigma**2) - (alpha**2 + beta**2) / 50


model = sw.Model(log_posterior, alpha=sw.Real(), beta=sw.Real(), sigma=sw.Interval(0, 3))
sweep = sw.scale_sweep(model, rng=1)
print(sweep)

# With an identity covariance the chains hardly move, so the most efficient scale would only be noise.
with warnings.catch_warnings(action="ignore", category=sw.ConvergenceWarning):
    stuck = sw.scale_sweep(model, [0.85, 1.69, 3.38], covariance="identity", boundary="truncate", rng=1)
print(f"\n{stuck}")

Path("plots").mkdir(exist_ok=True)
sweep.plot().savefig("plots/scale_sweep.png")
stuck.plot().savefig("plots/scale_sweep_stuck.png")
