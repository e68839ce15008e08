"""Moves hyperparameters with each unit of their group summed over a grid: ensemble Metropolis, of Neal (2011).

The grid lies in the standard units of the group's prior, and passes through each unit's present value, so the move is
exact however coarse it is. If it resolves the conditionals, whatever their shape, the group is all but integrated out.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sievewalk.graph import Array, Node, arrays, loops, ops
from sievewalk.graph.passes.work import work
from sievewalk.samplers.base import Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.target.block import Block
from sievewalk.target.forward import categorical
from sievewalk.target.non_centred import NonCentred
from sievewalk.target.normals import NormalApproximation
from sievewalk.target.target import combine

# The sum over such a grid is within 2% of the integral of a normal that has 0.4 of the prior's width.
_POINTS, _SPACING = 10, 0.8
_REACH = _POINTS * _SPACING / 2


def _on_grid(standard: Node, point: Node) -> Node:
    """The numbered point of each unit's grid. A unit that lies beyond the grid has only its own value."""
    return ops.where(
        abs(standard) < _REACH,
        standard + _SPACING * (point - ops.floor((standard + _REACH) / _SPACING)),
        standard,
    )


class OnGrid(NonCentred):
    """For a group of independent units of width one, which owns its factors."""

    def __init__(self, hyperparameters: Array, normal: NormalApproximation) -> None:
        super().__init__(hyperparameters, [normal])
        self.normal, self.group = normal, normal.block

    def describe(self) -> str:
        return f"{Block.describe(self)}, with {', '.join(self.group.names)} summed over a grid"

    @cached_property
    def parts(self) -> list[Node]:
        """The log density of each unit at each point, and all the rest."""
        normal, group, free = self.normal, self.group, self.target.free
        (standard,) = normal.standardise(free)

        def weigh(point: Node, nothing: list[Node]) -> tuple[list[Node], Node]:
            found = group.log_density(group.write(free, normal.restore(free, [_on_grid(standard, point)])))
            return nothing, ops.where(ops.isnan(found), -np.inf, found)

        rest = combine([factor for factor in self.factors if factor not in set(group.factors)])
        volume = ops.where(normal.is_unresolved, -np.inf, self.log_volume)
        return [loops.scan(weigh, list[Node](), _POINTS)[1], rest + volume]

    def add_up(self, parts: Sequence[Node]) -> Node:
        return (arrays.total(arrays.logsumexp(parts[0], 0)) + parts[1])[None]

    @cached_property
    def work(self) -> float:
        return work([self.add_up(self.parts)])


class Ensemble(Sampler):
    """A sampler of an `OnGrid` block, then a draw of each unit from its grid, and a step that shifts the grid."""

    def __init__(self, inner: Sampler) -> None:
        super().__init__(inner.block)
        self.inner, self.method, self.statistics = inner, inner.method, inner.statistics

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        assert isinstance(block, OnGrid)
        normal, group, stream = block.normal, block.group, chain.stream
        self.inner.step(chain, block, tuning)  # twice, as the second costs one sum and the first two
        info = self.inner.step(chain, block, tuning)
        point = categorical(arrays.transpose(chain.recall(block.parts)[0]), stream.uniform((group.units,)))
        drawn = _on_grid(normal.standardise(chain.position)[0], point)
        chain.position = group.write(chain.position, normal.restore(chain.position, [drawn]))
        shifted = drawn + _SPACING * (2 * stream.uniform((group.units,)) - 1)
        chain.metropolis(group, normal.restore(chain.position, [shifted]))
        return info

    def work(self, tuning: Tuning, info: Info) -> float:
        return 1.75 * self.inner.work(tuning, info)

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        return self.inner.remarks(tuning, info)
