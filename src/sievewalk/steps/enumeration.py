"""Draws an integer from its full conditional by weighing every value: Geman and Geman (1984).

The values stream past a weighted reservoir of one (Chao 1982), so no table of them is kept.
"""

import sys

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
from sievewalk.supports import Integer

# A range is weighed in full if it is short, or if that takes little work. Otherwise only a window of it is.
_SHORT_RANGE, _LONGEST_RANGE, _MOST_WORK, _WINDOW = 128, 10_000, 2e8, 16


def enumerations(posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
    """The moves for integer coordinates. A window is followed by a slice, which can go any distance."""
    moves: list[Move] = []
    for block in partition(posterior, numbers, jointly=False):
        move = Enumeration(block)
        moves += [move] if move.complete else [move, SliceMove(block, survey)]
    return moves


class Enumeration(Move):
    """For a block of width one. A window is placed at random over the present value, so it favours none."""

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
        self._work_of_a_value = block.work + WORK_OF_A_COORDINATE * block.units
        self.complete = count <= np.clip(_MOST_WORK / self._work_of_a_value, _SHORT_RANGE, _LONGEST_RANGE)
        self.count = int(count) if self.complete else _WINDOW
        self.settings = {"low": low} if self.complete else {}

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        stream, shape = chain.stream, block.shape[:1]
        here = ops.floor(block.read(chain.position)[:, 0] + 0.5)
        first = settings["low"] if self.complete else here - ops.floor(self.count * stream.uniform(shape))

        def weigh(counter: Node, state: tuple[Node, ...]) -> tuple[Node, ...]:
            """`total` is the weight so far, in units of the heaviest value, whose log weight is `peak`."""
            chosen, peak, total = state
            value = first + counter
            height = chain.try_values(block, value[:, None])
            ratio, higher = ops.exp(-abs(height - peak)), height > peak
            total = ops.where(higher, total * ratio + 1, total + ratio)
            taken = stream.uniform(shape) * total < ops.where(higher, 1.0, ratio)
            return ops.where(taken, value, chosen), ops.maximum(peak, height), total

        start = (here, broadcast(-sys.float_info.max, shape), broadcast(0.0, shape))
        chosen, *_ = chain.repeat(weigh, start, self.count)
        chain.position = block.write(chain.position, within_interval(chosen, stream)[:, None])
        return {"accepted": constant(True)}

    def remarks(self, rates: Rates) -> list[str]:
        if self.complete:
            return [f"{self.count:,} values"]
        return [f"a window of {self.count} values, as the range is too long to weigh in full"]

    @property
    def work(self) -> float:
        return self.count * self._work_of_a_value
