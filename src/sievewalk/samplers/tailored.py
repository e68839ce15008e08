"""Metropolis with proposals tailored to a group's full conditional: Chib and Greenberg (1995), section 5.

They are made in the standard units of its normal approximation, where that conditional is close to a standard normal.
"""

import math

from sievewalk.graph import Node, ops
from sievewalk.numerics.algebra import Vector
from sievewalk.samplers.base import WORK_OF_A_COORDINATE, Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.target.block import Block
from sievewalk.target.normals import ConditionalNormal

# Even, so that the chi-square is the log of a product of uniforms.
_DEGREES = 8
# In one sweep of so many, the variate is a random-walk step, for when the reference is far off. Its length has
# a very heavy tail, so that a unit with a second mode shows it. A power of two.
_WALK_EVERY = 16


class Tailored(Sampler):
    """For narrow units that move at once. Its tuning is the "reference" and "scales" of the normal approximation.

    The variate is a t, on the other side of the centre from the old value. That condition is symmetric, so it leaves
    the Hastings term as it was.
    """

    method = "Metropolis with t proposals tailored to each conditional"

    def __init__(self, normal: ConditionalNormal) -> None:
        super().__init__(normal.block)
        self.normal, self.variables = normal, normal.variables

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        new, log_hastings = self._propose(chain, self.normal.standardise(chain.position))
        accepted = chain.metropolis(block, self.normal.restore(chain.position, new), log_hastings)
        return {"accepted": accepted}

    def work(self, tuning: Tuning, info: Info) -> float:
        own = WORK_OF_A_COORDINATE * (self.block.numbers.size + self.block.units)
        return float(self.block.work + self.normal.work + own)

    def _propose(self, chain: Chain, old: Vector) -> tuple[Vector, Node]:
        """New standard values, and each unit's Hastings term."""
        stream, rows, (units, width) = chain.stream, self.normal.algebra, self.block.shape
        variate = rows.split(stream.normal((units, width)))
        uniforms = [stream.uniform((units,)) for _ in range(_DEGREES // 2)]
        walking = ops.equal(chain.sweep & (_WALK_EVERY - 1), 0)
        side = ops.where(rows.dot(variate, old) > 0, -1.0, 1.0)
        radius = side * ops.sqrt(-2 / _DEGREES * ops.log(math.prod(uniforms)))
        length = 1 / ops.where(walking, 2 * math.sqrt(width) * uniforms[0] * uniforms[1], radius)
        new = [ops.where(walking, a, 0.0) + length * b for a, b in zip(old, variate, strict=True)]
        spread = (_DEGREES + rows.dot(new, new)) / (_DEGREES + rows.dot(old, old))
        return new, ops.where(walking, 0.0, (_DEGREES + width) / 2) * ops.log(spread)
