"""Metropolis with coefficients integrated out: Liu (1994), "The collapsed Gibbs sampler".

As the block moves, the coefficients keep their standard values under a normal approximation that follows it. If their
conditional is normal, the ratio is then that of the block's marginal density. If not, the move is still valid: it is
the automatic jump of Green (2003), "Trans-dimensional Markov chain Monte Carlo".
"""

from typing import cast

import numpy as np

from sievewalk.graph import Array, Node, arrays, ops
from sievewalk.graph.node import broadcast
from sievewalk.samplers.base import WORK_OF_A_COORDINATE, Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.metropolis import Proposal
from sievewalk.samplers.split_hamiltonian import SplitHamiltonian
from sievewalk.target.block import Block
from sievewalk.target.coefficients import Coefficients, Normal
from sievewalk.target.fields import FieldNormal
from sievewalk.target.target import Position


class Carrying(Block):
    """A block whose moves also change the coefficients."""

    def __init__(self, numbers: Array, coefficients: Coefficients) -> None:
        super().__init__(coefficients.target, numbers)
        self.coefficients = coefficients
        self.joint = Block(
            self.target, np.hstack([numbers, coefficients.block.numbers.reshape(self.units, -1)])
        )

    @property
    def written(self) -> list[str]:
        return self.joint.names

    def describe(self) -> str:
        return (
            f"{super().describe()}, with {', '.join(self.coefficients.block.names)} {self.coefficients.how}"
        )


class Refresh(SplitHamiltonian):
    """The coefficients' own move. All the units share one step size."""

    def __init__(self, coefficients: Coefficients) -> None:
        super().__init__(cast(FieldNormal, coefficients))
        self.method = (
            "draws from the normal conditional" if coefficients.is_exact else "split Hamiltonian Monte Carlo"
        )

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        return super().step(chain, block, {"step size": broadcast(tuning["step size"], (block.units,))})

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        return []


class Collapsed(Sampler):
    """Makes several `tries`, each of which takes one factorisation, once in `period` sweeps (a power of two)."""

    uses_density = False

    def __init__(self, block: Carrying, proposal: Proposal, tries: int, period: int = 1) -> None:
        super().__init__(block)
        self.coefficients, self.joint = block.coefficients, block.joint
        self.proposal, self.method, self.tries, self.period = proposal, proposal.method, tries, period

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        coefficients, joint, start = self.coefficients, self.joint, chain.position
        normal = coefficients.at(start)
        standard = normal.standardise(coefficients.block.read(start))

        def log_marginal(position: Position, normal: Normal) -> Node:
            volumes = arrays.reshape(normal.log_volume, (block.units, -1))
            return joint.log_density(position) + arrays.total(volumes, 1)

        def attempt(_: Node, old: tuple[Node, Node, Node]) -> tuple[Node, Node, Node]:
            values, height, count = old
            chain.position = joint.write(start, values)
            proposed, log_hastings = self.proposal.propose(chain, block, tuning)
            moved = block.write(start, proposed)
            normal = coefficients.at(moved)
            moved = coefficients.block.write(moved, normal.restore(standard))
            new_height = log_marginal(moved, normal)
            taken = ops.log(chain.stream.uniform((block.units,))) < new_height - height + log_hastings
            return (
                ops.where(taken[:, None], joint.read(moved), values),
                ops.where(taken, new_height, height),
                count + ops.cast(taken, float),
            )

        first = joint.read(start), log_marginal(start, normal), broadcast(0.0, (block.units,))
        due = ops.equal(chain.sweep & (self.period - 1), 0) if self.period > 1 else True
        values, _, count = chain.repeat(attempt, first, ops.where(due, self.tries, 0))
        chain.position = joint.write(start, values)
        return {"accepted": count * self.period / self.tries}

    def work(self, tuning: Tuning, info: Info) -> float:
        each = self.coefficients.work + self.joint.work + WORK_OF_A_COORDINATE * self.block.numbers.size
        return each + self.tries / self.period * (each + self.proposal.work(tuning))

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        return self.proposal.remarks(tuning)
