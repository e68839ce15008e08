"""The marginal propensity to consume in the US, 1950-85, with one random-walk block for each parameter."""

from pathlib import Path

import numpy as np
from scipy.special import betaln

import sievewalk as sw

table = np.genfromtxt(Path(__file__).with_name("consumption.csv"), delimiter=",", names=True)
consumption, income = (table[name] - table[name].mean() for name in ("CONS", "Y"))


def log_posterior(beta, a, b):
    """beta ~ Beta(a, b), with priors 1/a and 1/b. The errors' sd has the prior 1/sigma, and is integrated out."""
    prior = (a - 1) * np.log(beta) + (b - 1) * np.log(1 - beta) - betaln(a, b) - np.log(a * b)
    return prior - len(income) / 2 * np.log(np.sum((consumption - beta * income) ** 2))


# Without bounds on a and b, the posterior is improper.
model = sw.Model(log_posterior, beta=sw.Interval(0, 1), a=sw.Interval(0.1, 100), b=sw.Interval(0.1, 100))
fit = sw.sample(model, [sw.RandomWalk("a"), sw.RandomWalk("b"), sw.RandomWalk("beta")], draws=20_000, rng=1)
least_squares = income @ consumption / (income @ income)
print(f"{fit}\n\n{fit.summary()}\n\nLeast squares gives beta = {least_squares:.5f}.")

Path("plots").mkdir(exist_ok=True)
fit.plot().savefig("plots/consumption.png")
