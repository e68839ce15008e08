"""Metropolis-Hastings, from one proposal or from a random choice of several: Tierney (1994), section 2.4."""

from abc import ABC, abstractmethod

from sievewalk.graph import Node, constant, ops
from sievewalk.samplers.base import Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.target.block import Block


class Proposal(ABC):
    name: str  # of its statistics
    method: str

    @abstractmethod
    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        """New values, and each unit's log q(old | new) - log q(new | old)."""

    @abstractmethod
    def work(self, tuning: Tuning) -> float: ...

    @abstractmethod
    def remarks(self, tuning: Tuning) -> list[str]: ...


class MetropolisHastings(Sampler):
    """Of several proposals, the first has the tuning's "first share", and the others split the rest evenly."""

    def __init__(self, block: Block, *proposals: Proposal) -> None:
        super().__init__(block)
        self.proposals, self.method = proposals, proposals[0].method
        self.statistics += tuple(
            f"{what} {each.name}" for each in proposals for what in ("tried", "accepted")
        )

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        (values, log_hastings), *others = (each.propose(chain, block, tuning) for each in self.proposals)
        chosen = constant(0.0)
        if others:
            share = tuning["first share"][0]
            chosen = ops.maximum(
                1 + ops.floor(len(others) * (chain.stream.uniform() - share) / (1 - share)), chosen
            )
        tried = [ops.equal(chosen, number) for number in range(len(self.proposals))]
        for taken, other in zip(tried[1:], others, strict=True):
            values, log_hastings = (
                ops.where(taken, other[0], values),
                ops.where(taken, other[1], log_hastings),
            )
        info = {"accepted": chain.metropolis(block, values, log_hastings)}
        for taken, each in zip(tried, self.proposals, strict=True):
            info |= {f"tried {each.name}": taken, f"accepted {each.name}": taken & info["accepted"]}
        return info

    def work(self, tuning: Tuning, info: Info) -> float:
        return super().work(tuning, info) + sum(each.work(tuning) for each in self.proposals)

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        first, *others = self.proposals
        return first.remarks(tuning) + [
            f"{info[f'tried {each.name}'].mean():.0%} by {each.method}" for each in others
        ]
