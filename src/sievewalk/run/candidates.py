"""The plans worth trying for the continuous parameters that no step names, the most promising first."""

import contextlib
from collections.abc import Iterator

import numpy as np

from sievewalk.graph import Array
from sievewalk.graph.derivatives import NotDifferentiableError
from sievewalk.run.hierarchy import MOST_CARRYING, Hierarchy
from sievewalk.steps.base import Move
from sievewalk.steps.block import Block
from sievewalk.steps.curvature import Band
from sievewalk.steps.frames import ConditionalFrame
from sievewalk.steps.geometry import Survey
from sievewalk.steps.hamiltonian import Hamiltonian
from sievewalk.steps.independence import FittedIndependence
from sievewalk.steps.interweaving import Interwoven
from sievewalk.steps.partition import partition
from sievewalk.steps.posterior import Posterior
from sievewalk.steps.random_walk import Walk
from sievewalk.steps.slice import SliceMove
from sievewalk.steps.tailored import CrankNicolson, Tailored

# Up to this many coordinates are better moved by slices or a walk than by gradients.
_FEW = 3
# Beyond this many, a fitted proposal is accepted only if the Laplace approximation is already close.
_MOST_FITTED_BLIND = 50
# More hyperparameters than this seldom mix well by carrying their groups alone.
_MOST_CARRYING_ALONE = 12


def candidates(hierarchy: Hierarchy, survey: Survey) -> Iterator[list[Move]]:
    posterior, numbers = hierarchy.posterior, hierarchy.numbers
    whole = Block(posterior, numbers[None])
    if not posterior.kernel.compiled:  # a race would cost more calls than it could save
        yield [FittedIndependence(whole, survey)]
        return

    def jumps() -> list[Move]:
        """Only a proposal that knows all the modes gets their weights right."""
        # Climbs that end at different depths of a funnel have not found different modes.
        funnel = hierarchy.levels and len(hierarchy.top)
        modes = [mode for mode in survey.modes if mode.is_smooth or not funnel]
        return [FittedIndependence(whole, survey)] if len(modes) > 1 else []

    if hierarchy.levels:
        with contextlib.suppress(NotDifferentiableError):
            if len(hierarchy.top) <= _MOST_CARRYING_ALONE:
                yield jumps() + _by_level(hierarchy, survey, centred=False)
            if len(hierarchy.top):
                yield jumps() + _by_level(hierarchy, survey, centred=True)
    if len(numbers) <= _MOST_FITTED_BLIND or survey.modes[0].is_smooth:
        yield [FittedIndependence(whole, survey)]
    woven = hierarchy.non_centred(survey.modes[0].centre)

    def weaving() -> list[Move]:
        return [
            Walk(block, survey) if block.width <= _FEW else _smooth(block, survey, alone=False)
            for block in woven
        ]

    yield [*jumps(), _smooth(whole, survey, alone=True), *weaving()]
    yield jumps() + _slices(posterior, numbers, survey) + weaving()


def _by_level(hierarchy: Hierarchy, survey: Survey, *, centred: bool) -> list[Move]:
    """Each level moves in its frame, and is then carried by its hyperparameters, which may also move by themselves."""
    moves: list[Move] = []
    still = hierarchy.top
    for level in hierarchy.levels:
        frames = [ConditionalFrame(block, level.algebra) for block in level.blocks]
        kind = CrankNicolson if isinstance(level.algebra, Band) else Tailored
        moves += [kind(frame, survey) for frame in frames]
        if 0 < len(above := hierarchy.above(level)) <= MOST_CARRYING:
            moves.append(FittedIndependence(Interwoven(above, frames), survey))
            still = np.setdiff1d(still, above)
    # The sets move apart, as the terms of one are often far dearer.
    for own in hierarchy.sets(hierarchy.top if centred else still):
        if len(own) <= _FEW:
            moves += [move for each in own[:, None] for move in _slices(hierarchy.posterior, each, survey)]
        else:
            moves.append(
                _smooth(Block(hierarchy.posterior, own[None]), survey, alone=bool(np.isin(own, still).any()))
            )
    return moves


def _smooth(block: Block, survey: Survey, *, alone: bool) -> Move:
    try:
        return Hamiltonian(block, survey, alone=alone)
    except NotDifferentiableError:
        return Walk(block, survey)


def _slices(posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
    return [SliceMove(block, survey) for block in partition(posterior, numbers, jointly=False)]
