"""Branches on parameters, exceptions, limits, and `scan`."""

import math

import numpy as np
import pytest
from tracing import assert_refused, assert_same

from sievewalk.errors import ModelError
from sievewalk.graph import variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.values import evaluate
from sievewalk.trace import record, scan

data = np.random.default_rng(1).normal(size=40)


def rest(x):
    return -np.sum((data - x[0]) ** 2)


def prior(x):
    return 0.0 if -1 < x[0] < 1.5 and not (x[1] > 1 or x[2] > 1) else -np.inf


def guarded(x):
    lp = prior(x)
    if not np.isfinite(lp):
        return -np.inf
    return lp + rest(x)


def test_a_guard_is_one_where_around_the_rest():
    graph = assert_same(guarded, points=40)
    assert graph.op == "where" and graph.args[1].is_filled_with(-np.inf)
    assert graph.args[2] is record(rest, graph_variable(graph))


def graph_variable(graph):
    return next(node for node in ancestry([graph]) if node.op == "variable")


def pieces(x):
    if x[0] < -1:
        value = 1
    elif x[0] < 0:
        value = x[1] or 2
    elif x[0] >= 0:
        value = x[2] if x[3] > 0 else -x[2]
    return value + rest(x)


def guard_on_each(x):
    for each in x:
        if each < -2.5:
            return -np.inf
    return x.sum()


def caught_domain_error(x):
    try:
        return math.log(x[0]) + np.linalg.cholesky([[1, x[1]], [x[1], 1]]).sum()
    except ValueError:
        return -1e10


@pytest.mark.parametrize("function", [pieces, caught_domain_error, lambda x: prior(x) + rest(x)])
def test_all_branches_are_followed(function):
    assert_same(function, points=40)


def test_many_guards():
    assert_same(guard_on_each, (100,))


def test_a_term_that_both_branches_add_stays_outside():
    graph = assert_same(lambda x: (x[1] if x[1] > 0 else 2 * x[1]) + rest(x))
    assert graph.op == "add" and record(rest, graph_variable(graph)) in graph.args


def test_the_users_raise_is_infinite():
    def kernel(x):
        assert x < 2
        if x < 0:
            raise ValueError(f"{x:.2f} is negative")
        return -np.inf if x > 1 else -x

    x = variable()
    graph = record(kernel, x)
    assert [evaluate([graph], {x: at})[0] for at in (-1, 0.5, 1.5, 3)] == [np.inf, -0.5, -np.inf, np.inf]


def test_a_refusal_survives_a_bare_except():
    def kernel(x):
        try:
            return np.roots(x).real.sum()
        except:  # noqa: E722
            return -np.inf

    assert_refused(kernel, "in kernel: numpy.roots")


def test_limits_are_stated():
    def long_loop(x):
        value = x[0]
        for _ in range(10**9):
            value = value * value
        return value

    assert_refused(lambda x: sum(map(lambda each: 1 if each < x[0] else x[1], data)), "np.where")  # noqa: C417
    assert_refused(long_loop, "over 5,000,000 turns")
    assert_refused(lambda x: x if x[0] > 0 else x[0], "different shapes")


def filtered(x):
    def step(carry, row):
        (level, count), (value, weight) = carry, row
        if value > level:
            level = level + x[0] * weight
        return (0.5 * level + x[1], count + 1), (level, max(level, 0))

    (level, count), (levels, positive) = scan(step, (0.0, 0), (data, np.abs(data) * x[2]))
    return level, count, levels, positive


def test_scan_is_a_loop_on_plain_arrays():
    last, outputs = scan(lambda total, x: (total + x, {"so_far": total + x}), 0, data)
    np.testing.assert_allclose(outputs["so_far"], np.cumsum(data))
    assert last == outputs["so_far"][-1]
    assert scan(lambda total, x: (total + x, None), 0, [1, 2]) == (3, None)


def test_scan_compiles_with_tuples_and_branches():
    assert len(ancestry(assert_same(filtered))) < 30


def test_scan_writes_to_its_carry_and_nests():
    def step(state, value):
        state[0] += scan(lambda total, each: (total + each * value, None), 0, state)[0]
        return state / 2, state

    assert_same(lambda x: scan(step, x, data[:5]))


def test_a_step_with_side_effects_is_refused():
    def writes(x):
        out = np.zeros(40)
        return scan(lambda carry, t: (carry, out.__setitem__(0, carry)), x[0], data)[0]

    def appends(x):
        seen = []
        scan(lambda carry, value: (carry * value, seen.append(carry)), x[0], data)
        return seen[-1]

    assert_refused(writes, "writes to an array from outside")
    assert_refused(appends, "outside its carry")


@pytest.mark.parametrize(
    "step, xs", [(lambda c, x: c, data), (lambda c, x: (c, c), (data, data[1:])), (lambda c, x: (c, c), 5)]
)
def test_scan_explains_its_arguments(step, xs):
    with pytest.raises(ModelError, match="scan"):
        scan(step, 0.0, xs)
