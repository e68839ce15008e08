"""`quad`, against SciPy, its finite differences and integrals that are known."""

import math

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats
from solving import assert_compiles
from tracing import assert_refused, source

from sievewalk.graph import variable
from sievewalk.graph.calls import is_call
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.native.program import Program
from sievewalk.trace import record


def quad(*args, **options):
    return integrate.quad(*args, **options)[0]


def bent(x, a, b):
    if x < a:
        return math.exp(b * x)
    return math.exp(b * a) * (1 + x - a)


@pytest.mark.parametrize(
    "function",
    [
        lambda p: quad(lambda x: (p[0] + p[1] * (1 + x) ** 3) ** -0.5, 0, 2),
        lambda p: quad(np.cos, 30 * p[0], p[1]),
        lambda p: quad(bent, 0, 1, tuple(p), points=[p[0], 0.1]),
        lambda p: quad(lambda x: x**3 * np.exp(-x * p[0]), p[1], np.inf),
        lambda p: optimize.brentq(lambda x: quad(lambda t: np.exp(-p[0] * t * t), 0, x) - p[1], 0, 5),
        lambda p: integrate.dblquad(lambda y, x: np.exp(-p[0] * x * y), 0, p[1], 0, lambda x: 1 + x)[0],
    ],
    ids=source,
)
def test_values_and_gradients(function):
    assert_compiles(function, within=(0.5, 0.9), tolerance=1e-8, points=5)


KNOWN = [
    (
        lambda p: quad(lambda x: x ** (p - 1) * (1 - x) ** (p - 0.9 * p**2 - 1), 0, 1),
        lambda p: special.beta(p, p - 0.9 * p**2),
    ),
    (lambda p: quad(lambda x: x ** (p - 1) * np.exp(-x), 0, np.inf), special.gamma),
    (lambda p: quad(lambda x: x ** (p - 1) * np.log(x), 0, 1), lambda p: -1 / p**2),
    (lambda p: quad(lambda x: (1 - x) ** (-1 - p), -np.inf, 0), lambda p: 1 / p),
    (lambda p: quad(lambda x: 1 / np.sqrt(p * p - x * x) + p, -p, p), lambda p: np.pi + 2 * p * p),
    (
        lambda p: 1e30 * quad(lambda x: 1e-30 * x * stats.norm.pdf(x, 9 * p, p / 4), np.inf, -np.inf),
        lambda p: -9 * p,
    ),
    (
        lambda p: quad(lambda x: x**4 * np.exp(p * x) / np.expm1(p * x) ** 2, 0, np.inf),
        lambda p: 4 * np.pi**4 / 15 / p**5,
    ),
    (
        lambda p: quad(lambda x: np.exp(-8 * (x + 13 + p) ** 2), -np.inf, np.inf),
        lambda p: (np.pi / 8) ** 0.5 + 0 * p,
    ),
    (lambda p: quad(lambda x: abs(x - p), 0, 1), lambda p: p * p - p + 0.5),
    (lambda p: quad(lambda x: np.sin(90 * p * x), 0, 3), lambda p: (1 - np.cos(270 * p)) / (90 * p)),
    (
        lambda p: quad(lambda x: 1e-4 / ((x - p) ** 2 + 1e-8), -1, 1),
        lambda p: np.arctan(1e4 * (1 - p)) + np.arctan(1e4 * (1 + p)),
    ),
]


@pytest.mark.parametrize(("function", "answer"), KNOWN, ids=source)
def test_hard_integrals_are_as_accurate_as_asked(function, answer):
    point, points = variable(), np.random.default_rng(0).uniform(0.1, 0.9, 200)
    graph = record(function, point)
    values, slopes = Program([point], [graph, *gradient(graph, [point])])(points)
    np.testing.assert_allclose(values, answer(points), rtol=1.49e-8, atol=1.49e-8)
    np.testing.assert_allclose(
        slopes, (answer(points + 1e-6) - answer(points - 1e-6)) / 2e-6, rtol=1e-3, atol=1e-3
    )


def test_empty_undefined_and_wild_integrals_end():
    point = variable()
    graphs = record(
        lambda p: (quad(lambda x: np.log(x), p, 0), quad(lambda x: np.sin(1e9 * p * x), 0, 1)), point
    )
    logs, waves = Program([point], graphs)([0, -1, np.nan, 1])
    np.testing.assert_allclose(logs, [0, np.nan, np.nan, 1])
    assert abs(waves[-1]) < 1


def test_calls_that_differ_in_numbers_share_a_subroutine():
    graph = record(
        lambda p: tuple(quad(lambda x, z=z: np.exp(-z * p * x), 0, z) for z in (0.3, 0.4, 0.7)), variable()
    )
    assert len({node.detail for node in ancestry(graph) if is_call(node)}) == 1


def test_weights_fall_back():
    assert_refused(
        lambda p: quad(np.exp, 0, p, weight="cos", wvar=1),
        "test_integrals.py, line .*whole real integrand",
        (),
    )
