"""Finds the levels of a hierarchical model in its graph, and the hyperparameters that each level hangs on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Array
from sievewalk.graph.passes.dependence import Reach
from sievewalk.graph.passes.derivatives import NotDifferentiableError
from sievewalk.graph.values import evaluate
from sievewalk.steps.block import Block
from sievewalk.steps.curvature import WIDEST_UNROLLED, Algebra, Band, Rows
from sievewalk.steps.frames import PriorFrame
from sievewalk.steps.interweaving import Interwoven
from sievewalk.steps.partition import Neighbours
from sievewalk.steps.posterior import Piece, Posterior

# The bottom level needs this many units. One above it needs more, or it does better among the hyperparameters.
_FEWEST_MEMBERS, _FEWEST_UPPER_UNITS = 4, 8
_MOST_INTERWOVEN, _WIDEST_NON_CENTRED = 6, 20
MOST_CARRYING = 50  # hyperparameters that one fitted proposal moves, with a level in tow


@dataclass
class Level:
    """Blocks that are independent given the rest: tables of small units, or one series."""

    blocks: list[Block]
    algebra: Algebra

    @property
    def numbers(self) -> Array:
        return np.concatenate([block.numbers.ravel() for block in self.blocks])


class Hierarchy:
    """The `levels` of some coordinates from the bottom up, and those that remain at the `top`."""

    def __init__(self, posterior: Posterior, numbers: Array) -> None:
        self.posterior, self.numbers = posterior, numbers
        # A plate is a term with many entries. It gives the coordinates that they share, and the others.
        self._plates: dict[Piece, tuple[Array, Array]] = {}
        for piece in posterior.pieces_with(numbers):
            shared = np.intersect1d(_shared(posterior.reaches[piece]), numbers)
            local = np.setdiff1d(np.intersect1d(posterior.involved[piece], numbers), shared)
            if len(local) > 1 and not piece.is_wall:
                self._plates[piece] = shared, local
        few = [own.ravel() for own in posterior.numbers.values() if own.size < _FEWEST_MEMBERS]
        governing = [shared for shared, local in self._plates.values() if len(local) >= _FEWEST_MEMBERS]
        rest = np.setdiff1d(numbers, _union([*few, *governing]))
        self.levels: list[Level] = []
        while len(rest) >= _FEWEST_MEMBERS and (level := self._lowest_level(rest)):
            self.levels.append(level)
            rest = np.setdiff1d(rest, level.numbers)
        self.top = np.setdiff1d(numbers, _union([level.numbers for level in self.levels]))

    def _lowest_level(self, numbers: Array) -> Level | None:
        """Tries all, the parameters with few neighbours, each by itself (as groups may cross), and parts of them."""
        owns = sorted((np.intersect1d(own, numbers) for own in self.posterior.numbers.values()), key=len)
        fewest = _FEWEST_UPPER_UNITS if self.levels else _FEWEST_MEMBERS
        sparse = numbers[~Neighbours(self.posterior, numbers).hubs()]
        mostly = _union([own for own in owns if np.isin(own, sparse).sum() > len(own) / 2])
        for members in {each.tobytes(): each for each in (numbers, mostly, *owns[::-1], sparse)}.values():
            if len(members) < fewest:
                continue
            graph = Neighbours(self.posterior, members)
            if (tables := graph.components(WIDEST_UNROLLED)) and sum(map(len, tables)) >= fewest:
                return Level([Block(self.posterior, table) for table in tables], Rows())
            if len(members) > 2 * WIDEST_UNROLLED and (band := graph.band(WIDEST_UNROLLED)):
                return Level([Block(self.posterior, band[0][None])], Band(band[1]))
        return None

    def above(self, level: Level) -> Array:
        """The top coordinates that share a term with the level."""
        pieces = self.posterior.pieces_with(level.numbers)
        return np.intersect1d(self.top, _union([self.posterior.involved[piece] for piece in pieces]))

    def sets(self, numbers: Array) -> list[Array]:
        """Top coordinates, split by the group that they govern."""
        sets = [np.intersect1d(numbers, above) for above, _, _ in self._clusters()]
        return [each for each in [*sets, np.setdiff1d(numbers, _union(sets))] if len(each)]

    def non_centred(self, point: Array, among: Array) -> list[Interwoven]:
        """A block for each set of hyperparameters, which carries a group in its prior's frame, if that works here."""
        posterior, blocks = self.posterior, []
        given = {posterior.free[name]: point[at] for name, at in posterior.numbers.items()}
        for hyperparameters, members, ties in self._clusters():
            if len(hyperparameters) > _WIDEST_NON_CENTRED or not np.isin(members, among).all():
                continue
            tables = Neighbours(posterior, members, ties).components(WIDEST_UNROLLED)
            group = Block(posterior, tables[0] if tables and len(tables) == 1 else members[:, None])
            try:
                frame = PriorFrame(group, ties)
            except NotDifferentiableError:
                continue
            if np.isfinite(evaluate([frame.log_volume], given)[0]):
                blocks.append(Interwoven(hyperparameters, [frame]))
        return blocks[:_MOST_INTERWOVEN]

    def _ties(self) -> Iterator[tuple[Piece, Array, Array]]:
        """The terms that tie a group to hyperparameters, each with both."""
        for piece, involved in self.posterior.involved.items():
            touched = (np.intersect1d(level.numbers, involved) for level in self.levels)
            if (members := next(filter(len, touched), None)) is not None:
                yield piece, np.intersect1d(self.top, involved), members
            elif piece in self._plates:
                yield piece, *self._plates[piece]

    def _clusters(self) -> Iterator[tuple[Array, Array, list[Piece]]]:
        """Ties, gathered where they share hyperparameters."""
        clusters: list[tuple[Array, Array, list[Piece]]] = []
        for piece, above, below in self._ties():
            if len(above) and not piece.is_wall:
                joined = [each for each in clusters if np.isin(each[0], above).any()]
                clusters = [each for each in clusters if not np.isin(each[0], above).any()]
                aboves, belows, pieces = zip(*joined, (above, below, [piece]), strict=True)
                clusters.append((_union(aboves), _union(belows), [each for own in pieces for each in own]))
        for above, below, ties in clusters:
            if len(members := np.setdiff1d(below, above)) > 1:
                yield above, members, ties


def _shared(reach: Reach) -> Array:
    """The coordinates that nearly every entry depends on."""
    found = [np.fromiter(reach.wide, int)]
    for lists in reach.local:
        numbers, counts = np.unique(lists, return_counts=True)
        found.append(numbers[counts > 0.9 * lists.size / lists.shape[-1]])
    return _union(found)


def _union(sets: Sequence[Array]) -> Array:
    return np.unique(np.concatenate([np.zeros(0, int), *sets]))
