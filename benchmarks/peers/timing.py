"""How long a run lasts, and which of its draws are judged. The rules are the same for every contender."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

MOST_DRAWS, MOST_NUMBERS = 400_000, 10_000_000


class Run(NamedTuple):
    draws: np.ndarray  # (chain, draw, entry), the entries in the order of the supports
    share: float  # of the run's draws that these are
    seconds: float
    facts: dict[str, Any]


def cores() -> int:
    return len(os.sched_getaffinity(0))


def excerpt(arrays: list[np.ndarray], seconds: float, **facts: Any) -> Run:
    """The first draws of every chain, as many as ArviZ judges in a few seconds."""
    chains, length = arrays[0].shape[:2]
    entries = sum(each[0, 0].size for each in arrays)
    kept = min(length, min(MOST_DRAWS, MOST_NUMBERS // entries) // chains)
    draws = np.concatenate([each[:, :kept].reshape(chains, kept, -1) for each in arrays], axis=-1)
    return Run(draws, kept / length, seconds, facts | {"chains": chains, "length": length})


def duration(seconds: float, warmup: float) -> float:
    """A run that is mostly warm-up would say little about the sampler."""
    return max(seconds, 2 * warmup)


def lengthened(run: Callable[[int], Run], seconds: float) -> Run:
    """For samplers that must be told their length: repeat with more draws until a run lasts long enough."""
    length, latest = 64, run(64)
    warmup = latest.seconds
    while latest.seconds < (wanted := duration(seconds, warmup)):
        # Never trust a difference of two timings that is within their noise.
        drawing = max(latest.seconds - warmup, 0.05 * wanted)
        length = int(length * max(1.2, (1.1 * wanted - warmup) / drawing))
        latest = run(length)
        warmup = min(warmup, latest.seconds)
    return latest
