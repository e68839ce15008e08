"""Population pharmacokinetics: a drug that is absorbed from the gut, and cleared by an enzyme that saturates.

Each subject has their own rates, and their own call of `odeint`.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from scipy.integrate import odeint

import sievewalk as sw

HOURS = np.array([0, 0.5, 1, 2, 4, 8, 12, 18])
DOSES = np.array([80.0, 80, 80, 80, 120, 120, 120, 120])  # mg
VOLUME, HALF_SATURATION = 10, 4  # litres, and mg a litre


def change(state, t, absorption, capacity):
    gut, blood = state
    return [-absorption * gut, absorption * gut / VOLUME - capacity * blood / (HALF_SATURATION + blood)]


def concentrations(log_rates, hours=HOURS):
    solutions = [
        odeint(change, [dose, 0], hours, args=tuple(np.exp(own)), rtol=1e-6, atol=1e-6)
        for dose, own in zip(DOSES, log_rates, strict=True)
    ]
    return np.array([each[1:, 1] for each in solutions])


truth = {"mu": np.array([0.2, -0.2]), "tau": np.array([0.4, 0.25]), "sigma": 0.08}
rng = np.random.default_rng(1)
true_levels = concentrations(rng.normal(truth["mu"], truth["tau"], (len(DOSES), 2)))
measured = rng.lognormal(np.log(true_levels), truth["sigma"])


def log_posterior(log_rates, mu, tau, sigma):
    prior = stats.norm.logpdf(mu).sum() + stats.lognorm.logpdf(tau, 0.5, scale=0.3).sum() - sigma**2 / 2
    subjects = stats.norm.logpdf(log_rates, mu, tau).sum()
    return prior + subjects + stats.lognorm.logpdf(measured, sigma, scale=concentrations(log_rates)).sum()


rates = ["absorption", "capacity"]
model = sw.Model(
    log_posterior,
    log_rates=sw.Real((len(DOSES), 2)),
    mu=sw.Real(2, labels=rates),
    tau=sw.Positive(2, labels=rates),
    sigma=sw.Positive(),
)
fit = sw.sample(model, ess=1000, rng=1)
print(f"{model.explain()}\n{fit}\n{fit.plan}\nFailed solves: {fit.details['failed_solves']}\n")
print(fit.summary().tail(5)[["mean", "sd", "q2.5", "q97.5", "ess_bulk"]].round(3))

hours = np.linspace(0, 18, 73)
curves = np.array(
    [concentrations(each, hours) for each in fit["log_rates"][:, -2:].reshape(-1, len(DOSES), 2)]
)
figure = Figure((9, 4.5), layout="constrained")
for subject, axes in enumerate(figure.subplots(2, 4, sharex=True, sharey=True).flat):
    axes.plot(hours[1:], curves[:, subject].T, color="C0", alpha=0.15, linewidth=0.8)
    axes.plot(HOURS[1:], measured[subject], "k.")
    axes.set(title=f"Subject {subject + 1}, {DOSES[subject]:.0f} mg")
figure.supxlabel("hours")
figure.supylabel("mg a litre")
Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/pharmacokinetics.png")
