"""The kinds of plot: how panels are laid out on a figure."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import SubplotSpec

from sievewalk.errors import ModelError
from sievewalk.results import panels
from sievewalk.results.figure import PLAIN_TEXT, NotebookFigure, shorten
from sievewalk.results.selection import Entry, by_parameter, choose

# Each kind that is a grid of like panels: its panel, and what lies along its x axis.
PANELS = {
    "trace": (panels.trace, "draw"),
    "running_mean": (panels.running_mean, "draw"),
    "density": (panels.density, ""),
    "autocorr": (panels.autocorrelation, "lag"),
}
# How many entries each kind can show and stay readable.
LIMITS = {"overview": 6, **dict.fromkeys(PANELS, 12), "pair": 6}
MOST_INTERVAL_PANELS = 4
PANEL_WIDTH, PANEL_HEIGHT = 3.6, 1.8


def plot(kind: str, entries: Sequence[Entry], worst: str) -> NotebookFigure:
    if kind not in LIMITS:
        raise ModelError(f"There is no plot of kind {kind!r}. Use one of: {', '.join(LIMITS)}.")
    shown = choose(entries, LIMITS[kind], worst)
    if kind == "overview":
        figure = overview(shown, crowded(entries, shown))
    elif kind == "pair":
        figure = pair(shown)
    else:
        figure = grid(kind, shown, columns=2 if len(shown) == 4 else min(3, len(shown)))
    notes = []
    if len(shown) < len(entries):
        notes.append(f"{len(shown)} of {len(entries):,} entries in detail; choose others with names=")
    if kind != "autocorr" and any(math.isfinite(entry.truth) for entry in entries):
        notes.append("True values in orange")
    if notes:
        figure.suptitle(". ".join(notes), fontsize=9, color="0.35")
    return figure


def crowded(entries: Sequence[Entry], shown: Sequence[Entry]) -> list[list[Entry]]:
    """The array parameters that have entries left out of `shown`."""
    names = {entry.name for entry in shown}
    groups = [group for group in by_parameter(entries).values() if len(group) > 1]
    return [group for group in groups if any(entry.name not in names for entry in group)][
        :MOST_INTERVAL_PANELS
    ]


def overview(shown: Sequence[Entry], groups: Sequence[Sequence[Entry]]) -> NotebookFigure:
    """A row of intervals for each of `groups`, and then a trace and a density for each of `shown`."""
    heights = [1.3] * len(groups) + [0.85] * len(shown)
    figure = NotebookFigure(2.6 * PANEL_WIDTH, PANEL_HEIGHT * sum(heights) + 0.6)
    cells = figure.add_gridspec(len(heights), 2, width_ratios=[2, 1], height_ratios=heights)
    for row, group in enumerate(groups):
        title = f"{shorten(group[0].parameter)}: medians and 95% intervals"
        panels.intervals(_add_axes(figure, cells[row, :], title), group)
    for row, entry in enumerate(shown, len(groups)):
        for column, kind in enumerate(["trace", "density"]):
            _draw(kind, _add_axes(figure, cells[row, column], shorten(entry.name)), entry, entry is shown[-1])
    return figure


def grid(kind: str, shown: Sequence[Entry], columns: int) -> NotebookFigure:
    rows = math.ceil(len(shown) / columns)
    figure = NotebookFigure(PANEL_WIDTH * max(columns, 1.2), PANEL_HEIGHT * rows + 0.6)
    cells = figure.add_gridspec(rows, columns)
    for place, entry in enumerate(shown):
        _draw(
            kind, _add_axes(figure, cells[place], shorten(entry.name)), entry, place + columns >= len(shown)
        )
    return figure


def pair(shown: Sequence[Entry]) -> NotebookFigure:
    """Each entry against each other below the diagonal, and its density on it."""
    size = len(shown)
    side = max(4, 1.6 * size + 0.6)
    figure = NotebookFigure(side, side)
    cells = figure.add_gridspec(size, size)
    diagonal = [_add_axes(figure, cells[place, place]) for place in range(size)]
    for axes, entry in zip(diagonal, shown, strict=True):
        _draw("density", axes, entry, last=False)
    for column, across in enumerate(shown):
        for row in range(column, size):
            axes = diagonal[row] if row == column else _add_axes(figure, cells[row, column])
            if row > column:
                panels.scatter(axes, across, shown[row])
                # The densities leave out the far tails, and their ranges serve the scatters too.
                axes.set(xlim=diagonal[column].get_xlim(), ylim=diagonal[row].get_xlim())
                axes.tick_params(labelleft=column == 0)
                axes.yaxis.offsetText.set_visible(column == 0)
            axes.locator_params(axis="x", nbins=3)
            axes.tick_params(labelbottom=row == size - 1)
            axes.xaxis.offsetText.set_visible(row == size - 1)
            if row == size - 1:
                axes.set_xlabel(shorten(across.name, 20), fontsize=9, labelpad=12, **PLAIN_TEXT)
            if column == 0 < row:
                axes.set_ylabel(shorten(shown[row].name, 20), fontsize=9, **PLAIN_TEXT)
    return figure


def _add_axes(figure: NotebookFigure, cell: SubplotSpec, title: str = "") -> Axes:
    axes = figure.add_subplot(cell)
    axes.set_title(title, fontsize=10, fontweight="bold", pad=3, **PLAIN_TEXT)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=4)
    for axis in (axes.xaxis, axes.yaxis):
        axis.offsetText.set_fontsize(8)
    return axes


def _draw(kind: str, axes: Axes, entry: Entry, last: bool) -> None:
    panel, along = PANELS[kind]
    if kind != "trace" and not np.isfinite(entry.values).all():
        axes.text(0.5, 0.5, "has infinite or NaN draws", ha="center", fontsize=9, transform=axes.transAxes)
        return
    panel(axes, entry)
    if last:
        axes.set_xlabel(along, fontsize=9)
