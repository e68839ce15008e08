"""Indices and slices that depend on a parameter."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from tracing import source

import sievewalk as sw
from sievewalk.graph import variable
from sievewalk.graph.values import evaluate
from sievewalk.trace.recording import record_in
from sievewalk.trace.session import Session

data = np.array([0.1, 0.5, -0.2, 0.3])
series = pd.Series(data, [3, 2, 1, 0])
counts = np.array([4, 5, 0, 3, 1, 0, 1])


def written(k):
    copy = np.zeros(4)
    copy[k] = 1.0
    return copy @ data


def scanned(k):
    return sw.scan(lambda total, step: (total + data[k + step - 1], None), 0.0, np.arange(2))[0]


def caught(k):
    try:
        return data[k]
    except IndexError:
        return -1.0


READERS = [
    lambda k: data[k],
    lambda k: np.take(data, [k, 0]).sum(),
    lambda k: np.outer(data, data)[1, -k - 1],
    lambda k: np.take_along_axis(data, np.array([k]), 0)[0],
    lambda k: data[(k + np.zeros(2, int))[data[:2] * k > 0]].sum(),
    written,
    scanned,
]


@pytest.mark.parametrize("function", READERS, ids=source)
def test_an_index_beyond_the_array_raises_as_in_numpy(function):
    model = sw.Model(function, k=sw.Integer(-9, 9))
    assert model.compiled
    assert model.log_density(k=3) == pytest.approx(function(3))
    assert model.log_density(k=-3) == pytest.approx(function(-3))
    with pytest.raises(IndexError):
        model.log_density(k=4)


@pytest.mark.parametrize("steps", [None, [sw.Gibbs("k")], [sw.RandomWalk("k")]])
def test_a_run_that_meets_a_rare_bad_index_raises(steps):
    model = sw.Model(lambda k: data[k] - 1.5 * k, k=sw.Integer(0, 4))
    with pytest.raises(IndexError):
        sw.sample(model, steps, rng=1)


@pytest.mark.parametrize("function", [caught, lambda k: data[k] if k < 4 else -1.0])
def test_an_index_that_the_kernel_guards_is_no_fault(function):
    model = sw.Model(function, k=sw.Integer(0, 9))
    assert model.compiled
    assert [model.log_density(k=k) for k in (1, 7)] == [0.5, -1.0]


@pytest.mark.parametrize("function", [*READERS[:-1], lambda k: data[np.argmax(data * k)]], ids=source)
def test_an_index_within_its_support_needs_no_check(function):
    plain = sw.Model(function, k=sw.Integer(0, 3)).snapshot().plain
    assert not (plain.op == "where" and plain.args[1].is_filled_with(np.inf))


@pytest.mark.parametrize("seed", range(40))
def test_random_indices_are_right_or_flagged(seed):
    rng = np.random.default_rng(seed)
    offset, choices = int(rng.integers(-2, 3)), rng.integers(8, size=(3, 2)).tolist()

    def function(k):
        pool = [offset, k]
        for partner, op in choices:
            a, b = pool[-1], pool[partner % len(pool)]
            options = [
                a + b,
                a - b,
                a * b,
                -a,
                abs(a),
                np.minimum(a, b),
                np.maximum(a, b),
                np.where(k > 0, a, b),
            ]
            pool.append(options[op])
        return data[pool[-1]]

    k = variable((), int)
    graph = record_in(Session(ranges={k: (-1, 2)}), function, (k,), {})
    for value in range(-1, 3):
        try:
            expected = function(value)
        except IndexError:
            expected = np.inf
        assert evaluate([graph], {k: value})[0] == expected


@pytest.mark.parametrize("seed", range(20))
def test_an_index_cut_from_a_real_number_is_checked(seed):
    rng = np.random.default_rng(seed)
    scale, shift = rng.choice([-3, -0.5, 0.1, 2, 4], 2)
    low, high = -1.0, rng.choice([1.0, np.inf])

    def function(x):
        return data[np.floor(scale * x + shift).astype(int)]

    x = variable()
    graph = record_in(Session(ranges={x: (low, high)}), function, (x,), {})
    for value in np.linspace(low, min(high, 50), 41):
        try:
            expected = function(value)
        except IndexError:
            expected = np.inf
        assert evaluate([graph], {x: value})[0] == expected


def test_a_change_point_compiles_with_scipy_stats():
    def kernel(k, early, late):
        return stats.poisson.logpmf(counts[:k], early).sum() + stats.poisson(late).logpmf(k=counts[k:]).sum()

    model = sw.Model(kernel, k=sw.Integer(0, 7), early=sw.Positive(), late=sw.Positive())
    assert model.compiled
    for k in range(8):
        assert model.log_density(k=k, early=3.0, late=0.5) == pytest.approx(kernel(k, 3.0, 0.5))


@pytest.mark.parametrize(
    "kernel",
    [
        lambda k, j, x: (
            [stats.norm, stats.laplace, stats.cauchy][k - 1].logpdf(x) + {0: 1.0, 1: 2.0, 2: 0.5}[j]
        ),
        lambda k, j, x: sum(x**power for power in range(k + j)),
        lambda k, j, x: np.concatenate([np.full(k, x), np.full(4 - k, j)]) @ data,
        lambda k, j, x: np.concatenate([data[:k] - x, data[k:] * j]) @ data + np.var(data[:k]),
        lambda k, j, x: np.arange(k).sum() * x + (np.eye(j).sum() if k > j else -np.inf),
        lambda k, j, x: (1.0, 2.0, 5.0, 7.0)[int(3 * x)],
        lambda k, j, x: (series * x)[k] + series.iloc[j],
    ],
    ids=source,
)
def test_a_small_integer_takes_each_value_in_turn(kernel):
    model = sw.Model(kernel, k=sw.Integer(1, 3), j=sw.Integer(0, 2), x=sw.Interval(0, 1))
    assert model.compiled, model.explain()
    for k, j in np.ndindex(3, 3):
        point = {"k": k + 1, "j": j, "x": 0.1 + 0.4 * k}
        assert model.log_density(**point) == pytest.approx(kernel(**point))


def test_a_wide_integer_as_a_count_falls_back():
    assert "used as a count" in sw.Model(lambda k: -sum(range(k)), k=sw.Integer(0, 64)).explain()
