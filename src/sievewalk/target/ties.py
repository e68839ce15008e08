"""Finds the linear equalities among integers in the kernel's guards, as of counts that must add up to a total."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sievewalk.graph import Array, Node
from sievewalk.graph.node import ancestry, broadcast, dependents
from sievewalk.graph.passes.terms import split
from sievewalk.graph.values import compute
from sievewalk.guards import guarded
from sievewalk.target.target import Target

_LINEAR = (
    "broadcast",
    "gather",
    "concatenate",
    "add",
    "subtract",
    "negative",
    "multiply",
    "divide",
    "reduce",
    "scatter_add",
    "to_float",
)


@dataclass(frozen=True)
class Ties:
    """The integers with these `numbers` must keep low <= matrix @ values <= high. The matrix is sparse and whole."""

    numbers: Array
    matrix: Any
    low: Array
    high: Array


_found: weakref.WeakKeyDictionary[Target, Ties | None] = weakref.WeakKeyDictionary()


def tied(target: Target) -> Array:
    """The integers that cannot change one at a time."""
    return found.numbers if (found := ties(target)) else np.zeros(0, int)


def ties(target: Target) -> Ties | None:
    if target not in _found:
        _found[target] = _search(target) if len(target.integers) > 1 else None
    return _found[target]


def _search(target: Target) -> Ties | None:
    if (root := guarded(target.kernel)) is None:
        return None
    numbering = {
        target.kernel.variables[name]: target.numbers[name] for name in target.names_of(target.integers)
    }
    violations = [guard.violated for guard in split(root).guards]
    limits = [each for violated in violations for each in _limits(violated) if _is_linear(each[0], numbering)]
    if all(np.isinf(low).any() for _, low, _ in limits):
        return None
    from scipy import sparse

    forms = sparse.vstack([_form(node, numbering, target.size) for node, _, _ in limits]).tocsr()
    matrix, offsets = forms[:, :-1], forms[:, [-1]].toarray()[:, 0]
    low = np.concatenate([np.full(node.shape, least).ravel() for node, least, _ in limits]) - offsets
    high = np.concatenate([np.full(node.shape, most).ravel() for node, _, most in limits]) - offsets
    # Weights such as prices are made whole, and then the limits can be rounded inwards.
    scale = next(
        (
            each
            for each in 10 ** np.arange(4)
            if np.allclose(np.round(matrix.data * each), matrix.data * each, 0, 1e-9)
        ),
        1,
    )
    matrix, low, high = matrix * scale, np.ceil(low * scale - 1e-9), np.floor(high * scale + 1e-9)
    is_whole = abs(matrix - matrix.rint()).sum(axis=1) < 1e-6
    is_tie = is_whole & (low == high) & ((matrix != 0).sum(axis=1) > 1)
    if not len(numbers := np.flatnonzero(abs(matrix[is_tie]).sum(axis=0))):
        return None
    kept = is_whole & (abs(matrix) @ ~target.mask(numbers) == 0)
    return Ties(numbers, matrix[kept][:, numbers].rint(), low[kept], high[kept])


def _limits(violated: Node) -> Iterator[tuple[Node, Any, Any]]:
    """An expression, and bounds that it is within if the guard lets a point pass."""
    negated = violated.op == "bitwise_xor" and violated.args[1].is_filled_with(True)
    test = violated.args[0] if negated else violated
    if negated and test.op == "bitwise_or":  # as `isclose` is written
        test = test.args[0]
    if test.op == "equal" and negated:
        yield test.args[0] - test.args[1], 0.0, 0.0
    elif test.op in ("less", "less_equal"):
        small, large = test.args if negated else test.args[::-1]
        slack = -1e-6 if (test.op == "less") == negated else 0.0
        small = small.args[0] if small.op == "to_float" else small
        if small.op == "absolute" and large.is_constant:
            yield broadcast(small.args[0], test.shape), -large.value - slack, large.value + slack
        else:
            yield small - large, -np.inf, slack


def _is_linear(root: Node, numbering: dict[Node, Array]) -> bool:
    ordered = ancestry([root])
    varying = dependents(ordered, numbering)

    def fits(node: Node) -> bool:
        unknown = [arg in varying for arg in node.args]
        return node.op in _LINEAR and not (
            (node.op == "multiply" and all(unknown))
            or (node.op in ("divide", "gather", "scatter_add") and any(unknown[1:]))
            or (node.op == "reduce" and node.detail[0] != "add")
        )

    return root in varying and all(node.is_constant or node in numbering or fits(node) for node in ordered)


def _form(root: Node, numbering: dict[Node, Array], size: int) -> Any:
    """A sparse row for each entry, with a column for each coordinate and a last one for the constant."""
    from scipy import sparse

    def places(shape: tuple[int, ...]) -> Array:
        return np.arange(np.prod(shape, dtype=int)).reshape(shape)

    def spread(node: Node, shape: tuple[int, ...]) -> Any:
        return forms[node][np.broadcast_to(places(node.shape), shape).ravel()]

    def entries(weights: Any, columns: Array, width: int) -> Any:
        rows = np.arange(columns.size)
        return sparse.csr_array(
            (np.ravel(weights * np.ones(columns.shape)), (rows, columns.ravel())), (len(rows), width)
        )

    forms: dict[Node, Any] = {}
    for node in ancestry([root]):
        args = node.args
        if node.is_constant:
            form = entries(node.value, np.full(node.shape, size), size + 1)
        elif node in numbering:
            form = entries(1.0, numbering[node], size + 1)
        elif node.op == "concatenate":
            form = sparse.vstack([forms[each] for each in args]).tocsr()
        elif node.op == "gather":
            taken = compute(node, [places(args[0].shape), *(each.value for each in args[1:])])
            form = forms[args[0]][np.broadcast_to(taken, node.shape).astype(int).ravel()]
        elif node.op in ("reduce", "scatter_add"):
            own = places(node.shape)
            goals = (
                np.expand_dims(own, node.detail[1])
                if node.op == "reduce"
                else own[tuple(each.value for each in args[1:])]
            )
            form = (entries(1.0, np.broadcast_to(goals, args[0].shape), node.size).T @ forms[args[0]]).tocsr()
        elif node.op in ("multiply", "divide"):
            unknown, known = args[::-1] if args[0].is_constant else args
            weights = known.value if node.op == "multiply" else 1 / known.value
            form = entries(weights, places(node.shape), node.size) @ spread(unknown, node.shape)
        else:
            form = spread(args[-1], node.shape) * (-1 if node.op in ("negative", "subtract") else 1)
            form = form + spread(args[0], node.shape) if len(args) > 1 else form
        forms[node] = form
    return forms[root]
