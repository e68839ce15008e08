"""Integers beside real numbers."""

import itertools

import numpy as np
from answers import Target, chance, marginal, mixture, normalised, points, quadrature
from scipy import special, stats

import sievewalk as sw


def _segment(counts, start, stop):
    """The log evidence of a run of Poisson counts under a unit exponential prior, and the rate's posterior."""
    total = np.r_[0, np.cumsum(counts)]
    shape, rate = 1 + total[stop] - total[start], 1 + stop - start
    return special.gammaln(shape) - shape * np.log(rate), stats.gamma(shape, scale=1 / rate)


def change_point():
    counts = np.random.default_rng(23).poisson(np.repeat([3.0, 1.5], [35, 45]))

    def kernel(k, early, late):
        return stats.poisson.logpmf(counts, np.where(np.arange(80) < k, early, late)).sum() - early - late

    def answer():
        k = np.arange(1, 80)
        (before, early), (after, late) = _segment(counts, 0, k), _segment(counts, k, 80)
        weights = normalised(before + after)
        return {"k": points(k, weights, 1), "early": mixture(weights, early), "late": mixture(weights, late)}

    return Target(kernel, {"k": sw.Integer(1, 79), "early": sw.Positive(), "late": sw.Positive()}, answer)


def mixture_labels():
    y = np.array([-2.9, -2.2, -1.8, -1.5, -1.1, -0.2, 0.4, 1.3, 1.9, 2.1, 2.6, 3.2])
    prior_mean = np.array([-0.3, 0.3])

    def kernel(z, mu):
        return stats.norm.logpdf(y, mu[z]).sum() + stats.norm.logpdf(mu, prior_mean, 2).sum()

    def answer():
        z = np.array(list(itertools.product([0, 1], repeat=12)))
        members = np.stack([1 - z, z])
        precision, pull = members.sum(axis=-1) + 0.25, members @ y + prior_mean[:, None] / 4
        weights = normalised(np.sum(pull**2 / precision - np.log(precision), axis=0) / 2)
        first = stats.norm(pull[0] / precision[0], precision[0] ** -0.5)
        together = chance(weights @ (z[:, 0] == z[:, 6]))
        return {"mu[0]": mixture(weights, first), "z[0]": points(z[:, 0], weights), "together": together}

    derived = {"together": lambda f: f["z"][..., 0] == f["z"][..., 6]}
    return Target(kernel, {"z": sw.Integer(0, 1, 12), "mu": sw.Real(2)}, answer, derived)


def outbreak():
    counts = np.random.default_rng(24).poisson(np.repeat([1.0, 4.0, 1.0], [22, 10, 18]))
    day = np.arange(50)

    def kernel(start, stop, usual, raised):
        if stop <= start:
            return -np.inf
        rate = np.where((day >= start) & (day < stop), raised, usual)
        return stats.poisson.logpmf(counts, rate).sum() - usual - raised

    def answer():
        start, stop = np.triu_indices(51, 1)
        inside, raised = _segment(counts, start, stop)
        outside, _ = _segment(np.tile(counts, 2), stop, start + 50)
        weights = normalised(inside + outside)
        laws = {"start": points(start, weights, 1), "stop": points(stop, weights, 1)}
        return laws | {"raised": mixture(weights, raised)}

    days = {"start": sw.Integer(0, 49), "stop": sw.Integer(1, 50)}
    return Target(kernel, days | {"usual": sw.Positive(), "raised": sw.Positive()}, answer)


def population_size():
    seen = np.array([16, 22, 18, 25, 19, 21])

    def kernel(n, p):
        return stats.binom.logpmf(seen, n, p).sum() + stats.beta.logpdf(p, 2, 2) - n / 60

    def answer():
        n = np.arange(25, 2000)
        a, b = 2 + seen.sum(), 2 + 6 * n - seen.sum()
        ways = np.sum(special.gammaln(n + 1)[:, None] - special.gammaln(n[:, None] - seen + 1), axis=1)
        weights = normalised(ways + special.betaln(a, b) - n / 60)
        return {"n": points(n, weights), "p": mixture(weights, stats.beta(a, b))}

    return Target(kernel, {"n": sw.Integer(25, np.inf), "p": sw.Interval(0, 1)}, answer)


def variable_selection():
    rng = np.random.default_rng(25)
    x = 0.6 * rng.normal(size=(40, 5)) + 0.8 * rng.normal(size=(40, 1))
    y = x @ [0.8, 0, 0.4, 0, 0] + rng.normal(size=40)

    def kernel(used, beta):
        return -np.sum((y - x @ (used * beta)) ** 2) / 2 - beta @ beta / 2

    def answer():
        used = np.array(list(itertools.product([0, 1], repeat=5)))
        covariances = np.linalg.inv(used[:, :, None] * (x.T @ x) * used[:, None, :] + np.eye(5))
        pull = used * (y @ x)
        means = np.einsum("mij,mj->mi", covariances, pull)
        weights = normalised((np.sum(means * pull, axis=1) + np.linalg.slogdet(covariances)[1]) / 2)
        laws = {f"used[{i}]": points(used[:, i], weights) for i in (0, 1, 2)}
        return laws | {"beta[2]": mixture(weights, stats.norm(means[:, 2], np.sqrt(covariances[:, 2, 2])))}

    return Target(kernel, {"used": sw.Integer(0, 1, 5), "beta": sw.Real(5)}, answer)


def narrow_spike():
    rng = np.random.default_rng(27)
    x = 0.3 * rng.normal(size=(60, 8)) + rng.normal(size=(60, 1))
    y = x[:, :3] @ [1.0, -0.7, 0.5] + rng.normal(size=60)

    def kernel(used, beta):
        return stats.norm.logpdf(y, x @ beta).sum() + stats.norm.logpdf(beta, 0, 1e-6 + 2 * used).sum()

    def answer():
        used = np.array(list(itertools.product([0, 1], repeat=8)))
        covariances = np.eye(60) + (x * (1e-6 + 2 * used[:, None]) ** 2) @ x.T
        weights = normalised(-(np.linalg.solve(covariances, y) @ y + np.linalg.slogdet(covariances)[1]) / 2)
        laws = {f"used[{i}]": points(used[:, i], weights) for i in (1, 2, 5)}
        return laws | {"size": points(used.sum(axis=1), weights)}

    derived = {"size": lambda f: f["used"].sum(axis=-1)}
    return Target(kernel, {"used": sw.Integer(0, 1, 8), "beta": sw.Real(8)}, answer, derived)


def fixed_margins():
    rows, columns = np.array([12, 30, 7]), np.array([20, 4, 15, 10])

    def kernel(cells):
        if np.any(cells.sum(axis=1) != rows) or np.any(cells.sum(axis=0) != columns):
            return -np.inf
        return -special.gammaln(cells + 1).sum()

    def answer():
        values = np.arange(21)
        return {
            f"cells[{i},{j}]": points(values, stats.hypergeom.pmf(values, 49, rows[i], columns[j]))
            for i, j in [(0, 0), (1, 2), (2, 1)]
        }

    return Target(kernel, {"cells": sw.Integer(0, np.inf, (3, 4))}, answer)


def model_choice():
    y = np.random.default_rng(26).gamma(2.5, 1, 25)

    def kernel(model, size):
        if model == 0:
            return stats.gamma.logpdf(y, 2, scale=size).sum() - size
        return stats.lognorm.logpdf(y, 0.75, scale=size).sum() - size

    def answer():
        size = np.linspace(0.2, 8, 4000)[:, None]
        each = [stats.gamma.logpdf(y, 2, scale=size), stats.lognorm.logpdf(y, 0.75, scale=size)]
        weights = normalised(np.sum(each, axis=-1) - size.T)
        return {"model": chance(weights[1].sum()), "size": points(size, weights.sum(axis=0))}

    return Target(kernel, {"model": sw.Integer(0, 1), "size": sw.Positive()}, answer)


def zero_inflated():
    counts = np.repeat([0, 1, 2, 3, 5], [22, 8, 6, 3, 1])

    def kernel(present, share, rate):
        return (
            stats.bernoulli.logpmf(present, share).sum()
            + stats.poisson.logpmf(counts, present * rate).sum()
            - rate
        )

    def log_density(share, rate):
        zeros = 22 * np.log(1 - share + share * np.exp(-rate))
        return zeros + 18 * (np.log(share) - rate) + counts.sum() * np.log(rate) - rate

    def answer():
        (share, rate), weights = quadrature(
            log_density, {"share": (0, 1, 600), "rate": (0, 5, 600)}, ["share"]
        )
        unseen = chance(np.sum(weights * special.expit(special.logit(share) - rate)))
        laws = {"share": points(share, marginal(weights, 0)), "rate": points(rate, marginal(weights, 1))}
        return laws | {"present[0]": unseen}

    supports = {"present": sw.Integer(0, 1, 40), "share": sw.Interval(0, 1), "rate": sw.Positive()}
    return Target(kernel, supports, answer)


TARGETS = [
    change_point,
    mixture_labels,
    outbreak,
    population_size,
    variable_selection,
    model_choice,
    zero_inflated,
    narrow_spike,
    fixed_margins,
]
