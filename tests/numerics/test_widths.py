"""Widths and Hessians of densities whose scales are known, from guesses that are far off."""

import numpy as np
import pytest

from sievewalk.numerics.widths import bracketed_widths, curvature, equilibrated_widths

SEEDS = pytest.mark.parametrize("seed", range(5))


def normal(centre, sds, matrix):
    def objective(points, _):
        white = (points - centre) / sds
        return -np.sum(white @ matrix * white, axis=1) / 2, -white @ matrix / sds

    return objective


@SEEDS
@pytest.mark.parametrize(
    "shape",
    [
        lambda z: -(z**2) / 2,
        lambda z: -abs(z),
        lambda z: -np.log1p(z**2),
        lambda z: np.where(abs(z) < 1, 0, -np.inf),
        lambda z: np.where(z >= 0, -z, -np.inf),
        lambda z: 1e10 - z**2 / 2,
    ],
    ids=["normal", "kink", "heavy", "flat top", "beside a wall", "large constant"],
)
def test_bracketing_at_any_scale(shape, seed):
    rng = np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-12, 12, 6)
    centre = 1000 * scales * rng.normal(size=6)
    widths = bracketed_widths(lambda x: shape((x - centre) / scales).sum(axis=1), centre[None], np.ones(6))
    assert abs(np.log(widths / scales)).max() < np.log(4)


@SEEDS
def test_equilibration_of_many_coordinates(seed):
    rng = np.random.default_rng(seed)
    sds, matrix = 10 ** rng.uniform(-6, 6, 200), np.eye(200) + 0.3 * (np.eye(200, k=1) + np.eye(200, k=-1))
    widths = equilibrated_widths(
        normal(0, sds, np.eye(200)), sds * rng.normal(size=(3, 200)), np.ones(200), rng
    )
    np.testing.assert_allclose(widths / sds, 1, rtol=1e-6)
    widths = equilibrated_widths(normal(0, sds, matrix), np.zeros((1, 200)), np.ones(200), rng)
    assert abs(np.log(widths / sds)).max() < np.log(4)


@SEEDS
def test_the_hessian_of_a_normal_in_units_of_the_widths(seed):
    rng = np.random.default_rng(seed)
    sds, stretch = 10 ** rng.uniform(-8, 8, 5), rng.uniform(0.5, 2, 5)
    centre, matrix = 1e4 * sds, np.corrcoef(rng.normal(size=(5, 9)))
    found = curvature(normal(centre, sds, matrix), centre, sds * stretch, 0.01)
    np.testing.assert_allclose(found, matrix * np.outer(stretch, stretch), atol=1e-6)


def test_no_curvature_where_it_is_flat():
    assert curvature(normal(0, 1, np.zeros((2, 2))), np.zeros(2), np.ones(2), 0.01) is None
