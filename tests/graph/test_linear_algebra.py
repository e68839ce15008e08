import numpy as np
import pytest

from sievewalk.graph import constant, linear_algebra, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.values import evaluate


def everything(matrix, right):
    return [
        linear_algebra.solve(matrix, right),
        linear_algebra.inv(matrix),
        linear_algebra.det(matrix),
        *linear_algebra.slogdet(matrix),
    ]


def expected(matrix, right):
    linalg = np.linalg
    return [linalg.solve(matrix, right), linalg.inv(matrix), linalg.det(matrix), *linalg.slogdet(matrix)]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 50])
@pytest.mark.parametrize(("stack", "columns"), [((), ()), ((), (2,)), ((2, 1), ()), ((2,), (3,))])
def test_agrees_with_numpy(size, stack, columns):
    rng = np.random.default_rng(size)
    data, right = rng.normal(size=(*stack, size, size)), rng.normal(size=(size, *columns))
    if size > 1:
        data[..., 0, 0] = 1e-20  # ruinous without pivoting
    unknown = variable(data.shape)
    for matrix in (unknown, constant(data)):
        found = evaluate(everything(matrix, right), {unknown: data})
        for actual, wanted in zip(found, expected(data, right), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_gradients_match_the_textbook_formulas(size):
    rng = np.random.default_rng(size)
    data, right = rng.normal(size=(size, size)), rng.normal(size=size)
    matrix, inverse = variable(data.shape), np.linalg.inv(data)
    solution, _, determinant, _, log_size = everything(matrix, right)
    found = evaluate(
        [gradient(each, [matrix])[0] for each in (solution, determinant, log_size)], {matrix: data}
    )
    wanted = [-np.outer(inverse.sum(0), inverse @ right), np.linalg.det(data) * inverse.T, inverse.T]
    np.testing.assert_allclose(found, wanted, rtol=1e-9)


@pytest.mark.parametrize("size", [2, 4])
def test_singular_and_extreme_matrices(size):
    matrix = variable((size, size))
    nodes = everything(matrix, np.arange(size))
    solution, _, *rest = evaluate(nodes, {matrix: np.ones((size, size))})
    assert not np.isfinite(solution).all()
    assert rest == [0, 0, -np.inf]
    assert evaluate(nodes, {matrix: np.eye(size) * 1e-200})[-1] == pytest.approx(size * np.log(1e-200))


def test_the_graph_does_not_grow_with_the_matrix():
    assert len({len(ancestry([linear_algebra.inv(variable((size, size)))])) for size in (10, 50)}) == 1


def test_wrong_shapes_are_refused():
    with pytest.raises(np.linalg.LinAlgError, match="square"):
        linear_algebra.det(variable((2, 3)))
    with pytest.raises(ValueError, match="do not match"):
        linear_algebra.solve(variable((3, 3)), np.ones(2))
