"""Normal approximations to a group's law given the other parameters, which put the group in standard units.

Each follows the other parameters from sweep to sweep, so it narrows in a funnel. It never depends on the
group's own values, so the moves that use it are valid however badly it fits.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from sievewalk.graph import Node, arrays, constant, ops, variable
from sievewalk.graph.node import ancestry, broadcast, dependents
from sievewalk.graph.passes.degrees import degrees
from sievewalk.graph.passes.optimise import optimise
from sievewalk.graph.passes.work import work
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.trees import leaves, refill
from sievewalk.numerics.algebra import Algebra, Matrix, Rows, Vector
from sievewalk.target.block import Block
from sievewalk.target.target import Factor, Position, smooth_part

_STEPS_IF_CURVED = 3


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

    @property
    def by_products(self) -> list[Node]:
        """What it costs less to keep from sweep to sweep than to find again."""
        return []

    @cached_property
    def log_volume(self) -> Node:
        """The log Jacobian of `restore`."""
        return optimise(-self.algebra.log_determinant(self._parts[1]))

    @property
    def pivots(self) -> Node:
        """The diagonal of the factor."""
        return self.algebra.join(self.algebra.diagonal(self._parts[1]))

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
