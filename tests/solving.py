"""Compares a compiled function and its gradient with the function itself and its finite differences."""

import numpy as np

from sievewalk.graph import variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.values import evaluate
from sievewalk.native.program import Program
from sievewalk.trace import record

_STEP = 1e-5


def assert_compiles(function, shape=(2,), *, within=None, tolerance=1e-9, points=9):
    """At random points, which are normal, or uniform `within` two bounds. The first is also evaluated in NumPy."""
    rng, argument = np.random.default_rng(0), variable(shape)
    graph = record(function, argument)
    weights = rng.normal(size=graph.shape)
    roots = [graph, *gradient(graph * weights, [argument])]
    places = rng.normal(size=(points, *shape)) if within is None else rng.uniform(*within, (points, *shape))
    values, slopes = Program([argument], roots)(places)
    for place, value, slope in zip(places, values, slopes, strict=True):
        expected, way = np.asarray(function(place.copy())), rng.normal(size=shape)
        np.testing.assert_allclose(value, expected, tolerance, tolerance * abs(expected).max(), strict=True)
        change = np.sum(weights * (function(place + _STEP * way) - function(place - _STEP * way))) / (
            2 * _STEP
        )
        np.testing.assert_allclose(np.sum(slope * way), change, 0, 1e-4 * np.linalg.norm(slope) + 1e-7)
    for found, native in zip(evaluate(roots, {argument: places[0]}), (values[0], slopes[0]), strict=True):
        np.testing.assert_allclose(found, native, 1e-6, 1e-6 * abs(native).max())
