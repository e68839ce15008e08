"""Simple bounds on values. They spare the check of an index, and let a small integer take each value in turn."""

import math
from collections.abc import Callable

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops
from sievewalk.graph.node import ancestry
from sievewalk.graph.rewrite import substitute
from sievewalk.trace.session import MOST_VALUES, Range, current_path, current_session, decide, raise_where

_ANY: Range = (-math.inf, math.inf)


def require_between(index: Node, low: int, high: int, counted: Node | bool = True) -> None:
    """Note a fault wherever an entry that counts is outside these bounds, both included."""
    least, most = range_of(index)
    path = current_path.get()
    if path is not None and not (low <= least and most <= high):
        outside = arrays.any_true(((index < low) | (index > high)) & counted)
        raise_where(outside, IndexError("index out of bounds"))
        path.fault = path.fault | outside


def from_start(index: Node, length: int) -> Node:
    """Negative indices count from the end."""
    return index if range_of(index)[0] >= 0 else ops.where(index < 0, index + length, index)


def checked(index: Node, length: int) -> Node:
    require_between(index, -length, length - 1)
    return from_start(index, length)


def enumerated(root: Node) -> Array | None:
    """The value on this path, if it rests only on integers of few values. Other paths will take the others."""

    def is_choice(node: Node) -> bool:
        return node.op in ("variable", "gather", "to_int") and node.dtype is int and not node.shape

    path = current_path.get()
    unknown = [node for node in ancestry([root], is_choice) if is_choice(node) or node.op == "variable"]
    spans = [range_of(node) if is_choice(node) else _ANY for node in unknown]
    if path is None or not math.prod(high - low + 1 for low, high in spans) <= MOST_VALUES:
        return None
    for node, (low, high) in zip(unknown, spans, strict=True):
        if node not in path.pinned:
            others = (value for value in range(int(low), int(high)) if decide(ops.equal(node, value)))
            path.pinned[node] = constant(next(others, int(high)))
    return substitute([root], path.pinned)[0].value


def range_of(root: Node) -> Range:
    """Bounds on all the entries that are not NaN."""
    known = current_session().ranges
    for node in ancestry([root], lambda each: each in known or each.op not in _RULES):
        if node in known:
            continue
        if node.is_constant and node.size:
            found = (float(np.min(node.value)), float(np.max(node.value)))
        elif node.dtype is not bool and node.op in _RULES:
            found = _RULES[node.op](node, *(known[arg] for arg in node.args))
        else:
            found = (0, 1) if node.dtype is bool else _ANY
        known[node] = found if found[0] <= found[1] else _ANY
    return known[root]


def _hull(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _product(first: Range, second: Range) -> Range:
    corners = [a * b if a and b else 0 for a in first for b in second]
    return min(corners), max(corners)


def _reduced(node: Node, entries: Range) -> Range:
    if node.detail[0] == "add" and node.dtype is int:
        return _product(entries, (node.args[0].size // node.size,) * 2)
    return entries if node.detail[0] in ("minimum", "maximum") else _ANY


_RULES: dict[str, Callable[..., Range]] = {
    **dict.fromkeys(["gather", "broadcast", "to_float"], lambda node, source, *indices: source),
    "concatenate": lambda node, *pieces: _hull(*pieces),
    "where": lambda node, condition, *choices: _hull(*choices),
    "add": lambda node, a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda node, a, b: (a[0] - b[1], a[1] - b[0]),
    "multiply": lambda node, a, b: _product(a, b),
    "negative": lambda node, a: (-a[1], -a[0]),
    "absolute": lambda node, a: (0, max(-a[0], a[1])),
    "minimum": lambda node, a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "maximum": lambda node, a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "floor": lambda node, a: (np.floor(a[0]), np.floor(a[1])),
    "to_int": lambda node, a: _hull((np.trunc(a[0]), np.trunc(a[1])), (0, 0)),  # NaN becomes 0
    "reduce": _reduced,
}
