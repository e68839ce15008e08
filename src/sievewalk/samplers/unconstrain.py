"""From values on the natural scale, as users' functions give them, to the free coordinates of a chain."""

from collections.abc import Mapping

import numpy as np

from sievewalk.graph import Array, Node, arrays, ops
from sievewalk.graph.node import broadcast
from sievewalk.graph.random import Stream
from sievewalk.samplers.chain import Chain
from sievewalk.supports import Box, Circular, Integer
from sievewalk.target.block import Block


def within_interval(whole: Node, stream: Stream) -> Node:
    """Free coordinates for integers: uniform over the interval that each owns, as their conditional is."""
    free = whole + (stream.uniform(whole.shape) - 0.5)
    return ops.where(ops.equal(ops.floor(free + 0.5), whole), free, whole)  # unless rounding left it


def to_free(chain: Chain, values: Mapping[str, Node]) -> tuple[dict[str, Node], dict[str, Node]]:
    """The free coordinates, and whether each is inside the support. Those that are not stay as they are."""
    free, inside = {}, {}
    for name, value in values.items():
        support = chain.target.supports[name]
        contained = support.contains(value)
        inside[name] = broadcast(
            contained if isinstance(support, Box) else arrays.all_true(contained), support.free_shape
        )
        moved = support.unconstrain(value)
        if isinstance(support, Integer):
            moved = within_interval(moved, chain.stream)
        elif isinstance(support, Circular):
            moved = support.random_copy(moved, chain.stream)
        free[name] = ops.where(inside[name], moved, chain.position[name])
    return free, inside


def is_integer(block: Block) -> Array:
    """For each of the block's coordinates."""
    return np.asarray(block.target.mask(block.target.integers)[block.numbers])
