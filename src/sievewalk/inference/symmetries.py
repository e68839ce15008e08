"""The usual symmetries of a density, as rows for `Symmetry`: swaps of labels, and changes of sign."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from sievewalk.graph import Array, Shape
from sievewalk.samplers.symmetry import sources
from sievewalk.supports import Covariance, Simplex
from sievewalk.target.target import Target

MOST_MAPS = 16  # in one move, as each is compiled by itself
_MOST_LABELS, _MOST_SHARES = 12, 3


def usual_maps(target: Target, linear: Array, most: int) -> Array:
    """At most so many of each kind. `linear` marks the coordinates that are their own values."""
    kinds = relabellings(target), _negations(target, linear), _exchanges(target.size)
    return np.array([row for kind in kinds for row in itertools.islice(kind, most)])


def images_of(target: Target, points: Array, maps: Array) -> Array:
    """A row for each point, or for the one point, under each map."""
    padded = np.pad(np.atleast_2d(points), [(0, 0), (1, 0)])
    first, second = np.array([sources(target, row) for row in maps]).swapaxes(0, 1)
    return np.asarray(np.sign(maps) * padded[:, first] - padded[:, second]).reshape(-1, target.size)


def relabellings(target: Target) -> Iterator[Array]:
    same, seen = np.arange(1.0, target.size + 1), set()
    shares = target.numbers_of(
        name for name, each in target.supports.items() if not each.shape and tuple(each.extent) == (0, 1)
    )
    for length, owns in itertools.chain(_like_parameters(target), _slices(target)):
        for pair in map(list, itertools.combinations(range(length), 2)):
            row = same.copy()
            for own in owns:
                row[own[pair]] = same[own[pair[::-1]]]
            # The weights of two components may be written as p and 1 - p.
            flips = [target.mask(each) for each in shares[: _MOST_SHARES * (length == 2)]]
            for swapped in _with_shares_swapped(target, row, length, pair):
                for each in [*(np.where(flip, -swapped, swapped) for flip in flips), swapped]:
                    if each.tobytes() not in seen:
                        seen.add(each.tobytes())
                        yield each


def _with_shares_swapped(target: Target, row: Array, length: int, pair: list[int]) -> Iterator[Array]:
    """In a square batch of simplexes, labels may index both axes, as in a transition matrix, or either one."""
    simplexes = {
        name: each
        for name, each in target.supports.items()
        if isinstance(each, Simplex) and each.width == length - 1
    }
    ways = [
        ("both", "rows", "shares") if length in each.batch else ("shares",) for each in simplexes.values()
    ]
    for chosen in itertools.islice(itertools.product(*ways), 9):
        new = row.copy()
        for name, way in zip(simplexes, chosen, strict=True):
            if way != "rows":
                own = target.numbers[name]
                ratios = np.insert(row[own] if way == "both" else own + 1.0, length - 1, 0, axis=-1)
                ratios[..., pair] = ratios[..., pair[::-1]]
                new[own] = ratios[..., :-1] if length > 2 else -ratios[..., 1:]
        yield new


def _slices(target: Target) -> Iterator[tuple[int, list[Array]]]:
    """For each short length, the coordinates of each parameter that has such an axis, with that axis first."""
    owns = [(target.numbers[name], each.batch) for name, each in target.supports.items()]
    for length in sorted({length for _, batch in owns for length in batch if 1 < length <= _MOST_LABELS}):
        for end in (0, -1):
            axes = [(own, np.flatnonzero(np.equal(batch, length))) for own, batch in owns]
            yield length, [np.moveaxis(own, found[end], 0) for own, found in axes if len(found)]


def _like_parameters(target: Target) -> Iterator[tuple[int, list[Array]]]:
    """The same where arrays such as cov_1 and cov_2 make an axis too. They are matched by name, and then by shape."""
    for suffix in (r"\d|_.$", ".*"):
        alike = defaultdict[tuple[type, Shape, Shape, str], list[Array]](list)
        for name, each in target.supports.items():
            alike[type(each), each.batch, each.shape, re.sub(suffix, "", name)].append(target.numbers[name])
        lone = [(each[0], batch) for (_, batch, *_), each in alike.items() if len(each) == 1]
        for length in sorted({len(each) for each in alike.values() if 1 < len(each) <= _MOST_LABELS}):
            stacked = [np.array(each) for each in alike.values() if len(each) == length]
            yield length, stacked + [own for own, batch in lone if batch[:1] == (length,)]
            yield (
                length,
                stacked
                + [np.moveaxis(own, len(batch) - 1, 0) for own, batch in lone if batch[-1:] == (length,)],
            )


def _negations(target: Target, linear: Array) -> Iterator[Array]:
    same = np.arange(1.0, target.size + 1)
    names = [name for name, each in target.supports.items() if not isinstance(each, Covariance)]
    sets = itertools.chain(
        [np.arange(target.size), np.flatnonzero(linear)],
        (target.numbers_of(some) for count in (1, 2) for some in itertools.combinations(names, count)),
        (
            np.hstack([own[at].ravel() for own in owns])
            for length, owns in _slices(target)
            for at in range(length)
        ),
        range(target.size),
    )
    return (np.where(target.mask(np.asarray(numbers)), -same, same) for numbers in sets)


def _exchanges(size: int) -> Iterator[Array]:
    """Of two runs of coordinates, as the components of a model are laid out in one vector."""
    for length in range(size // 2, 0, -1):
        for first in range(size - 2 * length + 1):
            for second in range(first + length, size - length + 1):
                row = np.arange(1.0, size + 1)
                row[first : first + length] += second - first
                row[second : second + length] -= second - first
                yield row
