"""The algebras of Hessians against NumPy's dense one, on random patterns, in NumPy and in native code."""

import numpy as np
import pytest

from sievewalk.graph import arrays, constant, ops, variable
from sievewalk.graph.passes.sparsity import TooDenseError
from sievewalk.graph.values import evaluate
from sievewalk.native.program import Program
from sievewalk.numerics.algebra import Rows
from sievewalk.numerics.elimination import eliminate
from sievewalk.numerics.sparse import Sparse


def check_factor(algebra, factor, values, point, matrix):
    """G' must square to the matrix, and the two solves must invert G and G'."""
    given = variable(values.shape)
    operations = algebra.times_transposed, algebra.solve, algebra.solve_transposed
    roots = [algebra.join(each(factor, algebra.split(given))) for each in operations]
    roots.append(algebra.log_determinant(factor))
    axes = np.eye(values.size).reshape(-1, *values.shape)
    *found, log_determinants = Program([values, given], roots)(np.resize(point, axes.shape), axes)
    root, inverse, inverse_transposed = (each.reshape(len(axes), -1) for each in found)
    assert root @ root.T == pytest.approx(matrix, abs=1e-6)
    assert root @ inverse.T == pytest.approx(np.eye(len(axes)), abs=1e-6)
    assert inverse_transposed == pytest.approx(inverse.T, abs=1e-6)
    assert log_determinants == pytest.approx(np.linalg.slogdet(matrix)[1] / 2)
    for native, reference in zip(found, evaluate(roots, {values: point, given: axes[1]}), strict=False):
        assert native[1] == pytest.approx(reference, abs=1e-6)


def check_sparse(cost, values, point, matrix):
    algebra = Sparse([(constant(1.0), cost)], values)
    check_factor(algebra, algebra.factor_at(values), values, point, matrix)
    return algebra


@pytest.mark.parametrize("width", [1, 2, 5, 8])
def test_rows(width):
    rng, values = np.random.default_rng(width), variable((3, width))
    matrix = rng.normal(size=(3 * width,) * 2) * np.kron(np.eye(3), np.ones((width, width)))
    matrix, flat = matrix @ matrix.T + np.eye(3 * width), arrays.ravel(values)
    _, bend = Rows().derivatives(arrays.total(flat * arrays.matmul(matrix, flat)) / 2, values)
    check_factor(Rows(), Rows().cholesky(bend), values, np.zeros(values.shape), matrix)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_with_hubs_and_a_design_matrix(seed):
    rng = np.random.default_rng(seed)
    size, hubs = int(rng.integers(10, 60)), seed % 3
    first, second = rng.integers(size, size=(2, rng.integers(5, 3 * size)))
    design = rng.normal(size=(40, size)) * (rng.uniform(size=(40, size)) < [0.02, 0.05, 1][seed // 4])
    design[:, :hubs] = rng.normal(size=(40, hubs))
    values, point = variable((1, size)), rng.normal(size=(1, size)) / size
    x, steps = values[0], np.eye(size)[first] - np.eye(size)[second]
    cost = arrays.total(ops.square(x[first] - x[second])) + arrays.total(ops.exp(design @ x)) + x @ x / 2
    matrix = 2 * steps.T @ steps + design.T * np.exp(design @ point[0]) @ design + np.eye(size)
    check_sparse(cost, values, point, matrix)


@pytest.mark.parametrize("kind", ["soft", "centred"])
def test_a_sum_over_the_field_leaves_the_factor_sparse(kind):
    values, steps = variable((1, 50)), np.diff(np.eye(50), axis=0)
    x, centring = values[0], np.eye(50) - 1 / 50
    cost, matrix = arrays.total(ops.square(x[1:] - x[:-1])) / 2, steps.T @ steps  # singular by itself
    if kind == "soft":
        cost, matrix = cost + 9 * ops.square(arrays.total(x)), matrix + 18
    else:
        weights = np.arange(1.0, 51)
        cost += arrays.total(weights * ops.square(x - arrays.total(x) / 50) + x * x) / 2
        matrix = matrix + centring * weights @ centring + np.eye(50)
    assert check_sparse(cost, values, np.ones((1, 50)), matrix).elimination.pattern.rows.size == 99


def test_an_indefinite_hessian_still_has_a_factor():
    values = variable((1, 20))
    algebra = Sparse([(constant(1.0), arrays.total(values[0, 1:] * values[0, :-1]))], values)
    assert np.isfinite(evaluate([algebra.log_determinant(algebra.factor_at(values))], {})[0])


def test_a_lattice_fills_in_far_less_than_its_band():
    cells = np.arange(3600).reshape(60, 60)
    edges = np.hstack(
        [[cells[1:].ravel(), cells[:-1].ravel()], [cells[:, 1:].ravel(), cells[:, :-1].ravel()]]
    )
    assert eliminate(*edges, 3600).pattern.rows.size < 3600 * 60 / 3


def test_a_pattern_that_fills_in_is_refused():
    with pytest.raises(TooDenseError):
        eliminate(*np.random.default_rng(1).integers(6000, size=(2, 40_000)), 6000)
