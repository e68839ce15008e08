"""Metropolis-Hastings with the user's proposal: Hastings (1970)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Node, arrays, ops
from sievewalk.graph.passes.work import work
from sievewalk.results.arguments import takes
from sievewalk.samplers.base import Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.unconstrain import to_free
from sievewalk.samplers.user_function import Function, Role, UserFunction
from sievewalk.target.block import Block

_RATIO = "the log ratio"


@dataclass(frozen=True)
class _ProposalRole(Role):
    def split(self, result: Any) -> list[Any]:
        *names, _ = self.results
        if not isinstance(result, tuple) or len(result) != 2:
            raise ModelError(
                f"{self.title} must return a tuple: (new, log q(old | new) - log q(new | old)). "
                "The second is 0 for a symmetric proposal."
            )
        new = Role(self.title, {name: self.results[name] for name in names}).split(result[0])
        ratio = self.as_floats(_RATIO, result[1])
        return [*new, arrays.total(ratio) if isinstance(ratio, Node) else ratio.sum()]


class OwnProposal(Sampler):
    method = "Metropolis with the given proposal"

    def __init__(self, block: Block, names: tuple[str, ...], propose: Function) -> None:
        super().__init__(block)
        variables, self.names = block.target.kernel.variables, names
        shapes = {name: variables[name].shape for name in names}
        role = _ProposalRole(f"The proposal for {', '.join(names)}", shapes | {_RATIO: ()})
        wanted = takes(propose, role.title, variables, random=True)
        self.propose = UserFunction(propose, role, {name: variables[name] for name in wanted}, random=True)
        self.faults = {
            "undefined": f"{role.title} failed or is NaN. Check the parameters of its distribution.",
            "undefined ratio": f"{role.title} has a log ratio of NaN or +inf. Check both of its densities.",
        }
        self.statistics = ("accepted", "outside", *self.faults)

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        *new, log_ratio = self.propose(block.target.values(chain.position), chain.stream)
        free, within = to_free(chain, dict(zip(self.names, new, strict=True)))
        inside = arrays.all_true(block.read(within))
        possible = inside & (block.log_density(block.write(chain.position, block.read(free))) > -np.inf)
        jacobians = block.log_jacobian(chain.position) - block.log_jacobian(free)
        accepted = chain.metropolis(
            block, block.read(free), ops.where(inside, log_ratio + jacobians, -np.inf)
        )
        return {
            "accepted": accepted,
            "outside": ~inside,
            "undefined": arrays.any_true(ops.isnan(arrays.flatten(new))),
            "undefined ratio": possible & ~(log_ratio < np.inf),
        }

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        outside = float(info["outside"].mean())
        return self.propose.remarks + [f"{outside:.0%} outside the support"] * (outside >= 0.01)

    def work(self, tuning: Tuning, info: Info) -> float:
        return super().work(tuning, info) + work(self.propose.results)
