"""Bounds on the slope of a scalar in each entry of a node."""

from typing import Any, NamedTuple

import numpy as np

from sievewalk.graph.node import (
    Array,
    Node,
    Shape,
)
from sievewalk.graph.passes.signs import Signs

ROUNDING = 16 * float(np.finfo(float).eps)  # of weights that are meant to cancel, such as y + (1 - y) - 1


class Slope(NamedTuple):
    """Bounds that broadcast against a node. They are one object if the slope is known exactly."""

    low: Array
    high: Array

    def map(self, function: Any) -> Slope:
        low = function(self.low)
        return Slope(low, low if self.low is self.high else function(self.high))

    def times(self, data: Any) -> Slope:
        if self.low is self.high:
            return self.map(lambda bound: bound * data)
        ends = self.map(lambda bound: np.where(data == 0, 0.0, bound * data))
        return Slope(np.minimum(*ends), np.maximum(*ends))

    def times_any(self, signs: Signs) -> Slope:
        """Times an unknown number of these signs."""
        rises, falls, up, down = self.high > 0, self.low < 0, 1 in signs, -1 in signs
        low = np.where((falls & up) | (rises & down), -np.inf, 0.0)
        return Slope(low, np.where((rises & up) | (falls & down), np.inf, 0.0))

    def plus(self, other: Slope) -> Slope:
        def add(a: Array, b: Array) -> Array:
            return np.where(abs(a + b) < ROUNDING * abs(a), 0.0, a + b)

        low = add(self.low, other.low)
        exact = self.low is self.high and other.low is other.high
        return Slope(low, low if exact else add(self.high, other.high))

    def summed(self, shape: Shape, onto: Shape) -> Slope:
        """The slope in a node of shape `onto`, which was broadcast to `shape`."""
        extra = len(shape) - len(onto)
        axes = tuple(at for at, length in enumerate(shape) if at < extra or onto[at - extra] != length)

        def total(bound: Array) -> Array:
            full = np.reshape(bound, (1,) * (len(shape) - np.ndim(bound)) + np.shape(bound))
            repeats = np.prod([shape[at] for at in axes if full.shape[at] == 1])
            return np.asarray(full.sum(axes, keepdims=True)[(0,) * extra] * repeats)

        return self.map(total) if axes else self

    def spread(self, reduction: Node) -> Slope:
        """The slope in a reduction, against the shape of what it reduces."""
        if not np.ndim(self.low) and not np.ndim(self.high):
            return self
        return self.map(
            lambda bound: np.expand_dims(np.broadcast_to(bound, reduction.shape), reduction.detail[1])
        )
