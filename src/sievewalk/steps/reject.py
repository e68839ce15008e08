"""Acceptance-rejection from a full conditional."""

import math
import numbers as number_types
from typing import Any

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.adapt.moments import UsualPeak
from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.samplers.envelopes import Envelope, GivenEnvelope, OwnEnvelope
from sievewalk.samplers.given_proposal import GivenDistribution
from sievewalk.samplers.reject import Rejection
from sievewalk.samplers.unconstrain import is_integer
from sievewalk.samplers.user_function import Function
from sievewalk.steps.base import Step, listed_names
from sievewalk.steps.slice import complement
from sievewalk.target.partition import partition
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target


class Reject(Step):
    """Draw from the full conditional by rejection, under an envelope at its mode or under `M * proposal`.

    `proposal` is a SciPy distribution. `M`, or `log_M`, bounds the model's whole kernel over the proposal's
    density, with the other parameters at their present values; without it, it is found in each sweep. Each
    of the three may be a function of those parameters. The chain is valid even if the bound is too low.
    """

    def __init__(
        self,
        name: str | tuple[str, ...],
        *,
        proposal: Any = None,
        M: float | Function | None = None,
        log_M: float | Function | None = None,
    ) -> None:
        super().__init__(*listed_names(name))
        if M is not None and log_M is not None:
            raise ModelError(f"Give {self} either M or log_M, not both.")
        self.proposal, self.bound, self.is_log = proposal, log_M if M is None else M, M is None
        if self.bound is None:
            return
        if proposal is None:
            raise ModelError(f"M bounds kernel / proposal, so {self} needs a proposal too. Or leave M out.")
        least = -math.inf if self.is_log else 0
        if not (
            callable(self.bound)
            or (isinstance(self.bound, number_types.Real) and least < self.bound < math.inf)
        ):
            wanted = "log_M must be a finite" if self.is_log else "M must be a positive"
            raise ModelError(f"{wanted} number, or a function of the other parameters, not {self.bound!r}.")

    def moves(self, target: Target, numbers: Array, survey: Survey) -> list[Move]:
        if self.proposal is None:
            return [_move(OwnEnvelope(block), survey) for block in partition(target, numbers, jointly=False)]
        given = GivenDistribution(self.proposal, target, self.names, survey)
        blocks = given.blocks(numbers, whole=self.bound is not None)
        moves = [
            _move(GivenEnvelope(block, given, self.bound, is_log=self.is_log), survey) for block in blocks
        ]
        return moves + complement(given, numbers)


def _move(envelope: Envelope, survey: Survey) -> Move:
    if not envelope.searches:
        return Move(Rejection(envelope), {})
    mode, numbers = survey.modes[0], envelope.block.numbers[:, 0]
    least = np.where(is_integer(envelope.block)[:, 0], 1.0, 1e-150)
    tuning = {"centre": mode.centre[numbers], "width": mode.widths[numbers].clip(least), "least": least}
    return Move(Rejection(envelope), tuning | envelope.limits, UsualPeak())
