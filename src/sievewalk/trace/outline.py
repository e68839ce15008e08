"""The guards of a density that cannot be traced to its end."""

import heapq
from collections.abc import Callable

import numpy as np

from sievewalk.graph import Node, constant, ops
from sievewalk.trace.paths import follow
from sievewalk.trace.session import MOST_PATHS, Path, Session, UntraceableError

_UNKNOWN = constant(0.0)
_MOST_OPEN_PATHS = 8  # that pass every guard: each may be long, and more of them seldom tell more


def outline(run: Callable[[], list[Node]], session: Session, where: str, *, is_density: bool) -> list[Node]:
    """As `explore`, but with 0 for whatever lies behind an obstacle or a branch that there was no time for.

    Guards come early in a function, so the earliest branches are tried first.
    """
    ends: dict[tuple[bool, ...], Node] = {}
    tests: dict[tuple[bool, ...], Node] = {}
    pending: list[tuple[int, tuple[bool, ...]]] = [(0, ())]
    open_paths = 0
    while pending and open_paths < _MOST_OPEN_PATHS and len(ends) < MOST_PATHS:
        path, session.failure = Path(session, list(heapq.heappop(pending)[1])), None
        try:
            outcome = follow(run, path, where, is_density=is_density)
            end = constant(-np.inf) if outcome.excluded.is_filled_with(True) else _UNKNOWN
        except UntraceableError:
            end = _UNKNOWN
        ways = tuple(path.decided.values())
        ends[ways], open_paths = end, open_paths + (end is _UNKNOWN)
        for depth, condition in enumerate(path.decided):
            if ways[:depth] not in tests:
                tests[ways[:depth]] = condition
                heapq.heappush(pending, (depth, (*ways[:depth], False)))
    for ways in sorted(tests, key=len, reverse=True):
        ends[ways] = ops.where(tests[ways], *(ends.get((*ways, way), _UNKNOWN) for way in (True, False)))
    return [ends[()]]
