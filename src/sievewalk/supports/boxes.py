"""Supports with bounds on each entry."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, constant, ops
from sievewalk.graph.node import broadcast, without_repeats
from sievewalk.supports.base import Constrained, Labels, ShapeLike, Support, checked_shape

# Up to here, doubles tell apart the halves between integers.
LARGEST_INTEGER = 2**51
# Bounds this far from zero on both sides are stand-ins for no bounds, and the values lie near zero.
_FAR = 1e5


class Box(Support):
    """A support with bounds on each entry. With no shape given, it takes that of the bounds."""

    def __init__(
        self, low: ArrayLike, high: ArrayLike, shape: ShapeLike = (), *, labels: Labels = None
    ) -> None:
        lengths = checked_shape(shape)
        try:
            lengths = lengths or np.broadcast_shapes(np.shape(low), np.shape(high))
            self.low, self.high = (np.broadcast_to(np.array(bound, float), lengths) for bound in (low, high))
        except TypeError, ValueError:
            raise ModelError(
                f"The bounds {low!r} and {high!r} must be numbers that fit the shape {shape!r}."
            ) from None
        super().__init__(lengths, labels)
        # Checks read these, as a shape may be far too large to fill before a run refuses it.
        self._low, self._high = without_repeats(self.low), without_repeats(self.high)
        self.extent = (float(self._low.min()), float(self._high.max()))

    @property
    def is_wide(self) -> Array:
        """For each entry, whether both bounds are so far off that its free coordinate is just its value near zero."""
        return (self.low < -_FAR) & (self.high > _FAR)

    def __repr__(self) -> str:
        low, high = (np.array2string(each.squeeze(), threshold=6) for each in (self._low, self._high))
        return f"{type(self).__name__} from {low.rstrip('.')} to {high.rstrip('.')}"


class Interval(Box):
    """The open interval from `low` to `high`, either of which may be infinite or an array."""

    def __init__(
        self, low: ArrayLike, high: ArrayLike, shape: ShapeLike = (), *, labels: Labels = None
    ) -> None:
        super().__init__(low, high, shape, labels=labels)
        if not np.all(np.nextafter(self._low, np.inf) < self._high):
            raise ModelError(
                f"An interval needs low < high, but got {low!r} and {high!r}. Use np.inf for no bound."
            )

    def _by_bounds(self, apply: Callable[[_Map, Node, Node], Sequence[Node]]) -> Sequence[Node]:
        """For each entry, the results of `apply(way, low, high)` for the map that suits its bounds."""
        kinds = np.isfinite(self.low) + 2 * np.isfinite(self.high)
        kinds = kinds + ((kinds == 3) & self.is_wide)
        results: Sequence[Node] = ()
        for kind in np.unique(kinds):
            own = apply(_MAPS[kind], constant(self.low), constant(self.high))
            results = [ops.where(kinds == kind, *pair) for pair in zip(own, results, strict=False)] or own
        return results

    def constrain(self, free: Node) -> Constrained:
        value, log_slope = self._by_bounds(lambda way, low, high: way.forward(free, low, high))
        # Subnormal numbers vanish in the first product, and a pole would then trap the chain that had jumped there.
        inside = self.contains(value)
        if (self._low == 0).any():
            inside &= free > np.where(self._low == 0, math.log(sys.float_info.min), -sys.float_info.max)
        return Constrained(value, broadcast(log_slope, value.shape), inside)

    def unconstrain(self, value: Node) -> Node:
        return self._by_bounds(lambda way, low, high: [way.backward(value, low, high)])[0]

    def contains(self, value: Node) -> Node:
        return (value > self.low) & (value < self.high)

    def shortcuts(self, value: Node, free: Node) -> dict[Node, Node]:
        """A kernel's own tests of the bounds are settled, which leaves no `raise` around its terms."""
        (low, high), yes, no = self.extent, broadcast(True, value.shape), broadcast(False, value.shape)
        found = dict.fromkeys([value > low, value >= low, value < high, value <= high], yes)
        found |= dict.fromkeys([value < low, value <= low, value > high, value >= high], no)
        return found | ({ops.log(value): free} if np.all((self._low == 0) & (self._high == np.inf)) else {})


class _Map(NamedTuple):
    """From (free, low, high) to the value and its log slope, and from (value, low, high) back."""

    forward: Callable[[Node, Node, Node], tuple[Node, Node]]
    backward: Callable[[Node, Node, Node], Node]


def _logistic(free: Node, low: Node, high: Node) -> tuple[Node, Node]:
    """Measured from the nearer end, so that both ends keep their resolution."""
    tail = ops.exp(-abs(free))
    inset = (high - low) * (tail / (1 + tail))
    log_slope = ops.log(high - low) - abs(free) - 2 * ops.log1p(tail)
    return ops.where(free < 0, low + inset, high - inset), log_slope


def _logistic_about_zero(free: Node, low: Node, high: Node) -> tuple[Node, Node]:
    """Shifted and stretched to equal the identity near zero, where numbers far finer than the bounds' lie."""
    unit, negative = 1 / (1 / high - 1 / low), free < 0
    distance = ops.where(negative, -free, free) / unit
    rise = -ops.expm1(-distance)
    near, far = ops.where(negative, low, high), ops.where(negative, high, low)
    divisor = unit / abs(near) + unit / abs(far) * ops.exp(-distance)
    return ops.where(negative, -unit, unit) * rise / divisor, -distance - 2 * ops.log(divisor)


_MAPS = [
    _Map(lambda free, low, high: (free, constant(0.0)), lambda value, low, high: value),
    _Map(lambda free, low, high: (low + ops.exp(free), free), lambda value, low, high: ops.log(value - low)),
    _Map(
        lambda free, low, high: (high - ops.exp(free), free), lambda value, low, high: ops.log(high - value)
    ),
    _Map(_logistic, lambda value, low, high: ops.log(value - low) - ops.log(high - value)),
    _Map(
        _logistic_about_zero,
        lambda value, low, high: (ops.log1p(-value / low) - ops.log1p(-value / high)) / (1 / high - 1 / low),
    ),
]


class Real(Interval):
    """Any real numbers."""

    def __init__(self, shape: ShapeLike = (), *, labels: Labels = None) -> None:
        super().__init__(-np.inf, np.inf, shape, labels=labels)


class Positive(Interval):
    """Numbers above zero."""

    def __init__(self, shape: ShapeLike = (), *, labels: Labels = None) -> None:
        super().__init__(0.0, np.inf, shape, labels=labels)


class Integer(Box):
    """The integers from `low` to `high`, both included. Either may be infinite or an array."""

    dtype = int

    def __init__(
        self, low: ArrayLike, high: ArrayLike, shape: ShapeLike = (), *, labels: Labels = None
    ) -> None:
        super().__init__(low, high, shape, labels=labels)
        least, most = self._low, self._high
        whole = (least == np.floor(least)) & (most == np.floor(most))
        if not np.all(whole & (least <= most) & (least < LARGEST_INTEGER) & (most > -LARGEST_INTEGER)):
            raise ModelError(
                f"Integer needs whole or infinite bounds with low <= high, but got {low!r} and {high!r}."
            )

    def constrain(self, free: Node) -> Constrained:
        """Each integer owns the free interval of width one around it, so continuous steps apply too."""
        nearest = ops.floor(free + 0.5)
        return Constrained(ops.cast(nearest, int), constant(0.0), self.contains(nearest))

    def unconstrain(self, value: Node) -> Node:
        return ops.cast(value, float)

    def contains(self, value: Node) -> Node:
        low, high = (ops.clip(bound, -LARGEST_INTEGER, LARGEST_INTEGER) for bound in (self.low, self.high))
        return (value >= low) & (value <= high) & ops.equal(value, ops.floor(value))
