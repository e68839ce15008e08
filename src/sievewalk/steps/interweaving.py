"""Moves hyperparameters with a group in tow, so that a funnel needs no reparameterising.

The group keeps its standard values in a frame that follows the hyperparameters. In its prior's frame, taking
turns with the ordinary moves is the interweaving of Yu and Meng (2011). In its conditional's frame, the
hyperparameters move almost as if the group were integrated out: Kleppe (2019).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sievewalk.graph import Array, Node, constant, variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.passes.work import work
from sievewalk.steps.block import Block
from sievewalk.steps.frames import Frame
from sievewalk.steps.posterior import Position, combine, smooth_part


class Interwoven(Block):
    """The hyperparameters, as one unit. No frame may depend on the members of another."""

    def __init__(self, hyperparameters: Array, frames: Sequence[Frame]) -> None:
        super().__init__(frames[0].block.posterior, hyperparameters[None])
        self.frames = frames
        self.members = np.concatenate([frame.block.numbers.ravel() for frame in frames])
        self.pieces = self.posterior.pieces_with(np.concatenate([hyperparameters, self.members]))
        self.log_volume = sum((frame.log_volume for frame in frames), constant(0.0))

    @property
    def written(self) -> list[str]:
        return list(dict.fromkeys(self.names + self.posterior.names_of(self.members)))

    def describe(self) -> str:
        return f"{super().describe()}, carrying {', '.join(self.posterior.names_of(self.members))} along"

    def write(self, position: Position, values: Node) -> dict[str, Node]:
        new = moved = super().write(position, values)
        for frame in self.frames:
            new = frame.block.write(new, frame.restore(moved, frame.standardise(position)))
        return new

    @cached_property
    def parts(self) -> list[Node]:
        """Where it can, it shares the group's parts, whose remembered values then serve both moves."""
        group = self.frames[0].block
        if len(self.frames) > 1 or not group.owns_its_pieces:
            return [combine(self.pieces), self.log_volume]
        rest = [piece for piece in self.pieces if piece not in set(group.pieces)]
        return [*group.parts, combine(rest), self.log_volume]

    @cached_property
    def _slope(self) -> tuple[Node, Node]:
        values, density = variable(self.shape), smooth_part(self.pieces) + self.log_volume
        (density,) = self.posterior.at([density], self.write(self.posterior.free, values))
        return values, gradient(density, [values])[0]

    @cached_property
    def work(self) -> float:
        return work(self.parts[:-1]) + sum(frame.work for frame in self.frames)
