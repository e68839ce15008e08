"""Whole kernels in the styles of textbooks, blogs and papers, compiled and compared with themselves."""

import math
import operator
from collections import namedtuple
from functools import reduce
from itertools import accumulate, pairwise
from types import SimpleNamespace

import numpy as np
import numpy.linalg as la
import pandas as pd
import pytest
import scipy
import scipy.special as sc
from numpy.polynomial import Polynomial
from scipy import sparse, stats
from scipy.interpolate import CubicSpline, interp1d
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal as mvn

from sievewalk.model import Model
from sievewalk.supports import Real

rng = np.random.default_rng(2)
n = 24
t, X = np.linspace(0.1, 5, n), rng.normal(size=(n, 3))
y, error, counts = rng.normal(size=n), rng.uniform(0.5, 1, n), rng.poisson(3, n)
event, group = rng.random(n) < 0.6, rng.integers(3, size=n)
df = pd.DataFrame({"y": y, "t": t, "k": counts, "site": pd.Categorical(np.array(list("abc"))[group])})
bounds = {"a": (-2, 2), "b": (-2, 2.5), "c": (-3, 3), "d": (-2, 2)}
neighbours = sparse.csr_array(np.eye(4, k=1) + np.eye(4, k=-1))
template, spline = interp1d(t, y, bounds_error=False, fill_value=0.0), CubicSpline(t, y)
Parameters = namedtuple("Parameters", "a b c d")


def line_with_scatter(theta):
    m, b, log_f, _ = theta
    model = m * t + b
    sigma2 = error**2 + model**2 * np.exp(2 * log_f)
    return -0.5 * np.sum((y - model) ** 2 / sigma2 + np.log(sigma2))


def named_bounds(theta):
    p = dict(zip(bounds, theta, strict=True))
    for name, (low, high) in bounds.items():
        if not low <= p[name] <= high:
            return float("-inf")
    value = -0.5 * sum(v**2 for v in p.values())
    return value if math.isfinite(value) else -math.inf


def box_prior(theta):
    lower, upper = np.array(list(bounds.values())).T
    if np.any(theta < lower) or (theta > upper).any() or np.isnan(theta).any():
        return -np.inf
    return np.log(1.0 / (upper - lower)).sum()


def radial_velocity(theta):
    period, phase, e = np.exp(theta[0]), theta[1], sc.expit(theta[2]) / 2
    mean = np.mod(2 * np.pi * t / period + phase, 2 * np.pi)
    anomaly = mean.copy()
    for _ in range(8):
        anomaly -= (anomaly - e * np.sin(anomaly) - mean) / (1 - e * np.cos(anomaly))
    true = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(anomaly / 2), np.sqrt(1 - e) * np.cos(anomaly / 2))
    return -0.5 * np.sum(np.power((y - theta[3] * np.cos(true)) / error, 2))


def supernovae(theta):
    z = np.linspace(0, 5, 60)
    matter = sc.expit(theta[0])
    distance = scipy.integrate.cumulative_trapezoid(
        1 / np.sqrt(matter * (1 + z) ** 3 + 1 - matter), z, initial=0
    )
    return -np.square(y - 5 * np.log10((1 + t) * np.interp(t, z, distance)) - theta[1]).sum()


def censored_weibull(theta):
    shape, scale = np.exp(theta[0] / 3), np.exp(X @ theta[1:] / 3)
    seen = stats.weibull_min.logpdf(t[event], shape, scale=scale[event])
    return seen.sum() + stats.weibull_min.logsf(t[~event], shape, scale=scale[~event]).sum()


def cox(theta):
    risk = X.dot(theta[:3])
    return sum(risk[i] - np.log(np.exp(risk[t >= t[i]]).sum()) for i in np.flatnonzero(event))


def ordered_probit(theta):
    cuts = np.concatenate(([-np.inf], np.cumsum([theta[0], np.exp(theta[1])]), [np.inf]))
    eta = X[:, :2] @ theta[2:] / 4
    return np.log(stats.norm.cdf(cuts[group + 1] - eta) - stats.norm.cdf(cuts[group] - eta) + 1e-3).sum()


def multinomial_logit(theta):
    scores = np.hstack([np.zeros((n, 1)), X[:, :2] @ theta.reshape(2, 2)])
    scores -= scores.max(axis=1, keepdims=True)
    chances = np.exp(scores)
    chances /= chances.sum(axis=1)[:, np.newaxis]
    return np.log(np.take_along_axis(chances, group[:, None], axis=1)).sum()


def zero_inflated(theta):
    total, (p, rate) = 0.0, (1 / (1 + math.exp(-theta[0])), math.e ** theta[1])
    for k in counts.tolist():
        poisson = rate**k * math.exp(-rate) / math.factorial(k)
        total += math.log(p + (1 - p) * poisson if k == 0 else (1 - p) * poisson)
    return total


def kalman(theta):
    F, H = np.array([[1.0, 1.0], [0.0, np.tanh(theta[0])]]), np.array([[1.0, 0.0]])
    Q, R = np.diag(np.exp(theta[1:3])), np.exp(theta[3]) * np.identity(1)
    state, P, total = np.zeros((2, 1)), 10 * np.eye(2), 0
    for observed in y[:8]:
        state, P = F @ state, F @ P @ F.T + Q
        v, S = observed - H @ state, H @ P @ H.T + R
        gain = P @ H.T @ la.inv(S)
        state, P = state + gain @ v, (np.eye(2) - gain @ H) @ P
        total += -0.5 * (np.log(la.det(S)) + v.T @ la.solve(S, v))
    return total[0, 0]


def epidemic(theta):
    def slope(state, beta, gamma):
        s, i, _ = state
        return np.asarray([-beta * s * i, beta * s * i - gamma * i, gamma * i])

    path = [np.array([0.99, 0.01, 0])]
    for start, end in pairwise(t):
        half = path[-1] + (end - start) / 2 * slope(path[-1], *sc.expit(theta[:2]))
        path.append(path[-1] + (end - start) * slope(half, *sc.expit(theta[:2])))
    return stats.poisson(mu=100 * np.array(path)[:, 1]).logpmf(counts).sum()


def gaussian_process(theta):
    scaled = X / np.exp(theta[:3])
    K = np.exp(-0.5 * cdist(scaled, scaled, metric="sqeuclidean"))
    K.flat[:: n + 1] += 0.1 + theta[3] ** 2
    try:
        factor = scipy.linalg.cho_factor(K, lower=True)
    except la.LinAlgError:
        return -1e25
    return -0.5 * y @ scipy.linalg.cho_solve(factor, y) - np.log(np.diag(factor[0])).sum()


def checked_covariance(theta):
    cov = np.array([[2 + theta[0], theta[1]], [theta[1], 2 + theta[2]]])
    if cov[0][0] <= 0 or la.det(cov) <= 0:
        return -np.inf
    return mvn(np.zeros(2), cov).logpdf(X[:, :2]).sum()


def spatial(theta):
    return -0.5 * theta @ (3 * theta - neighbours @ theta) + neighbours.dot(theta).sum()


def reinforcement_learning(theta):
    values, total, rate = [0.0, 0.0, 0.0], 0.0, sc.expit(theta[0])
    for choice, reward in zip(group, event, strict=True):
        total += np.log(sc.softmax(theta[1] * np.array(values))[choice])
        values[choice] += rate * (reward - values[choice])
    return total


def by_site(theta):
    mean = theta[df.site.cat.codes] + theta[3] * df.t
    return stats.norm(mean, 1).logpdf(df.y).sum() - (df.y - mean).abs().mean()


def mapped_by_site(theta):
    effect = df["site"].map(dict(zip("abc", theta[:3], strict=True))).astype(float)
    return -np.sum((df["y"] - effect) ** 2)


def added_column(theta):
    table = df.copy()
    table["rate"] = np.exp(theta[0] + theta[1] * table["t"] / 5)
    return (table.k * np.log(table.rate) - table.rate).sum()


def broken_power_law(theta):
    knee = 2 + np.tanh(theta[0])
    flux = np.piecewise(t, [t < knee, t >= knee], [lambda u: (u / knee) ** theta[1], lambda u: knee / u])
    return -(la.norm((y - flux) / error) ** 2) / 2


def mixture(theta):
    weights = [sc.expit(theta[0]), 1 - sc.expit(theta[0])]
    parts = [w * stats.norm(loc=m).pdf(y) for w, m in zip(weights, sorted(theta[1:3]), strict=True)]
    return np.sum(np.log(np.sum(parts, axis=0))) + np.log(reduce(operator.add, parts)).mean()


def autoregression(theta):
    return -0.5 * np.sum(scipy.signal.lfilter([1, -theta[0]], [1, np.tanh(theta[1])], y) ** 2)


def shifted_templates(theta):
    return -np.sum((y - theta[0] * template(t - theta[1]) - spline(t + theta[2] / 9)) ** 2)


def polynomials(theta):
    fitted = Polynomial(theta)(t / 5) + np.poly1d(theta[:2])(t) + np.polynomial.legendre.legval(t / 5, theta)
    return -np.abs(y - fitted).sum()


def records(theta):
    p, options = Parameters._make(theta), SimpleNamespace(scale=2.0)
    walk = list(accumulate(y, lambda level, shock: np.tanh(p.a) * level + shock))
    return -np.dot(walk, walk) / options.scale - np.hypot(p.b, p._asdict()["c"])


def beta_binomial(theta):
    a, b = map(np.exp, theta[:2])

    return np.sum(sc.betaln(a + counts, b + 12 - counts) - sc.betaln(a, b)) - 2.5 * np.log(a + b)


def row_by_row(theta):
    return np.apply_along_axis(lambda row: -np.logaddexp(0, row @ theta[:3]), 1, X).sum()


def grid_integral(theta):
    u, v = np.meshgrid(t * theta[0], t[:5] + theta[1])
    surface = np.exp(-(u**2) - v**2)
    return np.log(scipy.integrate.simpson(surface.sum(axis=0), x=t) + 1) - np.sum(
        np.gradient(surface[0]) ** 2
    )


def padded_differences(theta):
    padded = np.pad(theta, (1, 1))
    design = scipy.linalg.block_diag(np.outer(theta, theta), 1.0)
    return -np.sum(np.ediff1d(padded) ** 2) - design.trace() + np.cross(theta[:3], X[0])[0]


def huber(theta):
    residual = np.abs(y - X @ theta[:3])
    loss = np.empty_like(residual)
    small = residual <= 1
    loss[small] = 0.5 * residual[small] ** 2
    loss[np.logical_not(small)] = residual[~small] - 0.5
    return -loss.sum()


def change_point(theta):
    k = int(n * sc.expit(theta[0]))
    before, after = np.exp(theta[1:3])
    return counts[:k].sum() * np.log(before) - k * before + np.sum(counts[k:] * np.log(after) - after)


def indices_from_where(theta):
    mean = np.zeros(n)
    late = np.where(t > 2 + theta[0])
    mean[late] = theta[1] * (t[late] - 2)
    return -np.sum((y - mean) ** 2)


def validated(theta):
    theta = np.atleast_1d(np.asarray(theta, dtype=np.float64))
    if theta.ndim != 1 or theta.shape != (4,) or not np.issubdtype(theta.dtype, np.floating):
        raise TypeError("Four floats are needed.")
    with np.errstate(invalid="ignore"):
        value = np.nan_to_num(np.log(theta[0]), nan=-50.0) + np.finfo(float).eps
    return float(np.squeeze(value))


KERNELS = [each for each in list(globals().values()) if getattr(each, "__module__", None) == __name__]


@pytest.mark.parametrize("kernel", [each for each in KERNELS if each is not Parameters])
def test_compiles_and_keeps_its_meaning(kernel):
    snapshot = Model(kernel, theta=Real(4)).snapshot()
    assert snapshot.compiled, snapshot.explain()
    points = np.random.default_rng(1).normal(size=(16, 4))
    np.testing.assert_allclose(snapshot.evaluate({"theta": points}), [*map(kernel, points)], rtol=1e-9)
