"""One HTML page about a fit, with everything inside it."""

import base64
import math
import platform
from importlib import resources
from importlib.metadata import version
from typing import Protocol

import jinja2

from sievewalk.results import plots
from sievewalk.results.diagnostics import Verdict
from sievewalk.results.figure import NotebookFigure
from sievewalk.results.selection import Entry, choose
from sievewalk.results.summary import Summary

CAPTIONS = {
    "density": ("Density", "The shaded part is the 95% interval."),
    "trace": ("Trace", "Sound chains overlap in a level band."),
    "running_mean": ("Running mean", "The chains should close in on one value."),
    "autocorr": ("Autocorrelation", "The sooner it dies out, the better."),
}
MOST_ENTRIES, MOST_PAIRED = 8, 5


class Reported(Protocol):
    """What decides the layout. The template also prints the fit's headline, plan, priors and details."""

    independent: bool

    @property
    def verdict(self) -> Verdict: ...

    def summary(self) -> Summary: ...


def render(fit: Reported, entries: list[Entry]) -> str:
    shown = choose(entries, MOST_ENTRIES, fit.verdict.worst)
    paired = choose(entries, MOST_PAIRED, fit.verdict.worst)
    groups = plots.crowded(entries, shown)
    kinds = ["density"] if fit.independent else list(CAPTIONS)
    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    return template.render(
        fit=fit,
        table=fit.summary().formatted(),
        shown=len(shown),
        has_truth=any(math.isfinite(entry.truth) for entry in entries),
        # A column for each kind: side by side on a wide screen, and one below another on a narrow one.
        columns=[(*CAPTIONS[kind], _embed(plots.grid(kind, shown, columns=1))) for kind in kinds],
        intervals=_embed(plots.overview([], groups)) if groups else None,
        pairs=_embed(plots.pair(paired)) if len(paired) > 1 else None,
        versions={"Python": platform.python_version()}
        | {name: version(name) for name in ("sievewalk", "numpy", "scipy")},
    )


def _embed(figure: NotebookFigure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(figure.svg()).decode()
