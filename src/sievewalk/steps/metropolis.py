"""Metropolis-Hastings with the user's proposal: Hastings (1970)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, arrays, ops
from sievewalk.graph.passes.work import work
from sievewalk.steps.base import Move, Nodes, Rates, Step, listed_names
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.geometry import Survey
from sievewalk.steps.natural import to_free
from sievewalk.steps.posterior import Posterior
from sievewalk.steps.user_function import Function, Role, UserFunction, takes

_RATIO = "the log ratio"


class Metropolis(Step):
    """Accept or reject the user's proposal for one parameter, or for a tuple of them, as a whole.

    `propose(rng, <parameters by name>)` returns `(new, log q(old | new) - log q(new | old))`, on the natural
    scale. For a tuple of names, `new` is a tuple. An array of log ratios is summed.
    """

    def __init__(self, name: str | tuple[str, ...], propose: Function) -> None:
        super().__init__(*listed_names(name))
        self.propose = propose

    def moves(self, posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
        return [OwnProposal(Block(posterior, numbers[None]), self.names, self.propose)]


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


class OwnProposal(Move):
    method = "Metropolis with the given proposal"

    def __init__(self, block: Block, names: tuple[str, ...], propose: Function) -> None:
        super().__init__(block)
        variables, self.names = block.posterior.kernel.variables, names
        shapes = {name: variables[name].shape for name in names}
        role = _ProposalRole(f"The proposal for {', '.join(names)}", shapes | {_RATIO: ()})
        wanted = takes(propose, role.title, variables, random=True)
        self.propose = UserFunction(propose, role, {name: variables[name] for name in wanted}, random=True)
        self.faults = {
            "undefined": f"{role.title} failed or is NaN. Check the parameters of its distribution.",
            "undefined ratio": f"{role.title} has a log ratio of NaN or +inf. Check both of its densities.",
        }
        self.tallies = ("accepted", "outside", *self.faults)

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        *new, log_ratio = self.propose(block.posterior.values(chain.position), chain.stream)
        free, within = to_free(chain, dict(zip(self.names, new, strict=True)))
        inside = arrays.all_true(block.read(within))
        possible = inside & (block.log_density(block.write(chain.position, block.read(free))) > -np.inf)
        jacobians = block.log_jacobian(chain.position) - block.log_jacobian(free)
        accepted, _ = chain.metropolis(
            block, block.read(free), ops.where(inside, log_ratio + jacobians, -np.inf)
        )
        return {
            "accepted": accepted,
            "outside": ~inside,
            "undefined": arrays.any_true(ops.isnan(arrays.flatten(new))),
            "undefined ratio": possible & ~(log_ratio < np.inf),
        }

    def remarks(self, rates: Rates) -> list[str]:
        outside = float(rates["outside"].mean())
        return self.propose.remarks + [f"{outside:.0%} outside the support"] * (outside >= 0.01)

    @property
    def work(self) -> float:
        return super().work + work(self.propose.results)
