"""Searches within a bracket: Brent (1973), "Algorithms for Minimization without Derivatives", chapter 4."""

from typing import NamedTuple

from sievewalk.graph import Node, ops, trees
from sievewalk.graph.formulas import Formula
from sievewalk.numerics.roots.implicit import CONVERGED, INVALID, Root, searched, status_of


class _Point(NamedTuple):
    x: Node
    value: Node


class _Bracket(NamedTuple):
    best: _Point
    status: Node
    previous: _Point
    opposite: _Point  # on the root's other side
    steps: tuple[Node, Node]  # the last two


def _chosen[Pair: tuple[Node, Node]](condition: Node, first: Pair, second: Pair) -> Pair:
    return trees.refill(first, [ops.where(condition, *each) for each in zip(first, second, strict=True)])


def _is_zero(point: _Point) -> Node:
    return ops.equal(point.value, 0.0)


def _straddle(first: _Point, second: _Point) -> Node:
    return (first.value < 0) ^ (second.value < 0)


def _first_cases(low: _Point, high: _Point) -> list[tuple[Node, int]]:
    undefined = ops.isnan(low.value) | ops.isnan(high.value)
    return [
        (undefined, INVALID),
        (_is_zero(low) | _is_zero(high), CONVERGED),
        (~_straddle(low, high), INVALID),
    ]


def brent(
    function: Formula, a: Node, b: Node, xtol: float, rtol: float, limit: int, hyperbolic: bool
) -> Root:
    """The `hyperbolic` extrapolation is that of Bus and Dekker (1975)."""

    def resolution(point: _Point) -> Node:
        return (xtol + rtol * abs(point.x)) / 2

    def arranged(new: _Point, old: _Point, opposite: _Point, steps: tuple[Node, Node]) -> _Bracket:
        crossed = _straddle(old, new)
        opposite, steps = _chosen(crossed, old, opposite), _chosen(crossed, (new.x - old.x,) * 2, steps)
        swaps = abs(opposite.value) < abs(new.value)
        best, old, opposite = (
            _chosen(swaps, *pair) for pair in ((opposite, new), (new, old), (new, opposite))
        )
        is_found = _is_zero(best) | (abs(opposite.x - best.x) / 2 < resolution(best))
        return _Bracket(
            best, status_of((ops.isnan(new.value), INVALID), (is_found, CONVERGED)), old, opposite, steps
        )

    def step(state: _Bracket) -> _Bracket:
        best, _, previous, opposite, (earlier, latest) = state
        least, half = resolution(best), (opposite.x - best.x) / 2
        near, far = ((each.value - best.value) / (each.x - best.x) for each in (previous, opposite))
        rise = opposite.value - previous.value
        if hyperbolic:
            curved = -best.value * rise / (opposite.value * near - previous.value * far)
        else:
            curved = -best.value * (opposite.value * far - previous.value * near) / (far * near * rise)
        secant = -best.value * (best.x - previous.x) / (best.value - previous.value)
        trial = ops.where(ops.equal(previous.x, opposite.x), secant, curved)
        is_trusted = (abs(earlier) > least) & (abs(best.value) < abs(previous.value))
        is_trusted &= 2 * abs(trial) < ops.minimum(abs(earlier), 3 * abs(half) - least)
        steps = _chosen(is_trusted, (latest, trial), (half, half))
        x = best.x + ops.where(abs(steps[1]) > least, steps[1], ops.where(half > 0, least, -least))
        return arranged(_Point(x, function(x)), best, opposite, steps)

    low, high = _Point(a, function(a)), _Point(b, function(b))
    start = arranged(high, low, low, (b - a, b - a))
    start = start._replace(status=ops.maximum(status_of(*_first_cases(low, high)), start.status))
    end = searched(step, start, limit - 1, turns=10)  # SciPy does not test its last point
    return Root(ops.where(_is_zero(low), a, end.best.x), end.status)


def bisect(function: Formula, a: Node, b: Node, xtol: float, rtol: float, limit: int) -> Root:
    def step(state: tuple[Node, Node, Node, Node]) -> tuple[Node, Node, Node, Node]:
        start, half = state[2], state[3] / 2
        middle = _Point(start + half, function(start + half))
        is_found = _is_zero(middle) | (abs(half) < xtol + rtol * abs(middle.x))
        status = status_of((ops.isnan(middle.value), INVALID), (is_found, CONVERGED))
        return middle.x, status, ops.where(_straddle(low, middle), start, middle.x), half

    low, high = _Point(a, function(a)), _Point(b, function(b))
    first = (ops.where(_is_zero(low), a, b), status_of(*_first_cases(low, high)), a, b - a)
    return Root(*searched(step, first, limit, turns=40)[:2])
