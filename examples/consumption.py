"""The marginal propensity to consume in the US, 1950-85, by rejection within Gibbs."""

import warnings
from pathlib import Path

import numpy as np
from scipy.special import betaln

import sievewalk as sw

table = np.genfromtxt(Path(__file__).with_name("consumption.csv"), delimiter=",", names=True)
consumption, income = (table[name] - table[name].mean() for name in ("CONS", "Y"))


def log_posterior(beta, a, b):
    """beta ~ Beta(a, b), with priors 1/a and 1/b. The errors' sd has the prior 1/sigma, and is integrated out."""
    prior = (a - 1) * np.log(beta) + (b - 1) * np.log(1 - beta) - betaln(a, b) - np.log(a) - np.log(b)
    return prior - len(income) / 2 * np.log(np.sum((consumption - beta * income) ** 2))


# Each full conditional and its envelope come from the joint kernel.
steps = [sw.Reject("a"), sw.Reject("b"), sw.Reject("beta")]
model = sw.Model(log_posterior, beta=sw.Interval(0, 1), a=sw.Interval(0.1, 100), b=sw.Interval(0.1, 100))
fit = sw.sample(model, steps, draws=5_000, rng=1)
least_squares = income @ consumption / (income @ income)
print(f"{fit}\n{fit.plan}\n\n{fit.summary()}\n\nLeast squares gives beta = {least_squares:.5f}.")

Path("plots").mkdir(exist_ok=True)
for kind in ("trace", "running_mean", "density"):
    fit.plot(kind).savefig(f"plots/consumption_{kind}.png")

# As the model is often printed, a and b have no bounds and 1 / B(a, b) is left out. Then a has no conditional.
unbounded = {"beta": sw.Interval(0, 1), "a": sw.Positive(), "b": sw.Positive()}
try:
    sw.sample(
        sw.Model(lambda beta, a, b: log_posterior(beta, a, b) + betaln(a, b), **unbounded), steps, rng=1
    )
except sw.ImproperError as error:
    print(f"\nWith no bounds and no 1 / B(a, b): {error}")

# With 1 / B(a, b), each conditional is proper but the posterior is not, and a + b wanders off.
try:
    with warnings.catch_warnings(action="error", category=sw.ConvergenceWarning):
        sw.sample(sw.Model(log_posterior, **unbounded), steps, draws=2_000, warmup=500, rng=1)
except (sw.ImproperError, sw.ConvergenceWarning) as error:
    print(f"\nWith no bounds: {error}")
