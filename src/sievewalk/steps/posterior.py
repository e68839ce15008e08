"""The density that chains move on: the kernel in free coordinates, Jacobians included, as separate terms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes import dependence
from sievewalk.graph.passes.optimise import simplify, term_values
from sievewalk.graph.passes.rounding import log_gamma_errors
from sievewalk.graph.passes.terms import ONE, split
from sievewalk.graph.passes.work import work
from sievewalk.graph.rewrite import rebuild, substitute
from sievewalk.kernel import Kernel

Position: TypeAlias = Mapping[str, Node]  # each parameter's free coordinates


@dataclass(frozen=True, eq=False)
class Piece:
    """One term, factor * sum(entries), which equals `total`. A wall's entries say where the density is zero."""

    factor: Node
    entries: Node
    total: Node

    @property
    def is_wall(self) -> bool:
        return self.entries.dtype is bool


class Posterior:
    """All free coordinates also have a number, their place in a flat vector of length `size`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.supports = kernel, kernel.supports
        self.free = {
            name: variable(each.free_shape, float, ("free", name)) for name, each in self.supports.items()
        }
        self.numbers: dict[str, Array] = {}
        self.size = 0
        for name, node in self.free.items():
            self.numbers[name] = self.size + np.arange(node.size).reshape(node.shape)
            self.size += node.size
        self.constrained = {name: each.constrain(self.free[name]) for name, each in self.supports.items()}
        self.log_jacobian = _add(arrays.total(each.log_jacobian) for each in self.constrained.values())
        self.pieces = self._pieces()
        self.density = combine(self.pieces)

    def _pieces(self) -> list[Piece]:
        replacements: dict[Node, Node] = {}
        for name, value in self.kernel.variables.items():
            replacements[value] = self.constrained[name].value
            replacements |= self.supports[name].shortcuts(value, self.free[name])
        outside = [~each.inside for each in self.constrained.values()]
        if not self.kernel.compiled:  # the user's function never sees a value outside the support
            call = self.kernel.plain.args[0]
            enabled = ~arrays.any_true(arrays.flatten([arrays.any_true(each) for each in outside]))
            replacements[call] = rebuild(call, [enabled, *substitute(call.args[1:], replacements)])
        whole = split(simplify(substitute([self.kernel.stable], replacements)[0]) + self.log_jacobian)
        guards = [guard for guard in whole.guards if not guard.implied]
        walls = outside + [guard.violated for guard in guards if guard.fill < 0]
        undefined = [guard.violated for guard in guards if not guard.fill < 0]
        totals = term_values(whole.terms)
        pieces = [
            Piece(term.factor, term.entries, total) for term, total in zip(whole.terms, totals, strict=True)
        ]
        pieces += [
            Piece(ONE, ops.where(each, np.nan, 0.0), ops.where(arrays.any_true(each), np.nan, 0.0))
            for each in undefined
        ]
        # Rounding of over a nat makes false peaks. Chains are kept out, and `run.health` refuses a run that comes near.
        self.rounding_errors = log_gamma_errors(whole.terms)
        walls += [(each > 1) & (each < np.inf) for each in self.rounding_errors]
        return pieces + [Piece(ONE, each, arrays.any_true(each)) for each in dict.fromkeys(walls)]

    @cached_property
    def reaches(self) -> dict[Piece, dependence.Reach]:
        """The coordinates that each entry of each piece depends on."""
        roots = [node for piece in self.pieces for node in (piece.factor, piece.entries)]
        found = dependence.reaches(roots, {self.free[name]: each for name, each in self.numbers.items()})
        return {piece: dependence.merge(found[2 * at : 2 * at + 2]) for at, piece in enumerate(self.pieces)}

    @cached_property
    def involved(self) -> dict[Piece, Array]:
        return {piece: reach.numbers() for piece, reach in self.reaches.items()}

    def pieces_with(self, numbers: Array) -> list[Piece]:
        if numbers.size == self.size:
            return self.pieces
        chosen = self.mask(numbers)
        return [piece for piece, involved in self.involved.items() if chosen[involved].any()]

    @cached_property
    def work(self) -> float:
        return work([self.density])

    def mask(self, numbers: Array) -> Array:
        chosen = np.zeros(self.size, bool)
        chosen[numbers] = True
        return chosen

    def numbers_of(self, names: Iterable[str]) -> Array:
        return np.concatenate([np.zeros(0, int), *(self.numbers[name].ravel() for name in names)])

    def names_of(self, numbers: Array) -> list[str]:
        chosen = self.mask(numbers)
        return [name for name, own in self.numbers.items() if chosen[own].any()]

    def names_in(self, node: Node) -> list[str]:
        used = set(ancestry([node]))
        return [name for name, free in self.free.items() if free in used]

    def at(self, templates: Sequence[Node], position: Position) -> list[Node]:
        """Expressions in the free variables, at another position."""
        return substitute(templates, {self.free[name]: node for name, node in position.items()})

    def unpack(self, flat: Node) -> dict[str, Node]:
        return {name: arrays.gather(flat, [numbers]) for name, numbers in self.numbers.items()}

    def values(self, position: Position) -> dict[str, Node]:
        """The parameters on their natural scale."""
        return {name: self.supports[name].constrain(node).value for name, node in position.items()}


def _add(nodes: Iterable[Node]) -> Node:
    return sum(nodes, constant(0.0))


def smooth_part(pieces: Iterable[Piece]) -> Node:
    return _add(piece.total for piece in pieces if not piece.is_wall)


def combine(pieces: Sequence[Piece]) -> Node:
    outside = constant(False)
    for piece in pieces:
        outside = outside | piece.total if piece.is_wall else outside
    return ops.where(outside, -np.inf, smooth_part(pieces))
