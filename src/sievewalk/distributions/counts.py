"""Exact variates on the integers, as whole floats so that a failed draw can be NaN."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sievewalk.distributions.terms import always, floats
from sievewalk.distributions.variates import entrywise, first_accepted
from sievewalk.graph import Node, Operand, Shape, arrays, as_node, loops, ops
from sievewalk.graph.node import broadcast
from sievewalk.graph.random import Stream, Words

# Below this mean, counts are found by search. Far less than 2^-53 of the mass lies beyond `_LONGEST_SEARCH`.
_SMALL_MEAN, _LONGEST_SEARCH = 10.0, 100
# Beyond this mean, floats no longer hold every count.
_LARGEST_MEAN = 2.0**52


def _search(stream: Stream, first: Node, ratio: Callable[[Node], Node], needed: Node) -> Node:
    """Inversion, given the probability of 0 and `ratio(k)` of the probabilities of k and k - 1."""

    def step(counter: Node, old: tuple[Node, Node, Node]) -> tuple[Node, Node, Node]:
        count, mass, left = old
        return count + 1, mass * ratio(count + 1), left - mass

    def proceed(state: tuple[Node, Node, Node]) -> Node:
        # Rounding can leave a sliver of the uniform over: it goes to the last count with any real mass.
        count, mass, left = state
        return needed & (left > mass) & (mass * ratio(count + 1) > 2.0**-70)

    return loops.repeat_while(proceed, step, (as_node(0.0), first, stream.uniform()), _LONGEST_SEARCH)[0]


def _log_poisson(count: Node, mean: Node) -> Node:
    """The log probability, without cancellation at a large mean. Loader (2000), "Fast and accurate
    computation of binomial probabilities"."""
    inverse = 1 / count
    stirling = 0.5 * ops.log(2 * np.pi * count) + inverse * (1 / 12 - inverse * inverse / 360)
    large = (count - mean) - count * ops.log1p((count - mean) / mean) - stirling
    return ops.where(count > 1000, large, count * ops.log(mean) - mean - ops.gammaln(count + 1))


class Hat(NamedTuple):
    """For transformed rejection. `log_mass` gives the log probabilities, scaled to lie under the hat."""

    a: Node
    b: Node
    centre: Node
    log_mass: Callable[[Node], Node]

    def candidate(self, u: Node) -> tuple[Node, Node]:
        """The count for a uniform u between -1/2 and 1/2, and the log of its chance of acceptance."""
        edge = 0.5 - abs(u)
        count = ops.floor((2 * self.a / edge + self.b) * u + self.centre)
        log_chance = self.log_mass(count) + ops.log(self.a / (edge * edge) + self.b)
        return count, ops.where(count >= 0, log_chance, -np.inf)

    def draw(self, stream: Stream, needed: Node) -> Node:
        def attempt() -> tuple[Node, Node]:
            count, log_chance = self.candidate(stream.uniform() - 0.5)
            return count, -stream.exponential() < log_chance

        return first_accepted(stream, attempt, needed)


def poisson_hat(mean: Node) -> Hat:
    """Hörmann (1993), "The transformed rejection method for generating Poisson random variables".

    With the usual constants the hat is up to 0.6% too low at some means, so it is raised by 1%.
    """
    b = 0.931 + 2.53 * ops.sqrt(mean)
    log_height = ops.log(1.01 * (1.1239 + 1.1328 / (b - 3.4)))
    return Hat(0.02483 * b - 0.059, b, mean + 0.43, lambda count: _log_poisson(count, mean) - log_height)


def binomial_hat(n: Node, p: Node) -> Hat:
    """Hörmann (1993), "The generation of binomial random variates", for p up to 1/2."""
    mean = n * p
    sd = ops.sqrt(mean * (1 - p))
    b = 1.15 + 2.53 * sd

    def log_mass(count: Node) -> Node:
        """Up to a constant: two Poisson counts, given their sum."""
        return ops.where(count <= n, _log_poisson(count, mean) + _log_poisson(n - count, n - mean), -np.inf)

    log_height = ops.log((2.83 + 5.1 / b) * sd) + log_mass(ops.floor((n + 1) * p))
    return Hat(0.0248 * b + 0.01 * p - 0.0873, b, mean + 0.5, lambda count: log_mass(count) - log_height)


def poisson(stream: Stream, mean: Operand, shape: Shape = ()) -> Node:
    def draw(mean: Node) -> Node:
        small = (mean >= 0) & (mean < _SMALL_MEAN)
        large = poisson_hat(mean).draw(stream, (mean >= _SMALL_MEAN) & (mean < _LARGEST_MEAN))
        return ops.where(small, _search(stream, ops.exp(-mean), lambda count: mean / count, small), large)

    return entrywise(stream, draw, shape, *floats(mean))


def binomial(stream: Stream, trials: Operand, chance: Operand, shape: Shape = ()) -> Node:
    trials, chance = floats(trials, chance)

    def draw(n: Node, chance: Node) -> Node:
        p = ops.minimum(chance, 1 - chance)
        valid = (p >= 0) & (n >= 0) & (n < 2 * _LARGEST_MEAN) & ops.equal(ops.floor(n), n)
        small, odds = valid & (n * p < _SMALL_MEAN), p / (1 - p)
        large = binomial_hat(n, p).draw(stream, valid & ~small)
        searched = _search(stream, ops.exp(n * ops.log1p(-p)), lambda k: odds * (n + 1 - k) / k, small)
        count = ops.where(small, searched, large)
        return ops.where(chance > 0.5, n - count, count)

    if always(ops.equal(trials, 1.0)):
        success = stream.uniform(np.broadcast_shapes(shape, trials.shape, chance.shape)) < chance
        return ops.where((chance >= 0) & (chance <= 1), ops.cast(success, float), np.nan)
    return entrywise(stream, draw, shape, trials, chance)


def multinomial(stream: Stream, trials: Operand, chances: Operand, shape: Shape = ()) -> Node:
    """One binomial after another along the last axis. As in NumPy, the last class takes what is left."""
    trials, chances = floats(trials, chances)
    shape = np.broadcast_shapes(shape, trials.shape, chances.shape[:-1])

    def step(counter: Node, old: tuple[Words, Node, Node]) -> tuple[tuple[Words, Node, Node], Node]:
        stream.words, left, mass = old
        chance = chances[..., counter]
        share = ops.where(ops.equal(chance, 0.0), 0.0, chance / ops.maximum(mass, abs(chance)))
        count = binomial(stream, left, ops.where(chance <= mass + 1e-12, share, np.nan), shape)
        return (stream.words, left - count, mass - chance), count

    left = broadcast(trials, shape)
    if chances.shape[-1] == 1:
        return left[..., None]
    (stream.words, left, _), stack = loops.scan(
        step, (stream.words, left, as_node(1.0)), chances.shape[-1] - 1
    )
    return arrays.combine([stack, left[None]], lambda parts: np.moveaxis(np.concatenate(parts), 0, -1))


def integers(stream: Stream, low: Operand, high: Operand, shape: Shape = ()) -> Node:
    """Equally likely from `low` up to but without `high`, at most 2^52 apart. Redraws keep them equal."""
    low, high = floats(low, high)

    def draw(span: Node) -> Node:
        each = ops.floor(2.0**52 / span)

        def attempt() -> tuple[Node, Node]:
            offset = ops.floor(ops.floor(stream.uniform() * 2.0**52) / each)
            return offset, offset < span

        return first_accepted(stream, attempt, (span >= 1) & (span <= 2.0**52))

    return low + entrywise(stream, draw, shape, high - low)
