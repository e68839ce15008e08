"""The posteriors. Each is written once, for an array namespace `xp`: NumPy, JAX or PyTensor."""

import runpy
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

# A kind of support, a shape, and the bounds of an interval.
Supports = dict[str, tuple[Any, ...]]
REAL, POSITIVE, FRACTION = ("real", ()), ("positive", ()), ("interval", (), 0.0, 1.0)


class Problem(NamedTuple):
    kernel: Callable[..., Any]
    supports: Supports
    data: dict[str, np.ndarray] | None = None  # for peers that have the model built in
    nearly_normal: bool = False  # so that peers may start from the Laplace approximation


def scipy_for(xp: ModuleType, part: str) -> ModuleType:
    return import_module(f"scipy.{part}" if xp is np else f"jax.scipy.{part}")


def scan_for(xp: ModuleType) -> Callable[..., Any]:
    return import_module("sievewalk" if xp is np else "jax.lax").scan


def softplus(xp: ModuleType, x: Any) -> Any:
    """The peers get the form that can overflow, because JAX's gradient of it is a third quicker."""
    return np.logaddexp(0, x) if xp is np else xp.log1p(xp.exp(x))


def regression(xp: ModuleType, rows: int = 1000, df: float | None = None) -> Problem:
    """A straight line with normal errors, or Student-t errors with `df` degrees of freedom."""
    rng = np.random.default_rng(1)
    x = rng.normal(12, 4, rows)
    y = -2 + 4 * x + (rng.standard_t(df, rows) if df else rng.normal(size=rows))

    def kernel(alpha, beta, sigma):
        residual = y - alpha - beta * x
        if df:
            misfit = (df + 1) / 2 * xp.sum(xp.log1p((residual / sigma) ** 2 / df))
        else:
            misfit = xp.sum(residual**2) / (2 * sigma**2)
        return -rows * xp.log(sigma) - misfit - (alpha**2 + beta**2) / 50

    supports = {"alpha": REAL, "beta": REAL, "sigma": ("interval", (), 0.0, 3.0)}
    return Problem(kernel, supports, {"x": x, "y": y}, nearly_normal=True)


def logit(xp: ModuleType, rows: int = 1000, columns: int = 10) -> Problem:
    rng = np.random.default_rng(2)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])
    y = 1.0 * (X @ rng.normal(0, 1.5 / np.sqrt(columns), columns) > rng.logistic(size=rows))

    def kernel(beta):
        index = X @ beta
        return xp.sum(y * index - softplus(xp, index)) - xp.sum(beta**2) / 50

    return Problem(kernel, {"beta": ("real", (columns,))}, {"X": X, "y": y}, nearly_normal=True)


def binomial(xp: ModuleType, groups: int = 500) -> Problem:
    rng = np.random.default_rng(3)
    trials = rng.integers(20, 51, groups)
    successes = rng.binomial(trials, 1 / (1 + np.exp(-rng.normal(-1, 0.7, groups))))

    def kernel(theta, mu, tau):
        observed = xp.sum(successes * theta - trials * softplus(xp, theta))
        population = -groups * xp.log(tau) - xp.sum((theta - mu) ** 2) / (2 * tau**2)
        return observed + population - mu**2 / 50 - tau**2 / 2

    supports = {"theta": ("real", (groups,)), "mu": REAL, "tau": POSITIVE}
    return Problem(kernel, supports, {"trials": trials, "successes": successes})


def multinomial_logit(xp: ModuleType, units: int = 300, choices: int = 20) -> Problem:
    """Four brands, with three intercepts and a price. The priors are the defaults of `rhierMnlRwMixture`:
    Sigma is inverse Wishart(nu, nu I) with nu = k + 3, and mu given Sigma is N(0, 100 Sigma).
    """
    stats, special = scipy_for(xp, "stats"), scipy_for(xp, "special")
    rng, k, nu = np.random.default_rng(4), 4, 7
    X = np.zeros((units, choices, 4, k))
    X[..., :3], X[..., 3] = np.eye(4, 3), rng.uniform(-1.5, 1.5, (units, choices, 4))
    tastes = rng.multivariate_normal([1, -1, 0, -1.5], 0.7 * np.eye(k) + 0.3, units, method="cholesky")
    y = np.argmax(np.einsum("ucak,uk->uca", X, tastes) + rng.gumbel(size=X.shape[:3]), axis=-1)
    chosen = np.eye(4)[y]

    def kernel(beta, mu, Sigma):
        utility = xp.einsum("ucak,uk->uca", X, beta)
        return (
            xp.sum(chosen * utility)
            - xp.sum(special.logsumexp(utility, axis=-1))
            + xp.sum(stats.multivariate_normal.logpdf(beta, mu, Sigma))
            + stats.multivariate_normal.logpdf(mu, np.zeros(k), 100 * Sigma)
            - (nu + k + 1) / 2 * xp.linalg.slogdet(Sigma)[1]
            - nu / 2 * xp.trace(xp.linalg.inv(Sigma))
        )

    supports = {"beta": ("real", (units, k)), "mu": ("real", (k,)), "Sigma": ("covariance", (k, k))}
    return Problem(kernel, supports, {"X": X.reshape(units, -1, k), "y": y})


def garch(xp: ModuleType, periods: int = 1000) -> Problem:
    scan, y, variance = scan_for(xp), np.random.default_rng(5).normal(size=periods), 1.0
    for t in range(periods):
        y[t] *= np.sqrt(variance)
        variance = 0.2 + 0.25 * y[t] ** 2 + 0.55 * variance

    def kernel(mu, omega, alpha, beta):
        squares = (y - mu) ** 2
        _, variances = scan(lambda last, square: (omega + alpha * square + beta * last, last), 1.0, squares)
        return -xp.sum(xp.log(variances) + squares / variances) / 2 - (mu**2 + omega**2) / 2

    return Problem(kernel, {"mu": REAL, "omega": POSITIVE, "alpha": FRACTION, "beta": FRACTION})


def mixture(xp: ModuleType, rows: int = 600) -> Problem:
    special, rng = scipy_for(xp, "special"), np.random.default_rng(6)
    label = rng.choice(3, rows, p=[0.3, 0.45, 0.25])
    y = rng.normal(np.array([-3, 0, 3.5])[label], np.array([0.7, 0.8, 1])[label])

    def kernel(weight, mu, sigma):
        parts = xp.log(weight / sigma) - ((y[:, None] - mu) / sigma) ** 2 / 2
        prior = xp.sum(4 * xp.log(weight) - mu**2 / 50 - 2 * xp.log(sigma) ** 2)
        return xp.sum(special.logsumexp(parts, axis=1)) + prior

    return Problem(
        kernel, {"weight": ("simplex", (3,)), "mu": ("ordered", (3,)), "sigma": ("positive", (3,))}
    )


def gaussian_process(xp: ModuleType, rows: int = 60) -> Problem:
    stats, rng = scipy_for(xp, "stats"), np.random.default_rng(7)
    x = rng.uniform(0, 10, rows)
    y, gaps = np.sin(1.5 * x) + rng.normal(0, 0.3, rows), np.subtract.outer(x, x) ** 2

    def kernel(length, height, noise):
        covariance = height**2 * xp.exp(-gaps / (2 * length**2)) + noise**2 * np.eye(rows)
        prior = -(xp.log(length) ** 2 + height**2 + noise**2) / 2
        return stats.multivariate_normal.logpdf(y, np.zeros(rows), covariance) + prior

    return Problem(kernel, {"length": POSITIVE, "height": POSITIVE, "noise": POSITIVE})


def gamma_regression(xp: ModuleType, rows: int = 500) -> Problem:
    stats, rng = scipy_for(xp, "stats"), np.random.default_rng(8)
    X = np.column_stack([np.ones(rows), rng.normal(1, 1, (rows, 3))])
    y = rng.gamma(3, np.exp(X @ [1, 0.5, -0.3, 0]) / 3)

    def kernel(beta, shape):
        observed = stats.gamma.logpdf(y, shape, scale=xp.exp(X @ beta) / shape).sum()
        return observed + stats.t.logpdf(beta, 3, scale=2.5).sum() + stats.expon.logpdf(shape, scale=10)

    return Problem(kernel, {"beta": ("real", (4,)), "shape": POSITIVE}, nearly_normal=True)


def exact_target(xp: ModuleType, name: str) -> Problem:
    kernel, low, high, centre = runpy.run_path(Path(__file__).parents[1] / "exact_draws.py")["TARGETS"][name]
    return Problem(kernel, {"x": ("interval", (), low, high)}, {"centre": centre})
