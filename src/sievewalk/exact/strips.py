"""The fast path for one number: a table of equally likely strips, nearly all of each under the squeeze.

As in Marsaglia and Tsang (2000), "The ziggurat method for generating random variables", one random word
picks a strip and a place in it. Here the strips stand upright. Each has the same share of the envelope's
area, and holds a rectangle under the squeeze that is a little smaller than that share. A word that misses
its rectangle stands for the rest of the envelope, where ordinary rejection takes over.
"""

import functools
import math

import numpy as np

from sievewalk.exact.blocks import Streams
from sievewalk.exact.boxes import cumulative_shares, kernel_under
from sievewalk.exact.cells import Cells, log_sum, tilted_fraction
from sievewalk.exact.envelope import CellEnvelope
from sievewalk.graph import Array, Node, loops, ops, variable
from sievewalk.graph.random import Stream, Words
from sievewalk.native.program import Frame, Program

_STRIP_BITS = 14
_STRIPS = 2**_STRIP_BITS
# The draws in one call of the fast path, which stay in the cache, and in one block, which shares a slow path.
_RUN, _BLOCK = 2**17, 2**20
_MISSED_INTEGER = -(2**63)
# Adding this leaves a whole number in a double's low bits. With a cast, a draw takes four times as long.
_SHIFT = 1.5 * 2.0**52


@functools.cache
def _program(dtype: type) -> Program:
    """The same code serves every table. A row of that holds a strip's left edge and its stretch."""
    table, state, count = variable((_STRIPS + 1, 2)), variable((4,), int), variable((), int)

    def draw(counter: Node, words: Words) -> tuple[Words, Node]:
        stream = Stream(words)
        bits = stream.bits()
        strip = bits >> (64 - _STRIP_BITS)
        fraction = (ops.cast(bits & (2 ** (64 - _STRIP_BITS) - 1), float) + 0.5) * 2.0 ** (_STRIP_BITS - 64)
        left, right, offset = table[strip, 0], table[strip + 1, 0], fraction * table[strip, 1]
        if dtype is float:
            return stream.words, ops.where(offset < right - left, left + offset, np.nan)
        place = ops.where(left + offset < right, left + offset, left)  # rounding must not leave the strip
        whole = ops.apply("float_bits", ops.floor(place) + _SHIFT) - int(np.float64(_SHIFT).view(int))
        return stream.words, ops.where(offset < right - left, whole, _MISSED_INTEGER)

    draws = loops.scan(draw, tuple(state), _RUN, count)[1]
    return Program([table, state, count], [draws], lanes=1, shared=[table, state, count])


def _edges(cells: Cells) -> Array:
    """The envelope's quantiles. Any error in them costs only speed."""
    shares = np.concatenate([[0.0], cumulative_shares(cells.upper)])
    levels = np.linspace(0.0, 1.0, _STRIPS + 1)[1:-1]
    owner = shares.searchsorted(levels, "right") - 1
    within = (levels - shares[owner]) / (shares[owner + 1] - shares[owner])
    low, high = cells.low[:, 0], cells.high[:, 0]
    inner = low[owner] + tilted_fraction(cells.slopes[:, 0][owner], within) * (high - low)[owner]
    return np.maximum.accumulate(np.concatenate([low[:1], np.minimum(inner, high[owner]), high[-1:]]))


class StripSource:
    """`missed` is the chance that a candidate needs the slow path."""

    block, parallel = _BLOCK, True

    def __init__(self, envelope: CellEnvelope) -> None:
        self.envelope, self.whole = envelope, bool(envelope.region.whole[0])
        cells, edges = envelope.cells, _edges(envelope.cells)
        low, high, slopes = cells.low[:, 0], cells.high[:, 0], cells.slopes[:, 0]
        # A piece is where one strip meets one cell, or the empty stretch after a cell.
        cuts = np.sort(np.concatenate([edges, low, high]))
        left, right = np.stack([cuts[:-1], cuts[1:]])[:, cuts[:-1] < cuts[1:]]
        strip, cell = (np.asarray(each.searchsorted(left, "right") - 1) for each in (edges, low))
        with np.errstate(all="ignore"):
            tilts = [
                slopes[cell] * (2 * ((end - low[cell]) / (high - low)[cell]) - 1) for end in (left, right)
            ]
            empty = left >= high[cell]
            top = np.where(empty, -np.inf, cells.level[cell] + np.maximum(*tilts))
            bottom = np.where(empty, -np.inf, (cells.level - cells.thickness)[cell] + np.minimum(*tilts))
            # Logs are taken from their peak, so that a large constant in the kernel costs no digits.
            self.peak = float(top[np.argmax(top + np.log(right - left))])
            top, bottom, log_width = top - self.peak, bottom - self.peak, np.log(right - left)
            log_share = log_sum(top + log_width) - math.log(_STRIPS)
            starts = np.flatnonzero(np.diff(strip, prepend=-1))
            roof = np.full(_STRIPS, -np.inf)
            roof[strip[starts]] = np.minimum.reduceat(bottom, starts)
            roof = np.minimum(roof, log_share - np.log(np.diff(edges)))
            stretch = np.exp(log_share - roof)
            # A stretch that doubles cannot hold leaves its whole strip to the slow path.
            usable = (stretch > 1e-307) & (stretch < np.inf)
            roof, stretch = np.where(usable, roof, -np.inf), np.where(usable, stretch, np.inf)
            uncovered = -np.expm1(roof[strip] - top)
            log_rest = np.fmax(top + log_width + np.log(uncovered), -np.inf)
        self.table = np.column_stack([edges, np.append(stretch, np.inf)])
        self.missed = math.exp(log_sum(log_rest) - log_share) / _STRIPS
        # With nothing left over, a miss is only a rounding error, and any piece will do for it.
        kept, log_rest = (log_rest > -np.inf, log_rest) if self.missed else (top > -np.inf, top + log_width)
        self.shares = cumulative_shares(log_rest[kept])
        drops = [tilt - np.maximum(*tilts) for tilt in tilts]  # of the envelope below `top`, at either end
        self.pieces = np.column_stack([left, right, top, uncovered, *drops, cells.thickness[cell]])[kept]
        self._program, self._idle = _program(int if self.whole else float), list[Frame]()

    def _fast(self, out: Array, streams: Streams) -> Array:
        """Fill `out` with sure draws, and return the positions of the misses."""
        if len(out) > _RUN:
            starts = range(0, len(out), _RUN)
            return np.concatenate(
                [at + self._fast(out[at : at + _RUN], streams.child(-1 - at)) for at in starts]
            )
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._program.frame(1)
            frame.inputs[0][...] = self.table
        frame.inputs[1][...], frame.inputs[2][...] = streams.words(1), len(out)
        frame.redirect(0, out)
        frame.run()
        frame.outputs[0] = self.table  # lets go of the caller's array
        self._idle.append(frame)
        misses: Array = (out == _MISSED_INTEGER if self.whole else np.isnan(out)).nonzero()[0]
        return misses

    def _slow(self, count: int, streams: Streams) -> tuple[Array, Array]:
        """Candidates from the envelope above the rectangles, and whether each was accepted."""
        choice, along, down = (streams.words(count).view("<u8").reshape(4, count)[:3] >> 11) * 2.0**-53
        pieces = self.pieces.take(self.shares.searchsorted(choice, "right"), axis=0)
        left, right, top, uncovered, left_drop, right_drop, thickness = pieces.T
        places = left + along * (right - left)
        places = np.floor(np.where(places < right, places, left)) if self.whole else np.minimum(places, right)
        drop = left_drop + along * (right_drop - left_drop)
        depth = drop - np.log1p(-down * uncovered)  # below the envelope
        accepted, under = depth >= thickness, depth > 0
        doubtful = (under > accepted).nonzero()[0]
        if len(doubtful):
            ceiling = (top + drop)[doubtful] + self.peak
            values = kernel_under(self.envelope, places[doubtful, None], ceiling + np.spacing(abs(ceiling)))
            accepted[doubtful] = ceiling - values < depth[doubtful]
        return places, accepted

    def fill(self, out: Array, streams: Streams) -> int:
        out = out.reshape(-1)
        misses = self._fast(out, streams)
        if not len(misses):
            return len(out)
        out[misses], accepted = self._slow(len(misses), streams.child(0))
        rejected = misses[~accepted]
        if not len(rejected):
            return len(out)
        again = np.empty(len(rejected), out.dtype)  # a rejected candidate starts its draw afresh
        tried = self.fill(again, streams.child(1))
        out[rejected] = again
        return len(out) + tried
