"""Decompositions and functions of matrices, against NumPy and SciPy and their finite differences."""

import numpy as np
import pytest
from scipy import linalg
from solving import assert_compiles
from tracing import source

from sievewalk.graph import arrays, matrix_functions, variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.passes.eigenvectors import depends_on_signs
from sievewalk.graph.values import evaluate
from sievewalk.native.program import Program
from sievewalk.trace import record

GAPS = np.subtract.outer(*[np.linspace(0, 3, 24)] * 2) ** 2
WAVE = np.sin(np.arange(24.0))


def rooted(decomposition):
    values, vectors = decomposition
    return vectors * np.cbrt(values)[..., None, :] @ np.swapaxes(vectors, -1, -2)


def polar(a, **options):
    u, s, vh = np.linalg.svd(a, **options)
    return u[..., : s.shape[-1]] * np.sqrt(s)[..., None, :] @ vh[..., : s.shape[-1], :]


def normal_density(covariance):
    values, vectors = np.linalg.eigh(covariance)
    return np.sum((WAVE @ vectors) ** 2 / values + np.log(values))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda a: rooted(np.linalg.eigh(a)), (1, 1)),
        (lambda a: rooted(np.linalg.eigh(a, "U")), (3, 2, 2)),
        (lambda a: rooted(linalg.eigh(a)), (9, 9)),
        (lambda a: rooted(linalg.eigh(a[0], a[1] @ a[1].T + np.eye(4), lower=False)), (2, 4, 4)),
        (lambda a: np.linalg.eigvalsh(a) + np.linalg.eigh(a).eigenvalues, (2, 2, 3, 3)),
        (lambda a: linalg.eigvalsh(a, subset_by_index=[1, 2]), (5, 5)),
        (lambda p: normal_density(np.exp(p[0] - GAPS * np.exp(p[1] / 4)) + 0.1 * np.eye(24)), (2,)),
        (lambda p: normal_density(np.exp(p[0]) * np.ones((24, 24)) + np.exp(p[1]) * np.eye(24)), (2,)),
        (lambda b: normal_density(b @ b.T + np.eye(24)), (24, 2)),
        (lambda a: polar(a), (6, 3)),
        (lambda a: polar(a, full_matrices=False), (2, 2, 5)),
        (lambda a: linalg.svd(a)[0][:, 2:] @ linalg.svd(a)[0][:, 2:].T, (5, 2)),
        (lambda a: linalg.svdvals(a) + np.linalg.svd(a, compute_uv=False), (4, 4)),
        (lambda a: np.array([np.linalg.norm(a, each) for each in (2, -2, "nuc", 1, np.inf)]), (3, 4)),
        (lambda a: np.linalg.pinv(a) + linalg.pinv(a), (5, 3)),
        (lambda a: np.linalg.pinv(a @ a.T, 1e-10), (5, 2)),
        (lambda a: np.hstack(np.linalg.lstsq(a[:, :3], a[:, 3])), (7, 4)),
        (lambda a: np.hstack(linalg.lstsq(a[:, :1], a[:, 1])), (7, 2)),
        (lambda a: linalg.lstsq(GAPS[:3, :5], a)[0], (3, 2)),
        (lambda a: linalg.expm(a * np.array([0, 0.01, 1, 8])[:, None, None]), (2, 2)),
        (lambda a: linalg.expm(a), (9, 9)),
        (lambda p: np.log(linalg.expm(np.array([[-60 - p[0], 1], [0, -70 + p[1]]]))[0]), (2,)),
        (lambda a: linalg.solve_discrete_lyapunov(a[0] / 3, a[1]), (2, 2, 2)),
        (lambda a: linalg.solve_discrete_lyapunov(np.array([a / 6, a]), np.eye(5)), (5, 5)),
        (lambda a: np.linalg.cholesky(a @ a.T + np.eye(3)), (3, 3)),
        (lambda a: np.linalg.cholesky(a @ a.T + np.eye(19)), (19, 2)),
        (lambda a: np.tanh(a[0] @ a[1].T[:, :9]) @ a[0].T[:9], (2, 11, 10)),
    ],
    ids=source,
)
def test_values_and_gradients(function, shape):
    assert_compiles(function, shape)


def hard_matrices(size):
    rng, steps = np.random.default_rng(size), np.arange(size)
    noise = rng.normal(size=(size, size))
    wilkinson = np.diag(abs(steps - size / 2)) + np.eye(size, k=1) + np.eye(size, k=-1)
    blocks = (noise + noise.T) * (steps[:, None] % 3 == steps % 3)
    plain = [
        np.zeros((size, size)),
        np.eye(size),
        np.ones((size, size)),
        np.eye(size)[::-1],
        wilkinson,
        blocks,
    ]
    return np.array(
        [*plain, linalg.hilbert(size), *((noise + noise.T) * each for each in (1e-200, 1, 1e200))]
    )


@pytest.mark.parametrize("size", [2, 4, 21])
def test_hard_matrices_are_decomposed_whatever_the_other_lanes_hold(size):
    matrix, data = variable((size, size)), hard_matrices(size)
    roots = [*matrix_functions.eigh(matrix), *matrix_functions.svd(matrix)]
    found = Program([matrix], roots)(np.concatenate([data, np.full((1, size, size), np.nan)]))
    assert all(np.isnan(each[-1]).all() for each in found[:2])
    for each, values, vectors, u, s, vh in zip(data, *found, strict=False):
        close = {"rtol": 0, "atol": 1e-13 * abs(each).max()}
        np.testing.assert_allclose(values, np.linalg.eigvalsh(each), **close)
        np.testing.assert_allclose(s, np.linalg.svdvals(each), **close)
        np.testing.assert_allclose([vectors * values @ vectors.T, u * s @ vh], [each, each], **close)
        np.testing.assert_allclose([q.T @ q for q in (vectors, u, vh)], [np.eye(size)] * 3, atol=1e-13)
    for together, apart in zip(found, Program([matrix], roots, lanes=2)(data[::-1]), strict=True):
        assert together[:-1].tobytes() == apart[::-1].tobytes()


def test_small_eigenvalues_of_a_graded_matrix_are_kept():
    rng, matrix = np.random.default_rng(0), variable((8, 8))
    noise, scales = rng.normal(size=(16, 8, 20)), 10 ** rng.uniform(-5, 5, (16, 8, 1))
    data = (scales * noise) @ (scales * noise).mT
    (values,) = Program([matrix], matrix_functions.eigh(matrix)[:1])(data)
    np.testing.assert_allclose(np.log(values).sum(1), np.linalg.slogdet(data)[1], atol=1e-9)


@pytest.mark.parametrize("decompose", [arrays.cholesky, lambda a: arrays.eigh(a) ** 2])
def test_second_derivatives(decompose):
    rng, matrix = np.random.default_rng(0), variable((5, 5))
    result, way = decompose(matrix), rng.normal(size=(5, 5))
    (slope,) = gradient(result**2 * rng.normal(size=result.shape), [matrix])
    point = np.cov(rng.normal(size=(5, 12)))
    ahead, behind = (evaluate([slope], {matrix: point + step * way})[0] for step in (1e-6, -1e-6))
    (bend,) = evaluate(gradient(slope * way, [matrix]), {matrix: point})
    np.testing.assert_allclose(bend, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "depends"),
    [
        (lambda a: np.linalg.eigh(a)[1][0, 2], True),
        (lambda a: np.linalg.eigh(np.array([a, a.T]))[1][1, 0].prod(), True),
        (lambda a: np.linalg.svd(a[:, :2])[0][0, 2], True),
        (lambda a: np.linalg.svd(a).Vh[0].sum(), True),
        (lambda a: (np.linalg.eigh(a)[1] * np.sign(np.linalg.eigh(a)[1][0])).sum(), False),
        (lambda a: polar(a).sum() + np.linalg.pinv(a @ a.T).sum(), False),
    ],
    ids=source,
)
def test_dependence_on_the_signs_of_vectors_is_found(function, depends):
    matrix = variable((3, 3))
    points = [{matrix: np.full((3, 3), np.nan)}, {matrix: np.random.default_rng(0).normal(size=(3, 3))}]
    assert depends_on_signs(record(function, matrix), points) == depends
