"""Plots and the report."""

import base64
import re
import warnings
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from sievewalk.errors import ModelError
from sievewalk.results.fit import Fit

KINDS = ["overview", "trace", "running_mean", "density", "autocorr", "pair"]
pytestmark = pytest.mark.filterwarnings("error")


def marks(figure):
    lines = [line for axes in figure.axes for line in axes.lines if line.get_label() == "truth"]
    return {x[0] if x[0] == x[1] else y[0] for x, y in (line.get_data() for line in lines)}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_renders_and_leaves_no_state(fit, kind):
    figures, settings = plt.get_fignums(), matplotlib.rcParams.copy()
    figure = fit.plot(kind, truth={"beta": [1.5, -2], "count": 3}, names=["beta[$a^$]", "count"])
    assert figure._repr_png_().startswith(b"\x89PNG") and all(axes.has_data() for axes in figure.axes)
    assert marks(figure) == (set() if kind == "autocorr" else {-2, 3})
    assert plt.get_fignums() == figures and matplotlib.rcParams.copy() == settings


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1, 1), (2, 30)])
def test_failed_runs_can_be_plotted(kind, shape):
    stuck = np.broadcast_to(np.arange(shape[0])[:, None] + 0.1, shape)
    Fit({"stuck": stuck, "broken": np.full(shape, np.inf), "flag": np.ones(shape, bool)}).plot(kind)


def test_panels_show_the_right_numbers(autoregression):
    x = autoregression(0.8, 2, 100_000)
    fit = Fit({"x": x})
    grid, height = fit.plot("density").axes[0].lines[0].get_data()
    assert height == pytest.approx(stats.norm.pdf(grid), abs=0.015)
    bars = np.array(fit.plot("autocorr").axes[0].collections[0].get_segments())
    assert bars[:, 1, 1] == pytest.approx(0.8 ** bars[:, 1, 0], abs=0.02)
    draws, means = fit.plot("running_mean").axes[0].lines[1].get_data()
    assert len(draws) <= 1000 and means[[5, -1]] == pytest.approx([x[1, : draws[5] + 1].mean(), x[1].mean()])


def test_many_entries_show_the_worst_and_each_parameter(autoregression):
    theta = autoregression(0, 4, 200, 500)
    theta[0, :, 321] += 5
    labels = {"theta": [f"$^{entry}^$" for entry in range(500)]}
    figure = Fit({"theta": theta, "tau": autoregression(0, 4, 200)}, labels=labels).plot()
    figure.draw_without_rendering()
    assert {"theta[$^321^$]", "tau"} <= {axes.get_title() for axes in figure.axes}
    assert "6 of 501" in figure.get_suptitle()
    assert figure.axes[0].lines[0].get_ydata() == pytest.approx(np.median(theta, axis=(0, 1)))


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"kind": "violin"}, "running_mean"),
        ({"truth": {"gamma": 1}}, "no 'gamma'"),
        ({"truth": {"beta": [1, 2, 3]}}, r"shape \(2,\)"),
        ({"truth": [1, 2]}, "map names"),
        ({"names": "gamma"}, "no 'gamma'"),
        ({"names": []}, "no draws"),
    ],
)
def test_plot_refuses(fit, options, cause):
    with pytest.raises(ModelError, match=cause):
        fit.plot(**options)


def test_report_is_whole_offline_and_escaped(fit, tmp_path):
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text in [
        fit.verdict.message,
        "&lt;script&gt;x",
        "Gibbs(&lt;count&gt;)",
        "25%",
        str(2**100),
        np.__version__,
    ]:
        assert text in page
    assert "<script" not in page and "http" not in re.sub('"data:[^"]*"', "", page)
    assert re.findall('(?:src|href)="([^,]*)', page) == ["data:image/svg+xml;base64"] * 5


def test_report_of_exact_draws(rng, tmp_path):
    fit = Fit({"x": rng.normal(size=(1, 100))}, independent=True, log_evidence=(0.91, 0.92))
    fit.report(tmp_path / "report.html", truth={"x": 0})
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "between 0.91 and 0.92" in page and "Trace" not in page
    with pytest.raises(ModelError, match="folder exists"):
        fit.report(tmp_path / "missing" / "report.html")


def test_names_are_text_in_the_reports_pictures(rng, tmp_path):
    names = ["<b>$a^$</b>", "東京", "\x1b[31m"]
    with warnings.catch_warnings(action="error"):
        Fit({name: rng.normal(size=(1, 50)) for name in names}, independent=True).report(
            tmp_path / "page.html"
        )
    picture = re.search('base64,([^"]*)', (tmp_path / "page.html").read_text(encoding="utf-8"))[1]
    texts = set(ElementTree.fromstring(base64.b64decode(picture)).itertext())
    assert {"<b>$a^$</b>", "東京", r"\x1b[31m"} <= texts


def test_the_levels_of_a_factor_are_one_parameter(rng):
    fit = Fit({name: rng.normal(size=(2, 50)) for name in [*(f"year[{n}]" for n in range(30)), "sigma"]})
    titles = [axes.get_title() for axes in fit.plot(truth={"year": range(30)}).axes]
    assert titles[0] == "year: medians and 95% intervals" and "sigma" in titles
