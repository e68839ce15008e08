"""Each example runs, saves its plots, and gets the answer that it claims."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import sievewalk as sw

EXAMPLES = Path(__file__).parents[1] / "examples"
# In Monte Carlo standard errors, which are estimated. Sound draws pass that for under 1 seed in 100,000.
MOST_ERRORS = 6


def assert_means(fit, expected):
    for row, value in expected.items():
        mean, error = fit.summary().loc[row, ["mean", "mcse"]]
        assert abs(mean - value) < MOST_ERRORS * error


def assert_near_truth(found):
    for name, value in found["truth"].items():
        drawn = found["fit"][name]
        assert np.all(abs(drawn.mean(axis=(0, 1)) - value) < 4 * drawn.std(axis=(0, 1)))


def check_consumption(found, printed):
    logs = np.log(0.1) + (np.arange(60) + 0.5) / 60 * np.log(1000)
    a, b, betas = np.exp(logs)[:, None], np.exp(logs), np.linspace(0.85, 0.95, 101)
    weights = special.softmax([found["log_posterior"](beta, a, b) + np.log(a * b) for beta in betas])
    assert_means(
        found["fit"],
        {"beta": weights.sum(axis=(1, 2)) @ betas, "a": np.sum(weights * a), "b": np.sum(weights * b)},
    )
    assert "beta = 0.89848" in printed
    assert "With no bounds and no 1 / B(a, b):" in printed
    assert "With no bounds:" in printed


def check_change_point(found, printed):
    years, before = np.arange(1, 112), np.cumsum(found["counts"])[:-1]
    spans = [(before, years), (found["counts"].sum() - before, 112 - years)]
    logs = sum(special.gammaln(total + 1) - (total + 1) * np.log(length + 0.1) for total, length in spans)
    assert_means(found["fit"], {"change": special.softmax(logs) @ years})


def check_probit(found, printed):
    first, second = found["fit"].summary(), found["direct"].summary()
    assert np.all(abs(first["mean"] - second["mean"]) < MOST_ERRORS * np.hypot(first["mcse"], second["mcse"]))


def check_regression(found, printed):
    assert_near_truth(found)
    assert not found["stuck"].converged


def check_scale_sweep(found, printed):
    assert 1.1 < found["sweep"].best < 1.8
    assert "No scale moved the chains" in printed


CHECKS = {
    "change_point": check_change_point,
    "consumption": check_consumption,
    "multinomial_logit": lambda found, printed: assert_near_truth(found),
    "pharmacokinetics": lambda found, printed: assert_near_truth(found),
    "orbit": lambda found, printed: assert_near_truth(found),
    "probit": check_probit,
    "regression": check_regression,
    "scale_sweep": check_scale_sweep,
    "volatility": lambda found, printed: assert_near_truth(found),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_example(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sw, "sample", functools.partial(sw.sample, ess=600))  # to save time
    found = runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    assert list(tmp_path.glob(f"plots/{path.stem}*.png"))
    assert f"`{path.name}`" in (EXAMPLES / "README.md").read_text()
    if path.stem in CHECKS:
        assert found.get("fit") is None or found["fit"].converged
        CHECKS[path.stem](found, printed)
