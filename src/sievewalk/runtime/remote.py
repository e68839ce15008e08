"""Runs segments through an executor, which may be threads, processes or a cluster.

An executor does not say which worker will take a task. So a task only names its graph and data, and a worker
that lacks any answers with their names. They then come with the next attempt, and the worker keeps them.
"""

import collections
import dataclasses
import pickle
import time
import uuid
import warnings
import weakref
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from sievewalk import forks
from sievewalk.graph import Array, Node, constant
from sievewalk.graph.flat import Flat, flatten
from sievewalk.graph.loops import Callback
from sievewalk.graph.node import without_repeats
from sievewalk.native.program import Program
from sievewalk.pickling import pickled
from sievewalk.runtime.fingerprint import release
from sievewalk.runtime.monitor import Monitor
from sievewalk.runtime.segment import Ends, Segment, join
from sievewalk.runtime.sweep import Sweep

_LANES, _MOST_TASKS = 8, 64
_CACHED_PROGRAMS = 8
_MOST_FAILURES = 3  # in a row
# A cluster with no workers left says nothing, so a segment that is this late counts as failed.
PATIENCE_SECONDS, _PATIENCE_FACTOR = 60.0, 20

# A worker's data last as long as a cached program uses them. The sender's are listed too, for its own threads.
_held: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_programs: collections.OrderedDict[str, Program] = collections.OrderedDict()
_lock = forks.new_lock()


@dataclass
class _Reply:
    missing: list[str] = dataclasses.field(default_factory=list)
    error: Exception | None = None  # the user's own
    ends: Ends | None = None
    records: dict[int, Array] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0
    was_ready: bool = False  # whether the worker already had the program


class _Task:
    """A callable with no arguments, so that Dask does not look inside it."""

    def __init__(self, job: Job, segment: Segment, enclosed: set[str]) -> None:
        self.name, self.keys, self.lanes, self.release = job.name, job.keys, job.lanes, release()
        empty = {number: each[:, :0] for number, each in segment.records.items()}
        self.segment = dataclasses.replace(segment, records=empty)
        self.parcels = {key: job.parcel(key) for key in enclosed}
        self.token = uuid.uuid4().hex  # or Dask would answer a second attempt with the first one's reply

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self) -> _Reply:
        if release() != self.release:
            raise RuntimeError(f"A worker has {release()}, not {self.release}")
        with _lock:
            was_ready = self.name in _programs
            program = _programs.get(self.name) or self._compile()
            if not isinstance(program, Program):
                return _Reply(missing=program)
            _programs[self.name] = program
            _programs.move_to_end(self.name)
            if len(_programs) > _CACHED_PROGRAMS:
                _programs.popitem(last=False)
        started, rows = time.perf_counter(), self.segment.rows
        records = {
            number: np.empty((len(each), rows, *each.shape[2:]), each.dtype)
            for number, each in self.segment.records.items()
        }
        frame = program.frame(len(self.segment.state))
        try:
            ends = dataclasses.replace(self.segment, records=records).run(frame)
        except Exception as error:
            return _Reply(error=pickle.loads(pickle.dumps(error)))  # one that cannot travel fails here
        return _Reply(ends=ends, records=records, seconds=time.perf_counter() - started, was_ready=was_ready)

    def _compile(self) -> Program | list[str]:
        """Or else list what is missing."""
        found: dict[str, Any] = {key: _held.get(key) for key in [self.name, *self.keys.values()]}
        if missing := [key for key, each in found.items() if each is None and key not in self.parcels]:
            return missing
        for key in [key for key, each in found.items() if each is None]:
            found[key] = _held[key] = _opened(self.parcels[key])
        nodes = found[self.name].rebuild({name: found[key] for name, key in self.keys.items()})
        count = 3 + len(self.segment.tuning)
        return Program(nodes[:count], nodes[count:], lanes=self.lanes, shared=nodes[2:count])


def _opened(parcel: Any) -> Flat | Callback | Node:
    if isinstance(parcel, tuple):
        return constant(np.broadcast_to(*parcel))
    opened: Flat | Callback = pickle.loads(parcel)
    return opened


class Remote:
    """One run's use of an executor. Whatever fails there is drawn here instead, with the same result."""

    def __init__(self, executor: Executor, monitor: Monitor, tasks: int | None) -> None:
        self.executor, self.monitor, self.tasks = executor, monitor, tasks
        self.callbacks: dict[Callback, str] = {}
        self._failures = 0

    @property
    def usable(self) -> bool:
        return self._failures < _MOST_FAILURES

    def note_success(self) -> None:
        self._failures = 0

    def note_failure(self, error: BaseException) -> None:
        self._failures += 1
        if self._failures == 1:
            warnings.warn(
                f"The executor failed ({type(error).__name__}: {error}). The run goes on with the same draws, "
                f"and stays in this process after {_MOST_FAILURES} failures in a row.",
                RuntimeWarning,
                stacklevel=2,
            )


class Job:
    """One sweep, as workers know it."""

    def __init__(self, remote: Remote, sweep: Sweep, chains: int) -> None:
        self.remote = remote
        flat, attachments = flatten([*sweep.inputs, *sweep.outputs])
        self.keys = {
            name: remote.callbacks.setdefault(each, uuid.uuid4().hex) if isinstance(each, Callback) else name
            for name, each in attachments.items()
        }
        calls_python = any(isinstance(each, Callback) for each in attachments.values())
        tasks = remote.tasks or min(_MOST_TASKS, chains if calls_python else -(-chains // _LANES))
        size = -(-chains // tasks)
        self.lanes = min(_LANES, max(2, 1 << (size - 1).bit_length()))
        self._shares = [slice(start, start + size) for start in range(0, chains, size)]
        self.name = " ".join([flat.digest, str(self.lanes), *self.keys.values()])
        self._contents = {self.name: flat} | {self.keys[name]: each for name, each in attachments.items()}
        with _lock:
            self._contents = {key: _held.setdefault(key, each) for key, each in self._contents.items()}
        self._seconds_a_sweep = 0.0
        self._owed: set[str] = set()  # what a worker asked for, if the answer went to another

    def parcel(self, key: str) -> Any:
        content = self._contents[key]
        if isinstance(content, Node):
            return without_repeats(content.value), content.shape
        return pickled(content) if isinstance(content, Callback) else pickle.dumps(content)

    def run(self, segment: Segment) -> tuple[Ends, float] | None:
        """The chains' ends and the longest that any share took, or None if the executor failed."""
        parts = [segment.of(share) for share in self._shares]
        try:
            replies = self._replies(parts)
        except Exception as error:
            self.remote.note_failure(error)
            return None
        for part, reply in zip(parts, replies, strict=True):
            if reply.error:
                reply.error.add_note(
                    "This was raised on a worker. Sample without executor for its traceback."
                )
                raise reply.error
            for number, rows in reply.records.items():
                part.records[number][...] = rows
        self.remote.note_success()
        self._seconds_a_sweep = sum(reply.seconds for reply in replies) / segment.sweeps
        return join([reply.ends for reply in replies if reply.ends]), max(each.seconds for each in replies)

    def _replies(self, parts: list[Segment]) -> list[_Reply]:
        replies: dict[int, _Reply] = {}
        running: dict[Future[_Reply], int] = {}
        enclosed, asked, self._owed = [set(self._owed) for _ in parts], set[int](), set()
        waiting = list(range(len(parts)))
        patience = PATIENCE_SECONDS + _PATIENCE_FACTOR * self._seconds_a_sweep * parts[0].sweeps
        try:
            while len(replies) < len(parts):
                while waiting:
                    number = waiting.pop(0)
                    task = _Task(self, parts[number], enclosed[number])
                    running[self.remote.executor.submit(task)] = number
                if not (done := self.remote.monitor.wait(running, patience)):
                    raise TimeoutError(f"no answer in {patience:.0f} s")
                for future in done:
                    number, reply = running.pop(future), future.result()
                    if reply.missing:
                        enclosed[number].update(reply.missing)
                        waiting.append(number)
                        asked.add(number)
                    else:
                        if number in asked and reply.was_ready and len(parts) > 1:
                            self._owed |= enclosed[number]
                        replies[number] = reply
        finally:
            for future in running:
                future.cancel()
        return [replies[number] for number in range(len(parts))]
