"""A planet's orbit from its star's radial velocities. SciPy's `newton` solves Kepler's equation in the kernel."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import optimize, stats

import sievewalk as sw


def velocity(days, period, amplitude, eccentricity, periastron, passage):
    """In m/s. `periastron` is the argument of periastron, and `passage` a day on which the planet is there."""
    mean_anomaly = 2 * np.pi * ((days - passage) / period % 1)
    anomaly = optimize.newton(
        lambda E: E - eccentricity * np.sin(E) - mean_anomaly,
        np.full(len(days), np.pi),
        lambda E: 1 - eccentricity * np.cos(E),
    )
    true_anomaly = np.arctan2(np.sqrt(1 - eccentricity**2) * np.sin(anomaly), np.cos(anomaly) - eccentricity)
    return amplitude * (np.cos(true_anomaly + periastron) + eccentricity * np.cos(periastron))


truth = {"period": 42.0, "amplitude": 25.0, "eccentricity": 0.4, "periastron": 2.0, "passage": 115.0}
rng = np.random.default_rng(1)
days = np.sort(rng.uniform(0, 240, 40))
seen = velocity(days, **truth) + rng.normal(0, 3, len(days))


def log_posterior(offset, noise, **orbit):
    """The eccentricity has the beta prior of Kipping (2013)."""
    prior = stats.beta.logpdf(orbit["eccentricity"], 0.867, 3.03) - np.log(orbit["period"] * noise)
    return prior + stats.norm.logpdf(seen, offset + velocity(days, **orbit), noise).sum()


model = sw.Model(
    log_posterior,
    period=sw.Interval(30, 60),
    amplitude=sw.Interval(0, 100),
    eccentricity=sw.Interval(0, 0.95),
    periastron=sw.Interval(0, 2 * np.pi),
    passage=sw.Interval(100, 130),
    offset=sw.Real(),
    noise=sw.Positive(),
)
fit = sw.sample(model, rng=1)
print(f"{model.explain()}\n{fit}\n\n{fit.summary()[['mean', 'sd', 'q2.5', 'q97.5', 'ess_bulk']].round(3)}")

figure = Figure((9, 3.5), layout="constrained")
axes, grid = figure.subplots(), np.linspace(0, 240, 600)
for chain in range(fit.shape[0]):
    curve = fit["offset"][chain, -1] + velocity(grid, **{name: fit[name][chain, -1] for name in truth})
    axes.plot(grid, curve, color="tab:blue", alpha=0.2, linewidth=0.7)
axes.plot(days, seen, "k.")
axes.set(xlabel="day", ylabel="radial velocity, m/s")
Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/orbit.png")
