"""The sparse algebra against NumPy's dense one."""

import numpy as np
import pytest

from sievewalk.graph import arrays, variable
from sievewalk.graph.values import evaluate
from sievewalk.numerics.sparse import Band, Rows


def check_algebra(algebra, shape, pattern, rng):
    size = len(pattern)
    matrix = rng.normal(size=(size, size)) * pattern
    matrix = matrix + matrix.T + 4 * np.sqrt(size) * np.eye(size)
    values, vector = variable(shape), rng.normal(size=size)
    flat = arrays.ravel(values)
    _, bend = algebra.derivatives(0.5 * arrays.total(flat * arrays.matmul(matrix, flat)), values)
    factor, lower = algebra.cholesky(bend), np.linalg.cholesky(matrix)
    for operation, expected in [
        (algebra.solve, np.linalg.solve(lower, vector)),
        (algebra.solve_transposed, np.linalg.solve(lower.T, vector)),
        (algebra.times_transposed, lower.T @ vector),
    ]:
        result = algebra.join(operation(factor, algebra.split(values)))
        assert evaluate([result], {values: vector.reshape(shape)})[0].ravel() == pytest.approx(expected)


@pytest.mark.parametrize("width", [1, 2, 5, 8])
def test_rows(width):
    pattern = np.kron(np.eye(3), np.ones((width, width)))
    check_algebra(Rows(), (3, width), pattern, np.random.default_rng(width))


@pytest.mark.parametrize(("length", "reach"), [(17, 1), (20, 2), (31, 3), (24, 8)])
def test_band(length, reach):
    pattern = abs(np.subtract.outer(*[np.arange(length)] * 2)) <= reach
    check_algebra(Band(reach), (1, length), pattern, np.random.default_rng(reach))
