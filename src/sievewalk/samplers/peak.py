"""Finds the mode and the width of each unit's conditional, by successive parabolic interpolation.

See Brent (1973), "Algorithms for Minimization without Derivatives", chapter 5. The search never sees the
present value, and an envelope built on a poor result costs only time.
"""

from typing import NamedTuple

import numpy as np

from sievewalk.graph import Node, Operand, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.samplers.chain import Chain
from sievewalk.target.block import Block

_MOST_ROUNDS = 30
_LONGEST_SHIFT, _LEAST_FACTOR, _MOST_FACTOR = 8.0, 1 / 32, 4.0  # in widths, for one round
_WIDEST = 1e150


class _Search(NamedTuple):
    centre: Node
    width: Node
    best: Node  # the last centre that was no worse than those before it
    height: Node
    open: Node


def find_peak(
    chain: Chain, block: Block, centre: Node, width: Node, least_width: Operand
) -> tuple[Node, Node]:
    """From a reference that must not depend on the block's present values. For a block of width one."""
    shape = block.shape[:1]

    def improve(_: Node, old: _Search) -> _Search:
        left, middle, right = (
            chain.try_values(block, (old.centre + side * old.width)[:, None]) for side in (-1, 0, 1)
        )
        shift, factor = _parabola(left, middle, right)
        centre, width = old.centre + shift * old.width, factor * old.width
        overshot = middle < old.height - 1
        centre = ops.where(overshot, (old.centre + old.best) / 2, centre)
        width = ops.clip(ops.where(overshot, abs(old.centre - old.best) / 4, width), least_width, _WIDEST)
        close = (abs(centre - old.centre) <= width) & (width < 1.5 * old.width) & (old.width < 1.5 * width)
        best, height = ops.where(overshot, old.best, old.centre), ops.where(overshot, old.height, middle)
        new = (centre, width, best, height, overshot | ~close)
        return _Search(*(ops.where(old.open, *pair) for pair in zip(new, old, strict=True)))

    start = _Search(centre, width, centre, broadcast(-np.inf, shape), constant(np.ones(shape, bool)))
    found = chain.repeat(improve, start, _MOST_ROUNDS, proceed=lambda state: chain.waits_for(state.open))
    return ops.where(found.open, found.best, found.centre), found.width


def _parabola(left: Node, middle: Node, right: Node) -> tuple[Node, Node]:
    """The vertex and the standard deviation that three log densities suggest, in units of their spacing."""
    walled_left, walled_right = left <= -np.inf, right <= -np.inf
    # A wall counts as a mirror if the other side falls, so that a peak against it gets that side's width.
    left_fall = ops.where(walled_left, abs(middle - right), middle - left)
    right_fall = ops.where(walled_right, abs(middle - left), middle - right)
    curvature, slope = left_fall + right_fall, (left_fall - right_fall) / 2
    vertex = slope / curvature
    shift = ops.clip(vertex, -_LONGEST_SHIFT, _LONGEST_SHIFT)
    factor = ops.clip(1 / ops.sqrt(curvature), _LEAST_FACTOR, _MOST_FACTOR)
    factor = ops.where(abs(vertex) > _LONGEST_SHIFT, _MOST_FACTOR, factor)
    # Without a usable parabola, go to the highest point; look closer if hemmed in, and otherwise farther.
    usable = (curvature > 0) & ops.isfinite(curvature) & ops.isfinite(vertex)
    uphill = ops.where(ops.maximum(left, right) > middle, ops.where(right > left, 1.0, -1.0), 0.0)
    hemmed = walled_left & walled_right & (middle > -np.inf)
    return ops.where(usable, shift, uphill), ops.where(usable, factor, ops.where(hemmed, 1 / 3, 2.0))
