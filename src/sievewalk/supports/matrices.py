"""Positive definite matrices, each made from its Cholesky factor. They lie along the last two axes."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Node, arrays, linear_algebra, ops
from sievewalk.graph.linear_algebra import flipped
from sievewalk.graph.node import broadcast
from sievewalk.supports.base import Constrained, Labels, ShapeLike, Support, checked_shape
from sievewalk.supports.vectors import joined

# A kernel may loop over so many matrices of a batch and still be spared their factorisation.
_MOST_TAKEN_SINGLY = 32


def _cholesky(matrix: Node) -> Node:
    return linear_algebra.over_stack(arrays.cholesky, matrix)


class _Definite(Support):
    def __init__(self, k: int, shape: ShapeLike = (), *, labels: Labels = None) -> None:
        super().__init__(shape, labels, checked_shape([k, k]))

    @property
    def _below(self) -> tuple[Any, ...]:
        return (..., *np.tril_indices(self.shape[-1], -1))

    def _filled(self, others: float, below: Node) -> Node:
        """Matrices with these entries below the diagonal, and `others` on it."""
        count = below.shape[-1]
        places = count + np.eye(self.shape[-1], dtype=int)
        places[self._below] = np.arange(count)
        return joined(below, 0.0, others)[..., places]

    @abstractmethod
    def factor(self, free: Node) -> Node:
        """The lower Cholesky factor."""

    def contains(self, value: Node) -> Node:
        scales = ops.sqrt(arrays.diagonal(value))[..., None]
        symmetric = abs(value - flipped(value)) <= 1e-8 * scales * flipped(scales)
        return symmetric & (arrays.diagonal(_cholesky(value))[..., None] > 0) & (scales < np.inf)

    def shortcuts(self, value: Node, free: Node) -> dict[Node, Node]:
        factor = self.factor(free)
        found = {_cholesky(value): factor} | (_by_roots(value, factor) if self.batch else {})
        for at in np.ndindex(self.batch) if math.prod(self.batch) <= _MOST_TAKEN_SINGLY else ():
            one, root = (value[at], factor[at]) if at else (value, factor)
            found |= {arrays.cholesky(one): root} | linear_algebra.by_root(one, root)
        return found


def _by_roots(matrices: Node, roots: Node) -> dict[Node, Node]:
    """For a whole batch, with no loop over it, which would hide that its matrices are independent."""
    scales, size = arrays.diagonal(roots), roots.shape[-1]
    sign, log_size = linear_algebra.slogdet(matrices)
    found = {
        linear_algebra.det(matrices): ops.square(arrays.reduce("multiply", scales, -1)),
        sign: broadcast(1.0, sign.shape),
        log_size: 2 * arrays.total(ops.log(scales), -1),
    }
    if size <= 8:  # forward substitution, written out
        rows: list[Node] = []
        for at, unit in enumerate(np.eye(size)):
            known = sum(roots[..., at, earlier, None] * row for earlier, row in enumerate(rows))
            rows.append((unit - known) / scales[..., at, None])
        whitening = arrays.stack(rows, -2)
        found[linear_algebra.inv(matrices)] = flipped(whitening) @ whitening
    return found


class Covariance(_Definite):
    """A symmetric positive definite `k` by `k` matrix. Densities are with respect to its lower triangle.

    `labels` name its rows. With `shape`, a batch of them on the leading axes.
    """

    def __init__(self, k: int, shape: ShapeLike = (), *, labels: Labels = None) -> None:
        super().__init__(k, shape, labels=labels)
        self.free_shape = (*self.batch, k * (k + 1) // 2)

    def __repr__(self) -> str:
        return "Covariance: symmetric and positive definite"

    def factor(self, free: Node) -> Node:
        """Each row is a scale times numbers of order one, whatever the data's units."""
        k = self.shape[-1]
        return ops.exp(free[..., :k])[..., None] * self._filled(1.0, free[..., k:])

    def constrain(self, free: Node) -> Constrained:
        k, factor = self.shape[-1], self.factor(free)
        value = factor @ flipped(factor)
        inside = (arrays.diagonal(factor) ** 2 > 0) & (arrays.diagonal(value) < np.inf)
        return Constrained(value, np.log(2) + (k + 1) * free[..., :k], inside)

    def unconstrain(self, value: Node) -> Node:
        return self.from_factor(_cholesky(value))

    def from_factor(self, factor: Node) -> Node:
        scales = arrays.diagonal(factor)
        return joined(ops.log(scales), (factor / scales[..., None])[self._below])


class Correlation(_Definite):
    """A `k` by `k` correlation matrix. Densities are with respect to the entries below its diagonal.

    `labels` name its rows. With `shape`, a batch of them on the leading axes.
    """

    def __init__(self, k: int, shape: ShapeLike = (), *, labels: Labels = None) -> None:
        super().__init__(k, shape, labels=labels)
        if k < 2:
            raise ModelError("A correlation matrix needs at least 2 rows: a single entry would always be 1.")
        self.free_shape = (*self.batch, k * (k - 1) // 2)

    def __repr__(self) -> str:
        return "Correlation: symmetric and positive definite, with ones on the diagonal"

    def factor(self, free: Node) -> Node:
        """The tanh of a coordinate is a partial correlation: Lewandowski, Kurowicka and Joe (2009)."""
        earlier = np.tri(self.shape[-1], k=-1).T
        left = ops.exp(self._filled(0.0, _log_sech(free)) @ earlier)  # of each row's unit length
        return self._filled(1.0, ops.apply("tanh", free)) * left

    def constrain(self, free: Node) -> Constrained:
        k, factor = self.shape[-1], self.factor(free)
        value = ops.where(np.eye(k, dtype=bool), 1.0, factor @ flipped(factor))
        inside = arrays.diagonal(factor) ** 2 > 0
        return Constrained(value, (k - self._below[2]) * _log_sech(free), inside)

    def unconstrain(self, value: Node) -> Node:
        factor = _cholesky(value)
        later = ops.square(factor) @ np.tri(self.shape[-1], k=-1)
        return ops.apply("arcsinh", factor[self._below] / ops.sqrt(later[self._below]))

    def contains(self, value: Node) -> Node:
        return super().contains(value) & (abs(arrays.diagonal(value)[..., None] - 1) < 1e-8)


def _log_sech(x: Node) -> Node:
    return math.log(2) - ops.logaddexp(x, -x)
