"""Densities and surfaces that SciPy builds from a table of data, as priors and emulators often are."""

import itertools
import math
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, constant, ops
from sievewalk.graph.passes.partials import LOG_ROOT_TAU
from sievewalk.trace.registry import rule
from sievewalk.trace.rules.curves import cell_of
from sievewalk.trace.session import raise_where, refuse
from sievewalk.trace.traced import node_of, wrap

_MOST_AXES = 6  # each doubles the corners of a cell


@rule("scipy.RegularGridInterpolator.__call__")
def _call_grid(grid: Any, xi: Any) -> Any:
    count = len(grid.grid)
    if grid.method != "linear" or count > _MOST_AXES:
        refuse(f"only a linear RegularGridInterpolator of up to {_MOST_AXES} axes can be compiled")
    if isinstance(xi, tuple) and len(xi) > 1:
        places = [ops.cast(node_of(each), float) for each in xi]
    else:
        points = ops.cast(node_of(xi[0] if isinstance(xi, tuple) else xi), float)
        points = arrays.reshape(points, (points.size // count, count)) if points.ndim == 1 else points
        places = [points[..., axis] for axis in range(points.shape[-1])]
    values = constant(np.asarray(grid.values, float))
    each_output = (..., *[None] * (values.ndim - count))
    outside, sides = constant(False), []
    for knots, x in zip(map(constant, grid.grid), places, strict=True):
        if knots.size < 2:
            refuse("each axis of a RegularGridInterpolator needs two points to be compiled")
        cell = cell_of(knots, x)
        share = (x - knots[cell]) / (knots[cell + 1] - knots[cell])
        sides.append([(cell, 1 - share), (cell + 1, share)])
        outside = outside | (x < knots[0]) | (x > knots[-1])
    result = constant(0.0)
    for corner in itertools.product(*sides):
        cells, weights = zip(*corner, strict=True)
        result = result + values[cells] * math.prod(weights, start=constant(1.0))[each_output]
    if grid.bounds_error:
        raise_where(arrays.any_true(outside), ValueError("A point is outside the grid."))
    fill = np.nan if grid.bounds_error else grid.fill_value
    return wrap(result if fill is None else ops.where(outside[each_output], fill, result))


def kde_log_density(estimate: Any, x: Node) -> Node:
    """That of a `scipy.stats.gaussian_kde`, whose points are columns."""
    points = arrays.rearrange(x, np.atleast_2d)
    if points.shape == (1, estimate.d):
        points = arrays.transpose(points)
    if points.ndim != 2 or points.shape[0] != estimate.d:
        raise ValueError(f"Expected points with {estimate.d} rows, not shape {x.shape}.")
    whitening = np.linalg.inv(np.linalg.cholesky(estimate.covariance))
    centre = estimate.dataset.mean(axis=1, keepdims=True)
    gaps = (
        arrays.transpose(whitening @ (points - centre))[:, None, :]
        - (whitening @ (estimate.dataset - centre)).T
    )
    logs = np.log(estimate.weights) - 0.5 * arrays.total(gaps * gaps, -1)
    return arrays.logsumexp(logs, -1) + float(np.log(whitening.diagonal()).sum() - estimate.d * LOG_ROOT_TAU)
