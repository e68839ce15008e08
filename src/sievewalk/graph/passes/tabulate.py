"""Evaluates expressions for many values of some variables at once, along a new last axis."""

from collections.abc import Mapping, Sequence

import numpy as np

from sievewalk.graph import arrays, ops
from sievewalk.graph.node import Node, ancestry, broadcast, compact, dependents
from sievewalk.graph.rewrite import rebuild
from sievewalk.graph.values import SEVERAL_RESULTS, is_elementwise

# Loops and triangular algebra take no further axis, and are written out for each value.
_MOST_REPEATS = 16


class TooManyValuesError(Exception):
    """An op would have to be written out too often."""


def tabulate(roots: Sequence[Node], tables: Mapping[Node, Node]) -> list[Node]:
    """Each table has its variable's shape and one more axis, of the same length in all. So has each result."""
    count, new = next(iter(tables.values())).shape[-1], dict(tables)
    ordered, repeated = ancestry(roots), dict[Node, list[Node]]()
    varying = dependents(ordered, tables)

    def lifted(node: Node) -> Node:
        return new[node] if node in new else compact(node)[..., None]

    def whole(node: Node) -> Node:
        return broadcast(lifted(node), (*node.shape, count))

    def one_by_one(node: Node) -> list[Node]:
        if node not in varying:
            return [node] * count
        return repeated[node] if node in repeated else [new[node][..., at] for at in range(count)]

    for node in ordered:
        if node not in varying or node in tables:
            continue
        shape, (first, *others) = (*node.shape, count), node.args
        if is_elementwise(node):
            found = _elementwise(node, [lifted(arg) for arg in node.args])
        elif node.op == "broadcast":
            found = new[first]
        elif node.op == "gather":
            source, last = (new[first], [np.arange(count)]) if first in new else (first, [])
            found = arrays.gather(source, [*map(lifted, others), *last], shape)
        elif node.op == "scatter_add":
            found = arrays.scatter_add(whole(first), [*map(lifted, others), np.arange(count)], shape)
        elif node.op == "reduce":
            found = arrays.reduce(node.detail[0], new[first], node.detail[1])
        elif node.op == "concatenate":
            found = arrays.reshape(arrays.flatten([whole(arg) for arg in node.args]), shape)
        elif count > _MOST_REPEATS:
            raise TooManyValuesError(node.op)
        else:
            repeated[node] = [rebuild(node, args) for args in zip(*map(one_by_one, node.args), strict=True)]
            if node.op in SEVERAL_RESULTS:
                continue
            found = arrays.stack(repeated[node], -1)
        new[node] = broadcast(found, shape)
    return [whole(root) for root in roots]


def _elementwise(node: Node, args: list[Node]) -> Node:
    """A function of what is looked up in a short array, as is log(P[i, j]), is taken before the look-up."""
    first = compact(args[0])
    if len(args) == 1 and first.op == "gather" and first.args[0].size < first.size:
        return arrays.gather(rebuild(node, first.args[:1]), first.args[1:], first.shape)
    if len(args) == 1:
        return rebuild(node, args)
    return ops.apply(node.op, *args, detail=node.detail)
