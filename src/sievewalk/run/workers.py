"""Shares chains out among threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from sievewalk.native import machine

Result = TypeVar("Result")
# Handing work to another thread costs about as much as this many multiplications.
_LEAST_SHARED_WORK = 1e6


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    def __init__(self, threads: int, chains: int, *, calls_python: bool) -> None:
        self.threads = 1 if calls_python else threads
        # Two registers' worth of lanes hides each instruction's latency. Python takes all chains in one batch.
        native = machine.host().vector_lanes
        wanted = chains if calls_python else min(chains, max(native, min(-(-chains // threads), 2 * native)))
        self.lanes = min(64, max(2, 1 << (wanted - 1).bit_length()))
        self._pool = ThreadPoolExecutor(max(1, self.threads - 1), "sievewalk")

    def shares(self, count: int) -> list[slice]:
        """Ranges of whole groups of lanes, at most one a thread."""
        size = self.lanes * -(-count // (self.lanes * self.threads))
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]

    def run(self, tasks: Sequence[Callable[[], Result]], work: float) -> list[Result]:
        if work < _LEAST_SHARED_WORK:
            return [task() for task in tasks]
        others = [self._pool.submit(task) for task in tasks[1:]]
        try:
            return [tasks[0](), *(each.result() for each in others)]
        finally:
            wait(others)

    def close(self) -> None:
        self._pool.shutdown()
