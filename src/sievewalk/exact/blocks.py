"""Fill an output in fixed blocks, each from its own streams, so that threads cannot change the draws."""

import hashlib
import operator
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np

from sievewalk.errors import EnvelopeError, ModelError
from sievewalk.graph import Array
from sievewalk.graph.random import Seed, seed_sequence

# Below this rate of acceptance a run is given up.
HOPELESS = 1e-6


class Streams(NamedTuple):
    """Hands out starting states for SFC64. A hash does this in a twentieth of `SeedSequence`'s time."""

    key: bytes
    stop: threading.Event | None = None  # set when another thread has failed

    def child(self, number: int) -> Streams:
        return Streams(b"%b/%d" % (self.key, number), self.stop)

    def words(self, count: int) -> Array:
        """Four words of state for each of `count` streams."""
        return np.frombuffer(hashlib.shake_128(self.key).digest(32 * count), "<i8")

    def generator(self) -> np.random.Generator:
        seed = int.from_bytes(hashlib.shake_128(self.key + b" generator").digest(16))
        return np.random.Generator(np.random.SFC64(seed))


def streams_of(rng: Seed) -> Streams:
    if rng is None:
        return Streams(os.urandom(16))
    if type(rng) is int and rng >= 0:
        return Streams(b"%d" % rng)
    if isinstance(rng, np.random.Generator):
        return Streams(rng.random(3).tobytes())
    try:
        seed = seed_sequence(rng)
    except TypeError, ValueError:
        raise ModelError(
            f"rng must be an integer from 0 up, a SeedSequence, a Generator or None, not {rng!r}."
        ) from None
    if isinstance(seed.entropy, int | np.integer) and not seed.spawn_key:
        return Streams(b"%d" % seed.entropy)
    return Streams(seed.generate_state(4).tobytes())


class Source(Protocol):
    block: int  # the draws in one block
    parallel: bool

    def fill(self, out: Array, streams: Streams) -> int:
        """Fill the rows with draws, and return the number of candidates that this took."""


class Candidates:
    """A source that makes candidates in batches, and keeps those that were accepted."""

    block, parallel = 2**15, True
    largest_batch, smallest_batch = 2**14, 64
    patience = 2**25  # candidates, after which the rate of acceptance is judged

    def batch(self, count: int, streams: Streams) -> tuple[Array, Array]:
        """At least `count` candidates, and whether each was accepted."""
        raise NotImplementedError

    def advice(self) -> str:
        return "Use sw.sample."

    def fill(self, out: Array, streams: Streams) -> int:
        filled = tried = batches = 0
        while filled < len(out) and not (streams.stop and streams.stop.is_set()):
            if tried >= self.patience and filled <= HOPELESS * tried:
                raise EnvelopeError(f"Only {filled} of {tried:,} candidates were accepted. {self.advice()}")
            expected = 1.1 * (len(out) - filled) * (tried + 1) / (filled + 1)
            count = int(min(expected + self.smallest_batch, self.largest_batch))
            points, accepted = self.batch(count, streams.child(batches))
            kept = np.flatnonzero(accepted)[: len(out) - filled]
            out[filled : filled + len(kept)] = points.take(kept, axis=0).reshape(len(kept), *out.shape[1:])
            filled, batches = filled + len(kept), batches + 1
            tried += int(kept[-1]) + 1 if filled == len(out) else len(accepted)
        return tried


def checked_count(number: int, name: str, least: int) -> int:
    try:
        if operator.index(number) >= least:
            return operator.index(number)
    except TypeError:
        pass
    raise ModelError(f"{name} must be an integer of at least {least}, not {number!r}.")


def fill(source: Source, out: Array, rng: Seed, threads: int | None) -> int:
    """Fill the rows of `out` with draws, and return the number of candidates that this took."""
    streams = streams_of(rng)
    if threads is not None:
        checked_count(threads, "threads", 1)
    if len(out) <= source.block:
        return source.fill(out, streams.child(0)) if len(out) else 0
    stop = threading.Event()
    streams, numbers = Streams(streams.key, stop), range(-(-len(out) // source.block))

    def fill_block(number: int) -> int:
        return source.fill(out[number * source.block : (number + 1) * source.block], streams.child(number))

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(threads or cores, len(numbers)) if source.parallel else 1
    if workers == 1:
        return sum(map(fill_block, numbers))
    with ThreadPoolExecutor(workers) as pool:
        try:
            return sum(pool.map(fill_block, numbers))
        finally:
            stop.set()
