"""Interpolation and polynomials, as functions and as SciPy's and NumPy's objects."""

from functools import partial
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.trace.dispatch import node_rule
from sievewalk.trace.registry import RULES, rule
from sievewalk.trace.session import raise_where, refuse
from sievewalk.trace.traced import known, node_of, on_nodes, wrap

_MOST_COMPARED = 8  # a longer table is searched by halves


@node_rule("numpy.searchsorted")
def _searchsorted(a: Node, v: Node, side: str = "left") -> Node:
    def passes(entry: Node, value: Node) -> Node:
        return ~(entry >= value) if side == "left" else ~(entry > value)

    if a.size <= _MOST_COMPARED:
        return arrays.total(passes(a, v[..., None]), -1)
    count = ops.cast(0, int)
    for power in reversed(range(a.size.bit_length())):
        further = count + 2**power
        count = ops.where((further <= a.size) & passes(arrays.gather(a, [further - 1]), v), further, count)
    return count


@node_rule("numpy.digitize")
def _digitize(x: Node, bins: Node, right: bool = False) -> Node:
    if not bins.is_constant:
        refuse("np.digitize compiles only with fixed bins; use np.searchsorted")
    side, steps = "left" if right else "right", np.diff(bins.value)
    if not (steps < 0).any():
        return _searchsorted(bins, x, side)
    if (steps > 0).any():
        raise ValueError("The bins of np.digitize must all increase or all decrease.")
    return bins.size - _searchsorted(bins[::-1], x, side)


def cell_of(knots: Node, x: Node) -> Node:
    return ops.clip(_searchsorted(knots, x, "right") - 1, 0, knots.size - 2)


@node_rule("numpy.interp")
def _interp(x: Node, xp: Node, fp: Node, left: Node | None = None, right: Node | None = None) -> Node:
    if xp.is_constant and (np.diff(xp.value) < 0).any():
        refuse("the points given to np.interp do not increase; sort them")
    cell, slopes = cell_of(xp, x), (fp[1:] - fp[:-1]) / (xp[1:] - xp[:-1])
    start, height, slope = (arrays.gather(each, [cell]) for each in (xp, fp, slopes))
    line = ops.where(ops.equal(x, start), height, slope * (x - start) + height)
    line = ops.where(x >= xp[-1], fp[-1] if right is None else ops.where(x > xp[-1], right, fp[-1]), line)
    return ops.where(x < xp[0], fp[0] if left is None else left, line)


@node_rule("numpy.polyval")
def _polyval(p: Node, x: Node) -> Node:
    result = broadcast(p[0], np.broadcast_shapes(x.shape, p.shape[1:]))
    for coefficient in p[1:]:
        result = result * x + coefficient
    return result


@node_rule("numpy.polynomial.polynomial.polyval")
def _polyval_rising(x: Node, c: Node) -> Node:
    return _polyval(arrays.reshape(c[::-1], c.shape + (1,) * x.ndim), x)


@node_rule("numpy.vander")
def _vander(x: Node, N: int | None = None, increasing: bool = False) -> Node:
    powers = [broadcast(x.dtype(1), x.shape)]
    for _ in range((x.size if N is None else N) - 1):
        powers.append(powers[-1] * x)
    return arrays.stack(powers if increasing else powers[::-1], -1)


@rule("numpy.poly1d")
def _poly1d(coefficients: Any) -> Any:
    return partial(RULES["numpy.polyval"], wrap(node_of(coefficients)))


@rule("numpy.polynomial.polynomial.Polynomial")
def _polynomial(coef: Any) -> Any:
    return _poly1d(node_of(coef)[::-1])


@node_rule("numpy.poly1d.__call__")
def _call_poly1d(curve: Any, x: Node) -> Node:
    return _polyval(constant(curve.coeffs), x)


@node_rule("numpy.Polynomial.__call__")
def _call_polynomial(curve: Any, x: Node) -> Node:
    offset, scale = curve.mapparms()
    return _polyval_rising(offset + scale * x, constant(curve.coef))


@node_rule(
    *(
        f"scipy.{kind}.__call__"
        for kind in ("CubicSpline", "PchipInterpolator", "Akima1DInterpolator", "PPoly")
    )
)
def _call_spline(curve: Any, x: Node) -> Node:
    if curve.c.ndim != 2 or curve.extrapolate == "periodic" or curve.x[0] > curve.x[-1]:
        refuse("only a spline with one output, that is not periodic, can be compiled")
    knots = constant(curve.x)
    cell = cell_of(knots, x)
    value = _polyval(constant(curve.c)[:, cell], x - knots[cell])
    return value if curve.extrapolate else ops.where((x < knots[0]) | (x > knots[-1]), np.nan, value)


def _interpolated(
    kind: Any, knots: Node, heights: Node, x: Node, bounds_error: bool, fill_value: Any
) -> Node:
    """As `interp1d`, for knots in order."""
    if kind not in ("linear", "previous", "next", "nearest") or heights.ndim != 1:
        refuse("interp1d compiles with one output, as linear, previous, next or nearest; or use CubicSpline")
    extrapolates = isinstance(fill_value, str)
    if bounds_error and not extrapolates:
        outside = arrays.any_true((x < knots[0]) | (x > knots[-1]))
        raise_where(outside, ValueError("A value is outside the interpolation range."))
        fill_value = np.nan
    if kind == "linear" and extrapolates:
        cell = cell_of(knots, x)
        slope = (heights[cell + 1] - heights[cell]) / (knots[cell + 1] - knots[cell])
        return slope * (x - knots[cell]) + heights[cell]
    if extrapolates:
        fill_value = np.nan if kind == "previous" else heights[0], np.nan if kind == "next" else heights[-1]
    below, above = map(node_of, fill_value if isinstance(fill_value, tuple) else (fill_value, fill_value))
    if kind == "linear":
        return _interp(x, knots, heights, below, above)
    edges = {"previous": knots[1:], "next": knots[:-1], "nearest": knots[1:] / 2 + knots[:-1] / 2}[kind]
    level = heights[_searchsorted(edges, x, "right" if kind == "previous" else "left")]
    return ops.where(x < knots[0], below, ops.where(x > knots[-1], above, level))


@node_rule("scipy.interp1d.__call__")
def _call_interp1d(curve: Any, x: Node) -> Node:
    knots, heights = constant(curve.x), constant(curve.y)
    return _interpolated(curve._kind, knots, heights, x, curve.bounds_error, curve.fill_value)


@rule("scipy.interpolate.interp1d")
def _interp1d(
    x: Any, y: Any, kind: str = "linear", *, bounds_error: bool | None = None, fill_value: Any = np.nan
) -> Any:
    order = np.argsort(known(x), kind="stable")
    knots, heights = constant(known(x))[order], node_of(y)[..., order]
    return on_nodes(
        lambda at: _interpolated(kind, knots, heights, at, bounds_error is not False, known(fill_value))
    )
