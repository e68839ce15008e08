"""Slice sampling, by itself or to reach what another step cannot."""

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.adapt.moments import SliceWidth
from sievewalk.graph import Array
from sievewalk.samplers.given_proposal import GivenDistribution
from sievewalk.samplers.slice import SteppingOut
from sievewalk.samplers.unconstrain import is_integer
from sievewalk.steps.base import Step
from sievewalk.target.block import Block
from sievewalk.target.partition import partition
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target


class Slice(Step):
    """Update one coordinate at a time, uniformly over the stretch where the density is above a random level."""

    self_tuning = True

    def moves(self, target: Target, numbers: Array, survey: Survey) -> list[Move]:
        return [slice_move(block, survey) for block in partition(target, numbers, jointly=False)]


def slice_move(block: Block, survey: Survey) -> Move:
    adapter = SliceWidth(least=np.where(is_integer(block)[:, 0], 4, 1e-150))
    return Move(SteppingOut(block), {**adapter.width(survey.modes[0].widths[block.numbers[:, 0]])}, adapter)


def complement(given: GivenDistribution, numbers: Array) -> list[Move]:
    """Moves that reach what a proposal does not. Without them, chains could agree on a truncated law."""
    if given.covers and not any(map(given.neglects_tails, given.blocks(numbers))):
        return []
    moves = Slice().moves(given.target, numbers, given.survey)
    for move in moves:
        move.sampler.method += (
            f" (as the proposal does not cover the {'tails' if given.covers else 'support'})"
        )
    return moves
