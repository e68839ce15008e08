"""Drives a compiled sweep in short slices, between which Python can report, stop or be interrupted.

How the sweeps are cut into slices depends on the clock, and the draws do not depend on that.
"""

import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Array, arrays, variable
from sievewalk.graph.random import initial_words
from sievewalk.native.program import Frame, Program
from sievewalk.run.evaluator import Evaluator
from sievewalk.run.monitor import Monitor
from sievewalk.run.sweep import Sweep
from sievewalk.run.workers import Workers
from sievewalk.steps.base import Move
from sievewalk.steps.posterior import Posterior

_SLICE_SECONDS = 0.2
_FIRST_SLICE_WORK = 2e7


@dataclass
class Run:
    """What all the parts of one call of `sample` share. Each use of `seed` spawns a new child."""

    posterior: Posterior
    evaluator: Evaluator
    workers: Workers
    monitor: Monitor
    seed: np.random.SeedSequence
    keep: list[str]


class Chains:
    """All the chains, under one list of moves."""

    def __init__(self, run: Run, moves: Sequence[Move], points: Array) -> None:
        self.run, self.moves, self.count = run, moves, len(points)
        self.sweep = sweep = Sweep(run.posterior, moves, run.keep)
        program = Program(sweep.inputs, sweep.outputs, lanes=run.workers.lanes, shared=sweep.shared)
        self._shares = run.workers.shares(self.count)
        self._frames = [program.frame(share.stop - share.start) for share in self._shares]
        self.words = initial_words(run.seed.spawn(1)[0].spawn(self.count))
        self.state = np.zeros((self.count, sweep.inputs[0].size))
        self.state[:, : sweep.first_counter] = np.hstack([points, self._densities(points)])
        self.sweeps = self._counted_from = 0
        self._slice_sweeps = max(1, int(_FIRST_SLICE_WORK / self.work))

    def _densities(self, points: Array) -> Array:
        posterior, parts = self.run.posterior, self.sweep.parts
        if not parts or parts == [posterior.density]:
            return self.run.evaluator.values(points)[:, None] if parts else points[:, :0]
        flat = variable((posterior.size,))
        densities = arrays.flatten(posterior.at(parts, posterior.unpack(flat)))
        return Program([flat], [densities], lanes=self.run.workers.lanes)(points)[0]

    @property
    def points(self) -> Array:
        return self.state[:, : self.run.posterior.size]

    @property
    def work(self) -> float:
        """The counted work of one sweep of every chain."""
        return self.count * sum(move.work * move.repeats for move in self.moves)

    @property
    def nan_count(self) -> int:
        return int(self.state[:, self.sweep.first_counter].sum())

    def rates(self) -> list[dict[str, Array]]:
        """Each move's tallies since `reset_counters`."""
        return self.sweep.rates(self.state, self.sweeps - self._counted_from)

    def reset_counters(self) -> None:
        self.state[:, self.sweep.first_counter :] = 0
        self._counted_from = self.sweeps

    def advance(self, records: Mapping[str, Array], thin: int) -> Iterator[int]:
        """Fill the records, each (chain, row, ...), with every `thin`th sweep. Yields the rows done so far."""
        rows, done, owed = next(iter(records.values())).shape[1], 0, thin
        while done < rows:
            before = self.sweeps
            if owed > self._slice_sweeps:
                owed -= self._slice_sweeps
                self._slice(1, self._slice_sweeps, {})
            else:
                count = 1 if owed < thin else min(rows - done, self._slice_sweeps // thin)
                self._slice(
                    count, owed, {name: each[:, done : done + count] for name, each in records.items()}
                )
                done, owed = done + count, thin
            yield done
            for move, rates in zip(self.moves, self.rates(), strict=True):
                move.check(rates)
            self.run.monitor.tick(self.sweeps - before)

    def _slice(self, rows: int, thin: int, records: Mapping[str, Array]) -> None:
        started, sweeps = time.perf_counter(), rows * thin
        settings = [
            move.settings[name]
            for move, names in zip(self.moves, self.sweep.settings, strict=True)
            for name in names
        ]
        tasks = [
            functools.partial(
                run_slice,
                frame,
                [self.state[share], self.words[share], (self.sweeps, rows, thin), *settings],
                {2 + self.sweep.records.index(name): each[share] for name, each in records.items()},
            )
            for frame, share in zip(self._frames, self._shares, strict=True)
        ]
        states, words = zip(*self.run.workers.run(tasks, sweeps * self.work), strict=True)
        self.state, self.words, self.sweeps = (
            np.concatenate(states),
            np.concatenate(words),
            self.sweeps + sweeps,
        )
        affordable = _SLICE_SECONDS * sweeps / (time.perf_counter() - started)
        self._slice_sweeps = max(1, int(affordable))


def run_slice(frame: Frame, inputs: Sequence[object], records: Mapping[int, Array]) -> tuple[Array, Array]:
    """Run a `Sweep` on some chains, and copy the outputs with these numbers. Returns their state and words."""
    for number, values in enumerate(inputs):
        frame.write(number, np.asarray(values))
    counts, lanes, capacity = frame.inputs[2], frame.program.lanes, frame.program.outputs[2].shape[0]
    rows = int(counts[1])
    for start in range(0, rows, capacity):
        counts[1] = count = min(capacity, rows - start)
        frame.run()
        counts[0] += count * counts[2]
        for number in (0, 1):
            frame.inputs[number][...] = frame.outputs[number]
        for number, record in records.items():
            for group, recorded in enumerate(frame.outputs[number]):
                target = record[group * lanes : (group + 1) * lanes, start : start + count]
                target[...] = np.moveaxis(recorded[:count], -1, 0)[: len(target)]
    return frame.read(0), frame.read(1)
