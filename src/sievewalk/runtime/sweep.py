"""The program that runs chains: many sweeps of the moves, fused with the kernel into one native loop."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.graph import Array, Node, arrays, constant, loops, ops, variable
from sievewalk.graph.node import ancestry, broadcast
from sievewalk.graph.passes.tally import tally
from sievewalk.graph.random import Stream
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.trees import leaves, refill
from sievewalk.native.program import Program
from sievewalk.numerics.odes.solving import FAILED
from sievewalk.runtime.workers import Workers
from sievewalk.samplers.base import Nodes, Sampler
from sievewalk.samplers.chain import Chain
from sievewalk.target.block import Block
from sievewalk.target.summed import Summed
from sievewalk.target.target import Target

# Rows are recorded in a buffer of about this many entries a chain, which stays in the cache.
_RECORD_ENTRIES = 2**14
# A large model takes more, since what is hoisted out of the loop is computed again for each buffer.
_FEWEST_ROWS, _MOST_RECORD_ENTRIES = 32, 2**19
FREE = ""  # the name of the record of all free coordinates; the others are named after parameters


class Sweep:
    """The graph from (state, words, counts, *tuning) to (state, words, *records).

    `counts` are the number of the first sweep, the rows to record, and the sweeps to a row. A chain's state is
    one vector: its free coordinates, the densities that carry over, a count of NaNs, the moves' statistics and, if the
    kernel solves ODEs, a count of the solves that failed.

    If integers are summed out, the last input says whether rows are kept. Only then are the integers drawn, and the
    state ends with a count of the rows at which their sum may have left out mass.
    """

    def __init__(self, target: Target, moves: Sequence[Move], keep: Sequence[str]) -> None:
        self.target, self.samplers = target, [move.sampler for move in moves]
        self.parts = _lasting_parts(target, self.samplers)
        # These last only while the program runs, so that the state stays small.
        self._by_products = [
            node
            for node in dict.fromkeys(node for each in self.samplers for node in each.block.by_products)
            if _is_kept_up(target, self.samplers, node, lambda block: block.by_products)
        ]
        shapes = [
            *(part.shape for part in self.parts),
            (),
            *((each.block.units,) for each in self.samplers for _ in each.statistics),
            *[()] * (solves := target.kernel.solves_odes),
            *[()] * (draws_integers := isinstance(target, Summed) and bool(keep)),
        ]
        ends = target.size + np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)])
        self.places = [
            np.arange(start, end).reshape(shape)
            for start, end, shape in zip(ends, ends[1:], shapes, strict=False)
        ]
        self.first_counter = int(ends[len(self.parts)])
        self.failures = int(ends[-2 - draws_integers]) if solves else None  # the place of their count
        width = 2 * target.size
        self.capacity = max(1, _RECORD_ENTRIES // width, min(_FEWEST_ROWS, _MOST_RECORD_ENTRIES // width))
        self.tuning = [
            {name: variable(np.shape(each), float) for name, each in move.tuning.items()}
            | {**move.sampler.variables}
            for move in moves
        ]
        state, words, counts = variable((int(ends[-1]),)), variable((4,), int), variable((3,), int)
        first_sweep, rows, thin = counts
        self.switches = [variable((), int)] * draws_integers

        def row(number: Node, old: _Carried) -> tuple[_Carried, dict[str, Node]]:
            new, kept = loops.repeat(
                lambda turn, each: self._sweep(first_sweep + number * thin + turn, *each), old, thin
            )
            values = target.values({name: new[0][name] for name in keep if name in target.free})
            if draws_integers:
                new, integers = self._with_integers(new, keep)
                values |= integers
            return (new, kept), {FREE: arrays.flatten(list(new[0].values())), **values}

        start = (
            target.unpack(state),
            [arrays.gather(state, [each]) for each in self.places],
            tuple(words),
        )
        both = start, target.at(self._by_products, start[0])
        ((position, rest, last_words), _), records = loops.scan(row, both, self.capacity, rows)
        self.records = list(records)
        self.shared = [counts, *(node for each in self.tuning for node in each.values()), *self.switches]
        self.inputs = [state, words, *self.shared]
        self.outputs = [
            arrays.flatten([*position.values(), *rest]),
            arrays.flatten(last_words),
            *records.values(),
        ]

    def _sweep(self, number: Node, state: _State, kept: list[Node]) -> _Carried:
        position, rest, words = state
        chain, count = Chain(self.target, position, Stream(words), number), len(self.parts)
        chain.remember(self.parts, rest[:count])
        chain.nan_count = rest[count]
        statistics = [
            each
            for sampler, tuning in zip(self.samplers, self.tuning, strict=True)
            for each in _apply(sampler, chain, tuning)
        ]
        statistics += [constant(0.0)] * (len(self.switches) + (self.failures is not None))
        totals = [total + statistic for total, statistic in zip(rest[count + 1 :], statistics, strict=True)]
        new = chain.position, [*chain.recall(self.parts), chain.nan_count, *totals], chain.stream.words
        both = new, chain.recall(self._by_products)
        known = dict(zip(self.target.at(self._by_products, position), kept, strict=True))
        nodes = substitute(leaves(both), known)
        if self.failures is None:
            return refill(both, nodes)
        nodes, failures = tally(nodes, FAILED)
        both = refill(both, nodes)
        both[0][1][-1 - len(self.switches)] += failures
        return both

    def _with_integers(self, state: _State, keep: Sequence[str]) -> tuple[_State, dict[str, Node]]:
        (position, rest, words), target = state, self.target
        assert isinstance(target, Summed)
        names = [name for name in keep if name in target.summed]

        def draw(counter: Node, old: list[Node]) -> list[Node]:
            stream, lost = Stream(old[1:5]), old[0] + ops.cast(target.may_lose_mass, float)
            drawn = target.draw(stream)[0] if names else {}
            return target.at([lost, *stream.words, *(drawn[name] for name in names)], position)

        blank = [broadcast(0, target.whole.free[name].shape) for name in names]
        lost, *found = loops.repeat(draw, [rest[-1], *words, *blank], self.switches[0])
        return (position, [*rest[:-1], lost], tuple(found[:4])), dict(zip(names, found[4:], strict=True))

    def info(self, state: Array, sweeps: int) -> list[dict[str, Array]]:
        """For each sampler, the mean of each statistic for each unit."""
        places, totals = iter(self.places[len(self.parts) + 1 :]), state.sum(axis=0)
        trials = len(state) * max(sweeps, 1)
        return [
            {name: totals[next(places)] / trials for name in sampler.statistics}
            | {"trials": np.array(trials)}
            for sampler in self.samplers
        ]


class Stepper:
    """Applies moves to any points, apart from a run's own chains."""

    def __init__(self, target: Target, moves: Sequence[Move], workers: Workers) -> None:
        self.sweep, self.workers, flat = Sweep(target, moves, []), workers, variable((target.size,))
        sweep = self.sweep
        self._tuning = [
            move.tuning[name] for move, names in zip(moves, sweep.tuning, strict=True) for name in names
        ]
        counters = np.zeros(sweep.inputs[0].size - sweep.first_counter)
        start = arrays.flatten([flat, *target.at(sweep.parts, target.unpack(flat)), counters])
        outputs = substitute(sweep.outputs[:1], {sweep.inputs[0]: start})
        self._program = Program([flat, *sweep.inputs[1:]], outputs, lanes=workers.lanes, shared=sweep.shared)

    def states(self, points: Array, rng: np.random.Generator, sweeps: int) -> Array:
        words = rng.integers(-(2**63), 2**63, (len(points), 4))
        task = functools.partial(self._program, points, words, [0, 1, sweeps], *self._tuning)
        return self.workers.run([task], len(points) * sweeps * self.sweep.target.work)[0][0]

    def __call__(self, points: Array, rng: np.random.Generator, sweeps: int) -> Array:
        return self.states(points, rng, sweeps)[:, : points.shape[1]]


_State = tuple[dict[str, Node], list[Node], tuple[Node, ...]]
_Carried = tuple[_State, list[Node]]


def _lasting_parts(target: Target, samplers: Sequence[Sampler]) -> list[Node]:
    """The densities that are worth carrying over: every sampler that changes one keeps it up to date, and
    tuning cannot change it."""
    tuned = {node for sampler in samplers for node in sampler.variables.values()}
    parts = dict.fromkeys(
        part for sampler in samplers if sampler.uses_density for part in sampler.block.parts
    )
    return [
        part
        for part in parts
        if tuned.isdisjoint(ancestry([part]))
        and _is_kept_up(target, samplers, part, lambda block: block.parts)
    ]


def _is_kept_up(
    target: Target, samplers: Sequence[Sampler], node: Node, kept: Callable[[Block], list[Node]]
) -> bool:
    names = set(target.names_in(node))
    return all(
        each.uses_density and node in kept(each.block) for each in samplers if names & set(each.block.written)
    )


def _apply(sampler: Sampler, chain: Chain, tuning: Nodes) -> list[Node]:
    """The sampler on all its units. Returns each statistic for each unit."""
    block = sampler.block

    def statistics(found: Nodes) -> list[Node]:
        return [broadcast(ops.cast(found[name], float), block.shape[:1]) for name in sampler.statistics]

    def one_unit(turn: Node) -> list[Node]:
        own = {name: node[turn][None] for name, node in tuning.items()}
        return [each[0] for each in statistics(sampler.step(chain, block.unit(turn), own))]

    if block.sequential:
        return chain.scan(one_unit, block.units, block.written, block.parts if sampler.uses_density else [])
    return statistics(sampler.step(chain, block, tuning))
