"""Finds addends that cancel exactly within a row, and so must not be summed over the rows apart.

In v - max(v) or y - theta, NumPy's subtraction loses nothing, however large the two sides. Two sums that are
subtracted afterwards would lose the other rows' digits.
"""

from collections.abc import Iterator

import numpy as np

from sievewalk.graph.node import Node, constant, without_repeats

_DEEPEST = 8
_LARGE_OFFSET = 1e6  # whose rounding, over a million rows, begins to show in a log density
_PASSING = frozenset({"add", "subtract", "negative", "broadcast", "gather", "where"})
_KINKS = frozenset({"logaddexp", "maximum", "minimum", "absolute"})  # far out, each returns an argument


def is_offset(node: Node) -> bool:
    """Whether it is data far from zero, such as times since 1970, that an unknown may nearly equal."""
    if not node.is_constant or not node.size:
        return False
    data = without_repeats(node.value)
    return bool(_LARGE_OFFSET < max(data.min(), -data.max()) < np.inf)


def _addends(node: Node, sign: int = 1, depth: int = _DEEPEST) -> Iterator[tuple[int, Node]]:
    if depth and node.op in ("add", "subtract", "negative"):
        for at, arg in enumerate(node.args, 1):
            negated = node.op != "add" and at == len(node.args)
            yield from _addends(arg, -sign if negated else sign, depth - 1)
    else:
        yield sign, node


def _sources(root: Node, rows: int) -> tuple[set[Node], set[Node]]:
    """The arrays in which the root is linear, and those in which it becomes so beyond a kink."""
    found: tuple[set[Node], set[Node]] = (set(), set())
    pending = [(root, False, _DEEPEST)]
    while pending:
        node, kinked, depth = pending.pop()
        if (
            not depth
            or node.size < rows
            or node.is_constant
            or node.dtype is not float
            or node in found[kinked]
        ):
            continue
        found[kinked].add(node)
        kind = node.detail[0] if node.op == "reduce" else node.op
        scaled = node.op in ("multiply", "divide") and any(x.is_constant or x.size == 1 for x in node.args)
        if scaled or kind in _PASSING or kind in _KINKS:
            pending += [(arg, kinked or kind in _KINKS, depth - 1) for arg in node.args]
    return found


def _cancelling(node: Node) -> tuple[list[tuple[int, Node]], list[bool]]:
    addends = list(_addends(node))
    sources = [_sources(each, node.size // max(node.shape[1:], default=1)) for _, each in addends]
    involved = [False] * len(addends)
    for at, (_, kinked) in enumerate(sources):
        for other, (linear, _) in enumerate(sources if kinked else []):
            if other != at and not kinked.isdisjoint(linear):
                involved[at] = involved[other] = True
    return addends, involved


def cancels(node: Node) -> bool:
    """Whether the node is a sum that must stay whole."""
    if node.op not in ("add", "subtract"):
        return False
    return any(map(is_offset, node.args)) or any(_cancelling(node)[1])


def regrouped(node: Node) -> list[Node] | None:
    """None if no addends cancel. Else the sum of those and the sum of the rest, or nothing if there is no rest."""
    addends, involved = _cancelling(node)
    if not any(involved):
        return None
    if all(involved):
        return []
    sums = [constant(0.0), constant(0.0)]
    for (sign, each), cancelling in zip(addends, involved, strict=True):
        sums[cancelling] = sums[cancelling] + (each if sign > 0 else -each)
    return sums
