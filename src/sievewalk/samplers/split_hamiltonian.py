"""Hamiltonian Monte Carlo for a field, with the sparse factor of its conditional as the metric.

In the standard units of the normal approximation, that normal's own dynamics are a rotation, which is done exactly.
Only the rest of the density needs steps: Shahbaba, Lan, Johnson and Neal (2014), "Split Hamiltonian Monte Carlo".
So for a normal conditional one step gives an independent draw, however large the field is.
"""

import math

from sievewalk.graph import Node, arrays, constant, loops, ops
from sievewalk.samplers.base import WORK_OF_A_COORDINATE, Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.target.block import Block
from sievewalk.target.fields import FieldNormal

QUARTER_TURN = math.pi / 2  # which makes a normal forget where it was
_MOST_STEPS = 16


class SplitHamiltonian(Sampler):
    """Its tuning is a "step size", and the "reference" and "scales" of the normal approximation."""

    method = "Hamiltonian Monte Carlo with the sparse factor of its conditional as the metric"

    def __init__(self, normal: FieldNormal) -> None:
        super().__init__(normal.block)
        self.normal, self.variables = normal, normal.variables
        # Then only constraints reject, and a shorter turn is the step of Cotter, Roberts, Stuart and White (2013).
        self._most_steps = 1 if normal.is_exact else _MOST_STEPS
        if normal.is_exact:
            self.method = "normal draws by the sparse factor of its conditional"

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        normal, position, sizes = self.normal, chain.position, tuning["step size"]
        steps = ops.minimum(
            ops.floor(QUARTER_TURN / arrays.total(sizes) * block.units + 0.5), self._most_steps
        )
        # A chain where the approximation is poor needs shorter steps than the others, and sometimes gets them.
        shorter = ops.where(chain.sweep & 7, 1.0, ops.square(chain.stream.uniform(block.shape[:1])))
        angle = (sizes * shorter)[:, None]
        cosine, sine = ops.apply("cos", angle / 2), ops.apply("sin", angle / 2)

        def rotate(values: Node, momentum: Node) -> tuple[Node, Node]:
            return cosine * values + sine * momentum, cosine * momentum - sine * values

        def leapfrog(turn: Node, state: tuple[Node, ...]) -> tuple[Node, ...]:
            values, momentum = rotate(*state[1:])
            return turn + 1, *rotate(values, momentum + angle * normal.force(position, values))

        (start,), momentum = normal.standardise(position), chain.stream.normal(block.shape)
        if normal.is_exact:
            end, last = rotate(*rotate(start, momentum))
        else:
            first: tuple[Node, ...] = constant(0), start, momentum
            _, end, last = loops.repeat_while(lambda state: state[0] < steps, leapfrog, first, _MOST_STEPS)
        values = normal.restore(position, [end])
        stretch = normal.log_jacobian(position) - normal.log_jacobian(block.write(position, values))
        log_hastings = arrays.total(momentum * momentum - last * last, -1) / 2 + stretch
        return {"accepted": chain.metropolis(block, values, log_hastings)}

    def _steps(self, tuning: Tuning) -> int:
        return min(int(QUARTER_TURN / tuning["step size"].mean() + 0.5), self._most_steps)

    def work(self, tuning: Tuning, info: Info) -> float:
        step = 3 * self.block.work + 2 * self.normal.solving_work
        finding = 0 if self.normal.by_products else self.normal.work
        return finding + WORK_OF_A_COORDINATE * self.block.numbers.size + (1 + self._steps(tuning)) * step

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        steps = self._steps(tuning)
        return [f"{self.normal.entries:,} entries in the factor"] + [f"{steps} steps"] * (steps > 1)
