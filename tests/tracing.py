"""Compares a traced function with the function itself."""

import numpy as np
import pytest

from sievewalk.graph import trees, variable
from sievewalk.graph.values import evaluate
from sievewalk.trace import UntraceableError, record


def assert_same(function, shape=(4,), *, points=6, rtol=1e-10):
    """The graph gives the function's values and shapes at random points. Returns the graph."""
    argument = variable(shape)
    graph = record(function, argument)
    for point in np.random.default_rng(0).normal(size=(points, *shape)):
        with np.errstate(all="ignore"):
            expected = function(point.copy())
        expected = expected if isinstance(expected, tuple) else (expected,)
        for actual, wanted in zip(evaluate(trees.leaves(graph), {argument: point}), expected, strict=True):
            assert actual.shape == np.shape(wanted)
            np.testing.assert_allclose(actual, wanted, rtol=rtol, atol=1e-13)
    return graph


def assert_refused(function, match, shape=(4,)):
    with pytest.raises(UntraceableError, match=match) as caught:
        record(function, variable(shape))
    assert "\n" not in str(caught.value)
    return caught.value


def source(function):
    """Names a lambda in a table by its line."""
    return f"line{function.__code__.co_firstlineno}" if hasattr(function, "__code__") else None
