"""Finds the levels of a hierarchical model in its graph, and the hyperparameters that each level hangs on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Array
from sievewalk.graph.derivatives import NotDifferentiableError
from sievewalk.graph.values import evaluate
from sievewalk.steps.block import Block
from sievewalk.steps.curvature import WIDEST_UNROLLED
from sievewalk.steps.interweaving import Interwoven
from sievewalk.steps.partition import Neighbours, partition
from sievewalk.steps.posterior import Piece, Posterior

_FEWEST_MEMBERS = 4
_MOST_INTERWOVEN = 6


@dataclass
class Level:
    """Coordinates with few neighbours, and blocks that cover them. They are `independent` given the rest, or not."""

    numbers: Array
    blocks: list[Block]
    independent: bool


def levels(posterior: Posterior, numbers: Array) -> tuple[list[Level], Array]:
    """The levels from the bottom up, and the coordinates that remain at the top."""
    found = []
    while len(numbers) >= _FEWEST_MEMBERS:
        hubs = Neighbours(posterior, numbers).hubs()
        members = numbers[~hubs]
        if len(members) < max(_FEWEST_MEMBERS, hubs.sum() / 4):
            break
        graph = Neighbours(posterior, members)
        tables = graph.components(WIDEST_UNROLLED)
        if tables and sum(map(len, tables)) >= _FEWEST_MEMBERS - 1:
            found.append(Level(members, [Block(posterior, table) for table in tables], independent=True))
        elif len(members) > 2 * WIDEST_UNROLLED and graph.degrees.mean() < len(members) / 2 + 1:
            found.append(Level(members, partition(posterior, members, jointly=True), independent=False))
        else:
            break
        numbers = numbers[hubs]
    return found, numbers


def interwoven(found: list[Level], top: Array, point: Array) -> list[Interwoven]:
    """A block for each set of top coordinates that shares terms with a level, if it works at the point."""
    blocks = []
    for level in found:
        posterior = level.blocks[0].posterior
        for hyperparameters, ties in _clusters(posterior, level.numbers, top):
            members = np.intersect1d(
                level.numbers, np.concatenate([posterior.involved[each] for each in ties])
            )
            tables = (
                Neighbours(posterior, members, ties).components(WIDEST_UNROLLED) if len(members) > 1 else None
            )
            table = tables[0] if tables and len(tables) == 1 else members[:, None]
            group = level.blocks[0] if len(level.blocks) == 1 else Block(posterior, members[None])
            try:
                block = Interwoven(hyperparameters, table, group, ties)
            except NotDifferentiableError:
                continue
            given = {posterior.free[name]: point[at] for name, at in posterior.numbers.items()}
            if len(members) >= _FEWEST_MEMBERS and np.isfinite(evaluate([block.log_volume], given)[0]):
                blocks.append(block)
    return blocks[:_MOST_INTERWOVEN]


def _clusters(posterior: Posterior, members: Array, top: Array) -> Iterator[tuple[Array, list[Piece]]]:
    """The terms that involve both members and top coordinates, gathered where they share top coordinates."""
    clusters: list[tuple[set[int], list[Piece]]] = []
    at_top = posterior.mask(top)
    for piece in posterior.pieces_with(members):
        involved = posterior.involved[piece]
        if (own := set(involved[at_top[involved]].tolist())) and not piece.is_wall:
            joined = [each for each in clusters if each[0] & own]
            clusters = [each for each in clusters if not each[0] & own]
            clusters.append(
                (own.union(*(each[0] for each in joined)), [*(p for each in joined for p in each[1]), piece])
            )
    return ((np.array(sorted(numbers)), pieces) for numbers, pieces in clusters)
