"""The single panels from which plots are put together. Each draws a bounded number of points."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patheffects import withStroke
from matplotlib.ticker import EngFormatter, Formatter, MaxNLocator

from sievewalk.results.circles import Circle, nearest, radian, wrapped
from sievewalk.results.density import kernel_density
from sievewalk.results.entries import Array, is_discrete, standardise
from sievewalk.results.figure import BLUE, PLAIN_TEXT, VERMILION, shorten
from sievewalk.results.mixing import autocovariance
from sievewalk.results.selection import Entry

# A panel this size cannot show more points than these.
LINE_POINTS = 6000
SCATTER_POINTS = 2000
MOST_BARS = 200
MOST_TICK_LABELS = 25
# A white edge keeps a mark visible on top of many chains.
HALO = [withStroke(linewidth=3, foreground="white")]


class _WrappedTicks(MaxNLocator):
    """Round numbers on each side of the seam."""

    def __init__(self, circle: Circle) -> None:
        is_dial = (circle[1] - circle[0]) % 12 == 0  # of degrees, hours or months
        super().__init__(5, steps=[1, 1.5, 3, 6, 9, 10] if is_dial else [1, 2, 5, 10])
        self.circle = circle

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        first, second, *_ = super().tick_values(vmin, vmax)
        (low, high), step, ticks = self.circle, second - first, list[float]()
        for shift in (low - high, 0, high - low):
            # Two ticks that met at the seam would overlap.
            start, end = max(low, vmin - shift), min(high, vmax - shift)
            own = shift + step * np.arange(np.ceil(start / step), np.ceil(end / step))
            ticks += [each for each in own if not ticks or each - ticks[-1] > 0.6 * step]
        return ticks


class _WrappedLabels(Formatter):
    def __init__(self, circle: Circle) -> None:
        self.circle = circle

    def __call__(self, x: float, pos: int | None = None) -> str:
        nudge = 1e-12 * radian(self.circle)  # lest rounding take `low` to `high`
        return self.fix_minus(f"{round(float(wrapped(x + nudge, self.circle)) - nudge, 10):z.8g}")


def _wrap(axis: Axis, entry: Entry) -> None:
    """An angle's axis runs on across the seam, and is labelled with the values that the angle takes."""
    if entry.circle:
        axis.set_major_locator(_WrappedTicks(entry.circle))
        axis.set_major_formatter(_WrappedLabels(entry.circle))


def _goes_round(entry: Entry) -> bool:
    return bool(entry.circle and np.ptp(entry.values) > 6 * radian(entry.circle))


def trace(axes: Axes, entry: Entry) -> None:
    _chain_lines(axes, entry, entry.values, joined=not _goes_round(entry))
    if is_discrete(entry.values):
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))


def running_mean(axes: Axes, entry: Entry) -> None:
    origin = float(entry.values[0, 0])
    means = origin + np.cumsum(entry.values - origin, axis=1) / np.arange(1, entry.values.shape[1] + 1)
    if entry.circle:
        unit = radian(entry.circle)
        directions = unit * np.angle(np.cumsum(np.exp(1j * entry.values / unit), axis=1))
        means = nearest(directions, entry.values.mean(), entry.circle)
    _chain_lines(axes, entry, means)
    # The first few means swing so widely that they would flatten the rest.
    settled = means[:, means.shape[1] // 50 :]
    low, high = np.fmin(settled.min(), entry.truth), np.fmax(settled.max(), entry.truth)
    if low < high:
        axes.set_ylim(low - (high - low) / 10, high + (high - low) / 10)


def density(axes: Axes, entry: Entry) -> None:
    """Bars for an integer or a constant. Otherwise a curve, shaded over the 95% interval."""
    ordered = np.sort(entry.values, axis=None).astype(float)
    far_low, low, high, far_high = np.quantile(ordered, [0.005, 0.025, 0.975, 0.995])
    if far_low == far_high or (is_discrete(entry.values) and ordered[-1] - ordered[0] < MOST_BARS):
        values, counts = np.unique(ordered, return_counts=True)
        axes.vlines(values, 0, counts / len(ordered), color=BLUE, linewidth=np.clip(60 / len(values), 1, 6))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=is_discrete(entry.values), min_n_ticks=1))
    else:
        # The most extreme draws of a heavy tail would squeeze the rest into a spike.
        margin = (far_high - far_low) / 5
        ends = max(ordered[0], far_low - margin), min(ordered[-1], far_high + margin)
        grid, height = kernel_density(ordered, *ends, periodic=_goes_round(entry))
        axes.plot(grid, height, color=BLUE)
        axes.fill_between(grid, height, where=(low <= grid) & (grid <= high), color=BLUE, alpha=0.2, lw=0)
    axes.set_ylim(bottom=0)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    _wrap(axes.xaxis, entry)
    _mark(axes, x=entry.truth)


def autocorrelation(axes: Axes, entry: Entry) -> None:
    scaled, _ = standardise(entry.values[None].astype(float))
    covariance = autocovariance(scaled, min(1000, scaled.shape[2]))[0]
    # Chains that never moved are perfectly correlated.
    correlation = covariance / covariance[0] if np.ptp(scaled, axis=2).any() else np.ones(len(covariance))
    decay = int(np.argmax(np.append(correlation, 0) < 0.05))
    correlation = correlation[: max(21, 2 * decay)]
    axes.vlines(np.arange(len(correlation)), 0, correlation, color=BLUE, linewidth=2)
    axes.axhline(0, color="0.5", linewidth=0.6)
    axes.set_ylim(min(-0.1, correlation.min() - 0.05), 1.05)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def scatter(axes: Axes, across: Entry, up: Entry) -> None:
    picks = np.unravel_index(_spread(across.values.size, SCATTER_POINTS), across.values.shape)
    axes.plot(
        across.values[picks],
        up.values[picks],
        ".",
        color=BLUE,
        markersize=3,
        alpha=0.3,
        mew=0,
        rasterized=True,
    )
    _wrap(axes.xaxis, across)
    _wrap(axes.yaxis, up)
    _mark(axes, across.truth, up.truth)


def intervals(axes: Axes, entries: Sequence[Entry]) -> None:
    """The median and the 95% interval of every entry of one parameter, side by side."""
    picks = np.unravel_index(_spread(entries[0].values.size, LINE_POINTS), entries[0].values.shape)
    with np.errstate(invalid="ignore"):
        quantiles = [np.quantile(entry.values[picks].astype(float), [0.025, 0.5, 0.975]) for entry in entries]
    low, median, high = np.transpose(quantiles)
    places = np.arange(len(entries))
    size = float(np.clip(200 / len(entries), 1, 3))
    axes.vlines(places, low, high, color=BLUE, alpha=0.45, linewidth=size * 0.8)
    axes.plot(places, median, "o", color=BLUE, markersize=size + 1, mew=0)
    axes.plot(places, [entry.truth for entry in entries], "x", color=VERMILION, markersize=size + 2, mew=0.8)
    axes.margins(x=0.01)
    _wrap(axes.yaxis, entries[0])
    ticks = places[:: -(-len(entries) // MOST_TICK_LABELS)]
    texts = [
        shorten(entries[tick].name[len(entries[tick].parameter) + 1 : -1], 18) for tick in ticks.tolist()
    ]
    axes.set_xticks(ticks, texts, rotation=90 if max(map(len, texts)) > 3 else 0, **PLAIN_TEXT)


def _chain_lines(axes: Axes, entry: Entry, lines: Array, *, joined: bool = True) -> None:
    chains, length = lines.shape
    picks = _spread(length, int(np.clip(LINE_POINTS // chains, 50, 1000)))
    axes.set_prop_cycle(color=colormaps["viridis"](np.linspace(0.3 if chains == 1 else 0, 0.85, chains)))
    axes.plot(
        picks, lines[:, picks].T, "-" if joined else ".", linewidth=0.6, ms=1.5, alpha=0.7, rasterized=True
    )
    axes.margins(x=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    _wrap(axes.yaxis, entry)
    _mark(axes, y=entry.truth)


def _spread(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _mark(axes: Axes, x: float = np.nan, y: float = np.nan) -> None:
    for value, line in ((x, axes.axvline), (y, axes.axhline)):
        if np.isfinite(value):
            line(value, color=VERMILION, linestyle="--", linewidth=1.3, label="truth", path_effects=HALO)
