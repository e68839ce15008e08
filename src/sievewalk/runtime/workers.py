"""Shares chains out among threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from sievewalk.native import machine
from sievewalk.runtime.monitor import Monitor

# Handing work to another thread costs about as much as this many multiplications.
_LEAST_SHARED_WORK = 1e6
# Beyond this the calling thread only waits, since native code cannot answer Ctrl-C.
_MOST_UNWATCHED_WORK = 2e8


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    def __init__(self, threads: int, chains: int, monitor: Monitor, *, calls_python: bool) -> None:
        self._monitor, self._calls_python, self._interrupted = monitor, calls_python, False
        self.threads = 1 if calls_python else threads
        # Two registers' worth of lanes hides each instruction's latency. Python takes all chains in one batch.
        native = machine.host().vector_lanes
        wanted = chains if calls_python else min(chains, max(native, min(-(-chains // threads), 2 * native)))
        self.lanes = min(64, max(2, 1 << (wanted - 1).bit_length()))
        self._pool = ThreadPoolExecutor(self.threads, "sievewalk")

    def shares(self, count: int) -> list[slice]:
        """Ranges of whole groups of lanes, at most one a thread."""
        size = self.lanes * -(-count // (self.lanes * self.threads))
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]

    def is_worth_sharing(self, work: float) -> bool:
        return work >= _LEAST_SHARED_WORK

    def run[Result](self, tasks: Sequence[Callable[[], Result]], work: float) -> list[Result]:
        if self._calls_python:
            return [self._monitor.within_limit(task) for task in tasks]
        if not self.is_worth_sharing(work) or (len(tasks) == 1 and work < _MOST_UNWATCHED_WORK):
            return [task() for task in tasks]
        own = int(work < _MOST_UNWATCHED_WORK)
        self._interrupted = True
        others = [self._pool.submit(task) for task in tasks[own:]]
        results = [task() for task in tasks[:own]]
        results += [self._monitor.wait([each])[0].result() for each in others]
        self._interrupted = False
        return results

    def close(self) -> None:
        """An abandoned task ends by itself, and holds on to its memory until then."""
        self._pool.shutdown(wait=not self._interrupted, cancel_futures=True)
