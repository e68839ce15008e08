"""Decompositions and functions of matrices. Stacks of matrices broadcast as in `numpy.linalg`."""

import math

import numpy as np

from sievewalk.graph import arrays, loops, ops
from sievewalk.graph.formulas import outlined
from sievewalk.graph.linear_algebra import flipped, over_stack, solve, square
from sievewalk.graph.node import Node, Operand, constant

# Within this norm, Taylor's series to the power _BLOCK**2 is the exponential to within rounding.
_TAYLOR_NORM, _BLOCK = 0.75, 4
_MOST_SQUARINGS = 64
_NEGLIGIBLE = 1e-100  # of a length, when the largest entry is 1. Its square does not underflow.
_LARGEST_DIRECT_LYAPUNOV = 4
_VANISHED, _DIVERGED = 1e-9, 1e50


def eigh(matrix: Operand) -> tuple[Node, Node]:
    """The rising eigenvalues, and eigenvectors as columns of either sign. Reads the lower triangle."""
    both = over_stack(arrays.eigh, square(matrix))
    return both[..., -1, :], flipped(both[..., :-1, :])


def _orthonormalised(columns: Node) -> Node:
    """The Q of a QR factorisation, above a row with the diagonal of R, which is not negative.

    Householder's method: Golub and Van Loan (2013), "Matrix Computations", section 5.2.2.
    """
    rows, count = np.arange(columns.shape[0]), columns.shape[1]

    def reflected(matrix: Node, mirror: Node) -> Node:
        return matrix - mirror[:, None] * (mirror @ matrix)

    def clear(at: Node, rest: Node) -> tuple[Node, tuple[Node, Node]]:
        column = ops.where(at <= rows, rest[:, at], 0.0)
        length, top = ops.sqrt(column @ column), rest[at, at]
        signed, vanishes = ops.where(top < 0, length, -length), length < _NEGLIGIBLE
        mirror = (column - signed * ops.equal(at, rows)) / ops.sqrt(length * (length + abs(top)))
        mirror = ops.where(vanishes, 0.0, mirror)
        return reflected(rest, mirror), (mirror, ops.where(vanishes, 0.0, signed))

    mirrors, lengths = loops.scan(clear, columns, count)[1]
    start = np.eye(len(rows), count) * ops.where(lengths < 0, -1.0, 1.0)
    axes = loops.repeat(lambda step, old: reflected(old, mirrors[count - 1 - step]), start, count)
    return arrays.concatenate([axes, abs(lengths)[None]])


def svd(operand: Operand) -> tuple[Node, Node, Node]:
    """The reduced u, s and vh. Each pair of vectors may have either sign.

    The right vectors are halves of the eigenvectors of [[0, a.T], [a, 0]], which unlike `a.T @ a` keeps the small
    singular values: Golub and Van Loan, section 8.6.1.
    """
    matrix = ops.cast(operand, float)
    if matrix.ndim < 2:
        raise np.linalg.LinAlgError(f"Expected matrices, not shape {matrix.shape}.")
    if matrix.shape[-2] < matrix.shape[-1]:
        left, values, right = svd(flipped(matrix))
        return flipped(right), values, flipped(left)
    largest = ops.held(arrays.reduce("maximum", abs(matrix), (-2, -1), keepdims=True))
    scale = ops.where(largest > 0, largest, 1.0)
    scaled = matrix / scale
    size = matrix.shape[-1]
    short = scaled  # a tall matrix has the same right vectors as its triangular factor
    if matrix.shape[-2] > size:
        short = flipped(ops.held(over_stack(_orthonormalised, scaled))[..., :-1, :]) @ scaled
    bordered = arrays.rearrange(short, lambda each: np.tile(each, (2, 2)))
    vectors = eigh(ops.where(np.kron([[0, 0], [1, 0]], np.ones((size, size))), bordered, 0.0))[1]
    right = over_stack(_orthonormalised, vectors[..., :size, : size - 1 : -1])[..., :-1, :]
    both = over_stack(_orthonormalised, scaled @ right)
    return both[..., :-1, :], both[..., -1, :] * scale[..., 0], flipped(right)


def completed(columns: Node) -> Node:
    """Orthonormal columns, followed by any that make them a basis."""
    size, count = columns.shape[-2:]
    if size == count:
        return columns
    return arrays.concatenate([columns, eigh(columns @ flipped(columns))[1][..., : size - count]], -1)


def _exponential(matrix: Node) -> Node:
    norm = ops.held(arrays.reduce("maximum", arrays.total(abs(matrix), 0)))
    squarings = ops.maximum(ops.floor(ops.log(norm / _TAYLOR_NORM) / math.log(2)) + 1, 0.0)
    shrinking = ops.bits_float((1023 - ops.cast(squarings, int)) << 52)
    powers = [
        constant(np.eye(matrix.shape[0])),
        matrix * ops.where(squarings <= _MOST_SQUARINGS, shrinking, np.nan),
    ]
    for _ in range(_BLOCK - 1):
        powers.append(powers[-1] @ powers[1])
    total = powers[_BLOCK] / float(math.factorial(_BLOCK**2))
    for first in reversed(range(0, _BLOCK**2, _BLOCK)):
        total = sum((powers[at] * (1 / math.factorial(first + at)) for at in reversed(range(_BLOCK))), total)
        total = total @ powers[_BLOCK] if first else total
    left = ops.cast(ops.where(squarings <= _MOST_SQUARINGS, squarings, 0.0), int)
    return loops.repeat_while(
        lambda old: old[1] > 0, lambda _, old: (old[0] @ old[0], old[1] - 1), (total, left), _MOST_SQUARINGS
    )[0]


def expm(matrix: Operand) -> Node:
    """Scaling and squaring (Moler and Van Loan 2003), with the series summed as by Paterson and Stockmeyer (1973)."""
    return over_stack(lambda each: outlined(_exponential, each), square(matrix))


def _lyapunov_directly(a: Node, q: Node) -> Node:
    size = a.size
    system = ops.held(np.eye(size) - arrays.reshape(a[:, None, :, None] * a[:, None], (size, size)))

    def solved(right: Node) -> Node:
        return arrays.reshape(solve(system, arrays.ravel(right)), a.shape)

    first = ops.held(solved(q))  # a step of refinement has the gradient, and spares it the elimination
    return first + solved(a @ first @ flipped(a) + q - first)


def _lyapunov(a: Node, q: Node) -> Node:
    if a.shape[0] <= _LARGEST_DIRECT_LYAPUNOV:
        return _lyapunov_directly(a, q)

    def size(power: Node) -> Node:
        return arrays.reduce("maximum", abs(power))

    total, power = loops.repeat_while(
        lambda old: (size(old[1]) > _VANISHED) & (size(old[1]) < _DIVERGED),
        lambda _, old: (old[0] + old[1] @ old[0] @ flipped(old[1]), old[1] @ old[1]),
        (q, a),
        _MOST_SQUARINGS,
        turns=8,
    )
    # The matrix is passed as state, or the elimination would be moved out of the branch.
    return loops.when(
        size(power) > _VANISHED, lambda old: (_lyapunov_directly(old[1], q), old[1]), (total, a)
    )[0]


def discrete_lyapunov(a: Operand, q: Operand) -> Node:
    """The x of `x == a @ x @ a.T + q`. If `a` is large and stable, by Smith's (1968) doubling."""
    transition, noise = square(a), square(q)
    if transition.shape[-1] != noise.shape[-1]:
        raise ValueError(f"solve_discrete_lyapunov: shapes {transition.shape} and {noise.shape} do not match")
    return over_stack(_lyapunov, transition, noise)
