"""Leaves in a loop only what one turn needs from the last, and does the rest on whole arrays.

This is loop distribution (Allen and Kennedy 1987, "Automatic translation of Fortran programs to vector form").
A sum or a product over the turns so becomes one over an array, whose terms the other passes can see.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sievewalk.graph import arrays, loops, ops
from sievewalk.graph.node import Node, ancestry, broadcast, constant, dependents
from sievewalk.graph.passes.tabulate import tabulate
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.values import is_elementwise

_MOST_ENTRIES = 2**23  # of an array that has an axis for the turns
_JOINS = {bool: ("bitwise_or",), int: ("add",), float: ("add", "multiply")}
_INVERSES = {"add": "subtract", "multiply": "divide"}
_TAKE_A_FURTHER_AXIS = ("variable", "broadcast", "gather", "scatter_add", "reduce", "concatenate")


class Recurrence(NamedTuple):
    """For each placeholder of the state, its first value, and its next in terms of the placeholders."""

    counter: Node
    length: int
    initial: Mapping[Node, Node]
    updates: Mapping[Node, Node]


class Split(NamedTuple):
    last: dict[Node, Node]  # the state after the last turn
    stacks: list[Node]  # the outputs, with the turns along the last axis
    tables: dict[Node, Node]  # likewise the counter, and the state before each turn
    is_only_repeated: bool  # whether a loop remains although no turn needs another

    @property
    def tabled(self) -> set[Node]:
        return set(self.tables)

    def tabulated(self, nodes: list[Node]) -> list[Node]:
        return tabulate(nodes, self.tables)


def needed(updates: Mapping[Node, Node], roots: Iterable[Node]) -> list[Node]:
    """The placeholders that the roots use, in this turn or an earlier one."""
    found: set[Node] = set()
    while new := [each for each in ancestry(roots) if each in updates and each not in found]:
        found.update(new)
        roots = [updates[each] for each in new]
    return [each for each in updates if each in found]


def _terms(update: Node, total: Node, kind: str) -> list[Node] | None:
    """What a turn joins to a running total by the op `kind`, if it does nothing else with the total."""
    ordered = ancestry([update])
    using, found = dependents(ordered, [total]), {total: list[Node]()}
    for node in ordered:
        if node not in using or node is total:
            continue
        if node.shape != total.shape or node.dtype is not total.dtype:
            return None
        first, last = node.args[0], node.args[-1]
        if node.op == "where" and first not in using and using.issuperset(node.args[1:]):
            chosen, other = found[node.args[1]], found[last]
            common = next(
                (at for at, pair in enumerate(zip(chosen, other, strict=False)) if pair[0] is not pair[1]),
                min(len(chosen), len(other)),
            )
            neutral = total.dtype(kind == "multiply")
            found[node] = chosen[:common] + [ops.where(first, each, neutral) for each in chosen[common:]]
            found[node] += [ops.where(first, neutral, each) for each in other[common:]]
        elif node.op == kind and last not in using:
            found[node] = [*found[first], last]
        elif node.op == _INVERSES.get(kind) and last not in using:
            found[node] = [*found[first], -last if kind == "add" else 1 / last]
        elif node.op == kind and first not in using:
            found[node] = [*found[last], first]
        else:
            return None
    return [broadcast(each, total.shape) for each in found[update]] if update in found else None


def _can_tabulate(node: Node, count: int) -> bool:
    return (is_elementwise(node) or node.op in _TAKE_A_FURTHER_AXIS) and node.size * count <= _MOST_ENTRIES


def split_loop(loop: Recurrence, outputs: Sequence[Node], wanted: Sequence[Node]) -> Split:
    """The last values of the wanted placeholders, and the outputs of all turns."""
    updates, count = (
        {each: loop.updates[each] for each in needed(loop.updates, [*wanted, *outputs])},
        loop.length,
    )
    totals: dict[Node, tuple[str, list[Node]]] = {}
    for total in list(updates):
        others = ancestry([*outputs, *(new for old, new in loop.updates.items() if old is not total)])
        for kind in () if total in others else _JOINS[total.dtype]:
            if (terms := _terms(updates[total], total, kind)) is not None:
                totals[total] = kind, terms
                del updates[total]
                break
    recurrent = [old for old, new in updates.items() if old in needed(updates, [new])]
    rows = [*outputs, *(each for _, terms in totals.values() for each in terms)]
    ordered = ancestry([*rows, *updates.values()])
    varying = dependents(ordered, [loop.counter, *updates])
    awkward = dependents(
        ordered,
        [each for each in varying if not _can_tabulate(each, count)],
    )
    carried = needed(
        updates,
        [
            *recurrent,
            *(each for each in rows if each in awkward),
            *(old for old, new in updates.items() if new in awkward),
        ],
    )
    computed = awkward | (varying & set(ancestry([updates[each] for each in carried])))
    delayed = [each for each in updates if each not in carried]  # these only remember earlier turns
    outside = [each for each in rows if each not in computed] + [updates[each] for each in delayed]
    stacked = [each for each in dict.fromkeys(rows) if each in computed]
    stacked += [each for each in ancestry(outside) if each in carried and each not in stacked]

    def step(counter: Node, state: list[Node]) -> tuple[list[Node], list[Node]]:
        given = dict(zip([loop.counter, *carried], [counter, *state], strict=True))
        found = substitute([*(updates[each] for each in carried), *stacked], given)
        return found[: len(carried)], found[len(carried) :]

    final, stacks = loops.scan(step, [loop.initial[each] for each in carried], count)
    last = dict(zip(carried, final, strict=True))
    by_turn = {
        node: arrays.rearrange(each, lambda array: np.moveaxis(array, 0, -1))
        for node, each in zip(stacked, stacks, strict=True)
    }
    tables = {loop.counter: constant(np.arange(count))} | {
        each: by_turn[each] for each in carried if each in by_turn
    }
    for each in sorted(delayed, key=lambda old: len(needed(updates, [old]))):
        (table,) = tabulate([updates[each]], tables)
        last[each] = table[..., -1]
        tables[each] = arrays.concatenate([loop.initial[each][..., None], table[..., :-1]], -1)
    others = [each for each in rows if each not in by_turn]
    by_turn |= zip(others, tabulate(others, tables), strict=True)
    for total, (kind, terms) in totals.items():
        last[total] = loop.initial[total]
        for each in terms:
            last[total] = ops.apply(kind, last[total], arrays.reduce(kind, by_turn[each], -1))
    return Split(last, [by_turn[each] for each in outputs], tables, bool(stacked) and not recurrent)
