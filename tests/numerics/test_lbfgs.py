"""Climbs to peaks that are known."""

import numpy as np
import pytest
from scipy import optimize

from sievewalk.numerics.lbfgs import climb


def climbed(objective, starts, widths=1.0, reach=np.inf):
    """Every climb must also go only uphill, and report the heights of its own points."""
    paths = climb(objective, starts, np.asarray(widths), np.full(starts.shape[1], reach))
    assert np.array_equal(paths.points[0], starts)
    assert np.all(paths.heights[1:] >= paths.heights[:-1])
    for points, heights in zip(paths.points, paths.heights, strict=True):
        assert heights == pytest.approx(objective(points, None)[0])
    return paths


def finished(objective, starts, widths=1.0):
    """One climb has few iterations, and says if they ran out. Then a second one must do."""
    paths = climbed(objective, starts, widths)
    paths = paths if paths.converged.all() else climbed(objective, paths.points[-1], widths)
    assert paths.converged.all()
    return paths


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("count", "size"), [(1, 1), (40, 5), (3, 60)])
def test_a_badly_scaled_normal_from_rough_widths(count, size, seed):
    rng = np.random.default_rng(seed)
    sds, axes = 10 ** rng.uniform(-5, 5, size), np.linalg.qr(rng.normal(size=(size, size)))[0]
    centre, precision = 100 * sds * rng.normal(size=size), axes * 10 ** rng.uniform(-0.7, 0.7, size) @ axes.T

    def objective(points, _):
        white = (points - centre) / sds
        return -np.sum(white @ precision * white, axis=1) / 2, -white @ precision / sds

    paths = finished(objective, sds * rng.normal(size=(count, size)), sds * 3 ** rng.uniform(-1, 1, size))
    assert paths.heights[-1].min() > -1e-3


def test_a_curved_valley():
    starts = np.random.default_rng(1).uniform(-2, 2, (50, 2))
    paths = climbed(lambda x, _: (-optimize.rosen(x.T), -optimize.rosen_der(x.T).T), starts)
    assert np.median(abs(paths.points[-1] - 1)) < 0.01


def test_each_start_keeps_to_its_own_peak_within_a_short_reach():
    starts = np.random.default_rng(1).uniform(-30, 30, (100, 2))
    paths = climbed(lambda x, _: (np.cos(x).sum(axis=1), -np.sin(x)), starts, reach=0.5)
    assert abs(paths.points[1] - starts).max() <= 0.5 + 1e-12
    assert paths.points[-1] == pytest.approx(2 * np.pi * np.round(starts / (2 * np.pi)), abs=0.02)


@np.errstate(all="ignore")
def test_steps_back_from_where_the_density_is_undefined():
    def objective(x, _):
        return np.nan_to_num((3 * np.log(x) - 100 * x).sum(axis=1), nan=-np.inf), 3 / x - 100

    paths = finished(objective, np.random.default_rng(1).uniform(0.001, 2, (30, 2)))
    assert paths.points[-1] == pytest.approx(np.full((30, 2), 0.03), rel=0.02)


def test_a_slope_with_no_top_does_not_converge():
    assert not climbed(
        lambda x, _: (x.sum(axis=1), np.ones_like(x)), np.zeros((2, 1)), reach=10
    ).converged.any()
