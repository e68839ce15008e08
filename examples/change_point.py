"""When did a Poisson rate change? The model is that of Carlin, Gelfand and Smith (1992), on simulated counts."""

from pathlib import Path

import numpy as np

import sievewalk as sw

truth = {"change": 40, "rate": np.array([3.0, 1.0])}
years = np.arange(112)
counts = np.random.default_rng(1).poisson(np.where(years < truth["change"], *truth["rate"]))


def log_posterior(change, rate):
    """Every year is as likely to be the first at the new rate. Both rates have exponential priors of mean 10."""
    mean = np.where(years < change, rate[0], rate[1])
    return np.sum(counts * np.log(mean) - mean) - rate.sum() / 10


model = sw.Model(log_posterior, change=sw.Integer(1, 111), rate=sw.Positive(2, labels=["before", "after"]))
fit = sw.sample(model, [sw.Gibbs("change"), sw.Slice("rate")], rng=1)
print(f"{fit}\n{fit.plan}\n\n{fit.summary()}")

Path("plots").mkdir(exist_ok=True)
fit.plot(truth=truth).savefig("plots/change_point.png")
