"""Bounds read from guards: as tight as written, and never cutting off density."""

import math

import numpy as np
import pytest
from scipy import stats

import sievewalk as sw
from sievewalk.guards import tightened

INF = np.inf
DATA = np.array([0.5, 2.5, 1.0])


def opaque(value):
    return np.frombuffer(np.asarray(value, float).tobytes()).sum()


def bounds(kernel, support):
    found = tightened(sw.Model(kernel, x=support).snapshot())
    return [found["x"].low, found["x"].high] if found else None


def guarded(is_outside, rest):
    return lambda x: -INF if is_outside(x) else -(rest(x) ** 2)


def unpacked(x):
    a, b, _ = x
    return a < 7 or a > 10 or not 1 < b <= 2


def nested(x):
    if x[0] > 0:
        return x[1] < 1 or x[0] > 4
    return x[1] < -1 or x[0] < -3


def in_a_loop(x):
    return any(not low < each < low + 1 for each, low in zip(x, DATA, strict=True))


GUARDS = [
    (unpacked, sw.Real(3), [7, 1, -INF], [10, 2, INF]),
    (nested, sw.Real(2), [-3, -1], [4, INF]),
    (in_a_loop, sw.Real(3), DATA, DATA + 1),
    (lambda x: np.any(x < DATA), sw.Real(3), DATA, INF),
    (lambda x: np.any(x < DATA), sw.Real(), 2.5, INF),
    (lambda x: not np.all((x[1:] > 0) & (x[1:] < 3)), sw.Real(3), [-INF, 0, 0], [INF, 3, 3]),
    (lambda x: (x[:, 0] > 1).any(), sw.Real((2, 2)), -INF, [[1, INF], [1, INF]]),
    (lambda x: np.abs(x - 1).max() > 2, sw.Real(2), -1, 3),
    (lambda x: min(x) <= 0, sw.Real(3), 0, INF),
    (lambda x: max(x[0], x[1], x[2]) > 2, sw.Real(3), -INF, 2),
    (lambda x: 2 * x + 1 < 4 or 1 - x / 2 < -3, sw.Real(), 1.5, 8),
    (lambda x: x**2 >= 4, sw.Positive(), 0, 2),
    (lambda x: np.exp(x) > 2, sw.Real(), -INF, np.log(2)),
    (lambda x: np.log10(x) < -2, sw.Positive(), 0.01, INF),
    (lambda x: x <= 2 or x >= 7.5, sw.Integer(0, INF), 3, 7),
    (lambda x: not 2 < x < 7, sw.Integer(0, 100), 3, 6),
    (lambda x: x not in (2, 5), sw.Integer(0, 100), 2, 5),
    (lambda x: not np.isfinite(stats.uniform.logpdf(x, [1, 2], 3).sum()), sw.Real(2), [1, 2], [4, 5]),
    (lambda x: not np.isfinite(np.where(x > 0, -x, -INF)), sw.Real(), 0, INF),
]


@pytest.mark.parametrize("rest", [np.sum, opaque])
@pytest.mark.parametrize(("is_outside", "support", "low", "high"), GUARDS)
def test_guards(is_outside, support, low, high, rest):
    expected = [np.broadcast_to(each, support.shape) for each in (low, high)]
    np.testing.assert_allclose(bounds(guarded(is_outside, rest), support), expected, atol=1e-300)


@pytest.mark.parametrize(
    "law",
    [
        stats.uniform(2, 3),
        stats.expon(1, 2),
        stats.halfnorm(scale=3),
        stats.gamma(2, scale=3),
        stats.beta(2, 3),
        stats.truncnorm(-1, 2, 5, 2),
        stats.loguniform(0.1, 10),
        stats.lognorm(1),
        stats.pareto(2, scale=3),
    ],
)
@pytest.mark.parametrize("shape", [(), (3,)])
def test_supports_of_priors(law, shape):
    low, high = bounds(lambda x: np.sum(law.logpdf(x) - x**2), sw.Real(shape))
    np.testing.assert_allclose(low, law.support()[0], atol=1e-300)
    np.testing.assert_allclose(high, law.support()[1])


def test_log_of_a_density():
    assert bounds(lambda x: np.log(stats.expon.pdf(x) * stats.norm.pdf(x)), sw.Real()) == [0, INF]


def test_data_bound_a_scale():
    np.testing.assert_allclose(
        bounds(lambda x: stats.uniform.logpdf(DATA, 0, x).sum(), sw.Positive()), [2.5, INF]
    )


def test_guards_before_too_many_branches():
    def kernel(x):
        if not 0 < x < 1:
            return -INF
        return math.fsum(x if x > each else -x for each in np.linspace(0, 1, 50))

    assert not sw.Model(kernel, x=sw.Real()).compiled
    assert bounds(kernel, sw.Real()) == [0, 1]


def caught(x):
    try:
        if opaque(x) < 0:
            return 0.0
    except Exception:
        return -INF
    return -x


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: -(x**2),
        lambda x: -opaque(x),
        lambda x: -INF if abs(x) < 1 else -(x**2),
        lambda x: -INF if np.log(x) < 0 else -(x**2),  # negative numbers pass
        lambda x: -1e10 if x < 0 else -x,
        lambda x: np.logaddexp(stats.uniform.logpdf(x), stats.norm.logpdf(x)),
        lambda x: np.log(np.exp(-x * x)),
        lambda x: -INF if x > 0 and opaque(x) > 3 else -x * x,
        lambda x: -INF if x > 0 and x < 1 else caught(x),
    ],
)
def test_no_bounds(kernel):
    assert bounds(kernel, sw.Real()) is None


def test_only_narrower_supports_are_given_and_labels_stay():
    def kernel(a, b):
        return -INF if a < 0 or b[0] > 1 else -a - b @ b

    found = tightened(sw.Model(kernel, a=sw.Positive(), b=sw.Real(2, labels=["u", "v"])).snapshot())
    assert list(found) == ["b"]
    assert found["b"].labels == ("u", "v")


def random_kernel(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    def number(depth):
        c, key = rng.integers(-4, 5, pick((), (), 2)) / 2, pick(0, 1, slice(None), [1, 0])
        if not depth:
            return lambda x: x[key]
        f, g = number(depth - 1), number(0)
        outer = pick(
            *[lambda u, v: u + c, lambda u, v: c - u, lambda u, v: u * c, lambda u, v: u / c],
            *[lambda u, v: c / u, lambda u, v: abs(u), lambda u, v: u * u, lambda u, v: np.log(u)],
            *[lambda u, v: np.exp(u), lambda u, v: np.sqrt(u), lambda u, v: np.max(u), lambda u, v: u - v],
            *[
                np.minimum,
                lambda u, v: min(np.ravel(u)[0], np.ravel(v)[-1]),
                lambda u, v: np.maximum(u, c),
                lambda u, v: np.where(v > c, u, -INF),
            ],
        )
        return lambda x: outer(f(x), g(x))

    def condition(depth):
        if not depth:
            f, c = number(rng.integers(3)), pick(*np.arange(-4, 5) / 2, INF, -INF)
            compare = pick(np.less, np.less_equal, np.greater, np.greater_equal, np.not_equal)
            return lambda x: compare(f(x), c)
        f, g = condition(depth - 1), condition(rng.integers(depth))
        join = pick(np.logical_and, np.logical_or, lambda u, v: ~u, lambda u, v: np.all(u) or np.any(v))
        return lambda x: join(f(x), g(x))

    first, second, value = condition(rng.integers(3)), condition(rng.integers(2)), number(2)
    combine, rest = pick(np.any, np.all), pick(np.sum, np.sum, opaque)
    return lambda x: -INF if combine(first(x)) else rest(np.where(second(x), value(x), -INF))


def test_random_guards_cut_off_no_density():
    narrowed = 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        kernel, support = random_kernel(rng), [sw.Real(2), sw.Positive(2), sw.Integer(-6, 6, 2)][seed % 3]
        try:
            found = bounds(kernel, support)
        except sw.ModelError:  # NaN or infinite everywhere
            continue
        if found is None:
            continue
        narrowed += 1
        points = rng.integers(-6, 7, (100, 2)) if support.dtype is int else rng.normal(0, 2, (100, 2))
        for point in abs(points) if seed % 3 == 1 else points:
            if (point < found[0]).any() or (point > found[1]).any():
                with np.errstate(all="ignore"):
                    assert not kernel(point) > -INF, (seed, point)
    assert narrowed > 60
