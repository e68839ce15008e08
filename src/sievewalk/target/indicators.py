"""Finds the integers that switch coefficients on and off, as in variable selection and model choice.

Given its coefficients, such an integer may be frozen: one that was drawn from a spike never looks as if it came
from the slab. However the switch is written, it shows in the derivatives. So those are read at random values of
the integers, as in group testing (Dorfman 1943), and matched with them.
"""

import functools
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops
from sievewalk.graph.node import ancestry, broadcast
from sievewalk.graph.passes.degrees import degrees
from sievewalk.graph.passes.dependence import NONE
from sievewalk.graph.passes.derivatives import NotDifferentiableError, gradient, pull_back
from sievewalk.graph.values import evaluate
from sievewalk.supports import Box, Integer, Ordered
from sievewalk.target.origin import JACOBIAN
from sievewalk.target.target import Factor, Target, combine, smooth_part

# With more indicators than this, flips that each take a factorisation cost too much to be the main move.
MANY = 40
# Gibbs alone crosses easily between two normals whose precisions differ by less than this factor.
_CONTRAST = 25
# Enough that no integer matches a coefficient by chance, and that one which needs several is seen to come on.
_READINGS, _FEWEST_ROUNDS = 64, 6
_MOST_VALUES_IN_AN_ARRAY = 4
_MOST_SCALES, _MANY_TERMS = 8, 16
# The free values among which the peak of a scale's prior is sought. A tie goes to the least in size.
_LADDER = np.array(sorted(range(-24, 25, 2), key=abs))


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
    point, counts = np.clip(1, low, high), high - low + 1
    point = np.where(target.mask(target.integers), point, _near_origin(rng, target.size))
    for name in (name for name, each in target.supports.items() if isinstance(each, Ordered)):
        point[target.numbers[name][1:]] = np.log(1e-5)  # gaps that leave ordered means alike too
    nothing = Switches(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 2)), point)
    names = [name for name, each in target.supports.items() if isinstance(each, Box) and each.dtype is float]
    continuous = target.numbers_of(names)
    longest = np.full(target.size, _MOST_VALUES_IN_AN_ARRAY)
    longest[_scalars(target)] += len(continuous)
    integers = np.flatnonzero((counts > 1) & (counts <= longest))
    if not (len(integers) and names and target.kernel.compiled):
        return nothing
    try:
        signals, scales = _signals(target, names, integers)
    except NotDifferentiableError:
        return nothing
    for offsets in _settings(target, [name for name in names if name in scales]):
        if found := _match(target, signals, point + offsets, offsets[continuous], integers, continuous):
            return found
    return nothing


def _near_origin(rng: np.random.Generator, size: int) -> Array:
    """There, unknown scales are alike, and no coefficient hides the slope of another."""
    return rng.uniform(1e-3, 2e-3, size)


def _settings(target: Target, scales: list[str]) -> Iterator[Array]:
    """Free values for the unknown scales of switched priors: zero, the peaks of their own priors, and large ones.

    At any one of these, a slab may be as narrow as its spike. Those of a mixture's components stay alike in all.
    """
    yield np.zeros(target.size)
    if not 0 < len(numbers := target.numbers_of(scales)) <= _MOST_SCALES:
        return
    peak = np.zeros(target.size)
    for number in numbers:
        own = target.mask(target.numbers_of(target.names_of(number)))
        prior = combine([each for each in target.factors_with(number) if own[target.involved[each]].all()])
        heights = [evaluate([prior], target.given(peak + each * target.mask(number)))[0] for each in _LADDER]
        peak[number] = _LADDER[np.nan_to_num(heights, nan=-np.inf).argmax()]
    if peak.any() and abs(peak).max() < _LADDER.max():
        yield peak
    yield np.log(_CONTRAST) * 2 * target.mask(numbers)


def _match(
    target: Target, signals: list[Node], point: Array, centre: Array, integers: Array, continuous: Array
) -> Switches | None:
    rng, (low, high) = np.random.default_rng(0), ranges(target)
    counts, trial = high - low + 1, point.copy()
    # In a round, each integer takes each of its values, so a coefficient that is governed must be off at least once.
    length, values, readings = int(counts[integers].max()), [], []
    for rounds in range(1, 1 + max(_FEWEST_ROUNDS, _READINGS // length * (len(integers) > 1))):
        # With the same values in each round, a slope that is small by chance would pass for a switch.
        trial[continuous] = centre + _near_origin(rng, len(continuous))
        for order in rng.permuted(np.tile(np.arange(length), (len(integers), 1)), axis=1).T:
            values.append(order % counts[integers])
            trial[integers] = low[integers] + values[-1]
            readings.append(evaluate(signals, target.given(trial)))
        off = _is_off(np.array(readings))
        suspects = off.reshape(rounds, length, 2, -1).any(axis=1).all(axis=0)
        if (rounds >= _FEWEST_ROUNDS or len(integers) == 1) and not suspects.any():
            return None
    kinds, places = np.nonzero(suspects)
    always = _always_off(np.array(values), off[:, kinds, places], counts[integers])
    rows, columns = np.nonzero(always.any(axis=1))
    if not len(rows):
        return None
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
        # A change point empties a few segments, and only at the ends of its range. An index of models either
        # switches other coefficients at most of its values, or governs more of them than it has values.
        changes = len(np.unique(always[row], axis=0))
        always[row] &= max(2 * changes, always[row].any(axis=0).sum()) > counts[row]
    return np.asarray(always)


def _looped(target: Target, factors: list[Factor], numbers: Array) -> Iterator[Factor]:
    """Terms from a Python loop over an array of integers, whose derivatives would be slow to take and tell nothing.

    Each of these coordinates is in many of them, with no integer in common, so none of those can switch it off.
    """
    owned: dict[str, list[Factor]] = defaultdict(list)
    for factor in factors if len(factors) > _MANY_TERMS else ():
        if len(names := target.names_of(np.intersect1d(target.involved[factor], target.integers))) == 1:
            owned[names[0]].append(factor)
    for group in owned.values():
        terms: dict[int, list[Array]] = defaultdict(list)
        for factor in group:
            for number in np.intersect1d(target.involved[factor], numbers).tolist():
                terms[number].append(target.involved[factor])
        if all(
            len(each) > _MANY_TERMS and not len(functools.reduce(np.intersect1d, each, target.integers))
            for each in terms.values()
        ):
            yield from group


def _switched_priors(factors: list[Factor], switched: set[Factor], name: str, free: Node) -> list[Factor]:
    """Beside a fixed prior, a bare formula counts only if it is normal. It may be the likelihood of a random effect."""
    priors = [each for each in factors if each.origin is not JACOBIAN and each.is_prior_of([name], free.size)]
    return [
        each
        for each in priors
        if each in switched
        and (
            switched.issuperset(priors)
            or each.origin.kind == "prior"
            or degrees(ancestry([each.total]), [free])[each.total] == 2
        )
    ]


def _signals(target: Target, names: Iterable[str], integers: Array) -> tuple[list[Node], set[str]]:
    """For each coordinate, its squared slope in the terms that it shares, and its curvature in those of its own.

    Also the parameters that set the curvature of priors that are switched.
    """
    shared, own, scales, switched = [], [], set[str](), set(target.factors_with(integers))
    wholly = set(target.factors_with(np.intersect1d(integers, _scalars(target))))
    for name in names:
        free, numbers = target.free[name], target.numbers[name].ravel()
        factors = [each for each in target.factors_with(numbers) if not each.is_constraint]
        looped = set(_looped(target, [each for each in factors if each in switched], numbers))
        factors = [each for each in factors if each not in looped]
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
        for factor in _switched_priors(factors, switched, name, free):
            (slope,) = gradient(factor.total, [free])
            direction = constant(np.random.default_rng(0).normal(size=free.shape))
            (bend,) = pull_back([(slope, direction)], [free])
            scales.update(set(target.names_in(slope if bend.is_constant else bend)) - {name})
            # A spike on differences, as for jumps in a series, shows in the Hessian times any vector.
            if factor not in apart and factor not in wholly and is_separable(target, factor, integers):
                own[-1] = own[-1] + abs(bend)
        for factor in apart:
            (slope_of_one,) = gradient(factor.total, [free])
            bend = abs(gradient(slope_of_one, [free])[0])
            own[-1] = own[-1] + ops.where(bend > 0, bend, ops.square(slope_of_one))  # as of a Laplace prior
    return [arrays.flatten(shared), arrays.flatten(own)], scales
