"""Envelopes Mg for rejection inside a sweep. None may depend on the present value of its block.

A bound that is found here is only the largest f / g at a few points. The accept rule makes up for the rest.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Node, Shape, arrays, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.steps.base import Nodes, Rates
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.geometry import Survey
from sievewalk.steps.natural import is_integer
from sievewalk.steps.peak import find_peak
from sievewalk.steps.posterior import combine
from sievewalk.steps.proposal import Proposal
from sievewalk.steps.user_function import Function, Role, UserFunction, takes

# In widths from the mode. A normal density over a t(2) of the same scale is greatest at one.
_PROBES = np.array([-2.25, -1, 0, 1, 2.25])
_PILOTS = 32
_LOG_MARGIN = 0.05


class Cover(NamedTuple):
    """The envelope in one sweep, in free coordinates, for each unit."""

    candidate: Callable[[], tuple[Node, Node, Node]]  # a draw from g, its log(f / g), and whether it is NaN
    log_density: Callable[[Node], Node]  # of g
    log_bound: Node
    tallies: Nodes


class Envelope(ABC):
    """Holds the reference from which the search for the mode starts. Warm-up tunes it."""

    method: str
    advice: str  # for when no candidate passes
    improves = False  # whether tuning may cure that

    def __init__(self, block: Block, survey: Survey, *, searches: bool = True) -> None:
        self.block, self.searches = block, searches
        self.tallies: tuple[str, ...] = ("undefined", "value", "log width") if searches else ("undefined",)
        self.faults: dict[str, str] = {}
        self.remarks: list[str] = []
        mode, numbers = survey.modes[0], block.numbers[:, 0]
        least = np.where(is_integer(block)[:, 0], 1.0, 1e-150)
        reference = {
            "centre": mode.centre[numbers],
            "width": mode.scales[numbers].clip(least),
            "least": least,
        }
        self.settings = reference if searches else {}

    @abstractmethod
    def cover(self, chain: Chain, block: Block, settings: Nodes) -> Cover: ...

    def adjust(self, rates: Rates) -> None:
        if self.searches:
            self.settings |= {"centre": rates["value"], "width": np.exp(rates["log width"])}


def _largest(chain: Chain, log_ratio: Callable[[Node], Node], count: int, shape: Shape) -> Node:
    def raise_to(counter: Node, so_far: Node) -> Node:
        found = log_ratio(counter)
        return ops.where(ops.isfinite(found), ops.maximum(so_far, found), so_far)

    return chain.repeat(raise_to, broadcast(-np.inf, shape), count) + _LOG_MARGIN


def _bound_near(
    chain: Chain, block: Block, log_density: Callable[[Node], Node], mode: Node, width: Node
) -> Node:
    def log_ratio(counter: Node) -> Node:
        point = (mode + width * constant(_PROBES)[counter])[:, None]
        return chain.try_values(block, point) - log_density(point)

    return _largest(chain, log_ratio, len(_PROBES), block.shape[:1])


class OwnEnvelope(Envelope):
    """Student's t with two degrees of freedom, whose tails are heavy and whose quantiles are simple."""

    method = "rejection under a t envelope at the conditional mode"
    advice = "Its conditional has no peak that can be found. Use Slice, or give a proposal."
    improves = True

    def cover(self, chain: Chain, block: Block, settings: Nodes) -> Cover:
        mode, width = find_peak(chain, block, settings["centre"], settings["width"], settings["least"])

        def log_density(point: Node) -> Node:
            return -1.5 * ops.log(2 + ops.square((point[:, 0] - mode) / width))

        def candidate() -> tuple[Node, Node, Node]:
            level = chain.stream.uniform(block.shape[:1])
            point = (mode + width * (2 * level - 1) / ops.sqrt(2 * level * (1 - level)))[:, None]
            return point, chain.try_values(block, point) - log_density(point), constant(False)

        log_bound = _bound_near(chain, block, log_density, mode, width)
        return Cover(candidate, log_density, log_bound, {"log width": ops.log(width)})


class GivenEnvelope(Envelope):
    """Without a given bound, it is sought around the mode, or among pilot draws if the proposal is joint."""

    method = "rejection from the given proposal"

    def __init__(
        self,
        block: Block,
        survey: Survey,
        proposal: Proposal,
        bound: float | Function | None,
        *,
        is_log: bool,
    ) -> None:
        super().__init__(block, survey, searches=bound is None and proposal.apart)
        self.proposal, self.is_log = proposal, is_log
        self.faults, self.remarks = dict(proposal.faults), list(proposal.remarks)
        self.advice = "The proposal misses the conditional's mass. Move it or narrow it, or leave it out."
        self.bound: UserFunction | float | None = None
        if callable(bound):
            variables = block.posterior.kernel.variables
            role = Role(f"The {'log_M' if is_log else 'M'} for {block.describe()}", {"the bound": ()})
            wanted = takes(bound, role.title, [name for name in variables if name not in block.names])
            self.bound = UserFunction(bound, role, {name: variables[name] for name in wanted})
            self.remarks += self.bound.remarks
            self.faults["undefined bound"] = f"{role.title} is NaN or infinite, or M is negative. Correct it."
            self.tallies += ("undefined bound",)
        else:
            self.bound = bound
        if bound is not None:
            self.advice = "M is far too large, or the proposal misses the mass. Leave M out to have it found."

    def cover(self, chain: Chain, block: Block, settings: Nodes) -> Cover:
        def log_density(point: Node) -> Node:
            return self.proposal.log_density(block, block.write(chain.position, point))

        def candidate() -> tuple[Node, Node, Node]:
            point, inside, undefined = self.proposal.draw(chain, block)
            log_ratio = chain.try_values(block, point) - log_density(point)
            return point, ops.where(inside & (log_ratio < np.inf), log_ratio, -np.inf), undefined

        if self.searches:
            mode, width = find_peak(chain, block, settings["centre"], settings["width"], settings["least"])
            log_bound = _bound_near(chain, block, log_density, mode, width)
            return Cover(candidate, log_density, log_bound, {"log width": ops.log(width)})
        if self.bound is None:
            return Cover(candidate, log_density, _largest(chain, lambda _: candidate()[1], _PILOTS, (1,)), {})
        values = block.posterior.values(chain.position)
        given = self.bound(values)[0] if callable(self.bound) else constant(float(self.bound))
        given = given if self.is_log else ops.log(given)
        log_bound = given - _rest_of_kernel(chain, block)
        return Cover(candidate, log_density, log_bound, {"undefined bound": ~(given < np.inf)})


def _rest_of_kernel(chain: Chain, block: Block) -> Node:
    """What the user's kernel, with the block's Jacobian, has beyond the block's density."""
    posterior, own = block.posterior, set(block.pieces)
    rest = combine([piece for piece in posterior.pieces if piece not in own])
    for name, constrained in posterior.constrained.items():
        if name not in block.names:
            rest = rest - arrays.total(constrained.log_jacobian)
    return posterior.at([rest], chain.position)[0]
