"""Each factor of a target knows where it came from, and the hierarchy takes its priors from that."""

import numpy as np
import pytest
from scipy import special, stats

import sievewalk as sw
from sievewalk.graph.values import evaluate
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.target import Target, smooth_part

RNG = np.random.default_rng(0)
GROUP, Y, COUNTS = np.arange(120) % 12, RNG.normal(size=120), RNG.poisson(3, 120)
SUPPORTS = {"mu": sw.Real(), "tau": sw.Positive(), "theta": sw.Real(12)}
LIKELIHOODS = {
    "norm": lambda theta, tau: stats.norm.logpdf(Y, theta[GROUP], tau).sum(),
    "t": lambda theta, tau: np.sum(np.log(stats.t(4, theta[GROUP], tau).pdf(Y))),
    "poisson": lambda theta, tau: stats.poisson.logpmf(COUNTS, np.exp(theta[GROUP])).sum(),
    "bernoulli": lambda theta, tau: stats.bernoulli.logpmf(COUNTS % 2, special.expit(theta[GROUP])).sum(),
    "laplace": lambda theta, tau: sum(stats.laplace.logpdf(Y[at], theta[at], tau) for at in range(12)),
}


def target_of(likelihood):
    def kernel(mu, tau, theta):
        return likelihood(theta, tau) + stats.norm.logpdf(theta, mu, tau).sum() - 3 * np.log(tau) - mu**2

    return Target(sw.Model(kernel, **SUPPORTS).snapshot())


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_factors_of_each_origin_add_up_to_what_was_written(name):
    target = target_of(LIKELIHOODS[name])
    given = target.given(np.random.default_rng(1).normal(size=target.size))
    mu, log_tau, theta = given.values()
    expected = {
        "observed": LIKELIHOODS[name](theta, np.exp(log_tau)),
        "prior": stats.norm.logpdf(theta, mu, np.exp(log_tau)).sum(),
        "formula": -3 * log_tau - mu**2,
        "jacobian": log_tau,
    }
    for kind, value in expected.items():
        part = smooth_part(each for each in target.factors if each.origin.kind == kind)
        assert evaluate([part], given)[0] == pytest.approx(value), kind
    (observed,) = {each.origin for each in target.factors if each.origin.kind == "observed"}
    assert observed.distribution == f"scipy.stats.{name}"
    assert observed.line.startswith(f"test_origins.py, line {LIKELIHOODS[name].__code__.co_firstlineno},")


@pytest.mark.parametrize(
    "likelihood, kind",
    [
        (lambda theta, tau: stats.t.logpdf(Y - theta[GROUP], 4).sum(), "mixed"),
        (lambda theta, tau: np.log(stats.t.pdf(Y, 4, theta[GROUP]) + stats.t.pdf(Y, 3)).sum(), "formula"),
    ],
)
def test_residuals_and_mixtures_are_not_taken_for_data_or_priors(likelihood, kind):
    rows = [each for each in target_of(likelihood).factors if each.entries.size == len(Y)]
    assert {each.origin.kind for each in rows} - {"constraint"} == {kind}


def test_one_observation_a_group_is_not_taken_for_its_prior():
    def kernel(mu, tau, theta, sigma):
        return stats.norm.logpdf(theta, mu, tau).sum() + stats.t.logpdf(Y[:12], 4, theta, sigma).sum()

    target = Target(sw.Model(kernel, **SUPPORTS, sigma=sw.Positive()).snapshot())
    everything = np.arange(target.size)
    (block,) = Hierarchy(target, everything).non_centred(np.zeros(target.size), everything)
    scales = target.names_of(block.numbers)
    assert "tau" in scales and "sigma" not in scales
