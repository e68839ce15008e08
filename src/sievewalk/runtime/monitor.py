"""The only part of a run that looks at the clock: its progress bar and its time limit."""

import contextvars
import ctypes
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection
from concurrent import futures
from typing import Any

from sievewalk.callback import OutOfTimeError, overdue_threads

__all__ = ["Monitor", "OutOfTimeError"]

_SECONDS_BEFORE_BAR, _SECONDS_BETWEEN_LOOKS = 2.0, 0.1
# Past the limit, sweeps that are under way get this long to end, and so to be kept.
GRACE_SECONDS = 1.0


class Monitor:
    def __init__(self, progress: bool | None, max_time: float | None) -> None:
        self._started, self._max_time, self._limit = time.monotonic(), max_time, max_time
        watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._delay = (
            0.0 if progress else _SECONDS_BEFORE_BAR if progress is None and watched else float("inf")
        )
        self._bar: Any = None
        self._watchdog: _Alarm | _Deputy | None = None
        self.begin("Starting")

    def begin(self, phase: str, total: float | None = None, done: float = 0) -> None:
        """Start a phase that will take `total` sweeps, if that is known."""
        self._phase, self._total, self._done = phase, total, done
        if self._bar is not None:
            self._bar.remove_task(self._bar.task_ids[0])
            self._bar.add_task(phase, total=total, completed=done)

    def tick(self, sweeps: int = 0) -> None:
        self._done += sweeps
        elapsed = time.monotonic() - self._started
        if self._max_time is not None and elapsed > self._max_time:
            raise OutOfTimeError
        if self._bar is None and elapsed >= self._delay:
            from rich.console import Console
            from rich.progress import Progress

            self._bar = Progress(console=Console(stderr=True), redirect_stdout=False)
            self._bar.add_task(self._phase, total=self._total)
            self._bar.start()
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=self._done)

    def restart_clock(self) -> None:
        """Replaying a checkpoint does not count towards `max_time`, or a run in short turns would stall."""
        self._started = time.monotonic()

    def lift_limit(self) -> None:
        """The last checks of finished draws are brief, and must not cost the user those draws."""
        self._max_time = None

    def restore_limit(self) -> None:
        self._max_time = self._limit

    def wait[Result](
        self, tasks: Collection[futures.Future[Result]], patience: float = float("inf")
    ) -> list[futures.Future[Result]]:
        """Those that are done, as soon as any is or patience runs out. The time limit holds meanwhile."""
        deadline = time.monotonic() + patience
        while not (done := [each for each in tasks if each.done()]) and time.monotonic() < deadline:
            if not futures.wait(tasks, _SECONDS_BETWEEN_LOOKS, futures.FIRST_COMPLETED).done:
                self.tick()
        return done

    def within_limit[Result](self, task: Callable[[], Result]) -> Result:
        """Run a task that calls the user's Python, and break into it if it outstays the time limit."""
        if (limit := self._max_time) is None:
            return task()
        if self._watchdog is None:
            takes_signals = threading.current_thread() is threading.main_thread() and os.name == "posix"
            kind = _Alarm if takes_signals else _Deputy
            self._watchdog = kind(lambda: time.monotonic() - self._started > limit + GRACE_SECONDS)
        return self._watchdog.run(task)

    def close(self) -> None:
        if self._watchdog is not None:
            self._watchdog.close()
        if self._bar is not None:
            self._bar.stop()


class _Alarm:
    """A signal wakes the main thread even from a sleep, so the task can stay there.

    SIGURG is ignored by default and seldom used, while a kernel may well set SIGALRM for its own solver.
    """

    def __init__(self, is_overdue: Callable[[], bool]) -> None:
        self._is_overdue, self._ident = is_overdue, threading.get_ident()
        self._running, self._closed = False, threading.Event()
        self._usual = signal.signal(signal.SIGURG, self._ring) or signal.SIG_DFL
        self._thread = threading.Thread(target=self._watch, name="sievewalk alarm", daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_LOOKS):  # again and again, as the kernel may catch it
            if self._running and self._is_overdue():
                signal.pthread_kill(self._ident, signal.SIGURG)

    def _ring(self, number: int, frame: Any) -> None:
        if self._running and self._is_overdue():
            overdue_threads.add(self._ident)
            raise OutOfTimeError
        if callable(self._usual):
            self._usual(number, frame)

    def run[Result](self, task: Callable[[], Result]) -> Result:
        try:
            self._running = True
            return task()
        finally:
            self._running = False
            if self._ident in overdue_threads:  # whatever the task made of the interruption is void
                raise OutOfTimeError

    def close(self) -> None:
        self._running = False
        overdue_threads.discard(self._ident)
        self._closed.set()
        self._thread.join()
        signal.signal(signal.SIGURG, self._usual)


class _Deputy:
    """Nothing wakes any other thread, so tasks go to one that can be left behind. It must not delay exit."""

    def __init__(self, is_overdue: Callable[[], bool]) -> None:
        self._is_overdue = is_overdue
        self._tasks: queue.SimpleQueue[tuple[Callable[[], Any], futures.Future[Any]] | None] = (
            queue.SimpleQueue()
        )
        self._latest: futures.Future[Any] | None = None
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._serve,), name="sievewalk kernel", daemon=True
        )
        self._thread.start()

    def _serve(self) -> None:
        try:
            for task, outcome in iter(self._tasks.get, None):
                try:
                    outcome.set_result(task())
                except BaseException as error:
                    outcome.set_exception(error)
        except BaseException:  # an interruption that came as the task ended
            pass

    def run[Result](self, task: Callable[[], Result]) -> Result:
        outcome: futures.Future[Result] = futures.Future()
        self._latest = outcome
        self._tasks.put((task, outcome))
        while not futures.wait([outcome], _SECONDS_BETWEEN_LOOKS).done:
            if self._is_overdue():
                raise OutOfTimeError
        return outcome.result()

    def close(self) -> None:
        self._tasks.put(None)
        if self._latest is None or self._latest.done():
            self._thread.join()
        else:
            threading.Thread(
                target=self._end, args=(self._latest,), name="sievewalk alarm", daemon=True
            ).start()

    def _end(self, outcome: futures.Future[Any]) -> None:
        """The exception is raised when the thread next runs Python: at once, or when it wakes."""
        ident = self._thread.ident or 0
        overdue_threads.add(ident)
        while not outcome.done() and self._thread.is_alive():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(ident), ctypes.py_object(OutOfTimeError)
            )
            self._thread.join(_SECONDS_BETWEEN_LOOKS)
        overdue_threads.discard(ident)
