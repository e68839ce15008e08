import numpy as np
import pytest
from arviz_stats.base import array_stats

from sievewalk.errors import ModelError
from sievewalk.results.diagnostics import judge


def arviz_figures(draws):
    series = draws.transpose(2, 0, 1)
    tail = array_stats.ess(series, method="tail", prob=(0.05, 0.95))
    return np.minimum(array_stats.ess(series), tail).min(), array_stats.rhat(series).max()


@pytest.mark.parametrize("offset, unit", [(0, 1), (0, 1e-12), (1e9, 1), (0, 1e200)])
def test_verdict_is_the_same_at_any_scale(autoregression, offset, unit):
    good, slow = autoregression(0.3, 8, 400, 12), autoregression(0.99, 8, 400)
    assert judge({"good": offset + unit * good}).converged
    verdict = judge({"good": offset + unit * good, "slow": offset + unit * slow})
    assert not verdict.converged and verdict.worst == "slow" and "slow" in verdict.message
    assert (verdict.least_ess, verdict.greatest_r_hat) == pytest.approx(arviz_figures(slow[..., None]), 1e-4)


def test_borderline_verdicts_agree_with_measuring_everything(autoregression):
    verdicts = []
    for rho in np.linspace(0.25, 0.5, 10):
        draws = autoregression(rho, 4, 1500, 30)
        ess, r_hat = arviz_figures(draws)
        verdicts.append(judge({"x": draws}, ess=2000).converged)
        assert verdicts[-1] == (ess >= 2000 and r_hat <= 1.01)
    assert any(verdicts) and not all(verdicts)


@pytest.mark.parametrize("fault", ["shifted", "wide", "drifting", "sticky tail", "slow"])
def test_one_bad_entry_among_many_is_found(autoregression, fault):
    draws = autoregression(0, 8, 400, 1000)
    bad = draws[:, :, 617]
    if fault == "shifted":
        bad[3] += 0.8
    elif fault == "wide":
        bad[3] *= 3
    elif fault == "drifting":
        bad += np.linspace(0, 1, 400)
    elif fault == "sticky tail":
        bad[:4, 100:135] = -3
    else:
        bad[:] = autoregression(0.85, 8, 400)
    verdict = judge({"x": np.exp(draws)}, {"x": [f"firm {entry}" for entry in range(1000)]})
    assert not verdict.converged and verdict.worst == "x[firm 617]"


def test_failure_is_measured_on_all_the_draws(autoregression):
    draws = autoregression(0.995, 4, 10_000, 1)
    verdict = judge({"x": draws})
    assert not verdict.converged and "times as many" in verdict.message
    assert (verdict.least_ess, verdict.greatest_r_hat) == pytest.approx(arviz_figures(draws))


def test_thinning_neither_fails_good_draws_nor_passes_bad_ones(rng):
    draws = rng.normal(size=(4, 1500))
    periodic = draws.copy()
    periodic[0, ::5] = 0
    assert judge({"x": periodic}).least_ess > 400
    draws[0, 1::2] += 50
    assert not judge({"x": draws}).converged


def test_a_small_target_allows_the_r_hat_of_sound_chains(autoregression):
    draws = {"x": autoregression(0.8, 16, 400)}
    strict = judge(draws)
    assert strict.least_ess > 400 and strict.greatest_r_hat > 1.01 and not strict.converged
    assert judge(draws, ess=400).converged


def test_one_chain_is_judged_by_its_halves(rng):
    draws = rng.normal(size=(1, 2000))
    assert judge({"x": draws}).converged
    assert not judge({"x": draws + np.linspace(0, 2, 2000)}).converged


@pytest.mark.parametrize(
    "value, cause", [(0.1, "never moved in 1 of 64"), (np.nan, "NaN"), (np.inf, "infinite")]
)
def test_defects_are_named(rng, value, cause):
    draws = rng.normal(size=(64, 100, 2, 3))
    draws[5, :, 1, 2] = value
    verdict = judge({"x": draws})
    assert not verdict.converged and verdict.worst == "x[1,2]" and cause in verdict.message


@pytest.mark.parametrize("length", [0, 1, 9])
def test_too_few_draws(rng, length):
    verdict = judge({"x": rng.normal(size=(1000, length))})
    assert not verdict.converged and "too few" in verdict.message


@pytest.mark.parametrize("common", [0, 1])
def test_a_rare_integer_value_is_no_failure(rng, common):
    draws = np.where(rng.random((16, 500)) < 0.002, 1 - common, common)
    assert (np.ptp(draws, axis=1) == 0).any() and judge({"k": draws}).converged


def test_certain_labels_are_no_failure_but_stuck_ones_are(rng):
    labels = np.zeros((8, 300, 600), dtype=int)
    assert "never moved" in judge({"z": labels}).message
    labels[:, :, 0] = rng.integers(2, size=(8, 300))
    assert judge({"z": labels}).converged
    labels[2, :, 599] = 1
    verdict = judge({"z": labels})
    assert not verdict.converged and verdict.worst == "z[599]"


@pytest.mark.parametrize(
    "draws, ess", [({}, 400), ({"x": np.ones((2, 20))}, 0), ({"x": np.ones((2, 20))}, np.nan)]
)
def test_nothing_to_judge_by(draws, ess):
    with pytest.raises(ModelError):
        judge(draws, ess=ess)
