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
