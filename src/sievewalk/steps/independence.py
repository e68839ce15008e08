"""Independence Metropolis, from a fitted mixture or from the user's distribution."""

from typing import Any

import numpy as np

from sievewalk.adapt.base import Adapter, Move
from sievewalk.adapt.mixture import MixtureFit
from sievewalk.adapt.step_size import StepSize
from sievewalk.graph import Array
from sievewalk.samplers.given_proposal import GivenDistribution, GivenIndependence
from sievewalk.samplers.independence import Independent, Jump, LocalWalk, OneCoordinate, mixture_tuning
from sievewalk.samplers.metropolis import MetropolisHastings, Proposal
from sievewalk.steps.base import Step
from sievewalk.steps.random_walk import best_acceptance, first_scale
from sievewalk.steps.slice import complement
from sievewalk.target.block import Block
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target

# A mode may be cut into this many components, if it has at most so many coordinates.
MOST_COMPONENTS, WIDEST_MIXTURE = 8, 20


class Independence(Step):
    """Propose without regard to the present value.

    Args:
        names: The parameters. By default, the continuous ones that no other step names.
        proposal: A SciPy distribution on the natural scale, or a function of other parameters that returns one.
            By default, t densities are fitted in warm-up.
    """

    def __init__(self, *names: str, proposal: Any = None) -> None:
        super().__init__(*names)
        self.proposal = proposal
        self.self_tuning = proposal is None

    def moves(self, target: Target, numbers: Array, survey: Survey) -> list[Move]:
        if self.proposal is None:
            return [fitted_move(Block(target, numbers[None]), survey)]
        given = GivenDistribution(self.proposal, target, self.names or target.names_of(numbers), survey)
        moves = [Move(GivenIndependence(block, given), {}) for block in given.blocks(numbers)]
        return moves + complement(given, numbers)


def fitted_move(block: Block, survey: Survey, *, alone: bool = True) -> Move:
    """Draws from a mixture that warm-up fits, with jumps if there are several modes.

    If it is `alone`, the mixture may grow, and a walk takes over where the fit is poor.
    """
    mixture = survey.mixture(block.numbers, tamed=not block.target.kernel.compiled)
    room = max(mixture.modes, MOST_COMPONENTS if alone and block.width <= WIDEST_MIXTURE else 1)
    proposals: list[Proposal] = [Independent(), *[Jump()] * survey.needs_jumps]
    tuning = mixture_tuning(mixture, room) | {"first share": np.full(1, 0.5)}
    advantage = 10 + 5 * block.width if alone and not survey.needs_jumps else 3
    adapters: list[Adapter] = [MixtureFit(block, mixture, room, advantage)]
    if alone:
        proposals.append(LocalWalk())
        tuning["step size"] = np.full(1, first_scale(block))
        adapters.append(
            StepSize(best_acceptance(block), lambda info: (info["accepted walk"], info["tried walk"]))
        )
    if not survey.needs_jumps:
        proposals.append(OneCoordinate())
    return Move(MetropolisHastings(block, *proposals), tuning, *adapters)
