"""The Fit, its summary, derived quantities and conversions."""

import math
import pickle
import subprocess
import sys

import arviz_stats
import numpy as np
import pytest
from scipy import stats

from sievewalk.errors import ModelError
from sievewalk.results.fit import Fit


def test_access(fit):
    draws = np.zeros((2, 3))
    assert Fit({"x": draws})["x"] is draws
    assert list(fit) == ["sigma", "beta", "count"] and "beta" in fit and fit.shape == (4, 300)
    assert str(fit.plan) == "RandomWalk(sigma, beta)\nGibbs(<count>)"
    assert repr(fit).startswith("Fit of sigma, beta (2), count: 4 chains of 300 draws\nConverged")
    assert "&lt;script&gt;" in fit._repr_html_() and "<script>" not in fit._repr_html_()
    assert pickle.loads(pickle.dumps(fit)).summary().equals(fit.summary())
    with pytest.raises(ModelError, match=r"no 'gamma'.*sigma, beta, count"):
        fit["gamma"]


@pytest.mark.parametrize(
    "draws, labels",
    [
        ({}, None),
        ({"x": np.ones(5)}, None),
        ({"x": np.ones((2, 5)), "y": np.ones((2, 6))}, None),
        ({"x": np.ones((2, 5), dtype=complex)}, None),
        ({"x": np.ones((2, 5, 2))}, {"x": ["a"]}),
        ({"x": np.ones((2, 5, 2))}, {"x": ["a", "a"]}),
    ],
)
def test_malformed_draws_are_refused(draws, labels):
    with pytest.raises(ModelError):
        Fit(draws, labels=labels)


def test_a_verdict_imports_nothing_heavy():
    script = """
import sys, numpy
from sievewalk.results.fit import Fit
repr(Fit({"x": numpy.random.default_rng(1).normal(size=(4, 100))}))
print({"arviz_stats", "jinja2", "matplotlib", "pandas", "scipy.stats", "xarray"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_summary_equals_numpy(fit):
    row, x = fit.summary().loc["beta[$a^$]"], fit["beta"][..., 1]
    assert list(row[["mean", "sd", "var"]]) == pytest.approx([x.mean(), x.std(ddof=1), x.var(ddof=1)])
    quantiles = row[["min", "q2.5", "q25", "median", "q75", "q97.5", "max"]]
    assert list(quantiles) == pytest.approx(np.quantile(x, [0, 0.025, 0.25, 0.5, 0.75, 0.975, 1]))
    assert fit.summary().loc["count", "mode"] == np.bincount(fit["count"].ravel()).argmax()


def test_summary_equals_arviz(fit):
    ours, theirs = fit.summary(), arviz_stats.summary(fit.to_arviz(), round_to="none")
    theirs = theirs.rename(columns={"mcse_mean": "mcse"})
    assert list(ours.index) == list(theirs.index)
    for column in ["mean", "sd", "mcse", "ess_bulk", "r_hat"]:
        assert list(ours[column]) == pytest.approx(list(theirs[column]), rel=1e-3)


def test_modes(rng):
    size = (1, 100_000)
    draws = {
        "gamma": rng.gamma(3, size=size),
        "cauchy": 5 + rng.standard_cauchy(size),
        "edge": rng.exponential(size=size),
        "two": rng.normal(np.where(rng.random(size) < 0.6, 10, -10), 0.3),
    }
    assert list(Fit(draws, independent=True).summary()["mode"]) == pytest.approx([2, 5, 0, 10], abs=0.1)


@pytest.mark.parametrize("offset, unit", [(0, 1), (3e-12, 1e-12), (1e9, 1), (-5e20, 1e18), (0, 1e-200)])
def test_printing_keeps_the_digits_that_matter(rng, offset, unit):
    x = rng.normal(size=(4, 1000))
    summary = Fit({"x": offset + unit * x}).summary()
    row, text = summary.loc["x"], summary.formatted().loc["x"]
    assert row["sd"] / unit == pytest.approx(x.std(ddof=1))
    assert row["mcse"] / unit == pytest.approx(4000**-0.5, rel=0.15)
    for column in ["mean", "sd", "q2.5", "max", "mode"]:
        assert abs(float(text[column]) - row[column]) <= row["mcse"] / 2
        assert len(text[column]) <= 13 and text[column] in repr(summary)


def test_summary_of_what_cannot_be_summarised(rng):
    summary = Fit({"constant": np.full((2, 50), 0.1), "broken": np.full((2, 50), np.inf)}).summary()
    assert list(summary.loc["constant", ["mean", "sd", "mode", "ess_bulk", "ess_tail"]]) == [
        0.1,
        0,
        0.1,
        0,
        0,
    ]
    assert summary.loc["broken"].isna().all() and "0.1" in repr(summary)
    for length in (0, 1, 2, 9):
        short = Fit({"x": rng.normal(size=(1, length))})
        assert math.isnan(short.summary().loc["x", "r_hat"]) and "too few" in short._repr_html_()


def test_independent_draws_are_converged(rng):
    fit = Fit({"x": rng.normal(size=(1, 9))}, independent=True)
    row = fit.summary().loc["x"]
    assert fit.converged and row["ess_bulk"] == 9 and row["mcse"] == pytest.approx(row["sd"] / 3)


def test_derive_sees_one_draw_at_a_time(fit):
    derived = fit.derive(
        total=lambda beta: beta.sum(),
        root=lambda total, /: math.sqrt(total) if total > 0 else 0,
        outer=lambda beta, *, factor=2: factor * np.outer(beta, beta),
        large=lambda **values: values["count"] > 2,
    )
    beta = fit["beta"]
    assert np.allclose(derived["root"], np.sqrt(beta.sum(axis=2).clip(0)))
    assert np.allclose(derived["outer"], 2 * beta[..., None] * beta[..., None, :])
    assert np.array_equal(derived["large"], fit["count"] > 2)
    assert "total" not in fit and derived["beta"] is beta and derived.verdict is fit.verdict
    assert derived.summary().loc["large", "mean"] == pytest.approx(np.mean(fit["count"] > 2))


def test_derive_survives_functions_that_mutate(fit):
    before, buffer = fit["beta"].copy(), np.empty(2)

    def ordered(beta):
        beta.sort()
        buffer[:] = beta
        return buffer

    assert np.array_equal(fit.derive(ordered=ordered)["ordered"], np.sort(before))
    assert np.array_equal(fit["beta"], before)


def test_predictions_are_seeded(fit):
    one, same, other = (
        fit.derive(y=lambda sigma, rng: rng.normal(0, sigma), rng=seed)["y"] for seed in (1, 1, 2)
    )
    assert np.array_equal(one, same) and not np.array_equal(one, other)
    assert stats.kstest((one / fit["sigma"]).ravel(), "norm").pvalue > 0.01


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"y": lambda gamma: gamma}, "takes 'gamma'"),
        ({"y": 3}, "needs a function"),
        ({"y": lambda count: np.ones(count)}, "same shape"),
        ({"y": lambda sigma: None}, "real numbers"),
        ({"y": lambda beta: beta[0, 0]}, "draw 0 of chain 0: IndexError"),
        ({"sigma": lambda sigma: sigma}, "already has"),
        ({"rng": "one"}, "must be a seed"),
    ],
)
def test_derive_refuses(fit, options, cause):
    with pytest.raises(ModelError, match=cause):
        fit.derive(**options)


def test_to_frame(fit):
    frame = fit.to_frame()
    assert list(frame.columns) == list(fit.summary().index) and frame["count"].dtype == fit["count"].dtype
    assert frame.loc[(2, 7), "beta[$a^$]"] == fit["beta"][2, 7, 1]
    frame.iloc[0, 0] = -1
    assert fit["sigma"][0, 0] > 0


def test_loo_equals_the_closed_form(rng):
    y = rng.normal(size=20)
    fit = Fit({"mu": rng.normal(y.mean(), 20**-0.5, (4, 1000))})
    loo = arviz_stats.loo(fit.to_arviz(lambda mu: -((y - mu) ** 2 + np.log(2 * np.pi)) / 2))
    assert loo.elpd == pytest.approx(
        stats.norm.logpdf(y, (y.sum() - y) / 19, np.sqrt(20 / 19)).sum(), abs=0.1
    )
    with pytest.raises(ModelError, match="each observation"):
        fit.to_arviz(lambda mu: np.sum((y - mu) ** 2))
