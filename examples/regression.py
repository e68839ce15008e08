"""A linear regression by random-walk Metropolis: first as it should be run, then as it often is."""

import warnings
from pathlib import Path

import numpy as np

import sievewalk as sw

truth = {"alpha": -2.0, "beta": 4.0, "sigma": 1.0}
rng = np.random.default_rng(1)
x = rng.normal(12, 4, 1000)
y = truth["alpha"] + truth["beta"] * x + rng.normal(0, truth["sigma"], len(x))


def log_posterior(alpha, beta, sigma):
    """Normal errors, N(0, sd 5) priors on the coefficients, and a flat prior on sigma."""
    squares = np.sum((y - alpha - beta * x) ** 2)
    return -len(y) * np.log(sigma) - squares / (2 * sigma**2) - (alpha**2 + beta**2) / 50


model = sw.Model(log_posterior, alpha=sw.Real(), beta=sw.Real(), sigma=sw.Interval(0, 3))
options = {"draws": 15_000, "warmup": 5_000, "init": {"alpha": 0, "beta": 0, "sigma": 2}, "rng": 1}

fit = sw.sample(model, [sw.RandomWalk()], **options)
print(f"{fit}\n{fit.plan}\n\n{fit.summary()}")

Path("plots").mkdir(exist_ok=True)
for kind in ("trace", "running_mean", "density"):
    fit.plot(kind, truth).savefig(f"plots/regression_{kind}.png")

# The posterior is a thin ridge, so round steps of this size nearly all miss it. The means still look plausible.
step = sw.RandomWalk(covariance="identity", scale=1.69, boundary="truncate")
with warnings.catch_warnings(action="ignore", category=sw.ConvergenceWarning):
    stuck = sw.sample(model, [step], **options)
print(f"\nWith an identity covariance at scale 1.69:\n{stuck.verdict.message}")
stuck.plot("trace", truth).savefig("plots/regression_stuck.png")
print("\nThe plots are in ./plots.")
