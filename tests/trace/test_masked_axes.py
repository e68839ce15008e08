"""Masks that depend on a parameter, over one axis of an array."""

import numpy as np
import pytest
from scipy import stats
from tracing import assert_refused, assert_same, source

from sievewalk.graph import variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.values import evaluate
from sievewalk.trace import record

rng = np.random.default_rng(1)
X, S, T, y = rng.normal(size=(7, 5)), rng.normal(size=(5, 5)), rng.normal(size=(5, 5, 5)), rng.normal(size=7)
HOLED = np.where(np.arange(5) == 2, np.nan, X)


def top(x):
    """At least one entry."""
    return x >= x.mean()


def g_prior(x):
    chosen = X[:, top(x)]
    gram = chosen.T @ chosen
    fitted = chosen @ np.linalg.solve(gram, chosen.T @ y)
    halved = np.log(np.diag(np.linalg.cholesky(gram))).sum()
    return fitted * x[0], np.linalg.slogdet(gram)[1], halved, np.trace(np.linalg.inv(gram)), chosen.shape[1]


def written(x):
    table, block = X * x[0], S.copy()
    table[:, x > 0] = 2 * table[:, x > 0] + y[:, None]
    table[2, x < 0] = x[1]
    block[x > 0] = x
    block[np.ix_(x < 0, x < 0)] = 0
    return table, block


CASES = [
    g_prior,
    written,
    lambda x: (X[:, x > 0] @ x[x > 0], x[x > 0] @ X.T[x > 0], np.dot(X[..., x > 0], np.log(x[x > 0]))),
    lambda x: (X[:, np.flatnonzero(x > 0)] @ x[x > 0], X[:, np.where(x > 0)[0]].dot(x[x > 0])),
    lambda x: ((X[:, x > 0] * x[x > 0]).sum(axis=1), (S[x > 0] * x).sum(0), np.sum(S[x > 0, :] @ x)),
    lambda x: (np.mean(S[:, top(x)] * x[0], axis=-1), S[top(x)].max(0), S[top(x)].min(axis=1).sum()),
    lambda x: (len(S[x > 0]), len(X[:, x > 0]), X[:, x > 0].size, S[top(x)].mean(1).mean() * x[0]),
    lambda x: (x[x > 0] @ S[x > 0][:, x > 0] @ x[x > 0], (S[np.ix_(x > 0, x > 0)] * x[0]).sum(0).sum()),
    lambda x: (
        T[:, x > 0].sum(1) * x,
        T[1, :, x > 0].sum(0),
        T[:, :, x > 0][2].sum(1),
        S[x > 0, x > 0].sum(),
    ),
    lambda x: ((S[x > 0] * x[x > 0][:, None]).sum(0), stats.norm.logpdf(X[:, x > 0], x[x > 0]).sum(1)),
    lambda x: (X[:, : np.argmax(x)] @ x[: np.argmax(x)], S[np.argmax(x) :].sum(0)),
    lambda x: HOLED[:, (x > 0) & (np.arange(5) != 2)] @ x[(x > 0) & (np.arange(5) != 2)],
    lambda x: abs((X + 1j)[:, x > 0] @ np.exp(1j * x[x > 0])),
]


@pytest.mark.parametrize("function", CASES, ids=source)
def test_values_and_gradients(function):
    assert_same(function, (5,), points=12)

    def total(x):
        results = function(x)
        return sum(np.sum(np.sin(each)) for each in (results if isinstance(results, tuple) else [results]))

    argument, point = variable((5,)), np.random.default_rng(3).normal(size=5)
    graph = record(total, argument)
    differences = [(total(point + step) - total(point - step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    np.testing.assert_allclose(
        evaluate(gradient(graph, [argument]), {argument: point})[0], differences, atol=1e-6
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (S[:, x > 0] * x).sum(),
        lambda x: (S[:, x > 0] @ x).sum(),
        lambda x: (S[x > 0] + S[:, x > 0]).sum(),
        lambda x: S[:, x > 0][:, ::-1] @ x[x > 0],
        lambda x: S[x > 0][0],
        lambda x: S[x > 0][:, x < 0].sum(),
        lambda x: S[:, x > 0] @ x[x < 0],
        lambda x: T[x < S].sum(),
        lambda x: X[x > 0].sum(),
    ],
    ids=source,
)
def test_what_depends_on_the_positions_of_the_chosen_is_refused(function):
    assert_refused(function, "np.where", (5,))
