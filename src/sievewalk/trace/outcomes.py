"""What a function gives on each way through its branches, and how these are merged with `where`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Node, constant, ops
from sievewalk.graph.rewrite import substitute
from sievewalk.trace.session import UntraceableError, refuse

_TRUE, _FALSE = constant(True), constant(False)


@dataclass
class Outcome:
    """What a function gives on some paths. `values` is None if on all of them it fails or gives -inf."""

    values: list[Node] | None
    excluded: Node = _FALSE  # where its one value is -inf
    failed: Node = _FALSE  # where it raises an exception of its own
    failure: UntraceableError | None = None
    endless: dict[str, Node] = field(default_factory=dict)  # where each loop passes its limit, by a message
    back_to: Node | None = None  # the marker of a rolled loop, if the values are its next state


class Branch(NamedTuple):
    condition: Node
    chosen: Tree
    other: Tree


type Tree = Outcome | Branch


def merged(tree: Tree, where: str) -> Outcome:
    if isinstance(tree, Outcome):
        return tree
    condition, chosen, other = tree.condition, merged(tree.chosen, where), merged(tree.other, where)
    if chosen.values is None or other.values is None:
        values = other.values if chosen.values is None else chosen.values
    elif [each.shape for each in chosen.values] != [each.shape for each in other.values]:
        refuse("the result has different shapes in different branches", where=where)
    else:
        values = [_choose(condition, *pair) for pair in zip(chosen.values, other.values, strict=True)]
    excluded = _choose_truth(condition, chosen.excluded, other.excluded)
    failed = _choose_truth(condition, chosen.failed, other.failed)
    endless = {
        key: _choose_truth(condition, chosen.endless.get(key, _FALSE), other.endless.get(key, _FALSE))
        for key in chosen.endless | other.endless
    }
    return Outcome(values, excluded, failed, chosen.failure or other.failure, endless)


def test_of(tree: Tree, holds: Callable[[Outcome], bool]) -> Node:
    """Where the outcome is one of these."""
    if isinstance(tree, Outcome):
        return constant(holds(tree))
    return _choose_truth(tree.condition, test_of(tree.chosen, holds), test_of(tree.other, holds))


def pruned(tree: Tree, holds: Callable[[Outcome], bool]) -> Tree | None:
    """The tree, given that the outcome is one of these."""
    if isinstance(tree, Outcome):
        return tree if holds(tree) else None
    chosen, other = pruned(tree.chosen, holds), pruned(tree.other, holds)
    if chosen is None or other is None or (isinstance(chosen, Outcome) and chosen == other):
        return other if chosen is None else chosen
    return Branch(tree.condition, chosen, other)


def nodes_of(tree: Tree | None) -> list[Node]:
    if isinstance(tree, Branch):
        return [tree.condition, *nodes_of(tree.chosen), *nodes_of(tree.other)]
    return (tree and tree.values) or []


def substituted(tree: Tree, replacements: Mapping[Node, Node]) -> Tree:
    nodes = nodes_of(tree)
    new = dict(zip(nodes, substitute(nodes, replacements), strict=True))

    def rebuilt(part: Tree) -> Tree:
        if isinstance(part, Outcome):
            return part if part.values is None else replace(part, values=[new[each] for each in part.values])
        condition = new[part.condition]
        if condition.is_constant:
            return rebuilt(part.chosen if condition.value else part.other)
        return Branch(condition, rebuilt(part.chosen), rebuilt(part.other))

    return rebuilt(tree)


def _choose_truth(condition: Node, chosen: Node, otherwise: Node) -> Node:
    if chosen is otherwise:
        return chosen
    if chosen is _TRUE or otherwise is _TRUE:
        return condition | otherwise if chosen is _TRUE else ~condition | chosen
    return (condition & chosen) | (~condition & otherwise)


def _choose(condition: Node, chosen: Node, otherwise: Node) -> Node:
    """`where`, with the terms that both sides add kept outside it, so that they stay terms of the kernel."""
    shared: list[tuple[str, Node]] = []
    while chosen is not otherwise and (parts := _common_term(chosen, otherwise)):
        op, term, chosen, otherwise = parts
        shared.append((op, term))
    merged = ops.where(condition, chosen, otherwise)
    for op, term in reversed(shared):
        merged = ops.apply(op, merged, term)
    return merged


def _common_term(first: Node, second: Node) -> tuple[str, Node, Node, Node] | None:
    if first.dtype is not float or second.dtype is not float or first.shape:
        return None
    for one in _readings(first):
        for other in _readings(second):
            if one[0] == other[0] and one[1] is other[1] and not one[1].is_constant:
                return one[0], one[1], one[2], other[2]
    return None


def _readings(node: Node) -> list[tuple[str, Node, Node]]:
    """The ways to read a node as `op(rest, term)`, each as (op, term, rest)."""
    readings = [("add", node, constant(0.0))]
    if node.op in ("add", "subtract"):
        readings.append((node.op, node.args[1], node.args[0]))
    if node.op == "add":
        readings.append((node.op, node.args[0], node.args[1]))
    return readings


def finished(outcome: Outcome) -> list[Node]:
    if outcome.values is None and outcome.failure is not None:
        raise outcome.failure
    values = outcome.values if outcome.values is not None else [constant(-np.inf)]
    if outcome.excluded is _FALSE and outcome.failed is _FALSE:
        return values
    if len(values) != 1 or values[0].shape:
        raise outcome.failure or UntraceableError("the result has different shapes in different branches")
    return [ops.where(outcome.failed, np.inf, ops.where(outcome.excluded, -np.inf, values[0]))]


def spoiled(result: Node, fault: Node, number: float) -> Node:
    """Where Python would have given no result, a value that no sampler passes over in silence."""
    return ops.where(fault, {float: number, int: 2**62, bool: True}[result.dtype], result)
