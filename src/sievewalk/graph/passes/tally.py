"""Adds up marked nodes over all the times that they are computed, in loops too."""

from collections.abc import Sequence
from dataclasses import replace

from sievewalk.graph import ops
from sievewalk.graph.calls import is_call
from sievewalk.graph.node import Node, ancestry, constant, intern, variable
from sievewalk.graph.rewrite import item, rebuild


def tally(roots: Sequence[Node], mark: str, kind: str = "add") -> tuple[list[Node], Node]:
    """The same values, from loops that also keep the count; and the total of the scalars whose detail is `mark`.

    With the kind "maximum" it is the largest of them, or 0.
    """
    new: dict[Node, Node] = {}
    counting: set[Node] = set()
    total = constant(0.0)
    for node in ancestry(roots):
        args = [new[arg] for arg in node.args]
        new[node] = rebuild(node, args)
        if node.op == "held" and node.detail == mark:
            total = ops.apply(kind, total, new[node])
        elif node.op == "item" and node.args[0] in counting:
            is_stack = node.detail >= len(node.args[0].detail.carried)
            new[node] = item(args[0], node.detail + is_stack, node.shape, node.dtype)
        elif node.op == "loop" and not is_call(node):
            body, count = node.detail, len(node.detail.carried)
            results, each_turn = tally(body.results, mark, kind)
            if not each_turn.is_constant:
                so_far = variable()
                updates, outputs = (
                    (*results[:count], ops.apply(kind, so_far, each_turn)),
                    tuple(results[count:]),
                )
                body = replace(body, carried=(*body.carried, so_far), updates=updates, outputs=outputs)
                args.insert(count + 1, constant(0.0))
                new[node] = intern("loop", tuple(args), (), bool, body.renamed(numbered=True))
                counting.add(node)
                total = ops.apply(kind, total, item(new[node], count, (), float))
    return [new[root] for root in roots], total
