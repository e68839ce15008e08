"""Subroutines: a graph that is differentiated and compiled once, however often it is used.

A call is a loop of one turn with no state, so a pass that knows nothing of calls is still right. No other loop
expects 0 `turns`.
"""

from collections.abc import Callable
from typing import Any

from sievewalk.graph import trees
from sievewalk.graph.loops import Body
from sievewalk.graph.node import Node, as_node, intern, variable
from sievewalk.graph.rewrite import item


def subroutine[Result](function: Callable[..., Result], *examples: Any) -> Callable[..., Result]:
    """Record a function of nested nodes, for arguments of these shapes and types. It must use no other variable."""
    names = [variable(each.shape, each.dtype) for each in trees.leaves(examples)]
    form = function(*trees.refill(examples, names))
    body = Body(variable((), int), (), tuple(names), (), tuple(trees.leaves(form)), 1, False, 0)
    body = body.renamed(numbered=True)

    def call(*arguments: Any) -> Result:
        group = intern("loop", (as_node(1), *trees.leaves(arguments)), (), bool, body)
        rows = [item(group, at, (1, *each.shape), each.dtype) for at, each in enumerate(body.outputs)]
        return trees.refill(form, [each[0] for each in rows])

    return call


def is_call(node: Node) -> bool:
    return node.op == "loop" and not node.detail.turns and not node.detail.carried
