"""The compiled kernel against exact arithmetic, at values where NumPy's rounds to 0, 1 or infinity."""

import types

import mpmath
import numpy as np
import pytest
from scipy import special, stats
from tracing import source

import sievewalk as sw
from sievewalk.graph import ops, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.passes.optimise import optimise, simplify
from sievewalk.graph.passes.stability import stabilise
from sievewalk.graph.passes.terms import split
from sievewalk.graph.values import evaluate
from sievewalk.native.program import Program
from sievewalk.trace import record

ROWS = 12
rng = np.random.default_rng(0)
x, y, rows = rng.normal(size=ROWS), np.arange(ROWS) % 2, np.arange(ROWS)
level, trials, cuts = np.arange(ROWS) % 3, 2 + np.arange(ROWS) % 4, np.array([-np.inf, -0.5, 1.0, np.inf])
chosen = level[:, None] == np.arange(3)


def each(function, count=1):
    return np.frompyfunc(function, count, 1)


# The same vocabulary in doubles and in arbitrary precision.
DOUBLES = types.SimpleNamespace(
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "logaddexp", "cosh")},
    **{name: getattr(special, name) for name in ("erf", "erfc", "ndtr", "expit", "gamma", "logsumexp")},
    cdf=stats.norm.cdf,
    sf=stats.norm.sf,
    pdf=stats.norm.pdf,
    bernoulli=stats.bernoulli.logpmf,
    binom=stats.binom.logpmf,
)
EXACT = types.SimpleNamespace(
    **{name: each(getattr(mpmath, name)) for name in ("exp", "expm1", "log", "log1p", "tanh", "gamma")},
    cosh=each(mpmath.cosh),
    erf=each(mpmath.erf),
    erfc=each(mpmath.erfc),
    ndtr=each(mpmath.ncdf),
    cdf=each(mpmath.ncdf),
    sf=each(lambda t: mpmath.ncdf(-t)),
    pdf=each(mpmath.npdf),
    expit=each(lambda t: 1 / (1 + mpmath.exp(-t))),
    logaddexp=each(lambda a, b: mpmath.log(mpmath.exp(a) + mpmath.exp(b)), 2),
    logsumexp=lambda v, axis: each(mpmath.log)(each(mpmath.exp)(v).sum(axis)),
    bernoulli=each(lambda k, p: mpmath.log(p if k else 1 - p), 2),
    binom=each(lambda k, n, p: mpmath.log(mpmath.binomial(n, k) * p**k * (1 - p) ** (n - k)), 3),
)


def exactly(values):
    return np.asarray(each(mpmath.mpf)(values), object)


def assert_exact(function, point, digits):
    """The value and the slope of function(m, t), in native code."""
    t = variable((ROWS,))
    kernel = optimise(stabilise(record(lambda t: function(DOUBLES, t), t)))
    value, slopes = Program([t], [kernel, *gradient(kernel, [t])])(point[None])
    with mpmath.workdps(digits):
        step = mpmath.mpf(10) ** -20
        here, moved = (function(EXACT, exactly(point) + step * size * exactly(x)) for size in (0, 1))
        assert value[0] == pytest.approx(float(here), rel=1e-11)
        assert slopes[0] @ x == pytest.approx(float((moved - here) / step), rel=1e-8)


# Each with values of t at which both it and its complement round to 0.
LINKS = [
    (lambda m, t: 1 / (1 + m.exp(-t)), 800),
    (lambda m, t: m.exp(t) / (m.exp(t) + 1), 800),
    (lambda m, t: (1 + m.exp(-t)) ** -1, 800),
    (lambda m, t: 1 - 1 / (1 + m.exp(t)), 800),
    (lambda m, t: 1 / (1 + 10.0**-t), 350),
    (lambda m, t: np.e**t / (1 + np.e**t), 800),
    (lambda m, t: m.exp(t / 2) / (m.exp(-t / 2) + m.exp(t / 2)), 800),
    (lambda m, t: m.expit(t), 800),
    (lambda m, t: m.expit(t)[::-1], 800),
    (lambda m, t: (1 + m.tanh(t / 2)) / 2, 800),
    (lambda m, t: 0.5 + 0.5 * m.tanh(t), 400),
    (lambda m, t: m.ndtr(t), 40),
    (lambda m, t: m.cdf(t), 40),
    (lambda m, t: m.sf(-t), 40),
    (lambda m, t: 0.5 * (1 + m.erf(t / 2**0.5)), 40),
    (lambda m, t: m.erfc(-t) / 2, 30),
    (lambda m, t: 1 - m.exp(-m.exp(t)), 6.7),
    (lambda m, t: -m.expm1(-m.exp(t)), 6.7),
    (lambda m, t: m.exp(-m.exp(-t)), 6.7),
]
LIKELIHOODS = [
    lambda m, p: np.sum(y * m.log(p) + (1 - y) * m.log(1 - p)),
    lambda m, p: y @ m.log(p) + np.sum((trials - y) * m.log1p(-p)),
    lambda m, p: m.log(p[y == 1]).sum() + m.log(1 - p[y == 0]).sum(),
    lambda m, p: m.log(np.where(y, p, 1 - p)).sum(),
    lambda m, p: m.log(y * p + (1 - y) * (1 - p)).sum(),
    lambda m, p: m.log(np.prod(p**y * (1 - p) ** (1 - y))),
    lambda m, p: m.bernoulli(y, p).sum(),
    lambda m, p: m.binom(level, trials, p).sum(),
]


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=source)
@pytest.mark.parametrize(("link", "far"), LINKS, ids=[source(link) for link, _ in LINKS])
def test_binary_choice(link, far, likelihood):
    point = np.append(far * np.array([1, 1, -1, -1, 0.3, 0.3, -0.3, -0.3]), x[8:])
    if far < 10:
        point[6:8] = -45 * np.sign(link(DOUBLES, np.ones(1))[0] - 0.7)  # the tail that is only exponential
    assert_exact(lambda m, t: likelihood(m, link(m, t)), point, 450)


def padded(cdf, t):
    inner = cdf(cuts[1:3] - t[:, None])
    return np.concatenate([np.zeros((ROWS, 1)), inner, np.ones((ROWS, 1))], axis=1)


def by_level(cdf, t):
    low, high = cdf(cuts[1] - t), cdf(cuts[2] - t)
    return np.where(level == 0, low, np.where(level == 1, high - low, 1 - high))


ORDERED = [
    lambda cdf, t: cdf(cuts[level + 1] - t) - cdf(cuts[level] - t),
    lambda cdf, t: np.diff(padded(cdf, t), axis=1)[rows, level],
    lambda cdf, t: padded(cdf, t)[rows, level + 1] - padded(cdf, t)[rows, level],
    lambda cdf, t: (chosen * np.diff(cdf(cuts - t[:, None]), axis=1)).sum(1),
    by_level,
]


@pytest.mark.parametrize("chance", ORDERED, ids=source)
@pytest.mark.parametrize(("link", "far"), [LINKS[at] for at in (0, 4, 7, 11, 12, 14)])
def test_ordered_choice(link, far, chance):
    point = np.append(far * np.repeat([1, -1, -0.3], 3), x[9:])
    assert_exact(lambda m, t: m.log(chance(lambda z: link(m, z), t)).sum(), point, 450)


@pytest.mark.parametrize(
    ("family", "shape", "log_survival"),
    [
        (stats.lognorm, 0.1, lambda z: special.log_ndtr(-np.log(z) / 0.1)),
        (stats.fisk, 30, lambda z: special.log_expit(-30 * np.log(z))),
        (stats.weibull_min, 1.5, lambda z: -(z**1.5)),
    ],
    ids=["lognormal", "log-logistic", "Weibull"],
)
def test_censored_survival_times(family, shape, log_survival):
    times = np.geomspace(0.5, 900, ROWS)
    start, end = log_survival(times / 1.1), log_survival(2 * times / 1.1)

    def cdf(at, scale):
        return family.cdf(at, shape, scale=scale)

    def sf(at, scale):
        return family.sf(at, shape, scale=scale)

    for rows_at, expected in [
        (lambda s: np.log(1 - cdf(times, s)), start),
        (lambda s: np.log1p(-cdf(times, s)), start),
        (lambda s: np.log(cdf(2 * times, s) - cdf(times, s)), start + np.log1p(-np.exp(end - start))),
        (lambda s: np.log(sf(times, s) - sf(2 * times, s)), start + np.log1p(-np.exp(end - start))),
    ]:
        model = sw.Model(lambda s, rows_at=rows_at: rows_at(s).sum(), s=sw.Positive())
        assert model.log_density(s=1.1) == pytest.approx(expected.sum(), rel=1e-11)


def softmax(m, t):
    weights = m.exp(t[:, None] * [1, 0.5, -1])
    return weights / weights.sum(1, keepdims=True)


def running_product(factors):
    product = 1.0
    for factor in factors:
        product = product * factor
    return product


@pytest.mark.parametrize(
    "function",
    [
        lambda m, t: m.log(m.exp(t[:, None] * [1, 0.5, 2]).sum(1)).sum(),
        lambda m, t: m.log(softmax(m, t)[rows, level]).sum(),
        lambda m, t: np.sum(chosen * m.log(softmax(m, t))),
        lambda m, t: m.log((chosen * softmax(m, t)).sum(1)).sum(),
        lambda m, t: m.log(1 + m.exp(t) + m.exp(2 * t)).sum(),
        lambda m, t: np.sum(y * t - m.log(1 + m.exp(t))),
        lambda m, t: np.sum(level * t - trials * m.log1p(m.exp(t))),
        lambda m, t: m.log(0.3 * m.pdf(t) + 0.7 * m.pdf(t - 3)).sum(),
        lambda m, t: m.log(m.pdf(t[:, None] - [0, 1, 2]) @ np.array([0.2, 0.3, 0.5])).sum(),
        lambda m, t: m.log(t[-1] * m.pdf(t) + (1 - t[-1]) * m.pdf(t - 3)).sum(),
        lambda m, t: m.log(m.pdf(t).mean()) + m.log(m.pdf(t[:4]).mean()),
        lambda m, t: m.log(np.prod(m.pdf(t))),
        lambda m, t: m.log(running_product(m.pdf(each) for each in t)),
        lambda m, t: m.log(running_product([t[0]] * 200)),
        lambda m, t: m.log(t[-1] ** 5000 * (1 - t[-1]) ** 3000),
        lambda m, t: m.log(m.exp(-t[0]) * t[0] ** (200 * trials) / m.gamma(t[0])).sum(),
        lambda m, t: m.log(m.exp(-t[0]) - m.exp(-t[0] - 1)),
        lambda m, t: m.log(m.pdf(t) / m.cdf(t)).sum(),
        lambda m, t: m.log(m.cosh(t)).sum(),
        lambda m, t: m.log(0.25 / m.cosh(t / 2) ** 2).sum(),
    ],
    ids=source,
)
def test_sums_and_products(function):
    assert_exact(function, np.array([900, 900, -900, -900, 50, -50, 1500, -1500, 1, -1, 2, 0.3]), 60)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (lambda t: np.log(t * np.exp(t)), np.nan),
        (lambda t: np.log(t * np.exp(t) * (t + 1)), np.log(2) - 2),
        (lambda t: np.log(t * np.exp(t) + np.exp(-t)), np.log(np.exp(2) - 2 * np.exp(-2))),
        (lambda t: np.log(t * np.exp(-t) + np.exp(t)), np.nan),
        (lambda t: np.log(np.prod(t * np.ones(4))), np.log(16)),
        (lambda t: np.log(t**21), np.nan),
        (lambda t: np.log(special.ndtr(t) - special.ndtr(-t)), np.nan),
        (lambda t: np.log(special.expit(t) - special.expit(-t)), np.nan),
        (lambda t: np.log(1 - np.exp(-t)), np.nan),
        (lambda t: np.log(special.gamma(t + 1.5)), np.nan),
        (lambda t: np.log(special.gamma(t + 0.5)), np.log(special.gamma(-1.5))),
        (lambda t: np.sum(y * np.log(t + 1 + 2 * y)), np.nan),
        (lambda t: np.sum(y * np.log(t + 2 + y)), 0.0),
        (lambda t: np.sum(y * np.log(t + 2 + 0 * y)), -np.inf),
        (lambda t: np.log(np.exp(t) * (t > 0)), -np.inf),
        (
            lambda t: sw.scan(lambda s, w: (s + np.log(special.expit(w * t)), s), 0.0, np.full(3, 500.0))[0],
            -3000,
        ),
    ],
    ids=source,
)
def test_signs_and_zeros_keep_their_meaning(kernel, expected):
    np.testing.assert_allclose(sw.Model(kernel, t=sw.Real()).log_density(t=-2.0), expected)


def test_a_log_sum_exp_is_not_shifted_twice():
    graph = record(lambda t: special.logsumexp(t[:, None] * x, axis=1).sum(), variable((ROWS,)))
    assert stabilise(graph) is graph


def test_a_logit_takes_one_function_for_each_row():
    graph = record(lambda b: LIKELIHOODS[0](DOUBLES, special.ndtr(b * x)), variable(()))
    assert [node.op for node in ancestry([stabilise(graph)]) if "ndtr" in node.op] == ["log_ndtr"]


def random_rows(rng, count):
    """A kernel whose rows NumPy computes well, though the parts of a row are huge and cancel."""
    group = np.arange(count) % 4
    slope = np.ones(count) if rng.random() < 0.3 else rng.choice([0.5, 1.0, 2.0, -1.0], count)
    n = rng.choice([1, 1, 2, 4], count) if rng.random() < 0.5 else np.ones(count, int)
    # The first two groups are predicted perfectly, as under separation, and have the huge parameters.
    k = np.where(group < 2, n * (slope * (1 - 2 * group) > 0), rng.integers(n + 1))
    best, mask = (k == 0) * 1, np.eye(2)[(k == 0) * 1]
    times = 1e12 + rng.normal(size=count)
    forms = [
        lambda m, t: k * t - n * m.logaddexp(0, t),
        lambda m, t: (k - n) * t - n * m.logaddexp(-t, 0),
        lambda m, t: -(n * m.logaddexp(0, t) - t * k),
        lambda m, t: k * t - n * m.logaddexp(1.0, t),
        lambda m, t: k * t - n * m.logaddexp(0, t + 0.5 * (group > 1)),
        lambda m, t: k * t - n * (np.maximum(t, 0) + m.log1p(m.exp(-abs(t)))),
        lambda m, t: (k > 0) * t - (abs(t) + t) / 2,
        lambda m, t: (
            (t[:, None] * [1, -1])[np.arange(count), best] - m.logsumexp(t[:, None] * [1, -1], axis=1)
        ),
        lambda m, t: (mask * (t[:, None] * [1, 0] - m.logsumexp(t[:, None] * [1, 0], axis=1)[:, None])).sum(
            1
        ),
        lambda m, t: -m.log1p(abs(t)) - m.logaddexp(0, -abs(t)),
        lambda m, t: -m.log(1 + t * t),
    ]
    picks = rng.choice(len(forms) + 1, rng.integers(1, 3))
    factor = rng.choice([1.0, 0.5, -3.0])

    def kernel(m, b):
        t = slope * b[group] if np.ptp(slope) else b[group]
        return factor * np.sum(sum(forms[at](m, t) if at < len(forms) else b[4] - times for at in picks))

    return kernel


@pytest.mark.parametrize("batch", range(4))
def test_no_pass_is_less_accurate_than_numpy(batch):
    b = variable((5,))
    for seed in range(40 * batch, 40 * (batch + 1)):
        rng = np.random.default_rng(seed)
        kernel = random_rows(rng, rng.choice([6, 16, 64]))
        graph = record(lambda b, kernel=kernel: kernel(DOUBLES, b), b)
        stable = stabilise(graph)
        passes = [stable, split(graph).value, simplify(graph), optimise(graph), optimise(stable)]
        for size in 1.0, 1e3, 1e9, 1e16, 1e100:
            point = np.array([size, -size, 1, 1, 1]) * rng.uniform(0.5, 2, 5) + [0, 0, 0, -2, 1e12]
            with mpmath.workdps(140):
                exact = float(kernel(EXACT, exactly(point)))
            allowed = 4 * abs(kernel(DOUBLES, point) - exact) + 1e-12 * (1 + abs(exact))
            errors = abs(np.array(evaluate(passes, {b: point})) - exact)
            assert (errors <= allowed).all(), (seed, size, errors)


def random_formula(picks, depth, t, w):
    """Built from what the rewrites look for, with any signs, zeros and shapes."""

    def below(count):
        return next(picks) % count

    def part():
        return random_formula(picks, depth - 1, t, w)

    def index():
        return [t, -t, t[0], t * x + 1, t[level], t[:, None] * cuts[1:3] @ cuts[1:3], t - w][below(7)]

    def rows_of(node):
        return node * np.ones(ROWS)

    ends = [
        index,
        lambda: w,
        lambda: 1 - w,
        lambda: w * [x, y, trials][below(3)],
        *[lambda: np.exp(index())] * 3,
        lambda: LINKS[below(len(LINKS) - 3)][0](DOUBLES, rows_of(index()) / 2),
        lambda: [special.expit, special.ndtr, special.erf, np.expm1, special.gamma][below(5)](index()),
        lambda: special.ndtr(index()) - special.ndtr(index() - 0.3),
        lambda: special.expit(index()) - special.expit(index() - 0.3),
    ]
    steps = [
        lambda: part() + part(),
        lambda: part() * part(),
        lambda: part() / part(),
        lambda: part() - part() / 3,
        lambda: 1 - part(),
        lambda: -part(),
        lambda: part() * [0.5, -1.0, 2.0, x, y][below(5)] + [0, 0, 1, 0.5][below(4)],
        lambda: part() ** [2, 3, -1, 0.5, 1.5, y, level, w][below(8)],
        lambda: np.where([y, t > 0, w > 0.5][below(3)], part(), [part(), 0.0, 1.0][below(3)]),
        lambda: rows_of(part())[level],
        lambda: np.concatenate([rows_of(part())[:5], rows_of(part())[5:]]),
        lambda: [np.sum, np.prod][below(2)](np.stack([rows_of(part()), rows_of(part())]), axis=0),
    ]
    options = steps if depth else ends
    return options[below(len(options))]()


@pytest.mark.parametrize("batch", range(4))
def test_logs_of_random_formulas_keep_their_values_and_slopes(batch):
    t, w = variable((ROWS,)), variable(())
    for seed in range(150 * batch, 150 * (batch + 1)):
        rng = np.random.default_rng(seed)
        picks = rng.integers(2**30, size=500).tolist()  # a trace cannot draw
        formula = record(lambda t, w, picks=picks: random_formula(iter(picks), picks[-1] % 4, t, w), t, w)
        given = {t: rng.uniform(-2, 2, ROWS), w: rng.uniform(0.1, 0.9)}
        for written in ops.log(formula), ops.log1p(formula), ops.log1p(-formula):
            stable = stabilise(written, {w: (0.0, 1.0)})
            expected, found, *parts = evaluate([written, stable, *ancestry([formula])], given)
            # Only where the formula as written has kept its digits, and has no pole.
            if all(((each == 0) | (abs(np.log10(abs(each) + 1e-99)) < 5)).all() for each in parts):
                sound = ~(abs(expected) > 12)
                np.testing.assert_allclose(found[sound], expected[sound], 1e-7, 1e-7, err_msg=f"seed {seed}")
                sound &= ~np.isnan(expected)
                slopes, right = (
                    np.append(*evaluate(gradient(ops.where(sound, each, 0.0), [t, w]), given))
                    for each in (stable, written)
                )
                finite = np.isfinite(right)
                np.testing.assert_allclose(slopes[finite], right[finite], 1e-5, 1e-5, err_msg=f"seed {seed}")
