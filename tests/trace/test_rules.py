"""Each rule against the library function that it stands for."""

import math

import numpy as np
import pytest
from scipy import integrate, interpolate, linalg, special, stats
from tracing import assert_refused, assert_same, source

from sievewalk.graph import arrays, variable
from sievewalk.graph.values import evaluate
from sievewalk.trace import record
from sievewalk.trace.ufuncs import COMPOSITIONS

rng = np.random.default_rng(1)
A, w, grid = rng.normal(size=(3, 4)), rng.uniform(1, 2, 4), np.sort(rng.normal(size=30))
groups = np.array([0, 2, 2, 1])


def spd(x):
    return np.outer(x, x) + np.diag(w) + np.eye(4)


SHAPES = [
    lambda x: (x[::-1], x[-1], x[None, 1:3], x[[0, 0, 3]], x[w > 1.5], x[groups], x[..., None]),
    lambda x: (x.reshape(2, -1).T, x.reshape((2, 2), order="F").ravel(), np.squeeze(x[None]), x.flatten()),
    lambda x: (np.array([x[0], 1, x[1]]), np.array([[1, x[0]], [x[0], 1]]), np.array(x, ndmin=2)),
    lambda x: (
        np.concatenate([x, [1.0], w]),
        np.vstack([x, w]),
        np.hstack((x[0], w)),
        np.stack([x, w], axis=1),
    ),
    lambda x: (np.column_stack([x, w]), np.r_[0, x, 1:3], np.c_[x, w], np.append(x, 1), np.insert(x, 0, 5)),
    lambda x: (
        np.block([[A * x], [x]]),
        np.tile(x, 2),
        np.repeat(x, [1, 0, 2, 1]),
        np.roll(x, 1),
        np.delete(x, 1),
    ),
    lambda x: (
        np.diag(x),
        np.diag(spd(x)),
        np.diag(x, 1),
        np.tril(spd(x)),
        np.triu(spd(x), 1),
        np.trace(spd(x)),
    ),
    lambda x: (
        np.full(3, x[0]),
        np.full_like(w, x[0]),
        np.zeros_like(x),
        np.ones_like(x),
        np.atleast_1d(x[0]),
    ),
    lambda x: (
        *np.split(x, 2),
        *np.split(x, [1]),
        np.flip(x),
        np.take(x, groups),
        np.broadcast_to(x, (2, 4)),
    ),
    lambda x: (x.tolist(), x[:1].item(), x.astype(int), np.float64(x[0]), np.size(x), np.ndim(x[0]), len(x)),
    lambda x: (A[np.argmax(x) % 3], A[:, -1 - np.argmin(x)], w[(x > 0).astype(int)], x[int(x[0] > 0)]),
]
REDUCTIONS = [
    lambda x: (x.sum(), (A * x).sum(0), np.sum(A * x, axis=1, keepdims=True), np.sum([x[0], 1]), np.prod(x)),
    lambda x: (
        x.max(),
        np.min(A * x, 1),
        np.ptp(x),
        (x > 0).any(),
        np.all(x < A, axis=0),
        np.count_nonzero(x > 0),
    ),
    lambda x: (x.mean(), np.var(A * x, axis=0), x.std(ddof=1), np.average(A * x, 1, w), np.median(x)),
    lambda x: (
        np.nansum(np.log(x)),
        np.nanmax(np.log([*x, 1])),
        np.nanmean(np.log([*x, 1])),
        np.sum(x, where=x > 0),
    ),
    lambda x: (np.cumsum(x), np.cumsum(A * x), np.cumprod(A * x), (A * x).cumsum(1), np.cumsum(x > 0)),
    lambda x: (np.add.reduce(A * x), np.logaddexp.reduce(x), np.maximum.accumulate(grid * x[0])),
    lambda x: (
        np.subtract.outer(x, w),
        np.sort(x),
        np.argsort(x),
        np.argmax(A * x, 1),
        np.bincount(groups, x),
    ),
    lambda x: (special.logsumexp(A * x, axis=1), special.logsumexp(x, b=w), special.logsumexp([x[0], x[1]])),
    lambda x: (special.softmax(A * x, axis=1), special.log_softmax(x)),
]
NUMERICS = [
    lambda x: (np.choose(groups, [x, 1, w]), np.digitize(x, [0, 1]), np.i0(x), special.i0(x), np.bool(x[0])),
    lambda x: (np.pad(x, 1, "edge"), np.pad(A * x, 1, constant_values=x[0]), np.gradient(x, w.cumsum())),
    lambda x: (interpolate.interp1d(w, x, fill_value="extrapolate")(grid), np.correlate(grid, x)),
    lambda x: interpolate.PchipInterpolator(grid, grid**2, extrapolate=False)(2 * x),
    lambda x: (np.poly1d(w)(x), np.polynomial.Polynomial.fit(grid, grid**3, 2)(x)),
    lambda x: (
        np.where(x > 0, x, w),
        np.select([x < -1, x < 0], [1, x], 2),
        np.clip(x, -0.5, None),
        x.clip(0, 1),
    ),
    lambda x: (
        np.round(x, 1),
        np.nan_to_num(np.log(x)),
        np.isclose(x, x + 1e-9),
        np.allclose(x, w),
        np.sinc(x),
    ),
    lambda x: tuple(
        interpolate.interp1d(w, heights, kind, bounds_error=False, fill_value=fill)(np.r_[w, 2 * x, -9, 9])
        for kind in ("previous", "next", "nearest")
        for fill in ("extrapolate", (1.0, 2.0))
        for heights in (x, w**2)
    ),
    lambda x: (np.unwrap(9 * x), np.unwrap(A * x, 1.5, axis=0, period=2), np.unwrap(np.sign(x), period=4)),
    lambda x: (np.diff(x), np.diff(A * x, 2), np.diff(x, prepend=0), np.linspace(x[0], x[1], 5)),
    lambda x: (
        np.trapezoid(x, w),
        integrate.trapezoid(A * x),
        integrate.cumulative_trapezoid(x, w, initial=0),
    ),
    lambda x: (np.interp(2 * x, grid, grid**2), np.interp(grid, [-1, 0, 1, 2], x, left=9, right=8)),
    lambda x: (np.searchsorted(grid, x), np.searchsorted(grid[::5], x, side="right")),
    lambda x: (np.polyval(x, grid), np.polyval([1, 2], x), np.polynomial.polynomial.polyval(grid, x)),
    lambda x: (np.convolve(grid, x), np.convolve(x, grid, "same"), np.convolve(grid, x, mode="valid")),
    lambda x: (
        special.multigammaln(4 + x[0] ** 2, 3),
        special.factorial(x),
        special.comb(5, x),
        special.softplus(x),
    ),
    lambda x: (
        np.sin(x),
        np.arctan2(x, w),
        special.erf(x),
        special.psi(x),
        special.betaln(w, abs(x)),
        special.i0e(x),
    ),
    lambda x: (
        (x > 0) + (x < 1),
        (x > 0) * (x < 1),
        ~(x > 0),
        1 + (x > 0),
        2**x,
        x**2,
        x**-3,
        x // 0.3,
        7 % x,
    ),
]
LINEAR = [
    lambda x: (
        A @ x,
        x @ A.T,
        x.dot(x),
        np.dot(2, x),
        np.inner(A, x),
        np.outer(x, w),
        np.vdot(x, w),
        w.dot(x),
    ),
    lambda x: (np.einsum("ij,j->i", A, x), np.einsum("i,ij,j", x, spd(x), x), np.einsum("ii", spd(x))),
    lambda x: (
        np.einsum("...j,j", A, x),
        np.einsum("ij,k->kji", A, x),
        np.tensordot(A, spd(x), 1),
        np.kron(A, x),
    ),
    lambda x: (
        np.linalg.norm(x),
        np.linalg.norm(x, 1),
        np.linalg.norm(A * x, axis=1),
        linalg.norm(x, np.inf),
    ),
    lambda x: (
        np.linalg.solve(spd(x), w),
        np.linalg.inv(spd(x)),
        linalg.det(spd(x)),
        *np.linalg.slogdet(-spd(x)),
    ),
    lambda x: (np.linalg.cholesky(spd(x)), linalg.cholesky(spd(x)), np.linalg.slogdet(spd(x)).logabsdet),
    lambda x: (
        linalg.cho_solve(linalg.cho_factor(spd(x)), w),
        linalg.cho_solve((np.tril(spd(x)), True), A.T),
    ),
    lambda x: (linalg.solve_triangular(spd(x), w), linalg.solve_triangular(spd(x), x, trans="T", lower=True)),
    lambda x: (linalg.solve(np.triu(spd(x)), w, assume_a="pos"), linalg.toeplitz(x)),
    lambda x: (np.linalg.matrix_power(spd(x), 3), np.linalg.multi_dot([A, spd(x), x])),
]
PYTHON = [
    lambda x: (max(x), min(x), max(x[0], 0), min(0, x[0], x[1]), max(np.log(x)), max(0, np.log(x[0]))),
    lambda x: (
        sum(x),
        sum(each**2 for each in x),
        sum(A * x),
        abs(x[0]),
        round(x[0]),
        round(x[0], 2),
        int(3 * x[0]),
    ),
    lambda x: (
        any(x > 0),
        all(each > -1 for each in x),
        any([False, x[0] > 0]),
        *divmod(x[0], 0.3),
        sorted(x[:2]),
    ),
    lambda x: (
        isinstance(x, np.ndarray),
        isinstance(x[0], float),
        isinstance(x[0], int | list),
        np.isscalar(x[0]),
    ),
    lambda x: (hasattr(x[0], "__len__"), type(x) is np.ndarray, float is float, np.zeros(2, dtype=float)),
    lambda x: (
        math.log(abs(x[0]), 2),
        math.lgamma(x[0]),
        math.atan2(*x[:2]),
        math.floor(x[0]),
        math.isnan(x[0]),
    ),
    lambda x: (math.fsum(x), math.prod(each for each in x), math.pow(2, x[0]), math.erf(x[0]), math.pi),
    lambda x: np.vectorize(lambda a, b: a * b + 1)(x, w),
]


AXES, table = (np.array([-9.0, -1, 0.5, 9]), np.array([9.0, 0, -9])), rng.normal(size=(4, 3, 2))
surface = interpolate.RegularGridInterpolator(AXES, table[..., 0])
patches = [
    interpolate.RegularGridInterpolator(
        [each / 9 for each in AXES], table, bounds_error=False, fill_value=fill
    )
    for fill in (None, -np.inf)
]
line, plane = stats.gaussian_kde(grid), stats.gaussian_kde(A[:2], weights=w)
TABLES = [
    lambda x: (surface(x[:2]), surface(x), surface((x[0], x[1])), surface((x, w)), surface([[x[0], 1]])),
    lambda x: (patches[0](x.reshape(2, 2)), patches[1](x), patches[1]((x[:, None], x))),
    lambda x: (line(x), line.logpdf(x[0]), plane.pdf(x[:2]), plane.logpdf(np.outer(x[:2], w))),
    lambda x: (
        np.vander(x),
        np.vander(x, 3, increasing=True),
        np.percentile(x, 68),
        np.quantile(x, [0, 0.3, 1]),
    ),
    lambda x: (np.cov(x), np.cov(x, w), np.cov(A * x, ddof=0), np.cov(A * x, rowvar=False)),
    lambda x: (np.corrcoef(x, w), np.corrcoef(A * x, rowvar=False), np.corrcoef(x)),
]


@pytest.mark.parametrize("function", SHAPES + REDUCTIONS + NUMERICS + LINEAR + PYTHON + TABLES, ids=source)
def test_rule(function):
    assert_same(function)


@pytest.mark.parametrize("name", sorted(COMPOSITIONS.keys() - {"matmul", "vecdot"}))
def test_composed_ufunc_at_special_values(name):
    ufunc = getattr(np, name, None) or getattr(special, name)
    floats = np.array([-np.inf, -7.5, -1, -0.3, 0, 1e-300, 0.1, 0.5 + 1e-9, 1, 2, 9.25, np.inf, np.nan])
    kinds = [] if name in ("invert", "right_shift") else [floats]
    if "l" * ufunc.nin + "->l" in ufunc.types and name != "power":
        kinds.append(np.array([1, 2, 7]) if name == "right_shift" else np.array([-7, -1, 1, 2, 7]))
    for values in kinds:
        given = [values[:, None], values][: ufunc.nin]
        arguments = [variable(each.shape, type(each.item(0))) for each in given]
        (actual,) = evaluate([record(ufunc, *arguments)], dict(zip(arguments, given, strict=True)))
        with np.errstate(all="ignore"):
            expected = ufunc(*given)
        ordinary = (
            np.isfinite(given[0]) & np.isfinite(given[-1])
            if name in ("power", "float_power", "floor_divide")
            else ...
        )
        np.testing.assert_allclose(actual[ordinary], expected[ordinary], rtol=1e-14)
        assert actual.dtype == expected.dtype


def test_squared_norms_are_plain_sums_of_squares():
    x = variable((4,))
    squares = arrays.total(x * x)
    assert record(lambda x: np.linalg.norm(x) ** 2, x) is record(lambda x: x @ x, x) is squares
    assert record(lambda x: (np.linalg.norm(x) / 2) ** 2, x) is squares / 4.0


def over_whole_part(x):
    try:
        return 1 / math.floor(x)
    except ZeroDivisionError:
        return 0.0


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: np.roots(x), "numpy.roots cannot"),
        (lambda x: x.astype(np.float32), "float32"),
        (lambda x: np.where(x < A)[0], "one argument"),
        (lambda x: [1, 2][int(x[0] > 0)], "index into a list"),
        (lambda x: (x[0] > 0) + (x[1] > 0), "True . True"),
        (lambda x: np.exp(x, where=x > 0), "options"),
        (lambda x: np.ma.masked_less(w, 1.5) * x, "MaskedArray"),
        (lambda x: (A * x).T.ravel("K"), "layout"),
        (lambda x: np.errstate(all="raise"), "floating-point warnings"),
        (lambda x: over_whole_part(x[0]), "dividing by the integer 0"),
        (lambda x: 1j * x, "only a real one"),
        (lambda x: np.interp(x, [1, 0], [0, 1]), "do not increase"),
        (lambda x: x + np.ones(3), "ValueError"),
    ],
    ids=source,
)
def test_refusal(function, message):
    assert_refused(function, f"test_rules.py, line .*{message}")
