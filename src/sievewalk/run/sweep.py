"""The program that runs chains: many sweeps of the moves, fused with the kernel into one native loop."""

from collections.abc import Sequence

import numpy as np

from sievewalk.graph import Array, Node, arrays, loops, ops, variable
from sievewalk.graph.node import ancestry, broadcast
from sievewalk.graph.random import Stream
from sievewalk.steps.base import Move, Nodes
from sievewalk.steps.chain import Chain
from sievewalk.steps.posterior import Posterior

# Rows are recorded in a buffer of about this many entries a chain, which stays in the cache.
_RECORD_ENTRIES = 2**14
# A large model takes more, since what is hoisted out of the loop is computed again for each buffer.
_FEWEST_ROWS, _MOST_RECORD_ENTRIES = 32, 2**19
FREE = ""  # the name of the record of all free coordinates; the others are named after parameters


class Sweep:
    """The graph from (state, words, counts, *settings) to (state, words, *records).

    `counts` are the number of the first sweep, the rows to record, and the sweeps to a row. A chain's state is
    one vector: its free coordinates, the densities that carry over, a count of NaNs, and the moves' tallies.
    """

    def __init__(self, posterior: Posterior, moves: Sequence[Move], keep: Sequence[str]) -> None:
        self.posterior, self.moves = posterior, moves
        self.parts = _lasting_parts(posterior, moves)
        shapes = [
            *(part.shape for part in self.parts),
            (),
            *((move.block.units,) for move in moves for _ in move.tallies),
        ]
        ends = posterior.size + np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)])
        self.places = [
            np.arange(start, end).reshape(shape)
            for start, end, shape in zip(ends, ends[1:], shapes, strict=False)
        ]
        self.first_counter = int(ends[len(self.parts)])
        width = 2 * posterior.size
        self.capacity = max(1, _RECORD_ENTRIES // width, min(_FEWEST_ROWS, _MOST_RECORD_ENTRIES // width))
        self.settings = [
            {name: variable(np.shape(each), float) for name, each in move.settings.items()}
            | {**move.variables}
            for move in moves
        ]
        state, words, counts = variable((int(ends[-1]),)), variable((4,), int), variable((3,), int)
        first_sweep, rows, thin = counts

        def row(number: Node, old: _State) -> tuple[_State, dict[str, Node]]:
            new = loops.repeat(
                lambda turn, each: self._sweep(first_sweep + number * thin + turn, each), old, thin
            )
            values = posterior.values({name: new[0][name] for name in keep})
            return new, {FREE: arrays.flatten(list(new[0].values())), **values}

        start = (
            posterior.unpack(state),
            [arrays.gather(state, [each]) for each in self.places],
            tuple(words),
        )
        (position, rest, last_words), records = loops.scan(row, start, self.capacity, rows)
        self.records = list(records)
        self.shared = [counts, *(node for each in self.settings for node in each.values())]
        self.inputs = [state, words, *self.shared]
        self.outputs = [
            arrays.flatten([*position.values(), *rest]),
            arrays.flatten(last_words),
            *records.values(),
        ]

    def _sweep(self, number: Node, state: "_State") -> "_State":
        position, rest, words = state
        chain, count = Chain(self.posterior, position, Stream(words), number), len(self.parts)
        chain.remember(self.parts, rest[:count])
        chain.nan_count = rest[count]
        tallies = [
            each
            for move, settings in zip(self.moves, self.settings, strict=True)
            for each in _apply(move, chain, settings)
        ]
        totals = [total + tally for total, tally in zip(rest[count + 1 :], tallies, strict=True)]
        return chain.position, [*chain.recall(self.parts), chain.nan_count, *totals], chain.stream.words

    def rates(self, state: Array, sweeps: int) -> list[dict[str, Array]]:
        """For each move, the mean of each tally for each unit."""
        places, totals = iter(self.places[len(self.parts) + 1 :]), state.sum(axis=0)
        trials = len(state) * max(sweeps, 1)
        return [
            {name: totals[next(places)] / trials for name in move.tallies} | {"trials": np.array(trials)}
            for move in self.moves
        ]


_State = tuple[dict[str, Node], list[Node], tuple[Node, ...]]


def _lasting_parts(posterior: Posterior, moves: Sequence[Move]) -> list[Node]:
    """The densities that are worth carrying over: every move that changes one keeps it up to date, and
    tuning cannot change it."""
    lasting, tuned = [], {node for move in moves for node in move.variables.values()}
    for part in dict.fromkeys(part for move in moves if move.uses_density for part in move.block.parts):
        names = set(posterior.names_in(part))
        if tuned.isdisjoint(ancestry([part])) and all(
            move.uses_density and part in move.block.parts
            for move in moves
            if names & set(move.block.written)
        ):
            lasting.append(part)
    return lasting


def _apply(move: Move, chain: Chain, settings: Nodes) -> list[Node]:
    """The move on all its units. Returns each tally for each unit."""
    block = move.block

    def tallies(found: Nodes) -> list[Node]:
        return [broadcast(ops.cast(found[name], float), block.shape[:1]) for name in move.tallies]

    def one_unit(turn: Node) -> list[Node]:
        own = {name: node[turn][None] for name, node in settings.items()}
        return [each[0] for each in tallies(move.advance(chain, block.unit(turn), own))]

    if block.sequential:
        return chain.scan(one_unit, block.units, block.written, block.parts if move.uses_density else [])
    return tallies(move.advance(chain, block, settings))
