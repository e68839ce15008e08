"""Bad scales and strong correlations."""

import numpy as np
from answers import Target, exact, points, rotation
from scipy import stats

import sievewalk as sw


def mixed_units():
    centre, scale = np.array([3e-7, 0.02, -5, 4e4, 2e9]), np.array([1e-8, 1e-4, 1, 10, 1e7])

    def kernel(x):
        return stats.logistic.logpdf(x, centre, scale).sum()

    return Target(
        kernel,
        {"x": sw.Real(5)},
        lambda: {f"x[{i}]": exact(stats.logistic(centre[i], scale[i])) for i in (0, 3, 4)},
    )


def long_autoregression():
    def kernel(x):
        return -(x[0] ** 2) / 2 - np.sum((x[1:] - 0.99 * x[:-1]) ** 2) / (2 * (1 - 0.99**2))

    def answer():
        return {"x[100]": exact(stats.norm()), "step": exact(stats.norm(0, np.sqrt(0.02)))}

    return Target(kernel, {"x": sw.Real(200)}, answer, {"step": lambda f: f["x"][..., 1] - f["x"][..., 0]})


def ill_conditioned():
    turn, scale = rotation(60, 27), np.geomspace(0.01, 10, 60)

    def kernel(x):
        return -np.sum((turn @ (x - 3) / scale) ** 2) / 2

    derived = {f"axis{i}": lambda f, i=i: (f["x"] - 3) @ turn[i] / scale[i] for i in (0, 30, 59)}
    return Target(kernel, {"x": sw.Real(60)}, lambda: dict.fromkeys(derived, exact(stats.norm())), derived)


def regression(x, y):
    """Under the reference prior, which gives Student and inverse gamma laws."""

    def kernel(beta, sigma):
        return stats.norm.logpdf(y, x @ beta, sigma).sum() - np.log(sigma)

    def answer():
        q, r = np.linalg.qr(x)
        best, freedom = np.linalg.solve(r, q.T @ y), len(y) - x.shape[1]
        squares = np.sum((y - x @ best) ** 2)
        errors = np.linalg.norm(np.linalg.inv(r), axis=1) * np.sqrt(squares / freedom)
        laws = {f"beta[{i}]": exact(stats.t(freedom, best[i], errors[i])) for i in (0, len(best) - 1)}
        return laws | {"sigma": points(np.sqrt(squares / exact(stats.chi2(freedom)).values))}

    return Target(kernel, {"beta": sw.Real(x.shape[1]), "sigma": sw.Positive()}, answer)


def calendar_quadratic():
    year = np.arange(1990.0, 2025)
    y = 300 + 2 * (year - 2000) + 0.05 * (year - 2000) ** 2 + np.random.default_rng(28).normal(0, 3, 35)
    return regression(np.vander(year, 3), y)


def low_rank():
    directions, scale = rotation(300, 29)[:4], np.array([30, 10, 0.1, 0.03])

    def kernel(x):
        return -(x @ x + (scale**-2 - 1) @ (directions @ x) ** 2) / 2

    def answer():
        first = stats.norm(0, np.sqrt(1 + (scale**2 - 1) @ directions[:, 0] ** 2))
        return {"x[0]": exact(first)} | dict.fromkeys(derived, exact(stats.norm()))

    derived = {f"axis{i}": lambda f, i=i: f["x"] @ directions[i] / scale[i] for i in (0, 3)}
    return Target(kernel, {"x": sw.Real(300)}, answer, derived)


def sheared_skew():
    shear = rotation(25, 30) * np.geomspace(0.03, 30, 25) @ rotation(25, 31)

    def kernel(x):
        u = shear @ x
        return np.sum(2 * u - np.exp(u))

    derived = {f"u{i}": lambda f, i=i: f["x"] @ shear[i] for i in (0, 24)}
    return Target(
        kernel, {"x": sw.Real(25)}, lambda: dict.fromkeys(derived, exact(stats.loggamma(2))), derived
    )


TARGETS = [mixed_units, long_autoregression, ill_conditioned, calendar_quadratic, low_rank, sheared_skew]
