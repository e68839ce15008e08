"""What each op means, in NumPy. Folds constants, and is the reference that native code is tested against.

An elementwise op is named after the NumPy or scipy.special ufunc that it equals, apart from those in
`ELEMENTWISE`. The other ops are in `STRUCTURAL`.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.graph.node import Array, Node, ancestry, constant, intern

LEAST_PIVOT = 1e-13  # of a sparse factor, as a share of the diagonal entry. Less is only rounding.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "where": np.where,
    "held": lambda x: x,
    "fma": lambda left, right, addend: left * right + addend,
    "right_shift": lambda bits, count: (bits.astype(np.uint64) >> count.astype(np.uint64)).astype(int),
    "to_float": lambda x: x.astype(float),
    "to_int": lambda x: np.clip(np.nan_to_num(x), -(2**62), 2**62).astype(int),
    "float_bits": lambda x: np.array(x).view(int),
    "bits_float": lambda x: np.array(x).view(float),
}


@functools.cache
def elementwise_function(op: str) -> Callable[..., Any]:
    if op in ELEMENTWISE:
        return ELEMENTWISE[op]
    # Not `np.i0`, which is no ufunc: compiled code calls SciPy's, and the two overflow at different points.
    if isinstance(found := getattr(np, op, None), np.ufunc):
        return found
    from scipy import special

    ufunc: Callable[..., Any] = getattr(special, op)
    return ufunc


def _clamped(indices: Sequence[Array], shape: Sequence[int]) -> tuple[Array, ...]:
    return tuple(np.clip(index, 0, length - 1) for index, length in zip(indices, shape, strict=True))


def _scatter_add(node: Node, values: Array, *indices: Array) -> Array:
    total: Array = np.zeros(node.shape, node.dtype)
    values, *positions = np.broadcast_arrays(values, *_clamped(indices, node.shape))
    np.add.at(total, tuple(positions), values)
    return total


def _reduce(node: Node, values: Array) -> Any:
    kind, axes = node.detail
    if kind == "add_logs":
        return np.log(values).sum(axes)
    return getattr(np, kind).reduce(values, axes)


def _loop(node: Node, limit: Array, *given: Array) -> list[Array]:
    body = node.detail
    carried, captured = list(given[: len(body.carried)]), given[len(body.carried) :]
    stacks: list[Array] = [np.zeros((body.length, *each.shape), each.dtype) for each in body.outputs]
    for step in range(min(int(limit), body.length) if stacks else int(limit)):
        if body.masked and not carried[0]:
            break
        results = evaluate(
            body.results, dict(zip(body.placeholders, (step, *carried, *captured), strict=True))
        )
        carried = results[: len(carried)]
        for stack, output in zip(stacks, results[len(carried) :], strict=True):
            stack[step] = output
    return carried + stacks


def _callback(node: Node, enabled: Array, *inputs: Array) -> list[Array]:
    if not enabled:
        return [np.zeros(shape, dtype) for shape, dtype in node.detail.results]
    return [np.asarray(batch)[0] for batch in node.detail.function(*(each[None] for each in inputs))]


def _cholesky(node: Node, matrix: Array) -> Array:
    factor = np.zeros(node.shape)
    for column in range(len(matrix)):  # unlike LAPACK, carries on with NaN from a pivot that is not positive
        rest = matrix[column:, column] - factor[column:, :column] @ factor[column, :column]
        factor[column:, column] = rest / np.sqrt(rest[0])
    return factor


def _solve_lower(node: Node, lower: Array, right: Array) -> Array:
    solution = np.zeros(node.shape)
    for row in range(len(lower)):
        solution[row] = (right[row] - lower[row, :row] @ solution[:row]) / lower[row, row]
    return solution


def _solve_symmetric(node: Node, lower: Array, right: Array) -> Array:
    solution = np.zeros(node.shape)
    for at in reversed(range(len(lower))):
        later, column = slice(at + 1, None), lower[at + 1 :, at]
        solution[later, at] = (right[later, at] - solution[later, later] @ column) / lower[at, at]
        solution[at, later] = solution[later, at]
        solution[at, at] = (right[at, at] - solution[at, later] @ column) / lower[at, at]
    return solution


def _eigh(node: Node, matrix: Array) -> Array:
    if not np.isfinite(np.tril(matrix)).all():
        return np.full(node.shape, np.nan)
    order = np.argsort(-abs(matrix.diagonal()))  # keeps the small eigenvalues of a graded matrix
    whole = np.tril(matrix) + np.tril(matrix, -1).T
    values, vectors = np.linalg.eigh(whole[np.ix_(order, order)])
    return np.vstack([vectors[np.argsort(order)].T, values])


def _sparse_ldl(node: Node, starts: Array, rows: Array, *others: Array) -> Array:
    factor = np.array(matrix := others[-1])
    for first, stop in itertools.pairwise(starts):
        pivot = np.maximum(abs(factor[first]), LEAST_PIVOT * abs(matrix[first]))
        factor[first] = pivot if pivot > 0 else 1
        factor[first + 1 : stop] /= factor[first]
        for at in range(first + 1, stop):
            head, end = starts[rows[at] : rows[at] + 2]
            places = head + np.searchsorted(rows[head:end], rows[at:stop])
            factor[places] -= factor[at] * factor[first] * factor[at:stop]
    return factor


def _sparse_solve(node: Node, starts: Array, rows: Array, factor: Array, right: Array) -> Array:
    from scipy import sparse
    from scipy.sparse.linalg import spsolve_triangular

    lower = sparse.csc_array((factor, rows, starts))
    return np.asarray(
        spsolve_triangular(lower.T if node.detail else lower, right, not node.detail, unit_diagonal=True)
    )


STRUCTURAL: dict[str, Callable[..., Any]] = {
    "constant": lambda node: node.detail,
    "broadcast": lambda node, x: np.broadcast_to(x, node.shape),
    "gather": lambda node, x, *indices: x[_clamped(indices, x.shape)],
    "scatter_add": _scatter_add,
    "concatenate": lambda node, *pieces: np.concatenate([piece.ravel() for piece in pieces]),
    "reduce": _reduce,
    "cholesky": _cholesky,
    "solve_lower": _solve_lower,
    "solve_symmetric": _solve_symmetric,
    "eigh": _eigh,
    "sparse_ldl": _sparse_ldl,
    "sparse_solve": _sparse_solve,
    "loop": _loop,
    "callback": _callback,
    "item": lambda node, results: results[node.detail],
}
SEVERAL_RESULTS = ("loop", "callback")
DENSE_ALGEBRA = ("cholesky", "solve_lower", "solve_symmetric", "eigh")


def is_elementwise(node: Node) -> bool:
    return node.op not in STRUCTURAL and node.op != "variable"


def compute(node: Node, arguments: Sequence[Any]) -> Any:
    """The node's value, given its arguments' values."""
    with np.errstate(all="ignore"):
        if node.op in STRUCTURAL:
            result = STRUCTURAL[node.op](node, *arguments)
        else:
            result = elementwise_function(node.op)(*arguments)
    return result if node.op in SEVERAL_RESULTS else np.asarray(result, dtype=node.dtype)


def fold(op: str, args: tuple[Node, ...], shape: tuple[int, ...], dtype: type, detail: Any = None) -> Node:
    """The node with these fields, or its value if that is already known."""
    if 0 in shape:
        return constant(np.empty(shape, dtype))
    for arg in args:
        if arg.op != "constant":
            return intern(op, args, shape, dtype, detail)
    return constant(compute(Node(op, args, shape, dtype, detail), [arg.detail for arg in args]))


def evaluate(roots: Sequence[Node], given: Mapping[Node, ArrayLike]) -> list[Array]:
    """The roots' values, given those of the variables."""
    known: dict[Node, Any] = {node: np.asarray(value, dtype=node.dtype) for node, value in given.items()}
    for node in ancestry(roots, known.__contains__):
        if node not in known:
            known[node] = compute(node, [known[arg] for arg in node.args])
    return [known[root] for root in roots]
