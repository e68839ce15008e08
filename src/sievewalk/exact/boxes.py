"""Draws from under an envelope of boxes: pick a box, a point in it, and a height."""

import numpy as np

from sievewalk.errors import EnvelopeError
from sievewalk.exact.blocks import Candidates, Streams
from sievewalk.exact.cells import Cells, tilted_fraction
from sievewalk.exact.envelope import CellEnvelope
from sievewalk.graph import Array

# How far a log-kernel may be above its bound before that is called a failure.
TOLERANCE = 1e-9


def kernel_under(envelope: CellEnvelope, points: Array, ceiling: Array) -> Array:
    """The kernel at the points, after checking that the envelope is above it there."""
    target = envelope.region.target
    values = target.evaluate(points)
    excess = values - ceiling
    if excess.max(initial=0.0) > TOLERANCE:
        worst = int(np.argmax(excess))
        target.verify(points[[worst]])
        remedy = (
            "An assumption of the proof has failed, such as that integers do not overflow."
            if envelope.certified
            else "The envelope was a guess. Give a proposal and M, or make the kernel traceable."
        )
        raise EnvelopeError(
            f"The kernel is above the envelope at {target.describe(points[worst])}, "
            f"which needs M = {np.exp(min(excess[worst], 700)):.6g} times as much there. {remedy}"
        )
    return values


def cumulative_shares(log_masses: Array) -> Array:
    totals = np.exp(log_masses - log_masses.max()).cumsum()
    shares: Array = totals / totals[-1]
    return shares


def place_in(cells: Cells, uniform: Array, whole: Array) -> tuple[Array, Array]:
    """A place in each cell, distributed as the envelope is there, and the envelope's log at it."""
    fraction = tilted_fraction(cells.slopes, uniform)
    last = np.where(whole, cells.high - 1, cells.high)
    places = np.minimum(cells.low + fraction * (cells.high - cells.low), last)
    return places, cells.level + (cells.slopes * (2 * fraction - 1)).sum(1)


class BoxSource(Candidates):
    def __init__(self, envelope: CellEnvelope) -> None:
        self.envelope, self.shares = envelope, cumulative_shares(envelope.cells.upper)
        self.largest_batch = 2**13
        self.parallel = envelope.region.target.kernel.compiled
        self.smallest_batch = 64 if self.parallel else 2

    def batch(self, count: int, streams: Streams) -> tuple[Array, Array]:
        region, generator = self.envelope.region, streams.generator()
        cells = self.envelope.cells.take(self.shares.searchsorted(generator.random(count), "right"))
        places, ceiling = place_in(cells, generator.random(cells.low.shape), region.whole)
        points, depth = region.points(places), generator.standard_exponential(count)
        # A guessed envelope has no squeeze, so that every candidate tests it.
        accepted = (depth >= cells.thickness) & self.envelope.certified
        doubtful = np.flatnonzero(~accepted)
        values = kernel_under(self.envelope, points[doubtful], ceiling[doubtful])
        accepted[doubtful] = ceiling[doubtful] - values < depth[doubtful]
        return points, accepted
