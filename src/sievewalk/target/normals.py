"""Normal approximations to a group's law given the other parameters, which put the group in standard units.

Each follows the other parameters from sweep to sweep, so it narrows in a funnel. It never depends on the
group's own values, so the moves that use it are valid however badly it fits.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from sievewalk.graph import Node, arrays, constant, loops, ops, variable
from sievewalk.graph.node import ancestry, broadcast, compact, dependents
from sievewalk.graph.passes.degrees import degrees
from sievewalk.graph.passes.optimise import optimise
from sievewalk.graph.passes.terms import ONE
from sievewalk.graph.passes.work import work
from sievewalk.graph.rewrite import rebuild, substitute
from sievewalk.graph.trees import leaves, refill
from sievewalk.numerics.algebra import WIDEST_UNROLLED, Algebra, Matrix, Rows, Vector
from sievewalk.numerics.sparse import Sparse
from sievewalk.supports import Interval, Real
from sievewalk.target.block import Block
from sievewalk.target.origin import JACOBIAN
from sievewalk.target.target import Factor, Position, smooth_part

_STEPS_IF_CURVED = 3
_MOST_HESSIANS = 12  # each is compiled by itself
_FARTHEST_MODE = 4  # in scales from the reference. A Newton step beyond that has overshot.


class NormalApproximation:
    """Standard values are factor' (values - origin) + shift, where all three are in the free variables.

    Building one raises NotDifferentiableError without second derivatives.
    """

    def __init__(self, block: Block, algebra: Algebra, origin: Vector, factor: Matrix, shift: Vector) -> None:
        self.block, self.algebra, self._parts = block, algebra, (origin, factor, shift)

    def _at(self, position: Position) -> tuple[Vector, Matrix, Vector]:
        return refill(self._parts, self.block.target.at(leaves(self._parts), position))

    def standardise(self, position: Position) -> Vector:
        origin, factor, shift = self._at(position)
        offsets = [a - b for a, b in zip(self.algebra.split(self.block.read(position)), origin, strict=True)]
        return [a + b for a, b in zip(self.algebra.times_transposed(factor, offsets), shift, strict=True)]

    def restore(self, position: Position, standard: Vector) -> Node:
        origin, factor, shift = self._at(position)
        offsets = self.algebra.solve_transposed(factor, [a - b for a, b in zip(standard, shift, strict=True)])
        return self.algebra.join([a + b for a, b in zip(origin, offsets, strict=True)])

    @cached_property
    def log_volume(self) -> Node:
        """The log Jacobian of `restore`."""
        return optimise(-self.algebra.log_determinant(self._parts[1]))

    @cached_property
    def is_unresolved(self) -> Node:
        """Whether it is so narrow that rounding would swallow the standard values, and `restore` lose them."""
        origin, factor, _ = self._parts
        pairs = zip(origin, self.algebra.diagonal(factor), strict=True)
        return sum((arrays.total(ops.square(each * scale)) for each, scale in pairs), constant(0.0)) > 1e24

    @cached_property
    def work(self) -> float:
        """Of finding it anew and using it. What the other parameters do not affect is done outside the loop."""
        roots = leaves(self._parts)
        changing = dependents(ancestry(roots), self.block.target.free.values())
        fixed = [node for node in ancestry(roots, lambda node: node not in changing) if node not in changing]
        return work(roots) - work(fixed) + 8 * sum(each.size for each in leaves(self._parts[1]))


class ConditionalNormal(NormalApproximation):
    """Of the full conditional: Newton's method from a reference, and the curvature at its last point.

    One step serves unless a prior is `curved`, which is to say not normal: as that tightens, it leaves the reference
    far behind. `variables` are the reference, and the scales of the group's spread about it.
    """

    def __init__(self, block: Block) -> None:
        target, self.reference, self.scales = block.target, variable(block.shape), variable(block.shape)
        self.block, self.variables = block, {"reference": self.reference, "scales": self.scales}
        own = target.mask(block.numbers)
        self._ties = [factor for factor in self._factors if not own[target.involved[factor]].all()]
        names, size = target.names_of(block.numbers), block.numbers.size
        self.curved = not self._is_quadratic(each for each in self._ties if each.is_prior_of(names, size))
        self.is_exact = self._is_quadratic(self._factors)  # constraints aside
        super().__init__(block, *self._newton())

    @property
    def _factors(self) -> list[Factor]:
        return self.block.factors

    def _at_reference(self, node: Node) -> Node:
        target = self.block.target
        return target.at([node], self.block.write(target.free, self.reference))[0]

    def _is_quadratic(self, factors: Iterable[Factor]) -> bool:
        density = self._at_reference(smooth_part(factors))
        return degrees(ancestry([density]), [self.reference])[density] <= 2

    @abstractmethod
    def _newton(self) -> tuple[Algebra, Vector, Matrix, Vector]: ...


class UnitNormal(ConditionalNormal):
    """For narrow units. The scales stand in where a conditional is not concave."""

    def _newton(self) -> tuple[Algebra, Vector, Matrix, Vector]:
        algebra, reference, scales = Rows(), self.reference, self.scales
        derivatives = algebra.derivatives(-self._at_reference(smooth_part(self.block.factors)), reference)
        point, zero, distance = algebra.split(reference), constant(0.0), constant(np.inf)
        rows = zip(derivatives[1], algebra.split(scales), strict=True)
        best = point, [[*(zero for _ in row[1:]), 1 / scale] for row, scale in rows], [zero] * len(point)
        for _ in range(_STEPS_IF_CURVED if self.curved else 1):
            slope, bend = refill(
                derivatives, substitute(leaves(derivatives), {reference: algebra.join(point)})
            )
            factor = algebra.cholesky(bend)
            shift = algebra.solve(factor, slope)
            found = algebra.dot(shift, shift) + 0 * algebra.by_unit(
                factor[-1][-1]
            )  # NaN unless all is finite
            pairs = zip(leaves((point, factor, shift)), leaves(best), strict=True)
            best = refill(best, [ops.where(found < distance, new, old) for new, old in pairs])
            distance = ops.where(found < distance, found, distance)
            point = [a - b for a, b in zip(best[0], algebra.solve_transposed(*best[1:]), strict=True)]
        return algebra, *best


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


class PriorNormal(NormalApproximation):
    """Of the `ties` alone, which gives the non-centred parameterisation: Papaspiliopoulos, Roberts and Sköld (2007).

    The origin makes their residuals vanish, and their curvature there is the precision.
    """

    def __init__(self, block: Block, ties: Sequence[Factor]) -> None:
        self.ties = ties
        algebra, values, target = Rows(), variable(block.shape), block.target

        def derivatives(cost: Node, point: Node) -> tuple[Vector, Matrix]:
            found = algebra.derivatives(cost, values)
            return refill(found, substitute(leaves(found), {values: point}))

        tie = sum((factor.multiplier * arrays.total(factor.entries) for factor in ties), constant(0.0))
        (tie,) = target.at([tie], block.write(target.free, values))
        squares = sum((arrays.total(each * each) for each in _residuals(tie, values)), constant(0.0))
        slope, bend = derivatives(squares, broadcast(0.0, values.shape))
        factor = algebra.cholesky(bend)
        origin = algebra.solve_transposed(factor, algebra.solve(factor, [-each for each in slope]))
        slope, bend = derivatives(-tie, algebra.join(origin))
        # At a kink, as of a Laplace prior, the slope gives the scale.
        factor = algebra.cholesky(
            [
                [*row[:-1], ops.where(row[-1] > 0, row[-1], each * each)]
                for row, each in zip(bend, slope, strict=True)
            ]
        )
        super().__init__(block, algebra, origin, factor, [constant(0.0)] * block.width)


def _residuals(tie: Node, values: Node) -> list[Node]:
    """The last nodes that are still linear in the values, such as (theta - mu) / tau."""
    ordered = ancestry([tie])
    degree, linear = degrees(ordered, [values]), {values}
    found: dict[Node, None] = {}
    for node in ordered:
        used = [arg for arg in node.args if degree[arg]]
        is_total = (
            node.op == "reduce" and node.size == 1
        )  # the sum that makes the term, not one within each row
        if degree[node] == 1 and linear.issuperset(used) and not is_total:
            linear.add(node)
        elif node.dtype is float:
            found |= dict.fromkeys(arg for arg in used if arg in linear)
    return list(found)
