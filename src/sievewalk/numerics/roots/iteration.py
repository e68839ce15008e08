"""Searches from a first guess: the methods of Newton, Halley and Steffensen, and the secant method."""

from typing import NamedTuple

from sievewalk.graph import Node, arrays, ops
from sievewalk.graph.formulas import Formula
from sievewalk.graph.node import broadcast
from sievewalk.numerics.roots.implicit import CONVERGED, EPSILON, FAILED, SEARCHING, Root, searched, status_of

_START = ops.cast(SEARCHING, int)


def _is_close(new: Node, old: Node, tol: float, rtol: float) -> Node:
    return ((abs(new - old) <= tol + rtol * abs(old)) & ops.isfinite(old)) | ops.equal(new, old)


def newton(
    function: Formula, slope: Formula, bend: Formula | None, start: Node, tol: float, rtol: float, limit: int
) -> Root:
    def step(old: Root) -> Root:
        value, derivative = function(old.x), slope(old.x)
        move = value / derivative
        if bend is not None:
            adjustment = move * bend(old.x) / derivative / 2
            move = ops.where(abs(adjustment) < 1, move / (1 - adjustment), move)
        is_root, is_level = ops.equal(value, 0.0), ops.equal(derivative, 0.0)
        x = ops.where(is_root | is_level, old.x, old.x - move)
        cases = (
            (is_root, CONVERGED),
            (is_level | ops.isnan(x), FAILED),
            (_is_close(x, old.x, tol, rtol), CONVERGED),
        )
        return Root(x, status_of(*cases))

    return searched(step, Root(start, _START), limit, turns=6)


def secant(function: Formula, start: Node, second: Node | None, tol: float, rtol: float, limit: int) -> Root:
    def step(state: tuple[Node, ...]) -> tuple[Node, ...]:
        p1, _, q1, p0, q0 = state
        x = ops.where(
            abs(q1) > abs(q0), (-q0 / q1 * p1 + p0) / (1 - q0 / q1), (-q1 / q0 * p0 + p1) / (1 - q1 / q0)
        )
        is_level = ops.equal(q1, q0)
        x = ops.where(is_level, (p1 + p0) / 2, x)
        status = status_of((is_level | ops.isnan(x), FAILED), (_is_close(x, p1, tol, rtol), CONVERGED))
        return x, status, function(x), p1, q1

    if second is None:
        second = start * (1 + 1e-4) + ops.where(start >= 0, 1e-4, -1e-4)
    points = (second, function(second)), (start, function(start))
    swaps = abs(points[0][1]) < abs(points[1][1])
    p1, q1, p0, q0 = (
        ops.where(swaps, *pair)
        for one, other in (points[::-1], points)
        for pair in zip(one, other, strict=True)
    )
    first: tuple[Node, ...] = (p1, _START, q1, p0, q0)
    return Root(*searched(step, first, limit, turns=8)[:2])


class _Entries(NamedTuple):
    """All entries go on until the last has settled."""

    x: Node
    status: Node
    unsettled: Node
    moving: Node  # where the slope is not zero

    def moved(self, x: Node, move: Node, moving: Node, tol: float) -> _Entries:
        unsettled = ops.where(moving, abs(move) >= tol, self.unsettled)
        return _Entries(x, status_of((~arrays.any_true(unsettled & moving), CONVERGED)), unsettled, moving)

    @property
    def root(self) -> Root:
        """With a status for each entry: FAILED where its slope vanished, and SEARCHING where it ran out of steps."""
        return Root(self.x, status_of((~self.unsettled, CONVERGED), (~self.moving, FAILED)))


def _entries(start: Node) -> _Entries:
    return _Entries(start, _START, *[broadcast(True, start.shape)] * 2)


def newton_of_array(
    function: Formula, slope: Formula, bend: Formula | None, start: Node, tol: float, limit: int
) -> Root:
    def step(old: _Entries) -> _Entries:
        value, derivative = function(old.x), slope(old.x)
        move, moving = value / derivative, ~ops.equal(derivative, 0.0)
        if bend is not None:
            move = move / (1 - 0.5 * move * bend(old.x) / derivative)
        is_root = ~arrays.any_true(value)
        move = ops.where(moving & ~is_root, move, 0.0)
        return old.moved(old.x - move, move, moving | is_root, tol)

    return searched(step, _entries(start), limit, turns=6).root


def secant_of_array(function: Formula, start: Node, tol: float, limit: int) -> Root:
    def step(state: tuple[_Entries, Node, Node, Node, Node]) -> tuple[_Entries, Node, Node, Node, Node]:
        old, _, p0, q0, active = state
        p1, q1 = old.x, function(old.x)
        moving, move = ~ops.equal(q1, q0), q1 * (p1 - p0) / (q1 - q0)
        resting = ops.where(active | ~arrays.any_true(moving), (p1 + p0) / 2, p0)
        new = old.moved(ops.where(moving, p1 - move, resting), move, moving, tol)
        return new, new.status, p1, q1, active & moving

    offset = EPSILON**0.33
    first = _entries(start * (1 + offset) + ops.where(start >= 0, offset, -offset))
    return searched(step, (first, _START, start, function(start), first.moving), limit, turns=8)[0].root


def fixed_point(
    residual: Formula, mapping: Formula, start: Node, xtol: float, limit: int, accelerated: bool
) -> Root:
    """The residual is that of the mapping, whose fixed point is its root."""

    def step(old: Root) -> Root:
        x = once = mapping(old.x)
        if accelerated:
            twice = mapping(once)
            bend = twice - 2 * once + old.x
            x = ops.where(ops.equal(bend, 0.0), twice, old.x - ops.square(once - old.x) / bend)
        change = ops.where(ops.equal(old.x, 0.0), x, (x - old.x) / old.x)
        return Root(
            x,
            status_of(
                (arrays.all_true(abs(change) < xtol), CONVERGED), (arrays.any_true(ops.isnan(x)), FAILED)
            ),
        )

    return searched(step, Root(start, _START), limit, turns=6 if accelerated else 30)
