"""Rewrite definite quadratics, such as `x @ precision @ x`, as sums of squares.

Cross terms cancel the squares only on narrow boxes, so without this every binade of a correlated normal's
tails would need thousands of them. The result is for bounds only: its "blur" op covers what rounding does
to the original and to the rewriting, and its "meet" op keeps the original's bounds where they are better.
"""

from collections.abc import Sequence

import numpy as np

from sievewalk.exact.bounds.enclosure import Enclosure
from sievewalk.graph import Node, arrays, constant, ops
from sievewalk.graph.intervals import Bounds
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.degrees import degrees
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.rewrite import rebuild
from sievewalk.graph.values import evaluate

_HESSIAN_ERROR, _MOST_BLUR = 2.0**-44, 1e-2
_ZERO = constant(0.0)


def _has_cross_terms(quadratic: Node) -> bool:
    return any(
        node.op == "multiply"
        and node.args[0] is not node.args[1]
        and not any(arg.is_constant for arg in node.args)
        for node in ancestry([quadratic])
    )


def _completed(quadratic: Node, inputs: Sequence[Node]) -> Node | None:
    """The quadratic as its extreme value plus or minus squares, if it is definite."""
    used = [each for each in inputs if each in set(ancestry([quadratic]))]
    if len(used) < 2:
        return None
    slopes = gradient(quadratic, used)
    origin = dict.fromkeys(used, 0.0)
    hessian = np.array([evaluate(gradient(slope, used), origin) for slope in slopes])
    sign, units = np.sign(hessian[0, 0]), np.sqrt(abs(np.diag(hessian)))
    if not (np.isfinite(hessian).all() and units.all()):
        return None
    scaled = sign * hessian / units / units[:, None]
    least = np.linalg.eigvalsh(scaled)[0]
    if least < _HESSIAN_ERROR / _MOST_BLUR:
        return None
    centre = -sign * np.linalg.solve(scaled, np.array(evaluate(slopes, origin)) / units) / units
    point = [Bounds(np.full((1, 1), each), np.full((1, 1), each)) for each in centre]
    value, *leftover = Enclosure(used, [quadratic, *slopes])(*point)
    tilt = sum(
        each.distance_from(0 * each.low).item() / unit for each, unit in zip(leftover, units, strict=True)
    )
    blur = (
        len(used) * _HESSIAN_ERROR / least + 2 * tilt / np.sqrt(least) + 8 * (value.high - value.low).item()
    )
    if not blur < _MOST_BLUR:
        return None
    factor = np.linalg.cholesky(scaled / 2).T * units
    squares = arrays.total(ops.square(factor @ (arrays.stack(used) - centre)))
    completed = ops.apply("blur", squares + 1, blur) * sign + (value.middle.item() - sign)
    return ops.apply("meet", completed, quadratic)


def as_squares(root: Node, inputs: Sequence[Node]) -> Node:
    ordered = ancestry([root])
    degree = degrees(ordered, {node for node in ordered if node.op == "variable"})
    # Each scalar as a quadratic plus the rest, since a sum may mix its quadratic's terms with others.
    parts: dict[Node, tuple[Node, Node]] = {}
    new: dict[Node, Node] = {}

    def finished(node: Node) -> Node:
        if node in parts and node not in new:
            quadratic, rest = parts[node]
            squares = _completed(quadratic, inputs) if _has_cross_terms(quadratic) else None
            new[node] = (
                rebuild(node, [new.get(arg, arg) for arg in node.args]) if squares is None else squares + rest
            )
        return new[node]

    for node in ordered:
        if degree[node] <= 2:
            if node.shape or degree[node] < 2:
                new[node] = node
            else:
                parts[node] = node, _ZERO
        elif node.op in ("add", "subtract") and not node.shape and any(arg in parts for arg in node.args):
            first, second = (parts.get(arg) or (_ZERO, new[arg]) for arg in node.args)
            parts[node] = ops.apply(node.op, first[0], second[0]), ops.apply(node.op, first[1], second[1])
        else:
            new[node] = rebuild(node, [finished(arg) for arg in node.args])
    return finished(root)
