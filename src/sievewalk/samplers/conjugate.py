"""Gibbs draws from a conditional that was found to be of a known family.

Each draw is also put to the Metropolis-Hastings test. That always passes if the conditional is what it seemed to be,
and otherwise keeps the target invariant, as at a truncation.
"""

import numpy as np

from sievewalk.graph import arrays, ops
from sievewalk.samplers.base import Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.target.block import Block
from sievewalk.target.families import Conditional

_MISMATCH = 0.01  # in the log ratio, which is far beyond rounding
# The share of draws that may mismatch. Warm-up is stricter, so that a plan which it passes is not refused later.
_RARE_IN_WARMUP, _RARE = 0.002, 0.02


class Conjugate(Sampler):
    statistics = ("accepted", "mismatched")

    def __init__(self, conditional: Conditional) -> None:
        super().__init__(conditional.block)
        self.conditional, self.method = conditional, f"Gibbs from its {conditional.family} conditional"
        self._rare, self._work = _RARE_IN_WARMUP, conditional.work

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        old, drawn = chain.position, self.conditional.draw(chain.position, chain.stream)
        inside = arrays.all_true(ops.isfinite(drawn), -1)
        new = block.write(old, ops.where(inside[:, None], drawn, block.read(old)))
        log_hastings = self.conditional.log_density(old) - self.conditional.log_density(new)
        parts = chain.target.at(block.parts, new)
        height = block.add_up(parts)
        agrees = abs(height - chain.log_density(block) + log_hastings) < _MISMATCH
        accepted = chain.accept(block, new, parts, ops.where(inside, log_hastings, -np.inf))
        return {"accepted": accepted, "mismatched": ops.isfinite(height) & ~agrees}

    def work(self, tuning: Tuning, info: Info) -> float:
        return super().work(tuning, info) + self._work

    def check(self, info: Info, *, adapting: bool) -> None:
        self._rare = _RARE_IN_WARMUP if adapting else _RARE

    def doubt(self, info: Info) -> str | None:
        """The draws would be valid, but might seldom reach a tail that the family lacks."""
        if info["mismatched"].max() <= self._rare:
            return None
        names = ", ".join(self.block.names)
        return (
            f"the conditional of {names} is {self.conditional.family} only in places, and "
            f"{info['mismatched'].max():.0%} of its draws fell elsewhere. Use Slice or HMC for {names}."
        )
