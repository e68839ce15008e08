"""Slice sampling with stepping out and shrinkage: Neal (2003), "Slice sampling", figures 3 and 5."""

from typing import NamedTuple

import numpy as np

from sievewalk.graph import Node, arrays, constant, ops
from sievewalk.samplers.base import WORK_OF_A_COORDINATE, Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import CROWD, Chain
from sievewalk.target.block import Block

# Neal's m. Units that move at once all wait for the slowest, so a crowd of them takes fewer steps.
_MOST_WIDTHS, _MOST_WIDTHS_IN_A_CROWD = 32, 3
_MOST_TRIES = 100


class _Stepping(NamedTuple):
    left: Node
    right: Node
    leftward: Node  # the steps that remain: Neal's J
    rightward: Node  # and K


class _Shrinking(NamedTuple):
    left: Node
    right: Node
    new: Node
    found: Node


class SteppingOut(Sampler):
    """For a block of width one."""

    method = "slice sampling"
    statistics = ("accepted", "distance")

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        stream, shape, width = chain.stream, block.shape[:1], tuning["width"]
        here = block.read(chain.position)[:, 0]
        height, depth = chain.log_density(block), stream.exponential(shape)

        def in_slice(point: Node) -> Node:
            return chain.try_values(block, point[:, None]) - height > -depth

        def step_out(_: Node, old: _Stepping) -> _Stepping:
            """Try the left end while it has steps to spend, and then the right."""
            left, right, leftward, rightward = old
            on_left, on_right = leftward > 0, (leftward <= 0) & (rightward > 0)
            inside = in_slice(ops.where(on_left, left, right))
            return _Stepping(
                ops.where(on_left & inside, left - width, left),
                ops.where(on_right & inside, right + width, right),
                ops.where(on_left, ops.where(inside, leftward - 1, 0.0), leftward),
                ops.where(on_right, ops.where(inside, rightward - 1, 0.0), rightward),
            )

        def shrink(_: Node, old: _Shrinking) -> _Shrinking:
            left, right, new, found = old
            point = left + stream.uniform(shape) * (right - left)
            inside = in_slice(point)
            left, right = ops.where(point < here, point, left), ops.where(point < here, right, point)
            return _Shrinking(left, right, ops.where(inside & ~found, point, new), found | inside)

        most = _MOST_WIDTHS if shape[0] < CROWD else _MOST_WIDTHS_IN_A_CROWD
        left, leftward = here - width * stream.uniform(shape), ops.floor(most * stream.uniform(shape))
        left, right, *_ = chain.repeat(
            step_out,
            _Stepping(left, left + width, leftward, most - 1 - leftward),
            most - 1,
            proceed=lambda state: arrays.any_true(state.leftward + state.rightward > 0),
        )
        # The way back takes as many tries as the way there, so any rule that looks only at who has finished
        # may stop the search. The others stay where they are.
        *_, new, found = chain.repeat(
            shrink,
            _Shrinking(left, right, here, constant(np.zeros(shape, bool))),
            _MOST_TRIES,
            proceed=lambda state: chain.waits_for(~state.found),
        )
        chain.position = block.choose(found, block.write(chain.position, new[:, None]), chain.position)
        return {"accepted": found, "distance": abs(new - here)}

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        return [f"tuned width {np.median(tuning['width']):.3g}"]

    def work(self, tuning: Tuning, info: Info) -> float:
        """It takes about ten evaluations."""
        return 10 * float(self.block.work + WORK_OF_A_COORDINATE / 2 * self.block.units)
