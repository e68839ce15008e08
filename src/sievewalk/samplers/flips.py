"""Proposes to change many indicators at once: the adaptively scaled individual adaptation of Griffin, Łatuszyński
and Steel (2021), "In search of lost mixing time".

Each changes by a rule that is reversible for its tuned "shares", so if the indicators were independent with those
probabilities, every proposal would be accepted. With more than two values, the rule is that of Liu (1996).
"""

import numpy as np

from sievewalk.graph import Node, arrays, loops, ops
from sievewalk.samplers.base import Nodes, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.metropolis import Proposal
from sievewalk.samplers.unconstrain import within_interval
from sievewalk.target.block import Block


class Flips(Proposal):
    """ "shares" has a last axis for the values from "low" up. "step size" scales the chance of every change."""

    name, method = "flips", "Metropolis with tuned flips"

    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        shares, low = tuning["shares"], tuning["low"]
        old = ops.floor(block.read(chain.position) + 0.5) - low

        def share_of(values: Node) -> Node:
            return arrays.gather(shares, [*arrays.coordinates(block.shape), values])

        def offer(value: Node, state: tuple[Node, Node]) -> tuple[Node, Node]:
            chosen, left = state
            share = shares[:, :, value]
            chance = ops.where(ops.equal(old, value), 0.0, share / (1 - ops.minimum(share, present)))
            return ops.where((left >= 0) & (left < chance), value, chosen), left - chance

        present, uniform = share_of(old), chain.stream.uniform(block.shape) / tuning["step size"][:, None]
        new, _ = loops.repeat(offer, (old, uniform), shares.shape[2])
        log_hastings = arrays.reduce("add_logs", present / share_of(new), 1)
        return within_interval(low + new, chain.stream), log_hastings

    def work(self, tuning: Tuning) -> float:
        return 15 * tuning["shares"].size

    def remarks(self, tuning: Tuning) -> list[str]:
        changes = tuning["step size"] * 2 * (1 - tuning["shares"].max(axis=2)).sum(axis=1)
        return [f"about {np.mean(changes):.2g} at a time"] * (tuning["shares"].shape[1] > 1)
