"""Finds which coordinates are independent given the rest, so that one pass can update many of them.

Two coordinates are neighbours if some entry of some term involves both. Updating a colour of that graph
at once is the chromatic sampler of Gonzalez, Low, Gretton and Guestrin (2011).
"""

import itertools
from collections.abc import Sequence

import numpy as np

from sievewalk.graph import Array
from sievewalk.graph.passes.dependence import NONE, WIDEST
from sievewalk.supports import Box
from sievewalk.target.block import Block
from sievewalk.target.target import Factor, Target

# Each colour is compiled by itself. Coordinates in further colours are visited in turn by one loop.
_MOST_COLOURS = 12


def _pairs(first: Array, second: Array, count: int) -> Array:
    """A code for each distinct pair of places."""
    pairs = np.minimum(first, second) * count + np.maximum(first, second)
    return np.unique(pairs[(first != NONE) & (second != NONE) & (first != second)])


class Neighbours:
    """The graph on some coordinates. One that is `dense` is a neighbour of all the others."""

    def __init__(self, target: Target, numbers: Array, factors: Sequence[Factor] | None = None) -> None:
        self.numbers = numbers
        place = np.full(target.size + 1, NONE)
        place[numbers] = np.arange(len(numbers))
        self.dense = np.zeros(len(numbers) + 1, bool)
        codes = [np.zeros(0, int)]
        for factor in factors or target.factors_with(numbers):
            reach = target.reaches[factor]
            self.dense[place[list(reach.wide)]] = True
            columns = [place[lists[..., at]] for lists in reach.local for at in range(lists.shape[-1])]
            columns = [column for column in columns if (column != NONE).any()]
            for first, second in itertools.combinations(columns, 2):
                if first.size == 1 or second.size == 1:
                    first, second = np.unique(first), np.unique(second)
                codes.append(_pairs(first, second, len(numbers)))
        for name, support in target.supports.items():  # a member's entries cannot be set one at a time
            if not isinstance(support, Box):
                members = place[target.numbers[name].reshape(-1, support.width)]
                if len(members) == 1 or support.width > WIDEST:
                    self.dense[members] = True
                    continue
                first, second = (members[:, each] for each in np.triu_indices(support.width, 1))
                codes.append(_pairs(first, second, len(numbers)))
        self.dense = self.dense[:-1]
        low, high = np.divmod(np.unique(np.concatenate(codes)), len(numbers))
        self.sources, self.targets = np.concatenate([low, high]), np.concatenate([high, low])
        self.degrees = np.bincount(self.sources, minlength=len(numbers))

    def hubs(self) -> Array:
        """Which coordinates have far more neighbours than is usual, as hyperparameters do."""
        usual = np.median(self.degrees[~self.dense]) if not self.dense.all() else 0
        return np.asarray(self.dense | (self.degrees >= max(2 * usual, usual + 3)))

    def components(self, widest: int) -> list[Array] | None:
        """The connected sets, one table for each size, unless one is larger than `widest`."""
        if self.dense.any() or self.degrees.max() >= widest:
            return None
        labels = np.arange(len(self.numbers))
        for _ in range(widest):
            if (labels[self.sources] == labels[self.targets]).all():
                break
            np.minimum.at(labels, self.sources, labels[self.targets])
        sizes = np.bincount(labels)[labels]
        if sizes.max() > widest or (labels[self.sources] != labels[self.targets]).any():
            return None
        order = np.argsort(labels, kind="stable")
        return [self.numbers[order[sizes[order] == size]].reshape(-1, size) for size in np.unique(sizes)]

    def colours(self) -> list[Array]:
        """Large sets with no neighbours inside, by greedy colouring."""
        order = np.argsort(self.sources, kind="stable")
        lists = np.split(self.targets[order], np.cumsum(self.degrees)[:-1])
        colour = np.full(len(self.numbers), NONE)
        for place in np.flatnonzero(~self.dense):
            taken = set(colour[lists[place]].tolist())
            colour[place] = next((each for each in range(_MOST_COLOURS) if each not in taken), NONE)
        return [self.numbers[colour == each] for each in range(_MOST_COLOURS) if (colour == each).sum() > 1]


def partition(target: Target, numbers: Array, *, jointly: bool) -> list[Block]:
    """Blocks that cover the coordinates. Units are single coordinates unless they may move `jointly`."""
    whole = Block(target, numbers[None] if jointly else numbers[:, None], sequential=True)
    if len(numbers) == 1:
        return [whole]
    graph = Neighbours(target, numbers)
    if components := graph.components(WIDEST if jointly else 1):
        return [Block(target, table) for table in components]
    if jointly and len(numbers) <= WIDEST:
        return [whole]
    hubs = graph.hubs()
    if 0 < hubs.sum() <= len(numbers) / 2:
        return [
            block for part in (~hubs, hubs) for block in partition(target, numbers[part], jointly=jointly)
        ]
    colours = graph.colours()
    rest = np.setdiff1d(numbers, np.concatenate([numbers[:0], *colours]))
    if jointly and len(rest) > _MOST_COLOURS:
        return [whole]
    blocks = [Block(target, colour[:, None]) for colour in colours]
    return blocks + ([Block(target, rest[:, None], sequential=True)] if len(rest) else [])
