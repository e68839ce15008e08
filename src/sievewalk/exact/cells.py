"""Boxes with an envelope and a squeeze on each, and the two ways to get them: by proof, or by probing."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from sievewalk.exact.bounds.affine import form_of, make_form, tightened
from sievewalk.exact.bounds.enclosure import Enclosure, Watcher
from sievewalk.exact.region import Region
from sievewalk.graph import Array, Node
from sievewalk.graph.intervals import EPSILON, NEVER, Bounds

# The entries in one temporary array: few enough to stay in the cache.
_CHUNK_ENTRIES = 2**16
# The work that one call of an untraceable kernel is taken to be.
_CALL_COST = 60
_MARGIN = 0.03  # how far a guessed envelope stays above the highest probe


class Cells(NamedTuple):
    """Over each box the log-kernel is between `level + slopes @ position` and that less `thickness`.

    A position runs from -1 to 1 along each axis. `upper` and `lower` are the logs of the two masses.
    """

    low: Array
    high: Array
    level: Array
    slopes: Array
    thickness: Array
    upper: Array
    lower: Array

    def take(self, which: Array) -> Cells:
        return Cells(*(field[which] for field in self))

    @property
    def gap(self) -> Array:
        """The log of the mass between envelope and squeeze."""
        with np.errstate(all="ignore"):
            found: Array = self.upper + np.log(-np.expm1(-self.thickness))
        return np.fmax(found, -np.inf)


def joined(*parts: Cells) -> Cells:
    return Cells(*map(np.concatenate, zip(*parts, strict=True)))


def log_sum(logs: Array) -> float:
    peak = logs.max(initial=-np.inf)
    return float(peak + np.log(np.exp(logs - peak).sum())) if np.isfinite(peak) else float(peak)


def log_mean_of_tilt(slopes: Array) -> Array:
    """The log of the mean of exp(slopes @ position) over a box."""
    size = np.maximum(abs(slopes), 1e-150)
    found: Array = (size + np.log(-np.expm1(-2 * size) / (2 * size))).sum(1)
    return found


def tilted_fraction(slopes: Array, uniform: Array) -> Array:
    """How far along its axis a draw from the density exp(slope * position) lies, by inversion."""
    rate = 2 * np.maximum(abs(slopes), 1e-150)
    from_top = -np.log1p(np.where(slopes > 0, 1 - uniform, uniform) * np.expm1(-rate)) / rate
    fraction: Array = np.where(slopes > 0, 1 - from_top, from_top).clip(0.0, 1.0)
    return fraction


def make_cells(low: Array, high: Array, level: Array, slopes: Array, thickness: Array) -> Cells:
    with np.errstate(all="ignore"):
        upper = level + log_mean_of_tilt(slopes) + np.log(high - low).sum(1)
        lower = np.fmax(upper - thickness, -np.inf)
    return Cells(
        low, high, level, slopes, np.fmin(thickness, np.inf), upper, np.where(upper < np.inf, lower, -np.inf)
    )


class Limits(NamedTuple):
    """Bounds on a log density, with NaN counted as -inf."""

    least: Array
    most: Array


class Enclosed(NamedTuple):
    """`Limits`, and a plane that the log density is within `radius` of."""

    least: Array
    most: Array
    centre: Array
    radius: Array
    slopes: Array


class Surveyor(Protocol):
    """Finds what a kernel can be. `work` counts array entries computed, and so does not depend on a clock."""

    region: Region
    work: int
    batch: int  # as many boxes as cost little more than one
    finest: float  # the least share of mass between envelope and squeeze that is worth any work

    def cells(self, low: Array, high: Array) -> Cells: ...

    def at(self, places: Array, watch: Watcher | None = None) -> Limits: ...


def limits_of(bounds: Bounds, count: int) -> Limits:
    low = bounds.low if bounds.nan is NEVER else np.where(bounds.nan, -np.inf, bounds.low)
    # An end that is itself NaN proves nothing, and must not pass for a box without mass.
    return Limits(
        *(np.broadcast_to(end[0], count) for end in (np.fmax(low, -np.inf), np.fmin(bounds.high, np.inf)))
    )


class Prover:
    """Bounds log densities by interval and affine arithmetic. The first of them gets the envelope."""

    finest = 2e-4

    def __init__(self, region: Region, nodes: Sequence[Node]) -> None:
        self.region, self.work = region, 0
        self.enclosure = Enclosure(region.inputs, region.expressed(nodes))
        self.batch = max(4, self.enclosure.overhead // self.enclosure.cost)

    def _inputs(self, low: Array, high: Array, *, tilted: bool) -> list[Bounds]:
        inputs = []
        for axis, whole in enumerate(self.region.whole):
            start, end = np.array(low[None, :, axis]), np.array(high[None, :, axis])
            if not tilted:
                inputs.append(Bounds(start, end, whole=bool(whole)))
                continue
            slopes = np.zeros(low.shape[::-1])
            slopes[axis] = end / 2 - start / 2
            radius = np.maximum(-start, end) * (2 * EPSILON) + 2e-323
            form = make_form(start / 2 + end / 2 - whole / 2, slopes, radius)
            inputs.append(tightened(Bounds(start, end - whole, whole=bool(whole)), form))
        return inputs

    def enclose(
        self, low: Array, high: Array, *, tilted: bool, watch: Watcher | None = None
    ) -> list[Enclosed]:
        """What is proved of each log density. Without `tilted` the ends are points, and only limits count."""
        step = len(low) if watch else max(1, _CHUNK_ENTRIES // (self.enclosure.widest * (low.shape[1] + 3)))
        chunks = []
        with np.errstate(all="ignore"):
            for start in range(0, len(low), step):
                box = low[start : start + step], high[start : start + step]
                results = self.enclosure(*self._inputs(*box, tilted=tilted), watch=watch)
                chunks.append([self._enclosed(bounds, *box) for bounds in results])
        self.work += (len(low) * self.enclosure.cost + self.enclosure.overhead) // (1 if tilted else 4)
        return [
            Enclosed(*map(np.concatenate, zip(*parts, strict=True))) for parts in zip(*chunks, strict=True)
        ]

    def _enclosed(self, bounds: Bounds, low: Array, high: Array) -> Enclosed:
        form, whole = form_of(bounds), self.region.whole
        centre, radius = (np.broadcast_to(each[0], len(low)) for each in (form.centre, form.radius))
        slopes = np.broadcast_to(form.slopes, low.shape[::-1]).T
        if whole.any():  # a place is up to a half from the middle of its integer's stretch
            radius = radius + (abs(slopes) / (high - low))[:, whole].sum(1)
        return Enclosed(*limits_of(bounds, len(low)), centre, radius, slopes)

    def at(self, places: Array, watch: Watcher | None = None) -> Limits:
        places = np.where(self.region.whole, np.floor(places), places)
        return Limits(*self.enclose(places, places, tilted=False, watch=watch)[0][:2])

    def cells(self, low: Array, high: Array) -> Cells:
        return cells_from(low, high, *self.enclose(low, high, tilted=True)[0])


def cells_from(
    low: Array, high: Array, least: Array, most: Array, centre: Array, radius: Array, slopes: Array
) -> Cells:
    """Each box gets the level envelope or the tilted one, whichever has less mass."""
    with np.errstate(all="ignore"):
        tilted = centre + radius + log_mean_of_tilt(slopes) < most
        if low.shape[1] == 1:  # the table of strips needs cells that are nearly level
            tilted &= abs(slopes[:, 0]) < 1
        thickness = np.where(least > -np.inf, np.where(tilted, 2 * radius, most - least), np.inf)
        return make_cells(
            low,
            high,
            np.where(tilted, centre + radius, most),
            np.where(tilted[:, None], slopes, 0.0),
            thickness,
        )


class Prober:
    """Guesses bounds from the kernel's values at each box's corners and middle. Proves nothing."""

    finest = _MARGIN

    def __init__(self, region: Region) -> None:
        self.region, self.work, self.batch = region, 0, 16

    def at(self, places: Array, watch: Watcher | None = None) -> Limits:
        self.work += _CALL_COST * len(places)
        values = self.region.target.evaluate(self.region.points(places))
        return Limits(values, values)

    def cells(self, low: Array, high: Array) -> Cells:
        last = high - self.region.whole
        corners = [
            np.where(pick, last, low) for pick in itertools.product((False, True), repeat=low.shape[1])
        ]
        places, order = np.unique(np.concatenate([low / 2 + last / 2, *corners]), axis=0, return_inverse=True)
        values = self.at(places).most[order.ravel()].reshape(-1, len(low))
        with np.errstate(all="ignore"):
            most, least = values.max(0), values.min(0)
            # Room for a peak between the probes: from the bulge if there is one to see, or else a factor of 2.
            bulge = np.where(least > -np.inf, abs(values[0] - values[1:].mean(0)), np.log(2))
            margin = np.nan_to_num(2 * bulge) + _MARGIN * (last > low).any(1)
            return make_cells(
                low, high, most + margin, np.zeros(low.shape), most - least + 2 * np.nan_to_num(bulge)
            )
