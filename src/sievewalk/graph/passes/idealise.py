"""Simplifies a kernel as exact arithmetic allows, for proofs about it. The result is not for evaluation."""

from typing import Any

import numpy as np

from sievewalk.graph import ops
from sievewalk.graph.node import Node, ancestry, broadcast, constant, dependents, without_repeats
from sievewalk.graph.passes.identities import LARGEST
from sievewalk.graph.passes.signs import ANY, POSITIVE, SignsOf
from sievewalk.graph.rewrite import rebuild, substitute

_DEEPEST = 6  # of the products that are looked into
# Ops that give NaN only when they are given it.
_TOTAL = {"add", "subtract", "multiply", "negative", "absolute", "maximum", "minimum", "logaddexp", "cosh"}
_TOTAL |= {
    "exp",
    "expm1",
    "expit",
    "ndtr",
    "log_ndtr",
    "broadcast",
    "gather",
    "concatenate",
    "scatter_add",
    "where",
}


def as_multiple(node: Node) -> tuple[Any, Node]:
    """Data and a core whose product is the node."""
    data: Any = 1.0
    for _ in range(_DEEPEST):
        if node.op == "negative":
            data, node = -data, node.args[0]
        elif node.op in ("multiply", "divide") and node.args[1].is_constant:
            factor = node.args[1].value
            data, node = data * factor if node.op == "multiply" else data / factor, node.args[0]
        elif node.op == "multiply" and node.args[0].is_constant:
            data, node = data * node.args[0].value, node.args[1]
    return data, node


def non_finite(node: Node) -> float | None:
    """The value of a constant that is one infinity or NaN."""
    number = float(node.value.item()) if node.is_constant and node.size == 1 else 0.0
    return None if np.isfinite(number) else number


class Idealised:
    """`root` is the simplified kernel, and the sets say which of its nodes need care."""

    def __init__(self, root: Node, variables: set[Node], signs: SignsOf) -> None:
        self.signs = signs
        self.partial: set[Node] = set()  # may be NaN, or infinite at the edge of a domain
        self.guarded: set[Node] = set()  # hold a guard
        self.infinite: set[Node] = set()  # hold a guard or an infinite constant
        self.root = self._tidied(root, variables)

    def _tidied(self, root: Node, variables: set[Node]) -> Node:
        """Without the tests that exact arithmetic settles, and with one spelling of some functions."""
        ordered = ancestry([root])
        varying, new, noted = dependents(ordered, variables), dict[Node, Node](), set[Node]()

        def note(last: Node) -> None:
            for each in [] if last in noted else ancestry([last], noted.__contains__):
                if each not in noted:
                    noted.add(each)
                    self._note(each)

        for old in ordered:
            node = rebuild(old, [new[arg] for arg in old.args])
            note(node)
            new[old] = broadcast(self._simpler(node), node.shape) if old in varying and node.args else node
            note(new[old])
        return new[root]

    def _note(self, node: Node) -> None:
        if node.dtype is bool or node.op == "variable":
            return
        is_choice = node.op == "where" and not node.args[0].is_constant
        if is_choice and any(non_finite(each) is not None for each in node.args[1:]):
            self.guarded.add(node)
        kind = node.detail[0] if node.op == "reduce" else node.op
        if node.is_constant:
            data, total = without_repeats(node.value), True
            if not np.isfinite(data.sum()):
                self.infinite.add(node)
                total = not np.isnan(data.max())
        elif kind in ("log", "add_logs", "sqrt", "power", "gammaln"):
            total = self.signs(node.args[0]) == POSITIVE
        elif kind == "divide":
            divisor = node.args[1]
            total = bool(divisor.value.all()) if divisor.is_constant else 0 not in self.signs(divisor)
        else:
            total = kind in _TOTAL or (kind == "solve_lower" and node.args[0].is_constant)
        if not total:
            self.partial.add(node)
        for found in (self.partial, self.guarded, self.infinite):
            if not found.isdisjoint(node.args):
                found.add(node)

    def _simpler(self, node: Node) -> Node:
        first, last = node.args[0], node.args[-1]
        if node.op == "where" and node.detail:  # see `cancelling_shift`
            return constant(0.0)
        if node.op == "maximum" and last.is_filled_with(-LARGEST):  # see `weighted`
            return first
        if node.op == "subtract" and first.is_filled_with(0):
            return -last
        if node.op == "absolute" and (signs := self.signs(first)) != ANY:
            return -first if -1 in signs else first
        for zero, other in (node.args, node.args[::-1]) if node.op == "maximum" else ():
            if zero.is_filled_with(0) and other not in self.partial and (signs := self.signs(other)) != ANY:
                return zero if -1 in signs else other
        if node.op == "log1p":
            return ops.log(1 + first)
        if node.op in ops.COMPARISONS:
            settled = self._settled(node)
            return node if settled is None else constant(settled)
        is_plain = node not in self.partial and node not in self.infinite
        return _hinge(node) if node.op in ("where", "multiply") and is_plain else node

    def _settled(self, comparison: Node) -> bool | None:
        op, (first, last) = comparison.op, comparison.args
        if not self.partial.isdisjoint(comparison.args) or not self.guarded.isdisjoint(comparison.args):
            return None
        for at, (unknown, limit) in enumerate([(first, last), (last, first)]):
            if unknown in self.infinite:
                continue
            if op == "equal" and unknown is limit:
                return True
            if (number := non_finite(limit)) is not None:
                signs = frozenset({-1 if number > 0 else 1})
            elif limit.is_filled_with(0):
                signs = self.signs(unknown)
            elif limit.is_filled_with(1) and unknown.op in ("expit", "ndtr"):
                signs = frozenset({-1})
            else:
                continue
            outcomes = {bool(getattr(np, op)(-sign if at else sign, 0)) for sign in signs}
            return outcomes.pop() if len(outcomes) == 1 else None
        return None


def _hinge(node: Node) -> Node:
    """A function that is one multiple of r below zero and another above, as a multiple of r and of abs(r)."""
    if all(each.dtype is not bool and each.op not in ("where", "subtract", "add") for each in node.args):
        return node
    tests: list[Node] = []
    pending = [(node, _DEEPEST // 2)]
    while pending and not tests:
        part, depth = pending.pop()
        tests += [part] if part.op in ("less", "less_equal") else []
        pending += [(arg, depth - 1) for arg in part.args if depth and arg.op != "reduce"]
    for test in tests:
        for r, zero in (test.args, test.args[::-1]):
            if not zero.is_filled_with(0) or r.shape != node.shape:
                continue
            sides = [_side(node, test, r, truth) for truth in (r is test.args[0], r is not test.args[0])]
            if sides[0] is not None and sides[1] is not None:
                below, above = sides[0], sides[1]
                return constant((above + below) / 2) * r + constant((above - below) / 2) * abs(r)
    return node


def _side(node: Node, test: Node, r: Node, truth: bool) -> Any:
    """The data that r is multiplied by in the node, given the outcome of its test."""
    (branch,) = substitute([node], {r: r, test: broadcast(truth, test.shape)})
    if branch.is_filled_with(0):
        return 0.0
    (data, core), (own, plain) = as_multiple(branch), as_multiple(r)
    return data / own if core is plain and np.isfinite(data / own).all() else None
