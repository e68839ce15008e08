"""The degree of each node as a polynomial in some variables."""

import math
from collections.abc import Collection, Iterable

from sievewalk.graph.node import Node

NOT_POLYNOMIAL = math.inf
_SUMS = frozenset({"add", "subtract", "negative", "broadcast", "concatenate"})
# These are linear in the arguments at the given places, if the others are fixed.
_LINEAR_IN = {"divide": (0,), "gather": (0,), "scatter_add": (0,), "solve_lower": (1,), "where": (1, 2)}


def degrees(ordered: Iterable[Node], variables: Collection[Node]) -> dict[Node, float]:
    """For each node of an `ancestry`, a bound on the degree of its entries: 0 if it is free of the variables."""
    found: dict[Node, float] = {}
    for node in ordered:
        found[node] = 1 if node in variables else _degree(node, [found[arg] for arg in node.args])
    return found


def _degree(node: Node, given: list[float]) -> float:
    if not any(given):
        return 0
    if node.dtype is not float:
        return NOT_POLYNOMIAL
    if node.op == "multiply":
        return sum(given)
    if node.op == "fma":
        return max(given[0] + given[1], given[2])
    if node.op in _SUMS or (node.op == "reduce" and node.detail[0] == "add"):
        return max(given)
    places = _LINEAR_IN.get(node.op, ())
    return NOT_POLYNOMIAL if any(each for at, each in enumerate(given) if at not in places) else max(given)
