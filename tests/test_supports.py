"""Each support's map, its inverse, and its Jacobian against finite differences."""

import tracemalloc

import numpy as np
import pytest

import sievewalk as sw
from sievewalk.graph import arrays, constant, linear_algebra, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.terms import split
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.values import evaluate

SUPPORTS = {
    "real": sw.Real((2, 3)),
    "positive": sw.Positive(3),
    "interval": sw.Interval(-2, 5),
    "below": sw.Interval(-np.inf, 1, 2),
    "vast": sw.Interval(-1e9, 1e12, 2),
    "array bounds": sw.Interval([0, -np.inf, -np.inf, 2, -1e7], [1, 3, np.inf, np.inf, 1e7]),
    "broadcast bounds": sw.Interval([0, 1], [[2], [np.inf]]),
    "pair of shares": sw.Simplex(2),
    "simplex": sw.Simplex(6),
    "ordered": sw.Ordered(5),
    "ordered above": sw.Ordered(3, low=2),
    "variance": sw.Covariance(1),
    "covariance": sw.Covariance(4),
    "pair of rows": sw.Correlation(2),
    "correlation": sw.Correlation(5),
    "simplexes": sw.Simplex(3, (2, 2)),
    "orderings": sw.Ordered(3, 1, shape=2),
    "long orderings": sw.Ordered(33, shape=1),
    "covariances": sw.Covariance(3, (2, 1)),
    "correlations": sw.Correlation(3, 2),
}
each_support = pytest.mark.parametrize("support", SUPPORTS.values(), ids=SUPPORTS)


def points(support):
    return np.random.default_rng(0).normal(size=(4, *support.free_shape))


def measured(support, value):
    """The entries with respect to which a density is given."""
    if isinstance(support, sw.Covariance | sw.Correlation):
        value = value[..., *np.tril_indices(value.shape[-1], -isinstance(support, sw.Correlation))]
    return np.ravel(value[..., :-1] if isinstance(support, sw.Simplex) else value)


@each_support
def test_the_jacobian_is_that_of_the_map(support):
    free = variable(support.free_shape)
    value, log_jacobian, _ = support.constrain(free)
    steps = 1e-5 * np.eye(free.size).reshape(-1, *free.shape)
    for point in points(support):
        above, below = (
            np.array([measured(support, evaluate([value], {free: each})[0]) for each in moved])
            for moved in (point + steps, point - steps)
        )
        expected = np.linalg.slogdet((above - below) / 2e-5)[1]
        assert evaluate([arrays.total(log_jacobian)], {free: point})[0] == pytest.approx(expected, abs=1e-6)


@each_support
def test_values_lie_inside_and_map_back(support):
    free = variable(support.free_shape)
    value, _, inside = support.constrain(free)
    for point in points(support):
        back, *flags = evaluate([support.unconstrain(value), inside, support.contains(value)], {free: point})
        np.testing.assert_allclose(back, point, atol=1e-9)
        assert all(each.all() for each in flags)


@each_support
def test_shortcuts_equal_what_they_replace(support):
    free, value = variable(support.free_shape), variable(support.shape)
    for point in points(support):
        given = {free: point, value: evaluate([support.constrain(free).value], {free: point})[0]}
        for pair in support.shortcuts(value, free).items():
            np.testing.assert_allclose(*evaluate(pair, given), atol=1e-10)


def test_an_assertion_of_the_support_leaves_the_terms_apart():
    def kernel(x, scale):
        assert scale > 0
        if np.any(x >= 1):
            raise ValueError("x must be below 1")
        return -np.sum(x) / scale - scale

    recorded = sw.Model(kernel, x=sw.Interval(0, 1, 9), scale=sw.Positive()).snapshot()
    settled = {}
    for name, value in recorded.variables.items():
        settled |= recorded.supports[name].shortcuts(value, variable(value.shape))
    assert len(split(substitute([recorded.plain], settled)[0]).terms) == 2


@pytest.mark.parametrize(
    ("support", "value"),
    [
        (sw.Positive(), 0.0),
        (sw.Real(), np.nan),
        (sw.Integer(0, 3), 1.5),
        (sw.Simplex(2), [0.5, 0.6]),
        (sw.Ordered(2), [1.0, 1.0]),
        (sw.Covariance(2), [[1.0, 2.0], [2.0, 1.0]]),
        (sw.Covariance(2), [[1.0, 0.1], [0.2, 1.0]]),
        (sw.Correlation(2), [[1.0, 0.1], [0.1, 2.0]]),
        (sw.Correlation(2, 2), [np.eye(2), np.ones((2, 2))]),
        (sw.Simplex(2, 2), [[0.2, 0.3], [0.1, 0.4]]),
        (sw.Circular(), np.inf),
    ],
)
def test_values_outside_are_told(support, value):
    node = variable(support.shape)
    assert not evaluate([support.contains(node)], {node: value})[0].all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sw.Interval(1, 1), "low < high"),
        (lambda: sw.Interval([0, np.nan], 1), "low < high"),
        (lambda: sw.Interval([0, 0], 1, 3), "fit the shape"),
        (lambda: sw.Real(0), "positive integer"),
        (lambda: sw.Real(2.5), "positive integer"),
        (lambda: sw.Real(2, labels=["a", "a"]), "2 different labels"),
        (lambda: sw.Integer(0.5, 3), "whole"),
        (lambda: sw.Simplex(1), "at least 2"),
        (lambda: sw.Ordered(2, low=[0, 1]), "one number"),
        (lambda: sw.Correlation(1), "at least 2"),
        (lambda: sw.Circular(3, 3), "low < high"),
        (lambda: sw.Circular(0, np.inf), "finite numbers"),
        (lambda: sw.Simplex(3, 2, labels=[["a", "b", "c"], ["x", "y"]]), r"each axis of the shape \(2, 3\)"),
        (lambda: sw.Real((2, 2), labels=[["a", "a"], None]), "different labels"),
    ],
)
def test_bad_arguments_are_explained(build, message):
    with pytest.raises(sw.ModelError, match=message):
        build()


@pytest.mark.parametrize(
    "build", [lambda: sw.Real((10**5, 10**5)), lambda: sw.Integer(0, 1, 10**10), lambda: sw.Covariance(10**5)]
)
def test_a_vast_shape_is_refused_without_being_filled(build):
    sample = sw.sample
    tracemalloc.start()
    try:
        with pytest.raises(sw.ModelError, match="limit"):
            sample(sw.Model(lambda x: -np.sum(x * x), x=build()))
        assert tracemalloc.get_traced_memory()[1] < 5e7
    finally:
        tracemalloc.stop()


def test_the_copies_of_an_angle_share_its_mass():
    support = sw.Circular(10, 370, (40, 9)).centred(np.array(2.0))
    free = np.random.default_rng(0).uniform(-3, 3, (40, 1)) + 2 * np.pi * np.arange(-4, 5)
    value, log_jacobian, _ = (each.value for each in support.constrain(constant(free)))
    np.testing.assert_allclose(value, np.broadcast_to(190 + np.degrees(free[:, 4:5]), value.shape))
    np.testing.assert_allclose(np.exp(log_jacobian).sum(axis=1), np.degrees(1))
    assert (abs(support.unconstrain(constant(value - 720)).value - 2) <= np.pi).all()


@pytest.mark.parametrize(
    ("support", "last"),
    [
        (sw.Real((2, 3), labels=[["a", "b"], None]), "b, 2"),
        (sw.Real((2, 2), labels=list(np.ndindex(2, 2))), "(1, 1)"),
        (sw.Simplex(2, 3, labels=["x", "y"]), "2, y"),
        (sw.Simplex(2, 2, labels=[["a", "b"], ["x", "y"]]), "b, y"),
        (sw.Covariance(2, labels=["x", "y"]), "y, y"),
        (sw.Correlation(2, 3, labels=[["a", "b", "c"], ["x", "y"]]), "c, y, y"),
    ],
)
def test_labels_by_axis(support, last):
    assert (len(support.labels), support.labels[-1]) == (np.prod(support.shape), last)


@pytest.mark.parametrize("size", [2, 3, 6])
def test_a_covariance_is_inverted_without_elimination(size):
    support = sw.Covariance(size)
    value, free = variable(support.shape), variable(support.free_shape)
    wanted = [arrays.total(linear_algebra.inv(value), 0), *linear_algebra.slogdet(value)]
    found = substitute(wanted, support.shortcuts(value, free) | {value: support.constrain(free).value})
    assert not any(node.op == "loop" for node in ancestry(found))
    point = {free: np.random.default_rng(0).normal(0, 0.5, free.shape)}
    (matrix,) = evaluate([support.constrain(free).value], point)
    expected = [np.linalg.inv(matrix).sum(0), *np.linalg.slogdet(matrix)]
    for actual, each in zip(evaluate(found, point), expected, strict=True):
        np.testing.assert_allclose(actual, each, rtol=1e-9)
