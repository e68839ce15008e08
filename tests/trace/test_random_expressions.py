"""Random programs over arrays, traced and compiled, against NumPy running the same program."""

import numpy as np
import pytest
from scipy import special
from tracing import assert_same

from sievewalk.graph.node import ancestry
from sievewalk.native.program import Program

SHAPES = [(), (3,), (2, 1), (2, 3)]
# Every step is continuous and of modest size, so that rounding cannot grow into a difference.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - 0.5 * b,
    lambda a, b: np.tanh(a) * b,
    lambda a, b: a / (1 + b**2),
    lambda a, b: np.log1p(np.abs(a)) ** 1.5,
    lambda a, b: np.exp(-np.square(a)),
    lambda a, b: np.maximum(a, b),
    lambda a, b: np.where(a > b, a - b, np.sin(b - a)),
    lambda a, b: np.logaddexp(a, b),
    lambda a, b: special.expit(a) + special.log_expit(b),
    lambda a, b: special.gammaln(1 + abs(a)),
    lambda a, b: special.xlogy(a, 2 + np.cos(b)),
    lambda a, b: np.clip(a, -1, b),
    lambda a, b: np.sum(a),
    lambda a, b: np.mean(np.atleast_1d(a), axis=-1, keepdims=np.ndim(a) == 2),
    lambda a, b: special.logsumexp(a),
    lambda a, b: np.max(a) - np.var(b),
    lambda a, b: np.flip(a) if np.ndim(a) else a,
    lambda a, b: np.cumsum(a + np.zeros(3), axis=-1),
    lambda a, b: np.ravel(a)[-1],
    lambda a, b: np.array([np.min(a), 1.0, np.ravel(b)[0]]),
    lambda a, b: np.tanh(np.ravel(a + b) @ np.ravel(a - b)),
    lambda a, b: (a + np.ones((2, 3))).T[[0, 2, 2]].sum(axis=1),
    lambda a, b: np.interp(a, [-1, 0, 2], [1, -1, 0.5]),
    lambda a, b: max(np.sum(a), np.sum(b)),
    lambda a, b: np.sum(a) if np.sum(a) > 0.3 else 0.6 - np.sum(a),
]


def random_program(seed):
    rng = np.random.default_rng(seed)
    data = [rng.normal(size=shape)[()] for shape in SHAPES]
    plan = rng.integers(10**6, size=(14, 3)).tolist()

    def program(x):
        values = [*data, x[0, 0], x[1], x[:, :1], x]
        for step, first, second in plan:
            values.append(STEPS[step % len(STEPS)](values[-1 - first % 4], values[second % len(values)]))
        return tuple(values[-4:])

    return program


@pytest.mark.parametrize("seed", range(200))
def test_graph_agrees_with_numpy(seed):
    assert_same(random_program(seed), (2, 3), points=3, rtol=1e-9)


@pytest.mark.parametrize("seed", range(200, 225))
def test_native_code_agrees_with_numpy(seed):
    program = random_program(seed)
    graph = assert_same(program, (2, 3), points=1, rtol=1e-9)
    inputs = [node for node in ancestry(graph) if node.op == "variable"]
    points = np.random.default_rng(seed).normal(size=(11, 2, 3))
    for number, actual in enumerate(Program(inputs, graph)(points)):
        np.testing.assert_allclose(
            actual, [program(point)[number] for point in points], rtol=1e-9, atol=1e-12
        )
