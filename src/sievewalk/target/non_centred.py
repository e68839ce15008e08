"""Hyperparameters with their group non-centred, so that a funnel needs no reparameterising.

As they move, the group keeps its standard values under a normal approximation that follows them. If that is of its
prior, taking turns with the ordinary moves is the interweaving of Yu and Meng (2011). If it is of its conditional,
the hyperparameters move almost as if the group were integrated out: Kleppe (2019).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sievewalk.graph import Array, Node, constant, ops
from sievewalk.graph.passes.work import work
from sievewalk.target.block import Block
from sievewalk.target.normals import NormalApproximation
from sievewalk.target.target import Position, combine


class NonCentred(Block):
    """The hyperparameters, as one unit or `in_turn`. No approximation may depend on the members of another."""

    def __init__(
        self, hyperparameters: Array, normals: Sequence[NormalApproximation], *, in_turn: bool = False
    ) -> None:
        super().__init__(
            normals[0].block.target,
            hyperparameters[:, None] if in_turn else hyperparameters[None],
            sequential=True,
        )
        self.normals = normals
        self.members = np.concatenate([normal.block.numbers.ravel() for normal in normals])
        self.factors = self.target.factors_with(np.concatenate([hyperparameters, self.members]))
        self.log_volume = sum((normal.log_volume for normal in normals), constant(0.0))

    @property
    def written(self) -> list[str]:
        return list(dict.fromkeys(self.names + self.target.names_of(self.members)))

    def describe(self) -> str:
        return f"{super().describe()}, with {', '.join(self.target.names_of(self.members))} non-centred"

    def write(self, position: Position, values: Node) -> dict[str, Node]:
        new = moved = super().write(position, values)
        for normal in self.normals:
            new = normal.block.write(new, normal.restore(moved, normal.standardise(position)))
        return new

    @cached_property
    def parts(self) -> list[Node]:
        """Where it can, it shares the group's parts, whose remembered values then serve both moves."""
        group = self.normals[0].block
        volume = self.log_volume
        for normal in self.normals:
            volume = ops.where(normal.is_unresolved, -np.inf, volume)
        if len(self.normals) > 1 or not group.owns_its_factors:
            return [combine(self.factors), volume]
        rest = [factor for factor in self.factors if factor not in set(group.factors)]
        return [*group.parts, combine(rest), volume]

    @property
    def by_products(self) -> list[Node]:
        return [each for normal in self.normals for each in normal.by_products if self.units == 1]

    @property
    def smooth_density(self) -> Node:
        return super().smooth_density + self.log_volume

    @cached_property
    def work(self) -> float:
        return work(self.parts[:-1]) + sum(normal.work for normal in self.normals)
