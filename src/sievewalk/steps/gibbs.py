"""Gibbs steps, and Metropolis steps with the user's own proposal."""

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.samplers.conjugate import Conjugate
from sievewalk.samplers.enumeration import Enumeration
from sievewalk.samplers.gibbs import OwnDraw
from sievewalk.samplers.own_proposal import OwnProposal
from sievewalk.samplers.user_function import Function
from sievewalk.steps.base import Step, listed_names
from sievewalk.steps.slice import Slice, slice_move
from sievewalk.target.block import Block
from sievewalk.target.conjugacy import conditionals
from sievewalk.target.partition import partition
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target


class Gibbs(Step):
    """Draw from the full conditional of one parameter, or of a tuple of them.

    `draw(rng, <other parameters by name>)` returns the new value, or a tuple of them. It uses `rng` as a
    NumPy `Generator`, or passes it to a SciPy `rvs`. Without `draw`, an `Integer` is enumerated, and a
    conjugate conditional is found in the kernel.
    """

    def __init__(self, name: str | tuple[str, ...], draw: Function | None = None) -> None:
        super().__init__(*listed_names(name))
        self.draw, self.self_tuning = draw, draw is None

    def moves(self, target: Target, numbers: Array, survey: Survey) -> list[Move]:
        if self.draw is not None:
            return [Move(OwnDraw(Block(target, numbers[None]), self.names, self.draw), {})]
        whole = [name for name in self.names if target.supports[name].dtype is int]
        moves, left = conjugate_moves(target, [name for name in self.names if name not in whole], survey)
        if len(left):
            name = target.names_of(left)[0]
            cause = (
                target.kernel.explain()
                if target.kernel.obstacle
                else (
                    f"The conditional of {name} is not a proper normal, gamma, inverse gamma, beta, Dirichlet, Wishart "
                    "or inverse Wishart."
                )
            )
            raise ModelError(
                f"{name} is continuous, and {self} has no draw for it. {cause} Give one, as in Gibbs({name!r}, "
                f"lambda rng, ...: ...), or use Slice({name!r}) or Reject({name!r})."
            )
        for block in partition(target, target.numbers_of(whole), jointly=False) if whole else ():
            moves.append(Move(sampler := Enumeration(block), sampler.ranges))
            if not sampler.complete:  # a slice can go any distance
                moves.append(slice_move(block, survey))
        return moves


def conjugate_moves(target: Target, names: list[str], survey: Survey) -> tuple[list[Move], Array]:
    """A draw for each conditional of a known family, and the coordinates that have none."""
    found = conditionals(target, names, survey)
    drawn = target.numbers_of(name for each in found for name in each.block.names)
    moves = []
    for each in found:
        moves.append(Move(Conjugate(each), {}))
        if each.overflows:  # then hardly any draw may be inside
            moves += Slice().moves(target, each.block.numbers.ravel(), survey)
    return moves, np.setdiff1d(target.numbers_of(names), drawn)


class Metropolis(Step):
    """Accept or reject the user's proposal for one parameter, or for a tuple of them, as a whole.

    `propose(rng, <parameters by name>)` returns `(new, log q(old | new) - log q(new | old))`, on the natural
    scale. For a tuple of names, `new` is a tuple. An array of log ratios is summed.
    """

    def __init__(self, name: str | tuple[str, ...], propose: Function) -> None:
        super().__init__(*listed_names(name))
        self.propose = propose

    def moves(self, target: Target, numbers: Array, survey: Survey) -> list[Move]:
        return [Move(OwnProposal(Block(target, numbers[None]), self.names, self.propose), {})]
