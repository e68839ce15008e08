"""One check for every op that has derivatives: its value, its native code, and two orders of derivative."""

import mpmath as mp
import numpy as np
import pytest

from sievewalk.graph import ops, variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.passes.partials import PARTIALS
from sievewalk.graph.values import elementwise_function, evaluate
from sievewalk.native.program import Program

STEP = 1e-5


def numerical_slope(function, arguments, position):
    step = STEP * (np.arange(len(arguments)) == position)[:, None]
    return (function(*(arguments + step)) - function(*(arguments - step))) / (2 * STEP)


def points_in_domain(op):
    """Where the op is finite, and away from the poles and jumps that spoil a finite difference."""
    rng = np.random.default_rng(0)
    arguments = (rng.integers(-8, 8, (len(PARTIALS[op]), 400)) + rng.uniform(0.2, 0.8, 400)) / 2
    arguments += rng.uniform(-0.03, 0.03, arguments.shape)
    with np.errstate(all="ignore"):
        usable = np.isfinite(elementwise_function(op)(*arguments))
    if op in ("beta", "betaln"):
        usable &= (arguments > 0).all(0)
    return arguments[:, usable & (abs(abs(arguments) - np.pi / 2) > 0.01).all(0)][:, :32]


@pytest.mark.parametrize("op", PARTIALS)
def test_value_native_code_and_derivatives(op):
    arguments, function = points_in_domain(op), elementwise_function(op)
    assert arguments.shape[1] >= 5
    inputs = [variable() for _ in arguments]
    node = ops.apply(op, *inputs)
    known = [position for position, rule in enumerate(PARTIALS[op]) if rule]
    slopes = gradient(node, [inputs[position] for position in known])
    curvatures = gradient(slopes[-1], [inputs[known[-1]]])
    program = Program(inputs, [node, *slopes, *curvatures])
    value, *found, curvature = program(*arguments)
    np.testing.assert_allclose(value, function(*arguments), rtol=1e-12, atol=1e-14)
    for position, slope in zip(known, found, strict=True):
        np.testing.assert_allclose(
            slope, numerical_slope(function, arguments, position), rtol=1e-5, atol=1e-8
        )
    wanted = numerical_slope(lambda *moved: program(*moved)[-2], arguments, known[-1])
    np.testing.assert_allclose(curvature, wanted, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (ops.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [-1e9, -1e4, -80, -60, -5, 10]),
        (lambda x: ops.apply("tanh", x), mp.tanh, [-30, 0.1, 30]),
        (lambda x: ops.apply("betaln", x, 0.5), lambda x: mp.log(mp.beta(x, 0.5)), [3, 2e4, 1e15]),
        (ops.gammaln, mp.loggamma, [1e-100, 0.3, 1e12]),
    ],
)
def test_derivatives_keep_their_digits_in_the_tails(function, exact, points):
    x = variable((len(points),))
    (slope,) = gradient(function(x), [x])
    found = evaluate([slope, *gradient(slope, [x])], {x: points})
    with mp.workdps(150):
        wanted = [[float(mp.diff(exact, point, order)) for point in points] for order in (1, 2)]
    np.testing.assert_allclose(found, wanted, rtol=1e-10)


def test_a_clipped_value_has_no_slope_even_under_a_root():
    x = variable((2,))
    slopes = gradient(ops.sqrt(ops.maximum(x, 0.0)) + (1 - ops.minimum(x, 1.0)) ** 0.5, [x])
    np.testing.assert_allclose(evaluate(slopes, {x: np.array([-3.0, 4.0])})[0], [-0.25, 0.25])
