"""Powell's hybrid method for a system of equations, with the rules of MINPACK's `hybrd`.

Moré, Garbow and Hillstrom (1980), "User Guide for MINPACK-1". Broyden's updates are made to the Jacobian itself and
not to its factors, which changes only the rounding.
"""

from typing import NamedTuple

import numpy as np

from sievewalk.graph import Node, arrays, linear_algebra, loops, ops
from sievewalk.graph.formulas import Formula
from sievewalk.numerics.roots.implicit import (
    EPSILON,
    SEARCHING,
    Root,
    forward_differences,
    searched,
    status_of,
)

_MOST_SLOW_JACOBIANS, _MOST_SLOW_STEPS, _FAILURES_TO_RENEW = 5, 10, 2


class _State(NamedTuple):
    x: Node
    status: Node
    value: Node
    jacobian: Node
    scales: Node
    radius: Node  # of the trust region
    size: Node  # of x, in those scales
    has_moved: Node
    is_stale: Node
    successes: Node  # in a row
    failures: Node
    slow_steps: Node
    slow_jacobians: Node
    calls: Node


def _norm(vector: Node) -> Node:
    return ops.sqrt(arrays.total(vector * vector, 0))


def _dogleg(jacobian: Node, value: Node, scales: Node, radius: Node) -> Node:
    """The step within the trust region, between that of Newton and that of steepest descent."""
    newton = linear_algebra.solve(jacobian + np.eye(value.size) * EPSILON * scales, value)
    slope = value @ jacobian / scales
    steepness, share = _norm(slope), radius / _norm(scales * newton)
    descent = slope / steepness / scales
    reach = steepness / ops.square(_norm(jacobian @ descent)) / radius
    overlap, room = ops.square(_norm(value)) / steepness * share / radius * reach, 1 - reach * reach
    root = ops.sqrt(ops.square(overlap - share) + (1 - share * share) * room)
    weight = ops.where(reach < 1, share * room / (overlap - share * reach * reach + root), 0.0)
    bent = (1 - weight) * ops.minimum(reach, 1.0) * radius * descent + ops.where(
        reach < 1, weight * newton, 0.0
    )
    return -ops.where(share >= 1, newton, ops.where(ops.equal(steepness, 0.0), share * newton, bent))


def hybrid(
    function: Formula, given: Formula | None, start: Node, xtol: float, most_calls: int, factor: float
) -> Root:
    """The status is MINPACK's, of which 1 is success. `given` is the Jacobian."""

    def renewed(old: _State) -> _State:
        jacobian = forward_differences(function, old.x, old.value) if given is None else given(old.x)
        norms = _norm(jacobian)
        first = ops.where(ops.equal(norms, 0.0), 1.0, norms)
        scales = ops.where(old.has_moved, ops.maximum(old.scales, norms), first)
        size = ops.where(old.has_moved, old.size, _norm(scales * old.x))
        radius = ops.where(old.has_moved, old.radius, factor * ops.where(ops.equal(size, 0.0), 1.0, size))
        calls = old.calls + start.size * (given is None)
        return old._replace(jacobian=jacobian, scales=scales, size=size, radius=radius, calls=calls)

    def step(state: _State) -> _State:
        old = loops.when(state.is_stale, renewed, state)
        move = _dogleg(old.jacobian, old.value, old.scales, old.radius)
        length, value, foreseen = (
            _norm(old.scales * move),
            function(old.x + move),
            old.value + old.jacobian @ move,
        )
        left, foreseen_left = (ops.square(_norm(each) / _norm(old.value)) for each in (value, foreseen))
        gain = ops.where(left < 1, 1 - left, -1.0)
        ratio = ops.where(foreseen_left < 1, gain / (1 - foreseen_left), 0.0)
        is_poor, is_taken = ratio < 0.1, ratio >= 1e-4
        successes, failures = (
            ops.where(is_poor, 0, old.successes + 1),
            ops.where(is_poor, old.failures + 1, 0),
        )
        radius = ops.where(~old.has_moved & (length < old.radius), length, old.radius)
        wider = ops.where((ratio >= 0.5) | (successes > 1), ops.maximum(radius, 2 * length), radius)
        radius = ops.where(is_poor, radius / 2, ops.where(abs(ratio - 1) <= 0.1, 2 * length, wider))
        x, kept = ops.where(is_taken, old.x + move, old.x), ops.where(is_taken, value, old.value)
        size = ops.where(is_taken, _norm(old.scales * x), old.size)
        slow_steps = ops.where(gain >= 1e-3, 0, old.slow_steps + 1)
        slow_jacobians = ops.where(gain >= 0.1, 0, old.slow_jacobians + old.is_stale)
        status = status_of(
            ((radius <= xtol * size) | ~arrays.any_true(kept), 1),
            (slow_steps >= _MOST_SLOW_STEPS, 5),
            (slow_jacobians >= _MOST_SLOW_JACOBIANS, 4),
            (0.1 * ops.maximum(0.1 * radius, length) <= EPSILON * size, 3),
            (old.calls + 1 >= most_calls, 2),
        )
        jacobian = old.jacobian + ((value - foreseen) / length)[:, None] * (
            old.scales * (old.scales * move / length)
        )
        flags = old.has_moved | is_taken, ops.equal(failures, _FAILURES_TO_RENEW)
        counts = successes, failures, slow_steps, slow_jacobians, old.calls + 1
        return _State(x, status, kept, jacobian, old.scales, radius, size, *flags, *counts)

    first = (
        start,
        SEARCHING,
        function(start),
        np.zeros((start.size,) * 2),
        start,
        0.0,
        0.0,
        False,
        True,
        0,
        0,
        0,
        0,
        1,
    )
    return Root(*searched(step, _State._make(first), most_calls, turns=12)[:2])
