"""Models whose parameters and data can be simulated, and whose marginal posteriors are known by quadrature."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import fft, integrate, special

import sievewalk as sw


class Case(NamedTuple):
    """One simulated data set. The functions take parameters by name, with any leading axes."""

    model: sw.Model
    truth: dict
    log_likelihood: Callable
    marginals: Callable  # the normal scores of some quantities, under their exact posterior distributions


def scores(grid, density, values):
    levels = integrate.cumulative_simpson(density, x=grid, initial=0)
    return special.ndtri(np.interp(values, grid, levels / levels[-1]).clip(1e-9, 1 - 1e-9))


def regression(rng):
    """Correlated columns and six rows, so that the prior matters and the posterior is far from normal."""
    design = np.column_stack([np.ones(6), rng.normal(1, 1, (6, 2)) @ [[1, 0.8], [0, 0.6]]])
    truth = {"beta": rng.normal(0, 2, 3), "sigma": rng.lognormal()}
    y = rng.normal(design @ truth["beta"], truth["sigma"])

    def log_likelihood(beta, sigma):
        return -len(y) * np.log(sigma) - np.sum((y - beta @ design.T) ** 2, axis=-1) / (2 * sigma**2)

    def log_kernel(beta, sigma):
        return log_likelihood(beta, sigma) - np.sum(beta**2) / 8 - np.log(sigma) - np.log(sigma) ** 2 / 2

    def marginals(beta, sigma):
        """Given sigma all is normal, so each coefficient is a mixture of normals."""
        logs = np.linspace(-7, 7, 2801)
        variances = np.exp(2 * logs)[:, None]
        spectrum, axes = np.linalg.eigh(4 * design @ design.T)
        spreads = spectrum + variances
        weights = special.softmax(-(logs**2 + np.sum(np.log(spreads) + (y @ axes) ** 2 / spreads, 1)) / 2)
        found = {"sigma": scores(logs, weights, np.log(sigma))}
        covariances = np.linalg.inv(design.T @ design / variances[::10, None] + np.eye(3) / 4)
        means = covariances @ (design.T @ y) / variances[::10]
        for column in range(3):
            values = beta[..., column]
            grid = np.unique(np.quantile(values, special.ndtr(np.linspace(-4, 4, 400))))
            each = special.ndtr((grid[:, None] - means[:, column]) / np.sqrt(covariances[:, column, column]))
            levels = np.average(each, axis=1, weights=weights[::10]).clip(1e-9, 1 - 1e-9)
            found[f"beta[{column}]"] = np.interp(values, grid, special.ndtri(levels))
        return found

    return Case(sw.Model(log_kernel, beta=sw.Real(3), sigma=sw.Positive()), truth, log_likelihood, marginals)


def hierarchy(rng, observe):
    """Eight centred groups under a half-normal scale, which makes a funnel."""
    mu, tau = rng.normal(), abs(rng.normal())
    truth = {"mu": mu, "tau": tau, "theta": rng.normal(mu, tau, 8)}
    by_group = observe(truth["theta"])

    def log_likelihood(mu, tau, theta):
        return np.sum(by_group(theta), axis=-1)

    def log_kernel(mu, tau, theta):
        ties = -8 * np.log(tau) - np.sum((theta - mu) ** 2) / (2 * tau**2)
        return np.sum(by_group(theta)) + ties - (mu**2 + tau**2) / 2

    def marginals(mu, tau, theta):
        """Integrating a group out blurs its likelihood by tau, which is a product after a cosine transform."""
        grid, taus = np.linspace(-24, 24, 2048), 6 * np.linspace(0, 1, 161) ** 2
        frequencies = np.pi * np.arange(len(grid)) / (len(grid) * (grid[1] - grid[0]))

        def blurred(heights):
            return fft.idct(fft.dct(heights) * np.exp(-((taus[:, None] * frequencies) ** 2) / 2)).clip(0)

        first, *others = np.exp(by_group(grid[:, None])).T
        rest = np.exp(-(grid**2 + taus[:, None] ** 2) / 2) * np.prod([blurred(each) for each in others], 0)
        joint = rest * blurred(first)
        return {
            "mu": scores(grid, integrate.simpson(joint, x=taus, axis=0), mu),
            "tau": scores(taus, joint.sum(axis=1), tau),
            "theta[0]": scores(grid, first * integrate.simpson(blurred(rest), x=taus, axis=0), theta[..., 0]),
        }

    model = sw.Model(log_kernel, mu=sw.Real(), tau=sw.Positive(), theta=sw.Real(8))
    return Case(model, truth, log_likelihood, marginals)


def normal_hierarchy(rng):
    def observe(theta):
        errors = np.linspace(0.4, 1.5, len(theta))
        y = rng.normal(theta, errors)
        return lambda theta: -(((y - theta) / errors) ** 2) / 2

    return hierarchy(rng, observe)


def binomial_hierarchy(rng):
    """Its conditionals are not normal, so proposals that are fitted to them get rejected."""

    def observe(theta):
        trials = np.arange(3.0, 3 + 2 * len(theta), 2)
        y = rng.binomial(trials.astype(int), special.expit(theta)).astype(float)
        return lambda theta: y * theta - trials * np.logaddexp(0, theta)

    return hierarchy(rng, observe)


PROBLEMS = {each.__name__: each for each in (regression, normal_hierarchy, binomial_hierarchy)}
