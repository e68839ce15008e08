"""Metrics against the covariances of normals."""

import numpy as np
import pytest

from sievewalk.numerics.metric import Metric, fisher_metric, principal_axis

DEAR = 1e12  # the work of a gradient, at which every useful direction is worth its cost


def covariance_of(metric):
    low_rank = metric.directions.mT @ ((metric.variances - 1)[..., None] * metric.directions)
    return metric.scales[..., None] * (np.eye(metric.scales.shape[1]) + low_rank) * metric.scales[:, None]


def random_factor(rng, units, width):
    """Of covariances that are both strongly correlated and badly scaled."""
    axes = np.linalg.qr(rng.normal(size=(units, width, width)))[0] * np.geomspace(0.03, 30, width)
    return 10 ** rng.uniform(-4, 4, (units, width, 1)) * np.linalg.cholesky(axes @ axes.mT)


def draws_and_scores(factor, white):
    draws = (factor @ white[..., None])[..., 0]
    return 7 * factor[..., 0] + draws, -(np.linalg.inv(factor).mT @ white[..., None])[..., 0]


def ratios(metric, factor):
    """Of the metric's variances to the true ones, along the axes where they differ most."""
    inverse = np.linalg.inv(factor)
    return np.linalg.eigvalsh(inverse @ covariance_of(metric) @ inverse.mT)


@pytest.mark.parametrize("seed", range(5))
def test_independent_normals_are_fitted_exactly_from_chains_that_have_not_mixed(seed):
    rng = np.random.default_rng(seed)
    sds = 10 ** rng.uniform(-6, 6, (3, 20))
    white = 2 + rng.uniform(0.01, 5, sds.shape) * rng.normal(size=(40, *sds.shape))
    metric = fisher_metric(Metric.diagonal(np.ones_like(sds)), white * sds, -white / sds, DEAR, 0)
    assert metric.directions.shape[1] == 0
    np.testing.assert_allclose(metric.scales, sds, rtol=1e-9)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("units", "width"), [(1, 2), (1, 12), (4, 6)])
def test_correlated_normals_are_fitted_from_chains_that_have_not_mixed(units, width, seed):
    """Exactly, along each direction that is kept. Those within the noise of the diagonal are dropped."""
    rng = np.random.default_rng(seed)
    factor = random_factor(rng, units, width)
    white = rng.uniform(0.3, 2, (units, width)) * rng.normal(size=(1000, units, width))
    metric = fisher_metric(
        Metric.diagonal(np.ones((units, width))), *draws_and_scores(factor, white), DEAR, 1e12
    )
    found = abs(np.log(ratios(metric, factor)))
    assert found.max() < 0.5
    assert np.all(np.sum(found < 1e-3, axis=1) >= np.sum(metric.variances != 1, axis=1))


@pytest.mark.parametrize("seed", range(5))
def test_a_metric_from_a_factor_whitens_its_normal(seed):
    rng = np.random.default_rng(seed)
    factor = random_factor(rng, 2, 6)
    metric = Metric.from_factor(factor, DEAR)
    assert abs(np.log(ratios(metric, factor))).max() < 0.5
    draws, scores = rng.normal(size=(2, 9, 2, 6))
    for white, vectors, matrix in [
        (metric.whiten(draws), draws, np.linalg.inv(covariance_of(metric))),
        (metric.whiten_scores(scores), scores, covariance_of(metric)),
    ]:
        assert (white**2).sum(axis=2) == pytest.approx(np.einsum("dui,uij,duj->ud", vectors, matrix, vectors))


@pytest.mark.parametrize("seed", range(5))
def test_fewer_draws_than_coordinates_find_one_long_axis(seed):
    rng = np.random.default_rng(seed)
    factor = np.linalg.cholesky(np.eye(300) + 30)[None]
    given = draws_and_scores(factor, rng.normal(size=(200, 1, 300)))
    old = Metric.diagonal(np.ones((1, 300)))
    assert np.ptp(np.log(ratios(fisher_metric(old, *given, DEAR, 1e12), factor))) < np.log(9001) / 2
    axis, spread, _ = principal_axis(old, *given)
    assert abs(axis.sum()) / np.sqrt(300) > 0.99
    assert spread == pytest.approx(np.sqrt(9001), rel=0.4)  # over five standard errors


@pytest.mark.parametrize("spoil", [lambda x: x[:5], np.zeros_like, lambda x: x * np.nan])
def test_useless_draws_leave_the_metric_as_it_was(spoil):
    old, draws = Metric.diagonal(np.ones((1, 3))), spoil(np.random.default_rng(1).normal(size=(100, 1, 3)))
    assert fisher_metric(old, draws, -draws, DEAR, 0) is old
