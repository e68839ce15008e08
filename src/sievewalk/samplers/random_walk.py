"""Random-walk proposals: Metropolis, Rosenbluth, Rosenbluth, Teller and Teller (1953)."""

import numpy as np

from sievewalk.distributions import variates
from sievewalk.graph import Node, arrays, constant
from sievewalk.graph.node import broadcast
from sievewalk.numerics.ellipsoid import times_factor
from sievewalk.samplers.base import Nodes, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.metropolis import Proposal
from sievewalk.target.block import Block


class Walk(Proposal):
    """The increment is "step size" times "factor" times a standard normal. `description` is for the plan."""

    name, method = "walk", "random walk"

    def __init__(self, description: str = "adapted covariance, tuned scale") -> None:
        self.description = description

    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        increment = tuning["step size"][:, None] * times_factor(
            tuning["factor"], chain.stream.normal(block.shape)
        )
        return block.read(chain.position) + increment, constant(0.0)

    def work(self, tuning: Tuning) -> float:
        return tuning["factor"].size

    def remarks(self, tuning: Tuning) -> list[str]:
        return [f"{self.description} {np.median(tuning['step size']):.3g}"]


class TruncatedWalk(Walk):
    """On the natural scale. Each coordinate, given those before it, is a normal truncated to "low" and "high".

    That is not symmetric: the Hastings term is the ratio of the masses that truncation leaves.
    """

    method = "random walk with truncated proposals"

    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        target, factor, scale = block.target, tuning["factor"], tuning["step size"]
        values = target.values(chain.position)
        old = block.read(values)

        def draw(column: Node, state: tuple[Node, Node]) -> tuple[tuple[Node, Node], Node]:
            shift, log_hastings = state
            low, high, here = tuning["low"][:, column], tuning["high"][:, column], old[:, column]
            sd = scale * (factor[:, column, column] if factor.ndim == 3 else factor[:, column])
            mean = here + shift[:, column]
            new = variates.truncated_normal(chain.stream, mean, sd, low, high)
            means = arrays.stack([mean, new - shift[:, column]])  # the way back has every increment negated
            forward, backward = variates.truncated_normal_log_mass(means, sd, low, high)
            if factor.ndim == 3:
                shift = shift + (scale * (new - mean) / sd)[:, None] * factor[:, :, column]
            return (shift, log_hastings + forward - backward), new

        (_, log_hastings), new = chain.stream.scan(
            draw, (broadcast(0.0, old.shape), constant(0.0)), block.width
        )
        values = block.write(values, arrays.transpose(new))
        free = {name: target.supports[name].unconstrain(values[name]) for name in block.names}
        jacobians = block.log_jacobian(chain.position) - block.log_jacobian(free)
        return block.read(free), log_hastings + jacobians
