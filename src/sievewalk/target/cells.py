"""Lays integers out in cells that are independent given all else, or that form Markov chains.

A cell is one integer, or a few that share terms. Its states are their joint values.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, Node, arrays, ops
from sievewalk.graph.node import ancestry, dependents
from sievewalk.graph.passes.dependence import NONE, Reach, reaches
from sievewalk.graph.passes.terms import split
from sievewalk.graph.rewrite import rebuild, substitute
from sievewalk.target.target import Factor

# Integers that share terms are a chain if they can be, unless they have so few joint values.
_FEW_STATES = 16
_MANY_CELLS = 16


class Piece(NamedTuple):
    """Entries of the log density, and the integers that each involves."""

    entries: Node
    multiplier: Node
    integers: Array  # (entry, slot), with NONE in the empty slots, which come first


def pieces_of(factors: list[Factor], numbering: dict[Node, Array]) -> list[Piece] | None:
    """None if an entry involves very many of the numbered integers."""
    parts = _opened(factors, list(numbering))
    found = reaches([multiplier * entries for entries, multiplier in parts], numbering)
    if any(reach.wide for reach in found):
        return None
    return [
        Piece(entries, multiplier, _listed(reach, entries))
        for (entries, multiplier), reach in zip(parts, found, strict=True)
    ]


def _opened(factors: list[Factor], integers: list[Node]) -> list[tuple[Node, Node]]:
    """Entries and multipliers. A count, as in np.sum(z) * np.log(p), is opened into the entries that it adds."""
    ordered = ancestry([node for each in factors for node in (each.multiplier, each.entries)])
    varying, floated = dependents(ordered, integers), dict[Node, Node]()
    for node in ordered:
        if node.dtype is int and node.size == 1 and node in varying:
            if node.op == "reduce" and node.detail[0] == "add":
                floated[node] = arrays.total(ops.cast(node.args[0], float))
            elif node.op in ("add", "subtract", "multiply") and not floated.keys().isdisjoint(node.args):
                floated[node] = rebuild(node, [floated.get(arg, arg) for arg in node.args])
        elif node.op == "to_float" and node.args[0] in floated:
            floated[node] = floated[node.args[0]]
    parts, counts = [], {node: each for node, each in floated.items() if node.dtype is float}
    for factor in factors:
        entries, multiplier = factor.entries, factor.multiplier
        if factor.is_constraint:
            entries = ops.where(entries, -np.inf, 0.0)
        elif multiplier in varying and entries not in varying:
            entries, multiplier = multiplier, arrays.total(entries)
        if entries.size == 1 and multiplier not in varying and _is_count(entries, floated):
            whole = split(substitute([entries], counts)[0])
            if not whole.guards:
                parts += [(term.entries, multiplier * term.factor) for term in whole.terms]
                continue
        parts.append((entries, multiplier))
    return parts


def _is_count(node: Node, floated: dict[Node, Node]) -> bool:
    return any(
        each in floated or each.op == "reduce" for each in ancestry([node], lambda each: each.size > 1)
    )


def _listed(reach: Reach, entries: Node) -> Array:
    spread = [np.broadcast_to(each, (*entries.shape, each.shape[-1])) for each in reach.local]
    lists = np.concatenate([np.full((*entries.shape, 1), NONE), *spread], -1).reshape(entries.size, -1)
    lists.sort(axis=1)
    lists[:, 1:][lists[:, 1:] == lists[:, :-1]] = NONE
    lists.sort(axis=1)
    return lists[:, -int((lists != NONE).sum(axis=1).max(initial=1)) :]


@dataclass(frozen=True)
class Cells:
    """Cells are numbered along the rows of a table of (steps, chains). With one step, all are independent.

    `cell` is that of each integer, which in state s is `s // stride % count` above its least value. The
    integer with most values has the longest stride of its cell.
    """

    steps: int
    chains: int
    cell: Array
    stride: Array
    count: Array

    @property
    def size(self) -> int:
        return self.steps * self.chains

    @property
    def are_few(self) -> bool:
        """Then Gibbs mixes well, and each state may have a mode of its own."""
        return self.size < _MANY_CELLS

    @property
    def states(self) -> Array:
        """How many each cell has. A chain that is shorter than the others ends in cells of one state."""
        found = np.ones(self.size)
        with np.errstate(over="ignore"):
            np.multiply.at(found, self.cell, self.count)
        return found

    def offsets(self, states: Array) -> Array:
        """Of each integer, for a row of its cell's states."""
        return np.asarray(states // self.stride[:, None] % self.count[:, None], int)


def lay_out(pieces: list[Piece], count: Array) -> Cells:
    """`count` is the number of values of each integer."""
    size, count = len(count), count.astype(float)
    pairs = [
        np.column_stack([column, piece.integers[:, -1]])[column != NONE]
        for piece in pieces
        for column in piece.integers.T[:-1]
    ]
    if not pairs:
        return Cells(1, size, np.arange(size), np.ones(size), count)
    from scipy.sparse import csgraph, csr_array

    edges = np.unique(np.concatenate(pairs), axis=0)
    graph = csr_array((np.ones(len(edges)), tuple(edges.T)), (size, size))
    sets, labels = csgraph.connected_components(graph, directed=False)
    degrees, logs = np.bincount(edges.ravel(), minlength=size), np.log(count.clip(max=1e9))
    are_paths = degrees.max() <= 2 and len(edges) == size - sets
    if (
        are_paths
        and np.bincount(labels, logs).max() > np.log(_FEW_STATES + 0.5)
        and np.bincount(labels).max() > 2
        and all(piece.integers.shape[1] <= 2 for piece in pieces)
    ):
        ends = np.flatnonzero(degrees < 2)
        starts = ends[np.unique(labels[ends], return_index=True)[1]]
        step = csgraph.dijkstra(graph, directed=False, indices=starts, min_only=True).astype(int)
        return Cells(int(step.max()) + 1, sets, step * sets + labels, np.ones(size), count)
    order, before = np.lexsort((count, labels)), np.empty(size)
    before[order] = np.cumsum(logs[order]) - logs[order]
    before -= before[order][np.searchsorted(labels[order], labels)]
    return Cells(1, sets, labels, np.round(np.exp(before.clip(max=100))), count)
