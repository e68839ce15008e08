"""A probit by data augmentation, with both conditionals written out: Albert and Chib (1993)."""

from pathlib import Path

import numpy as np
from scipy import stats

import sievewalk as sw

truth = {"beta": np.array([-0.5, 1.0, 0.5])}
rng = np.random.default_rng(1)
X = np.column_stack([np.ones(500), rng.normal(size=(500, 2))])
y = X @ truth["beta"] + rng.normal(size=len(X)) > 0

# Each outcome is the sign of a latent utility z, so the data enter only through its bounds.
low, high = np.where(y, 0, -np.inf), np.where(y, np.inf, 0)
covariance = np.linalg.inv(X.T @ X + np.eye(3) / 100)


def log_posterior(beta, z):
    """z ~ N(X beta, 1), and beta ~ N(0, sd 10)."""
    return -np.sum((z - X @ beta) ** 2) / 2 - beta @ beta / 200


def draw_z(rng, beta):
    mean = X @ beta
    return stats.truncnorm.rvs(low - mean, high - mean, loc=mean, random_state=rng)


def draw_beta(rng, z):
    return rng.multivariate_normal(covariance @ (X.T @ z), covariance)


model = sw.Model(log_posterior, beta=sw.Real(3), z=sw.Interval(low, high))
fit = sw.sample(model, [sw.Gibbs("z", draw_z), sw.Gibbs("beta", draw_beta)], keep=["beta"], rng=1)
print(f"{fit}\n{fit.plan}\n\n{fit.summary()}")

# The same posterior needs no latent variables, if the likelihood is written with the normal's distribution function.
signed = np.where(y, 1, -1)[:, None] * X
direct = sw.sample(
    sw.Model(lambda beta: stats.norm.logcdf(signed @ beta).sum() - beta @ beta / 200, beta=sw.Real(3)), rng=1
)
print(f"\nWithout z:\n{direct.summary()}")

Path("plots").mkdir(exist_ok=True)
fit.plot(truth=truth).savefig("plots/probit.png")
