"""The normal approximation to a field's conditional, by the sparse factor of its Hessian."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from sievewalk.graph import Node, arrays, constant, loops, ops, variable
from sievewalk.graph.node import ancestry, broadcast, compact, dependents
from sievewalk.graph.passes.degrees import degrees
from sievewalk.graph.passes.terms import ONE
from sievewalk.graph.rewrite import rebuild, substitute
from sievewalk.graph.trees import leaves
from sievewalk.numerics.algebra import WIDEST_UNROLLED, Algebra, Matrix, Vector
from sievewalk.numerics.sparse import Sparse
from sievewalk.supports import Interval, Real
from sievewalk.target.block import Block
from sievewalk.target.normals import ConditionalNormal, NormalApproximation, UnitNormal
from sievewalk.target.origin import JACOBIAN
from sievewalk.target.target import Factor, Position, smooth_part

_MOST_HESSIANS = 12  # each is compiled by itself
_LARGEST_KEPT_FACTOR = 2**20
_FARTHEST_MODE = 4  # in scales from the reference. A Newton step beyond that has overshot.


class FieldNormal(ConditionalNormal):
    """For units of any width and sparsity. Building one may raise TooDenseError."""

    def _newton(self) -> tuple[Algebra, Vector, Matrix, Vector]:
        algebra = Sparse(self._costs(), self.reference)
        self.is_exact &= not algebra.has_dense_rows
        self.entries = algebra.elimination.pattern.rows.size
        self.solving_work = 4 * self.entries + 12 * self.reference.size

        def expand(point: Node) -> tuple[Matrix, Vector]:
            factor, (slope,) = algebra.factor_at(point), substitute([algebra.slope], {self.reference: point})
            return factor, algebra.solve(factor, [ops.where(ops.isfinite(slope), slope, 0.0)])

        def improve(_: Node, point: Node) -> Node:
            (step,) = algebra.solve_transposed(*expand(point))
            reach = _FARTHEST_MODE * self.scales
            return ops.minimum(ops.maximum(point - step, self.reference - reach), self.reference + reach)

        # The mode stays near the reference, unless the other parameters change terms that are not normal.
        steps = 0 if self._is_quadratic(self._ties) else 1
        point = loops.repeat(improve, self.reference, steps) if steps else self.reference
        self._slope = algebra.slope
        return algebra, [point], *expand(point)

    def _costs(self) -> list[tuple[Node, Node]]:
        """Terms that the other parameters only multiply stand apart, as their Hessians need finding only once."""
        totals = [self._at_reference(factor.total) for factor in self._factors if not factor.is_constraint]
        varying, groups = dependents(ancestry(totals), [self.reference]), defaultdict(list)
        for factor, total in zip(
            (each for each in self._factors if not each.is_constraint), totals, strict=True
        ):
            weight, rest = _without_scale(total, varying)
            if self.block.target.names_in(rest) and not self._is_quadratic([factor]):
                groups[ONE, "changing"].append(total)
            else:
                groups[ONE if weight.is_constant else weight, "fixed"].append(
                    total if weight.is_constant else rest
                )
        costs = [(weight, -sum(terms, constant(0.0))) for (weight, _), terms in groups.items()]
        return costs if len(costs) <= _MOST_HESSIANS else [(ONE, -sum(totals, constant(0.0)))]

    @property
    def by_products(self) -> list[Node]:
        """None of a huge factor, which would take several more copies of it."""
        changing = [each for each in leaves(self._parts) if self.block.target.names_in(each)]
        return list(dict.fromkeys(changing)) if self.entries <= _LARGEST_KEPT_FACTOR else []

    def force(self, position: Position, standard: Node) -> Node:
        """The gradient in the standard values of what the log density has besides the normal."""
        values = NormalApproximation.restore(self, position, [standard])
        (slope,) = substitute(self.block.target.at([self._slope], position), {self.reference: values})
        return standard - self.algebra.solve(self._at(position)[1], [slope])[0]

    def log_jacobian(self, position: Position) -> Node:
        """For each unit, the part of the log density that only its free coordinates have."""
        return constant(0.0)


class TruncatedNormal(FieldNormal):
    """For a field that is normal on its natural scale, within its bounds.

    In free coordinates each entry would be a little skewed, and many of them together very much so.
    """

    @property
    def _factors(self) -> list[Factor]:
        return [factor for factor in self.block.factors if factor.origin is not JACOBIAN]

    def _at_reference(self, node: Node) -> Node:
        return self.block.on_natural_scale(node, self.reference)

    def standardise(self, position: Position) -> Vector:
        own = self.block.target.values({name: position[name] for name in self.block.names})
        return super().standardise({**position, **own})

    def restore(self, position: Position, standard: Vector) -> Node:
        block, supports = self.block, self.block.target.supports
        values = block.write(position, super().restore(position, standard))
        free = {name: supports[name].unconstrain(values[name]) for name in block.names}
        # An infinite free coordinate is on a bound, which is outside.
        return ops.where(ops.isnan(found := block.read(free)), np.inf, found)

    def log_jacobian(self, position: Position) -> Node:
        return self.block.log_jacobian(position)

    @cached_property
    def log_volume(self) -> Node:
        return super().log_volume - arrays.total(self.log_jacobian(self.block.target.free))


def _without_scale(node: Node, varying: set[Node]) -> tuple[Node, Node]:
    """A scalar that does not vary, and the rest of a product."""
    if node not in varying:
        return (
            (arrays.reshape(compact(node), ()), broadcast(1.0, node.shape))
            if compact(node).size == 1
            else (ONE, node)
        )
    if node.op in ("multiply", "divide") or (node.op == "reduce" and node.detail[0] == "add"):
        scales, rests = zip(*(_without_scale(arg, varying) for arg in node.args), strict=True)
        return scales[0] if node.op == "reduce" else ops.apply(node.op, *scales), rebuild(node, rests)
    return ONE, node


def conditional_normal(block: Block) -> ConditionalNormal:
    """Raises NotDifferentiableError or TooDenseError."""
    if block.width <= WIDEST_UNROLLED:
        return UnitNormal(block)
    target, values = block.target, variable(block.shape)
    supports = [target.supports[name] for name in block.names]
    if all(isinstance(each, Interval) for each in supports) and not all(
        isinstance(each, Real) for each in supports
    ):
        terms = smooth_part(each for each in block.factors if each.origin is not JACOBIAN)
        ordered = ancestry([block.on_natural_scale(terms, values)])
        if (
            block.numbers.size == len(target.numbers_of(block.names))
            and degrees(ordered, [values])[ordered[-1]] <= 2
        ):
            return TruncatedNormal(block)
    return FieldNormal(block)
