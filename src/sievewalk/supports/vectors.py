"""Vectors whose entries are tied together. They lie along the last axis."""

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Node, Operand, arrays, loops, ops
from sievewalk.graph.node import broadcast
from sievewalk.graph.passes.dependence import WIDEST
from sievewalk.supports.base import Constrained, Labels, ShapeLike, Support, checked_shape
from sievewalk.supports.boxes import Interval


def joined(*pieces: Operand) -> Node:
    """End to end along the last axis. A number is one more entry of each row."""
    batch = next(each.shape[:-1] for each in pieces if isinstance(each, Node))
    parts = [each if isinstance(each, Node) else broadcast(each, (*batch, 1)) for each in pieces]
    return arrays.concatenate(parts, -1)


class Simplex(Support):
    """`k` positive numbers that sum to one. Densities are with respect to the first k - 1.

    With `shape`, a batch of them on the leading axes, such as the rows of a transition matrix.
    """

    def __init__(self, k: int, shape: ShapeLike = (), *, labels: Labels = None) -> None:
        super().__init__(shape, labels, checked_shape([k]))
        if k < 2:
            raise ModelError("A simplex needs at least 2 entries: a single one would always be 1.")
        self.free_shape = (*self.batch, k - 1)

    def __repr__(self) -> str:
        return "Simplex: positive entries that sum to 1" + " along the last axis" * bool(self.batch)

    def constrain(self, free: Node) -> Constrained:
        ratios = joined(free, 0.0)
        logs = ratios - arrays.logsumexp(ratios, -1, keepdims=bool(self.batch))
        return Constrained(ops.exp(logs), logs, ops.exp(logs) > 0)

    def unconstrain(self, value: Node) -> Node:
        return ops.log(value[..., :-1]) - ops.log(value[..., -1:])

    def contains(self, value: Node) -> Node:
        return (value > 0) & (abs(arrays.total(value, -1, keepdims=True) - 1) < 1e-8)


class Ordered(Support):
    """`k` increasing numbers above `low`. With `shape`, a batch of them on the leading axes."""

    def __init__(self, k: int, low: float = -np.inf, shape: ShapeLike = (), *, labels: Labels = None) -> None:
        super().__init__(shape, labels, checked_shape([k]))
        self._first = Interval(low, np.inf)
        if self._first.shape:
            raise ModelError(f"The lower bound of Ordered must be one number, not {low!r}.")
        self.low = float(low)

    def __repr__(self) -> str:
        return f"Ordered: increasing entries above {self.low}" + " along the last axis" * bool(self.batch)

    def constrain(self, free: Node) -> Constrained:
        first, k = self._first.constrain(free[..., :1]), self.shape[-1]
        steps = joined(first.value, ops.exp(free[..., 1:]))
        if self.batch and k <= WIDEST:  # a loop would hide that the rows are independent
            value = arrays.total(ops.where(np.tri(k, dtype=bool), steps[..., None, :], 0.0), -1)
        else:
            value = arrays.transpose(loops.cumulative_sum(arrays.transpose(steps)))
        return Constrained(value, joined(first.log_jacobian, free[..., 1:]), self.contains(value))

    def unconstrain(self, value: Node) -> Node:
        return joined(self._first.unconstrain(value[..., :1]), ops.log(value[..., 1:] - value[..., :-1]))

    def contains(self, value: Node) -> Node:
        return (value > joined(self.low, value[..., :-1])) & (value < np.inf)
