"""A block: the coordinates that one move updates, and the part of the density that involves them."""

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops, variable
from sievewalk.graph.node import broadcast
from sievewalk.graph.passes.dependence import NONE
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.passes.work import work
from sievewalk.graph.rewrite import substitute
from sievewalk.numerics.odes.solving import roughened
from sievewalk.supports import Box, Interval
from sievewalk.target.target import Factor, Position, Target, combine, smooth_part

# Terms up to this size share one scatter: a Python loop over groups makes thousands of them.
_SMALL_TERM = 4


class Block:
    """Units of equally many coordinates: `numbers` has one row a unit.

    Either the units are independent given everything else, and a move updates all of them at once, or
    the block is `sequential`, and a move is applied to one `unit` after another. A move need not know
    which: it works on arrays of `shape`, which is (units at once, width).
    """

    def __init__(self, target: Target, numbers: Array, *, sequential: bool = False) -> None:
        self.target, self.numbers = target, numbers
        self.units, self.width = numbers.shape
        self.sequential = sequential and self.units > 1
        self.shape = (1 if self.sequential else self.units, self.width)
        self.names = target.names_of(numbers)
        self.factors = target.factors_with(numbers)
        self._slots = np.full(target.size + 1, NONE)  # the last is for NONE itself
        self._slots[numbers] = np.arange(numbers.size).reshape(numbers.shape)
        self._turn: Node | None = None

    def unit(self, turn: Node) -> Block:
        """A sequential block, at the unit whose turn it is."""
        block = copy.copy(self)
        block._turn = turn
        vars(block).pop("_slope", None)
        return block

    @property
    def written(self) -> list[str]:
        """The parameters that `write` changes."""
        return self.names

    def describe(self) -> str:
        names = []
        for name in self.names:
            own = self.target.numbers[name].ravel()
            inside = np.flatnonzero(self._slots[own] != NONE)
            listed = ", ".join(map(str, inside[:3])) + ", ..." * (len(inside) > 3)
            names.append(name if len(inside) == len(own) else f"{name}[{listed}]")
        what = "entries" if self.width == 1 else f"rows of {self.width}"
        how = (
            f" ({self.units:,} {what} {'in turn' if self.sequential else 'at once'})"
            if self.units > 1
            else ""
        )
        return ", ".join(names) + how

    def read(self, position: Position) -> Node:
        """The block's entries of any arrays shaped like the free coordinates."""
        places = constant(np.searchsorted(self.target.numbers_of(self.names), self.numbers))
        flat = arrays.flatten([position[name] for name in self.names])
        return arrays.gather(flat, [places if self._turn is None else places[self._turn][None]])

    def among(self, draws: Array) -> Array:
        """From (chain, draw, all free coordinates) to (draw, unit, width)."""
        return np.take(draws.reshape(-1, draws.shape[2]), self.numbers, axis=1)

    def write(self, position: Position, values: Node) -> dict[str, Node]:
        new = dict(position)
        for name in self.names:
            slots = self._slots[self.target.numbers[name]]
            if self._turn is None:
                # One gather from both, so that a later slice of either is seen not to involve the other.
                kept = self.numbers.size + np.arange(slots.size).reshape(slots.shape)
                both = arrays.flatten([values, position[name]])
                new[name] = arrays.gather(both, [np.where(slots == NONE, kept, slots)])
            else:
                due = ops.equal(slots // self.width, self._turn)
                new[name] = ops.where(due, arrays.gather(values, [0, slots % self.width]), position[name])
        return new

    def choose(self, accepted: Node, proposal: Position, position: Position) -> dict[str, Node]:
        """The proposal for each accepted unit, and the position for the others."""
        new = dict(position)
        for name in self.written:
            unit = self._slots[self.target.numbers[name]].clip(0) // self.width if self.shape[0] > 1 else 0
            new[name] = ops.where(arrays.gather(accepted, [unit]), proposal[name], position[name])
        return new

    @cached_property
    def parts(self) -> list[Node]:
        """Expressions in the free variables that add up to each unit's log density.

        What involves no other parameter stands apart, as its value outlasts the other blocks' moves.
        """
        if self.numbers.size == self.target.size and self.shape[0] == 1:
            return [self.target.density]
        ours = self.target.mask(self.target.numbers_of(self.names))
        own = {factor for factor in self.factors if ours[self.target.involved[factor]].all()}
        groups = [[factor for factor in self.factors if (factor in own) is side] for side in (True, False)]
        return [combine(group) if self.shape[0] == 1 else self._by_unit(group) for group in groups if group]

    @property
    def by_products(self) -> list[Node]:
        """Dear arrays that `parts` are made from, which are worth keeping for the next sweep."""
        return []

    @property
    def owns_its_factors(self) -> bool:
        """Whether `parts` add up to the whole of the factors, leaving out no entry that involves no unit."""
        return self.shape[0] == 1 or all((self._owners(factor) != NONE).all() for factor in self.factors)

    def _owners(self, factor: Factor) -> Array:
        """The unit that each entry involves."""
        owners = np.array(NONE)
        for lists in self.target.reaches[factor].local:
            owners = np.maximum(owners, self._slots[lists].max(axis=-1) // self.width)
        return owners

    def _by_unit(self, factors: list[Factor]) -> Node:
        terms = self._shares([factor for factor in factors if not factor.is_constraint])
        constraints = self._shares([factor for factor in factors if factor.is_constraint])
        return ops.where(constraints > 0, -np.inf, terms)

    def _shares(self, factors: list[Factor]) -> Node:
        """The sum of the entries that each unit owns. No entry involves two units."""
        total = broadcast(0.0, (self.units,))
        small: list[tuple[Node, Node]] = []
        for factor in factors:
            owners, entries = self._owners(factor), ops.cast(factor.entries, float)
            if owners.size == 1:
                entries, owners = ops.cast(factor.total, float), owners.reshape(())
            elif (owners == NONE).any():
                owned = np.broadcast_to(owners, entries.shape) != NONE
                entries, owners = entries[owned], np.broadcast_to(owners, entries.shape)[owned]
            multiplier = factor.multiplier if owners.ndim else 1.0
            if entries.size <= _SMALL_TERM:
                small.append((multiplier * entries, broadcast(owners, entries.shape)))
            else:
                total = total + multiplier * arrays.scatter_add(entries, [owners], total.shape)
        if small:
            entries, units = (arrays.flatten(each) for each in zip(*small, strict=True))
            total = total + arrays.scatter_add(entries, [units], total.shape)
        return total

    def add_up(self, parts: Sequence[Node]) -> Node:
        """Each unit's log density, from the values of `parts`."""
        shares = (arrays.total(part) if self.shape[0] == 1 else part for part in parts)
        return sum(shares, broadcast(0.0, self.shape[:1]))

    def log_density(self, position: Position) -> Node:
        """Each unit's conditional log density, up to terms that do not involve it."""
        return self.add_up(self.target.at(self.parts, position))

    @property
    def smooth_density(self) -> Node:
        """The log density of all the units, constraints aside."""
        return smooth_part(self.factors)

    @cached_property
    def _slope(self) -> tuple[Node, Node]:
        """A variable for the block's values, and the gradient in it."""
        values = variable(self.shape)
        (density,) = self.target.at([self.smooth_density], self.write(self.target.free, values))
        return values, gradient(roughened(density), [values])[0]

    def gradient(self, position: Position, values: Node) -> Node:
        """Of the log density, constraints aside, if the block had these values. Raises NotDifferentiableError."""
        name, slope = self._slope
        given = {self.target.free[each]: node for each, node in position.items()}
        return substitute([slope], given | {name: values})[0]

    def on_natural_scale(self, node: Node, values: Node) -> Node:
        """An expression in the free variables, with these as the natural values of the block's intervals."""
        target, replacements = self.target, {}
        written = self.write(target.free, values)
        for name in self.names:
            support = target.supports[name]
            replacements[target.free[name]] = written[name]
            if isinstance(support, Interval):
                replacements[target.free[name]] = support.unconstrain(written[name])
                replacements[target.constrained[name].value] = written[name]
        return substitute([node], replacements)[0]

    def log_jacobian(self, position: Position) -> Node:
        """For each unit, the log density in free coordinates less that on the natural scale."""
        supports = self.target.supports
        each = {name: supports[name].constrain(position[name]).log_jacobian for name in self.names}
        if self.shape[0] == 1:
            return sum((arrays.total(node) for node in each.values()), broadcast(0.0, (1,)))
        for name in each:  # a member's coordinates share its Jacobian
            if not isinstance(support := supports[name], Box):
                each[name] = arrays.total(each[name], -1, keepdims=True) / support.width
        return arrays.total(
            self.read({name: broadcast(each[name], position[name].shape) for name in each}), -1
        )

    @cached_property
    def work(self) -> float:
        """Of evaluating every unit's density once."""
        return work(self.parts) * (self.units if self.sequential else 1)
