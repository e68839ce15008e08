"""Metropolis for integers that are tied by sums, along vectors that keep the sums: Diaconis and Sturmfels (1998).

Near bounds, a basis of the lattice need not connect all the solutions. So the last try of a step adds up a geometric
number of vectors, which can lead from any solution to any other: Hara, Aoki and Takemura (2012), "Running Markov chain
without Markov basis".
"""

import numpy as np

from sievewalk.graph import Node, arrays, ops
from sievewalk.graph.node import broadcast
from sievewalk.samplers.base import WORK_OF_A_COORDINATE, Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.unconstrain import within_interval
from sievewalk.target.block import Block

_ONE_MORE = 0.6  # the chance of each further vector in a sum


class LatticeWalk(Sampler):
    """The tuning has each unit's "vectors", among which is a basis, and the "variances" of its entries."""

    method = "Metropolis along the lattice that keeps their sums"

    def __init__(self, block: Block, tries: int) -> None:
        super().__init__(block)
        self.tries = tries

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        stream, vectors, shape = chain.stream, tuning["vectors"], (block.units, 1)

        def any_vector() -> Node:
            chosen = ops.floor(vectors.shape[1] * stream.uniform(shape))
            vector = arrays.gather(vectors, [np.arange(block.units)[:, None], chosen, np.arange(block.width)])
            return ops.where(stream.uniform(shape) < 0.5, vector, -vector)

        def attempt(increment: Node) -> Node:
            return ops.cast(chain.metropolis(block, block.read(chain.position) + increment), float)

        def along_one(_: Node) -> Node:
            """Cauchy's tails, on the scale of the conditional if the entries were otherwise independent."""
            vector = any_vector()
            precision = arrays.total(vector * vector / tuning["variances"], 1, keepdims=True)
            length = (1 / stream.uniform(shape) - 1) * ops.sqrt(2 / ops.maximum(precision, 1e-30))
            return attempt(ops.floor(1 + length) * vector)

        def add_one(_: Node, old: tuple[Node, Node]) -> tuple[Node, Node]:
            return old[0] + ops.where(old[1], any_vector(), 0.0), old[1] & (stream.uniform(shape) < _ONE_MORE)

        accepted = chain.scan(along_one, self.tries, block.written, block.parts)
        start = broadcast(0.0, block.shape), broadcast(True, shape)
        attempt(chain.repeat(add_one, start, 1000, lambda old: arrays.any_true(old[1]))[0])
        whole = ops.floor(block.read(chain.position) + 0.5)
        chain.position = block.write(chain.position, within_interval(whole, stream))
        return {"accepted": arrays.total(accepted, 0) / self.tries}

    def work(self, tuning: Tuning, info: Info) -> float:
        each = self.block.work + 20 * self.block.numbers.size + WORK_OF_A_COORDINATE * self.block.units
        return float((self.tries + 3) * each)

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        return [f"{tuning['vectors'].shape[1]:,} direction{'s' * (tuning['vectors'].shape[1] > 1)}"]
