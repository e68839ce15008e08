"""Functions that use scipy.stats mean the same when traced."""

import numpy as np
import pytest
import scipy.stats
from scipy import stats
from scipy.stats import gamma

from sievewalk.distributions import from_scipy
from sievewalk.graph import ops, variable
from sievewalk.graph.values import evaluate
from sievewalk.trace import UntraceableError, record
from sievewalk.trace.statistics import stand_in
from sievewalk.trace.traced import Traced

ROWS = np.random.default_rng(0).normal(size=(5, 3))
SHARES = np.random.default_rng(0).dirichlet([2, 3, 4], 5)
SPREAD = np.array([[2.0, 0.6, -0.4], [0.6, 1.0, 0.2], [-0.4, 0.2, 1.5]])
PRIOR, NEW_STYLE = stats.cauchy(0, 2.5), stats.Normal(mu=1, sigma=2)
JOINT, KERNEL_ESTIMATE = stats.multivariate_normal(ROWS[0], SPREAD), stats.gaussian_kde(ROWS[:, 0])


def catches_scipys_error(v):
    try:
        return stats.multivariate_normal.logpdf(ROWS[0], cov=SPREAD - v[2] * np.eye(3))
    except ValueError:
        return -1e10


SAME = [
    stats.norm.logpdf,
    PRIOR.logsf,
    NEW_STYLE.logpdf,
    catches_scipys_error,
    lambda v: PRIOR.pdf(v) + NEW_STYLE.ccdf(v) + JOINT.logpdf(v),
    lambda v: scipy.stats.t.logcdf(x=ROWS, df=v[0], scale=v[1]),
    lambda v: gamma(v[0], scale=v[1]).logpdf([0.5, 2, -1]) + gamma.mean(3) + stats.beta(2, 3).std(),
    lambda v: stats.norm.ppf(v / 3, loc=PRIOR.median()) + stats.zipf.logpmf(3, 2) + KERNEL_ESTIMATE(0.3),
    lambda v: stats.poisson.pmf(k=[0, 2, 5], mu=v) + stats.binom(4, v[0]).sf(2) + stats.skew(ROWS[0]),
    lambda v: stats.bernoulli.logpmf(ROWS > 0, v / 3) + stats.binom.logpmf(ROWS[0] > 0, 1, v / 3),
    lambda v: stats.multivariate_normal.logpdf(ROWS, v, SPREAD * v[0]),
    lambda v: stats.multivariate_normal.logpdf(ROWS[:1], mean=v, cov=v[0]),
    lambda v: stats.multivariate_normal(np.zeros(3), v).pdf(ROWS),
    lambda v: stats.multivariate_normal(None, SPREAD).logpdf(v),
    lambda v: stats.multivariate_normal.logpdf(ROWS[:, 0], v[0], v[1]),
    lambda v: stats.multivariate_normal.logpdf(v[0]),
    lambda v: stats.multivariate_normal.logpdf(v[:2], [0, 0], [[1, v[0]], [v[0], 1]]),
    lambda v: stats.multivariate_t.logpdf(ROWS, v, SPREAD, df=v[1]),
    lambda v: stats.multivariate_t(shape=SPREAD, df=np.inf).logpdf(v),
    lambda v: stats.dirichlet.logpdf(SHARES.T, v),
    lambda v: stats.dirichlet.pdf(v[:2] / v.sum(), [1, 2, 0.5]),
    lambda v: stats.multinomial.logpmf([[1, 0, 4], [2, 2, 2], [-1, 3, 3]], 5, v / v.sum()),
    lambda v: stats.multinomial([5, 6], [v[0], 1 - v[0], 0]).logpmf([[1, 4, 0], [1, 4, 1]]),
    lambda v: stats.multinomial.logpmf([1, 4], 5, [v[1], 1 - v[1]]),
    lambda v: stats.wishart.logpdf(SPREAD + np.diag(v), 3 + v[0], SPREAD * v[1]),
    lambda v: stats.wishart.logpdf(v, 3, 2.0) + stats.invwishart.logpdf(v, 3, v[0]),
    lambda v: stats.invwishart(4 + v[0], v).logpdf(SPREAD * v[1]),
    lambda v: stats.invwishart.logpdf(np.dstack([SPREAD, np.eye(3)]), 5, SPREAD * v[0]),
]


@pytest.mark.parametrize("function", SAME)
def test_meaning_is_kept(function):
    unknown, values = variable((3,)), np.array([0.4, 1.3, 2.2])
    (found,) = evaluate([record(function, unknown)], {unknown: values})
    np.testing.assert_allclose(found, function(values), rtol=1e-11, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda v: stats.multivariate_normal.logpdf(ROWS[0], cov=SPREAD - v * np.eye(3)),
        lambda v: stats.multivariate_t.logpdf(ROWS[0], ROWS[1], df=-v),
        lambda v: stats.dirichlet.logpdf([v, 1 - v], [1, 1]),
        lambda v: stats.dirichlet.logpdf([0.5, 0.5], [1, -v]),
        lambda v: stats.wishart.logpdf(SPREAD, v / 2, SPREAD),
        lambda v: stats.invwishart.logpdf(SPREAD - v * np.eye(3), 5, SPREAD),
    ],
)
def test_nan_where_scipy_raises(function):
    with pytest.raises(ValueError, match=r"\w"):
        function(3.0)
    unknown = variable()
    assert evaluate([ops.isnan(record(function, unknown))], {unknown: 3.0})[0]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda v: stats.levy_stable.logpdf(v, 1.5, 0), "scipy.stats.levy_stable.logpdf cannot"),
        (lambda v: stats.skewnorm(v).cdf(1), "scipy.stats.skewnorm.cdf cannot"),
        (lambda v: stats.gamma(v).entropy(), "scipy.stats.gamma.entropy cannot"),
        (lambda v: stats.multivariate_normal(v).mean + 1, "multivariate_normal.mean cannot"),
        (lambda v: stats.multivariate_normal.logpdf(v, allow_singular=True), "allow_singular"),
        (lambda v: KERNEL_ESTIMATE.integrate_box_1d(0, v), "gaussian_kde.integrate_box_1d cannot"),
        (lambda v: stats.norm.logpmf(v), "logpmf"),
    ],
)
def test_the_rest_is_refused_by_name(function, cause):
    with pytest.raises(UntraceableError, match=f"test_statistics.py, line .*{cause}"):
        record(function, variable())


def test_a_frozen_stand_in_serves_as_a_proposal():
    mean = variable()
    proposal = from_scipy(stand_in(stats).t(3, Traced(mean), scale=2))
    assert evaluate([proposal.log_density(0.3)], {mean: 1})[0] == pytest.approx(stats.t.logpdf(0.3, 3, 1, 2))
    assert from_scipy(stand_in(stats).zipf(Traced(mean))) is None
    assert from_scipy(stand_in(stats).hypergeom(9, 4, Traced(mean))) is None


def test_a_hidden_random_draw_is_never_frozen_into_the_graph():
    with pytest.raises(UntraceableError) as caught:
        record(lambda v: v + PRIOR.rvs(), variable())
    assert not caught.value.repeatable
