"""Proposes a mirror image or a relabelling. Each is its own inverse, so there is no Hastings term: Tierney (1998).

Where the density has that symmetry it is always accepted, however many the coordinates or odd the modes' shape.
"""

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops
from sievewalk.samplers.base import Nodes, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.metropolis import Proposal
from sievewalk.target.block import Block
from sievewalk.target.target import Target


def sources(target: Target, signed: Array) -> tuple[Array, Array]:
    """For one map, the coordinate that each is taken from and the one that is subtracted: from 1, or 0 for none."""
    origins = np.zeros(len(signed), int)
    for name in target.names_of(np.flatnonzero(signed == 0)):
        for own in target.numbers[name].reshape(-1, target.supports[name].width):
            if (signed[own] == 0).any():
                origins[own] = np.setdiff1d(_member(target, int(signed[own].max()) - 1) + 1, signed[own])
    return abs(signed).astype(int), origins


def _member(target: Target, number: int) -> Array:
    """The coordinates of the simplex that this one belongs to."""
    name, own = next(each for each in target.numbers.items() if each[1].flat[-1] >= number)
    width = target.supports[name].width
    return np.asarray(own.reshape(-1, width)[(number - own.flat[0]) // width])


class Symmetry(Proposal):
    """Each row of `maps` gives, for each coordinate, the one that it comes from: counted from 1, with its sign.

    A 0 stands for the last share of a simplex, which the others are measured from.
    """

    name, method = "symmetry", "swaps of signs or labels"

    def __init__(self, maps: Array) -> None:
        self.maps = maps

    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        new = block.read(chain.position)[0]
        here, places = arrays.flatten([0.0, new]), np.append(0, block.numbers[0] + 1)
        chosen = ops.floor(
            (len(self.maps) + 1) * chain.stream.uniform()
        )  # or none, lest two modes take turns
        for number, signed in enumerate(self.maps):
            source, origin = (
                np.searchsorted(places, each[block.numbers[0]]) for each in sources(block.target, signed)
            )
            image = np.sign(signed[block.numbers[0]]) * here[source]
            new = ops.where(ops.equal(chosen, number), image - here[origin] if origin.any() else image, new)
        return new[None], constant(0.0)

    def work(self, tuning: Tuning) -> float:
        return 2.0 * int(np.count_nonzero(self.maps != np.arange(1, self.maps.shape[1] + 1)))

    def remarks(self, tuning: Tuning) -> list[str]:
        return []
