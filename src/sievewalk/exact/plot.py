"""Draws beside the kernel and the envelope that they came from."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from sievewalk.exact.envelope import CellEnvelope
from sievewalk.exact.flat_kernel import entry_names
from sievewalk.graph import Array
from sievewalk.kernel import Kernel
from sievewalk.results.figure import BLUE, VERMILION, NotebookFigure

if TYPE_CHECKING:
    from sievewalk.exact.proposal import ScipyProposal

_BINS, _GRID, _MOST_PANELS, _FEWEST_IN_A_MODE = 80, 1000, 4, 10


def _upper_end(draws: Array) -> float:
    first, last, end = np.quantile(draws, [0.05, 0.95, 1.0])
    end = min(end, last + (last - first))
    if len(beyond := draws[draws > end]) >= _FEWEST_IN_A_MODE:
        near, middle, far, furthest = np.quantile(beyond, [0.25, 0.5, 0.75, 0.99])
        if far - near < (middle - end) / 2:  # they are a remote mode, as a tail would be more spread out
            end = furthest + (far - near)
    return float(end)


def _window(draws: Array) -> tuple[float, float]:
    """The stretch to show: all the draws, short of a heavy tail's far ones."""
    return max(draws.min(), -_upper_end(-draws)), min(draws.max(), _upper_end(draws))


def _histogram(axes: Axes, draws: Array) -> Array:
    """Scaled as a density of all the draws, shown or not. Returns its heights."""
    low, high = _window(draws)
    if draws.dtype.kind == "i":
        step = max(1, int(high - low) // _BINS)
        edges = np.arange(np.floor(low), high + step + 1, step) - 0.5
    else:
        edges = np.unique(np.linspace(low, max(high, np.nextafter(low, np.inf)), _BINS + 1))
    heights: Array = np.histogram(draws, edges)[0] / len(draws) / np.diff(edges)
    axes.stairs(heights, edges, fill=True, color="0.8", label="draws")
    return heights


def _built_envelope(envelope: CellEnvelope, grid: Array) -> Array:
    cells = envelope.cells.take(np.maximum(envelope.cells.low[:, 0].searchsorted(grid, "right") - 1, 0))
    fraction = (grid + envelope.region.whole / 2 - cells.low[:, 0]) / (cells.high - cells.low)[:, 0]
    return np.asarray(np.where(fraction <= 1, cells.level + cells.slopes[:, 0] * (2 * fraction - 1), -np.inf))


def _pairs(draws: Array, names: list[str]) -> NotebookFigure:
    count = min(draws.shape[1], _MOST_PANELS)
    figure = NotebookFigure(2.6 * count, 2.6 * count)
    for row, column in zip(*np.tril_indices(count), strict=True):
        axes = figure.add_subplot(count, count, int(row * count + column + 1))
        if row == column:
            _histogram(axes, draws[:, row])
        else:
            axes.plot(
                draws[:, column], draws[:, row], ".", color=BLUE, markersize=1, alpha=0.4, rasterized=True
            )
        axes.set(xlabel=names[column], ylabel="density" if row == column else names[row])
    return figure


def plot(
    draws: Array,
    kernel: Kernel,
    envelope: CellEnvelope | None,
    proposal: ScipyProposal | None,
    log_bound: float,
    log_total: float,
) -> NotebookFigure:
    """Kernel and envelope are divided by the kernel's integral, whose log is about `log_total`."""
    shape = draws.shape[1:]
    if draws[0].size > 1 or (envelope is not None and envelope.region.target.dimension > 1):
        return _pairs(draws.reshape(len(draws), -1), entry_names("x", shape))
    figure = NotebookFigure(7, 4)
    axes = figure.add_subplot()
    heights = _histogram(axes, draws.ravel())
    low, high = _window(draws)
    even, some = np.linspace(low, high, _GRID).astype(draws.dtype), draws.ravel()[:_GRID]
    grid = np.union1d(even, some[(low <= some) & (some <= high)])  # draws find a spike between even places
    values = grid.reshape(-1, *shape)
    if envelope is not None:
        above = _built_envelope(envelope, grid)
    else:
        assert proposal is not None
        above = log_bound + proposal.log_densities(values)
    with np.errstate(over="ignore"):
        below, above = np.exp(kernel.evaluate({"x": values}) - log_total), np.exp(above - log_total)
    style = "steps-mid" if draws.dtype.kind == "i" else "default"
    axes.plot(grid, below, color=BLUE, label="kernel", drawstyle=style)
    axes.plot(grid, above, "--", color=VERMILION, label="envelope", drawstyle=style)
    # A pole would flatten everything else.
    top = max(heights.max(), np.quantile(np.nan_to_num(above[np.isin(grid, even)]), 0.99))
    axes.set(xlabel="x", ylabel="density", ylim=(0, 1.1 * top))
    axes.legend(frameon=False)
    return figure
