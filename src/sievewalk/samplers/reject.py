"""Acceptance-rejection from a full conditional, made valid for any envelope: Tierney (1994), section 2.3.4.

Candidates come from g until one passes the usual test against Mg. The chain moves from x to that y with
probability min(1, w(y) / w(x)), where w = max(1, f / Mg). Where the envelope holds, y is an exact draw.
"""

import math
from typing import NamedTuple

import numpy as np

from sievewalk.errors import EnvelopeError
from sievewalk.graph import Node, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.samplers.base import WORK_OF_A_COORDINATE, Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.envelopes import Envelope
from sievewalk.target.block import Block

_MOST_WORK = 5e7  # of the tries in one sweep
_TOLERANCE = 1e-9  # a bound that is exact but for rounding has not failed


class _Search(NamedTuple):
    passed: Node  # the first candidate to pass
    log_ratio: Node  # its log(f / g)
    found: Node
    tries: Node
    undefined: Node


class Rejection(Sampler):
    def __init__(self, envelope: Envelope) -> None:
        super().__init__(envelope.block)
        self.envelope, self.method = envelope, envelope.method
        self.faults = envelope.faults
        self.statistics = ("accepted", "tries", "exhausted", "failed", *envelope.statistics)
        self.most_tries = int(np.clip(_MOST_WORK / self._work_of_a_try, 64, 2000))

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        stream, shape, here = chain.stream, block.shape[:1], block.read(chain.position)
        cover = self.envelope.cover(chain, block, tuning)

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
        return {"accepted": accepted, "value": block.read(chain.position)[:, 0], **counts, **cover.statistics}

    def check(self, info: Info, *, adapting: bool) -> None:
        super().check(info, adapting=adapting)
        judged = not (adapting and self.envelope.improves) and info["trials"] >= 40
        if judged and info["exhausted"].mean() > 0.98:
            raise EnvelopeError(
                f"Rejection for {self.block.describe()} almost never accepts one of its {self.most_tries:,} "
                f"candidates. {self.envelope.advice}"
            )

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        tries, failed, exhausted = (float(info[name].mean()) for name in ("tries", "failed", "exhausted"))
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

    def work(self, tuning: Tuning, info: Info) -> float:
        """Finding the envelope and a candidate takes about 16 evaluations."""
        return 16 * self._work_of_a_try
