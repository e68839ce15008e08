"""Follow a kernel towards an end or a pole, to see whether its mass dies out before doubles do.

Everything here looks at the log of the mass per binade: the log-kernel plus the log of the distance. That
must fall on the way, and the rate at which it falls gives the mass that lies beyond the last usable probe.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sievewalk.errors import ImproperError
from sievewalk.exact.bounds.enclosure import Enclosure, Watcher, leaves_range
from sievewalk.exact.cells import Limits, limits_of
from sievewalk.exact.region import LARGEST, LEAST, innermost
from sievewalk.graph import Array, Node
from sievewalk.graph.intervals import Bounds
from sievewalk.supports import Box, Support

# Bounds on a kernel of one number over intervals, given their lower and upper ends.
Line = Callable[[Array, Array, Watcher | None], Limits]

# The share of the mass that may lie beyond one end or within one pole, where doubles cannot reach it.
MOST_OMITTED = 1e-6
_BINADES_A_RUNG, _ZOOMS = 16, 4
_NOISE = 1e-3  # the most doubt about a log-kernel that leaves a probe usable
_NEGLIGIBLE = 100.0  # a log ratio of masses


class Path(NamedTuple):
    """The points `origin + sign * distance`, for distances from `start` to `stop`."""

    origin: float
    sign: float
    start: float
    stop: float
    whole: bool = False

    @property
    def outward(self) -> bool:
        return self.stop > self.start

    @property
    def end(self) -> float:
        return self.sign * math.inf if self.outward else self.origin

    def points(self, distances: Array) -> Array:
        points = np.clip(self.origin + self.sign * distances, -LARGEST, LARGEST)
        return np.rint(points) if self.whole else points


class Tail(NamedTuple):
    """What lies beyond `wall`, the last point that could be judged."""

    wall: float
    log_mass: float = -math.inf  # an estimate, infinite if the mass is not seen to die out
    diverges: bool = False
    harmless: bool = False  # whether only the last few doubles of a bounded density are lost
    looks_like_density: bool = False


class _Probes(NamedTuple):
    points: Array
    distances: Array
    least: Array  # of the log mass per binade
    most: Array
    fragile: Array  # whether some step of the computation has nearly left the range of doubles

    @property
    def clear(self) -> Array:
        doubt = self.most - self.least
        found: Array = np.isfinite(doubt) & (doubt < _NOISE + 1e-6 * abs(self.most)) & ~self.fragile
        return found


def _watched(line: Line, low: Array, high: Array) -> tuple[Limits, Array]:
    fragile = np.zeros(len(low), bool)

    def watch(node: Node, bounds: Bounds) -> None:
        if node.dtype is float:
            fragile[:] |= leaves_range(node, bounds)

    return line(low, high, watch), fragile


def _probe(line: Line, path: Path, distances: Array) -> _Probes:
    points = path.points(distances)
    actual = abs(points - path.origin)
    (least, most), fragile = _watched(line, points, points)
    return _Probes(points, actual, least + np.log(actual), most + np.log(actual), fragile)


def _between(first: float, last: float, count: int) -> Array:
    distances = np.exp2(np.linspace(math.log2(first), math.log2(last), count))
    distances[[0, -1]] = first, last
    return np.clip(distances, min(first, last), max(first, last))


def follow(line: Line, path: Path, log_total: float | None = None, through: float | None = None) -> Tail:
    """`through` is a point where the kernel is known to be positive, and `log_total` its rough mass."""
    with np.errstate(all="ignore"):
        count = 2 + int(abs(math.log2(path.stop) - math.log2(path.start)) / _BINADES_A_RUNG)
        rungs = _between(path.start, path.stop, count)
        if through is not None and rungs.min() < path.sign * (through - path.origin) < rungs.max():
            rungs = np.sort(np.append(rungs, abs(through - path.origin)))[:: 1 if path.outward else -1]
        ladder = _probe(line, path, rungs)
        clear = np.flatnonzero(ladder.clear)
        if not len(clear):
            return Tail(float(ladder.points[-1]), -math.inf if (ladder.most == -np.inf).all() else math.inf)
        negligible = (ladder.least[clear].max() if log_total is None else log_total) - _NEGLIGIBLE
        last = int(clear[-1])
        if not (ladder.most[last:] < negligible).all():
            return _beyond(line, path, ladder, last, negligible)
        # A floor may have no mass to speak of where the path stops, and all of it further out.
        as_floor = ladder.most[last] + math.log(LARGEST) - math.log(ladder.distances[last])
        suspect = path.outward and last == len(rungs) - 1 and as_floor > negligible
        if suspect and (tail := _beyond(line, path, ladder, last, negligible)).diverges:
            return tail
        return Tail(float(ladder.points[last]))


def _beyond(line: Line, path: Path, ladder: _Probes, rung: int, negligible: float) -> Tail:
    probes, last = ladder, rung
    for _ in range(_ZOOMS if rung + 1 < len(ladder.points) else 0):
        probes = _probe(line, path, _between(probes.distances[last], probes.distances[last + 1], 17))
        last = int(np.flatnonzero(probes.clear[:-1]).max(initial=0))
    wall, distance = float(probes.points[last]), float(probes.distances[last])
    if last + 1 < len(probes.points):
        ends = np.sort(probes.points[last : last + 2])
        by_range = probes.fragile[last + 1] or _watched(line, ends[:1], ends[1:])[1][0]
        if probes.most[last + 1] == -np.inf and not by_range:
            return Tail(wall)  # the kernel itself ends here
        if by_range and probes.most[last] < negligible:
            return Tail(wall)
        if probes.least[last + 1] == np.inf and not by_range and path.outward:
            return Tail(wall, math.inf)
    steps = np.clip(
        distance * (0.5 if path.outward else 2.0) ** np.arange(3),
        min(path.start, path.stop),
        max(path.start, path.stop),
    )
    near = _probe(line, path, steps)
    heights, doubt = near.most, (near.most - near.least).max()
    spans = abs(np.diff(np.log(near.distances)))
    rise, earlier_rise = -np.diff(heights) / spans
    tolerance = 4 * doubt + 1e-9
    rising = rise > -tolerance if doubt < _NOISE else rise > tolerance
    falls_later = (ladder.most[rung + 1 :] > -np.inf) & (ladder.most[rung + 1 :] < heights[0] - 1)
    if near.clear.all() and rising and rise > earlier_rise - tolerance - _NOISE and not falls_later.any():
        value = heights[0] - math.log(distance)
        return Tail(wall, math.inf, diverges=True, looks_like_density=path.outward and abs(value) < 1e-6)
    fall = -rise
    if rung and not fall > 0 and ladder.least[rung - 1] > heights[0] + 5:  # the tail oscillates
        fall = (ladder.least[rung - 1] - heights[0]) / abs(math.log(distance / ladder.distances[rung - 1]))
    if not fall > 0:
        return Tail(wall, math.inf)
    harmless = not path.outward and fall > 0.99 and distance <= 4 * np.spacing(abs(path.origin))
    return Tail(wall, float(heights[0] - math.log(fall)), harmless=bool(harmless))


def paths_to_ends(low: float, high: float, first: float, last: float, *, whole: bool) -> list[Path]:
    """A path to each end of a support, of which the stretch from `first` to `last` is covered."""
    paths = []
    for bound, covered, other, sign in ((low, first, high, -1.0), (high, last, low, 1.0)):
        if math.isfinite(bound) and not whole:
            start = min(abs(other / 2 - bound / 2), max(2.0**64, abs(bound)))
            paths.append(Path(bound, -sign, start, abs(covered - bound)))
        elif bound != covered:
            origin = other if math.isfinite(other) and sign * other > 0 else 0.0
            start = 1.0 if whole else max(2.0**-64, float(np.spacing(abs(origin))))
            paths.append(Path(origin, sign, start, abs(covered - origin), whole))
    return [path for path in paths if path.start != path.stop]


def refuse_divergence(tail: Tail, path: Path, name: str, *, alone: bool = True) -> None:
    """`alone` says that the kernel has no other coordinates, held fixed."""
    if not tail.diverges:
        return
    side = "" if path.outward else " from above" if path.sign > 0 else " from below"
    end = f"{path.end:+}" if path.outward else f"{path.end:.10g}"
    remedy = f"Give {name} a proper prior or narrower bounds, and look for a missing term."
    if tail.looks_like_density:
        remedy = f"It levels out at 0 there: did you pass a density instead of its log? If not: {remedy}"
    subject = "The kernel" if alone else f"The kernel, as a function of {name},"
    raise ImproperError(
        f"{subject} is improper: its integral diverges as {name} goes to {end}{side}. {remedy}"
    )


def require_proper(log_kernel: Node, variable: Node, support: Support, name: str) -> None:
    """Raise `ImproperError` if the kernel of one scalar is shown to diverge at an end of its support."""
    enclosure = Enclosure([variable], [log_kernel])
    if not isinstance(support, Box) or support.low.size != 1 or enclosure.unknown_ops:
        return
    whole = support.dtype is int

    def line(low: Array, high: Array, watch: Watcher | None) -> Limits:
        shape = (*variable.shape, 1, -1)
        given = Bounds(low.reshape(shape), high.reshape(shape), whole=whole)
        return limits_of(enclosure(given, watch=watch)[0], len(low))

    bounds = np.array([support.low.item(), support.high.item()])
    covered = innermost(bounds, bounds[::-1], np.array(whole), LEAST, LARGEST)
    for path in paths_to_ends(*bounds.tolist(), *covered.tolist(), whole=whole):
        refuse_divergence(follow(line, path), path, name, alone=False)
