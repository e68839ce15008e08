"""Brand choice, where each household has its own tastes: Rossi, Allenby and McCulloch (2005), chapter 5."""

from pathlib import Path

import numpy as np
from scipy import special, stats

import sievewalk as sw

tastes = ["brand A", "brand B", "price"]
households, purchases, brands, k = 200, 20, 3, len(tastes)
truth = {"mu": np.array([1.0, -0.5, -1.5]), "Sigma": np.array([[1, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 0.5]])}

rng = np.random.default_rng(1)
X = np.zeros((households, purchases, brands, k))
X[..., :-1], X[..., -1] = np.eye(brands, k - 1), rng.uniform(-1.5, 1.5, X.shape[:3])
own_tastes = rng.multivariate_normal(truth["mu"], truth["Sigma"], households)
choices = np.argmax(np.einsum("hpbk,hk->hpb", X, own_tastes) + rng.gumbel(size=X.shape[:3]), axis=-1)
chosen = np.eye(brands)[choices]


def log_posterior(beta, mu, Sigma):
    """Each row of beta is N(mu, Sigma). mu is N(0, sd 10), and Sigma is inverse Wishart."""
    utility = np.einsum("hpbk,hk->hpb", X, beta)
    likelihood = np.sum(chosen * utility) - special.logsumexp(utility, axis=-1).sum()
    population = stats.multivariate_normal.logpdf(beta, mu, Sigma).sum()
    return likelihood + population - mu @ mu / 200 + stats.invwishart.logpdf(Sigma, k + 3, 2 * np.eye(k))


model = sw.Model(
    log_posterior,
    beta=sw.Real((households, k)),
    mu=sw.Real(k, labels=tastes),
    Sigma=sw.Covariance(k, labels=tastes),
)
fit = sw.sample(model, keep=["mu", "Sigma"], rng=1)
print(f"{fit}\n{fit.plan}\n\n{fit.summary()}")

Path("plots").mkdir(exist_ok=True)
fit.plot("density", truth).savefig("plots/multinomial_logit.png")
