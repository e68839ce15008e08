"""Moves that take angles round the circle."""

import math

from sievewalk.graph import Node, constant
from sievewalk.samplers.base import Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.metropolis import Proposal
from sievewalk.supports import Circular
from sievewalk.target.block import Block


class Turns(Sampler):
    """A Gibbs draw of each angle's copy. One at the edge of its window may come back in at the other."""

    method = "wrapping round the circle"
    uses_density = False

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        chain.position = chain.position | _random_copies(chain, block, chain.position)
        return {"accepted": constant(True)}


class AnyAngle(Proposal):
    """Uniform on the circle, and so able to cross any valley."""

    name, method = "uniform", "jumps to any angle"

    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        anywhere = block.write(chain.position, math.tau * chain.stream.uniform(block.shape))
        values = block.read(_random_copies(chain, block, anywhere))
        return values, block.log_jacobian(chain.position) - block.log_jacobian(
            block.write(chain.position, values)
        )

    def work(self, tuning: Tuning) -> float:
        return 0.0

    def remarks(self, tuning: Tuning) -> list[str]:
        return []


def _random_copies(chain: Chain, block: Block, position: Nodes) -> dict[str, Node]:
    supports = {name: block.target.supports[name] for name in block.names}
    return {
        name: each.random_copy(position[name], chain.stream)
        for name, each in supports.items()
        if isinstance(each, Circular)
    }
