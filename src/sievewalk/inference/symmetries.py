"""The usual symmetries of a density, as rows for `Symmetry`: swaps of labels, and changes of sign."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from sievewalk.graph import Array, Shape
from sievewalk.samplers.symmetry import sources
from sievewalk.supports import Box, Covariance, Simplex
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
    simplexes = [target.numbers[name] for name, each in target.supports.items() if isinstance(each, Simplex)]
    shares = target.numbers_of(
        name for name, each in target.supports.items() if not each.shape and tuple(each.extent) == (0, 1)
    )
    for length, owns in itertools.chain(_like_parameters(target), _slices(target)):
        for pair in map(list, itertools.combinations(range(length), 2)):
            row = same.copy()
            for own in owns:
                row[own[pair]] = same[own[pair[::-1]]]
            for own in (each for each in simplexes if len(each) == length - 1):
                ratios = np.append(same[own], 0)
                ratios[pair] = ratios[pair[::-1]]
                row[own] = ratios[:-1]
            # The weights of two components may be written as p and 1 - p.
            flips = [target.mask(each) for each in shares[: _MOST_SHARES * (length == 2)]]
            for each in [*(np.where(flip, -row, row) for flip in flips), row]:
                if each.tobytes() not in seen:
                    seen.add(each.tobytes())
                    yield each


def _slices(target: Target) -> Iterator[tuple[int, list[Array]]]:
    """For each short length, the coordinates of each parameter that has such an axis, with that axis first."""
    owns = [target.numbers[name] for name, each in target.supports.items() if isinstance(each, Box)]
    for length in sorted({length for own in owns for length in own.shape if 1 < length <= _MOST_LABELS}):
        for end in (0, -1):
            axes = [(own, np.flatnonzero(np.equal(own.shape, length))) for own in owns]
            yield length, [np.moveaxis(own, found[end], 0) for own, found in axes if len(found)]


def _like_parameters(target: Target) -> Iterator[tuple[int, list[Array]]]:
    """The same where arrays such as cov_1 and cov_2 make an axis too. They are matched by name, and then by shape."""
    for suffix in (r"\d|_.$", ".*"):
        alike = defaultdict[tuple[type, Shape, str], list[Array]](list)
        for name, each in target.supports.items():
            alike[type(each), each.shape, re.sub(suffix, "", name)].append(target.numbers[name])
        boxes = [each[0] for (kind, *_), each in alike.items() if len(each) == 1 and issubclass(kind, Box)]
        for length in sorted({len(each) for each in alike.values() if 1 < len(each) <= _MOST_LABELS}):
            stacked = [np.array(each) for each in alike.values() if len(each) == length]
            yield length, stacked + [own for own in boxes if own.shape[:1] == (length,)]
            yield length, stacked + [own.T for own in boxes if own.shape[-1:] == (length,)]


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
