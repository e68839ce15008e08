import numpy as np
import pytest
from scipy.signal import lfilter

from sievewalk.results.fit import Fit


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def autoregression(rng):
    """Stationary AR(1) draws of unit variance, worth (1 - rho) / (1 + rho) of an independent draw each."""

    def draw(rho, *shape):
        shocks = rng.normal(size=shape)
        shocks[:, 1:] *= np.sqrt(1 - rho**2)
        return lfilter([1], [1, -rho], shocks, axis=1)

    return draw


@pytest.fixture
def fit(rng):
    return Fit(
        {
            "sigma": rng.gamma(3, size=(4, 300)),
            "beta": rng.normal([1, -2], size=(4, 300, 2)),
            "count": rng.poisson(2.5, size=(4, 300)),
        },
        labels={"beta": ["<script>x</script>", "$a^$"]},
        plan=["RandomWalk(sigma, beta)", "Gibbs(<count>)"],
        acceptance={"RandomWalk(sigma, beta)": 0.25},
        details={"seed": 2**100, "thin": 2},
    )
