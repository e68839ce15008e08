"""Draws an integer from its full conditional by weighing every value: Geman and Geman (1984).

The values stream past a weighted reservoir of one (Chao 1982), so no table of them is kept.
"""

import sys
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, Node, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.steps.base import WORK_OF_A_COORDINATE, Move, Nodes, Rates
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.geometry import Survey
from sievewalk.steps.natural import within_interval
from sievewalk.steps.partition import partition
from sievewalk.steps.posterior import Posterior
from sievewalk.steps.slice import SliceMove
from sievewalk.supports import LARGEST_INTEGER, Integer

# A range is weighed in full if it is short, or if that takes little work. Otherwise only a window of it is.
_SHORT_RANGE, _LONGEST_RANGE, _MOST_WORK = 128, 10_000, 4e6
_NARROWEST_WINDOW, _WIDEST_WINDOW, _WORK_OF_A_WINDOW = 16, 256, 5e5
_UNBOUNDED_STRIDE = 64


class _Reservoir(NamedTuple):
    chosen: Node
    peak: Node  # the log weight of the heaviest value so far
    total: Node  # the weight so far, in units of that one


def enumerations(posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
    """The moves for integer coordinates. A window is followed by a slice, which can go any distance."""
    moves: list[Move] = []
    for block in partition(posterior, numbers, jointly=False):
        move = Enumeration(block)
        moves += [move] if move.complete else [move, SliceMove(block, survey)]
    return moves


class Enumeration(Move):
    """For a block of width one. A window is placed at random over the present value, so it favours none.

    In every other sweep, the window's values lie a random stride apart, so that it spans the range and
    finds distant modes.
    """

    method = "Gibbs by enumeration"
    uses_density = False

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        bounds = np.zeros((2, block.posterior.size))
        for name, support in block.posterior.supports.items():
            if isinstance(support, Integer):
                bounds[:, block.posterior.numbers[name]] = support.low, support.high
        low, high = bounds[:, block.numbers[:, 0]]
        count = (high - low).max() + 1
        self._work_of_a_value: float = block.work + WORK_OF_A_COORDINATE * block.units
        self.complete = count <= np.clip(_MOST_WORK / self._work_of_a_value, _SHORT_RANGE, _LONGEST_RANGE)
        if self.complete:
            self.count, self.settings = int(count), {"low": low}
        else:
            widest = _WIDEST_WINDOW if np.isfinite(count) else _NARROWEST_WINDOW
            self.count = int(np.clip(_WORK_OF_A_WINDOW / self._work_of_a_value, _NARROWEST_WINDOW, widest))
            strides = np.where(high - low < LARGEST_INTEGER, 2 * (high - low) / self.count, _UNBOUNDED_STRIDE)
            self.settings = {"longest stride": strides}

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        stream, shape = chain.stream, block.shape[:1]
        here = ops.floor(block.read(chain.position)[:, 0] + 0.5)
        if self.complete:
            first, stride = settings["low"], constant(1.0)
        else:
            stride = 1 + (chain.sweep & 1) * ops.floor(settings["longest stride"] * stream.uniform(shape))
            first = here - stride * ops.floor(self.count * stream.uniform(shape))

        def weigh(counter: Node, old: _Reservoir) -> _Reservoir:
            chosen, peak, total = old
            value = first + stride * counter
            height = chain.try_values(block, value[:, None])
            ratio, higher = ops.exp(-abs(height - peak)), height > peak
            total = ops.where(higher, total * ratio + 1, total + ratio)
            taken = stream.uniform(shape) * total < ops.where(higher, 1.0, ratio)
            return _Reservoir(ops.where(taken, value, chosen), ops.maximum(peak, height), total)

        start = _Reservoir(here, broadcast(-sys.float_info.max, shape), broadcast(0.0, shape))
        chosen = chain.repeat(weigh, start, self.count).chosen
        chain.position = block.write(chain.position, within_interval(chosen, stream)[:, None])
        return {"accepted": constant(True)}

    def remarks(self, rates: Rates) -> list[str]:
        if self.complete:
            return [f"{self.count:,} values"]
        return [f"a window of {self.count} values, as the range is too long to weigh in full"]

    @property
    def work(self) -> float:
        return self.count * self._work_of_a_value
