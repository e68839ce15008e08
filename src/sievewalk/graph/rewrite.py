"""Rebuild a graph with some nodes replaced, simplifying on the way."""

from collections.abc import Callable, Mapping, Sequence

from sievewalk.graph import arrays, ops
from sievewalk.graph.node import Node, ancestry, broadcast, constant, intern
from sievewalk.graph.values import DENSE_ALGEBRA, SEVERAL_RESULTS, compute, fold


def item(group: Node, position: int, shape: tuple[int, ...], dtype: type) -> Node:
    """One result of a loop or a callback."""
    if all(arg.is_constant for arg in group.args):
        return constant(compute(group, [arg.value for arg in group.args])[position])
    return intern("item", (group,), shape, dtype, position)


_CONSTRUCTORS: dict[str, Callable[..., Node]] = {
    "broadcast": lambda node, source: broadcast(source, node.shape),
    "gather": lambda node, source, *indices: arrays.gather(source, indices, node.shape),
    "scatter_add": lambda node, values, *indices: arrays.scatter_add(values, indices, node.shape),
    "reduce": lambda node, source: arrays.reduce(node.detail[0], source, node.detail[1]),
    "item": lambda node, group: item(group, node.detail, node.shape, node.dtype),
    "to_float": lambda node, source: ops.cast(source, float),
    "to_int": lambda node, source: ops.cast(source, int),
}


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The node's op on other arguments."""
    if tuple(args) == node.args:
        return node
    if node.op in _CONSTRUCTORS:
        return _CONSTRUCTORS[node.op](node, *args)
    if node.op in (*SEVERAL_RESULTS, "sparse_ldl", "sparse_solve"):  # too slow to fold in NumPy
        return intern(node.op, tuple(args), node.shape, node.dtype, node.detail)
    if node.op in ("concatenate", *DENSE_ALGEBRA):
        return fold(node.op, tuple(args), node.shape, node.dtype)
    return ops.apply(node.op, *args, detail=node.detail)


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The roots with each key replaced by its value, which must have the same shape and type."""
    new = dict(replacements)
    for node in ancestry(roots, new.__contains__):
        if node not in new:
            new[node] = rebuild(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]


def rewrite(roots: Sequence[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """The roots with `rule` applied to every node, arguments first. Loop bodies are left as they are."""
    new: dict[Node, Node] = {}
    for node in ancestry(roots):
        new[node] = rule(rebuild(node, [new[arg] for arg in node.args]))
    return [new[root] for root in roots]
