"""One step of an explicit method, and one of a method for stiff problems. Derivatives go through the steps."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Node, arrays, constant, loops, ops
from sievewalk.graph.node import broadcast
from sievewalk.numerics.odes.jacobians import Band, banded, dense

type Slope = Callable[[Node, Node], Node]  # of the time and the state

# Each stage's time and its weights on the earlier stages. The last is at the solution of order 5.
_DORMAND_PRINCE = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
_ERROR_WEIGHTS = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


class Step(NamedTuple):
    y: Node
    error: Node  # of each entry
    rate: Node  # the size of the Jacobian's largest eigenvalue, roughly


def _weighted(weights: tuple[float, ...], slopes: list[Node]) -> Node:
    first, *rest = ((weight, slope) for weight, slope in zip(weights, slopes, strict=True) if weight)
    total = first[0] * first[1]
    for weight, slope in rest:
        total = ops.fma(weight, slope, total)
    return total


def explicit_step(slope: Slope, t: Node, y: Node, h: Node, scales: Node) -> Step:
    """Dormand and Prince (1980), "A family of embedded Runge-Kutta formulae".

    The last two stages share a time, which gives the rate: Hairer and Wanner (1996), section IV.2.
    """
    points, slopes = [y], [slope(t, y)]
    for share, weights in _DORMAND_PRINCE:
        points.append(ops.fma(h, _weighted(weights, slopes), y))
        slopes.append(slope(t + share * h, points[-1]))
    rise, run = (largest((each[-1] - each[-2]) * (1 / scales)) for each in (slopes, points))
    return Step(points[-1], h * _weighted(_ERROR_WEIGHTS, slopes), rise / run)


def largest(vector: Node) -> Node:
    return arrays.reduce("maximum", abs(vector))


def _extrapolation(counts: range) -> dict[int, float]:
    """The weights on the results of so many substeps that give the limit of infinitely many."""
    return {own: math.prod(own / (own - other) for other in counts if other != own) for own in counts}


def stiff_step(slope: Slope, t: Node, y: Node, h: Node, scales: Node, order: int, band: Band | None) -> Step:
    """The linearly implicit Euler method, extrapolated: Deuflhard (1985); Hairer and Wanner (1996), section IV.9.

    It keeps its order with any matrix for the Jacobian, so derivatives may hold that fixed.
    """
    linearise = functools.partial(banded, band) if band else dense
    solve, rate = linearise(lambda at: slope(t, at), y, h, scales, order)
    best, second = _extrapolation(range(1, order + 1)), _extrapolation(range(2, order + 1))
    # All the substeps of all the runs are one loop, which keeps the code short.
    counts, numbers = np.array([(count, at + 1) for count in best for at in range(count)]).T
    weights = constant(np.array([[best[each], best[each] - second.get(each, 0)] for each in counts]))

    def substep(at: Node, old: tuple[Node, Node, Node]) -> tuple[tuple[Node, Node, Node], None]:
        moved, total, error = old
        moved, short = ops.where(constant(numbers == 1)[at], 0.0, moved), h * constant(1 / counts)[at]
        change = solve(
            constant(counts - 1)[at], short * slope(t + short * constant(1.0 * numbers)[at], y + moved)
        )
        return (moved + change, total + weights[at, 0] * change, error + weights[at, 1] * change), None

    _, total, error = loops.scan(substep, (broadcast(0.0, y.shape),) * 3, len(counts))[0]
    return Step(y + total, error, rate)
