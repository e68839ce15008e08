import numpy as np
import pytest
from scipy import special, stats

import sievewalk as sw

Y = np.random.default_rng(1).normal(np.repeat([-2, 2], 25))


def mixture(means):
    return np.sum(np.logaddexp(-((Y - means[0]) ** 2) / 2, -((Y - means[1]) ** 2) / 2))


@pytest.mark.parametrize(
    ("kernel", "support"),
    [
        (lambda x: np.logaddexp(-(x**2) / 2, -20), sw.Real()),
        (lambda x: np.logaddexp(-(x**2) / 2, -150), sw.Real()),
        (lambda x: np.logaddexp(-(x**2) / 2, -40), sw.Interval(-1e40, 1e40)),
        (lambda x: np.logaddexp(-(x**2) / 2, np.where(x < 0, -40, -np.inf)), sw.Real()),
        (lambda x: mixture(x), sw.Real(2)),
    ],
    ids=["low", "very low", "vast bounds", "one side", "a mixture with flat priors"],
)
def test_a_plateau_that_no_chain_visits_is_refused(kernel, support):
    with pytest.raises(sw.ImproperError, match="levels off as x goes to"):
        sw.sample(sw.Model(kernel, x=support), rng=1)


@pytest.mark.parametrize(
    ("kernel", "support"),
    [
        (lambda x: stats.t.logpdf(x, 0.5), sw.Real()),
        (lambda x: np.logaddexp(-(x**2) / 2, -40), sw.Interval(-1e6, 1e6)),
        (lambda x: mixture(x) - x @ x / 2e6, sw.Real(2)),
        (lambda x: np.log(special.i0(x / 1e3)) - abs(x) / 1e3 - 3 * np.log1p(x**2), sw.Real()),
        (lambda x: -x * np.log(1 + 500 / x) * (x > 1e5) - 2 * np.log1p(x), sw.Positive()),
    ],
    ids=["heavy tails", "a light plateau", "a mixture with vague priors", "overflow", "rounding"],
)
def test_a_proper_density_is_not(kernel, support):
    assert sw.sample(sw.Model(kernel, x=support), rng=1).converged


GROUPS = np.random.default_rng(2).normal(0.7, 2, 12)


def hierarchy(log_prior):
    def kernel(theta, mu, tau):
        return (
            stats.norm.logpdf(theta, mu, tau).sum() + stats.norm.logpdf(GROUPS, theta).sum() + log_prior(tau)
        )

    return sw.Model(kernel, theta=sw.Real(12), mu=sw.Real(), tau=sw.Positive())


@pytest.mark.parametrize("seed", range(4))
def test_a_flat_prior_on_the_log_of_a_hierarchical_scale_is_refused(seed):
    with pytest.raises(sw.ImproperError, match="as tau goes to 0"):
        sw.sample(hierarchy(lambda tau: -np.log(tau)), rng=seed)


def test_so_it_is_if_the_user_takes_the_log():
    kernel = hierarchy(lambda tau: 0.0).log_kernel
    model = sw.Model(
        lambda theta, mu, log_tau: kernel(theta, mu, np.exp(log_tau)),
        theta=sw.Real(12),
        mu=sw.Real(),
        log_tau=sw.Real(),
    )
    with pytest.raises(sw.ImproperError, match="as log_tau goes to -inf"):
        sw.sample(model, rng=1)


@pytest.mark.parametrize(
    "log_prior",
    [
        lambda tau: 0.0,
        stats.gamma(3).logpdf,
        lambda tau: stats.invgamma.logpdf(tau**2, 1e-3, scale=1e-3) + np.log(tau),
    ],
    ids=["flat", "gamma", "vague inverse gamma"],
)
def test_proper_priors_on_it_are_not(log_prior):
    assert sw.sample(hierarchy(log_prior), rng=1).converged


def test_a_flat_prior_on_degrees_of_freedom_is_refused():
    y = np.random.default_rng(3).standard_t(3, 300)
    with pytest.raises(sw.ImproperError, match="nu"):
        sw.sample(sw.Model(lambda nu: stats.t.logpdf(y, nu).sum(), nu=sw.Positive()), rng=1)


def collinear(prior_sd):
    rng = np.random.default_rng(4)
    X = np.column_stack([np.ones(90), np.eye(3)[np.arange(90) % 3]])
    y = 1.0 * (rng.uniform(size=90) < 0.6)
    return sw.Model(
        lambda b: y @ X @ b - np.logaddexp(0, X @ b).sum() - b @ b / prior_sd**2 / 2, b=sw.Real(4)
    )


def test_collinear_terms_need_a_prior_however_vague():
    with pytest.raises(sw.ImproperError, match="level along a line in b"):
        sw.sample(collinear(np.inf), rng=1)
    # Only the prior bounds the line (1, -1, -1, -1) / 2. The sd of 4,000 effective draws errs by 1.1%.
    assert sw.sample(collinear(1e4), rng=1)["b"][..., 0].std() == pytest.approx(1e4 / 2, rel=0.07)


def test_a_clipped_likelihood_is_taken_as_it_is_meant():
    y = np.random.default_rng(5).normal(size=200)
    model = sw.Model(lambda mu: np.sum(np.log(np.maximum(stats.norm.pdf(y, mu), 1e-12))), mu=sw.Real())
    assert abs(sw.sample(model, rng=1)["mu"].mean() - y.mean()) < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_ordering_the_means_of_a_mixture_does_not_make_flat_priors_proper(seed):
    with pytest.raises(sw.ImproperError, match="x has"):
        sw.sample(sw.Model(lambda x: mixture(x), x=sw.Ordered(2)), rng=seed)
