"""Sparse matrices of second derivatives, found, factored and solved inside native code.

Vectors and matrices are lists of nodes, so that what many units or entries share is computed only once.
A factor G is lower triangular, and G G' is the matrix.
"""

from abc import ABC, abstractmethod
from typing import TypeAlias

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, loops, ops
from sievewalk.graph.node import broadcast
from sievewalk.graph.passes.derivatives import gradient, pull_back

Vector: TypeAlias = list[Node]
Matrix: TypeAlias = list[list[Node]]
WIDEST_UNROLLED = 8


class Algebra(ABC):
    """For values of shape (unit, width)."""

    @abstractmethod
    def split(self, values: Node) -> Vector: ...

    @abstractmethod
    def join(self, vector: Vector) -> Node: ...

    @abstractmethod
    def by_unit(self, entries: Node) -> Node:
        """From something shaped like a part of a vector to its sum for each unit."""

    @abstractmethod
    def second_derivatives(self, slope: Node, values: Node) -> Matrix:
        """Entries that fall outside the pattern are added to others in their row."""

    @abstractmethod
    def cholesky(self, matrix: Matrix) -> Matrix: ...

    @abstractmethod
    def solve(self, factor: Matrix, vector: Vector) -> Vector: ...

    @abstractmethod
    def solve_transposed(self, factor: Matrix, vector: Vector) -> Vector: ...

    @abstractmethod
    def times_transposed(self, factor: Matrix, vector: Vector) -> Vector: ...

    def derivatives(self, cost: Node, values: Node) -> tuple[Vector, Matrix]:
        (slope,) = gradient(cost, [values])
        return self.split(slope), self.second_derivatives(slope, values)

    def dot(self, first: Vector, second: Vector) -> Node:
        return self.by_unit(_dot(first, second))


def _dot(first: Vector, second: Vector) -> Node:
    return sum((a * b for a, b in zip(first, second, strict=False)), constant(0.0))


def _times_hessian(slope: Node, values: Node, direction: Array) -> Node:
    return pull_back([(slope, broadcast(direction, values.shape))], [values])[0]


class Rows(Algebra):
    """A small full matrix for each unit. Row i is a list of i + 1 nodes, each with one entry a unit."""

    def split(self, values: Node) -> Vector:
        return [values[:, column] for column in range(values.shape[1])]

    def join(self, vector: Vector) -> Node:
        return vector[0][:, None] if len(vector) == 1 else arrays.stack(vector, axis=1)

    def by_unit(self, entries: Node) -> Node:
        return entries

    def second_derivatives(self, slope: Node, values: Node) -> Matrix:
        rows = [self.split(_times_hessian(slope, values, axis)) for axis in np.eye(values.shape[1])]
        return [row[: number + 1] for number, row in enumerate(rows)]

    def cholesky(self, matrix: Matrix) -> Matrix:
        factor: Matrix = []
        for entries in matrix:
            row = self.solve(factor, entries[:-1])
            factor.append([*row, ops.sqrt(entries[-1] - _dot(row, row))])
        return factor

    def solve(self, factor: Matrix, vector: Vector) -> Vector:
        solution: Vector = []
        for row, entry in zip(factor, vector, strict=True):
            solution.append((entry - _dot(row, solution)) * (1 / row[-1]))
        return solution

    def solve_transposed(self, factor: Matrix, vector: Vector) -> Vector:
        return self.solve([column[::-1] for column in _columns(factor)[::-1]], vector[::-1])[::-1]

    def times_transposed(self, factor: Matrix, vector: Vector) -> Vector:
        return [_dot(column, vector[at:]) for at, column in enumerate(_columns(factor))]


def _columns(factor: Matrix) -> Matrix:
    return [[row[at] for row in factor[at:]] for at in range(len(factor))]


class Band(Algebra):
    """One long unit, in which each entry interacts with `reach` on either side: Rue (2001).

    A matrix is one list of diagonals, the main one last, each with an entry a row. In a factor, the others are
    divided by the main one's entry in their column, which keeps square roots out of the recursions.
    """

    def __init__(self, reach: int) -> None:
        self.reach = reach

    def split(self, values: Node) -> Vector:
        return [values[0]]

    def join(self, vector: Vector) -> Node:
        return vector[0][None]

    def by_unit(self, entries: Node) -> Node:
        return arrays.total(entries)[None]

    def second_derivatives(self, slope: Node, values: Node) -> Matrix:
        """Columns that share no row are probed together: Curtis, Powell and Reid (1974)."""
        rows, period = np.arange(values.size), 2 * self.reach + 1
        probes = [_times_hessian(slope, values, 1.0 * (rows % period == at))[0] for at in range(period)]
        return [[arrays.stack(probes)[(rows - lag) % period, rows] for lag in range(self.reach, -1, -1)]]

    def cholesky(self, matrix: Matrix) -> Matrix:
        def row(number: Node, earlier: Matrix) -> tuple[Matrix, Vector]:
            """Each of the rows before ends with the reciprocal of its pivot."""
            *entries, pivot = (diagonal[number] for diagonal in matrix[0])
            scaled: Vector = []
            for entry, before in zip(entries, earlier, strict=True):
                scaled.append(entry - _dot(scaled, before[self.reach - len(scaled) : -1]))
            own = [entry * before[-1] for entry, before in zip(scaled, earlier, strict=True)]
            pivot = pivot - _dot(own, scaled)
            return [*earlier[1:], [*own, 1 / pivot]], [*own, pivot]

        blank = [[constant(0.0)] * (self.reach + 1)] * self.reach
        *others, pivots = loops.scan(row, blank, matrix[0][0].size)[1]
        return [[*others, ops.sqrt(pivots)]]

    def solve(self, factor: Matrix, vector: Vector) -> Vector:
        *others, main = factor[0]
        return [self._substitute(others, vector[0]) * (1 / main)]

    def solve_transposed(self, factor: Matrix, vector: Vector) -> Vector:
        *others, main = factor[0]
        mirrored = [_ahead(diagonal, self.reach - at)[::-1] for at, diagonal in enumerate(others)]
        return [self._substitute(mirrored, (vector[0] * (1 / main))[::-1])[::-1]]

    def times_transposed(self, factor: Matrix, vector: Vector) -> Vector:
        *others, main = factor[0]
        later = (_ahead(diagonal * vector[0], self.reach - at) for at, diagonal in enumerate(others))
        return [main * sum(later, vector[0])]

    def _substitute(self, diagonals: Vector, right: Node) -> Node:
        def row(number: Node, earlier: Vector) -> tuple[Vector, Node]:
            entry = right[number] - _dot([diagonal[number] for diagonal in diagonals], earlier)
            return [*earlier[1:], entry], entry

        return loops.scan(row, [constant(0.0)] * self.reach, right.size)[1]


def _ahead(entries: Node, lag: int) -> Node:
    """Each entry's successor at this lag. The ends wrap round, to where a diagonal holds zeros."""
    return entries[np.roll(np.arange(entries.size), -lag)]
