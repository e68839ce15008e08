"""Rounding is kept from changing the draws, or else the run is refused."""

import math

import numpy as np
import pytest
from scipy import special, stats
from tracing import source

import sievewalk as sw
from sievewalk.lost_mass import require_mass_kept

rng = np.random.default_rng(3)
x = np.append(rng.normal(size=80), 20.0)
y = 1.0 * (2 * x + rng.logistic(size=81) > 0)


def opaque(value):
    """Makes a kernel run as Python."""
    return np.frombuffer(np.float64(value).tobytes())[0]


def assert_mean(draws, grid, log_density):
    """A false alarm needs five standard errors, at the least effective size that a run ends with."""
    weights = special.softmax(log_density)
    mean = weights @ grid
    assert abs(draws.mean() - mean) < 5 * np.sqrt(weights @ (grid - mean) ** 2 / 4000)


def binary(p):
    return np.sum(y * np.log(p) + (1 - y) * np.log(1 - p))


@pytest.mark.parametrize(
    ("link", "log_p", "log_q"),
    [
        (lambda t: np.exp(t) / (1 + np.exp(t)), special.log_expit, lambda t: special.log_expit(-t)),
        (stats.norm.cdf, special.log_ndtr, lambda t: special.log_ndtr(-t)),
        (lambda t: 1 - np.exp(-np.exp(t)), lambda t: np.log(-np.expm1(-np.exp(t))), lambda t: -np.exp(t)),
    ],
    ids=["logit", "probit", "cloglog"],
)
def test_a_chance_that_rounds_to_one_cuts_off_nothing(link, log_p, log_q):
    model, grid = sw.Model(lambda b: binary(link(b * x)) - b * b / 50, b=sw.Real()), np.linspace(0, 8, 4000)
    index = np.outer(grid, x)
    log_density = np.where(y, log_p(index), log_q(index)).sum(1) - grid**2 / 50
    assert_mean(sw.sample(model, rng=1)["b"], grid, log_density)
    assert_mean(sw.sample_exact(model, 4000, rng=1)["b"], grid, log_density)


def test_the_functions_own_overflow_is_no_reason_to_refuse():
    kernel = sw.Model(lambda b: -np.log(np.exp(b * np.array([1, 2])).sum()), b=sw.Real()).snapshot()
    points = {"b": np.array([-2000.0, -744.0, 2000.0])}
    kernel.verify(points)
    np.testing.assert_allclose(kernel.evaluate(points), [2000, 744, -4000])


def test_nor_are_the_errors_of_math():
    kernel = sw.Model(lambda b: math.log(1 - 1 / (1 + math.exp(-b))), b=sw.Real()).snapshot()
    points = {"b": np.array([-2000.0, 50.0])}
    kernel.verify(points)
    np.testing.assert_allclose(kernel.evaluate(points), [0, -50])


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda b: binary(special.expit(opaque(b) * x)), r"0 \* log\(0\)"),
        (lambda b: np.log(1 - special.expit(opaque(b))) - (b - 37) ** 2 / 2, "1 - p rounds"),
        (lambda b: np.log(stats.norm.pdf(opaque(b))) - 20 * (b - 39.5) ** 2, "underflows"),
        (lambda b: b - np.log(1 + np.exp(opaque(b))) - (b - 709) ** 2 / 2, "overflows"),
        (lambda b: np.log(np.cosh(b) + b) - b - (b - 709) ** 2 / 2 + 0 * np.sinh(b), "overflows"),
        (lambda b: 0.1 * np.log(1 / special.i0(b)) - (b - 709) ** 2 / 200, "overflows"),
        (lambda b: np.log(1 - np.sin(np.arctan(np.exp(b)))) - (b - 18) ** 2, "rounds"),
    ],
    ids=source,
)
def test_mass_that_rounding_cuts_off_is_refused_by_line(kernel, cause):
    with pytest.raises(sw.ModelError, match=rf"test_rounding.py, line \d+.*{cause}"):
        sw.sample(sw.Model(kernel, b=sw.Real()), rng=1, ess=500)


@pytest.mark.parametrize("disguise", [opaque, lambda b: b], ids=["Python", "compiled"])
@pytest.mark.parametrize(
    "kernel",
    [
        lambda b: -b if b > 0 else -np.inf,
        lambda b: np.log(b > 0) - b,
        lambda b: 0 * np.log(b) - b,
        lambda b: np.log(stats.expon.pdf(b)),
        lambda b: np.where(b > 0, 0 * np.log(b) - b, -np.inf),
        lambda b: 1e-9 * np.log(np.maximum(b, 0)) - b + np.exp(-1000 - b * b),
        lambda b: 0 * np.sqrt(b) - b,
    ],
    ids=source,
)
def test_the_models_own_edges_are_zero_density(kernel, disguise):
    fit = sw.sample(sw.Model(lambda b: kernel(disguise(b)), b=sw.Real()), rng=1, ess=500, init={"b": 1.0})
    assert abs(fit["b"].mean() - 1) < 5 / np.sqrt(500)


@pytest.mark.parametrize("rate", [5e10, 1e12])
def test_large_log_gammas_are_refused_only_where_they_are_noise(rate):
    """The rows of another term have no bearing on it."""

    def kernel(n, mu):
        return n * np.log(rate) - special.gammaln(n + 1) + stats.t.logpdf(np.tile(x, 100), 4, mu).sum()

    draws = sw.sample(sw.Model(kernel, n=sw.Positive(), mu=sw.Real()), rng=1)["n"]
    assert abs(draws.mean() - rate) < 5 * np.sqrt(rate / 4000)
    assert draws.std() == pytest.approx(np.sqrt(rate), rel=0.07)


@pytest.mark.parametrize("disguise", [opaque, lambda b: b], ids=["Python", "compiled"])
def test_an_exception_beyond_the_draws_does_not_cost_them(disguise):
    def kernel(b):
        assert abs(disguise(b)) < 1
        return -b * b

    draws = np.random.default_rng(0).uniform(-1, 1, (2, 100))
    assert require_mass_kept(sw.Model(kernel, b=sw.Real()).snapshot(), {"b": draws}) is None


@pytest.mark.parametrize(
    ("kernel", "law"),
    [
        (lambda a: np.log(a**2.5 * np.exp(-a)), stats.gamma(3.5)),
        (lambda a: np.log(a * a * a * np.exp(-a)), stats.gamma(4)),
        (lambda a: np.log(np.exp(-1 / a) / a**4), stats.invgamma(3)),
        (lambda a: np.log((a + a * a) ** 2 / (1 + a) ** 2 * np.exp(-a)), stats.gamma(3)),
        (lambda a: -np.log(np.exp(np.array([0.5, 0.5]) * a).sum()), stats.expon(scale=2)),
    ],
    ids=source,
)
def test_exact_draws_where_a_factor_overflows(kernel, law):
    draws = sw.RejectionSampler(kernel, sw.Positive()).rvs(5000, rng=1)
    assert stats.kstest(draws, law.cdf).pvalue > 1e-4
