"""Bounds set by supports, by guards and by NaN."""

import numpy as np
from answers import Target, exact, log_of, points, uniforms
from scipy import special, stats

import sievewalk as sw


def poles():
    def kernel(rate, share):
        return stats.gamma.logpdf(rate, 0.3) + stats.beta.logpdf(share, 0.5, 0.7)

    def answer():
        rate = exact(stats.gamma(0.3), 1)
        return {"rate": rate, "log_rate": points(np.log(rate.values)), "share": exact(stats.beta(0.5, 0.7))}

    return Target(kernel, {"rate": sw.Positive(), "share": sw.Interval(0, 1)}, answer, log_of("rate"))


def guarded_endpoints():
    y = np.random.default_rng(21).uniform(40, 43, 15)

    def kernel(low, high):
        if low > y.min() or high < y.max():
            return -np.inf
        return -len(y) * np.log(high - low)

    def answer():  # the slack beyond the data's range is beta prime, and is split uniformly
        u, v = uniforms(2)
        slack = np.ptp(y) * np.interp(
            u, (np.arange(2**16) + 0.5) / 2**16, exact(stats.betaprime(2, 13)).values
        )
        return {"low": points(y.min() - slack * v), "high": points(y.max() + slack * (1 - v))}

    return Target(kernel, {"low": sw.Real(), "high": sw.Real()}, answer)


def guarded_triangle():
    def kernel(a, b):
        if not (a > 0 and b > 0 and a + b < 1):
            return -np.inf
        return 6 * np.log(b)

    return Target(
        kernel,
        {"a": sw.Real(), "b": sw.Real()},
        lambda: {"a": exact(stats.beta(1, 8)), "b": exact(stats.beta(7, 2))},
    )


def nan_outside_ball():
    centre = np.array([1.5, -1.0, 0.5])

    def kernel(x):
        return 0.5 * np.log(4 - np.sum((x - centre) ** 2))

    def answer():
        return {"x[0]": exact(stats.beta(2.5, 2.5, -0.5, 4)), "square": exact(stats.beta(1.5, 1.5, 0, 4))}

    return Target(kernel, {"x": sw.Real(3)}, answer, {"square": lambda f: np.sum((f["x"] - centre) ** 2, -1)})


def sparse_simplex():
    counts = np.array([40, 11, 3, 1, 0, 0])

    def kernel(p):
        return np.sum((counts - 0.5) * np.log(p))

    def answer():
        return {f"p[{i}]": exact(stats.beta(counts[i] + 0.5, 57.5 - counts[i])) for i in (0, 2, 5)}

    return Target(kernel, {"p": sw.Simplex(6)}, answer)


def far_truncation():
    def kernel(x, y):
        return -(x**2) / 2 + stats.norm.logpdf(y, x, 0.05)

    def answer():
        u, v = uniforms(2)
        x = -special.ndtri(u * special.ndtr(-6))
        return {"x": exact(stats.truncnorm(6, np.inf)), "y": points(x + 0.05 * special.ndtri(v))}

    return Target(kernel, {"x": sw.Interval(6, np.inf), "y": sw.Real()}, answer)


def order_statistics():
    def kernel(x):
        return -x @ x / 2

    def answer():
        return {f"x[{i}]": points(special.ndtri(exact(stats.beta(i + 1, 7 - i)).values)) for i in (0, 3, 6)}

    return Target(kernel, {"x": sw.Ordered(7)}, answer)


def covariance():
    y = np.random.default_rng(22).normal(size=(20, 3)) @ [[1, 8, 0], [0, 5, 0.05], [0, 0, 0.1]]
    scatter = y.T @ y + np.eye(3)

    def kernel(sigma):  # inverse Wishart, of 24 degrees of freedom
        return -14 * np.linalg.slogdet(sigma)[1] - np.trace(np.linalg.solve(sigma, scatter)) / 2

    def answer():
        laws = {f"sigma[{i},{i}]": exact(stats.invgamma(11, scale=scatter[i, i] / 2)) for i in (0, 2)}
        slope = scatter[0, 1] / scatter[0, 0]
        spread = np.sqrt((scatter[1, 1] / scatter[0, 0] - slope**2) / 23)
        return laws | {"slope": exact(stats.t(23, slope, spread))}

    derived = {"slope": lambda f: f["sigma"][..., 0, 1] / f["sigma"][..., 0, 0]}
    return Target(kernel, {"sigma": sw.Covariance(3)}, answer, derived)


TARGETS = [
    poles,
    guarded_endpoints,
    guarded_triangle,
    nan_outside_ball,
    sparse_simplex,
    far_truncation,
    order_statistics,
    covariance,
]
