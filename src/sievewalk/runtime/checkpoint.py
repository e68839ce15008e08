"""Resumes a run by replaying it.

Given the seed, all tuning, planning and stopping follow from what native code returns. So a checkpoint holds
only that, and the modes. On resuming, the same Python runs again, with the journal standing in for native
code until it is used up. Each segment carries a signature of its inputs, so a replay that strays is noticed.
"""

import contextlib
import dataclasses
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import numpy as np

from sievewalk import forks
from sievewalk.errors import ConvergenceError, ModelError
from sievewalk.results import journal
from sievewalk.results.atomic import FilePath
from sievewalk.results.fit import Fit
from sievewalk.results.journal import Record
from sievewalk.runtime import fingerprint
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.target.summed import Summed, TruncationError, UnsuitedSumError
from sievewalk.target.survey import Survey

_SECONDS_BETWEEN_SYNCS = 1.0
_open: weakref.WeakSet[Checkpoint] = weakref.WeakSet()


class Checkpoint:
    """An open, locked journal. `header` is the stored one if there is anything to resume."""

    def __init__(self, path: FilePath, header: Record, *, any_seed: bool) -> None:
        self.path, self.header = path, header
        self._target = Path(path).expanduser().absolute()
        self._syncing: threading.Thread | None = None
        self._synced_at = time.monotonic()
        self._next: Record | None = None
        self._end, self._concluded = 0, False
        if self._target.exists() and not self._target.is_file():
            raise ModelError(f"The checkpoint {path} is a folder or a device. Give the name of a file.")
        with self._explaining_failure():
            self._stream = self._target.open("a+b")
        _open.add(self)
        try:
            with self._explaining_failure():
                self._lock()
                self._begin(any_seed=any_seed)
        except BaseException:
            self.close()
            raise

    def _lock(self) -> None:
        """The system drops the lock when the process dies, so none is ever stale."""
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ModelError(
                    f"The checkpoint {self.path} is in use by another run. Wait for it, or give another path."
                ) from None
            except OSError:
                pass  # some cluster file systems have no locks

    def _begin(self, *, any_seed: bool) -> None:
        """Start afresh only if there is nothing to lose, as when a run failed or was killed at its start."""
        stream, own = self._stream, b"".join(journal.encode(self.header, is_header=True))
        size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        # Less than a whole signature may be anyone's file.
        if not size or (len(journal.SIGNATURE) <= size <= len(own) and own.startswith(stream.read(size))):
            return self.append(self.header)
        stream.seek(0)
        stored = journal.read_header(stream, self.path)
        if stream.tell() == size:
            return self.append(self.header)
        wanted, self.header = self.header["identity"], stored
        for name, value in wanted.items():
            if stored["identity"].get(name) != value and not (name == "seed" and any_seed):
                raise self._refusal(name)
        return self._read_next()

    def _read_next(self) -> None:
        self._next, self._concluded = journal.read_record(self._stream), False
        while self._next is not None and journal.CONCLUSION in self._next:
            self._next, self._concluded = journal.read_record(self._stream), True
        self._end = self._stream.tell()

    def _refusal(self, difference: str) -> ModelError:
        remedy = "Repeat the call that wrote it, changing only draws or ess"
        if (origin := self.header["origin"]) != fingerprint.origin():
            remedy = f"It was written by {origin}, and this is {fingerprint.origin()}. Resume it there"
        elif difference == "seed":
            remedy = "A Generator gives another seed each time: leave out rng to go on with the stored one"
        return ModelError(
            f"The checkpoint {self.path} is of a run that differs in its {difference}. {remedy}, or give "
            "another path to start afresh. sw.load reads the draws that it holds."
        )

    def survey(self, search: Callable[[], Survey], evaluator: Evaluator) -> Survey:
        summed = evaluator.target.describe() if isinstance(evaluator.target, Summed) else None
        if (record := self._next) is None:
            found = search()
            heights = fingerprint.heights(evaluator, found.starts)
            self.append(dataclasses.asdict(found) | {"heights": heights, "summed": summed})
            return found
        if summed and record.get("summed") != summed:
            raise TruncationError  # the stored run went on to another window, or to none
        record.pop("summed", None)
        try:
            heights, found = record.pop("heights"), Survey.from_record(**record)
        except KeyError, TypeError:  # another release's survey
            raise self._refusal("search for modes") from None
        if not np.array_equal(heights, fingerprint.heights(evaluator, found.starts), equal_nan=True):
            raise self._refusal("kernel or data")
        self._read_next()
        return found

    def replay(self, signature: Callable[[], str], sweeps: int) -> Iterator[Record]:
        """The stored segments within so many sweeps.

        One that reaches beyond them is of a longer run. The rest is then drawn again, and not stored.
        """
        while sweeps and (record := self._next) is not None:
            if "signature" not in record:  # a new search
                raise UnsuitedSumError
            if record["signature"] != signature():
                raise self._refusal("steps or arithmetic")
            if record["sweeps"] > sweeps:
                return
            sweeps -= record["sweeps"]
            self._read_next()
            yield record

    def append(self, record: Record) -> None:
        if self._next is not None:
            return
        descriptor = self._stream.fileno()
        with self._explaining_failure():
            if os.fstat(descriptor).st_size != self._end:
                os.ftruncate(descriptor, self._end)  # a torn record
            try:
                for piece in journal.encode(record, is_header=not self._end):
                    while piece:
                        piece = piece[os.write(descriptor, piece) :]
            except BaseException:
                os.ftruncate(descriptor, self._end)
                raise
            self._end, self._concluded = os.fstat(descriptor).st_size, journal.CONCLUSION in record
        if time.monotonic() - self._synced_at > _SECONDS_BETWEEN_SYNCS:
            self._sync()

    def conclude(self, fit: Fit) -> None:
        """Store what `load` could not tell from the draws."""
        if not self._concluded:
            self.append(journal.conclusion(fit))
            self._sync()

    def _sync(self) -> None:
        """What is written already outlives the process. This is for a power cut, so nothing waits for it."""

        def flush() -> None:
            with contextlib.suppress(OSError), self._target.open("rb+") as stream:
                os.fsync(stream.fileno())

        if self._syncing is None or not self._syncing.is_alive():
            self._syncing, self._synced_at = threading.Thread(target=flush, daemon=True), time.monotonic()
            self._syncing.start()

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ModelError(
                f"Cannot write the checkpoint {self.path}: {error.strerror or error}. Check that its folder "
                "exists, is writable and has room. The same call then goes on from what was last written."
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with contextlib.closing(self), contextlib.suppress(ModelError):
            if isinstance(error, ConvergenceError) and error.fit is not None:
                self.conclude(error.fit)

    def close(self) -> None:
        _open.discard(self)
        self._stream.close()


@forks.in_child
def _leave_locks_to_parent() -> None:
    """A forked worker that outlived a killed run would keep it from resuming."""
    for checkpoint in list(_open):
        checkpoint._stream.raw.close()
