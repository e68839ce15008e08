"""Finds a way inside the constraints of a kernel that is -inf nearly everywhere, by reading its conditions."""

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops
from sievewalk.graph.node import ancestry, broadcast
from sievewalk.graph.passes.derivatives import NotDifferentiableError, gradient
from sievewalk.graph.rewrite import substitute
from sievewalk.runtime.evaluator import Evaluator


def within_constraints(evaluator: Evaluator, points: Array) -> Array:
    """The points, moved to where the kernel's inequalities hold, as far as that can be done.

    The relaxation method of Motzkin and Schoenberg (1954): step somewhat past the constraints that are violated.
    """
    target = evaluator.target
    constraints = [factor.entries for factor in target.factors if factor.is_constraint]
    gaps = [
        ops.where(constraint & ops.isfinite(gap), gap, 0.0)
        for constraint, gap in zip(constraints, _gaps(constraints), strict=True)
    ]
    total = sum(map(arrays.total, gaps), constant(0.0))
    try:
        slope = arrays.flatten(gradient(total, list(target.free.values())))
    except NotDifferentiableError:
        return points
    program = evaluator.compile([total, slope])
    for _ in range(300):
        violations, slopes = program(points)
        with np.errstate(all="ignore"):
            steps = 1.3 * slopes * (violations / (slopes**2).sum(axis=1))[:, None]
        points = points - np.where(np.isfinite(steps), steps, 0)
    return points


def _compared_condition(node: Node) -> Node | None:
    """The c of `c != data`, where c may have been turned into 0 or 1."""
    for side, data in (node.args, node.args[::-1]):
        numeric = side.op == "where" and all(each.is_constant for each in side.args[1:])
        if data.is_constant and (numeric or side.dtype is bool):
            return side.args[0] if numeric else side
    return None


def _gaps(conditions: list[Node]) -> list[Node]:
    """How far each condition is from being false."""
    found: dict[Node, tuple[Node, Node]] = {}  # the distances from false and from true
    for node in ancestry(conditions, lambda node: node.dtype is not bool and node.op != "where"):
        if node.op in ("less", "less_equal"):
            gap = ops.cast(node.args[1] - node.args[0], float)
            found[node] = ops.maximum(gap, 0.0), ops.maximum(-gap, 0.0)
        elif (
            node.op in ("bitwise_xor", "not_equal", "equal")
            and (inner := _compared_condition(node)) is not None
        ):
            (first, second), (alike,) = (
                found[inner],
                substitute([node], {inner: broadcast(True, inner.shape)}),
            )
            found[node] = ops.where(alike, first, second), ops.where(alike, second, first)
        elif node.op in ("bitwise_and", "bitwise_or"):
            flip = 1 if node.op == "bitwise_and" else -1
            (either, both), (other_either, other_both) = (found[arg][::flip] for arg in node.args)
            found[node] = (ops.minimum(either, other_either), both + other_both)[::flip]  # type: ignore[assignment]
        else:
            found[node] = constant(0.0), constant(0.0)
    return [found[condition][0] for condition in conditions]
