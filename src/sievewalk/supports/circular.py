"""Angles. The free coordinate is in radians on the whole line, where it has a copy of the density for each turn.

A window weighs those copies: the chance that normal noise takes the coordinate to within half a turn of `centre`. The
weights of an angle's copies sum to one, so its law is the same wherever the centre lies, while the density on the line
is smooth and proper, and suits every sampler.
"""

import copy
import math
import numbers
from typing import Self

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, Operand, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.graph.random import Stream
from sievewalk.supports.base import Constrained, Labels, ShapeLike
from sievewalk.supports.boxes import Box

# The sd of the noise. A copy that is a quarter of a turn outside the window has a weight of 2e-10.
_SOFTNESS = 0.25


def _turns(radians: Node) -> Node:
    """The nearest multiple of a whole turn."""
    return math.tau * ops.floor(radians / math.tau + 0.5)


class Circular(Box):
    """Angles, or any numbers that wrap around, so that `high` is the same point as `low`.

    The summary and plots are circular. A value from `init`, a Gibbs draw or a Metropolis proposal is wrapped, so
    such a proposal's log ratio must be that on the circle. A walk's `scale` is in radians.
    """

    def __init__(
        self, low: float = -math.pi, high: float = math.pi, shape: ShapeLike = (), *, labels: Labels = None
    ) -> None:
        if not (all(isinstance(each, numbers.Real) for each in (low, high)) and 0 < high - low < np.inf):
            raise ModelError(f"Circular needs two finite numbers with low < high, not {low!r} and {high!r}.")
        super().__init__(low, high, shape, labels=labels)
        self.period = float(high - low)
        self._middle, self._radian = float(low + self.period / 2), self.period / math.tau
        self.centre: Array | None = np.zeros(())

    def centred(self, centre: Array | None) -> Self:
        """The same support with its window elsewhere, or with none, which makes the density periodic."""
        moved = copy.copy(self)
        moved.centre = centre
        return moved

    def constrain(self, free: Node) -> Constrained:
        value = ops.clip(self._middle + self._radian * (free - _turns(free)), *self.extent)
        log_slope = constant(math.log(self._radian))
        if self.centre is not None:  # the window's farther edge takes off less than 1e-35
            log_slope += ops.log_ndtr((math.pi - abs(free - self.centre)) / _SOFTNESS)
        return Constrained(value, broadcast(log_slope, value.shape), ops.isfinite(free))

    def unconstrain(self, value: Node) -> Node:
        return self.nearest_copy((value - self._middle) / self._radian)

    def nearest_copy(self, free: Node, noise: Operand = 0.0) -> Node:
        return free - _turns(free + noise - (0.0 if self.centre is None else self.centre))

    def random_copy(self, free: Node, stream: Stream) -> Node:
        """A draw of the free coordinate, given the angle."""
        return self.nearest_copy(free, _SOFTNESS * stream.normal(free.shape))

    def contains(self, value: Node) -> Node:
        """Any number stands for the angle that it wraps to."""
        return ops.isfinite(value)
