"""Drives a compiled sweep in short slices, between which Python can report, stop or be interrupted.

How the sweeps are cut into slices depends on the clock, and the draws do not depend on that.
"""

import functools
import itertools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.graph import Array, arrays, variable
from sievewalk.graph.flat import flatten
from sievewalk.graph.loops import Callback
from sievewalk.graph.random import initial_words
from sievewalk.native.program import Frame, Program
from sievewalk.runtime.checkpoint import Checkpoint
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.runtime.fingerprint import glance
from sievewalk.runtime.limits import require_scratch
from sievewalk.runtime.monitor import Monitor
from sievewalk.runtime.remote import Job, Remote
from sievewalk.runtime.segment import Ends, Segment, join
from sievewalk.runtime.sweep import FREE, Sweep
from sievewalk.runtime.workers import Workers
from sievewalk.target.summed import TruncationError
from sievewalk.target.target import Target

# A remote slice is longer, so that the time to send it does not matter.
_SLICE_SECONDS, _REMOTE_SLICE_SECONDS = 0.2, 1.0
_MOST_SLICE_BYTES = 2**26


@dataclass
class Run:
    """What all the parts of one call of `sample` share. Each use of `seed` spawns a new child."""

    target: Target
    evaluator: Evaluator
    workers: Workers
    monitor: Monitor
    seed: np.random.SeedSequence
    keep: list[str]
    checkpoint: Checkpoint | None = None
    remote: Remote | None = None
    keeping: bool = False  # whether warm-up is over


def _next_slice(
    records: Mapping[str, Array], sweeps_done: int, thin: int, affordable: int
) -> tuple[int, int, dict[str, Array]]:
    """Its rows, the sweeps to each, and the part of the records that it fills. It may end between two rows."""
    done, behind = divmod(sweeps_done, thin)
    if thin - behind > affordable:
        return 1, affordable, {}
    left = min(each.shape[1] for each in records.values()) - done
    most = max(1, _MOST_SLICE_BYTES // sum(each[:, :1].nbytes or 1 for each in records.values()))
    count = 1 if behind else min(left, affordable // thin, most)
    return count, thin - behind, {name: each[:, done : done + count] for name, each in records.items()}


class Chains:
    """All the chains, under one list of moves."""

    def __init__(self, run: Run, moves: Sequence[Move], points: Array) -> None:
        self.run, self.moves, self.count = run, moves, len(points)
        self.sweep = sweep = Sweep(run.target, moves, run.keep)
        self._shares = run.workers.shares(self.count)
        self.words = initial_words(run.seed.spawn(1)[0].spawn(self.count))
        self.state = np.zeros((self.count, sweep.inputs[0].size))
        self.state[:, : sweep.first_counter] = np.hstack([points, self._densities(points)])
        self.sweeps = self._counted_from = 0
        # The counted work that fits in a slice. The first is one sweep, as the user's Python may take any time.
        self._local_work = self._remote_work = 0.0

    def _densities(self, points: Array) -> Array:
        target, parts = self.run.target, self.sweep.parts
        if not parts or parts == [target.density]:
            return self.run.evaluator.values(points)[:, None] if parts else points[:, :0]
        flat = variable((target.size,))
        densities = arrays.flatten(target.at(parts, target.unpack(flat)))
        return Program([flat], [densities], lanes=self.run.workers.lanes)(points)[0]

    @property
    def points(self) -> Array:
        return self.state[:, : self.run.target.size]

    @property
    def work(self) -> float:
        """The counted work of one sweep of every chain."""
        return self.count * sum(move.work for move in self.moves)

    @property
    def nan_count(self) -> int:
        return int(self.state[:, self.sweep.first_counter].sum())

    @property
    def failed_solves(self) -> int | None:
        """None if the kernel solves no ODE."""
        return None if self.sweep.failures is None else int(self.state[:, self.sweep.failures].sum())

    def info(self) -> list[dict[str, Array]]:
        """Each move's statistics since `reset_counters`."""
        return self.sweep.info(self.state, self.sweeps - self._counted_from)

    def reset_counters(self) -> None:
        self.state[:, self.sweep.first_counter :] = 0
        self._counted_from = self.sweeps

    def advance(self, records: Mapping[str, Array], thin: int) -> Iterator[int]:
        """Fill the records, each (chain, row, ...), with every `thin`th sweep. Yields the rows done so far."""
        start, rows = self.sweeps, next(iter(records.values())).shape[1]
        before = start
        for _ in itertools.chain(self._replay(records, rows, thin), self._draw(records, start, rows, thin)):
            if self.sweep.switches and self.state[:, -1].any():
                raise TruncationError
            yield (self.sweeps - start) // thin
            for move, info in zip(self.moves, self.info(), strict=True):
                move.sampler.check(info, adapting=not self.run.keeping)
            self.run.monitor.tick(self.sweeps - before)
            before = self.sweeps

    def _replay(self, records: Mapping[str, Array], rows: int, thin: int) -> Iterator[None]:
        start, checkpoint = self.sweeps, self.run.checkpoint
        signature = functools.partial(self._signature, records, thin)
        for stored in checkpoint.replay(signature, rows * thin) if checkpoint else ():
            done = (self.sweeps - start) // thin
            for name, each in stored["rows"].items():
                records[name][:, done : done + each.shape[1]] = each
            self.state, self.words = stored["state"], stored["words"]
            self.sweeps += stored["sweeps"]
            self.run.monitor.restart_clock()
            yield

    def _draw(self, records: Mapping[str, Array], start: int, rows: int, thin: int) -> Iterator[None]:
        run = self.run
        while self.sweeps < start + rows * thin:
            # A short round of warm-up would take longer to send than to do.
            worthwhile = run.keeping or (self.sweeps > 0 and rows * thin * self.work > self._local_work)
            remote = bool(run.remote and run.remote.usable and worthwhile)
            affordable = max(1, int((self._remote_work if remote else self._local_work) / self.work))
            count, sweeps, filled = _next_slice(records, self.sweeps - start, thin, affordable)
            segment = self._segment(count, sweeps, filled)
            if (ends := self._run_remotely(segment) if remote else self._run_here(segment)) is None:
                continue
            if run.checkpoint:
                place = {
                    "first_sweep": self.sweeps,
                    "sweeps": segment.sweeps,
                    "thin": thin,
                    "kept": run.keeping,
                }
                outcome = {"rows": filled, "state": ends[0], "words": ends[1]}
                run.checkpoint.append({"signature": self._signature(records, thin), **place, **outcome})
            (self.state, self.words), self.sweeps = ends, self.sweeps + segment.sweeps
            yield

    def _segment(self, rows: int, thin: int, records: Mapping[str, Array]) -> Segment:
        outputs = {2 + self.sweep.records.index(name): each for name, each in records.items()}
        switches = [np.array(int(bool(records.keys() - {FREE})))] * len(self.sweep.switches)
        return Segment(self.state, self.words, self.sweeps, rows, thin, self._tuning + switches, outputs)

    @property
    def _tuning(self) -> list[Array]:
        pairs = zip(self.moves, self.sweep.tuning, strict=True)
        return [move.tuning[name] for move, names in pairs for name in names]

    @functools.cached_property
    def _frames(self) -> list[Frame]:
        """Compiled only when needed, which it is not for a replay."""
        sweep = self.sweep
        program = Program(sweep.inputs, sweep.outputs, lanes=self.run.workers.lanes, shared=sweep.shared)
        require_scratch(program, self.count, len(self._shares))
        return [program.frame(share.stop - share.start) for share in self._shares]

    def _run_here(self, segment: Segment) -> Ends:
        pairs = zip(self._frames, self._shares, strict=True)
        tasks = [functools.partial(segment.of(share).run, frame) for frame, share in pairs]
        started, work = time.perf_counter(), segment.sweeps * self.work
        ends = join(self.run.workers.run(tasks, work))
        self._local_work = _SLICE_SECONDS * work / (time.perf_counter() - started)
        self._remote_work = max(self._remote_work, self._local_work)
        return ends

    def _run_remotely(self, segment: Segment) -> Ends | None:
        if (result := self._job.run(segment)) is None:
            return None
        self._remote_work = _REMOTE_SLICE_SECONDS * segment.sweeps * self.work / result[1]
        return result[0]

    @functools.cached_property
    def _job(self) -> Job:
        assert self.run.remote
        return Job(self.run.remote, self.sweep, self.count)

    def _signature(self, names: Iterable[str], thin: int) -> str:
        """Stands for all that decides the next sweeps, and what is recorded of them."""
        inputs = glance([self.state, self.words, *self._tuning])
        return f"{self._digest} {self.sweeps} {thin} {inputs} {list(names)}"

    @functools.cached_property
    def _digest(self) -> str:
        """Of the sweep's graph and, as that cannot see into the user's Python, of a trial sweep."""
        flat, attachments = flatten([*self.sweep.inputs, *self.sweep.outputs])
        calls_python = any(isinstance(each, Callback) for each in attachments.values())
        trial = self._run_here(self._segment(1, 1, {})) if calls_python else ()
        return f"{flat.digest[:16]} {glance(trial)}"
