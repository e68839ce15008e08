"""Proposes a mirror image or a relabelling. Each is its own inverse, so there is no Hastings term: Tierney (1998).

Where the density has that symmetry it is always accepted, however many the coordinates or odd the modes' shape.
"""

import numpy as np

from sievewalk.graph import Array, Node, constant, ops
from sievewalk.samplers.base import Nodes, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.metropolis import Proposal
from sievewalk.target.block import Block


class Symmetry(Proposal):
    """Each row of `maps` gives, for each coordinate, the one that it comes from: counted from 1, with its sign."""

    name, method = "symmetry", "swaps of signs or labels"

    def __init__(self, maps: Array) -> None:
        self.maps = maps

    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        new = here = block.read(chain.position)[0]
        chosen = ops.floor(
            (len(self.maps) + 1) * chain.stream.uniform()
        )  # or none, lest two modes take turns
        for number, signed in enumerate(self.maps):
            new = ops.where(
                ops.equal(chosen, number), np.sign(signed) * here[abs(signed).astype(int) - 1], new
            )
        return new[None], constant(0.0)

    def work(self, tuning: Tuning) -> float:
        return 2 * self.maps.size

    def remarks(self, tuning: Tuning) -> list[str]:
        return []
