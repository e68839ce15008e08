"""The fitted tail against SciPy's generalised Pareto distribution."""

import numpy as np
import pytest
from scipy import stats

from sievewalk.numerics.pareto import pareto_tail


@pytest.mark.parametrize("shape", [-0.3, 0.0, 0.3, 0.7, 1.5])
def test_perfect_quantiles_give_the_shape_and_a_rare_weight(shape):
    law = stats.genpareto(shape, 2, 5)
    weights = np.random.default_rng(1).permutation(law.ppf((np.arange(100_000) + 0.5) / 100_000))
    found, rare = pareto_tail(weights, 1e6)
    assert found == pytest.approx(shape, abs=0.02)
    assert rare == pytest.approx(law.isf(1e-6), rel=0.1)


@pytest.mark.parametrize("seed", range(10))
def test_random_weights_give_nearly_the_maximum_likelihood_shape_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    weights = stats.genpareto.rvs(rng.uniform(-0.2, 1.2), size=40_000, random_state=rng)
    cut, *tail = np.sort(weights)[-601:]
    excess = np.array(tail) - cut
    shape, rare = pareto_tail(weights, 1e5)
    # Its standard error is at least 0.03.
    assert shape == pytest.approx(stats.genpareto.fit(excess / np.median(excess), floc=0)[0], abs=0.02)
    assert pareto_tail(1e-100 * weights, 1e5) == pytest.approx((shape, 1e-100 * rare), rel=1e-6, abs=0)


def test_equal_weights_have_no_tail():
    assert pareto_tail(np.full(1000, 3.0), 1e6) == (0, 3)
