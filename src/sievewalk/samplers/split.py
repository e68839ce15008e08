"""Split Hamiltonian Monte Carlo: Shahbaba, Lan, Johnson and Neal (2014).

In the standard units of a normal approximation, that normal's part of the motion is a rotation, which is exact, and
the rest of the density gives kicks. If there is no rest, a quarter turn is a draw from the conditional.
"""

import math

import numpy as np

from sievewalk.graph import Node, arrays, loops, ops
from sievewalk.samplers.base import WORK_OF_A_COORDINATE, Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.target.block import Block
from sievewalk.target.coefficients import Coefficients

QUARTER_TURN = math.pi / 2
_MOST_STEPS = 32


class SplitHamiltonian(Sampler):
    """Its tuning is the angle of a step, as "step size", and the variables of the approximation."""

    def __init__(self, coefficients: Coefficients) -> None:
        super().__init__(coefficients.block)
        self.coefficients, self.variables = coefficients, coefficients.variables
        self.method = (
            "a draw from the normal conditional" if coefficients.is_exact else "split Hamiltonian Monte Carlo"
        )

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        normal, angle = self.coefficients.at(chain.position), tuning["step size"][:, None]
        start, momentum = normal.standardise(block.read(chain.position)), chain.stream.normal(block.shape)

        def rotate(place: Node, speed: Node) -> tuple[Node, Node]:
            cosine, sine = ops.apply("cos", angle), ops.apply("sin", angle)
            return cosine * place + sine * speed, cosine * speed - sine * place

        def leap(counter: Node, old: tuple[Node, Node]) -> tuple[Node, Node]:
            place, speed = rotate(*old)
            force = place + normal.standard_slope(block.gradient(chain.position, normal.restore(place)))
            return rotate(place, speed + 2 * angle * force)

        if self.coefficients.is_exact:
            end, last = rotate(start, momentum)
        else:
            steps = ops.minimum(
                ops.floor(0.99 + QUARTER_TURN * block.units / arrays.total(angle)), _MOST_STEPS
            )
            # Half of a step, which is sometimes far shorter, for where the tails are lighter than the normal's.
            angle = angle / 2 * ops.minimum(3 * chain.stream.uniform((block.units, 1)), 1.0)
            end, last = loops.repeat(leap, (start, momentum), ops.cast(steps, int))
        log_hastings = arrays.total(momentum * momentum - last * last, 1) / 2
        return {"accepted": chain.metropolis(block, normal.restore(end), log_hastings)}

    def work(self, tuning: Tuning, info: Info) -> float:
        steps = min(np.ceil(QUARTER_TURN / tuning["step size"].mean()), _MOST_STEPS) * (
            not self.coefficients.is_exact
        )
        each = 3 * self.block.work + 2 * self.coefficients.normal.factor.size
        return float((1 + steps) * each + WORK_OF_A_COORDINATE * self.block.numbers.size)
