"""Matrices of second derivatives, factored and solved inside native code.

Vectors and matrices are lists of nodes, so that what many units or entries share is computed only once.
For a factor G, the matrix is G G'.
"""

from abc import ABC, abstractmethod

import numpy as np

from sievewalk.graph import Node, arrays, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.graph.passes.derivatives import gradient, pull_back

type Vector = list[Node]
type Matrix = list[list[Node]]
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
    def diagonal(self, factor: Matrix) -> Vector: ...

    @abstractmethod
    def log_determinant(self, factor: Matrix) -> Node: ...

    @abstractmethod
    def solve(self, factor: Matrix, vector: Vector) -> Vector: ...

    @abstractmethod
    def solve_transposed(self, factor: Matrix, vector: Vector) -> Vector: ...

    @abstractmethod
    def times_transposed(self, factor: Matrix, vector: Vector) -> Vector: ...

    def dot(self, first: Vector, second: Vector) -> Node:
        return self.by_unit(_dot(first, second))


def _dot(first: Vector, second: Vector) -> Node:
    return sum((a * b for a, b in zip(first, second, strict=False)), constant(0.0))


class Rows(Algebra):
    """A small full matrix for each unit. Row i is a list of i + 1 nodes, each with one entry a unit."""

    def split(self, values: Node) -> Vector:
        return [values[:, column] for column in range(values.shape[1])]

    def join(self, vector: Vector) -> Node:
        return vector[0][:, None] if len(vector) == 1 else arrays.stack(vector, axis=1)

    def by_unit(self, entries: Node) -> Node:
        return entries

    def diagonal(self, factor: Matrix) -> Vector:
        return [row[-1] for row in factor]

    def log_determinant(self, factor: Matrix) -> Node:
        return sum((arrays.total(ops.log(each)) for each in self.diagonal(factor)), constant(0.0))

    def derivatives(self, cost: Node, values: Node) -> tuple[Vector, Matrix]:
        (slope,) = gradient(cost, [values])
        seeds = [(slope, broadcast(axis, values.shape)) for axis in np.eye(values.shape[1])]
        rows = [self.split(pull_back([seed], [values])[0]) for seed in seeds]
        return self.split(slope), [row[: number + 1] for number, row in enumerate(rows)]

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
