"""Complex arithmetic and Fourier transforms against NumPy, and their gradients against finite differences."""

import cmath
import operator

import numpy as np
import pandas as pd
import pytest
from scipy import fft, signal
from tracing import assert_refused, assert_same, source

import sievewalk as sw
from sievewalk.graph import arrays, variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.passes.work import work
from sievewalk.graph.values import evaluate
from sievewalk.trace import record
from sievewalk.trace.pairs import FUNCTIONS

rng = np.random.default_rng(1)
c, C = rng.normal(size=(4, 2)) @ [1, 1j], rng.normal(size=(4, 4, 2)) @ [1, 1j]
w = np.array([0.0, 0.5, 2.0, 30.0])
frame = pd.DataFrame({"w": w + 1, "z": c}, index=list("abcd"))
UNARY = [getattr(np, name) for name in FUNCTIONS if getattr(np, name).nin == 1]


def assert_right(function, shape=(4,)):
    """Compares the real and imaginary parts of each result, and the gradient of a weighted sum of them."""

    def parts(x):
        results = function(x)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(1.0 * part(each) for each in results for part in (np.real, np.imag))

    assert_same(parts, shape, points=3, rtol=1e-9)
    rng, argument = np.random.default_rng(2), variable(shape)
    graphs = record(parts, argument)
    total = sum(arrays.total(each * rng.normal(size=each.shape)) for each in graphs)
    point, direction = rng.normal(size=(2, *shape))
    ahead, behind = (evaluate([total], {argument: point + h * direction})[0] for h in (1e-6, -1e-6))
    (slopes,) = evaluate(gradient(total, [argument]), {argument: point})
    assert np.sum(slopes * direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("ufunc", UNARY, ids=lambda each: each.__name__)
def test_functions(ufunc):
    assert_right(lambda x: (ufunc(x * c + 0.3), ufunc(1j * x[0] * (w + 0.1)), ufunc(x[1] + 2j)))


@pytest.mark.parametrize("ufunc", UNARY, ids=lambda each: each.__name__)
def test_both_sides_of_the_cuts(ufunc):
    def on_axes(x):
        z = 2 * x + 0j
        return tuple(ufunc(each) for each in (z, z.conj(), -z, 1j * z, -1j * z, (1j * z).conj(), -(1j * z)))

    assert_right(on_axes)


def random_expression(rng, depth):
    """Of values on the axes, so that the sign of a zero decides the angle of the result."""
    if not depth:
        leaves = [lambda x: x, lambda x: x[::-1] + 0j, lambda x: 1j * x, lambda x: c.real + 0j]
        leaves += [lambda x: 2.0, lambda x: -1j, lambda x: x[0], lambda x: np.conj(x + 0j)]
        return leaves[rng.integers(len(leaves))]
    left, right = random_expression(rng, depth - 1), random_expression(rng, rng.integers(depth))
    unary = [operator.neg, np.conj, np.sqrt, lambda z: z**2, lambda z: z**3, lambda z: z**-1, lambda z: z**-2]
    binary = [operator.add, operator.sub, operator.mul, operator.truediv]
    one, two = unary[rng.integers(len(unary))], binary[rng.integers(len(binary))]
    return (
        (lambda x: two(left(x), right(x)))
        if rng.random() < 0.7
        else lambda x: one(left(x) * (w * 0 + 1 + 0j))
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_arithmetic_keeps_the_signs_of_zeros(seed):
    expression = random_expression(np.random.default_rng(seed), 3)
    assert_same(lambda x: np.angle(-7.5 * np.conj(expression(x) - 1e3)))
    assert_same(lambda x: np.angle(expression(x) - 1e3))


def test_compiled_code_keeps_the_side_of_a_cut():
    data = np.tile([1.5 + 0j, -2 + 0j, complex(3, -0.0), 1j], 4)

    def kernel(x):
        sides = x * data, -(x * data) + 0j, 1 + -((x * data) ** 2), 1 - data / x, np.conj(x + 0 * data)
        return sum(np.sum(np.sqrt(z).imag * k + np.log(z).imag) for k, z in enumerate(sides))

    model = sw.Model(kernel, x=sw.Real())
    assert model.compiled
    for x in np.array([-2.2, -0.3, 0.4, 1.7]):
        assert model.log_density(x=x) == pytest.approx(kernel(x))


def filled(x):
    z = np.zeros((2, 3), complex)
    row = z[0]
    row[:2] = x[:2] * 1j
    z[1] += x[1:] + c[1:]
    z.real[0, 2] = x[3]
    z[:, 1] *= 2j
    z.imag = z.imag + 1
    other = np.empty_like(x, dtype=np.complex128)
    np.multiply(x, c, out=other)
    other[other.imag < 0] *= -1
    other[x > 0.5] = 1j
    square = np.eye(4, dtype="complex128")
    np.fill_diagonal(square, other)
    return z, row, other, square


def layers(x):
    matrix = np.eye(2, dtype=complex)
    for index, depth in zip(c, x, strict=True):
        phase = index * depth
        matrix = matrix @ np.array([[np.cos(phase), -1j * np.sin(phase) / index], [-1j * index, 1]])
    return matrix, abs(matrix[1, 0] / matrix[0, 0]) ** 2


def branching(x):
    z = cmath.sqrt(complex(x[0], x[1]))
    return -z if z.imag < 0 else z * isinstance(z, complex)


CASES = [
    filled,
    layers,
    lambda x: (branching(x).real, branching(x).imag),
    lambda x: (
        30 / (1 + (1j * w * x[0] ** 2) ** (0.5 + x[1] ** 2)),
        np.sqrt(1j * w * x[0]),
        np.angle(x * w * c),
    ),
    lambda x: (
        (x * c) ** 5,
        (x * c) ** -4,
        (x * c) ** 0,
        2 ** (x * c),
        (x * c) ** c,
        x ** (1 + 1j),
        (x * c) ** w,
    ),
    lambda x: (np.tanh(800 * x * c), np.angle(x, deg=True), x.imag, x.conjugate()),
    lambda x: (cmath.exp(x[0] * 1j), cmath.log(x[1], 3), cmath.acos(3 * x[2]), *cmath.polar(x[3] + 1j)),
    lambda x: (
        cmath.rect(x[0], x[1]),
        cmath.sqrt(1 - complex(3 * x[0]) * 2),
        cmath.phase(complex(x[1]) + -9),
    ),
    lambda x: (np.emath.sqrt(x), np.emath.log(x), np.sqrt(x, dtype=complex), np.sqrt(x.astype(complex))),
    lambda x: (np.complex128(x[0]), np.array([x[0], 1j]), np.full(2, x[0] * 1j), np.ones_like(x * c)),
    lambda x: (
        np.sum(x * C, 0),
        (x * C).mean(),
        np.cumsum(x * c),
        sum(x * c),
        np.trace(x * C),
        np.diff(x * c),
    ),
    lambda x: (
        np.prod(x * c),
        np.prod((x * C)[:3], axis=0),
        np.cumprod(x * C, 1),
        np.var(x * c),
        (x * c).std(),
    ),
    lambda x: (
        C @ x,
        x @ C,
        (x * C) @ C,
        np.dot(x * c, c),
        np.vdot(x * c, c),
        np.vecdot(x * c, c),
        np.outer(x, c),
    ),
    lambda x: (
        np.einsum("i,ij,j", x * c, C, c),
        np.kron(x, c),
        np.convolve(x * c, c),
        np.multiply.outer(x, c),
    ),
    lambda x: (
        np.where(x > 0, x * c, 1),
        np.where(w > 1, 1j, x),
        np.stack([x, c]),
        np.r_[x * c, 1, x],
        (x * C).T,
    ),
    lambda x: (
        (x * C)[1:, ::2],
        (x * C).reshape(2, 8),
        c[np.argmax(x)],
        np.sum((x * c)[x > 0] * 2j),
        np.diag(x * c),
    ),
    lambda x: (np.polyval(x, c), np.polyval([x[0], 1j, 2], w), np.linalg.norm(x * c), np.interp(x, w, c)),
    lambda x: (
        np.trapezoid(x * c, w),
        np.append(x, 1j),
        np.pad(x * c, 1),
        *np.split(x * c, 2),
        (x * c).flat[1],
    ),
    lambda x: (np.linalg.solve(C + x, c), np.linalg.inv(x * C), np.linalg.matrix_power(x * C, 3)),
    lambda x: (np.linalg.det(C + x), *np.linalg.slogdet(C + x), np.linalg.det((x * C).reshape(4, 2, 2))),
    lambda x: np.linalg.solve((x * C).reshape(4, 2, 2), C[:2, :3]),
    lambda x: (np.sum(abs(frame.z - x[0] / (1 + 1j * frame.w * x[1])) ** 2), (x * frame.z).to_numpy()),
]


@pytest.mark.parametrize("function", CASES, ids=source)
def test_arrays(function):
    assert_right(function)


@pytest.mark.parametrize("length", [1, 2, 3, 8, 30, 97, 101, 128, 202, 1000])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_transforms_of_any_length(name, length):
    transform, factor = getattr(np.fft, name), 1 if name == "rfft" else 1 - 2j
    assert_right(
        lambda x: tuple(transform(z, length, norm="ortho") for z in (x, x * factor + x[::-1])), (length,)
    )


@pytest.mark.parametrize("seed", range(24))
def test_options_of_transforms(seed):
    rng = np.random.default_rng(seed)
    module, name = (np.fft, fft)[seed % 2], ("fft", "ifft", "rfft", "irfft")[seed // 2 % 4]
    shape, axes = tuple(rng.integers(2, 8, 3).tolist()), tuple(rng.permutation(3)[:2].tolist())
    lengths, norm = tuple(rng.integers(1, 15, 2).tolist()), ("backward", "ortho", "forward")[seed // 8]
    factor = 1 if name == "rfft" else rng.normal(size=shape) + 1j

    def transforms(x):
        one, two, many = (getattr(module, name + suffix) for suffix in ("", "2", "n"))
        z = x * factor
        results = one(z), one(z, n=lengths[0], axis=axes[0], norm=norm), two(z), many(z, lengths, axes, norm)
        return *results, many(z), module.fftshift(z), module.ifftshift(z, axes)

    assert_right(transforms, shape)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolution_by_transforms(mode):
    convolve = signal.fftconvolve
    assert_right(
        lambda x: (convolve(x, x[:70] ** 2, mode), convolve(w, x, mode), convolve(x, c, mode)), (90,)
    )
    assert_right(lambda x: (convolve(x, C.real, mode), convolve(x, x[:, :2], mode, axes=1)), (5, 7))


@pytest.mark.parametrize("length", [4096, 4099, 5000])
def test_a_transform_takes_about_n_log_n(length):
    spectrum = record(lambda x: abs(np.fft.fft(x)), variable((length,)))
    assert work([spectrum]) < 200 * length * np.log2(length) < length**2


def test_division_and_size_do_not_overflow():
    assert_same(lambda x: (abs(1e200 * x * c), (1 / (1e200 * x * c)).imag * 1e200))


def written_outside(x):
    c[0] = x[0]
    return c.real


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (lambda x: 1j * x, "take its .real"),
        (lambda x: np.sort(x * c).real, "take its .real"),
        (lambda x: np.array(x * c, float), "converted to float64"),
        (lambda x: np.maximum(x * c, 0).real, "maximum of a complex value"),
        (lambda x: np.fft.rfft(x * c).real, "real values"),
        (lambda x: np.fft.fft(x, 0).real, "number of FFT data points"),
        (written_outside, "make it inside"),
    ],
)
def test_refusals(function, match):
    assert_refused(function, match)


LONG = rng.uniform(0.5, 1.5, 300)


def summed_in_a_loop(x):
    total = 0j
    for value in LONG:
        total = 0.9 * total + x[0] / (1 + 1j * value * x[1])
    return total


def filled_in_a_loop(x):
    z, level = np.zeros(len(LONG), complex), np.ones(2, complex)
    for at, value in enumerate(LONG):
        level *= np.exp(1j * value * x[:2])
        z[at] = level[0] + level[1] * x[2]
    return z, level


def real_state_in_a_loop(x):
    total, z = 0.0, x[:2] * c[:2]
    for value in LONG:
        total += abs(z[0] + 1j * value) * np.angle(z[1] + value)
    return total


@pytest.mark.parametrize("function", [summed_in_a_loop, filled_in_a_loop, real_state_in_a_loop])
def test_long_loops(function):
    assert_right(function)
