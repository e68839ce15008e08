"""Normal approximations to the conditionals of units whose prior is a mixture: one for each of its components."""

import functools
import math

from sievewalk.graph import Node, arrays, constant, ops, variable
from sievewalk.graph.node import ancestry, broadcast, dependents
from sievewalk.graph.passes.work import work
from sievewalk.graph.rewrite import rebuild
from sievewalk.graph.trees import leaves, refill
from sievewalk.graph.values import is_elementwise
from sievewalk.numerics.algebra import WIDEST_UNROLLED, Matrix, Rows, Vector
from sievewalk.target.block import Block
from sievewalk.target.normals import NormalApproximation
from sievewalk.target.target import Factor, Target, smooth_part

_MOST_COMPONENTS = 8  # as each is compiled by itself


class ComponentNormals:
    """Each takes one Newton step from the "reference", and its weight is by Laplace's method.

    Where a conditional is not concave, the "scales" stand in. Raises NotDifferentiableError.
    """

    def __init__(self, block: Block, ties: list[Factor], components: list[Node]) -> None:
        target, reference, scales, rows = block.target, variable(block.shape), variable(block.shape), Rows()
        self.block, self.algebra, self.variables = block, rows, {"reference": reference, "scales": scales}
        rest = smooth_part(each for each in block.factors if each not in ties)
        rest, *heights = target.at([rest, *components], block.write(target.free, reference))
        shared, zero = rows.derivatives(-rest, reference), constant(0.0)
        diagonal = [[*[zero] * at, 1 / scale] for at, scale in enumerate(rows.split(scales))]
        self.heights = heights  # each component's log density at the reference
        self.normals: list[NormalApproximation] = []
        self.log_volumes: list[Node] = []
        self.log_weights: list[Node] = []
        self._derivatives: list[tuple[Vector, Matrix]] = []
        for height in heights:
            own = leaves(rows.derivatives(-height, reference))
            slope, bend = refill(shared, [a + b for a, b in zip(leaves(shared), own, strict=True)])
            factor = rows.cholesky(bend)
            shift = rows.solve(factor, slope)
            usable = ops.isfinite(rows.dot(shift, shift) + factor[-1][-1])
            pairs = zip(leaves((factor, shift)), leaves((diagonal, [zero] * block.width)), strict=True)
            factor, shift = refill((factor, shift), [ops.where(usable, *pair) for pair in pairs])
            self._derivatives.append((slope, bend))
            self.normals.append(NormalApproximation(block, rows, rows.split(reference), factor, shift))
            self.log_volumes.append(-ops.log(math.prod(rows.diagonal(factor), start=constant(1.0))))
            self.log_weights.append(height + rows.dot(shift, shift) / 2 + self.log_volumes[-1])
        changing = dependents(ancestry(self.log_weights), target.free.values())
        fixed = [
            each
            for each in ancestry(self.log_weights, lambda each: each not in changing)
            if each not in changing
        ]
        self.work = (
            work(self.log_weights) - work(fixed) + 4 * len(heights) * block.numbers.size * (block.width + 12)
        )

    @property
    def blend(self) -> NormalApproximation:
        """One normal that changes smoothly with the other parameters, so that they can carry the units with them.

        It averages the components' slopes and curvatures, by the roots of their weights.
        """
        rows, top = self.algebra, functools.reduce(ops.maximum, self.log_weights)
        roots = [ops.exp((each - top) / 2) for each in self.log_weights]
        means = [
            sum((root * each for root, each in zip(roots, column, strict=True)), constant(0.0)) / sum(roots)
            for column in zip(*map(leaves, self._derivatives), strict=True)
        ]
        slope, bend = refill(self._derivatives[0], means)
        factor, origin = rows.cholesky(bend), rows.split(self.variables["reference"])
        return NormalApproximation(self.block, rows, origin, factor, rows.solve(factor, slope))


def component_normals(block: Block) -> ComponentNormals | None:
    """If one term is the log of a sum of densities for each unit, which also involves other parameters."""
    target, own = block.target, block.target.mask(block.numbers)
    ties = [
        each
        for each in block.factors
        if each.entries.size == block.units
        and not each.is_constraint
        and not own[target.involved[each]].all()
    ]
    for tie in ties if block.width <= WIDEST_UNROLLED else ():
        if 1 < len(components := _components(tie.entries)) <= _MOST_COMPONENTS:
            # The shift that keeps the sum in range may be a term of its own.
            inside = set(ancestry([tie.entries]))
            shifts = [each for each in ties if each.entries in inside and _is_shift(each.entries)]
            return ComponentNormals(block, [tie, *shifts], [arrays.ravel(each) for each in components])
    return None


def has_mixture(target: Target) -> bool:
    """A quick test that `component_normals` may find one."""
    return any(each.entries.size > 1 and _components(each.entries) for each in target.factors)


def _is_shift(node: Node) -> bool:
    return node.op == "where" and node.detail == "cancels"


def _components(node: Node) -> list[Node]:
    """The logs of the densities that are added up, if the node is the log of their sum."""
    if node.op == "logaddexp":
        return [each for arg in node.args for each in _components(arg) or [broadcast(arg, node.shape)]]
    if node.op == "add":  # of a shift, or of what all the components share
        return next(filter(None, map(_components, node.args)), [])
    if node.op != "log" or (total := node.args[0]).op != "reduce" or len(total.detail[1]) > 1:
        return []
    (axis,), densities = total.detail[1], total.args[0]
    if total.detail[0] != "add" or densities.op != "exp" or densities.shape[axis] > _MOST_COMPONENTS:
        return []
    logs = densities.args[0]
    if logs.op == "subtract" and _is_shift(logs.args[1]):
        logs = logs.args[0]
    return [_slice(logs, axis - logs.ndim, at) for at in range(logs.shape[axis])]


def _slice(node: Node, axis: int, at: int) -> Node:
    """At one place along a negative axis, which is kept, without the work on the other places."""
    if node.ndim < -axis or node.shape[axis] == 1:
        return node
    if is_elementwise(node):
        return rebuild(node, [_slice(arg, axis, at) for arg in node.args])
    return arrays.rearrange(node, lambda array: array.take([at], axis))
