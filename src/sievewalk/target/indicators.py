"""Finds the integers that switch coefficients on and off, as in variable selection and model choice.

Given its coefficients, such an integer may be frozen: one that was drawn from a spike never looks as if it came
from the slab. However the switch is written, it shows in the derivatives. So those are read at random values of
the integers, as in group testing (Dorfman 1943), and matched with them.
"""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Array, Node, arrays, ops
from sievewalk.graph.node import ancestry, broadcast
from sievewalk.graph.passes.degrees import degrees
from sievewalk.graph.passes.dependence import NONE
from sievewalk.graph.passes.derivatives import NotDifferentiableError, gradient
from sievewalk.graph.values import evaluate
from sievewalk.supports import Box, Integer
from sievewalk.target.target import Factor, Target, smooth_part

# Gibbs alone crosses easily between two normals whose precisions differ by less than this factor.
_CONTRAST = 25
# Enough that no integer matches a coefficient by chance, and that one which needs several is seen to come on.
_READINGS, _FEWEST_ROUNDS = 64, 6
_MOST_VALUES_IN_AN_ARRAY = 4


@dataclass(frozen=True)
class Switches:
    """Pairs of an indicator and a coefficient. A pair's row of `off` tells which values switch the coefficient off.

    Values are counted from the least. At the point `all_on`, as few are off as can be.
    """

    indicators: Array
    coefficients: Array
    off: Array
    all_on: Array


_found: weakref.WeakKeyDictionary[Target, Switches] = weakref.WeakKeyDictionary()


def indicators(target: Target) -> Array:
    """The integers that govern the width of some coefficients' prior, or their presence in the likelihood."""
    return np.unique(switches(target).indicators)


def switches(target: Target) -> Switches:
    if target not in _found:
        _found[target] = _search(target)
    return _found[target]


def ranges(target: Target) -> Array:
    """The least and the greatest value of each integer, and zeros for the other coordinates."""
    bounds = np.zeros((2, target.size))
    for name, support in target.supports.items():
        if isinstance(support, Integer):
            bounds[0, target.numbers[name]], bounds[1, target.numbers[name]] = support.low, support.high
    return bounds


def is_separable(target: Target, factor: Factor, numbers: Array) -> bool:
    """Whether no entry of the factor involves two of these coordinates."""
    reach, ours = target.reaches[factor], np.append(target.mask(numbers), False)
    if ours[target.involved[factor]].sum() < 2:
        return True
    least, most = np.array(target.size), np.array(NONE)
    for lists in reach.local:
        least = np.minimum(least, np.where(ours[lists], lists, target.size).min(axis=-1))
        most = np.maximum(most, np.where(ours[lists], lists, NONE).max(axis=-1))
    return not ours[list(reach.wide)].any() and bool((least >= most).all())


@np.errstate(all="ignore")
def _search(target: Target) -> Switches:
    rng, (low, high) = np.random.default_rng(0), ranges(target)
    # Near the origin, unknown scales are alike, and no coefficient hides the slope of another.
    point = np.where(
        target.mask(target.integers), np.clip(1, low, high), rng.uniform(1e-3, 2e-3, target.size)
    )
    nothing, counts = Switches(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 2)), point), high - low + 1
    names = [name for name, each in target.supports.items() if isinstance(each, Box) and each.dtype is float]
    continuous = target.numbers_of(names)
    longest = np.full(target.size, _MOST_VALUES_IN_AN_ARRAY)
    longest[_scalars(target)] += len(continuous)
    integers = np.flatnonzero((counts > 1) & (counts <= longest))
    if not (len(integers) and names and target.kernel.compiled):
        return nothing
    try:
        signals = _signals(target, names, integers)
    except NotDifferentiableError:
        return nothing

    # In a round, each integer takes each of its values, so a coefficient that is governed must be off at least once.
    length, points, readings = int(counts[integers].max()), [], []
    for rounds in range(1, 1 + (max(2, _READINGS // length) if len(integers) > 1 else 1)):
        for order in rng.permuted(np.tile(np.arange(length), (len(integers), 1)), axis=1).T:
            points.append(point.copy())
            points[-1][integers] = low[integers] + order % counts[integers]
            readings.append(evaluate(signals, target.given(points[-1])))
        off = _is_off(np.array(readings))
        suspects = off.reshape(rounds, length, 2, -1).any(axis=1).all(axis=0)
        if rounds >= _FEWEST_ROUNDS and not suspects.any():
            return nothing
    kinds, places = np.nonzero(suspects)
    values = np.array(points)[:, integers] - low[integers]
    always = _always_off(values, off[:, kinds, places], counts[integers])
    rows, columns = np.nonzero(always.any(axis=1))
    scores = np.where(np.arange(length) < counts[integers, None], always.sum(axis=2), np.inf)
    point[integers] = low[integers] + scores.argmin(axis=1)
    return Switches(integers[rows], continuous[places[columns]], always[rows, :, columns], point)


def _is_off(readings: Array) -> Array:
    """Out of the likelihood, or in a spike."""
    least, most = np.fmin.reduce(readings, axis=0), np.fmax.reduce(readings, axis=0)
    is_width = (least > 0) & np.array([[False], [True]])
    return np.asarray(np.where(is_width, readings > _CONTRAST * least, _CONTRAST * readings < most))


def _scalars(target: Target) -> Array:
    return target.numbers_of(name for name, own in target.numbers.items() if own.size == 1)


def _always_off(values: Array, off: Array, counts: Array) -> Array:
    """For each integer, value and signal, whether the signal was off in all the readings with that value."""
    taken = values.T[:, None] == np.arange(counts.max())[:, None]
    always = (taken.astype(np.float32) @ (~off).astype(np.float32) == 0) & taken.any(axis=2)[..., None]
    for row in np.flatnonzero(counts > _MOST_VALUES_IN_AN_ARRAY):
        # A change point empties a segment only at the ends of its range, where an index alters the model all along.
        always[row] &= 2 * len(np.unique(always[row], axis=0)) > counts[row]
    return np.asarray(always)


def _signals(target: Target, names: Iterable[str], integers: Array) -> list[Node]:
    """For each coordinate, its squared slope in the terms that it shares, and its curvature in those of its own."""
    shared, own, switched = [], [], set(target.factors_with(integers))
    wholly = set(target.factors_with(np.intersect1d(integers, _scalars(target))))
    for name in names:
        free, numbers = target.free[name], target.numbers[name].ravel()
        factors = [each for each in target.factors_with(numbers) if not each.is_constraint]
        apart = [
            each
            for each in factors
            if is_separable(target, each, numbers)
            and is_separable(target, each, integers)
            and each not in wholly
        ]
        together = smooth_part(each for each in factors if each in switched and each not in apart)
        shared.append(ops.square(gradient(together, [free])[0]))
        # Any switch of a normal term counts. Another, as of occupancy, must stand out from the rest of the conditional.
        changing = smooth_part(each for each in apart if each in switched)
        if degrees(ancestry([changing]), [free])[changing] <= 2:
            apart = [each for each in apart if each in switched]
        own.append(broadcast(0.0, free.shape))
        for factor in apart:
            (slope_of_one,) = gradient(factor.total, [free])
            bend = abs(gradient(slope_of_one, [free])[0])
            own[-1] = own[-1] + ops.where(bend > 0, bend, ops.square(slope_of_one))  # as of a Laplace prior
    return [arrays.flatten(shared), arrays.flatten(own)]
