"""Where a slope jumps or bends. A step that ends there keeps its order, and cannot pass over a short pulse."""

import math
from collections.abc import Iterator

import numpy as np

from sievewalk.graph import Node, arrays, constant, ops
from sievewalk.graph.node import ancestry, dependents
from sievewalk.graph.rewrite import substitute

_ROUNDINGS = ("floor", "to_int")
_MOST_PERIODS = 4096


def decisions(slope: Node, t: Node, y: Node) -> list[Node]:
    """The nodes that change only by jumps, and change at every jump of the slope."""
    ordered = ancestry([slope])
    moving = dependents(ordered, [t, y])
    return [
        ops.floor(node.args[0] / node.args[1]) if node.op == "fmod" else node
        for node in ordered
        if node in moving and node.op in ("less", "less_equal", "rint", "fmod", *_ROUNDINGS)
    ]


def switching_times(slope: Node, t: Node, y: Node, span: tuple[Node, Node]) -> list[Node]:
    """Arrays of times that can be told before solving, such as the 3 of `t < 3`. Some may be needless."""
    ordered = ancestry([slope])
    timed, moving = dependents(ordered, [t]), dependents(ordered, [t, y])

    def multiples(node: Node, period: Node) -> Iterator[Node]:
        """Those of the period that the node passes, along a new first axis."""
        ends = [substitute([node / period], {t: each})[0] for each in span]
        if all(each.is_constant and np.isfinite(each.value).all() for each in ends):
            low, high = min(each.value.min() for each in ends), max(each.value.max() for each in ends)
            if high - low < _MOST_PERIODS:
                yield constant(np.arange(math.floor(low) - 1.0, high + 1))

    def repeated(node: Node, period: Node, value: Node) -> Iterator[Node]:
        for counts in multiples(node, period):
            axes = [None] * max(node.ndim, period.ndim, value.ndim)
            yield from roots(node, value + counts[:, *axes] * period)

    def roots(node: Node, value: Node) -> Iterator[Node]:
        """The times at which the node has the value, by undoing one op after another."""
        if node is t:
            yield value
        elif node.op == "where":
            yield from (time for each in node.args[1:] if each in timed for time in roots(each, value))
        elif node in timed and sum(each in moving for each in node.args) == 1:
            is_first = node.args[0] in moving
            inner, other = (node.args[0], node.args[-1]) if is_first else (node.args[-1], node.args[0])
            match node.op:
                case "add":
                    yield from roots(inner, value - other)
                case "subtract":
                    yield from roots(inner, value + other if is_first else other - value)
                case "multiply":
                    yield from roots(inner, value / other)
                case "divide" if is_first:
                    yield from roots(inner, value * other)
                case "negative":
                    yield from roots(inner, -value)
                case "absolute":
                    yield from (*roots(inner, value), *roots(inner, -value))
                case "fmod" if is_first:
                    yield from repeated(inner, other, value)

    def fixed(node: Node) -> Node | None:
        """The node or, if it is the knot that a search has reached, all the knots."""
        if node.op == "gather" and node in moving and not node.shape:
            node = node.args[0]
        return None if node in moving else node

    found: list[Node] = []
    for node in (each for each in ordered if each in timed):
        if node.op in ("less", "less_equal", "maximum", "minimum"):
            for side, other in (node.args, node.args[::-1]):
                if (value := fixed(other)) is not None and (other is value or not side.shape):
                    found += roots(side, value)
        elif node.op in _ROUNDINGS:
            found += repeated(node.args[0], constant(1.0), constant(0.0))
    return [ops.cast(each, float) for each in dict.fromkeys(found)]


def merged(start: Node, times: Node, switches: list[Node]) -> tuple[Node, Node]:
    """The times, which are in order, with the switches among them; and the place of each time."""
    if not switches:
        return times, constant(np.arange(times.size))
    fixed, others = ([each for each in switches if each.is_constant is kind] for kind in (True, False))
    if fixed and others:  # only the others need be compared in pairs
        first, places = merged(start, times, fixed)
        stops, moved = merged(start, first, others)
        return stops, moved[places]
    end, extra = times[-1], arrays.flatten(switches)
    extra = ops.where(ops.isnan(extra), start, extra)
    extra = ops.clip(extra, ops.minimum(start, end), ops.maximum(start, end))
    sign = ops.where(end < start, -1.0, 1.0)
    if extra.is_constant:
        extra = constant(
            np.setdiff1d(extra.value, [start.value, *(times.value if times.is_constant else [])])
        )
    if extra.is_constant and times.is_constant:
        order = np.argsort(sign.value * np.r_[times.value, extra.value], kind="stable")
        return arrays.flatten([times, extra])[order], constant(np.argsort(order)[: times.size])
    if not extra.size:
        return merged(start, times, [])
    keys, numbers = sign * extra, np.arange(extra.size)
    is_before = keys[:, None] < sign * times
    is_ahead = (keys < keys[:, None]) | (ops.equal(keys, keys[:, None]) & (numbers < numbers[:, None]))
    places = np.arange(times.size) + arrays.total(is_before, 0)
    every = arrays.flatten([places, arrays.total(~is_before, 1) + arrays.total(is_ahead, 1)])
    return arrays.scatter_add(arrays.flatten([times, extra]), [every], every.shape), places
