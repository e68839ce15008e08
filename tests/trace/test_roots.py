"""SciPy's root finders, against themselves and their finite differences."""

import math

import numpy as np
import pytest
from scipy import optimize, special
from solving import assert_compiles
from tracing import assert_refused, assert_same, source

from sievewalk.graph import variable
from sievewalk.native.program import Program
from sievewalk.trace import record

PHASES = np.linspace(0.1, 6, 70)


def cubic(x, a, b=1.0):
    return x**3 + a * x - b


def kinked(x, a):
    if x > 1:
        return math.log(x) + 1 - 2 * a
    return x - 2 * a


def kepler(anomaly, e):
    return anomaly - e * np.sin(anomaly) - PHASES


def market(x, p):
    price, quantity = x
    return [quantity - p[0] * np.exp(-price), quantity - p[1] * price**3]


def market_slopes(x, p):
    return [[p[0] * np.exp(-x[0]), 1], [-3 * p[1] * x[0] ** 2, 1]]


@pytest.mark.parametrize(
    "function",
    [
        lambda p: optimize.brentq(cubic, 0, 9, args=tuple(p)),
        lambda p: optimize.brenth(kinked, 0, 9 + p[1], p[0]),
        lambda p: optimize.bisect(lambda x: special.gammainc(x, 2.0) - p[0], 0.01, 9),
        lambda p: optimize.newton(cubic, 1, args=tuple(p)),
        lambda p: optimize.newton(
            cubic, p[:1], lambda x, a: 3 * x**2 + a, (p[1],), fprime2=lambda x, a: 6 * x
        ),
        lambda p: optimize.newton(kepler, PHASES, lambda x, e: 1 - e * np.cos(x), (p[0],)),
        lambda p: optimize.newton(lambda x: kepler(x, p[0]), np.full(70, np.pi), full_output=True).root,
        lambda p: optimize.root_scalar(cubic, p[0], bracket=[0, 2]).root,
        lambda p: optimize.root_scalar(cubic, p[0], x0=1).root,
        lambda p: optimize.fixed_point(
            lambda x: np.cos(p * x[::-1]), np.ones(2), xtol=1e-12, method="iteration"
        ),
        lambda p: optimize.fixed_point(lambda x: np.exp(-p[0] * x), 1.0),
        lambda p: optimize.fsolve(market, [1, 1], (p,), xtol=1e-12),
        lambda p: optimize.fsolve(lambda x: cubic(x, p[0]), 0.5),
        lambda p: optimize.root(market, [1, 1], p, jac=market_slopes, tol=1e-12).x,
    ],
    ids=source,
)
def test_values_and_gradients(function):
    assert_compiles(function, within=(0.2, 0.8))


def wavy(x, p):
    return np.sin(5 * x + p[0]) + p[1] * x / 4


def guarded(search):
    def function(p):
        try:
            return search(p)
        except ValueError:
            return 100.0
        except RuntimeError:
            return 200.0

    return function


def flagged(p):
    x, _, flag, _ = optimize.fsolve(
        lambda x: [x @ x - 2 - p[0], x[0] * x[1] - p[1]], [1, 0.3], full_output=True
    )
    return x[0] if flag == 1 else 100.0


@pytest.mark.parametrize(
    "search",
    [
        lambda p: optimize.brentq(wavy, -3, 4, (p,)),
        lambda p: optimize.brenth(wavy, -3, 4, (p,), maxiter=9),
        lambda p: optimize.bisect(wavy, -3, 4, (p,)),
        lambda p: optimize.brentq(lambda x: math.log(x + p[0]) - p[1], 0, 4),
        lambda p: optimize.newton(wavy, 0.3, args=(p,), maxiter=8),
        lambda p: optimize.newton(
            wavy, 0.3, lambda x, p: 5 * np.cos(5 * x + p[0]) + p[1] / 4, (p,), maxiter=6
        ),
        flagged,
    ],
    ids=source,
)
def test_finds_the_same_root_or_fails_alike(search):
    point, points = variable((2,)), np.random.default_rng(0).normal(size=(300, 2))
    expected = np.array([guarded(search)(each) for each in points])
    assert 0.1 < np.mean(expected < 100) < 1
    np.testing.assert_allclose(
        Program([point], [record(guarded(search), point)])(points)[0], expected, atol=1e-7
    )


def test_a_failure_that_is_not_caught_is_nan():
    point = variable()
    graph = record(lambda p: optimize.brentq(lambda x: x - p, 0, 1), point)
    np.testing.assert_allclose(
        Program([point], [graph])([-1, 0, 0.5, 1, np.nan])[0], [np.nan, 0, 0.5, 1, np.nan]
    )


def test_a_search_that_uses_no_parameter_is_scipys_own():
    assert_same(lambda p: p * optimize.brentq(lambda x: special.jn_zeros(0, 1 + int(x))[0] - x, 0, 4))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p: optimize.fsolve(kepler, PHASES, p[0]), "newton on an array"),
        (lambda p: optimize.root(market, [1, 1], p, "lm").x, "default method"),
        (lambda p: optimize.root_scalar(cubic, p[0], x0=1).iterations, "read only its root, converged"),
        (lambda p: optimize.fsolve(market, [1, 1], p, full_output=True)[3] == "", "flag is 1"),
    ],
    ids=source,
)
def test_what_falls_back_names_a_line_and_a_remedy(function, message):
    assert_refused(function, f"test_roots.py, line .*{message}", (2,))
