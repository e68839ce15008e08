"""The estimators, against ArviZ, bayesm and closed forms."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from sievewalk.errors import ModelError
from sievewalk.results.diagnostics import least_ess
from sievewalk.results.efficiency import inefficiency, num_eff
from sievewalk.results.mixing import measure_mixing


@pytest.mark.filterwarnings("ignore::RuntimeWarning:arviz_stats")
@pytest.mark.parametrize("shape", [(2, 10), (3, 11), (4, 13), (16, 101), (4, 1000)])
@pytest.mark.parametrize("rho", [-0.9, 0, 0.6, 0.99])
def test_diagnostics_equal_arviz(autoregression, shape, rho):
    x = autoregression(rho, *shape)
    offsets = np.arange(shape[0])[:, None]
    series = np.array([x, np.exp(3 * x), np.round(2 * x), x + offsets, x * (1 + offsets)])
    bulk, tail, r_hat = measure_mixing(series)
    assert bulk == pytest.approx(array_stats.ess(series), rel=1e-9)
    assert tail == pytest.approx(array_stats.ess(series, method="tail", prob=(0.05, 0.95)), rel=1e-9)
    assert r_hat == pytest.approx(array_stats.rhat(series), rel=1e-9)


@pytest.mark.parametrize("shape", [(16, 500), (1, 5000), (4, 2003)])
@pytest.mark.parametrize("rho", [-0.3, 0, 0.9])
def test_cheap_ess_is_nearly_unbiased(autoregression, shape, rho):
    ratio = least_ess(autoregression(rho, *shape, 40)) / (np.prod(shape) * (1 - rho) / (1 + rho))
    assert ratio.mean() == pytest.approx(1, abs=0.1) and ratio.std() < 0.2


def test_cheap_ess_of_awkward_entries(rng):
    x = rng.normal(size=(8, 400))
    apart, infinite = x + 3 * np.arange(8)[:, None], np.where(x > 3, np.inf, x)
    sizes = least_ess(np.stack([x, 1e-12 * x, 1e9 + x, apart, 0 * x + 0.1, infinite], axis=2))
    assert sizes[1:3] == pytest.approx([sizes[0]] * 2, rel=1e-4)
    assert sizes[3] < 20 and sizes[4] == sizes[5] == 0
    assert least_ess(x[:, :7, None]) == 0
    assert least_ess(rng.poisson(3, (8, 400, 1))) == pytest.approx(3200, rel=0.4)


@pytest.mark.parametrize(
    "n, m, f, stderr",
    [(72, 11, 3.99490741006, 0.21651432671), (15000, 173, 0.52594719206, 0.00591171406824)],
)
@pytest.mark.parametrize("unit", [1, 1e-200])
def test_num_eff_equals_bayesm(n, m, f, stderr, unit):
    t = np.arange(1.0, n + 1)
    result = num_eff(unit * (np.sin(t / 7) + np.cos(t * t / 3)))
    assert (result.m, result.f, result.stderr / unit) == pytest.approx((m, f, stderr), rel=1e-8)


@pytest.mark.parametrize("length, m", [(2, 2), (3, 2), (300, 24)])
def test_inefficiency_equals_the_plain_sum(autoregression, length, m):
    draws = autoregression(0.7, 2, length, 3)
    expected = np.ones((2, 3))
    x = draws - draws.mean(axis=1, keepdims=True)
    for lag in range(1, m + 1):
        expected += 2 * (1 - lag / (m + 1)) * np.sum(x[:, lag:] * x[:, :-lag], axis=1) / np.sum(x * x, axis=1)
    assert inefficiency(draws) == pytest.approx(expected)


def test_a_constant_series_has_no_efficiency():
    assert num_eff([0.1] * 50) == (np.inf, np.inf, 10)


@pytest.mark.parametrize(
    "x, cause",
    [
        ([1.0], "at least 2"),
        ([], "at least 2"),
        ([[1, 2]], "one series"),
        ([1, np.nan], "finite"),
        ("a", "numbers"),
    ],
)
def test_num_eff_refuses(x, cause):
    with pytest.raises(ModelError, match=cause):
        num_eff(x)
