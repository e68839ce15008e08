"""One chain's random stream, as graph operations, and the variates that every sampler needs.

The generator is Chris Doty-Humphrey's SFC64 (from PractRand), bit for bit as `numpy.random.SFC64`.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sievewalk.graph import arrays, loops, ops
from sievewalk.graph.node import Array, Node, Operand, Shape

type Words = tuple[Node, ...]
type Seed = int | np.random.SeedSequence | np.random.Generator | None
_MOST_UNROLLED = 4
_BITS_OF_ONE = 0x3FF << 52


def seed_sequence(rng: Seed) -> np.random.SeedSequence:
    """A fresh copy of the seed that `rng` stands for (Scientific Python SPEC 7). A Generator advances."""
    if isinstance(rng, np.random.SeedSequence):
        return np.random.SeedSequence(rng.entropy, spawn_key=rng.spawn_key, pool_size=rng.pool_size)
    if rng is None or isinstance(rng, int | np.integer):
        return np.random.SeedSequence(rng)
    return np.random.SeedSequence(int.from_bytes(np.random.default_rng(rng).bytes(16)))


def initial_words(seeds: Sequence[np.random.SeedSequence]) -> Array:
    """The four words of state for each seed's stream, one row a seed."""
    return np.array([np.random.SFC64(seed).state["state"]["state"] for seed in seeds]).view(np.int64)


def _advance(words: Words) -> tuple[Words, Node]:
    a, b, c, counter = words
    output = a + b + counter
    return (b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + output, counter + 1), output


def unit_interval(bits: Node) -> Node:
    """The top 52 bits as a uniform number strictly between 0 and 1."""
    return ops.bits_float((bits >> 12) | _BITS_OF_ONE) - (1 - 2.0**-53)


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """Horner's rule, with the constant term first."""
    result = ops.cast(coefficients[-1], float)
    for coefficient in coefficients[-2::-1]:
        result = ops.fma(result, x, coefficient)
    return result


def _point_on_circle(uniform: Node) -> tuple[Node, Node]:
    """Cosine and sine of a uniform angle: Taylor's series for a quarter of it, then doubled twice."""
    angle = (uniform - 0.5) * (math.pi / 2)
    sine = angle * polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k + 1) for k in range(8)])
    cosine = polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k) for k in range(9)])
    for _ in range(2):
        cosine, sine = (cosine - sine) * (cosine + sine), (sine + sine) * cosine
    return cosine, sine


class Stream:
    """Hands out variates in order, while a sampler is being recorded. `words` is its state after them."""

    def __init__(self, words: Sequence[Node]) -> None:
        self.words: Words = tuple(words)

    def bits(self, shape: Shape = ()) -> Node:
        count = math.prod(shape)
        if count > _MOST_UNROLLED:
            self.words, drawn = loops.scan(lambda counter, words: _advance(words), self.words, count)
            return arrays.reshape(drawn, shape)
        outputs = []
        for _ in range(count):
            self.words, output = _advance(self.words)
            outputs.append(output)
        return arrays.reshape(ops.cast(arrays.flatten(outputs), int), shape)

    def uniform(self, shape: Shape = ()) -> Node:
        return unit_interval(self.bits(shape))

    def exponential(self, shape: Shape = ()) -> Node:
        return -ops.log(self.uniform(shape))

    def normal(self, shape: Shape = ()) -> Node:
        """Box and Muller (1958), "A note on the generation of random normal deviates": it never rejects."""
        count = math.prod(shape)
        pairs = ((count + 1) // 2,)
        radius = ops.sqrt(2 * self.exponential(pairs))
        cosine, sine = _point_on_circle(self.uniform(pairs))
        return arrays.reshape(arrays.flatten([radius * cosine, radius * sine])[:count], shape)

    def scan[Output, State](
        self, step: Callable[[Node, State], tuple[State, Output]], state: State, length: int
    ) -> tuple[State, Output]:
        """`loops.scan` for a step that draws from this stream."""

        def threaded(counter: Node, old: tuple[Words, State]) -> tuple[tuple[Words, State], Output]:
            self.words = old[0]
            new, output = step(counter, old[1])
            return (self.words, new), output

        (self.words, state), outputs = loops.scan(threaded, (self.words, state), length)
        return state, outputs

    def repeat[State](self, step: Callable[[Node, State], State], state: State, times: Operand) -> State:
        """`loops.repeat` for a step that draws from this stream."""
        self.words, state = loops.repeat(self._threaded(step), (self.words, state), times)
        return state

    def repeat_while[State](
        self,
        proceed: Callable[[State], Node],
        step: Callable[[Node, State], State],
        state: State,
        limit: Operand,
    ) -> State:
        """`loops.repeat_while` for a step that draws. A chain that has stopped draws nothing."""
        both = (self.words, state)
        self.words, state = loops.repeat_while(lambda old: proceed(old[1]), self._threaded(step), both, limit)
        return state

    def _threaded[State](
        self, step: Callable[[Node, State], State]
    ) -> Callable[[Node, tuple[Words, State]], tuple[Words, State]]:
        def threaded(counter: Node, old: tuple[Words, State]) -> tuple[Words, State]:
            self.words = old[0]
            new = step(counter, old[1])
            return self.words, new

        return threaded
