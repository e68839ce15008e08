"""Seeks evidence that the values which an integer never took are really improbable.

Gibbs weighs each value given the continuous parameters. If those have settled to suit the present value, another
can look impossible for ever, whatever its mass. So the continuous parameters are fitted to the other value, and
the two are compared by Laplace's method (Tierney and Kadane 1986).
"""

from collections.abc import Mapping

import numpy as np

from sievewalk.graph import Array
from sievewalk.numerics.lbfgs import climb
from sievewalk.numerics.widths import bracketed_widths
from sievewalk.runtime.evaluator import Evaluator

# A value this probable would have been drawn about eight times at the default ESS.
_NOTICEABLE = 0.002
# A chain that leaves a value with at least this chance in a sweep is not trapped by it.
_EASY_EXIT = 0.05
_MOST_VALUES = 256


@np.errstate(all="ignore")
def unvisited_value(evaluator: Evaluator, points: Array, draws: Mapping[str, Array]) -> str | None:
    """Describes a value, next to those that were drawn, which may have mass and which no chain could reach."""
    target, rng = evaluator.target, np.random.default_rng(0)
    names = [name for name, each in target.supports.items() if each.dtype is int]
    integers = target.integers
    if not 0 < len(integers) < target.size:
        return None
    seen = [
        draws[name] if name in draws else np.floor(points[:, None, target.numbers[name]] + 0.5)
        for name in names
    ]
    edges = np.concatenate([np.ravel(edge(each, axis=(0, 1))) for edge in (np.min, np.max) for each in seen])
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
    for row in np.flatnonzero(masses[:-1] > masses[-1] + np.log(_NOTICEABLE)):
        at, typical = possible[row], peaks[row] + widths[row] * rng.normal(size=(32, target.size))
        back = np.where(np.arange(target.size) == numbers[at], edges[at], typical)
        if np.nanmean(1 / (1 + np.exp(evaluator.values(typical) - evaluator.values(back)))) < _EASY_EXIT:
            (name,) = target.names_of(numbers[at])
            index = np.argwhere(target.numbers[name] == numbers[at])[0].tolist()
            return f"{name}{index or ''} = {edges[at] + sides[at]:.0f}"
    return None
