"""The density that chains move on: the kernel in free coordinates, Jacobians included, as a product of factors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes import dependence
from sievewalk.graph.passes.convexity import is_concave
from sievewalk.graph.passes.optimise import simple_forms, term_values
from sievewalk.graph.passes.rounding import log_gamma_errors
from sievewalk.graph.passes.terms import ONE, Sum, split_by_source
from sievewalk.graph.passes.work import work
from sievewalk.graph.rewrite import rebuild, substitute
from sievewalk.kernel import Kernel
from sievewalk.supports import Support
from sievewalk.target.origin import CONSTRAINT, FORMULA, JACOBIAN, Origin, origins

type Position = Mapping[str, Node]  # each parameter's free coordinates


@dataclass(frozen=True, eq=False)
class Factor:
    """In logs, multiplier * sum(entries), which equals `total`. A constraint's entries mark zero density."""

    multiplier: Node
    entries: Node
    total: Node
    origin: Origin
    parts: tuple[Factor, ...] = ()  # those that it stands for, if it is their sum over some integers

    @property
    def is_constraint(self) -> bool:
        return self.entries.dtype is bool

    def is_prior_of(self, names: Sequence[str], size: int) -> bool:
        """Of `size` entries of these parameters. Failing a label, a prior is a term with no more entries."""
        if self.parts:
            return any(each.is_prior_of(names, size) for each in self.parts)
        if self.origin.kind in ("observed", "prior"):
            return not self.origin.parameters.isdisjoint(names)
        return self.entries.size <= size


class Target:
    """All free coordinates also have a number, their place in a flat vector of length `size`."""

    def __init__(self, kernel: Kernel) -> None:
        self._lay_out(kernel, kernel.supports)
        self.factors = self._factors()
        self.density = combine(self.factors)

    def _lay_out(self, kernel: Kernel, supports: dict[str, Support]) -> None:
        self.kernel, self.supports = kernel, supports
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

    def _factors(self) -> list[Factor]:
        replacements: dict[Node, Node] = {}
        for name, value in self.kernel.variables.items():
            replacements[value] = self.constrained[name].value
            replacements |= self.supports[name].shortcuts(value, self.free[name])
        outside = [~each.inside for each in self.constrained.values()]
        if not self.kernel.compiled:  # the user's function never sees a value outside the support
            call = self.kernel.plain.args[0]
            enabled = ~arrays.any_true(arrays.flatten([arrays.any_true(each) for each in outside]))
            replacements[call] = rebuild(call, [enabled, *substitute(call.args[1:], replacements)])
        whole, labels = self._terms(replacements)
        guards = [guard for guard in whole.guards if not guard.implied]
        constraints = outside + [guard.violated for guard in guards if guard.fill < 0]
        undefined = [guard.violated for guard in guards if not guard.fill < 0]
        totals = term_values(whole.terms)
        factors = [
            Factor(term.factor, term.entries, total, origin)
            for term, total, origin in zip(whole.terms, totals, labels, strict=True)
        ]
        factors += [
            Factor(
                ONE, ops.where(each, np.nan, 0.0), ops.where(arrays.any_true(each), np.nan, 0.0), CONSTRAINT
            )
            for each in undefined
        ]
        # Rounding of over a nat makes false peaks. Chains are kept out, and a run that comes near is refused.
        self.rounding_errors = log_gamma_errors(whole.terms)
        constraints += [(each > 1) & (each < np.inf) for each in self.rounding_errors]
        return factors + [
            Factor(ONE, each, arrays.any_true(each), CONSTRAINT) for each in dict.fromkeys(constraints)
        ]

    def _terms(self, replacements: Mapping[Node, Node]) -> tuple[Sum, list[Origin]]:
        """With the origin of each. Labels follow their nodes beside the graph, so they hinder no rewrite."""
        kernel, written = self.kernel, origins(self.kernel)
        root, *moved = substitute(
            [kernel.stable_forms[node] for node in (kernel.plain, *written)], replacements
        )
        simple = simple_forms(root)
        labels = {
            simple[node]: origin
            for node, origin in zip(moved, written.values(), strict=True)
            if node in simple
        }
        whole, sources = split_by_source(simple[root], labels, self.log_jacobian)
        labels[self.log_jacobian] = JACOBIAN
        return whole, [FORMULA if source is None else labels[source] for source in sources]

    @cached_property
    def reaches(self) -> dict[Factor, dependence.Reach]:
        """The coordinates that each entry of each factor depends on."""
        roots = [node for factor in self.factors for node in (factor.multiplier, factor.entries)]
        found = dependence.reaches(roots, {self.free[name]: each for name, each in self.numbers.items()})
        return {
            factor: dependence.merge(found[2 * at : 2 * at + 2]) for at, factor in enumerate(self.factors)
        }

    @cached_property
    def involved(self) -> dict[Factor, Array]:
        return {factor: reach.numbers() for factor, reach in self.reaches.items()}

    def factors_with(self, numbers: Array) -> list[Factor]:
        if numbers.size == self.size:
            return self.factors
        chosen = self.mask(numbers)
        return [factor for factor, involved in self.involved.items() if chosen[involved].any()]

    @cached_property
    def work(self) -> float:
        return work([self.density])

    @cached_property
    def integers(self) -> Array:
        return self.numbers_of(name for name, each in self.supports.items() if each.dtype is int)

    @cached_property
    def is_long(self) -> bool:
        """Whether the graph has many nodes, as an unrolled Python loop does."""
        return len(ancestry([self.density])) >= 500

    @cached_property
    def is_log_concave(self) -> bool:
        """In free coordinates or on the natural scale, either of which proves that there is one mode."""
        natural = {node: self.supports[name].extent for name, node in self.kernel.variables.items()}
        if len(self.integers) or self.is_long:  # the proof would take longer than the search that it saves
            return False
        return is_concave(self.kernel.stable, natural, natural) or is_concave(
            self.density, list(self.free.values())
        )

    def given(self, point: Array) -> dict[Node, Array]:
        """The value of each free variable at a point."""
        return {self.free[name]: point[at] for name, at in self.numbers.items()}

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


def smooth_part(factors: Iterable[Factor]) -> Node:
    return _add(factor.total for factor in factors if not factor.is_constraint)


def combine(factors: Sequence[Factor]) -> Node:
    outside = constant(False)
    for factor in factors:
        outside = outside | factor.total if factor.is_constraint else outside
    return ops.where(outside, -np.inf, smooth_part(factors))
