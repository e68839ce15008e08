"""The step size settles where a known acceptance curve meets its target."""

import numpy as np
import pytest
from scipy import stats

from sievewalk.adapt.step_size import StepSize

CURVES = {
    "walk in one dimension": (0.44, 1, lambda size: 2 / np.pi * np.arctan(2 / size)),
    "walk in many": (0.234, 1, lambda size: 2 * stats.norm.cdf(-size / 2)),
    "Hamiltonian": (0.8, 2, lambda size: 2 * stats.norm.cdf(-(size**2))),
    "Hamiltonian with a limit of stability": (
        0.8,
        2,
        lambda size: 2 * stats.norm.cdf(-(size**2)) * (size < 0.7),
    ),
}


def info(accepted, trials):
    return {"accepted": np.asarray(accepted, float), "trials": np.array(trials)}


@pytest.mark.parametrize("trials", [4, 200])
@pytest.mark.parametrize("curve", CURVES)
def test_each_unit_settles_from_far_off(curve, trials):
    """There are 12,000 trials a unit, which measure a rate to 0.005."""
    (target, order, rate), rng = CURVES[curve], np.random.default_rng(1)
    adapter, tuning = StepSize(target, order=order), {"step size": np.geomspace(1e-6, 1e6, 25)}
    for _ in range(12_000 // trials):
        tuning = adapter.after_round(
            tuning, info(rng.binomial(trials, rate(tuning["step size"])) / trials, trials)
        )
    assert abs(rate(tuning["step size"]) - target).max() < 0.05


@pytest.mark.parametrize("order", [1, 2])
def test_one_round_is_enough_on_the_curve_of_the_theory(order):
    sizes = np.array([0.5, 1, 2])
    new = StepSize(0.6, order=order).after_round(
        {"step size": sizes}, info(2 * stats.norm.cdf(-(sizes**order) / 2), 10**6)
    )
    assert 2 * stats.norm.cdf(-(new["step size"] ** order) / 2) == pytest.approx([0.6] * 3, abs=1e-3)


def test_trials_that_do_not_count_change_nothing():
    adapter = StepSize(0.5, lambda info: (info["accepted"], np.array([0.0, 0.2])))
    new = adapter.after_round({"step size": np.ones(2)}, info([0, 0.1], 1000))
    assert new["step size"] == pytest.approx([1, 1])


def test_sizes_stay_positive_and_below_the_largest():
    adapter, tuning = StepSize(0.5, largest=3), {"step size": np.ones(2)}
    for _ in range(500):
        tuning = adapter.after_round(tuning, info([0, 1], 100))
    assert 0 < tuning["step size"][0] < 1e-100 and tuning["step size"][1] == 3
