"""Eigenvalues, singular values and functions of matrices, from `numpy.linalg` and `scipy.linalg`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, constant, matrix_functions, ops
from sievewalk.graph.linear_algebra import flipped, over_stack, square
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.eigenvectors import decomposes
from sievewalk.trace.dispatch import node_rule
from sievewalk.trace.rules.linear import checked, lower_factor
from sievewalk.trace.session import current_session, refuse, users_line

_EPSILON = float(np.finfo(float).eps)
_LARGEST_LYAPUNOV = 24  # an unstable system takes memory as the fourth power of this


def _note_line(vectors: Node) -> None:
    """In case the kernel turns out to depend on the vectors' signs."""
    for node in filter(decomposes, ancestry([vectors])):
        current_session().squares.setdefault(node, users_line())


@node_rule("scipy.linalg.eigh")
def _eigh(
    a: Node,
    b: Node | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Sequence[int] | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    driver: str | None = None,
) -> Any:
    matrix = square(a) if lower else flipped(square(a))
    if b is None:
        values, vectors = matrix_functions.eigh(matrix)
    else:
        whitening = over_stack(
            lambda root: arrays.solve_lower(root, np.eye(b.shape[-1])), lower_factor(b, lower=lower)
        )
        whole = ops.where(np.tri(a.shape[-1], dtype=bool), matrix, flipped(matrix))
        values, vectors = matrix_functions.eigh(whitening @ whole @ flipped(whitening))
        vectors = flipped(whitening) @ vectors
    kept = slice(None) if subset_by_index is None else slice(subset_by_index[0], subset_by_index[1] + 1)
    values = checked(values[..., kept], "Eigenvalues did not converge")
    if eigvals_only:
        return values
    _note_line(vectors)
    return values, vectors[..., kept]


@node_rule("scipy.linalg.eigvalsh")
def _eigvalsh(a: Node, b: Node | None = None, **options: Any) -> Any:
    return _eigh(a, b, eigvals_only=True, **options)


@node_rule("numpy.linalg.eigh")
def _numpy_eigh(a: Node, UPLO: str = "L") -> Any:
    result: Any = type(np.linalg.eigh(np.eye(1), UPLO))  # type: ignore[call-overload]
    return result(*_eigh(a, lower=UPLO.upper() == "L"))


@node_rule("numpy.linalg.eigvalsh")
def _numpy_eigvalsh(a: Node, UPLO: str = "L") -> Any:
    return _eigh(a, lower=UPLO.upper() == "L", eigvals_only=True)


@node_rule("numpy.linalg.svdvals", "scipy.linalg.svdvals")
def _svdvals(a: Node, overwrite_a: bool = False, check_finite: bool = True) -> Node:
    return checked(matrix_functions.svd(a)[1], "SVD did not converge")


@node_rule("numpy.linalg.svd", "scipy.linalg.svd")
def _svd(
    a: Node,
    full_matrices: bool = True,
    compute_uv: bool = True,
    *,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if not compute_uv:
        return _svdvals(a)
    left, _, right = matrix_functions.svd(a)
    if full_matrices:
        left, right = matrix_functions.completed(left), flipped(matrix_functions.completed(flipped(right)))
    _note_line(right)
    result: Any = type(np.linalg.svd(np.eye(1)))
    return result(left, _svdvals(a), right)


def _truncated(a: Node, rtol: float | None, atol: float = 0.0) -> tuple[Node, Node, Node]:
    """Two factors of the pseudo-inverse, and the rank."""
    (left, _, right), values = matrix_functions.svd(a), _svdvals(a)
    kept = values > atol + (max(a.shape[-2:]) * _EPSILON if rtol is None else rtol) * values[..., :1]
    return (
        flipped(right) * ops.where(kept, 1 / values, 0.0)[..., None, :],
        flipped(left),
        arrays.total(kept, -1),
    )


@node_rule("scipy.linalg.pinv")
def _pinv(
    a: Node,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    first, second, rank = _truncated(a, rtol, atol or 0.0)
    return (first @ second, rank) if return_rank else first @ second


@node_rule("numpy.linalg.pinv")
def _numpy_pinv(
    a: Node, rcond: float | None = None, hermitian: bool = False, *, rtol: float | None = 1e-15
) -> Any:
    if hermitian:
        a = ops.where(np.tri(a.shape[-1], dtype=bool), a, flipped(a))
    return _pinv(a, rtol=rtol if rcond is None else rcond)


@node_rule("numpy.linalg.lstsq")
def _numpy_lstsq(a: Node, b: Node, rcond: float | None = None) -> tuple[Node, Node, Node, Node]:
    """Where the rank is deficient, the sums of squares are zero and not absent."""
    if a.ndim != 2 or b.ndim > 2:
        refuse("lstsq compiles only for one matrix; use pinv for a stack")
    first, second, rank = _truncated(a, _EPSILON / 2 if rcond is not None and rcond < 0 else rcond)
    solution, (rows, columns) = first @ (second @ b), a.shape
    squares = ops.where(rank < columns, 0.0, arrays.total(ops.square(b - a @ solution), 0))
    return solution, arrays.ravel(squares) if rows > columns else constant(np.zeros(0)), rank, _svdvals(a)


@node_rule("scipy.linalg.lstsq")
def _lstsq(a: Node, b: Node, cond: float | None = None, **hints: object) -> tuple[Node, Node, Node, Node]:
    solution, squares, rank, values = _numpy_lstsq(a, b, _EPSILON if cond is None else cond)
    return solution, squares[0] if b.ndim == squares.size == 1 else squares, rank, values


node_rule("scipy.linalg.expm")(
    lambda A: matrix_functions.expm(A if A.ndim > 1 else arrays.reshape(A, (1, 1)))
)


@node_rule("scipy.linalg.solve_discrete_lyapunov")
def _solve_discrete_lyapunov(a: Node, q: Node, method: str | None = None) -> Node:
    if square(a).shape[-1] > _LARGEST_LYAPUNOV:
        refuse(
            f"solve_discrete_lyapunov compiles for up to {_LARGEST_LYAPUNOV} states; iterate the equation with sw.scan"
        )
    return checked(matrix_functions.discrete_lyapunov(a, q), "Singular matrix")
