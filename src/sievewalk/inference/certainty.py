"""Seeks evidence that the values which an integer never took are really improbable.

Gibbs weighs each value given the continuous parameters. If those have settled to suit the present value, another
can look impossible for ever, whatever its mass. So the continuous parameters are fitted to the other value, and
the two are compared by Laplace's method (Tierney and Kadane 1986).
"""

from collections.abc import Mapping, Sequence

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.graph import Array
from sievewalk.numerics.lbfgs import climb
from sievewalk.numerics.widths import bracketed_widths
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.runtime.sweep import Stepper
from sievewalk.samplers.collapsed import Collapsed
from sievewalk.target.target import Target
from sievewalk.target.ties import tied

# A value this probable would have been drawn about eight times at the default ESS.
_NOTICEABLE = 0.002
# A chain that leaves a value with at least this chance in a sweep is not trapped by it.
_EASY_EXIT = 0.05
_MOST_VALUES, _MOST_FROZEN = 256, 64


@np.errstate(all="ignore")
def unvisited_value(
    evaluator: Evaluator, points: Array, draws: Mapping[str, Array], moves: Sequence[Move] = ()
) -> str | None:
    """Describes a value, next to those that were drawn, which may have mass and which no chain could reach."""
    target, rng = evaluator.target, np.random.default_rng(0)
    names = [name for name, each in target.supports.items() if each.dtype is int]
    integers = target.integers
    if not len(integers):
        return None
    seen = [
        draws[name] if name in draws else np.floor(points[:, None, target.numbers[name]] + 0.5)
        for name in names
    ]
    edges = np.concatenate([np.ravel(edge(each, axis=(0, 1))) for edge in (np.min, np.max) for each in seen])
    frozen = np.setdiff1d(integers[np.equal(*edges.reshape(2, -1))], tied(target))
    if joint := _joint_change(evaluator, points[0], frozen, rng):
        return joint
    if len(integers) == target.size:
        return None
    chosen = rng.permutation(len(edges))[:_MOST_VALUES]
    numbers, edges, sides = (
        integers[chosen % len(integers)],
        edges[chosen],
        np.where(chosen < len(integers), -1, 1),
    )
    peaks = np.tile(points[0], (len(chosen) + 1, 1))  # the last stays as it is
    peaks[np.arange(len(chosen)), numbers] = edges + sides
    possible = np.flatnonzero(np.isfinite(evaluator.values(peaks)))
    peaks, widths = peaks[possible], 1.0 - target.mask(integers)
    for _ in range(2):
        widths = bracketed_widths(evaluator.values, peaks, widths)
        peaks = climb(evaluator.with_gradients, peaks, widths, np.full(target.size, np.inf)).points[-1]
    masses = evaluator.values(peaks) + np.log(np.delete(widths, integers, axis=1)).sum(axis=1)
    # The present value may be in a tail. Its share of the draws turns a ratio of masses into a probability.
    shares = np.concatenate(
        [
            np.ravel(np.mean(each == np.floor(points[0, target.numbers[name]] + 0.5), axis=(0, 1)))
            for name, each in zip(names, seen, strict=True)
        ]
    )[chosen[possible[:-1]] % len(integers)]
    chances = np.exp(masses[:-1] - masses[-1]) * np.maximum(shares, _NOTICEABLE)
    for row in np.flatnonzero(chances > _NOTICEABLE):
        at, typical = possible[row], peaks[row] + widths[row] * rng.normal(size=(32, target.size))
        back = np.where(np.arange(target.size) == numbers[at], edges[at], typical)
        exit_by_gibbs = np.nanmean(1 / (1 + np.exp(evaluator.values(typical) - evaluator.values(back))))
        if exit_by_gibbs < _EASY_EXIT and not _is_left(evaluator, moves, typical, numbers[at], rng):
            return _describe(target, numbers[[at]], peaks[row])
    return None


def _is_left(
    evaluator: Evaluator, moves: Sequence[Move], points: Array, number: int, rng: np.random.Generator
) -> bool:
    """Whether an indicator's own moves soon take most chains away from the value that it has at these points."""
    collapsed = [move.sampler.block for move in moves if isinstance(move.sampler, Collapsed)]
    columns = evaluator.target.numbers_of(collapsed[0].target.supports if collapsed else ())
    if not any(number in columns[block.numbers] for block in collapsed):
        return False
    ends = Stepper(collapsed[0].target, moves, evaluator.workers)(
        points[:, columns], rng, round(1 / _EASY_EXIT)
    )
    return bool(np.mean(abs(ends[:, columns == number] - points[:, [number]]) < 0.5) < np.exp(-1))


def _joint_change(evaluator: Evaluator, point: Array, frozen: Array, rng: np.random.Generator) -> str | None:
    """Integers may be tied in a way that was not read from the guards. Then only several can change at once."""
    frozen = rng.permutation(frozen)[:_MOST_FROZEN]
    if len(frozen) < 2:
        return None
    steps = np.zeros((len(frozen), len(point)))
    steps[np.arange(len(frozen)), frozen] = 1
    steps = steps[np.isinf(evaluator.values(point + steps)) & np.isinf(evaluator.values(point - steps))]
    if len(steps) < 2:
        return None
    tries = rng.choice([-2, -1, -1, 1, 1, 2], (_MOST_VALUES * 4, len(steps)))
    trials = point + (tries * (rng.uniform(size=tries.shape) < 2.5 / len(steps))) @ steps
    changed = (trials != point).any(axis=1)
    heights = np.where(changed, evaluator.values(trials), -np.inf)
    if heights.max() < evaluator.values(point[None])[0] + np.log(_NOTICEABLE):
        return None
    best = trials[heights.argmax()]
    return _describe(evaluator.target, np.flatnonzero(best != point), best)


def _describe(target: Target, numbers: Array, point: Array) -> str:
    words = []
    for number in numbers:
        (name,) = target.names_of(number)
        index = np.argwhere(target.numbers[name] == number)[0].tolist()
        words.append(f"{name}{index or ''} = {np.floor(point[number] + 0.5):.0f}")
    return " with ".join(words)
