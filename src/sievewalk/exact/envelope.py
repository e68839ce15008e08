"""Build an envelope from a kernel alone, and refuse the kernels for which none can be trusted."""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sievewalk.errors import EnvelopeError, ModelError
from sievewalk.exact.bounds.enclosure import Enclosure, Watcher, lacks_rule
from sievewalk.exact.cells import Cells, Limits, Prober, Prover, Surveyor, log_sum
from sievewalk.exact.ends import MOST_OMITTED, Line, Path, Tail, follow, paths_to_ends, refuse_divergence
from sievewalk.exact.flat_kernel import FlatKernel
from sievewalk.exact.locate import locate
from sievewalk.exact.outskirts import share_outside
from sievewalk.exact.refine import refine_line, refine_space, weighted_gap
from sievewalk.exact.region import Region
from sievewalk.exact.restate import restated
from sievewalk.graph import Array, Node
from sievewalk.graph.intervals import Bounds
from sievewalk.kernel import Kernel

_MOST_DIMENSIONS, _MOST_PROBED_DIMENSIONS = 6, 3
_MOST_ROUNDED_OFF = 1e-2  # the share of the mass that a bounded density may have in its last few doubles
# A stretch without bounds can pass for a point only if it is this short beside the bulk, or this many doubles long.
_WIDEST_POLE, _DOUBLES_IN_A_POLE = 1e-3, 2**10
_WIDEST_BRACKET = math.log(100)
# The squeeze is the last to tighten. Without a good one, an envelope serves if this share of it is accepted.
_LEAST_ACCEPTANCE = 2e-3
_LARGEST_LOG = 2.0**42  # beyond this, doubles are over 0.001 apart
_MOST_POLES = 64
# How far out, and how near to a bound, a kernel is probed when nothing can be proved.
_PROBED_REACH, _PROBED_APPROACH = 2.0**40, 2.0**-330


class CellEnvelope(NamedTuple):
    region: Region
    cells: Cells
    certified: bool
    log_normalizer: tuple[float, float]


class UnprovedError(EnvelopeError):
    """No bound could be proved, though one may exist."""


def obstacle_to_proof(kernel: Kernel) -> str | None:
    if not kernel.compiled:
        return f"the kernel cannot be traced ({kernel.obstacle})"
    if kernel.solves_odes:
        return "no bounds are known for the solution of an ODE"
    if kernel.endless:
        return "no bounds are known for a loop whose length depends on a parameter"
    unknown = Enclosure(list(kernel.variables.values()), [kernel.node]).unknown_ops
    return f"no bounds are known for {', '.join(sorted(unknown))}" if unknown else None


def require_few_dimensions(kernel: Kernel, most: int = _MOST_DIMENSIONS) -> None:
    count = sum(math.prod(support.free_shape) for support in kernel.supports.values())
    if count > most:
        raise EnvelopeError(
            f"An envelope in {count} dimensions would need too many boxes: the limit is {most}. Use sw.sample."
        )


def require_mass(log_masses: Array) -> None:
    if not (log_masses > -np.inf).any():
        raise ModelError("The kernel is -inf or NaN throughout its support. Check the support and the data.")


def require_resolution(log_mass: float) -> None:
    if _LARGEST_LOG < abs(log_mass) < math.inf:
        raise EnvelopeError(
            f"The log-kernel is about {log_mass:.3g} at its peak, where doubles are {math.ulp(log_mass):.1g} "
            "apart, so rounding would distort the draws. Leave out its constant terms."
        )


@np.errstate(all="ignore")
def proved_envelope(target: FlatKernel) -> CellEnvelope:
    if obstacle := obstacle_to_proof(target.kernel):
        raise UnprovedError(f"No envelope can be proved, because {obstacle}.")
    if target.dimension == 1:
        return _on_line(Prover(Region(target), [restated(target)]))
    (centre, layouts, log_mass), nodes = locate(target, 1024), [restated(target)]
    for layout in layouts[:-1]:
        with contextlib.suppress(UnprovedError):
            return _in_space(Prover(Region(target, centre, *layout), nodes), log_mass, nodes)
    return _in_space(Prover(Region(target, centre, *layouts[-1]), nodes), log_mass, nodes)


@np.errstate(all="ignore")
def probed_envelope(target: FlatKernel) -> CellEnvelope:
    require_few_dimensions(target.kernel, _MOST_PROBED_DIMENSIONS)
    if target.dimension == 1:
        around = np.zeros(1), np.full(1, 2.0**-20)
        return _on_line(Prober(Region(target, *around, reach=_PROBED_REACH, approach=_PROBED_APPROACH)))
    centre, layouts, log_mass = locate(target, 256)
    return _in_space(Prober(Region(target, centre, *layouts[0], reach=_PROBED_REACH)), log_mass)


def line_through(surveyor: Surveyor, point: Array, axis: int) -> Line:
    def line(low: Array, high: Array, watch: Watcher | None) -> Limits:
        starts, ends = (np.where(np.arange(len(point)) == axis, each[:, None], point) for each in (low, high))
        if isinstance(surveyor, Prover):
            return Limits(*surveyor.enclose(starts, ends, tilted=False, watch=watch)[0][:2])
        return surveyor.at(starts)

    return line


def tails(surveyor: Surveyor, point: Array, axis: int, log_total: float | None) -> list[tuple[Path, Tail]]:
    """What lies beyond each end of one axis, on the line through a point. Raises if that diverges."""
    region, line, found = surveyor.region, line_through(surveyor, point, axis), []
    whole = bool(region.whole[axis])
    ends = region.bounds[0, axis], region.bounds[1, axis] - whole, region.low[axis], region.high[axis] - whole
    for path in paths_to_ends(*map(float, ends), whole=whole):
        found.append((path, follow(line, path, log_total, float(point[axis]))))
        # Integers may run out before a finite bound does, which is no divergence.
        if not (path.outward and math.isfinite(ends[path.sign > 0])):
            refuse_divergence(found[-1][1], path, region.target.names[axis], alone=len(point) == 1)
    return found


def omitted_share(path: Path, tail: Tail, log_total: float, name: str) -> float:
    share = math.exp(min(tail.log_mass - log_total, 0.0)) if tail.log_mass > -math.inf else 0.0
    if share <= (_MOST_ROUNDED_OFF if tail.harmless else MOST_OMITTED):
        return share
    amount = "its mass has not died out" if share > 0.5 else f"about {share:.1g} of its mass is still to come"
    raise EnvelopeError(
        f"The kernel is beyond double precision, or else improper. As {name} goes to {path.end:.10g} it can "
        f"be followed only to {name} = {tail.wall!r}, and there {amount}. Past that point it overflows, is "
        f"+inf or is lost in rounding. Rewrite it in logs, draw a transform of {name} such as its log, or "
        f"give {name} narrower bounds."
    )


def _require_rules(surveyor: Surveyor, holes: Cells) -> None:
    """A hole may be left out only where doubles fail, and never where the bounds do."""
    places = holes.low / 2 + holes.high / 2

    def watch(node: Node, bounds: Bounds) -> None:
        if (unknown := lacks_rule(node, bounds)).any():
            culprit = "a loop that long" if node.op == "item" else f"{node.op} of a negative number"
            raise UnprovedError(
                f"No envelope can be proved, because no bounds are known for {culprit}, as at "
                f"{surveyor.region.target.describe(places[np.argmax(unknown)])}."
            )

    if isinstance(surveyor, Prover):
        surveyor.at(places, watch)


def _bulk_width(cells: Cells) -> float:
    """Of the stretch that has all but a thousandth of the squeeze's mass on either side."""
    totals = np.exp(cells.lower - cells.lower.max()).cumsum()
    first, last = totals.searchsorted(totals[-1] * np.array([1e-3, 1 - 1e-3]))
    return float(cells.high[last, 0] - cells.low[first, 0])


def _poles(
    surveyor: Surveyor, cells: Cells, holes: Cells, ends: list[tuple[Path, Tail]], log_total: float
) -> float:
    """The share of mass in the holes that no end accounts for. Each must be a pole that dies out."""
    region, name, bulk = surveyor.region, surveyor.region.target.names[0], _bulk_width(cells)

    def widest_at(point: float) -> float:
        """How the kernel falls towards a point says nothing of a long stretch around it."""
        return max(_WIDEST_POLE * bulk, _DOUBLES_IN_A_POLE * math.ulp(point))

    low, high, line = holes.low[:, 0], holes.high[:, 0], line_through(surveyor, np.zeros(1), 0)
    for path, tail in ends:
        inner = low < tail.wall if (path.sign > 0) == path.outward else high > tail.wall
        if not path.outward:
            inner |= np.maximum(high - path.end, path.end - low) > widest_at(path.end)
        low, high = low[inner], high[inner]
    share = 0.0
    for _ in range(_MOST_POLES):
        if not len(low):
            return share
        run = np.argmax(np.append(low[1:] > high[:-1], True))
        pole = float(
            np.clip(0.0, low[0], high[run]) if low[0] * high[run] <= 0 else low[0] / 2 + high[run] / 2
        )
        if region.whole[0]:
            region.target.verify(low[:1, None])
            break
        if high[run] - low[0] > widest_at(pole):
            raise UnprovedError(
                f"The kernel overflows, is +inf or is lost in rounding from {name} = {low[0]:.10g} to "
                f"{high[run]:.10g}. Rewrite it in logs, or give {name} narrower bounds."
            )
        walls = []
        for sign, room in ((-1.0, pole - float(region.low[0])), (1.0, float(region.high[0]) - pole)):
            nearest = max(float(high[run] - low[0]), 2 * float(np.spacing(abs(pole))))
            path = Path(pole, sign, min(room, max(2.0**32 * nearest, 1.0)), nearest)
            tail = follow(line, path, log_total) if path.start > 4 * nearest else Tail(pole, math.inf)
            refuse_divergence(tail, path, name)
            share += omitted_share(path, tail, log_total, name)
            walls.append(tail.wall)
        rest = (low < max(walls[0], pole - widest_at(pole))) | (high > min(walls[1], pole + widest_at(pole)))
        low, high = low[rest], high[rest]
    raise UnprovedError(
        f"The kernel has no bound near {name} = {low[0]:.10g}, nor a pole there that dies out."
    )


def _on_line(surveyor: Surveyor) -> CellEnvelope:
    cells, holes = refine_line(surveyor)
    name, log_total = surveyor.region.target.names[0], log_sum(cells.lower)
    heaviest = (cells.low / 2 + cells.high / 2)[np.argmax(cells.lower)] if len(cells.low) else np.zeros(1)
    if len(holes.low):
        _require_rules(surveyor, holes)
    ends = tails(surveyor, heaviest, 0, log_total)
    if len(holes.low) and log_total == -math.inf:
        surveyor.region.target.verify((holes.low / 2 + holes.high / 2)[[len(holes.low) // 2]])
        raise UnprovedError(f"Rounding errors swamp the kernel, as at {name} = {holes.low[0, 0]:.10g}.")
    omitted = _poles(surveyor, cells, holes, ends, log_total) if len(holes.low) else 0.0
    if log_total > -math.inf:
        omitted += sum(omitted_share(path, tail, log_total, name) for path, tail in ends)
    return _finished(surveyor, cells, cells.gap, omitted)


def _in_space(surveyor: Surveyor, guess: float, nodes: Sequence[Node] = ()) -> CellEnvelope:
    region, omitted = surveyor.region, 0.0
    centre = np.where(region.whole, np.floor(region.centre), region.centre)
    centre = np.clip(centre, region.low, region.high - region.whole)
    height = float(surveyor.at(centre[None]).least[0])
    ends = [tails(surveyor, centre, axis, None) for axis in range(len(centre))]
    for axis, name in enumerate(region.target.names if math.isfinite(height + guess) else ()):
        log_line = height + math.log(2 * region.scale[axis])
        omitted += sum(omitted_share(path, tail, log_line, name) for path, tail in ends[axis])
    cells = refine_space(surveyor, guess)
    envelope = _finished(surveyor, cells, weighted_gap(region, cells), omitted, guess)
    if not isinstance(surveyor, Prover):
        return envelope
    low, high = envelope.log_normalizer
    return envelope._replace(log_normalizer=(low, high + math.log1p(share_outside(surveyor, nodes, high))))


def _finished(
    surveyor: Surveyor, cells: Cells, gap: Array, omitted: float, guess: float = -math.inf
) -> CellEnvelope:
    """`guess` is a rough log of the kernel's mass. It only decides whether drawing would be too slow."""
    region = surveyor.region
    lower, upper = log_sum(cells.lower), log_sum(cells.upper)
    require_mass(cells.upper)
    if abs(upper - lower) < abs(upper) / 1e6:
        require_resolution(upper)
    at_rim = log_sum(gap[region.at_rim(cells.low, cells.high).any(1)])
    serves = upper < guess - math.log(_LEAST_ACCEPTANCE) and at_rim < guess + _WIDEST_BRACKET
    if not (serves or log_sum(gap) - lower < _WIDEST_BRACKET):
        worst = region.points((cells.low / 2 + cells.high / 2)[[np.argmax(gap)]])[0]
        raise UnprovedError(
            f"The envelope is still too loose with {len(gap):,} boxes, above all near {region.target.describe(worst)}. "
            "The kernel may be improper, too narrow for doubles, or too intricate for its dimension. "
            "Narrower bounds may help."
        )
    rounding = 2.0**-48 * (abs(upper) + 1000)  # of the masses and their sums
    bracket = lower - rounding, upper + math.log1p(2 * omitted) + rounding
    return CellEnvelope(region, cells.take(cells.upper > -np.inf), isinstance(surveyor, Prover), bracket)
