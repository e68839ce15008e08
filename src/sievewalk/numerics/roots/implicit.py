"""The derivative of a root, by the implicit function theorem. The search that found it is not differentiated."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sievewalk.graph import Node, arrays, linear_algebra, loops, ops
from sievewalk.graph.formulas import Formula
from sievewalk.graph.passes.dependence import NONE, reaches
from sievewalk.graph.passes.derivatives import NotDifferentiableError, gradient

EPSILON = float(np.finfo(float).eps)
# How a search stands. A failure that is INVALID is a ValueError in SciPy.
SEARCHING, CONVERGED, FAILED, INVALID = range(4)


class Root(NamedTuple):
    x: Node
    status: Node


def status_of(*cases: tuple[Node, int]) -> Node:
    """That of the first case which holds, or else SEARCHING."""
    status = ops.cast(SEARCHING, int)
    for holds, code in reversed(cases):
        status = ops.where(holds, code, status)
    return status


def searched[State: tuple[Any, ...]](
    step: Callable[[State], State], state: State, limit: int, turns: int
) -> State:
    """Take steps while the state's second entry, which is its status, is SEARCHING."""
    return loops.repeat_while(
        lambda old: ops.equal(old[1], SEARCHING), lambda _, old: step(old), state, limit, turns
    )


def is_separable(function: Formula) -> bool:
    """Whether each entry of the result uses only the same entry of the argument."""
    own = np.arange(function.argument.size).reshape(function.argument.shape)
    (reach,) = reaches([function.result], {function.argument: own})
    return not reach.wide and all(((each == own[..., None]) | (each == NONE)).all() for each in reach.local)


def _steps(x: Node) -> Node:
    """Those of MINPACK's `fdjac1`."""
    return math.sqrt(EPSILON) * ops.where(ops.equal(x, 0.0), 1.0, abs(x))


def forward_differences(function: Formula, x: Node, value: Node) -> Node:
    """The Jacobian of a vector."""
    steps = _steps(x)

    def column(at: Node, _: None) -> tuple[None, Node]:
        return None, (function(x + steps * ops.equal(at, np.arange(x.size))) - value) / steps[at]

    return arrays.transpose(loops.scan(column, None, x.size)[1])


def _jacobian(function: Formula, x: Node, *, separable: bool) -> Node:
    """Only its diagonal, if it is separable."""

    def slope(weights: Any) -> Node:
        return Formula(function.argument, gradient(function.result * weights, [function.argument])[0])(x)

    def row(at: Node, _: None) -> tuple[None, Node]:
        return None, slope(ops.where(ops.equal(at, np.arange(x.size)), 1.0, 0.0))

    try:
        return slope(1.0) if separable else loops.scan(row, None, x.size)[1]
    except NotDifferentiableError:
        if not separable:
            return forward_differences(function, x, function(x))
        steps = _steps(x)
        return (function(x + steps) - function(x)) / steps


def differentiable(search: Callable[..., Root], function: Formula, *arguments: Any) -> Root:
    """The search's own root, less a Newton step whose value is zero and whose derivative is the root's."""
    found, status = search(function, *arguments)
    x, separable = ops.held(found), is_separable(function)
    residual, jacobian = function(x), ops.held(_jacobian(function, x, separable=separable))
    change = residual - ops.held(residual)
    step = change / jacobian if separable else linear_algebra.solve(jacobian, change)
    return Root(x - ops.where(ops.isfinite(step), step, 0.0), status)
