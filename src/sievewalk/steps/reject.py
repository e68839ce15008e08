"""Acceptance-rejection from a full conditional, made valid for any envelope: Tierney (1994), section 2.3.4.

Candidates come from g until one passes the usual test against Mg. The chain moves from x to that y with
probability min(1, w(y) / w(x)), where w = max(1, f / Mg). Where the envelope holds, y is an exact draw.
"""

import math
import numbers as number_types
from typing import Any, NamedTuple

import numpy as np

from sievewalk.errors import EnvelopeError, ModelError
from sievewalk.graph import Array, Node, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.steps.base import WORK_OF_A_COORDINATE, Move, Nodes, Rates, Step, listed_names
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.envelopes import Envelope, GivenEnvelope, OwnEnvelope
from sievewalk.steps.geometry import Survey
from sievewalk.steps.partition import partition
from sievewalk.steps.posterior import Posterior
from sievewalk.steps.proposal import Proposal
from sievewalk.steps.propriety import require_proper_conditionals
from sievewalk.steps.user_function import Function

_FEWEST_TRIES, _MOST_TRIES, _MOST_WORK = 64, 2000, 5e7
_HOPELESS_RATE, _FEWEST_TRIALS = 0.98, 40
_WINDOWS_CHECKED = 2
_TOLERANCE = 1e-9  # a bound that is exact but for rounding has not failed
_USUAL_EVALUATIONS = 16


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

    def moves(self, posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
        if self.proposal is None:
            return [
                Rejection(OwnEnvelope(each, survey)) for each in partition(posterior, numbers, jointly=False)
            ]
        proposal = Proposal(self.proposal, posterior, self.names, survey)
        moves: list[Move] = [
            Rejection(GivenEnvelope(block, survey, proposal, self.bound, is_log=self.is_log))
            for block in proposal.blocks(numbers, whole=self.bound is not None)
        ]
        return moves + proposal.complement(numbers)


class _Search(NamedTuple):
    passed: Node  # the first candidate to pass
    log_ratio: Node  # its log(f / g)
    found: Node
    tries: Node
    undefined: Node


class Rejection(Move):
    def __init__(self, envelope: Envelope) -> None:
        super().__init__(envelope.block)
        self.envelope, self.method = envelope, envelope.method
        self.settings, self.faults = envelope.settings, envelope.faults
        self.tallies = ("accepted", "tries", "exhausted", "failed", *envelope.tallies)
        self.most_tries = int(np.clip(_MOST_WORK / self._work_of_a_try, _FEWEST_TRIES, _MOST_TRIES))
        self._windows, self._tuned = 0, False

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        stream, shape, here = chain.stream, block.shape[:1], block.read(chain.position)
        cover = self.envelope.cover(chain, block, settings)

        def attempt(_: Node, old: _Search) -> _Search:
            candidate, log_ratio, is_nan = cover.candidate()
            passes = log_ratio - cover.log_bound > -stream.exponential(shape)
            passes &= ~old.found & (log_ratio < math.inf)  # which is an overflow
            return _Search(
                ops.where(passes[:, None], candidate, old.passed),
                ops.where(passes, log_ratio, old.log_ratio),
                old.found | passes,
                old.tries + ~old.found,
                old.undefined | is_nan,
            )

        # Whether the tries run out does not depend on the present value, so staying put is then valid.
        zeros = broadcast(0.0, shape)
        new, new_ratio, found, tries, undefined = chain.repeat(
            attempt,
            _Search(here, zeros, zeros > 0, zeros, constant(False)),
            self.most_tries,
            proceed=lambda state: chain.waits_for(~state.found),
        )
        old_ratio = chain.log_density(block) - cover.log_density(here)
        log_odds = ops.maximum(new_ratio, cover.log_bound) - ops.maximum(old_ratio, cover.log_bound)
        near = found & (abs(new - here)[:, 0] <= cover.reach)
        accepted = near & (log_odds > -stream.exponential(shape))
        chain.position = block.write(chain.position, ops.where(accepted[:, None], new, here))
        failed = near & (ops.maximum(old_ratio, new_ratio) > cover.log_bound + _TOLERANCE)
        counts = {"tries": tries, "exhausted": ~found, "failed": failed, "undefined": undefined}
        return {"accepted": accepted, "value": block.read(chain.position)[:, 0], **counts, **cover.tallies}

    def adjust(self, rates: Rates) -> None:
        self.envelope.adjust(rates)

    def learn(self, draws: Array) -> None:
        self._windows += 1
        if self._windows <= _WINDOWS_CHECKED:
            require_proper_conditionals(self.block, draws, self._windows)

    def finish_learning(self) -> None:
        if not self._windows:  # there was no warm-up to speak of
            self.learn(self.envelope.survey.modes[0].centre[None, None])
        self._tuned = True

    def check(self, rates: Rates) -> None:
        super().check(rates)
        judged = (self._tuned or not self.envelope.improves) and rates["trials"] >= _FEWEST_TRIALS
        if judged and rates["exhausted"].mean() > _HOPELESS_RATE:
            raise EnvelopeError(
                f"Rejection for {self.block.describe()} almost never accepts one of its {self.most_tries:,} "
                f"candidates. {self.envelope.advice}"
            )

    def remarks(self, rates: Rates) -> list[str]:
        tries, failed, exhausted = (float(rates[name].mean()) for name in ("tries", "failed", "exhausted"))
        remarks = [*self.envelope.remarks, f"{tries:.1f} candidates a draw"]
        remarks.append(
            f"the envelope failed in {100 * failed:.3g}% of draws (corrected)"
            if failed
            else "the envelope never failed"
        )
        return remarks + [f"no candidate passed in {exhausted:.0%}"] * (exhausted >= 0.01)

    @property
    def _work_of_a_try(self) -> float:
        return self.block.work + WORK_OF_A_COORDINATE * self.block.numbers.size

    @property
    def work(self) -> float:
        return _USUAL_EVALUATIONS * self._work_of_a_try
