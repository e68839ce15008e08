"""Simple bounds on values. They spare the check of an index, and let a small integer take each value in turn."""

import math

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops
from sievewalk.graph.intervals import ARITHMETIC, Bounds
from sievewalk.graph.node import ancestry
from sievewalk.graph.rewrite import substitute
from sievewalk.trace.session import (
    MOST_VALUES,
    Range,
    current_path,
    current_session,
    decide,
    raise_where,
)

_ANY: Range = (-math.inf, math.inf)
_MAYBE = np.array(True)  # a range does not rule out NaN
# For the ops that only choose entries, the arguments from which they choose.
_SOURCES = {"gather": slice(1), "broadcast": slice(1), "concatenate": slice(None), "where": slice(1, None)}
_FOLLOWED = {*_SOURCES, "reduce", "add", "subtract", "multiply", "negative", "absolute", "minimum", "maximum"}
_FOLLOWED |= {"floor", "to_int", "to_float"}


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
    if changes_by_turn(unknown):
        return None
    spans = [range_of(node) if is_choice(node) else _ANY for node in unknown]
    if path is None or not math.prod(high - low + 1 for low, high in spans) <= MOST_VALUES:
        return None
    for node, (low, high) in zip(unknown, spans, strict=True):
        if node not in path.pinned:
            others = (value for value in range(int(low), int(high)) if decide(ops.equal(node, value)))
            path.pinned[node] = constant(next(others, int(high)))
    return substitute([root], path.pinned)[0].value


def changes_by_turn(nodes: list[Node]) -> bool:
    """Whether any of them uses the counter or the state of a rolled loop."""
    path = current_path.get()
    if path is None or not path.turns:
        return False
    own = {each for turn in path.turns.values() for each in (turn.counter, *turn.initial)}
    return not own.isdisjoint(ancestry(nodes))


def range_of(root: Node) -> Range:
    """Bounds on all the entries that are not NaN."""
    known = current_session().ranges
    if root not in known:
        with np.errstate(all="ignore"):
            for node in ancestry([root], lambda each: each in known or each.op not in _FOLLOWED):
                if node not in known:
                    low, high = _bounded(node, known)
                    known[node] = (low, high) if low <= high else _ANY
    return known[root]


def _bounded(node: Node, known: dict[Node, Range]) -> Range:
    """One interval stands for all the entries of an array."""
    if node.is_constant and node.size:
        value = node.value
        return (float(value.min()), float(value.max())) if node.shape else (float(value), float(value))
    if node.dtype is bool or node.op not in _FOLLOWED:
        return (0, 1) if node.dtype is bool else _ANY
    op, args = node.op, [known[arg] for arg in node.args]
    if op in _SOURCES:
        lows, highs = zip(*args[_SOURCES[op]], strict=True)
        return min(lows), max(highs)
    if op == "reduce":
        if node.detail[0] != "add" or node.dtype is not int:
            return args[0] if node.detail[0] in ("minimum", "maximum") else _ANY
        count = node.args[0].size // node.size
        op, args = "multiply", [args[0], (count, count)]
    low, high = ARITHMETIC[op](*(Bounds(np.array(a, float), np.array(b, float), _MAYBE) for a, b in args))[:2]
    return (np.ceil(low).item(), np.floor(high).item()) if node.dtype is int else (low.item(), high.item())
