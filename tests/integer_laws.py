"""Laws with known draws, of indicators with their coefficients and of integers that are tied by sums.

A response is one more parameter, drawn with the others, so that each chain has a posterior of its own.
"""

import numpy as np
from invariance import Law
from scipy import special, stats

import sievewalk as sw

_RNG = np.random.default_rng(0)
NARROW, WIDE = (
    _RNG.normal(size=(rows, count)) + _RNG.normal(size=(rows, 1)) for rows, count in [(9, 4), (24, 42)]
)
TOTALS = np.array([2, 5, 9, 40])
CHANCES = np.array([0.2, 0.3, 0.5])


def _selection_kernel(used, b, tau, y):
    prior = stats.norm.logpdf(b, 0, np.where(used == 1, tau, 0.01)).sum() + 3 * np.log(tau) - 4 * tau
    return prior + stats.norm.logpdf(y, NARROW @ b).sum() + np.log(0.5) * used.sum()


def _selection(rng, count):
    used, tau = 1 * (rng.random((count, 4)) < 1 / 3), rng.gamma(4, 1 / 4, count)
    b = rng.normal(0, np.where(used, tau[:, None], 0.01))
    return {"used": used, "b": b, "tau": tau, "y": rng.normal(b @ NARROW.T)}


def _nested_kernel(k, b, y):
    index = NARROW @ np.where(np.arange(4) < k, b, 0)
    return stats.t.logpdf(b, 5, 0, 0.5).sum() + np.sum(y * index - np.logaddexp(0, index))


def _nested(rng, count):
    k, b = rng.integers(0, 5, count), 0.5 * rng.standard_t(5, (count, 4))
    index = np.where(np.arange(4) < k[:, None], b, 0) @ NARROW.T
    return {"k": k, "b": b, "y": 1 * (index > rng.logistic(size=index.shape))}


def _sparse_means_kernel(used, theta, tau):
    return stats.laplace.logpdf(theta, 0, 0.05 + used * tau).sum() + 3 * np.log(tau) - 4 * tau


def _sparse_means(rng, count):
    used, tau = rng.integers(0, 2, (count, 6)), rng.gamma(4, 1 / 4, count)
    return {"used": used, "theta": rng.laplace(0, 0.05 + used * tau[:, None]), "tau": tau}


def _many(noise):
    def kernel(used, b, tau, y):
        prior = special.betaln(4 + used.sum(), 54 - used.sum()) + 7 * np.log(tau) - 16 * tau
        return prior + stats.norm.logpdf(b, 0, tau).sum() + noise.logpdf(y, WIDE @ (used * b)).sum()

    def draw(rng, count):
        used, tau = 1 * (rng.random((count, 42)) < rng.beta(4, 12, (count, 1))), rng.gamma(8, 1 / 16, count)
        b = rng.normal(0, tau[:, None], used.shape)
        return {"used": used, "b": b, "tau": tau, "y": noise.rvs((used * b) @ WIDE.T, random_state=rng)}

    supports = {"used": sw.Integer(0, 1, 42), "b": sw.Real(42), "tau": sw.Positive(), "y": sw.Real(24)}
    return Law(sw.Model(kernel, **supports), draw, chains=2000)


def _total_and_parts(rng, count):
    n = rng.poisson(12, count)
    return {"n": n, "x": rng.multinomial(n, CHANCES)}


def _table_kernel(cells):
    if np.any(cells.sum(axis=1) != [3, 6, 4]) or not np.array_equal(cells.sum(axis=0), [5, 2, 6]):
        return -np.inf
    return -special.gammaln(cells + 1).sum()


selection = Law(
    sw.Model(_selection_kernel, used=sw.Integer(0, 1, 4), b=sw.Real(4), tau=sw.Positive(), y=sw.Real(9)),
    _selection,
)
nested = Law(sw.Model(_nested_kernel, k=sw.Integer(0, 4), b=sw.Real(4), y=sw.Integer(0, 1, 9)), _nested)
sparse_means = Law(
    sw.Model(_sparse_means_kernel, used=sw.Integer(0, 1, 6), theta=sw.Real(6), tau=sw.Positive()),
    _sparse_means,
)
many_normal, many_logistic = _many(stats.norm), _many(stats.logistic)
total_and_parts = Law(
    sw.Model(
        lambda n, x: stats.poisson.logpmf(n, 12) + stats.multinomial.logpmf(x, n, CHANCES),
        n=sw.Integer(0, np.inf),
        x=sw.Integer(0, np.inf, 3),
    ),
    _total_and_parts,
)
table = Law(
    sw.Model(_table_kernel, cells=sw.Integer(0, np.inf, (3, 3))),
    lambda rng, count: {"cells": stats.random_table([3, 6, 4], [5, 2, 6]).rvs(count, random_state=rng)},
)
rows_with_totals = Law(
    sw.Model(lambda x: stats.multinomial.logpmf(x, TOTALS, CHANCES).sum(), x=sw.Integer(0, 50, (4, 3))),
    lambda rng, count: {"x": rng.multinomial(TOTALS, CHANCES, (count, 4))},
)
