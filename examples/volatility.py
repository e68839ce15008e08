"""Stochastic volatility, written as it is stated in Kim, Shephard and Chib (1998), with no reparameterising."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import signal, stats

import sievewalk as sw

truth = {"mu": -1.0, "phi": 0.95, "sigma": 0.3}
rng = np.random.default_rng(1)
true_h = truth["mu"] + signal.lfilter([truth["sigma"]], [1, -truth["phi"]], rng.normal(size=500))
returns = rng.normal(0, np.exp(true_h / 2))


def log_posterior(h, mu, phi, sigma):
    """The log variance h is a stationary AR(1). (phi + 1) / 2 is Beta(20, 1.5), and sigma is half-normal."""
    first = stats.norm.logpdf(h[0], mu, sigma / np.sqrt(1 - phi**2))
    rest = stats.norm.logpdf(h[1:], mu + phi * (h[:-1] - mu), sigma).sum()
    prior = stats.beta.logpdf((phi + 1) / 2, 20, 1.5) - mu**2 / 200 - sigma**2 / 2
    return prior + first + rest - np.sum(h + returns**2 * np.exp(-h)) / 2


model = sw.Model(
    log_posterior, h=sw.Real(len(returns)), mu=sw.Real(), phi=sw.Interval(-1, 1), sigma=sw.Positive()
)
fit = sw.sample(model, rng=1)
print(
    f"{fit}\n{fit.plan}\n\n{fit.summary().loc[list(truth), ['mean', 'sd', 'q2.5', 'q97.5', 'ess_bulk']].round(3)}"
)

low, median, high = np.quantile(np.exp(fit["h"] / 2), [0.05, 0.5, 0.95], axis=(0, 1))
figure = Figure((9, 3.5), layout="constrained")
axes = figure.subplots()
axes.fill_between(range(len(returns)), low, high, alpha=0.3, label="90% interval")
axes.plot(median, label="posterior median")
axes.plot(np.exp(true_h / 2), color="black", linewidth=0.7, label="truth")
axes.set(xlabel="day", ylabel="volatility")
axes.legend()
Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/volatility.png")
