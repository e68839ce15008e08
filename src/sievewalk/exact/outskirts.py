"""Bound the mass that a kernel of several numbers has between the envelope's region and the ends of doubles."""

import math
from collections.abc import Sequence

import numpy as np

from sievewalk.errors import EnvelopeError
from sievewalk.exact.cells import Prover, joined, log_sum
from sievewalk.exact.ends import MOST_OMITTED
from sievewalk.exact.refine import best_halves
from sievewalk.exact.region import Region
from sievewalk.graph import Array, Node

_FULL_REACH, _FULL_APPROACH = 2.0**1000, 2.0**-1000
# The search may take this share of the envelope's own work, and in any case a few milliseconds' worth.
_WORK_SHARE, _LEAST_WORK = 0.25, 3e5


def _difference(outer: Region, inner: Region) -> tuple[Array, Array]:
    """Boxes that cover what the outer region has beyond the inner one: a slab at each end of each axis."""
    count = len(inner.low)
    own, earlier = np.eye(count, dtype=bool), np.tri(count, k=-1, dtype=bool)
    low, high = np.where(earlier, inner.low, outer.low), np.where(earlier, inner.high, outer.high)
    low, high = (
        np.concatenate([low, np.where(own, inner.high, low)]),
        np.concatenate([np.where(own, inner.low, high), high]),
    )
    kept = (low < high).all(1)
    return low[kept], high[kept]


def share_outside(inner: Prover, nodes: Sequence[Node], log_total: float) -> float:
    """A proved bound on the share of mass outside the region, or 0 if the work ran out before a proof.

    Raises if a share that matters is proved to be there.
    """
    region, most = inner.region, log_total + math.log(MOST_OMITTED)
    outer = Region(
        region.target, region.centre, region.scale, region.shear, reach=_FULL_REACH, approach=_FULL_APPROACH
    )
    low, high = _difference(outer, region)
    if not len(low) or not math.isfinite(log_total):
        return 0.0
    prover = Prover(outer, nodes)
    cells = prover.cells(low, high)
    while log_sum(cells.upper) > most:
        if log_sum(cells.lower) > most:
            worst = outer.points((cells.low / 2 + cells.high / 2)[[np.argmax(cells.lower)]])[0]
            raise EnvelopeError(
                "The kernel is improper, or else has mass too far out to be drawn, as around "
                f"{region.target.describe(worst)}. Look for a floor under the density or a missing prior, "
                "or give narrower bounds."
            )
        open_ = (cells.upper > most - math.log(len(cells.low))) & outer.cuts(cells.low, cells.high)[1].any(1)
        if not open_.any() or prover.work > max(_LEAST_WORK, _WORK_SHARE * inner.work):
            return 0.0
        # A finite bound may be near the truth, where an infinite one only shows an overflow.
        order = np.flatnonzero(open_)[
            np.argsort(-np.nan_to_num(cells.upper[open_], posinf=most), kind="stable")
        ]
        chosen = order[: max(1, prover.batch // (2 * low.shape[1]))]
        rest = np.delete(np.arange(len(cells.low)), chosen)
        cells = joined(cells.take(rest), best_halves(prover, cells.take(chosen), log_total))
    return math.exp(log_sum(cells.upper) - log_total)
