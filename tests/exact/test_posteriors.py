"""Several dimensions, against closed forms. Each test's false-alarm rate is about 1e-5 a marginal."""

import numpy as np
import pytest
from scipy import special, stats

import sievewalk as sw

ALARM = 1e-5
LOG_TAU = np.log(2 * np.pi)


def assert_evidence(fit, exact):
    low, high = fit.log_evidence
    assert low <= exact <= high < low + 1


def assert_follows(draws, distribution):
    assert stats.kstest(np.ravel(draws), distribution.cdf).pvalue > ALARM


@pytest.mark.parametrize("slope", [sw.Real(), sw.Interval(-10, 10)])
def test_regression_on_years(slope):
    """Intercept and slope have a correlation of -0.99999."""
    years = np.arange(1990.0, 2020)
    y, n = 1 + years / 2 + np.random.default_rng(1).normal(size=30), 30

    def kernel(a, b, sigma):
        return -(n + 1) * np.log(sigma) - np.sum((y - a - b * years) ** 2) / (2 * sigma**2)

    fit = sw.sample_exact(sw.Model(kernel, a=sw.Real(), b=slope, sigma=sw.Positive()), 30_000, rng=1)
    line, spread = stats.linregress(years, y), np.sum((years - years.mean()) ** 2)
    half_squares = line.stderr**2 * spread * (n - 2) / 2
    assert_follows(fit["a"], stats.t(n - 2, line.intercept, line.intercept_stderr))
    assert_follows(fit["b"], stats.t(n - 2, line.slope, line.stderr))
    assert_follows(fit["sigma"] ** 2, stats.invgamma(n / 2 - 1, scale=half_squares))
    volume = LOG_TAU - np.log(n * spread) / 2 - np.log(2)
    assert_evidence(fit, volume + special.gammaln(n / 2 - 1) - (n / 2 - 1) * np.log(half_squares))
    assert fit.converged and fit["a"].shape == (1, 30_000)


def test_quadratic_form_in_four_dimensions():
    centre, covariance = np.array([1, 100, -5, 3.0]), 0.9 + 0.1 * np.eye(4)
    precision = np.linalg.inv(covariance)
    model = sw.Model(
        lambda x: -(x - centre) @ precision @ (x - centre) / 2, x=sw.Real(4, labels=list("abcd"))
    )
    fit = sw.sample_exact(model, 50_000, rng=1)
    offsets = fit["x"][0] - centre
    assert_follows(np.sum(offsets @ precision * offsets, axis=1), stats.chi2(4))
    assert_follows(offsets[:, 1], stats.norm())
    assert_evidence(fit, 2 * LOG_TAU + np.linalg.slogdet(covariance)[1] / 2)
    assert fit.labels["x"] == tuple("abcd")


def assert_matches_grid(kernel, first, second):
    """For a kernel of two reals that also takes a grid of them, and has no mass beyond this one."""
    fit = sw.sample_exact(sw.Model(kernel, a=sw.Real(), b=sw.Real()), 20_000, rng=1)
    with np.errstate(divide="ignore"):
        logs = kernel(first[:, None, None], second[None, :, None])
    steps = first[1] - first[0], second[1] - second[0]
    assert_evidence(fit, special.logsumexp(logs) + np.log(np.prod(steps)))
    shares = special.softmax(logs).sum(1).cumsum()
    assert stats.kstest(fit["a"][0], lambda a: np.interp(a, first + steps[0] / 2, shares)).pvalue > ALARM


@pytest.mark.parametrize("link", [special.expit, special.ndtr, lambda x: 1 / (1 + np.exp(-x))])
def test_bioassay_with_flat_priors(link):
    """Far out, only log(1 - p) = -inf ends the tails."""
    doses, deaths = np.array([-0.86, -0.3, -0.05, 0.73]), np.array([0, 1, 3, 5])

    def kernel(a, b):
        p = link(a + b * doses)
        return np.sum(special.xlogy(deaths, p) + special.xlogy(5 - deaths, 1 - p), axis=-1)

    assert_matches_grid(kernel, np.linspace(-6, 12, 400), np.linspace(-5, 80, 400))


def test_logistic_regression():
    generator = np.random.default_rng(1)
    x = generator.normal(1, 1, 40)
    y = generator.random(40) < special.expit(x)

    def kernel(a, b):
        return np.sum(y * (a + b * x) - np.logaddexp(0, a + b * x), axis=-1)

    assert_matches_grid(kernel, np.linspace(-5, 5, 200), np.linspace(-3, 8, 200))


def test_mixture_whose_labels_can_switch():
    y = np.random.default_rng(1).normal(np.repeat([-2, 2], [12, 18]))

    def kernel(a, b, w):
        mixture = w * np.exp(-((y - a) ** 2) / 2) + (1 - w) * np.exp(-((y - b) ** 2) / 2)
        return np.sum(np.log(mixture)) - (a * a + b * b) / 200

    fit = sw.sample_exact(sw.Model(kernel, a=sw.Real(), b=sw.Real(), w=sw.Interval(0, 1)), 10_000, rng=1)
    assert stats.binomtest(int((fit["a"] < fit["b"]).sum()), 10_000).pvalue > ALARM


@pytest.mark.parametrize("family", [stats.gamma, stats.invgamma])
def test_shape_and_scale_that_are_correlated_and_singular_at_zero(family):
    y = np.random.default_rng(1).gamma(3, 2, 40)

    def kernel(shape, scale):
        return np.sum(family.logpdf(y, shape, scale=scale) - (shape + scale) / 400, axis=-1)

    fit = sw.sample_exact(sw.Model(kernel, shape=sw.Positive(), scale=sw.Positive()), 20_000, rng=1)
    shapes, scales = np.arange(0.5, 9, 0.04), np.arange(0.4, 40, 0.04)
    logs = np.array([kernel(shape, scales[:, None]) for shape in shapes])
    assert_evidence(fit, special.logsumexp(logs) + 2 * np.log(0.04))
    shares = special.softmax(logs).sum(1).cumsum()
    assert stats.kstest(fit["shape"][0], lambda a: np.interp(a, shapes + 0.02, shares)).pvalue > ALARM


def test_funnel():
    model = sw.Model(lambda v, x: -v * v / 18 - v / 2 - x * x * np.exp(-v) / 2, v=sw.Real(), x=sw.Real())
    fit = sw.sample_exact(model, 50_000, rng=1)
    assert_follows(fit["v"], stats.norm(0, 3))
    assert_follows(fit["x"] * np.exp(-fit["v"] / 2), stats.norm())
    assert_evidence(fit, LOG_TAU + np.log(3))


def test_remote_narrow_mode():
    def kernel(x):
        return np.logaddexp(-np.sum(x**2) / 2, -np.sum((x - 50) ** 2) / 2e-4 - np.log(1e-4))

    draws = sw.RejectionSampler(kernel, sw.Real(2)).rvs(50_000, rng=1)
    assert stats.binomtest(int((draws[:, 0] > 25).sum()), 50_000).pvalue > ALARM


def test_poles_on_a_matrix():
    sampler = sw.RejectionSampler(lambda x: np.sum(-np.log(x) / 2 - x), sw.Positive((2, 1)))
    draws = sampler.rvs(30_000, rng=1)
    assert_follows(draws, stats.gamma(0.5))
    assert (
        draws.shape == (30_000, 2, 1)
        and sampler.log_normalizer[0] <= np.log(np.pi) <= sampler.log_normalizer[1]
    )


def test_integer_beside_a_real():
    model = sw.Model(
        lambda k, x: k * np.log(x) - special.gammaln(k + 1) - 2 * x, k=sw.Integer(0, np.inf), x=sw.Positive()
    )
    fit = sw.sample_exact(model, 50_000, rng=1)
    assert_follows(fit["x"], stats.expon())
    assert_evidence(fit, 0.0)
    counts = np.bincount(np.minimum(fit["k"].ravel(), 5))
    assert stats.chisquare(counts, 50_000 / np.array([2, 4, 8, 16, 32, 32])).pvalue > ALARM


@pytest.mark.parametrize("size", [2, 3])
def test_simplex(size):
    powers = np.arange(1.0, size + 1)
    fit = sw.sample_exact(sw.Model(lambda p: np.sum(powers * np.log(p)), p=sw.Simplex(size)), 30_000, rng=1)
    assert_follows(fit["p"][..., -1], stats.beta(size + 1, np.sum(powers[:-1] + 1)))
    assert_evidence(fit, special.gammaln(powers + 1).sum() - special.gammaln(np.sum(powers + 1)))


def test_ordered():
    fit = sw.sample_exact(sw.Model(lambda x: -np.sum(x), x=sw.Ordered(2, low=0)), 30_000, rng=1)
    assert_follows(fit["x"][..., 0], stats.expon(scale=0.5))
    assert_evidence(fit, -np.log(2))


def test_one_parameter():
    fit = sw.sample_exact(sw.Model(lambda rate: -rate, rate=sw.Positive()), 30_000, rng=1)
    assert_follows(fit["rate"], stats.expon())
    assert_evidence(fit, 0.0)


def test_refusals():
    with pytest.raises(sw.EnvelopeError, match=r"7 dimensions.*sw\.sample"):
        sw.sample_exact(sw.Model(lambda x: -np.sum(x * x), x=sw.Real(7)), 10)
    with pytest.raises(sw.ImproperError, match="y goes to -inf"):
        sw.sample_exact(sw.Model(lambda x, y: -x * x, x=sw.Real(), y=sw.Real()), 10)
    with pytest.raises(sw.SamplingError, match="improper"):
        sw.sample_exact(sw.Model(lambda x, y: -((x - y) ** 2), x=sw.Real(), y=sw.Real()), 10)
    with pytest.raises(sw.SamplingError, match="improper"):  # only along rays, and slowly
        sw.sample_exact(sw.Model(lambda x: -np.log1p(np.sum(x * x)), x=sw.Real(2)), 10)
    with pytest.raises(sw.ModelError, match=r"sw\.sample"):
        sw.sample_exact(sw.Model(lambda s: -np.trace(s), s=sw.Covariance(2)), 10)
    with pytest.raises(sw.ModelError, match="takes a Model"):
        sw.sample_exact(lambda x: -x * x, 10)
