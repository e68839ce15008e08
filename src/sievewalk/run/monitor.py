"""The only part of a run that looks at the clock: its progress bar and its time limit."""

import sys
import time
from collections.abc import Collection
from concurrent import futures
from typing import Any, TypeVar

Result = TypeVar("Result")
_SECONDS_BEFORE_BAR, _SECONDS_BETWEEN_LOOKS = 2.0, 0.1


class OutOfTimeError(BaseException):
    """The run has reached `max_time`. Like an interrupt, it must pass any `except Exception`."""


class Monitor:
    def __init__(self, progress: bool | None, max_time: float | None) -> None:
        self._started, self._max_time = time.monotonic(), max_time
        watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._delay = (
            0.0 if progress else _SECONDS_BEFORE_BAR if progress is None and watched else float("inf")
        )
        self._bar: Any = None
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

    def wait(
        self, tasks: Collection[futures.Future[Result]], patience: float = float("inf")
    ) -> list[futures.Future[Result]]:
        """Those that are done, as soon as any is or patience runs out. The time limit holds meanwhile."""
        deadline = time.monotonic() + patience
        while not (done := [each for each in tasks if each.done()]) and time.monotonic() < deadline:
            if not futures.wait(tasks, _SECONDS_BETWEEN_LOOKS, futures.FIRST_COMPLETED).done:
                self.tick()
        return done

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
