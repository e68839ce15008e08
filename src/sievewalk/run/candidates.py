"""The plans worth trying for the continuous parameters that no step names, the most promising first."""

import contextlib
from collections.abc import Iterator

import numpy as np

from sievewalk.graph import Array
from sievewalk.graph.passes.derivatives import NotDifferentiableError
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
_CHEAP_SLICES = 20_000  # in coordinates times the work of the kernel


def candidates(hierarchy: Hierarchy, survey: Survey) -> Iterator[list[Move]]:
    posterior, numbers = hierarchy.posterior, hierarchy.numbers
    whole = Block(posterior, numbers[None])
    if not posterior.kernel.compiled:  # a race would cost more calls than it could save
        yield [FittedIndependence(whole, survey)]
        return

    def jumps() -> list[Move]:
        """Only a proposal that knows all the modes gets their weights right."""
        return [FittedIndependence(whole, survey)] if len(survey.modes) > 1 else []

    if hierarchy.levels:
        with contextlib.suppress(NotDifferentiableError):
            for centred in (False, True):
                if len(hierarchy.top) if centred else len(hierarchy.top) <= _MOST_CARRYING_ALONE:
                    # The moves that carry the levels jump among the modes of the marginal.
                    joint = survey.modes[0].covered is None
                    yield (jumps() if joint else []) + _by_level(hierarchy, survey, centred=centred)
    if len(numbers) <= _MOST_FITTED_BLIND or survey.modes[0].is_smooth:
        # A fit seems good in the bulk while it misses the neck of a funnel, or what a rare integer allows.
        regular = survey.modes[0].is_smooth and all(
            each.dtype is float for each in posterior.supports.values()
        )
        guarded = not regular and len(numbers) * posterior.work < _CHEAP_SLICES
        local = (_slices(posterior, numbers, survey) if guarded else []) + _weaving(
            hierarchy, numbers, survey
        )
        yield [FittedIndependence(whole, survey, leading=True), *local]
    yield [*jumps(), _smooth(whole, survey, alone=True), *_weaving(hierarchy, numbers, survey)]
    yield jumps() + _slices(posterior, numbers, survey) + _weaving(hierarchy, numbers, survey)


def _by_level(hierarchy: Hierarchy, survey: Survey, *, centred: bool) -> list[Move]:
    """Each level moves in its frame, and is then carried by its hyperparameters, which may also move by themselves."""
    moves: list[Move] = []
    still = unframed = hierarchy.top
    for level in hierarchy.levels:
        frames = [ConditionalFrame(block, level.algebra) for block in level.blocks]
        kind = CrankNicolson if isinstance(level.algebra, Band) else Tailored
        moves += [kind(frame, survey) for frame in frames]
        if 0 < len(above := hierarchy.above(level)) <= MOST_CARRYING:
            moves.append(FittedIndependence(Interwoven(above, frames), survey))
            still = np.setdiff1d(still, above)
        if len(above) > MOST_CARRYING or any(frame.curved for frame in frames):
            unframed = np.union1d(unframed, level.numbers)
    # The sets move apart, as the terms of one are often far dearer.
    for own in hierarchy.sets(hierarchy.top if centred else still):
        if len(own) <= _FEW:
            moves += [move for each in own[:, None] for move in _slices(hierarchy.posterior, each, survey)]
        else:
            alone = bool(np.isin(own, still).any())
            moves.append(_smooth(Block(hierarchy.posterior, own[None]), survey, alone=alone))
    return moves + _weaving(hierarchy, unframed, survey)


def _weaving(hierarchy: Hierarchy, among: Array, survey: Survey) -> list[Move]:
    """Non-centred moves for any groups among these coordinates."""
    blocks = hierarchy.non_centred(survey.modes[0].centre, among)
    return [
        Walk(each, survey) if each.width <= _FEW else _smooth(each, survey, alone=False) for each in blocks
    ]


def _smooth(block: Block, survey: Survey, *, alone: bool) -> Move:
    try:
        return Hamiltonian(block, survey, alone=alone)
    except NotDifferentiableError:
        return Walk(block, survey)


def _slices(posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
    return [SliceMove(block, survey) for block in partition(posterior, numbers, jointly=False)]
