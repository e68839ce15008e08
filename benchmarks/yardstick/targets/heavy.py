"""Tails that fall as a power."""

import numpy as np
from answers import Target, exact, grid, log_of, points, uniforms
from scipy import special, stats

import sievewalk as sw


def cauchy():
    def kernel(x):
        return stats.cauchy.logpdf(x, [0, 5, -20], [1, 0.1, 10]).sum()

    def answer():
        return {"x[0]": exact(stats.cauchy(), 0), "x[2]": exact(stats.cauchy(-20, 10), 0)}

    return Target(kernel, {"x": sw.Real(3)}, answer)


def multivariate_t():
    precision = np.linalg.inv(0.4 * np.eye(10) + 0.6)

    def kernel(x):
        return -6.5 * np.log1p(x @ precision @ x / 3)

    def answer():
        return {"x[0]": exact(stats.t(3), 0), "log_radius": points(np.log(exact(stats.f(10, 3)).values))}

    derived = {"log_radius": lambda f: np.log(np.sum(f["x"] @ precision * f["x"], axis=-1) / 10)}
    return Target(kernel, {"x": sw.Real(10)}, answer, derived)


def few_observations():
    y = np.array([9.1, 10.4, 12.2])

    def kernel(mu, variance):
        return stats.norm.logpdf(y, mu, np.sqrt(variance)).sum() - np.log(variance)

    def answer():
        variance = exact(stats.invgamma(1, scale=y.var(ddof=1)))
        return {
            "mu": exact(stats.t(2, y.mean(), stats.sem(y)), 0),
            "log_variance": points(np.log(variance.values)),
        }

    return Target(kernel, {"mu": sw.Real(), "variance": sw.Positive()}, answer, log_of("variance"))


def cauchy_data():
    y = np.array([-6.1, -0.4, 0.3, 0.9, 1.6, 14.0])

    def kernel(centre, scale):
        return stats.cauchy.logpdf(y, centre, scale).sum() - np.log(scale)

    def log_density(u, log_scale):  # the centre is sinh(u)
        return stats.cauchy.logpdf(y, np.sinh(u)[..., None], np.exp(log_scale)[..., None]).sum(-1) + np.log(
            np.cosh(u)
        )

    def answer():
        laws = grid(log_density, u=(-7, 7, 700), log_scale=(-6, 7, 400))
        return {
            "centre": points(np.sinh(laws["u"].values), laws["u"].weights, 1),
            "log_scale": laws["log_scale"],
        }

    return Target(kernel, {"centre": sw.Real(), "scale": sw.Positive()}, answer, log_of("scale"))


def horseshoe():
    y = np.array([0.2, -0.8, 1.5, 3.0, -6.0])

    def kernel(local, beta):
        prior = stats.halfcauchy.logpdf(local).sum() + stats.norm.logpdf(beta, 0, local).sum()
        return prior - np.sum((y - beta) ** 2) / 2

    def answer():
        (u, v), log_local, laws = uniforms(2), np.linspace(-20, 14, 20_001), {}
        for index in (0, 3):
            mass = stats.norm.pdf(y[index], 0, np.sqrt(1 + np.exp(2 * log_local))) / np.cosh(log_local)
            kept = special.expit(2 * np.interp(u, (np.cumsum(mass) - mass / 2) / mass.sum(), log_local))
            laws[f"beta[{index}]"] = points(kept * y[index] + np.sqrt(kept) * special.ndtri(v))
            laws[f"local[{index}]"] = points(np.exp(log_local), mass, 0)
        return laws

    return Target(kernel, {"local": sw.Positive(5), "beta": sw.Real(5)}, answer)


def lopsided_tails():
    def kernel(size, x):
        return -2.5 * np.log1p(size) + stats.t.logpdf(x, 2, np.log(size), 1)

    def answer():
        u, v = uniforms(2)
        noise = (2 * v - 1) / np.sqrt(2 * v * (1 - v))
        return {
            "size": exact(stats.lomax(1.5), 0),
            "x": points(np.log(u ** (-1 / 1.5) - 1) + noise, moments=0),
        }

    return Target(kernel, {"size": sw.Positive(), "x": sw.Real()}, answer)


TARGETS = [cauchy, multivariate_t, few_observations, cauchy_data, horseshoe, lopsided_tails]
