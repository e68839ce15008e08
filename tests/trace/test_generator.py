"""A traced draw has the law, shape and type that NumPy's generator gives. See `drawing.FALSE_ALARM`."""

import numpy as np
import pytest
from drawing import FALSE_ALARM, run
from scipy import stats

from sievewalk.graph import variable
from sievewalk.graph.random import Stream
from sievewalk.trace import UntraceableError, record
from sievewalk.trace.generator import FAILED

SPREAD = np.array([[2.0, 0.6], [0.6, 1.0]])
PRIOR = stats.gamma(3, scale=2)
DRAWS = [
    lambda rng, size: rng.random(size),
    lambda rng, size: rng.uniform(-1, 3, size),
    lambda rng, size: rng.standard_normal(size),
    lambda rng, size: rng.normal(1, 2, size),
    lambda rng, size: rng.lognormal(1, 2, size),
    lambda rng, size: rng.laplace(1, 2, size),
    lambda rng, size: rng.logistic(1, 2, size),
    lambda rng, size: rng.gumbel(1, 2, size),
    lambda rng, size: rng.standard_cauchy(size),
    lambda rng, size: rng.standard_t(2, size),
    lambda rng, size: rng.exponential(3, size) - rng.standard_exponential(size),
    lambda rng, size: rng.gamma(0.5, scale=3, size=size) - rng.standard_gamma(2, size) + rng.gamma(0),
    lambda rng, size: rng.chisquare(3, size),
    lambda rng, size: rng.beta(2, 5, size),
    lambda rng, size: rng.wald(2, 5, size),
    lambda rng, size: rng.vonmises(3, 2, size),
    lambda rng, size: rng.binomial(50, 0.3, size),
    lambda rng, size: rng.poisson(4, size),
    lambda rng, size: rng.geometric(0.3, size),
    lambda rng, size: rng.negative_binomial(2.5, 0.3, size),
    lambda rng, size: rng.integers(4, size=size) + rng.integers(-1, 1, size, endpoint=True),
    lambda rng, size: rng.choice(3, size, p=[0.2, 0.1, 0.7]),
    lambda rng, size: rng.choice([-1, 1], size),
    lambda rng, size: rng.choice(SPREAD, size, p=[0.2, 0.8]),
    lambda rng, size: rng.multinomial(7, [0.2, 0.3, 0.5], size),
    lambda rng, size: rng.dirichlet([1, 0, 3], size),
    lambda rng, size: rng.multivariate_normal([1, 2], SPREAD, size),
    lambda rng, size: rng.multivariate_normal([1, 2, 0], np.ones((3, 3)), size),
    lambda rng, size: stats.invgamma.rvs(3, scale=2, size=size, random_state=rng),
    lambda rng, size: stats.truncnorm.rvs(0, np.inf, 1, 2, size, random_state=rng),
    lambda rng, size: PRIOR.rvs(size, rng),
    lambda rng, size: stats.bernoulli(0.3).rvs(size=size, random_state=rng),
    lambda rng, size: stats.multivariate_normal.rvs([1, 2], SPREAD, size or 1, rng),
    lambda rng, size: stats.multivariate_t([1, 2], SPREAD, 3).rvs(size or 1, rng),
    lambda rng, size: stats.dirichlet.rvs([1, 2], size=size or 1, random_state=rng),
    lambda rng, size: stats.multinomial.rvs(7, [0.5, 0.5], size=size, random_state=rng),
    lambda rng, size: stats.invwishart.rvs(df=4, scale=SPREAD, size=size or 1, random_state=rng),
    lambda rng, size: stats.wishart(4, 2.0).rvs(size or 1, rng),
]


def any_stream():
    return Stream([variable((), int) for _ in range(4)])


@pytest.mark.parametrize("draw", DRAWS)
def test_law_shape_and_type_are_numpys(draw):
    rng = np.random.default_rng(1)
    for size in (None, (2, 3)):
        node, wanted = record(draw, any_stream(), size), np.asarray(draw(rng, size))
        assert (node.shape, np.dtype(node.dtype)) == (wanted.shape, wanted.dtype)
    found, wanted = run(lambda stream: record(draw, stream, 200)).reshape(12_800, -1), draw(rng, 12_800)
    weights = np.arange(1, found.shape[1] + 1)
    test = stats.ks_2samp(found @ weights, wanted.reshape(found.shape) @ weights, method="asymp")
    assert test.pvalue > FALSE_ALARM


def test_array_parameters_get_a_draw_each():
    drawn = run(lambda stream: record(lambda rng: rng.normal(np.zeros(3)) + rng.gamma(2, np.ones(3)), stream))
    assert len(np.unique(drawn)) == drawn.size == 64 * 3


def test_invalid_parameters_are_marked():
    def floats(rng):
        return np.array([rng.normal(0, -1), rng.uniform(1, 0), rng.choice([1.0, 2.0], p=[0.5, 0.6])])

    def integers(rng):
        return np.array([rng.poisson(-1), rng.integers(0), rng.choice(2, p=[-0.5, 1.5])])

    assert np.isnan(run(lambda stream: record(floats, stream))).all()
    assert (run(lambda stream: record(integers, stream)) == FAILED).all()


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda rng: rng.permutation(3), "Generator.permutation"),
        (lambda rng: rng.choice(5, 2, replace=False), "without replacement"),
        (lambda rng: rng.normal([1, 2], size=3), "broadcast"),
        (lambda rng: rng.integers(2**60), "beyond"),
        (lambda rng: stats.zipf.rvs(2, random_state=rng), "zipf.rvs"),
    ],
)
def test_the_rest_is_refused_by_name(draw, cause):
    with pytest.raises(UntraceableError, match=cause):
        record(draw, any_stream())
