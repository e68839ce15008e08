"""The user's own proposal. Each test's false-alarm rate is about 1e-5."""

import re

import numpy as np
import pytest
from scipy import stats

import sievewalk as sw

ALARM = 1e-5
LOGISTIC = stats.logistic(scale=0.627)


def normal(x):
    return -x * x / 2 - np.log(2 * np.pi) / 2


def opaque_normal(x):
    return normal(np.frombuffer(np.float64(x).tobytes())[0])


def test_given_bound_is_proved_and_sets_the_rate():
    sampler = sw.RejectionSampler(normal, proposal=LOGISTIC, M=1.1)
    assert stats.kstest(sampler.rvs(200_000, rng=1), stats.norm.cdf).pvalue > ALARM
    assert sampler.certified and sampler.acceptance_rate == pytest.approx(1 / 1.1, abs=0.003)


@pytest.mark.parametrize(
    "kernel, support, proposal, least",
    [
        (normal, sw.Real(), stats.laplace(), np.sqrt(2 * np.e / np.pi)),
        (normal, sw.Real(), stats.cauchy(), np.sqrt(2 * np.pi / np.e)),
        (lambda x: np.log(x) - x, sw.Positive(), stats.expon(scale=2), 4 / np.e),
        (stats.beta(2, 2).logpdf, sw.Interval(0, 1), stats.uniform(), 1.5),
        (stats.triang(0.25).logpdf, sw.Real(), stats.uniform(), 2.0),
        (stats.binom(4, 0.5).logpmf, sw.Integer(0, 4), stats.randint(0, 5), 30 / 16),
        (lambda x: -np.sum(x * x) / 2, sw.Real(2), stats.norm(0, 2), 8 * np.pi),
    ],
)
def test_least_bound_is_found_proved_and_not_undercut(kernel, support, proposal, least):
    found = sw.RejectionSampler(kernel, support, proposal=proposal)
    assert found.certified and least * (1 - 1e-12) <= found.M < least * 1.001
    assert sw.RejectionSampler(kernel, support, proposal=proposal, M=least).certified
    with pytest.raises(sw.EnvelopeError, match="above the envelope") as refusal:
        sw.RejectionSampler(kernel, support, proposal=proposal, M=least * (1 - 1e-7))
    assert float(re.search(r"needs M = ([\d.]+)", str(refusal.value))[1]) == pytest.approx(least, rel=2e-6)


def test_ratio_that_is_constant_out_to_infinity():
    sampler = sw.RejectionSampler(normal, sw.Interval(1, np.inf), proposal=stats.norm())
    assert 1 <= sampler.M < 1.001
    exactly = sw.RejectionSampler(normal, sw.Interval(1, np.inf), proposal=stats.norm(), M=1)
    assert stats.kstest(exactly.rvs(50_000, rng=1), stats.truncnorm(1, np.inf).cdf).pvalue > ALARM


@pytest.mark.parametrize(
    "kernel, proposal, bound, message",
    [
        (stats.cauchy.logpdf, stats.norm(), 1e6, "tails are too light"),
        (stats.cauchy.logpdf, stats.norm(), None, "tails are too light"),
        (stats.norm(0, 1.01).logpdf, stats.norm(), 1e3, "tails are too light"),
        (stats.norm(0, 1.01).logpdf, stats.norm(), None, "tails are too light"),
        (stats.t(2).logpdf, stats.t(3), None, "tails are too light"),
        (stats.gamma(0.5).logpdf, stats.expon(), None, "a pole"),
        (normal, stats.uniform(-50, 100), 100, "too small.* x = -50.05,"),
        (normal, stats.expon(), None, "support is too small"),
        (lambda x: np.logaddexp(normal(x), normal((x - 1.2345) / 1e-9)), LOGISTIC, 1.1, "x = 1.2345"),
        (stats.gamma(2).logpdf, stats.expon(), 100, "tails are too light"),
        (stats.norm.logpdf, stats.laplace(), np.sqrt(2 * np.e / np.pi) * (1 - 1e-8), "but has less"),
        (normal, LOGISTIC, 1e30, "far too large"),
    ],
)
def test_bad_envelope_is_refused_before_any_draw(kernel, proposal, bound, message):
    with pytest.raises(sw.EnvelopeError, match=message):
        sw.RejectionSampler(kernel, proposal=proposal, M=bound)


def test_proposal_whose_density_overflows_far_out_is_not_too_narrow():
    sampler = sw.RejectionSampler(stats.lognorm(1).logpdf, sw.Positive(), proposal=stats.halfcauchy())
    grid = np.geomspace(0.01, 100, 10_000)
    least = np.max(stats.lognorm(1).pdf(grid) / stats.halfcauchy.pdf(grid))
    assert sampler.certified and least <= sampler.M < 1.001 * least


def test_good_proposal_in_many_dimensions_is_not_called_hopeless():
    with pytest.raises(sw.EnvelopeError, match=r"No M could be proved.*Give a proposal and M"):
        sw.RejectionSampler(lambda x: -x @ x / 2, sw.Real(10), proposal=stats.norm(0, 1.2))


def test_tiny_kernel_takes_the_log_of_its_bound():
    sampler = sw.RejectionSampler(lambda x: normal(x) - 5000, proposal=LOGISTIC, log_M=np.log(1.1) - 5000)
    assert stats.kstest(sampler.rvs(20_000, rng=1), stats.norm.cdf).pvalue > ALARM


@pytest.mark.parametrize("dimension", [2, 7])
def test_ball_from_its_cube(dimension):
    sampler = sw.RejectionSampler(
        lambda x: np.where(np.sum(x**2) <= 1, 0.0, -np.inf),
        sw.Interval(-1, 1, dimension),
        proposal=stats.uniform(-1, 2),
    )
    radii = np.linalg.norm(sampler.rvs(20_000, rng=1), axis=1)
    assert (
        stats.kstest(radii**dimension, stats.uniform.cdf).pvalue > ALARM
        and pytest.approx(2**dimension) == sampler.M
    )


@pytest.mark.parametrize(
    "proposal",
    [stats.multivariate_normal([0, 0], 2), stats.multivariate_t([0, 0], df=3), stats.norm([0, 0], [1.5, 2])],
)
def test_proposal_of_vectors(proposal):
    draws = sw.RejectionSampler(lambda x: -np.sum(x * x) / 2, sw.Real(2), proposal=proposal, M=30).rvs(
        20_000, rng=1
    )
    assert stats.kstest(np.sum(draws**2, axis=1), stats.chi2(2).cdf).pvalue > ALARM


def test_simplex_from_a_dirichlet():
    sampler = sw.RejectionSampler(
        lambda p: np.log(p[0]), sw.Simplex(3), proposal=stats.dirichlet([1, 1, 1]), M=0.5
    )
    assert stats.kstest(sampler.rvs(20_000, rng=1)[:, 0], stats.beta(2, 2).cdf).pvalue > ALARM


@pytest.mark.parametrize(
    "kernel, proposal, size",
    [(opaque_normal, LOGISTIC, 5000), (normal, stats.crystalball(1, 3, scale=1.2), 5000)],
)
def test_what_cannot_be_traced_is_checked_candidate_by_candidate(kernel, proposal, size):
    with pytest.raises(sw.EnvelopeError, match="certify=False"):
        sw.RejectionSampler(kernel, proposal=proposal)
    with pytest.raises(sw.EnvelopeError, match="which needs M = 1"):
        sw.RejectionSampler(kernel, proposal=proposal, M=1.0).rvs(size, rng=1)
    for options in ({"M": 3}, {"certify": False}):
        sampler = sw.RejectionSampler(kernel, proposal=proposal, **options)
        assert stats.kstest(sampler.rvs(size, rng=1), stats.norm.cdf).pvalue > ALARM and not sampler.certified


def test_hopeless_rate_raises_while_drawing():
    sampler = sw.RejectionSampler(opaque_normal, proposal=LOGISTIC, M=1e30)
    with pytest.raises(sw.EnvelopeError, match="candidates were accepted"):
        sampler.rvs(1, rng=1)


def test_proposal_that_ends_where_the_support_does():
    assert sw.RejectionSampler(
        lambda x: np.log(x), sw.Interval(2, 5), proposal=stats.uniform(2, 3), M=15
    ).certified


@pytest.mark.parametrize(
    "proposal, message",
    [(stats.uniform(-3, 6), "support is too small"), (stats.norm(0, 0.7), "above the envelope")],
)
def test_untraceable_kernel_is_tried_where_candidates_do_not_go(proposal, message):
    with pytest.raises(sw.EnvelopeError, match=message):
        sw.RejectionSampler(opaque_normal, proposal=proposal, M=1e3)


def test_mass_that_rounds_to_a_bound_is_refused():
    with pytest.raises(sw.EnvelopeError, match="beyond double precision"):
        sw.RejectionSampler(
            stats.beta(0.1, 0.1).logpdf, sw.Interval(0, 1), proposal=stats.beta(0.1, 0.1), M=2
        )
