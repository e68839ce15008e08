"""General square matrices, by Gaussian elimination with partial pivoting (Golub and Van Loan 2013,
"Matrix Computations", section 3.4). Stacks of matrices broadcast as in `numpy.linalg`.

One factorisation serves every use of a matrix. Where NumPy would raise for a singular matrix, the result
here is not finite.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sievewalk.graph import arrays, loops, ops
from sievewalk.graph.node import Node, Operand, broadcast, constant


class _Factors(NamedTuple):
    packed: Node  # the upper factor, with the multipliers below it
    order: Node  # the original number of each row
    sign: Node  # of that permutation


def over_stack(function: Callable[..., Node], *matrices: Node) -> Node:
    """Apply a function of single matrices along their leading axes."""
    stack = np.broadcast_shapes(*(each.shape[:-2] for each in matrices))
    if not stack:
        return function(*matrices)
    count = math.prod(stack)
    flat = [
        each
        if each.ndim == 2
        else arrays.reshape(broadcast(each, stack + each.shape[-2:]), (count, *each.shape[-2:]))
        for each in matrices
    ]
    results = loops.scan(
        lambda at, _: (None, function(*(each if each.ndim == 2 else each[at] for each in flat))), None, count
    )[1]
    return arrays.reshape(results, stack + results.shape[1:])


def flipped(matrix: Node) -> Node:
    return arrays.rearrange(matrix, np.matrix_transpose)


def square(operand: Operand) -> Node:
    matrix = ops.cast(operand, float)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise np.linalg.LinAlgError(f"Expected square matrices, not shape {matrix.shape}.")
    return matrix


def _multiplier(entry: Node, pivot: Node) -> Node:
    return ops.where(ops.equal(pivot, 0.0), 0.0, entry / pivot)


def _factorise(matrix: Node) -> _Factors:
    size = matrix.shape[0]
    rows = np.arange(size)
    if matrix.is_constant and size > 1:
        from scipy import linalg

        places, lower, upper = linalg.lu(matrix.value, p_indices=True, check_finite=False)
        sign = np.linalg.det(np.eye(size)[places])
        return _Factors(constant(np.tril(lower, -1) + upper), constant(np.argsort(places)), constant(sign))

    def eliminate(at: Node, old: _Factors) -> _Factors:
        column = old.packed[:, at]
        sizes = ops.where(at <= rows, abs(column), -1.0)
        largest = ops.equal(sizes, arrays.reduce("maximum", sizes))
        best = arrays.reduce("minimum", ops.where(largest, rows, size - 1))
        is_here, is_best = ops.equal(rows, at), ops.equal(rows, best)

        def swapped(array: Node) -> Node:
            key = (slice(None), *[None] * (array.ndim - 1))
            return ops.where(is_here[key], array[best], ops.where(is_best[key], array[at], array))

        packed, below = swapped(old.packed), (at < rows)[:, None]
        multipliers = _multiplier(swapped(column), column[best])[:, None]
        reduced = ops.where(at < rows, packed - multipliers * old.packed[best], packed)
        packed = ops.where(below, ops.where(is_here, multipliers, reduced), packed)
        return _Factors(packed, swapped(old.order), ops.where(ops.equal(best, at), old.sign, -old.sign))

    start = _Factors(matrix, constant(rows), constant(1.0))
    return loops.repeat(eliminate, start, size - 1) if size > 1 else start


def _eliminate_pair(matrix: Node) -> tuple[Node, Node, Node, Node, Node]:
    """The same for 2 x 2 in plain numbers: whether rows swap, and the four packed entries."""
    swap = abs(matrix[0, 0]) < abs(matrix[1, 0])
    a, b, c, d = (ops.where(swap, matrix[1 - i, j], matrix[i, j]) for i, j in np.ndindex(2, 2))
    return swap, a, b, _multiplier(c, a), d - _multiplier(c, a) * b


def _solve(matrix: Node, right: Node) -> Node:
    size = matrix.shape[0]
    if size == 1:
        return right / matrix
    if size == 2:
        swap, a, b, multiplier, d = _eliminate_pair(matrix)
        top, bottom = ops.where(swap, right[1], right[0]), ops.where(swap, right[0], right[1])
        second = (bottom - multiplier * top) / d
        return arrays.stack([(top - b * second) / a, second])
    packed, order, _ = _factorise(matrix)
    unit_lower = ops.where(np.eye(size, dtype=bool), 1.0, packed)
    return arrays.solve_upper(packed, arrays.solve_lower(unit_lower, right[order]))


def _pivots(matrix: Node) -> Node:
    """Numbers whose product is the determinant."""
    if matrix.shape[0] == 2:
        swap, a, _, _, d = _eliminate_pair(matrix)
        return arrays.stack([ops.where(swap, -a, a), d])
    packed, _, sign = _factorise(matrix)
    return arrays.diagonal(packed) * ops.where(np.arange(matrix.shape[0]) == 0, sign, 1.0)


def solve(matrix: Operand, right: Operand) -> Node:
    left, columns = square(matrix), ops.cast(right, float)
    if columns.ndim == 1:
        return solve(left, columns[:, None])[..., 0]
    if not columns.ndim or columns.shape[-2] != left.shape[-1]:
        raise ValueError(f"solve: shapes {left.shape} and {columns.shape} do not match")
    return over_stack(_solve, left, columns)


def inv(matrix: Operand) -> Node:
    return solve(matrix, np.eye(square(matrix).shape[-1]))


def det(matrix: Operand) -> Node:
    return arrays.reduce("multiply", over_stack(_pivots, square(matrix)), -1)


def slogdet(matrix: Operand) -> tuple[Node, Node]:
    """The determinant's sign and the log of its size."""
    pivots = over_stack(_pivots, square(matrix))
    signs = ops.where(pivots < 0, -1.0, ops.where(pivots > 0, 1.0, pivots))
    return arrays.reduce("multiply", signs, -1), arrays.total(ops.log(abs(pivots)), -1)


def by_root(matrix: Node, root: Node) -> dict[Node, Node]:
    """Replacements that spare the elimination, for a matrix whose Cholesky factor is at hand."""
    if matrix.shape[0] <= 2:
        return {}
    scales, whitening = arrays.diagonal(root), arrays.solve_lower(root, np.eye(root.shape[0]))
    sign, log_size = slogdet(matrix)
    return {
        inv(matrix)[::-1]: (arrays.transpose(whitening) @ whitening)[::-1],  # as back substitution leaves it
        det(matrix): ops.square(arrays.reduce("multiply", scales)),
        sign: constant(1.0),
        log_size: 2 * arrays.total(ops.log(scales)),
    }
