"""Evaluates a graph for many values of one variable, doing the rest of the work once."""

from collections.abc import Callable, Mapping

from sievewalk.graph.node import Array, Node, ancestry, dependents
from sievewalk.graph.values import evaluate


def along(root: Node, free: Node, given: Mapping[Node, Array]) -> Callable[[Array], Array]:
    """The root's value as a function of the `free` variable's, with the other variables as `given`."""
    changing = dependents(ancestry([root]), [free])
    fixed = [node for node in ancestry([root], lambda node: node not in changing) if node not in changing]
    known = dict(zip(fixed, evaluate(fixed, given), strict=True))
    return lambda value: evaluate([root], known | {free: value})[0]
