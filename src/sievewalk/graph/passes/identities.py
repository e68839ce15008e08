"""Identities for large arrays, which part the data from the unknowns or spare a function."""

from collections.abc import Callable

import numpy as np

from sievewalk.graph import ops
from sievewalk.graph.node import Array, Node, broadcast, constant
from sievewalk.graph.passes.linear_forms import is_square, known_places
from sievewalk.graph.passes.terms import is_logistic_rest

LARGEST = float(np.finfo(float).max)
_DEEPEST = 4  # of the products that are looked into
_LARGEST_OFFSET = 100  # whose exponential is far from overflow


def cheaper(node: Node) -> Node:
    """An array that equals this one but for rounding."""
    found = _RULES[node.op](node, *node.args) if node.op in _RULES else None
    return node if found is None else broadcast(found, node.shape)


def scaled_data(node: Node, depth: int = _DEEPEST) -> tuple[Node, Node] | None:
    """Finite data and an unknown, one number or looked up by group, whose product is the node."""
    if node.is_constant:
        return (node, constant(1.0)) if np.isfinite(node.value).all() else None
    if node.size == 1 or known_places(node):
        return constant(1.0), node
    if node.op not in ("multiply", "divide", "sqrt") or node.dtype is not float or not depth:
        return None
    parts = [part for arg in node.args if (part := scaled_data(arg, depth - 1))]
    if len(parts) < len(node.args):
        return None
    data, unknown = (ops.apply(node.op, *each) for each in zip(*parts, strict=True))
    sizes: Array = abs(data.value)
    moderate = (sizes < 1e100) & ((sizes > 1e-100) | (parts[0][0].value == 0))
    return (data, unknown) if moderate.all() else None


def positive_multiple(node: Node) -> tuple[Node, Node] | None:
    """As `scaled_data`, if the data are an array of positive numbers."""
    found = None if node.is_constant else scaled_data(node)
    return found if found and found[0].size > 1 and found[0].value.min() > 0 else None


def without_scale(comparison: Node) -> Node:
    """`0 < data * x` as `0 < x`."""
    for at in (0, 1):
        if comparison.args[1 - at].is_filled_with(0) and (found := positive_multiple(comparison.args[at])):
            sides = (0.0, found[1]) if at else (found[1], 0.0)
            return broadcast(ops.apply(comparison.op, *sides), comparison.shape)
    return comparison


def _product(node: Node, first: Node, second: Node) -> Node | None:
    if is_square(node) and first.op == "absolute":
        return ops.square(first.args[0])
    for rest, other in [] if is_square(node) else [(first, second), (second, first)]:
        if not rest.is_constant and not other.is_constant and (found := scaled_data(other)):
            data, unknown = found
            if data.size > 1 and unknown.size == 1:
                return (rest * data) * unknown
    return None


def _quotient(node: Node, above: Node, below: Node) -> Node | None:
    found = positive_multiple(below)
    if found and found[1].size == 1 and not above.is_constant:
        return (above * (1 / found[0])) * (1 / found[1])
    if below.size == node.size:
        return None
    inverse = 1 / below
    return None if inverse.is_constant and not np.isfinite(inverse.value).all() else above * inverse


def exponential(node: Node, depth: int = _DEEPEST) -> tuple[Node, Node] | None:
    """The u and c of a node that is exp(u) * c, where c takes no work for each entry."""
    if node.op == "exp":
        return node.args[0], constant(1.0)
    orders = {"multiply": [node.args, node.args[::-1]], "divide": [node.args]}
    for inner, other in orders.get(node.op, []) if depth else []:
        if (other.size == 1 or other.is_constant) and (found := exponential(inner, depth - 1)):
            return found[0], ops.apply(node.op, found[1], other)
    return None


def _log_chance(node: Node, x: Node) -> Node | None:
    """-logaddexp(0, t), such that it shares one exponential and one logarithm with the same of -t.

    At zero, the derivatives of `maximum` and `abs` take the same side, so their sum is right.
    """
    if x.op != "logaddexp" or not x.args[0].is_filled_with(0) or is_logistic_rest(x):
        return None
    t = x.args[1]
    larger, odds = (ops.maximum(0.0, t), -t) if t.op == "negative" else (ops.maximum(t, 0.0), t)
    return -larger - ops.logaddexp(0.0, -abs(odds))


def _maximum(node: Node, x: Node, floor: Node) -> Node | None:
    """A multiple of `_log_chance` needs no floor against minus infinity, as it cannot underflow."""
    logarithm = x.args[0] if x.op == "multiply" and x.args[1].is_constant else x
    if (
        not floor.is_filled_with(-LARGEST)
        or logarithm.op != "subtract"
        or not is_logistic_rest(logarithm.args[1])
    ):
        return None
    larger = logarithm.args[0]
    return x if larger.op == "negative" and larger.args[0].op == "maximum" else None


def _log(node: Node, x: Node) -> Node | None:
    if found := exponential(x):
        return found[0] + cheaper(ops.log(found[1]))
    if found := positive_multiple(x):
        return ops.log(found[0]) + ops.log(found[1])
    return None


def offset_of(node: Node) -> tuple[Node, Node] | None:
    """Moderate data, and an unknown that is looked up by group, whose sum is the node."""
    for data, unknown in (node.args, node.args[::-1]) if node.op == "add" else ():
        if data.is_constant and known_places(unknown) and abs(data.value).max() < _LARGEST_OFFSET:
            return data, unknown
    return None


def _exp(node: Node, x: Node) -> Node | None:
    found = offset_of(x)
    return ops.exp(found[0]) * ops.exp(found[1]) if found else None


def _where(node: Node, condition: Node, chosen: Node, otherwise: Node) -> Node | None:
    if chosen.op == otherwise.op == "log":
        return ops.log(ops.where(condition, chosen.args[0], otherwise.args[0]))
    return None


_RULES: dict[str, Callable[..., Node | None]] = {
    "multiply": _product,
    "divide": _quotient,
    "log": _log,
    "negative": _log_chance,
    "exp": _exp,
    "where": _where,
    "maximum": _maximum,
}
