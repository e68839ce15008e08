"""Where each parameter lives, and the map to it from the free coordinates in which chains move.

The maps and their Jacobians are those of the Stan Reference Manual, "Constraint Transforms", except that
the simplex uses Aitchison's additive log-ratio.
"""

import math
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, Shape, arrays, constant, linear_algebra, loops, ops
from sievewalk.graph.node import broadcast, without_repeats

ShapeLike = int | Sequence[int]
Labels = Iterable[object] | None
# Up to here, doubles tell apart the halves between integers.
LARGEST_INTEGER = 2**51
# Bounds this far from zero on both sides are stand-ins for no bounds, and the values lie near zero.
_FAR = 1e5


class Constrained(NamedTuple):
    """A value, and an array whose sum is the log Jacobian. `inside` is false if rounding reached a bound."""

    value: Node
    log_jacobian: Node
    inside: Node


class Support(ABC):
    dtype: type = float
    extent = (-math.inf, math.inf)  # bounds on all the entries

    def __init__(self, shape: ShapeLike, labels: Labels) -> None:
        self.shape = self.free_shape = _checked_shape(shape)
        self.labels = None if labels is None else tuple(map(str, labels))
        size = math.prod(self.shape)
        if self.labels is not None and (
            isinstance(labels, str) or not len(set(self.labels)) == len(self.labels) == size
        ):
            raise ModelError(f"Give a list of {size} different labels, one for each entry, not {labels!r}.")

    @abstractmethod
    def constrain(self, free: Node) -> Constrained: ...

    @abstractmethod
    def unconstrain(self, value: Node) -> Node: ...

    @abstractmethod
    def contains(self, value: Node) -> Node:
        """An array that is all true if the value is in the support."""

    def shortcuts(self, value: Node, free: Node) -> dict[Node, Node]:
        """Functions of the value that follow more directly from the free coordinates."""
        return {}


def _checked_shape(shape: ShapeLike) -> Shape:
    try:
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        lengths = (0,)
    if min(lengths, default=1) < 1:
        raise ModelError(f"A shape must be a positive integer or a tuple of them, not {shape!r}.")
    return lengths


class Box(Support):
    """A support with bounds on each entry. With no shape given, it takes that of the bounds."""

    def __init__(
        self, low: ArrayLike, high: ArrayLike, shape: ShapeLike = (), *, labels: Labels = None
    ) -> None:
        lengths = _checked_shape(shape)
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
        inside = (value > np.where(self._low == 0, sys.float_info.min, self._low)) & (value < self.high)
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


class Simplex(Support):
    """`k` positive numbers that sum to one. Densities are with respect to the first k - 1."""

    def __init__(self, k: int, *, labels: Labels = None) -> None:
        super().__init__([k], labels)
        if k < 2:
            raise ModelError("A simplex needs at least 2 entries: a single one would always be 1.")
        self.free_shape = (k - 1,)

    def __repr__(self) -> str:
        return "Simplex: positive entries that sum to 1"

    def constrain(self, free: Node) -> Constrained:
        ratios = arrays.flatten([free, 0.0])
        logs = ratios - arrays.logsumexp(ratios)
        return Constrained(ops.exp(logs), logs, ops.exp(logs) > 0)

    def unconstrain(self, value: Node) -> Node:
        return ops.log(value[:-1]) - ops.log(value[-1])

    def contains(self, value: Node) -> Node:
        return (value > 0) & (abs(arrays.total(value) - 1) < 1e-8)


class Ordered(Support):
    """`k` increasing numbers above `low`."""

    def __init__(self, k: int, low: float = -np.inf, *, labels: Labels = None) -> None:
        super().__init__([k], labels)
        self._first = Interval(low, np.inf)
        if self._first.shape:
            raise ModelError(f"The lower bound of Ordered must be one number, not {low!r}.")
        self.low = float(low)

    def __repr__(self) -> str:
        return f"Ordered: increasing entries above {self._first.low}"

    def constrain(self, free: Node) -> Constrained:
        first = self._first.constrain(free[0])
        value = loops.cumulative_sum(arrays.flatten([first.value, ops.exp(free[1:])]))
        return Constrained(value, arrays.flatten([first.log_jacobian, free[1:]]), self.contains(value))

    def unconstrain(self, value: Node) -> Node:
        return arrays.flatten([self._first.unconstrain(value[0]), ops.log(value[1:] - value[:-1])])

    def contains(self, value: Node) -> Node:
        return (value > arrays.flatten([self._first.low, value[:-1]])) & (value < np.inf)


class Covariance(Support):
    """A symmetric positive definite `k` by `k` matrix. Densities are with respect to its lower triangle.

    `labels` name its rows.
    """

    def __init__(self, k: int, *, labels: Labels = None) -> None:
        rows = Real([k], labels=labels).labels
        super().__init__((k, k), rows and [f"{row}, {column}" for row in rows for column in rows])
        self.free_shape = (k * (k + 1) // 2,)

    @property
    def _below(self) -> tuple[Array, ...]:
        return np.tril_indices(self.shape[0], -1)

    def __repr__(self) -> str:
        return "Covariance: symmetric and positive definite"

    def _factor(self, free: Node) -> Node:
        """The Cholesky factor: each row is a scale times numbers of order one, whatever the data's units."""
        k = self.shape[0]
        unit = arrays.replace(constant(np.eye(k)), self._below, free[k:])
        return ops.exp(free[:k])[:, None] * unit

    def constrain(self, free: Node) -> Constrained:
        k, factor = self.shape[0], self._factor(free)
        value = factor @ arrays.transpose(factor)
        inside = (arrays.diagonal(factor) ** 2 > 0) & (arrays.diagonal(value) < np.inf)
        return Constrained(value, np.log(2) + (k + 1) * free[:k], inside)

    def unconstrain(self, value: Node) -> Node:
        factor = arrays.cholesky(value)
        scales = arrays.diagonal(factor)
        return arrays.flatten([ops.log(scales), (factor / scales[:, None])[self._below]])

    def contains(self, value: Node) -> Node:
        scales = ops.sqrt(arrays.diagonal(value))
        symmetric = abs(value - arrays.transpose(value)) <= 1e-8 * scales * scales[:, None]
        return symmetric & (arrays.diagonal(arrays.cholesky(value)) > 0) & (scales < np.inf)

    def shortcuts(self, value: Node, free: Node) -> dict[Node, Node]:
        factor = self._factor(free)
        return {arrays.cholesky(value): factor} | linear_algebra.by_root(value, factor)
