"""Hierarchies and latent series, whose scales make necks."""

import numpy as np
from answers import Target, exact, grid, linear_normal, log_of, normals, points
from scipy import linalg, special, stats

import sievewalk as sw


def half_normal(log_scale):
    """The log density of the log of a standard half-normal variate."""
    return log_scale - np.exp(2 * log_scale) / 2


def neal():
    def kernel(v, x):
        return stats.norm.logpdf(v, 0, 3) + stats.norm.logpdf(x, 0, np.exp(v / 2)).sum()

    def answer():
        v, z = normals(2)
        return {"v": exact(stats.norm(0, 3)), "x[0]": points(np.exp(1.5 * v) * z, moments=0)}

    return Target(kernel, {"v": sw.Real(), "x": sw.Real(9)}, answer)


def _trials():
    """Ten noisy estimates that are consistent with no spread at all, and the answer."""
    se = np.linspace(0.6, 1.6, 10)
    y = np.random.default_rng(5).normal(1, np.hypot(se, 0.5))

    def given(log_tau):
        prior = linalg.block_diag(0, np.exp(2 * log_tau) * np.eye(10)) + 25
        return np.eye(11)[1:], prior, se**2, log_tau - np.log1p(np.exp(2 * log_tau))

    return y, se, lambda: linear_normal(y, given, {"mu": 0, "theta[0]": 1}, log_tau=(-17, 3.5, 150))


def centred():
    y, se, answer = _trials()

    def kernel(mu, tau, theta):
        prior = stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau)
        return prior + stats.norm.logpdf(theta, mu, tau).sum() + stats.norm.logpdf(y, theta, se).sum()

    return Target(
        kernel, {"mu": sw.Real(), "tau": sw.Positive(), "theta": sw.Real(10)}, answer, log_of("tau")
    )


def random_slopes():
    rng = np.random.default_rng(6)
    group, x = rng.integers(0, 15, 45), rng.normal(size=45)
    y = (1 + rng.normal(0, 0.4, 15)[group]) * x + rng.normal(0, 0.7, 45)

    def kernel(mu, tau, sigma, slope):
        prior = -(mu**2) / 8 - tau**2 / 2 - sigma**2 / 2 + stats.norm.logpdf(slope, mu, tau).sum()
        return prior + stats.norm.logpdf(y, slope[group] * x, sigma).sum()

    def given(tau, sigma):
        prior = linalg.block_diag(0, np.exp(2 * tau) * np.eye(15)) + 4
        return (
            np.eye(16)[1 + group] * x[:, None],
            prior,
            np.exp(2 * sigma),
            half_normal(tau) + half_normal(sigma),
        )

    return Target(
        kernel,
        {"mu": sw.Real(), "tau": sw.Positive(), "sigma": sw.Positive(), "slope": sw.Real(15)},
        lambda: linear_normal(
            y, given, {"mu": 0, "slope[0]": 1}, log_tau=(-16, 2, 90), log_sigma=(-1.5, 0.8, 25)
        ),
        log_of("tau", "sigma"),
    )


def non_centred():
    y, se, answer = _trials()

    def kernel(mu, tau, z):
        return -(mu**2) / 50 - np.log1p(tau**2) - z @ z / 2 - np.sum(((y - mu - tau * z) / se) ** 2) / 2

    derived = log_of("tau") | {"theta[0]": lambda f: f["mu"] + f["tau"] * f["z"][..., 0]}
    return Target(kernel, {"mu": sw.Real(), "tau": sw.Positive(), "z": sw.Real(10)}, answer, derived)


def crossed():
    rng = np.random.default_rng(7)
    row, column = rng.integers(0, 10, 48), rng.integers(0, 6, 48)
    y = 2 + rng.normal(0, 0.8, 10)[row] + rng.normal(0, 0.2, 6)[column] + rng.normal(0, 0.5, 48)

    def kernel(mu, s, t, a, b):
        prior = stats.norm.logpdf(a, 0, s).sum() + stats.norm.logpdf(b, 0, t).sum() - (s**2 + t**2) / 2
        return prior - mu**2 / 50 + stats.norm.logpdf(y, mu + a[row] + b[column], 0.5).sum()

    design = np.column_stack([np.ones(48), np.eye(10)[row], np.eye(6)[column]])

    def given(s, t):
        variances = np.repeat([25, np.exp(2 * s), np.exp(2 * t)], [1, 10, 6])
        return design, np.diag(variances), 0.25, half_normal(s) + half_normal(t)

    return Target(
        kernel,
        {"mu": sw.Real(), "s": sw.Positive(), "t": sw.Positive(), "a": sw.Real(10), "b": sw.Real(6)},
        lambda: linear_normal(y, given, {"mu": 0, "a[0]": 1}, log_s=(-4, 2, 36), log_t=(-16, 2, 70)),
        log_of("s", "t"),
    )


def latent_autoregression():
    rng = np.random.default_rng(8)
    lag = linalg.toeplitz(np.arange(40))
    y = np.linalg.cholesky(0.7**lag) @ rng.normal(size=40) + rng.normal(0, 0.8, 40)

    def kernel(rho, s, x):
        first = stats.norm.logpdf(x[0], 0, s)
        rest = stats.norm.logpdf(x[1:], rho * x[:-1], s).sum()
        return first + rest - s**2 / 2 + stats.norm.logpdf(y, x, 0.8).sum()

    def given(rho, s):
        response = np.tril(rho**lag) * np.exp(s)
        return np.eye(40), response @ response.T, 0.64, half_normal(s)

    return Target(
        kernel,
        {"rho": sw.Interval(0, 1), "s": sw.Positive(), "x": sw.Real(40)},
        lambda: linear_normal(y, given, {"x[20]": 20}, ["rho"], rho=(0, 1, 40), log_s=(-14, 1.5, 100)),
        log_of("s"),
    )


def local_level():
    rng = np.random.default_rng(9)
    y = np.cumsum(rng.normal(0, 0.15, 60)) + rng.normal(0, 0.5, 60)

    def kernel(drift, sigma, level):
        prior = -(level[0] ** 2 + drift**2 + sigma**2) / 2 + stats.norm.logpdf(np.diff(level), 0, drift).sum()
        return prior + stats.norm.logpdf(y, level, sigma).sum()

    steps = np.minimum.outer(np.arange(60), np.arange(60))

    def given(drift, sigma):
        return (
            np.eye(60),
            1 + np.exp(2 * drift) * steps,
            np.exp(2 * sigma),
            half_normal(drift) + half_normal(sigma),
        )

    return Target(
        kernel,
        {"drift": sw.Positive(), "sigma": sw.Positive(), "level": sw.Real(60)},
        lambda: linear_normal(y, given, {"level[59]": 59}, log_drift=(-14, 1, 75), log_sigma=(-2.5, 0.5, 36)),
        log_of("drift", "sigma"),
    )


def gamma_poisson():
    rng = np.random.default_rng(10)
    exposure = rng.uniform(0.5, 4, 30)
    counts = rng.poisson(exposure * rng.gamma(4, 0.5, 30))

    def kernel(shape, mean, rate):
        prior = stats.lognorm.logpdf(shape, 1.5, scale=3) - mean / 5
        groups = stats.gamma.logpdf(rate, shape, scale=mean / shape).sum()
        return prior + groups + stats.poisson.logpmf(counts, rate * exposure).sum()

    def log_density(log_shape, log_mean):
        shape, mean = np.exp(log_shape), np.exp(log_mean)
        success = special.expit((log_shape - log_mean)[..., None] - np.log(exposure))
        likelihood = stats.nbinom.logpmf(counts, shape[..., None], success).sum(axis=-1)
        return likelihood - (log_shape - np.log(3)) ** 2 / 4.5 + log_mean - mean / 5

    return Target(
        kernel,
        {"shape": sw.Positive(), "mean": sw.Positive(), "rate": sw.Positive(30)},
        lambda: grid(log_density, log_shape=(-2, 10, 250), log_mean=(-0.7, 2.2, 160)),
        log_of("shape", "mean"),
    )


TARGETS = [
    neal,
    centred,
    random_slopes,
    non_centred,
    crossed,
    latent_autoregression,
    local_level,
    gamma_poisson,
]
