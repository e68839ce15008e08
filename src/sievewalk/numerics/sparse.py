"""The algebra of a sparse Hessian, as for a Gaussian Markov random field: Rue (2001).

A few dense rows, as from a sum-to-zero term, are left out of the sparse factor. The factor is then corrected in the
few directions that they affect.
"""

from collections.abc import Callable, Sequence

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops, sparse, variable
from sievewalk.graph.passes.derivatives import gradient, pull_back
from sievewalk.graph.rewrite import substitute
from sievewalk.numerics.algebra import WIDEST_UNROLLED, Algebra, Matrix, Rows, Vector
from sievewalk.numerics.elimination import eliminate
from sievewalk.numerics.hessians import sparse_hessian


class Sparse(Algebra):
    """For the Hessian, in `values`, of a sum of weighted `costs`. The weights do not involve the values.

    A vector has one part. A factor is G = P L sqrt(D) (I + Q (C - I) Q'), where P permutes, Q has a few orthonormal
    columns and C is a small Cholesky factor. It is kept as [L and D, sqrt(D)], then Q, and then the rows of C.
    """

    def __init__(self, costs: Sequence[tuple[Node, Node]], values: Node) -> None:
        self.values = values
        # If the dense rows are many, as with one for each part of a graph, they may be short enough for the factor.
        for spare in (values.shape[0] == 1, False):
            hessians = [sparse_hessian(cost, values, spare_dense_rows=spare) for _, cost in costs]
            dense_rows = {
                row: None for each in hessians for node in each.dense_rows for row in arrays.ravel(node)
            }
            if len(dense_rows) <= WIDEST_UNROLLED:
                break
        rows, columns = np.hstack([np.array([each.rows, each.columns]) for each in hessians])
        self.elimination = eliminate(rows, columns, values.size)
        self._order, self._pattern = self.elimination.order, self.elimination.pattern
        places = [self.elimination.places(each.rows, each.columns) for each in hessians]
        used = np.unique(np.concatenate(places))
        entries = sum(
            (
                weight * _spread(hessian.entries, np.searchsorted(used, at), len(used))
                for (weight, _), hessian, at in zip(costs, hessians, places, strict=True)
            ),
            constant(0.0),
        )
        self._entries = _spread(ops.where(ops.isfinite(entries), entries, 0.0), used, self._pattern.rows.size)
        (self.slope,) = gradient(sum((weight * cost for weight, cost in costs), constant(0.0)), [values])
        self._directions = [gradient(row, [values])[0] for row in dense_rows]
        self.has_dense_rows = bool(self._directions)

    def factor_at(self, point: Node) -> Matrix:
        entries, *directions = substitute([self._entries, *self._directions], {self.values: point})
        packed = sparse.factorise(self._pattern, entries, self.elimination.multiplications)
        plain: Matrix = [[packed, ops.sqrt(packed[self._pattern.starts.value[:-1]])], []]
        basis: Vector = []
        for direction in directions:
            (new,) = self.solve(plain, [direction])
            for _ in range(2):  # twice is enough, even if only rounding is left of it (Parlett 1980)
                new = new - sum((each * _dot(each, new) for each in basis), constant(0.0))
                new = new * ops.where(_dot(new, new) > 0, 1 / ops.sqrt(_dot(new, new)), 0.0)
            basis.append(new)
        axes = [self.solve_transposed(plain, [each])[0] for each in basis]
        axis = variable(self.values.shape)
        bend = pull_back([(self.slope, axis)], [self.values]) if axes else []
        bent = [substitute(bend, {self.values: point, axis: each})[0] for each in axes]
        small = Rows().cholesky([[_dot(own, each) for each in bent[: at + 1]] for at, own in enumerate(axes)])
        sound = sum((row[-1] for row in small), constant(0.0)) * (small[-1][-1] if small else 1) > 0
        small = [
            [ops.where(sound, each, float(at == len(row) - 1)) for at, each in enumerate(row)]
            for row in small
        ]
        return [plain[0], basis, *small]

    def split(self, values: Node) -> Vector:
        return [values]

    def join(self, vector: Vector) -> Node:
        return vector[0]

    def by_unit(self, entries: Node) -> Node:
        return arrays.total(entries, -1)

    def diagonal(self, factor: Matrix) -> Vector:
        return [self._unpermuted(factor[0][1])]

    def log_determinant(self, factor: Matrix) -> Node:
        return arrays.total(ops.log(factor[0][1])) + Rows().log_determinant(factor[2:])

    def _permuted(self, values: Node) -> Node:
        return arrays.gather(values, np.unravel_index(self._order, values.shape))

    def _unpermuted(self, flat: Node) -> Node:
        return flat[np.argsort(self._order).reshape(self.values.shape)]

    def solve(self, factor: Matrix, vector: Vector) -> Vector:
        packed, scales = factor[0]
        found = sparse.solve(self._pattern, packed, self._permuted(vector[0])) / scales
        return [_corrected(self._unpermuted(found), factor, Rows().solve)]

    def solve_transposed(self, factor: Matrix, vector: Vector) -> Vector:
        packed, scales = factor[0]
        right = self._permuted(_corrected(vector[0], factor, Rows().solve_transposed)) / scales
        return [self._unpermuted(sparse.solve(self._pattern, packed, right, transposed=True))]

    def times_transposed(self, factor: Matrix, vector: Vector) -> Vector:
        (packed, scales), rows, columns = factor[0], self._pattern.rows, self.elimination.columns
        own = self._permuted(vector[0])
        products = ops.where(rows.value == columns, 1.0, packed) * own[rows]
        found = arrays.scatter_add(products, [columns], own.shape) * scales
        return [_corrected(self._unpermuted(found), factor, Rows().times_transposed)]


def _dot(first: Node, second: Node) -> Node:
    return arrays.total(first * second)


def _spread(entries: Node, places: Array, size: int) -> Node:
    """A vector of zeros with these entries at distinct places."""
    sources = np.full(size, entries.size)
    sources[places] = np.arange(entries.size)
    return arrays.flatten([entries, 0.0])[sources]


def _corrected(values: Node, factor: Matrix, operation: Callable[[Matrix, Vector], Vector]) -> Node:
    """Applies an operation of the small factor within the span of the basis."""
    _, basis, *small = factor
    old = [_dot(each, values) for each in basis]
    changes = zip(basis, operation(small, old), old, strict=True)
    return sum((each * (new - before) for each, new, before in changes), values)
