"""The rewrites of a kernel keep its value, and really do remove the data from common models."""

import numpy as np
import pytest
from scipy import special, stats
from tracing import source

from sievewalk.graph import arrays, ops, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.passes.optimise import optimise, simplify
from sievewalk.graph.passes.stability import stabilise
from sievewalk.graph.passes.terms import split
from sievewalk.graph.values import evaluate
from sievewalk.trace import record

ROWS, GROUPS = 600, 40
rng = np.random.default_rng(0)
X, Y, y = rng.normal(size=(ROWS, 3)), rng.normal(size=(ROWS, 2)), rng.normal(size=ROWS)
x, w, counts = X[:, 0], rng.uniform(0.5, 2, ROWS), rng.poisson(2, ROWS)
few, group = rng.integers(3, size=ROWS), rng.integers(GROUPS - 2, size=ROWS)
table, column = rng.normal(size=(GROUPS, 15)), y[:, None]
PARAMETERS = [variable((3,)), variable(()), variable((GROUPS,))]


def squares(residuals):
    return np.sum(residuals**2)


def inner(residuals):
    return residuals @ residuals


def widest(graph):
    return max(node.size for node in ancestry([graph]))


def assert_keeps_value(function, rewritten, graph):
    for seed in range(3):
        point = [np.random.default_rng(seed).uniform(0.5, 1.5, each.shape) for each in PARAMETERS]
        given = dict(zip(PARAMETERS, point, strict=True))
        assert evaluate([rewritten], given)[0] == pytest.approx(function(*point), rel=1e-11)
    slopes = [evaluate(gradient(each, PARAMETERS), given) for each in (rewritten, graph)]
    for actual, expected in zip(*slopes, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


REGRESSIONS = [
    lambda b, s, t: squares(y - X @ b) / s,
    lambda b, s, t: squares(np.dot(X, b) - y),
    lambda b, s, t: squares(y - X.dot(b)),
    lambda b, s, t: squares(y - b @ X.T),
    lambda b, s, t: squares(y - (X * b).sum(1)),
    lambda b, s, t: squares(y - (b[:, None] * X.T).sum(0)),
    lambda b, s, t: squares(y - np.einsum("ij,j->i", X, b)),
    lambda b, s, t: squares(y - (s + X @ b)),
    lambda b, s, t: squares(y - b[0] - X[:, 1:] @ b[1:]),
    lambda b, s, t: squares(y - X @ (s * b)),
    lambda b, s, t: squares(y - sum(b[j] * X[:, j] for j in range(3))),
    lambda b, s, t: squares(y - np.polyval(b, x)),
    lambda b, s, t: squares(y - (x - s) * b[0]),
    lambda b, s, t: squares((y - X @ b) / s),
    lambda b, s, t: squares((y - X @ b) / (s * w)),
    lambda b, s, t: squares((y - X @ b)[few > 0]),
    lambda b, s, t: squares(y[1:] - (X @ b)[:-1]),
    lambda b, s, t: squares(column - X @ b[:, None]),
    lambda b, s, t: squares(y - (X @ b.reshape(-1, 1)).ravel()),
    lambda b, s, t: squares(abs(y - X @ b)),
    lambda b, s, t: squares(y - b[few]),
    lambda b, s, t: squares(y - b[few] - s * x),
    lambda b, s, t: squares(y - np.where(few == 0, b[0], b[1])),
    lambda b, s, t: squares(Y - b[:2]),
    lambda b, s, t: squares(Y - X @ t[:6].reshape(3, 2)),
    lambda b, s, t: inner(y - X @ b),
    lambda b, s, t: np.log(inner(y - X @ b)),
    lambda b, s, t: np.log((column - X @ b[:, None]).T @ (column - X @ b[:, None]))[0, 0],
    lambda b, s, t: -0.5 * (y - X @ b) @ (y - X @ b) / s,
    lambda b, s, t: (y - X @ b) @ (w * (y - X @ b)),
    lambda b, s, t: (y - X @ b) @ ((y - X @ b) / w) / s,
    lambda b, s, t: np.linalg.norm(y - X @ b) ** 2,
    lambda b, s, t: np.mean((y - X @ b) ** 2),
    lambda b, s, t: np.average(np.square(y - X @ b), weights=w),
    lambda b, s, t: np.sum(w * np.power(y - X @ b, 2)),
    lambda b, s, t: np.sum(-0.5 * w * (y - X @ b) ** 2),
    lambda b, s, t: np.sum(-0.5 * s * w * (y - X @ b) ** 2),
    lambda b, s, t: np.sum(-((y - X @ b) ** 2) / (2 * s**2) - np.log(s)),
    lambda b, s, t: np.sum(np.log(np.exp(-((y - X @ b) ** 2) / 2))),
    lambda b, s, t: np.sum(np.log(np.exp(-((y - X @ b) ** 2) / 2) / s)),
    lambda b, s, t: stats.norm.logpdf(y, X @ b, s).sum(),
    lambda b, s, t: stats.norm(b[0] + b[1] * x, s).logpdf(y).sum(),
    lambda b, s, t: stats.norm.logpdf(y - X @ b, scale=s).sum(),
    lambda b, s, t: stats.norm.logpdf(y, X @ b, w).sum(),
    lambda b, s, t: np.log(stats.norm.pdf(y, X @ b, s)).sum(),
    lambda b, s, t: np.sum(counts * (X @ b)),
    lambda b, s, t: stats.norm.logpdf(y, X @ b, s * w).sum(),
    lambda b, s, t: stats.norm.logpdf(y, X @ b, s / np.sqrt(w)).sum(),
    lambda b, s, t: stats.norm.logpdf(y, X @ b, np.sqrt(s * w)).sum(),
    lambda b, s, t: np.sum((y - X @ b) ** 2 / (2 * (s * w) ** 2) + np.log(2 * np.pi * s * w)),
    lambda b, s, t: np.sum(np.log(1 / np.sqrt(2 * np.pi * s) * np.exp(-((y - X @ b) ** 2) / (2 * s)))),
    lambda b, s, t: stats.lognorm.logpdf(w, s, scale=np.exp(X @ b)).sum(),
]


@pytest.mark.parametrize("function", REGRESSIONS, ids=source)
def test_a_regression_collapses_however_it_is_written(function):
    graph = record(function, *PARAMETERS)
    assert_keeps_value(function, optimise(stabilise(graph)), graph)
    assert widest(optimise(stabilise(graph))) < 100


GROUPED = [
    lambda b, s, t: squares(y - t[group]),
    lambda b, s, t: np.sum(w * (y - x - t[group]) ** 2) / s,
    lambda b, s, t: np.sum(-(few > 0).astype(float) * (y - t[group]) ** 2),
    lambda b, s, t: inner(y - b[0] - s * t[group]),
    lambda b, s, t: squares(y - t[group] - s * x),
    lambda b, s, t: squares((y - t[group] - X @ b) / s),
    lambda b, s, t: squares(y - t[group] - t[::-1][group] * x),
    lambda b, s, t: squares(y - t[group] - b[few]),
    lambda b, s, t: squares(y - (t.reshape(-1, 2)[group // 2] * Y).sum(1)),
    lambda b, s, t: squares(table - t[:, None]),
    lambda b, s, t: squares(table.T - t),
    lambda b, s, t: np.sum((y - t[group]) ** 2 / (2 * t[::-1][group] ** 2)),
    lambda b, s, t: stats.norm.logpdf(y, t[group], s).sum(),
    lambda b, s, t: stats.norm.logpdf(y, s * x, t[group]).sum(),
    lambda b, s, t: stats.norm.logpdf(y, t[group], np.exp(t)[group]).sum(),
    lambda b, s, t: np.sum(counts * t[group] - w * np.exp(t[group])),
    lambda b, s, t: stats.poisson.logpmf(counts, t[group]).sum(),
    lambda b, s, t: stats.poisson.logpmf(counts, np.exp(s + t[group])).sum(),
    lambda b, s, t: stats.poisson.logpmf(counts, w * t[group]).sum(),
    lambda b, s, t: stats.poisson.logpmf(counts, np.exp(t[group] + np.log(w))).sum(),
    lambda b, s, t: np.sum(counts * np.log(w * t[group]) - w * t[group]),
    lambda b, s, t: stats.binom.logpmf(counts, counts + few, special.expit(t[group])).sum(),
    lambda b, s, t: stats.binom.logpmf(counts, 20, (t / 2)[group]).sum(),
    lambda b, s, t: stats.bernoulli.logpmf(few % 2, special.expit(t[group])).sum(),
    lambda b, s, t: np.sum(few * t[group] - 2 * np.logaddexp(0, t[group])),
    lambda b, s, t: np.sum(np.log(special.expit(t[group])) * (few == 0)),
]


@pytest.mark.parametrize("function", GROUPED, ids=source)
def test_terms_have_an_entry_for_each_group_and_not_each_row(function):
    graph = record(function, *PARAMETERS)
    assert_keeps_value(function, simplify(stabilise(graph)), graph)
    assert_keeps_value(function, optimise(stabilise(graph)), graph)
    assert widest(simplify(stabilise(graph))) <= 3 * GROUPS


@pytest.mark.parametrize("odds", [-3.0, 0.0, 2.0])
def test_logs_of_logistic_chances_keep_their_slopes(odds):
    index = PARAMETERS[2]
    kernel = arrays.total(3 * ops.log(ops.expit(index)) + ops.log(1 - ops.expit(index)))
    (slopes,) = evaluate(gradient(optimise(stabilise(kernel)), [index]), {index: np.full(GROUPS, odds)})
    np.testing.assert_allclose(slopes, 3 - 4 * special.expit(odds))


@pytest.mark.parametrize("trials", [10, 10 + few])
def test_a_binomial_logit_takes_one_function_of_each_kind_for_each_row(trials):
    def function(b, s, t):
        return stats.binom.logpmf(counts, trials, special.expit(X @ b)).sum()

    graph = record(function, *PARAMETERS)
    assert_keeps_value(function, optimise(stabilise(graph)), graph)
    used = [node.op for node in ancestry([optimise(stabilise(graph))]) if node.size == ROWS]
    assert [op for op in used if "exp" in op or "log" in op] == ["logaddexp" if np.ndim(trials) else "exp"]


@pytest.mark.parametrize("guarded", [False, True])
def test_only_harmless_tests_of_finiteness_allow_rewrites(guarded):
    def kernel(b, s, u):
        total = np.sum(counts * u[group] - np.exp(u[group]))
        return total if np.isfinite(total) else -np.inf if guarded else -5.0

    graph = record(kernel, *PARAMETERS)
    assert_keeps_value(kernel, optimise(graph), graph)
    assert (widest(optimise(graph)) <= GROUPS) == guarded


def test_a_mixture_divides_only_once_for_each_component():
    graph = record(lambda b, s, u: special.logsumexp(-((column / b) ** 2), axis=1).sum(), *PARAMETERS)
    assert all(node.size <= 3 for node in ancestry([optimise(graph)]) if node.op == "divide")


def test_many_sparse_columns_do_not_become_a_dense_factor():
    effects, pairs = variable((300,)), np.random.default_rng(1).normal(size=(300, 2))
    assert widest(optimise(arrays.total(ops.square(pairs - effects[:, None])))) <= pairs.size


def test_an_empty_group_is_never_evaluated():
    effects = PARAMETERS[2]
    kernel = optimise(arrays.total(ops.log(effects[group])))
    point = np.append(np.ones(GROUPS - 1), -1.0)
    value, slopes = evaluate([kernel, *gradient(kernel, [effects])], {effects: point})
    assert value == 0 and slopes[-1] == 0


def random_kernel(rng, depth, shape):
    """An array that is built from the pieces that the rewrites look for."""
    b, s, t = PARAMETERS

    def data():
        return rng.normal(size=shape[rng.integers(2) * (len(shape) - 1) :])

    def part():
        return random_kernel(rng, depth - 1, shape)

    def guarded():
        violated = [s > 1.4, t[rng.integers(6, size=shape)] > 1.45, s * data() > 3][rng.integers(3)]
        fill = [-np.inf, np.nan, 1.0][rng.integers(3)]
        return ops.where(violated, fill, part()) if rng.random() < 0.5 else ops.where(~violated, part(), fill)

    ends = [
        lambda: data() - rng.normal(size=(*shape, 3)) @ b,
        lambda: data() - t[rng.integers(rng.choice([2, 6, GROUPS]), size=shape)],
        lambda: t[:3][np.arange(np.prod(shape)).reshape(shape) % 3] * data() + s,
        lambda: data() * s,
        lambda: b[0],
    ]
    steps = [
        lambda: part() + part(),
        lambda: part() - part(),
        lambda: -part(),
        lambda: ops.square(part()),
        lambda: ops.square(part()),
        lambda: part() * [data(), abs(data()), -abs(data()), data() > 0, -0.5, s][rng.integers(6)],
        lambda: part() / [1 + abs(data()), s, t[rng.integers(2, size=shape)]][rng.integers(3)],
        lambda: ops.log(0.1 + ops.square(part())),
        lambda: ops.log1p(ops.square(part())),
        lambda: ops.logaddexp(0.0, part()),
        lambda: arrays.total(part()) * 0.01,
        lambda: part() / (s * (1 + abs(data()))) + part() * (data() * b[1]),
        lambda: ops.log(ops.exp(ops.apply("sin", part())) * data() / s),
        lambda: ops.log(ops.expit(ops.apply("sin", part()))) * data(),
        lambda: ops.log1p(-ops.expit(ops.apply("sin", part()))),
        lambda: ops.where(data() > 0, part(), part()),
        lambda: ops.exp(data() + t[rng.integers(4, size=shape)]) + ops.log(ops.sqrt(abs(data()) * s)),
        guarded,
    ]
    options = steps if depth > 0 else ends
    return options[rng.integers(len(options))]()


@pytest.mark.parametrize("batch", range(6))
def test_random_kernels_keep_their_value(batch):
    for seed in range(60 * batch, 60 * (batch + 1)):
        rng = np.random.default_rng(seed)
        entries = random_kernel(rng, rng.integers(1, 5), [(7,), (9,), (150,), (40, 4)][rng.integers(4)])
        kernel = arrays.total(entries)
        versions = [optimise(kernel), split(kernel).value, simplify(kernel), optimise(stabilise(kernel))]
        for _ in range(4):
            given = {each: rng.uniform(0.5, 1.5, each.shape) for each in PARAMETERS}
            expected, size, *values = evaluate([kernel, arrays.total(abs(entries)), *versions], given)
            # NaN and -inf both mean zero density.
            np.testing.assert_allclose(
                np.fmax(values, -np.inf),
                np.fmax(expected, -np.inf),
                atol=1e-11 * (1 + size) if np.isfinite(size) else 0,
                err_msg=f"seed {seed}",
            )


DESIGNS = {
    "offset": (np.column_stack([np.ones(ROWS), x]), [1e8, 2.0]),
    "offset column": (np.column_stack([np.ones(ROWS), 1e6 + x]), [-2e6, 2.0]),
    "collinear": (np.column_stack([x, x, 2 * x]), [1.0, 2.0, 3.0]),
    "nearly collinear": (np.column_stack([x, x + 1e-9 * w]), [1e3, -1e3]),
    "badly scaled": (X * [1e-100, 1.0, 1e100], [1e100, 1.0, 1e-100]),
    "huge": (X * [1e-200, 1.0, 1e200], [1e200, 1.0, 1e-200]),
    "zero column": (X * [1, 0, 1], [1e5, 1.0, 1.0]),
}


@pytest.mark.parametrize("noise", [1.0, 1e-4, 0.0])
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("name", DESIGNS)
def test_sums_of_squares_are_as_accurate_as_the_data(name, grouped, noise):
    design, best = DESIGNS[name]
    slopes, effects = variable((len(best),)), PARAMETERS[2]
    levels = np.arange(GROUPS) * float(grouped)
    observed = design @ best + levels[group] + noise * y
    residuals = observed - design @ slopes - (effects[group] if grouped else 0.0)
    kernel = optimise(arrays.total(ops.square(residuals)))
    rounding = 8 * np.linalg.norm(np.spacing(abs(design) @ np.abs(best) + levels[group]))
    for nudge in (0, 1e-9, 1e-3):
        point = np.multiply(best, 1 + nudge)
        exact = np.linalg.norm(observed - design.astype(np.longdouble) @ point - levels[group])
        found = np.sqrt(evaluate([kernel], {slopes: point, effects: levels})[0])
        assert found == pytest.approx(exact, abs=rounding, rel=1e-12)


def test_group_means_keep_their_digits_at_a_large_offset():
    effects, point = PARAMETERS[2], 1e8 + np.linspace(-0.3, 0.3, GROUPS)
    kernel = optimise(arrays.total(ops.square(1e8 + y - effects[group])))
    assert evaluate([kernel], {effects: point})[0] == pytest.approx(
        squares(1e8 + y - point[group]), rel=1e-13
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("index", [few, group, np.zeros(ROWS, int)])
def test_data_that_are_not_finite_keep_their_meaning(bad, index):
    effects = PARAMETERS[2]
    kernel = arrays.total(ops.square(np.append(y[1:], bad) - effects[index]))
    np.testing.assert_equal(evaluate([optimise(kernel)], {effects: np.ones(GROUPS)})[0], bad)
