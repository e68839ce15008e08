"""Calls a kernel that could not be compiled: in this process, or on all cores once it has proved slow."""

import contextlib
import pickle
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from typing import Any

import numpy as np

from sievewalk import forks
from sievewalk.checks import as_number
from sievewalk.float_errors import watch
from sievewalk.graph import Array
from sievewalk.pickling import pickled

# Handing a batch to other processes takes about a millisecond, and starting them about a second.
SLOW_BATCH_SECONDS = 0.004
PATIENCE_SECONDS = 0.5
_SECONDS_AWAY = 0.1  # the longest wait for them in one go, as a waiting thread cannot be broken into
_callers: weakref.WeakSet[Caller] = weakref.WeakSet()
_in_worker: Caller | None = None
# A kernel may catch the exception that breaks into it, so these threads are also refused further calls.
overdue_threads: set[int] = set()
forks.in_child(overdue_threads.clear)


class OutOfTimeError(BaseException):
    """The run has reached `max_time`. Like an interrupt, it must pass any `except Exception`."""


class Caller:
    """The user's function on batches of points, with one array for each parameter."""

    def __init__(
        self, function: Callable[..., Any], names: Sequence[str], *, may_spread: bool = False
    ) -> None:
        self.function, self.names, self.may_spread = function, list(names), may_spread
        self.notice: str | None = None  # printed once, when a sampler begins to call
        self._lock = threading.RLock()  # the user's code may not be safe for threads
        self.is_forgiving = False
        self._seconds, self._batches = 0.0, 0
        self._workers: _Workers | None = None
        _callers.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Caller, (self.function, self.names)

    @property
    def is_spread(self) -> bool:
        return self._workers is not None and self._workers.is_ready()

    def at(self, *point: Array) -> float:
        """The value at one point. The function gets copies, since it may write to its arguments."""
        if overdue_threads and threading.get_ident() in overdue_threads:
            raise OutOfTimeError
        with self._lock, np.errstate(all="ignore"):
            return as_number(
                self.function(**{name: each.copy() for name, each in zip(self.names, point, strict=True)})
            )

    def here(self, *batches: Array) -> Array:
        values = np.full(len(batches[0]), np.nan)
        for row, point in enumerate(zip(*batches, strict=True)):
            try:
                values[row] = self.at(*point)
            except Exception:
                if not self.is_forgiving:
                    raise
        for row in np.flatnonzero(values == np.inf).tolist():  # if rounding made it, the density is unknown
            if self.left_range(*(batch[row] for batch in batches)):
                values[row] = np.nan
        return values

    @contextlib.contextmanager
    def forgiving(self) -> Iterator[None]:
        """While the points are our own wild guesses, an exception of the user's only means that one is no good."""
        self.is_forgiving = True
        try:
            yield
        finally:
            self.is_forgiving = False

    def left_range(self, *point: Array) -> bool:
        """Whether the function overflows or underflows on its way to the value."""
        with self._lock:
            return watch(self.function, dict(zip(self.names, point, strict=True))).left_range

    def __call__(self, *batches: Array) -> list[Array]:
        if len(batches[0]) > 1 and self._workers is not None and self._workers.is_ready():
            values = self._workers.evaluate(batches)
            if values is not None:
                return [values]
        with self._lock:
            if self.notice and (self._batches or len(batches[0]) > 1):
                print(self.notice, file=sys.stderr)
                self.notice = None
            started = time.perf_counter()
            values = self.here(*batches)
            self._seconds += time.perf_counter() - started
            self._batches += 1
            slow = self._seconds > max(PATIENCE_SECONDS, SLOW_BATCH_SECONDS * self._batches)
            if self.may_spread and slow and len(values) > 1 and np.isfinite(values).any():
                self.may_spread = False  # one attempt
                trial = [batch[np.isfinite(values)][:2] for batch in batches]
                self._workers = _Workers(self, trial, values[np.isfinite(values)][:2])
        return [values]


@forks.in_child
def _disown_threads_and_processes() -> None:
    for caller in _callers:
        caller._lock, caller._workers = threading.RLock(), None


class _Workers:
    """Processes that each get the function and its data once. They are used only after passing a trial.

    Whatever goes wrong there, the batch is done again in this process, which gives the user's own exception.
    """

    def __init__(self, caller: Caller, trial: Sequence[Array], expected: Array) -> None:
        from multiprocessing.util import Finalize

        import loky

        self._count, self._expected = loky.cpu_count(), expected
        self._trials: list[Any] = []
        self._is_ready = False
        if self._count == 1:
            return
        with contextlib.suppress(Exception):  # it cannot be pickled
            self._pool = loky.ProcessPoolExecutor(
                self._count, initializer=_receive, initargs=(pickled(caller),)
            )
            # Unlike `atexit`, this runs before a child of `multiprocessing` waits for its own children to end.
            self._stop = Finalize(self, self._pool.shutdown, (False, True), exitpriority=20)
            # Ctrl-C cannot reach another thread. Halfway through starting, it would leave a process that never ends.
            threading.Thread(target=self._start, args=(trial,)).start()

    def _start(self, trial: Sequence[Array]) -> None:
        with contextlib.suppress(Exception):  # this process may not have children
            self._trials = [self._pool.submit(_evaluate, *trial) for _ in range(self._count)]

    def is_ready(self) -> bool:
        trials = self._trials
        if trials and all(each.done() for each in trials):
            self._trials = []
            self._is_ready = all(
                not each.exception() and np.array_equal(each.result(), self._expected) for each in trials
            )
            if not self._is_ready:
                self._stop()
        return self._is_ready

    def evaluate(self, batches: Sequence[Array]) -> Array | None:
        shares = np.array_split(np.arange(len(batches[0])), min(self._count, len(batches[0])))
        try:
            futures = [self._pool.submit(_evaluate, *(batch[share] for batch in batches)) for share in shares]
            while wait(futures, _SECONDS_AWAY).not_done:
                pass
            results = [future.result() for future in futures]
        except BaseException as error:
            self._is_ready = False
            self._stop()
            if not isinstance(error, Exception):
                raise
            return None
        return None if any(each is None for each in results) else np.concatenate(results)


def _receive(parcel: bytes) -> None:
    global _in_worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    with contextlib.suppress(Exception):  # the trial then fails
        _in_worker = pickle.loads(parcel)


def _evaluate(*batches: Array) -> Array | None:
    with contextlib.suppress(Exception):
        return None if _in_worker is None else _in_worker.here(*batches)
    return None
