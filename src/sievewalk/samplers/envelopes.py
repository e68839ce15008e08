"""Envelopes Mg for rejection inside a sweep. None may depend on the present value of its block.

A bound that is found here is only the largest f / g at a few points. The accept rule makes up for the rest.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, Node, Operand, Shape, arrays, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.results.arguments import takes
from sievewalk.samplers.base import Nodes
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.given_proposal import GivenDistribution
from sievewalk.samplers.peak import find_peak
from sievewalk.samplers.user_function import Function, Role, UserFunction
from sievewalk.target.block import Block
from sievewalk.target.target import combine

# In widths from the mode. A normal density over a Cauchy of the same scale is greatest at one.
_PROBES = np.array([-2.25, -1, 0, 1, 2.25])
# On a log scale, a Cauchy would reach numbers such as 1e18, where many kernels are rounding noise. So there
# a move may go only this far, plus six of the envelope's scales.
_REACH = 16.0
_PILOTS = 32  # draws among which a joint proposal's bound is sought


class Cover(NamedTuple):
    """The envelope in one sweep, in free coordinates, for each unit."""

    candidate: Callable[[], tuple[Node, Node, Node]]  # a draw from g, its log(f / g), and whether it is NaN
    log_density: Callable[[Node], Node]  # of g
    log_bound: Node
    statistics: Nodes
    reach: Operand = np.inf  # a longer move is refused, which is fair both ways


class Envelope(ABC):
    """If it `searches` for the mode, it starts from the tuning's "centre" and "width"."""

    method: str
    advice: str  # for when no candidate passes
    improves = False  # whether tuning may cure that

    def __init__(self, block: Block, *, searches: bool = True) -> None:
        self.block, self.searches = block, searches
        self.statistics: tuple[str, ...] = ("undefined", "value", "log width") if searches else ("undefined",)
        self.faults: dict[str, str] = {}
        self.remarks: list[str] = []
        self.limits: dict[str, Array] = {}  # any fixed tuning

    @abstractmethod
    def cover(self, chain: Chain, block: Block, tuning: Nodes) -> Cover: ...


def _at_each(chain: Chain, row: Callable[[Node], Node], shape: Shape) -> Node:
    """`row(number)` for each row of the shape. It is a loop so that the kernel is compiled only once."""

    def fill(number: Node, rows: Node) -> Node:
        return ops.where(ops.equal(np.arange(shape[0])[:, None], number), row(number), rows)

    return chain.repeat(fill, broadcast(0.0, shape), shape[0])


def _bound(log_ratios: Node) -> Node:
    """With a margin of 5%."""
    return arrays.reduce("maximum", ops.where(ops.isfinite(log_ratios), log_ratios, -np.inf), 0) + 0.05


class OwnEnvelope(Envelope):
    """A Cauchy density, as few conditionals have heavier tails.

    Each side has the scale of a normal that falls as far by the outermost probe: the split t of Geweke (1989).
    """

    method = "rejection under a Cauchy envelope at the conditional mode"
    advice = "Its conditional has no peak that can be found. Use Slice, or give a proposal."
    improves = True

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        target = block.target
        natural = [name for name in block.names if target.constrained[name].log_jacobian.is_filled_with(0)]
        self.limits["reach"] = np.where(
            np.isin(block.numbers[:, 0], target.numbers_of(natural)), np.inf, _REACH
        )

    def cover(self, chain: Chain, block: Block, tuning: Nodes) -> Cover:
        stream, shape = chain.stream, block.shape[:1]
        mode, width = find_peak(chain, block, tuning["centre"], tuning["width"], tuning["least"])
        points = mode + width * _PROBES[:, None]
        heights = _at_each(chain, lambda probe: chain.try_values(block, points[probe][:, None]), points.shape)
        falls = arrays.reduce("maximum", heights, 0) - heights[np.array([0, -1])]
        widenings = ops.clip(_PROBES[-1] / ops.sqrt(2 * falls), 0.5, 8.0)
        left, right = width * ops.where(ops.isnan(falls), 1.0, widenings)

        def log_cauchy(x: Node) -> Node:
            return -ops.log(1 + ops.square((x - mode) / ops.where(x < mode, left, right)))

        def candidate() -> tuple[Node, Node, Node]:
            scale = ops.where(stream.uniform(shape) * (left + right) < left, -left, right)
            rise, run = stream.normal((2, *shape))
            x = mode + scale * abs(rise / run)
            return x[:, None], chain.try_values(block, x[:, None]) - log_cauchy(x), constant(False)

        log_bound = _bound(heights - log_cauchy(points))
        reach = tuning["reach"] + 6 * ops.maximum(left, right)
        return Cover(
            candidate, lambda point: log_cauchy(point[:, 0]), log_bound, {"log width": ops.log(width)}, reach
        )


class GivenEnvelope(Envelope):
    """Without a given bound, it is sought around the mode, or among pilot draws if the proposal is joint."""

    method = "rejection from the given proposal"

    def __init__(
        self,
        block: Block,
        proposal: GivenDistribution,
        bound: float | Function | None,
        *,
        is_log: bool,
    ) -> None:
        super().__init__(block, searches=bound is None and proposal.apart)
        self.proposal, self.is_log = proposal, is_log
        self.faults, self.remarks = dict(proposal.faults), list(proposal.remarks)
        self.advice = "The proposal fits the conditional badly. Match its centre and spread, or leave it out."
        self.bound: UserFunction | float | None = None
        if callable(bound):
            variables = block.target.kernel.variables
            role = Role(f"The {'log_M' if is_log else 'M'} for {block.describe()}", {"the bound": ()})
            wanted = takes(bound, role.title, [name for name in variables if name not in block.names])
            self.bound = UserFunction(bound, role, {name: variables[name] for name in wanted})
            self.remarks += self.bound.remarks
            self.faults["undefined bound"] = f"{role.title} is NaN or infinite, or M is negative. Correct it."
            self.statistics += ("undefined bound",)
        else:
            self.bound = bound
        if bound is not None:
            self.advice = "M is far too large, or the proposal misses the mass. Leave M out to have it found."

    def cover(self, chain: Chain, block: Block, tuning: Nodes) -> Cover:
        def log_density(point: Node) -> Node:
            return self.proposal.log_density(block, block.write(chain.position, point))

        def candidate() -> tuple[Node, Node, Node]:
            point, inside, undefined = self.proposal.draw(chain, block)
            log_ratio = chain.try_values(block, point) - log_density(point)
            return point, ops.where(inside, log_ratio, -np.inf), undefined

        if self.searches:
            mode, width = find_peak(chain, block, tuning["centre"], tuning["width"], tuning["least"])
            points = (mode + width * _PROBES[:, None])[..., None]
            log_ratios = _at_each(
                chain,
                lambda at: chain.try_values(block, points[at]) - log_density(points[at]),
                points.shape[:2],
            )
            return Cover(candidate, log_density, _bound(log_ratios), {"log width": ops.log(width)})
        if self.bound is None:
            return Cover(
                candidate, log_density, _bound(_at_each(chain, lambda _: candidate()[1], (_PILOTS, 1))), {}
            )
        values = block.target.values(chain.position)
        given = self.bound(values)[0] if callable(self.bound) else constant(float(self.bound))
        given = given if self.is_log else ops.log(given)
        log_bound = given - _rest_of_kernel(chain, block)
        return Cover(candidate, log_density, log_bound, {"undefined bound": ~(given < np.inf)})


def _rest_of_kernel(chain: Chain, block: Block) -> Node:
    """What the user's kernel, with the block's Jacobian, has beyond the block's density."""
    target, own = block.target, set(block.factors)
    rest = combine([factor for factor in target.factors if factor not in own])
    for name, constrained in target.constrained.items():
        if name not in block.names:
            rest = rest - arrays.total(constrained.log_jacobian)
    return target.at([rest], chain.position)[0]
