"""Prove, refute or find the M of a given proposal, by branch and bound on log(kernel / proposal).

The search is that of A* sampling (Maddison, Tarlow and Minka 2014) without its Gumbel noise.
"""

import math
from typing import NamedTuple

import numpy as np

from sievewalk.errors import EnvelopeError
from sievewalk.exact.blocks import HOPELESS
from sievewalk.exact.boxes import TOLERANCE
from sievewalk.exact.cells import Prover, cells_from, log_sum
from sievewalk.exact.envelope import UnprovedError, obstacle_to_proof, omitted_share, require_mass, tails
from sievewalk.exact.flat_kernel import FlatKernel, coordinate_bounds
from sievewalk.exact.outskirts import share_outside
from sievewalk.exact.proposal import ScipyProposal, format_bound, refutation
from sievewalk.exact.region import LARGEST, Region, halves
from sievewalk.exact.restate import restated_entries
from sievewalk.graph import Array, Node, arrays, ops
from sievewalk.graph.node import broadcast
from sievewalk.graph.values import evaluate

_MOST_DIMENSIONS = 100
_MOST_WORK = 6e6
# Far out, and in the last doubles of a support, kernel and proposal overflow or cancel, and nothing can be
# said of their ratio. So a box with under the first share of the kernel's mass is not pursued, and a proof
# may leave boxes undecided that together have under the second.
_LOG_NEGLIGIBLE, _LOG_EXCUSED = math.log(1e-30), math.log(1e-12)
# How far above the least M, in logs, a found one may be: at first, and when the work has run out.
_CLOSE, _FAR = 1e-4, 1.0
_PILOT, _SMALL_PILOT = 2**14, 2**10
_PILOT_MARGIN = math.log(1.2)


class Bound(NamedTuple):
    log_bound: float
    certified: bool


class _Boxes(NamedTuple):
    low: Array
    high: Array
    ratio: Array  # an upper bound on the log ratio
    upper: Array  # and bounds on the log of the kernel's mass
    lower: Array


def _log_density(proposal: ScipyProposal) -> Node:
    """With the support tested on the value itself: once standardised, rounding would blur its ends."""
    native, value = proposal.native, proposal.variable
    assert native is not None
    density = native.log_density(value)
    if not native.event_shape and not native.discrete:
        while (
            density.op == "where"
            and density.args[2].is_constant
            and not np.isfinite(density.args[2].value).any()
        ):
            density = broadcast(density.args[1], value.shape)
        low, high = native.support
        density = ops.where((value >= low) & (value <= high), density, -np.inf)
    return arrays.total(density)


class _Search:
    """`best` is the largest log ratio that is sure to be reached, and `witness` is where."""

    def __init__(self, proposal: ScipyProposal, target: FlatKernel) -> None:
        self.proposal, self.target, region = proposal, target, Region(target)
        if target.dimension > 1:
            sample = proposal.draw(256, np.random.default_rng(0)).reshape(256, -1)[:, : target.dimension]
            first, centre, last = np.quantile(sample, [0.16, 0.5, 0.84], axis=0)
            region = Region(target, centre, np.maximum((last - first) / 2, np.spacing(abs(centre))))
        self.kernel = node = restated_entries(target)
        self.prover = Prover(region, [node, node - target.flattened(_log_density(proposal))])
        self.best, self.witness = -math.inf, np.zeros(target.dimension)
        self.log_mass = -math.inf  # at least
        ratios = proposal.log_ratios(proposal.draw(_SMALL_PILOT, np.random.default_rng(0)))
        self.rough_log_mass = log_sum(ratios) - math.log(_SMALL_PILOT)
        self.boxes = self._examined(region.low[None], region.high[None])

    def _examined(self, low: Array, high: Array) -> _Boxes:
        region = self.prover.region
        kernel, ratio = self.prover.enclose(low, high, tilted=True)
        cells = cells_from(low, high, *kernel)
        middle = np.where(region.whole, np.floor(low / 2 + high / 2), low / 2 + high / 2)
        # Try each box's middle, and the corner towards which the ratio rises.
        points = np.concatenate(
            [middle, np.where(ratio.slopes > 0, high - region.whole, np.where(ratio.slopes < 0, low, middle))]
        )
        at_kernel, at_ratio = self.prover.enclose(points, points, tilted=False)
        # An infinite ratio may only be an overflow, unless mass is at stake or the proposal ends there.
        log_mass = max(self.log_mass, self.rough_log_mass)
        matters = np.tile(cells.lower > log_mass + _LOG_NEGLIGIBLE, 2) & math.isfinite(log_mass)
        infinite = (
            (at_ratio.least == np.inf) & (at_kernel.most < np.inf) & (matters | self._is_unreachable(points))
        )
        sure = np.where((at_ratio.least < np.inf) | infinite, at_ratio.least, -np.inf)
        if sure.max() > self.best:
            tied = np.flatnonzero(sure == sure.max())
            self.best, self.witness = float(sure.max()), points[tied[np.argmax(at_kernel.least[tied])]]
        return _Boxes(low, high, ratio.most, cells.upper, cells.lower)

    def _is_unreachable(self, points: Array) -> Array:
        native, shape = self.proposal.native, self.proposal.support.shape
        if native is None or native.event_shape:
            return np.zeros(len(points), bool)
        ends = (
            np.broadcast_to(end, shape).ravel()[: points.shape[1]] for end in evaluate(native.support, {})
        )
        return np.asarray(((points < next(ends)) | (points > next(ends))).any(1))

    def undecided(self, ceiling: float) -> Array:
        self.log_mass = max(self.log_mass, log_sum(self.boxes.lower))
        return np.flatnonzero(
            (self.boxes.ratio > ceiling) & (self.boxes.upper > self.log_mass + _LOG_NEGLIGIBLE)
        )

    def proved(self) -> float:
        """The least log M that holds in all boxes but some of excusable mass."""
        order = np.argsort(-self.boxes.ratio)
        excused = np.logaddexp.accumulate(self.boxes.upper[order]) <= log_sum(self.boxes.lower) + _LOG_EXCUSED
        return float(self.boxes.ratio[order][~excused].max(initial=self.best))

    def cut(self, chosen: Array) -> bool:
        """Cut the worst of these boxes. False if none can be cut, or the work has run out."""
        region, boxes = self.prover.region, self.boxes
        chosen = chosen[region.cuts(boxes.low[chosen], boxes.high[chosen])[1].max(1) > 0]
        if not len(chosen) or self.prover.work * math.sqrt(self.target.dimension) > _MOST_WORK:
            return False
        chosen = chosen[
            np.argsort(-boxes.ratio[chosen], kind="stable")[: max(self.prover.batch, len(chosen) // 2)]
        ]
        low, high = boxes.low[chosen], boxes.high[chosen]
        for _ in range(max(1, min(4, int(math.log2(self.prover.batch / len(chosen)))))):
            middle, length = region.cuts(low, high)
            can = length.max(1) > 0
            cut = halves(low[can], high[can], length[can].argmax(1), middle[can])
            low, high = np.concatenate([low[~can], cut[0]]), np.concatenate([high[~can], cut[1]])
        children = self._examined(low, high)
        self.boxes = _Boxes(
            *(
                np.concatenate([np.delete(old, chosen, 0), new])
                for old, new in zip(boxes, children, strict=True)
            )
        )
        return True

    def refuse_hopeless(self, log_bound: float, log_masses: Array, *, found: bool) -> None:
        if not -math.inf < log_sum(log_masses) - log_bound < math.log(HOPELESS):
            return
        cause = f"{format_bound(log_bound)} is far too large. Lower it, or leave it out to have it found."
        if found:
            cause = (
                f"It needs {format_bound(log_bound)} at {self.target.describe(self.witness)}: its tails are "
                "too light, or it misses a peak or a pole. Change it, or leave it out."
            )
        raise EnvelopeError(f"Under one candidate in a million from this proposal would be accepted. {cause}")


def _obstacle(proposal: ScipyProposal) -> str | None:
    if proposal.node is None:
        return "the proposal's density cannot be traced"
    if coordinate_bounds(proposal.support) is None or math.prod(proposal.support.shape) > _MOST_DIMENSIONS:
        return "boxes cannot cover this support"
    return obstacle_to_proof(proposal.kernel)


def _started(proposal: ScipyProposal) -> _Search:
    search = _Search(proposal, FlatKernel(proposal.kernel))
    if search.target.dimension == 1:
        for path, tail in tails(search.prover, np.zeros(1), 0, None):
            if math.isfinite(search.rough_log_mass):
                omitted_share(path, tail, search.rough_log_mass, search.target.names[0])
    else:
        share_outside(search.prover, [search.kernel], search.rough_log_mass)
    return search


def _try_outskirts(proposal: ScipyProposal, log_bound: float) -> None:
    values = proposal.outskirts()
    ratios = proposal.log_ratios(values)
    if ratios.max(initial=-np.inf) > log_bound + TOLERANCE:
        worst = int(np.argmax(ratios))
        raise refutation(proposal.describe(values[worst]), float(ratios[worst]), log_bound)


def _unproved(proposal: ScipyProposal, log_bound: float) -> Bound:
    """Candidates will test M, but only where they go. So try some places where they seldom or never do."""
    _try_outskirts(proposal, log_bound)
    return Bound(log_bound, certified=False)


def _refuted(search: _Search, log_bound: float) -> EnvelopeError:
    if search.best == math.inf:  # a place just beyond the proposal's end says more than a far one
        _try_outskirts(search.proposal, LARGEST)
    return refutation(search.target.describe(search.witness), search.best, log_bound)


@np.errstate(all="ignore")
def check_bound(proposal: ScipyProposal, log_bound: float) -> Bound:
    """Raises if M is refuted. It is certified only if it is proved."""
    if _obstacle(proposal):
        return _unproved(proposal, log_bound)
    search, ceiling = _started(proposal), log_bound + TOLERANCE
    while search.best <= ceiling and len(open_ := search.undecided(ceiling)) and search.cut(open_):
        pass
    if search.best > ceiling:
        # Climb on, so that the message gives the M that is needed and not the first excess that was seen.
        while (
            search.best < ceiling + 30
            and len(open_ := search.undecided(search.best + 1e-7))
            and search.cut(open_)
        ):
            pass
        search.target.verify(search.witness[None])
        raise _refuted(search, log_bound)
    require_mass(search.boxes.upper)
    search.refuse_hopeless(log_bound, search.boxes.upper, found=False)
    return Bound(log_bound, certified=True) if search.proved() <= ceiling else _unproved(proposal, log_bound)


@np.errstate(all="ignore")
def find_bound(proposal: ScipyProposal) -> Bound:
    if obstacle := _obstacle(proposal):
        raise UnprovedError(f"M cannot be found, because {obstacle}.")
    search = _started(proposal)
    while len(open_ := search.undecided(search.best + _CLOSE)) and search.cut(open_):
        pass
    if search.best == math.inf:
        raise _refuted(search, 0.0)
    require_mass(search.boxes.upper)
    log_bound = search.proved()
    is_close = log_bound < search.best + _FAR
    masses = search.boxes.upper if is_close else np.array([search.log_mass, search.rough_log_mass])
    search.refuse_hopeless(search.best, masses, found=True)
    if not is_close:
        raise UnprovedError(
            f"No M could be proved for this proposal. It needs at least {format_bound(search.best)}, "
            f"at {search.target.describe(search.witness)}."
        )
    return Bound(log_bound, certified=True)


def guess_bound(proposal: ScipyProposal) -> Bound:
    """A little more than the largest ratio in a pilot run."""
    largest = float(proposal.log_ratios(proposal.draw(_PILOT, np.random.default_rng(0))).max())
    if not math.isfinite(largest):
        raise EnvelopeError(
            f"The log-kernel was {largest} in a pilot run of {_PILOT:,} candidates. Check the proposal."
        )
    return _unproved(proposal, largest + _PILOT_MARGIN)
