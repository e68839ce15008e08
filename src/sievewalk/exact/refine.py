"""Cut the boxes that have most mass between envelope and squeeze, until little is left.

This is the adaptive partition of Sainudiin and York (2009), "Auto-validating von Neumann rejection
sampling from small phylogenetic tree spaces".
"""

import math

import numpy as np

from sievewalk.exact.cells import Cells, Surveyor, joined, log_sum
from sievewalk.exact.region import Region, halves
from sievewalk.graph import Array

# Pairs of the work done so far, and the share of mass between envelope and squeeze that is then enough.
_ON_A_LINE = np.log([(3e5, 2e-4), (1e6, 1e-3), (6e6, 1e-2), (4e7, 4e-2)]).T
_IN_SPACE = np.log([(3e5, 0.02), (1.5e6, 0.5), (2e7, 1.2), (4e7, 10.0)]).T
_MOST_WORK, _MOST_CELLS = 8e7, 400_000
# A box at the rim counts as if it had this many times its mass, so that almost none is left there.
_RIM_WEIGHT = math.log(1e6)
# Fractions of a cell at which rounding is measured. They are not simple ones, at which steps tend to lie.
_PROBES = np.array([0.2360679774997897, 0.6180339887498949, 0.8541019662496847])


def _allowed(surveyor: Surveyor, cells: Cells, schedule: Array) -> float:
    """The log of the relative gap to settle for. It widens as the work mounts."""
    return float(np.interp(math.log(max(surveyor.work, 20 * len(cells.low))), *schedule))


def _is_exhausted(surveyor: Surveyor, cells: Cells) -> bool:
    return surveyor.work > _MOST_WORK or len(cells.low) > _MOST_CELLS


def _largest(gap: Array, threshold: float, count: int) -> Array:
    above = np.flatnonzero(gap > threshold)
    return above[np.argsort(-gap[above], kind="stable")[:count]]


def _replaced(cells: Cells, chosen: Array, children: Cells) -> Cells:
    rest = np.ones(len(cells.low), bool)
    rest[chosen] = False
    return joined(cells.take(rest), children.take(children.upper > -np.inf))


def _subdivided(region: Region, low: Array, high: Array, times: Array) -> tuple[Array, Array]:
    for _ in range(int(times.max(initial=0))):
        middle, length = region.cuts(low, high)
        now = (times > 0) & (length[:, 0] > 0)
        low, high = (
            np.concatenate([low, middle[now]]),
            np.concatenate([np.where(now[:, None], middle, high), high[now]]),
        )
        times = np.concatenate([times, times[now]]) - 1
    return low, high


def _is_murky(surveyor: Surveyor, cells: Cells, floor: float) -> Array:
    """Whether rounding alone leaves the kernel unknown throughout a cell, so that no cut would help."""
    low, width = cells.low[:, 0], (cells.high - cells.low)[:, 0]
    doubtful = (cells.thickness > 1) & (width <= 3 * np.minimum(abs(low), abs(cells.high[:, 0])))
    doubtful &= width > 1024 * surveyor.region.whole
    murky = np.zeros(len(low), bool)
    if doubtful.any():
        least, most = surveyor.at((low[doubtful] + _PROBES[:, None] * width[doubtful]).reshape(-1, 1))
        with np.errstate(invalid="ignore"):
            unknown = ~(most - least < 1) & (most + np.log(np.tile(width[doubtful], len(_PROBES))) > floor)
        murky[doubtful] = unknown.reshape(len(_PROBES), -1).all(0)
    return murky


def refine_line(surveyor: Surveyor) -> tuple[Cells, Cells]:
    """The cells of a kernel of one number, in order, and the holes where it has no usable bound."""
    region = surveyor.region
    start = np.array([6 if surveyor.batch > 64 else 4])
    cells = surveyor.cells(*_subdivided(region, region.low[None], region.high[None], start))
    cells = cells.take(cells.upper > -np.inf)
    finest = holes = cells.take(np.arange(0))
    while len(cells.low) and not _is_exhausted(surveyor, cells):
        gap, mass = cells.gap, np.logaddexp(log_sum(cells.lower), log_sum(finest.lower))
        allowed = mass + _allowed(surveyor, cells, _ON_A_LINE)
        if log_sum(gap) <= allowed:
            break
        threshold = allowed - math.log(2 * len(gap))
        chosen = _largest(gap, threshold, max(surveyor.batch // 2, len(gap) // 2, 4))
        parents = cells.take(chosen)
        whole = region.cuts(parents.low, parents.high)[1][:, 0] == 0
        lost = (whole & (parents.upper == np.inf)) | _is_murky(surveyor, parents, threshold)
        holes, finest = joined(holes, parents.take(lost)), joined(finest, parents.take(whole & ~lost))
        # Each cut divides a smooth cell's gap by four. Few cells may as well be cut finely.
        with np.errstate(invalid="ignore"):
            wanted = np.fmin(
                (gap[chosen] - threshold) / math.log(6), 5 if 8 * len(chosen) < surveyor.batch else 2
            )
        open_ = ~(whole | lost)
        boxes = _subdivided(region, parents.low[open_], parents.high[open_], np.ceil(wanted[open_]))
        cells = _replaced(cells, chosen, surveyor.cells(*boxes) if open_.any() else parents.take(open_))
    cells = joined(cells, finest)
    return cells.take(np.argsort(cells.low[:, 0])), holes.take(np.argsort(holes.low[:, 0]))


def weighted_gap(region: Region, cells: Cells) -> Array:
    return np.where(region.at_rim(cells.low, cells.high).any(1), cells.upper + _RIM_WEIGHT, cells.gap)


def _best_halves(surveyor: Surveyor, parents: Cells) -> Cells:
    """Try a cut along every axis. Keep the one that gains most or, if none gains much, the longest side's."""
    count, dimension = parents.low.shape
    middle, length = surveyor.region.cuts(parents.low, parents.high)
    low, high, middle = (np.tile(each, (dimension, 1)) for each in (parents.low, parents.high, middle))
    children = surveyor.cells(*halves(low, high, np.repeat(np.arange(dimension), count), middle))
    with np.errstate(invalid="ignore"):
        remaining = np.logaddexp(*children.gap.reshape(2, dimension, count)).T
        gain = np.where(length > 0, np.nan_to_num(parents.gap[:, None] - remaining), -np.inf)
        # Far out, where bounds are astronomical, only a gain in their order of magnitude counts.
        worthwhile = gain.max(1) > 0.04 + np.nan_to_num(np.minimum(parents.thickness, 1e300) / 1e3) * (
            parents.thickness < np.inf
        )
    axis = np.where(worthwhile, gain.argmax(1), length.argmax(1))
    first = axis * count + np.arange(count)
    return children.take(np.concatenate([first, first + dimension * count]))


def refine_space(surveyor: Surveyor, guess: float) -> Cells:
    """The cells of a kernel of several numbers. `guess` is a rough log of its mass."""
    region = surveyor.region
    cells = surveyor.cells(region.low[None], region.high[None])
    finest = cells.take(np.arange(0))
    while len(cells.low) and not _is_exhausted(surveyor, cells):
        gap, mass = weighted_gap(region, cells), np.logaddexp(log_sum(cells.lower), log_sum(finest.lower))
        allowed = _allowed(surveyor, cells, _IN_SPACE)
        if log_sum(gap) <= mass + allowed:
            break
        threshold = min(log_sum(gap) - 0.1, max(mass, guess) + allowed + 1) - math.log(len(gap))
        chosen = _largest(
            gap, min(threshold, np.nextafter(gap.max(), -np.inf)), max(surveyor.batch // 2, len(gap) // 4, 4)
        )
        parents = cells.take(chosen)
        whole = region.cuts(parents.low, parents.high)[1].max(1) == 0
        finest = joined(finest, parents.take(whole))
        if (finest.upper == np.inf).any():
            break
        cells = _replaced(
            cells,
            chosen,
            parents.take(~whole) if whole.all() else _best_halves(surveyor, parents.take(~whole)),
        )
    return joined(cells, finest)
