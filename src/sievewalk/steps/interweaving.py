"""Moves hyperparameters with a group in tow, so that a funnel needs no reparameterising.

A move on this block is a move in the non-centred parameterisation (Papaspiliopoulos, Roberts and Sköld
2007): the group keeps its standardised values. Taking turns with the ordinary moves is the interweaving of
Yu and Meng (2011).

The group's location and scale are read off the terms that tie it to the hyperparameters. They are
functions of the other parameters alone, so the move is valid whether or not they fit those terms well.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops, variable
from sievewalk.graph.derivatives import gradient
from sievewalk.graph.node import ancestry, broadcast, dependents
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.trees import leaves, refill
from sievewalk.graph.work import work
from sievewalk.steps import curvature
from sievewalk.steps.block import Block
from sievewalk.steps.posterior import Piece, Position, combine, smooth_part

_LINEAR_OPS = ("add", "subtract", "negative", "broadcast", "gather", "concatenate", "scatter_add")


class Interwoven(Block):
    """The hyperparameters, as one unit. `members` (unit, width) are carried along, and lie within `group`.

    Raises NotDifferentiableError if the `ties` have no second derivatives.
    """

    def __init__(self, hyperparameters: Array, members: Array, group: Block, ties: Sequence[Piece]) -> None:
        posterior = group.posterior
        super().__init__(posterior, hyperparameters[None])
        self.group, self.members = group, Block(posterior, members)
        values = variable(members.shape)
        tie = sum((piece.factor * arrays.total(piece.entries) for piece in ties), constant(0.0))
        (tie,) = posterior.at([tie], self.members.write(posterior.free, values))
        # The location makes the residuals vanish, and the curvature of the ties there is the precision.
        squares = sum((arrays.total(each * each) for each in _residuals(tie, values)), constant(0.0))
        slope, bend = _given(
            curvature.slope_and_curvature(squares, values), values, broadcast(0.0, values.shape)
        )
        factor = curvature.cholesky(bend)
        location = curvature.solve_transposed(factor, curvature.solve(factor, [-each for each in slope]))
        _, precision = _given(
            curvature.slope_and_curvature(-tie, values), values, curvature.from_columns(location)
        )
        self.frame = location, curvature.cholesky(precision)
        self.log_volume = -sum((arrays.total(ops.log(row[-1])) for row in self.frame[1]), constant(0.0))

    @property
    def written(self) -> list[str]:
        return list(dict.fromkeys(self.names + self.members.names))

    def describe(self) -> str:
        return f"{super().describe()}, carrying {', '.join(self.members.names)} along"

    def write(self, position: Position, values: Node) -> dict[str, Node]:
        moved = super().write(position, values)
        (location, factor), (new_location, new_factor) = (
            refill(self.frame, self.posterior.at(leaves(self.frame), each)) for each in (position, moved)
        )
        members = curvature.columns(self.members.read(position))
        standard = curvature.times_transposed(factor, [a - b for a, b in zip(members, location, strict=True)])
        offsets = curvature.solve_transposed(new_factor, standard)
        return self.members.write(
            moved, curvature.from_columns([a + b for a, b in zip(new_location, offsets, strict=True)])
        )

    @cached_property
    def parts(self) -> list[Node]:
        """The group's own parts, whose remembered values then serve both moves, and all the rest."""
        counted = set(self.group.pieces)
        return [
            *self.group.parts,
            combine([piece for piece in self.pieces if piece not in counted]) + self.log_volume,
        ]

    @cached_property
    def _slope(self) -> tuple[Node, Node]:
        values = variable(self.shape)
        density = smooth_part(dict.fromkeys(self.pieces + self.members.pieces)) + self.log_volume
        return values, gradient(
            self.posterior.at([density], self.write(self.posterior.free, values))[0], [values]
        )[0]

    @cached_property
    def work(self) -> float:
        return (
            work(self.parts)
            + 2 * work(leaves(self.frame))
            + 2 * self.members.numbers.size * self.members.width
        )


def _given(
    tree: tuple[list[Node], curvature.Triangle], name: Node, value: Node
) -> tuple[list[Node], curvature.Triangle]:
    return refill(tree, substitute(leaves(tree), {name: value}))


def _residuals(tie: Node, values: Node) -> list[Node]:
    """The last nodes that are still linear in the values, such as (theta - mu) / tau."""
    ordered = ancestry([tie])
    varying, linear = dependents(ordered, [values]), {values}
    found: dict[Node, None] = {}
    for node in ordered:
        used = [arg for arg in node.args if arg in varying]
        if used and linear.issuperset(used) and _is_linear(node, used):
            linear.add(node)
        elif node.dtype is float:
            found |= dict.fromkeys(arg for arg in used if arg in linear)
    return list(found)


def _is_linear(node: Node, used: list[Node]) -> bool:
    if node.op in ("multiply", "divide", "solve_lower"):
        return len(used) == 1 and used[0] is not {"divide": node.args[1], "solve_lower": node.args[0]}.get(
            node.op
        )
    if node.op == "reduce":  # a sum within each row, not the sum that makes the term
        return bool(node.detail[0] == "add" and np.prod(node.shape) > 1)
    return node.op in _LINEAR_OPS
