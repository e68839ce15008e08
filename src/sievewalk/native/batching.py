"""Lets arrays that must be stored share one loop, so that each entry is used while it is still in a register."""

from collections.abc import Container, Iterator, Sequence

from sievewalk.graph import Node
from sievewalk.graph.node import ancestry
from sievewalk.graph.values import is_elementwise
from sievewalk.native.schedule import looped_axes


def batches(nodes: Sequence[Node], stored: Container[Node]) -> Iterator[list[Node]]:
    """The nodes in an order that works, alone or in batches. Each must be `stored` before the next is asked for."""
    batch: list[Node] = []
    for node in nodes:
        batchable = is_elementwise(node) and len(looped_axes(node.shape)) == 1
        if batch:
            readers = _readers(node, batch, stored)
            in_step = all(is_elementwise(each) and each.shape == batch[0].shape for each in readers)
            if not in_step or (batchable and node.shape != batch[0].shape):
                yield batch
                batch = []
        if batchable:
            batch.append(node)
        else:
            yield [node]
    if batch:
        yield batch


def _readers(node: Node, batch: list[Node], stored: Container[Node]) -> set[Node]:
    """The nodes on the ways from the batch to this one."""
    reached = set(batch)
    for each in ancestry([node], lambda each: each in stored or each in batch):
        if each not in stored and not reached.isdisjoint(each.args):
            reached.add(each)
    return reached.difference(batch)
