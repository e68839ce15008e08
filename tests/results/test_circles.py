"""Angles in summaries, verdicts, plots and files."""

import numpy as np
import pytest
from scipy import stats

import sievewalk as sw

DEGREES = {"wind": (0, 360)}


@pytest.fixture
def offsets():
    return np.random.default_rng(0).normal(0, 8, (4, 1000))


def test_the_seam_does_not_show_in_the_summary(offsets):
    wind = (358 + offsets) % 360
    plain = sw.Fit({"wind": 358 + offsets}).summary().iloc[0]
    row = sw.Fit({"wind": wind}, circles=DEGREES).summary().iloc[0]
    assert row["mean"] == pytest.approx(stats.circmean(wind, 360))
    assert row["sd"] == pytest.approx(stats.circstd(wind, 360))
    exact = ["q2.5", "median", "q97.5", "ess_bulk", "ess_tail", "r_hat"]
    np.testing.assert_allclose(row[exact], plain[exact], rtol=1e-4)
    assert row["mcse"] == pytest.approx(plain["mcse"], rel=0.03)


def test_chains_that_differ_across_the_seam_have_not_converged(offsets):
    assert sw.Fit({"wind": offsets % 360}, circles=DEGREES).converged
    assert not sw.Fit({"wind": (offsets + np.array([[8], [8], [-8], [-8]])) % 360}, circles=DEGREES).converged


def test_opposite_modes_are_not_cut(offsets):
    wind = (offsets + 180 * (np.arange(1000) % 3 == 0)) % 360
    row = sw.Fit({"wind": wind}, circles=DEGREES).summary().iloc[0]
    assert row["max"] - row["min"] < 180 + np.ptp(offsets) + 1


def test_a_saved_fit_is_still_circular(offsets, tmp_path):
    sw.Fit({"wind": offsets % 360}, circles=DEGREES).save(tmp_path / "fit.nc")
    fit = sw.load(tmp_path / "fit.nc")
    assert fit.circles == DEGREES
    figure = fit.plot("density", {"wind": 0})
    figure.draw_without_rendering()
    (axes,) = figure.axes
    low, high = axes.get_xlim()
    assert high - low < 90
    ticks = [float(each.get_text()) for each in axes.get_xticklabels()]
    assert 0 <= min(ticks) < 30 < 330 < max(ticks) < 360
