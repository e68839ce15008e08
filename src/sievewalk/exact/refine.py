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
_MOST_WORK, _MOST_CELLS = 6e7, 300_000
_FEW_CELLS = 5000  # with fewer, the work has gone into rows of data, and more is allowed
# A kernel with a smaller batch is costly, and a tilted box that is thinner is taken to be smooth.
_COSTLY_BATCH, _SMOOTH = 32, 30.0
_FAR_TOO_HIGH, _SLIVER = 100.0, 100.0  # an excess in logs, and a ratio of sides
# A box at the rim counts as if it had this many times its mass, so that almost none is left there.
_RIM_WEIGHT = math.log(1e6)
# Fractions of a cell at which rounding is measured. They are not simple ones, at which steps tend to lie.
_PROBES = np.array([0.2360679774997897, 0.6180339887498949, 0.8541019662496847])


def _allowed(surveyor: Surveyor, cells: Cells, schedule: Array) -> float:
    """The log of the relative gap to settle for. It widens as the work mounts."""
    work = max(surveyor.work, 40 * len(cells.low))
    return max(float(np.interp(math.log(work), *schedule)), math.log(surveyor.finest))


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
    doubtful = (cells.thickness > 1) & (width / 3 <= np.minimum(abs(low), abs(cells.high[:, 0])))
    doubtful &= width > 1024 * surveyor.region.whole
    murky = np.zeros(len(low), bool)
    if doubtful.any():
        least, most = surveyor.at((low[doubtful] + _PROBES[:, None] * width[doubtful]).reshape(-1, 1))
        matters = most + np.log(np.tile(width[doubtful], len(_PROBES))) > floor
        unknown = ~(most - least < 1 + 1e-6 * abs(most)) & matters
        murky[doubtful] = unknown.reshape(len(_PROBES), -1).all(0)
    return murky


def refine_line(surveyor: Surveyor) -> tuple[Cells, Cells]:
    """The cells of a kernel of one number, in order, and the holes where it has no usable bound."""
    region = surveyor.region
    start = np.array([6 if surveyor.batch > 64 else 4])
    cells = surveyor.cells(*_subdivided(region, region.low[None], region.high[None], start))
    cells, holes = _refined_line(surveyor, cells.take(cells.upper > -np.inf))
    if len(holes.low):  # some may have seemed to matter only because the bulk had not yet been found
        cells, holes = _refined_line(surveyor, joined(cells, holes))
    return cells.take(np.argsort(cells.low[:, 0])), holes.take(np.argsort(holes.low[:, 0]))


def _refined_line(surveyor: Surveyor, cells: Cells) -> tuple[Cells, Cells]:
    region = surveyor.region
    finest = holes = cells.take(np.arange(0))
    while len(cells.low) and surveyor.work < _MOST_WORK and len(cells.low) < _MOST_CELLS // 3:
        gap, mass = cells.gap, np.logaddexp(log_sum(cells.lower), log_sum(finest.lower))
        allowed = mass + _allowed(surveyor, cells, _ON_A_LINE)
        if log_sum(gap) <= allowed:
            break
        threshold = allowed - math.log(2 * len(gap))
        chosen = _largest(gap, threshold, max(surveyor.batch // 2, len(gap) // 2, 4))
        parents = cells.take(chosen)
        single = region.cuts(parents.low, parents.high)[1][:, 0] == 0
        lost = (single & (parents.upper == np.inf)) | _is_murky(surveyor, parents, threshold)
        holes, finest = joined(holes, parents.take(lost)), joined(finest, parents.take(single & ~lost))
        # Each cut divides a smooth cell's gap by four. Few cells may as well be cut finely.
        most = 5 if 8 * len(chosen) < surveyor.batch else 2
        times = np.ceil(np.fmin((gap[chosen] - threshold) / math.log(6), most))
        parents, times = parents.take(~(single | lost)), times[~(single | lost)]
        children = (
            surveyor.cells(*_subdivided(region, parents.low, parents.high, times)) if len(times) else parents
        )
        cells = _replaced(cells, chosen, children)
    return joined(cells, finest), holes


def weighted_gap(region: Region, cells: Cells) -> Array:
    return np.where(region.at_rim(cells.low, cells.high).any(1), cells.upper + _RIM_WEIGHT, cells.gap)


def best_halves(surveyor: Surveyor, parents: Cells, mass: float) -> Cells:
    """Try a cut along every axis. Keep the one that gains most or, if none gains much, the longest side's."""
    count, dimension = parents.low.shape
    middle, length = surveyor.region.cuts(parents.low, parents.high)
    low, high, middle = (np.tile(each, (dimension, 1)) for each in (parents.low, parents.high, middle))
    children = surveyor.cells(*halves(low, high, np.repeat(np.arange(dimension), count), middle))
    gaps = children.gap.reshape(2, dimension, count)
    gain = np.where(length > 0, np.nan_to_num(parents.gap[:, None] - np.logaddexp(*gaps).T), -np.inf)
    # Where the bound is far too high, a gain counts only if it is a good part of the excess.
    excess = np.clip(parents.gap - mass, 0.0, 1e300)
    # Cutting a sliver ever thinner may halve the excess each time, and never end it.
    gain[(excess[:, None] > _FAR_TOO_HIGH) & (_SLIVER * length < length.max(1, keepdims=True))] = -np.inf
    worthwhile = gain.max(1) > 0.04 + excess / 10
    # Failing that, a side counts as longer if its cut rules out one half.
    length = length * np.where(mass - 10 > gaps.min(0).T, 30.0, 1.0)
    first = np.where(worthwhile, gain.argmax(1), length.argmax(1)) * count + np.arange(count)
    return children.take(np.concatenate([first, first + dimension * count]))


def _cut(surveyor: Surveyor, parents: Cells, mass: float) -> Cells:
    """Trying every axis is costly with rows of data, and needless where a box is small and smooth."""
    middle, length = surveyor.region.cuts(parents.low, parents.high)
    plain = (surveyor.batch < _COSTLY_BATCH) & (parents.thickness < _SMOOTH) & parents.slopes.any(1)
    parts = [] if plain.all() else [best_halves(surveyor, parents.take(~plain), mass)]
    if plain.any():
        low, high, axis = parents.low[plain], parents.high[plain], length[plain].argmax(1)
        parts.append(surveyor.cells(*halves(low, high, axis, middle[plain])))
    return joined(*parts)


def refine_space(surveyor: Surveyor, guess: float) -> Cells:
    """The cells of a kernel of several numbers. `guess` is a rough log of its mass."""
    region = surveyor.region
    low, high = region.low[None], region.high[None]
    for axis in range(low.shape[1]):  # a cut through the peak gains nothing by itself
        middle, length = region.cuts(low, high)
        if length[0, axis]:
            low, high = halves(low, high, np.full(len(low), axis), middle)
    cells = surveyor.cells(low, high)
    finest = cells.take(np.arange(0))
    while 0 < len(cells.low) < _MOST_CELLS and surveyor.work < _MOST_WORK * (
        1 + 3 * (len(cells.low) < _FEW_CELLS)
    ):
        gap, mass = weighted_gap(region, cells), np.logaddexp(log_sum(cells.lower), log_sum(finest.lower))
        allowed = _allowed(surveyor, cells, _IN_SPACE)
        if log_sum(gap) <= mass + allowed or (finest.upper == np.inf).any():
            break
        mass = np.maximum(mass, guess)
        threshold = min(log_sum(gap) - 0.1, mass + allowed + 1) - math.log(len(gap))
        threshold = min(threshold, np.nextafter(gap.max(), -np.inf))
        chosen = _largest(gap, threshold, max(surveyor.batch // 2, len(gap) // 4, 4))
        parents = cells.take(chosen)
        single = region.cuts(parents.low, parents.high)[1].max(1) == 0
        finest, parents = joined(finest, parents.take(single)), parents.take(~single)
        cells = _replaced(cells, chosen, _cut(surveyor, parents, mass) if len(parents.low) else parents)
    return joined(cells, finest)
