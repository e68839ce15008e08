"""Draws an integer from its full conditional by weighing every value: Geman and Geman (1984).

The values stream past a weighted reservoir of one (Chao 1982), so no table of them is kept.
"""

import sys
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Node, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.samplers.base import WORK_OF_A_COORDINATE, Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.unconstrain import within_interval
from sievewalk.supports import LARGEST_INTEGER
from sievewalk.target.block import Block
from sievewalk.target.indicators import ranges

# A range is weighed in full if it is short, or if that takes little work. Otherwise only a window of it is.
_SHORT_RANGE, _MOST_WORK = 128, 4e6


class _Reservoir(NamedTuple):
    chosen: Node
    peak: Node  # the log weight of the heaviest value so far
    total: Node  # the weight so far, in units of that one


class Enumeration(Sampler):
    """For a block of width one. A window is placed at random over the present value, so it favours none.

    In every other sweep, the window's values lie a random stride apart, so that it spans the range and
    finds distant modes.
    """

    method = "Gibbs by enumeration"
    uses_density = False

    def __init__(self, block: Block, *, greedy: bool = False) -> None:
        super().__init__(block)
        self.greedy = greedy  # takes the best value, for the search for modes (Besag 1986)
        low, high = ranges(block.target)[:, block.numbers[:, 0]]
        count = (high - low).max() + 1
        self._work_of_a_value: float = block.work + WORK_OF_A_COORDINATE * block.units
        self.complete = count <= np.clip(_MOST_WORK / self._work_of_a_value, _SHORT_RANGE, 10_000)
        window = np.clip(_MOST_WORK / 8 / self._work_of_a_value, 16, 256) if np.isfinite(count) else 16
        self.count = int(count if self.complete else window)
        spans = np.where(high - low < LARGEST_INTEGER, high - low, self.count**2 * 2)
        self.ranges = (
            {"low": low} if self.complete else {"longest stride": 2 * spans / self.count}
        )  # its tuning

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        stream, shape = chain.stream, block.shape[:1]
        here = ops.floor(block.read(chain.position)[:, 0] + 0.5)
        if self.complete:
            first, stride = tuning["low"], constant(1.0)
        else:
            stride = 1 + (chain.sweep & 1) * ops.floor(tuning["longest stride"] * stream.uniform(shape))
            first = here - stride * ops.floor(self.count * stream.uniform(shape))

        def weigh(counter: Node, old: _Reservoir) -> _Reservoir:
            chosen, peak, total = old
            value = first + stride * counter
            height = chain.try_values(block, value[:, None])
            ratio, higher = ops.exp(-abs(height - peak)), height > peak
            total = ops.where(higher, total * ratio + 1, total + ratio)
            taken = stream.uniform(shape) * total < ops.where(higher, 1.0, ratio)
            taken = higher if self.greedy else taken
            return _Reservoir(ops.where(taken, value, chosen), ops.maximum(peak, height), total)

        start = _Reservoir(here, broadcast(-sys.float_info.max, shape), broadcast(0.0, shape))
        chosen = chain.repeat(weigh, start, self.count).chosen if self.count > 1 else first
        chain.position = block.write(chain.position, within_interval(chosen, stream)[:, None])
        return {"accepted": constant(True)}

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        if self.complete:
            return [f"{self.count:,} values"]
        return [f"a window of {self.count} values, as the range is too long to weigh in full"]

    def work(self, tuning: Tuning, info: Info) -> float:
        return (
            self.count * self._work_of_a_value if self.count > 1 else WORK_OF_A_COORDINATE * self.block.units
        )
