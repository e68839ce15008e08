"""Each draw is reduced to numbers whose laws are known, and each density is compared with SciPy's."""

import numpy as np
import pytest
from drawing import assert_follows, run
from scipy import stats

from sievewalk.distributions import from_scipy
from sievewalk.graph import variable
from sievewalk.graph.values import evaluate

MEAN, WEIGHTS = np.array([1.0, -2.0, 0.5]), np.array([1.0, -1.5, 2.0])
SPREAD = np.array([[2.0, 0.6, -0.4], [0.6, 1.0, 0.2], [-0.4, 0.2, 1.5]])
VARIANCE = WEIGHTS @ SPREAD @ WEIGHTS
FROZEN = {
    "normal": stats.multivariate_normal(MEAN, SPREAD),
    "t": stats.multivariate_t(MEAN, SPREAD, 3.5),
    "matrix": stats.matrix_normal(np.outer(MEAN, [1, 2]), SPREAD, [[1, 0.5], [0.5, 3]]),
    "dirichlet": stats.dirichlet([0.5, 2.0, 3.0]),
    "multinomial": stats.multinomial(60, [0.25, 0.0, 0.625, 0.125]),
    "wishart": stats.wishart(3.5, SPREAD),
    "invwishart": stats.invwishart(4.5, SPREAD),
}
REDUCTIONS = {
    "normal": [(lambda x: x @ WEIGHTS, stats.norm(MEAN @ WEIGHTS, VARIANCE**0.5))],
    "t": [
        (lambda x: x @ WEIGHTS, stats.t(3.5, MEAN @ WEIGHTS, VARIANCE**0.5)),
        (lambda x: ((x - MEAN) @ np.linalg.inv(SPREAD) * (x - MEAN)).sum(1) / 3, stats.f(3, 3.5)),
    ],
    "matrix": [(lambda x: x.sum(2) @ WEIGHTS, stats.norm(3 * MEAN @ WEIGHTS, (5 * VARIANCE) ** 0.5))],
    "dirichlet": [
        (lambda x: x[:, 0], stats.beta(0.5, 5)),
        (lambda x: x[:, 1] / (1 - x[:, 0]), stats.beta(2, 3)),
    ],
    "multinomial": [
        (lambda x: x[:, 0] + x[:, 3], stats.binom(60, 0.375)),
        (lambda x: x[:, 1] + x[:, 2], stats.binom(60, 0.625)),
        (lambda x: x[:, 3], stats.binom(60, 0.125)),
    ],
    "wishart": [
        (lambda x: x @ WEIGHTS @ WEIGHTS, stats.chi2(3.5, scale=VARIANCE)),
        (lambda x: 1 / np.linalg.inv(x)[:, 0, 0], stats.chi2(1.5, scale=1 / np.linalg.inv(SPREAD)[0, 0])),
    ],
    "invwishart": [
        (lambda x: x @ WEIGHTS @ WEIGHTS, stats.invgamma(1.25, scale=VARIANCE / 2)),
        (lambda x: np.linalg.inv(x)[:, 0, 0], stats.chi2(4.5, scale=np.linalg.inv(SPREAD)[0, 0])),
    ],
}


@pytest.mark.parametrize("name", FROZEN)
def test_draws_and_their_densities(name):
    frozen, ours = FROZEN[name], from_scipy(FROZEN[name])
    drawn = run(lambda stream: ours.draw(stream, (400,))).reshape(-1, *ours.event_shape)
    for reduce, law in REDUCTIONS[name]:
        assert_follows(reduce(drawn), law)
    points = variable(drawn[:5].shape)
    wanted = [(frozen.logpmf if ours.discrete else frozen.logpdf)(each) for each in drawn[:5]]
    np.testing.assert_allclose(
        evaluate([ours.log_density(points)], {points: drawn[:5]})[0], wanted, rtol=1e-9
    )
