"""The answers of benchmarks/yardstick agree with other routes, and its scoring tells right from wrong."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import signal, special, stats

import sievewalk as sw

FOLDER = Path(__file__).parents[1] / "benchmarks" / "yardstick"
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(FOLDER)
    answers, scoring, targets = map(importlib.import_module, ["answers", "scoring", "targets"])


def assert_agree(law, values, weights):
    """Two routes give every statistic to within a tenth of its MCSE at an ESS of 4,000."""
    for each in scoring.statistics({"x": law}):
        assert abs(np.sum(weights * each.of(values)) - each.truth) < 0.1 * each.sd / np.sqrt(4000), each.name


@pytest.mark.parametrize("name", [name for name in targets.TARGETS if name not in targets.HELD_OUT])
def test_every_answer_can_be_scored(name):
    target = targets.TARGETS[name]()
    assert (target.answer is None) == (targets.TARGETS[name] in targets.KINDS["improper"])
    for each in scoring.statistics(target.answer()) if target.answer else []:
        assert np.isfinite(each.truth) and each.sd > 0
        assert each.group != "tail" or 0.004 < each.truth < 0.996


def test_kernels_meant_to_run_as_python_do_not_compile():
    for target in (build() for build in targets.KINDS["python"]):
        assert not sw.Model(target.kernel, **target.supports).compiled


def test_quadrature_agrees_with_a_closed_form():
    laws = answers.grid(lambda x, y: np.log(x) - x - (y - x) ** 2, ["x"], x=(0, 90, 600), y=(-50, 99, 300))
    assert_agree(laws["x"], *answers.exact(stats.gamma(2))[:2])


def test_a_grid_that_cuts_off_mass_is_refused():
    with pytest.raises(ValueError, match="cuts off x"):
        answers.grid(lambda x: -(x**2) / 2, x=(-3, 9, 100))


def test_integrating_out_normals_agrees_with_simulation():
    def given(log_scale):  # a design of zero leaves the prior
        return np.zeros((1, 1)), np.exp([[2 * log_scale]]), 1, -(log_scale**2) / 0.18

    laws = answers.linear_normal(np.ones(1), given, {"x": 0}, log_scale=(-2, 2, 30))
    u, v = answers.normals(2)
    assert_agree(laws["log_scale"], 0.3 * u, 1 / len(u))
    assert_agree(laws["x"], np.exp(0.3 * u) * v, 1 / len(u))


def test_enumerated_labels_agree_with_quadrature_of_the_kernel():
    target = targets.TARGETS["mixture_labels"]()
    # Given the means, the labels are independent. The kernel's terms are quadratic in the means.
    first, second = np.meshgrid(*[answers.midpoints(-8, 8, 200)] * 2)
    powers = np.stack([np.ones_like(first), first, second, first**2, second**2], axis=-1)

    def surface(z):
        some = np.s_[[10, 50, 90, 130, 170], [120, 20, 190, 70, 150]]
        return powers @ np.linalg.solve(powers[some], [target.kernel(z, mu) for mu in powers[some][:, 1:3]])

    base = surface(np.zeros(12, int))
    odds = np.array([surface(z) - base for z in np.eye(12, dtype=int)])
    weights = special.softmax(base + np.logaddexp(0, odds).sum(axis=0))
    laws = target.answer()
    assert laws["z[0]"].weights[1] == pytest.approx(np.sum(weights * special.expit(odds[0])), abs=1e-4)
    assert laws["mu[0]"].weights @ laws["mu[0]"].values == pytest.approx(np.sum(weights * first), abs=1e-3)


def gamma_chains(rng):
    """Skewed and autocorrelated, with an ESS near 4,000."""
    normal = signal.lfilter([0.8], [1, -0.6], rng.normal(size=(16, 1050)))[:, 50:]
    return special.gammaincinv(2, special.ndtr(normal))


WANTED = scoring.statistics({"x": answers.exact(stats.gamma(2))})


def test_sound_chains_score_about_one():
    rng = np.random.default_rng(1)
    runs = [scoring.score({"x": gamma_chains(rng)}, WANTED, 4000) for _ in range(30)]
    assert not any(map(scoring.is_wrong, runs))
    # Some 100 of the scores are independent, so sound code fails for about 1 seed in 100,000.
    assert 0.7 < np.sqrt(np.mean([each["z"] ** 2 for run in runs for each in run])) < 1.35


@pytest.mark.parametrize(
    "fault", [lambda x: x + 0.2, lambda x: np.minimum(x, 7.3)], ids=["shift", "lost tail"]
)
def test_faulty_chains_are_wrong(fault):
    scores = scoring.score({"x": fault(gamma_chains(np.random.default_rng(2)))}, WANTED, 4000)
    assert scoring.is_wrong(scores)
    assert np.isfinite([each["z"] for each in scores]).all()


def test_the_command_scores_a_run():
    command = [sys.executable, FOLDER / "run.py", "--seeds", "1", "--processes", "1", "product_ridge"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "product_ridge" in printed and "right x1" in printed
