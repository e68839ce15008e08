"""Each unit's small matrix of second derivatives, factored and solved inside native code.

A matrix is a list of lists of nodes, each with one entry a unit, so what all units share is computed once.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from sievewalk.graph import Node, arrays, ops
from sievewalk.graph.derivatives import gradient, pull_back
from sievewalk.graph.node import broadcast

Triangle: TypeAlias = list[list[Node]]  # row i has i + 1 entries
WIDEST_UNROLLED = 8


def slope_and_curvature(cost: Node, values: Node) -> tuple[list[Node], Triangle]:
    """The derivatives in a variable of shape (unit, width). If units interact, each gets its rows' sums."""
    (slope,) = gradient(cost, [values])
    width = values.shape[1]
    rows = [pull_back([(slope, broadcast(axis, values.shape))], [values])[0] for axis in np.eye(width)]
    return columns(slope), [columns(row)[: number + 1] for number, row in enumerate(rows)]


def columns(values: Node) -> list[Node]:
    return [values[:, column] for column in range(values.shape[1])]


def from_columns(vector: Sequence[Node]) -> Node:
    return vector[0][:, None] if len(vector) == 1 else arrays.stack(vector, axis=1)


def cholesky(matrix: Triangle) -> Triangle:
    factor: Triangle = []
    for entries in matrix:
        row = solve(factor, entries[:-1])
        factor.append([*row, ops.sqrt(entries[-1] - sum(each * each for each in row))])
    return factor


def solve(factor: Triangle, vector: Sequence[Node]) -> list[Node]:
    solution: list[Node] = []
    for row, entry in zip(factor, vector, strict=True):
        solution.append((entry - sum(a * b for a, b in zip(row, solution, strict=False))) * (1 / row[-1]))
    return solution


def solve_transposed(factor: Triangle, vector: Sequence[Node]) -> list[Node]:
    width = len(factor)
    flipped = [[factor[row][column] for row in range(width - 1, column - 1, -1)] for column in range(width)]
    return solve(flipped[::-1], vector[::-1])[::-1]


def times_transposed(factor: Triangle, vector: Sequence[Node]) -> list[Node]:
    width = len(factor)
    return [
        sum(
            (factor[row][column] * vector[row] for row in range(column + 1, width)),
            factor[column][column] * vector[column],
        )
        for column in range(width)
    ]
