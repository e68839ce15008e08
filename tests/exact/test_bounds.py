"""Bounds must hold the compiled value, NumPy's value and the exact one, on seeded random boxes."""

import mpmath
import numpy as np
import pytest
from scipy import special

from sievewalk.exact.bounds.enclosure import RULES, Enclosure
from sievewalk.exact.bounds.functions import MONOTONE
from sievewalk.exact.cells import Prover
from sievewalk.exact.flat_kernel import FlatKernel
from sievewalk.exact.gamma_ratios import as_gamma_ratios
from sievewalk.exact.quadratics import as_squares
from sievewalk.exact.region import Region
from sievewalk.exact.restate import restated
from sievewalk.graph import arrays, constant, linear_algebra, loops, ops, variable
from sievewalk.graph.intervals import Bounds
from sievewalk.graph.values import evaluate
from sievewalk.model import Model
from sievewalk.native.program import Program
from sievewalk.supports import Integer, Real

LANDMARKS = [0, 0, 1, -1, 2, -2, 0.5, 3, -3, 1.4616321449683623, np.pi / 2, np.pi, 709.78, -745, -38.4, 171.6]
mp = mpmath.mp
EXACT = {
    "add": mp.fadd,
    "subtract": mp.fsub,
    "multiply": mp.fmul,
    "divide": mp.fdiv,
    "fma": lambda a, b, c: a * b + c,
    "negative": mp.fneg,
    "absolute": abs,
    "minimum": min,
    "maximum": max,
    "fmod": lambda x, m: mp.sign(x) * mp.fmod(abs(x), abs(m)),
    "rint": mp.nint,
    "trunc": lambda x: mp.sign(x) * mp.floor(abs(x)),
    **{f"arc{op}": getattr(mp, f"a{op}") for op in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "expit": mp.sigmoid,
    "logaddexp": lambda a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b))),
    "ndtr": mp.ncdf,
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
    "ndtri": lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
    "erfcinv": lambda p: mp.erfinv(1 - p),
    "erfcx": lambda x: mp.erfc(x) * mp.exp(x * x),
    "exprel": lambda x: mp.expm1(x) / x,
    "exp1": mp.e1,
    "k0": lambda x: mp.besselk(0, x),
    "k1": lambda x: mp.besselk(1, x),
    "k0e": lambda x: mp.besselk(0, x) * mp.exp(x),
    "k1e": lambda x: mp.besselk(1, x) * mp.exp(x),
    "i0": lambda x: mp.besseli(0, x),
    "i1": lambda x: mp.besseli(1, x),
    "iv": mp.besseli,
    "kv": mp.besselk,
    "i0e": lambda x: mp.besseli(0, x) * mp.exp(-abs(x)),
    "gammaln": lambda x: mp.log(abs(mp.gamma(x))),
    "psi": mp.digamma,
    "betaln": lambda a, b: mp.log(abs(mp.beta(a, b))),
    "gammainc": lambda a, x: mp.gammainc(a, 0, x, regularized=True),
    "gammaincc": lambda a, x: mp.gammainc(a, x, regularized=True),
    "betainc": lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
    "betaincc": lambda a, b, x: mp.betainc(b, a, 0, 1 - x, regularized=True),
    "stdtr": lambda n, t: (
        (t > 0) - mp.sign(t) * mp.betainc(n / 2, 0.5, 0, n / (n + t * t), regularized=True) / 2 if t else 0.5
    ),
}
ARITIES = {op: len(rule.domains) for op, rule in MONOTONE.items() if rule.formula is None}
ARITIES |= dict.fromkeys(["negative", "absolute", "floor", "ceil", "rint", "trunc"], 1)
ARITIES |= dict.fromkeys(["add", "subtract", "multiply", "divide", "minimum", "maximum", "fmod"], 2) | {
    "fma": 3
}


def random_boxes(rng, count, dimension, *, wild=True):
    """Boxes of every size, many with an end on a landmark, and a point in each, often at a corner."""
    shape = (count, dimension)
    sizes = 10.0 ** np.where(
        rng.random(shape) < 0.2 * wild, rng.uniform(-320, 308, shape), rng.uniform(-2, 1.5, shape)
    )
    first = np.where(
        rng.random(shape) < 0.2 * wild, rng.choice(LANDMARKS, shape), sizes * rng.choice([-1, 1, 1], shape)
    )
    with np.errstate(over="ignore"):
        width = (
            (abs(first) + (first == 0))
            * 10.0 ** rng.choice([-15, -9, -4, -2, -1, 0, 1], shape)
            * rng.normal(size=shape)
        )
        second = np.clip(first + width, -8e307, 8e307)
    low, high = np.sort([np.clip(first, -8e307, 8e307), second], axis=0)
    return low, high, np.clip(low + np.clip(rng.uniform(-0.3, 1.3, shape), 0, 1) * (high - low), low, high)


def prover_of(build, dimension, support=None):
    target = FlatKernel(Model(lambda x: 0.0, x=support or Real(dimension)).snapshot())
    node = ops.cast(build(*target.inputs), float)
    return target.inputs, node, Prover(Region(target), [node])


def assert_holds(prover, low, high, places, values):
    least, most, centre, radius, slopes = prover.enclose(low, high, tilted=True)[0]
    with np.errstate(all="ignore"):
        position = np.nan_to_num(2 * ((places - low) / (high - low)) - 1)
        off_plane = abs(values - (centre + (slopes * position).sum(1))) > radius
    wrong = np.where(np.isnan(values), least > -np.inf, (values < least) | (values > most) | off_plane)
    at = np.argmax(wrong)
    assert not wrong[at], str(
        [each[at].tolist() for each in (low, high, places, values, least, most, radius)]
    )
    return least, most


def assert_holds_compiled(build, dimension, seed, *, count=3000, wild=True):
    inputs, node, prover = prover_of(build, dimension)
    low, high, points = random_boxes(np.random.default_rng(seed), count, dimension, wild=wild)
    return assert_holds(prover, low, high, points, Program(inputs, [node])(*points.T)[0])


def test_every_numeric_rule_is_listed_here():
    elsewhere = {"less", "less_equal", "equal", "where", "to_int", "to_float", "float_bits", "blur", "meet"}
    elsewhere.add("log_rising")
    assert set(RULES) - set(ARITIES) == elsewhere | ops.BITWISE | {"left_shift", "right_shift"}


@pytest.mark.parametrize("op", ARITIES)
def test_op_holds_its_compiled_values(op):
    least, most = assert_holds_compiled(lambda *args: ops.apply(op, *args), ARITIES[op], 1)
    with np.errstate(invalid="ignore"):
        assert np.mean(most - least < 1) > 0.02  # infinite bounds would hold too


@pytest.mark.parametrize("op", ARITIES)
def test_op_holds_its_exact_values(op):
    inputs, node, prover = prover_of(lambda *args: ops.apply(op, *args), ARITIES[op])
    points = random_boxes(np.random.default_rng(2), 400, ARITIES[op], wild=False)[2]
    rounded = evaluate([node], dict(zip(inputs, points.T, strict=True)))[0]
    points = points[(abs(rounded) < 1e300) & ((abs(rounded) > 1e-300) | (op not in MONOTONE))][:40]
    assert len(points) >= 20
    with mp.workdps(40):
        for point, least, most in zip(points, *prover.at(points), strict=True):
            exact = (EXACT.get(op) or getattr(mp, op))(*map(mp.mpf, point))
            assert (least, most) == (-np.inf, np.inf) or mp.mpf(least) <= exact <= mp.mpf(most), point


EDGES = [
    0.0,
    5e-324,
    1e-300,
    0.5,
    1 - 2**-53,
    1,
    1.5,
    np.pi / 2,
    2,
    3,
    3 + 2**-51,
    170.5,
    800,
    2.0**53,
    1e308,
    np.inf,
]
EDGES = np.array([*(-each for each in EDGES[::-1]), *EDGES])
AT_EDGES = {op: (count, lambda *args, op=op: ops.apply(op, *args)) for op, count in ARITIES.items()} | {
    "comparisons": (2, lambda x, y: (x < y) + 2 * (x <= y) + 4 * ops.equal(x, y)),
    "where": (3, lambda x, y, z: ops.where(x < 1, y, z)),
    "to_int": (1, lambda x: ops.cast(x, int)),
    "square": (1, ops.square),
    "index": (3, lambda x, y, z: arrays.stack([x, y, constant(2.0)])[ops.cast(z, int)]),
    **{
        f"reduce {kind}": (3, lambda *args, kind=kind: arrays.reduce(kind, arrays.stack(args)))
        for kind in ("add", "multiply", "maximum", "add_logs")
    },
}
del AT_EDGES["fma"]  # bounded as NumPy's two steps, whose product may overflow or underflow


@pytest.mark.parametrize("name", AT_EDGES)
def test_op_holds_at_poles_infinite_ends_and_nan(name):
    """Intervals run from one awkward number to another, and some may be NaN as well, or only that."""
    (arity, build), rng, count = AT_EDGES[name], np.random.default_rng(10), 6000
    first = rng.integers(len(EDGES), size=(arity, count))
    last = np.minimum(first + rng.choice([0, 1, 2, 5, 20], first.shape), len(EDGES) - 1)
    low, high, points = EDGES[first], EDGES[last], EDGES[rng.integers(first, last + 1)]
    with np.errstate(all="ignore"):
        inside = low + rng.random(low.shape) * (high - low)
    points = np.where(np.isfinite(inside) & (inside != 0) & (rng.random(low.shape) < 0.3), inside, points)
    nan, empty = (chance := rng.random(low.shape)) < 0.15, chance < 0.03
    points[chance < 0.08], low[empty], high[empty] = np.nan, np.inf, -np.inf
    inputs = [variable() for _ in range(arity)]
    node = ops.cast(build(*inputs), float)
    given = map(Bounds, low[:, None], high[:, None], nan[:, None], strict=True)
    least, most, may_be_nan = Enclosure(inputs, [node])(*given)[0][:3]
    values = Program(inputs, [node])(*points)[0]
    holds = np.where(np.isnan(values), may_be_nan, (least <= values) & (values <= most))[0]
    at = np.argmin(holds)
    assert holds[at], str(
        [(~holds).sum(), *(each[..., at].tolist() for each in (low, high, points, values, least, most))]
    )


@pytest.mark.parametrize("op", ["psi", "gamma", "gammaln"])
def test_gamma_functions_are_bounded_between_their_poles(op):
    inputs, node, prover = prover_of(lambda x: ops.apply(op, x), 1)
    rng, shape = np.random.default_rng(11), (5000, 1)
    low = -rng.geometric(0.03, shape) + rng.choice([-1, 1], shape) * 10 ** rng.uniform(-13, -0.2, shape)
    high = low + 10 ** rng.uniform(-16, 0, shape)
    points = rng.uniform(low, high).clip(low, high)
    least, most = assert_holds(
        prover, low, np.nextafter(high, 1), points, Program(inputs, [node])(*points.T)[0]
    )
    assert np.mean(np.isfinite(most - least)) > 0.7


def random_expression(rng, leaves, steps):
    unary = [
        "exp",
        "log",
        "log1p",
        "sqrt",
        "absolute",
        "negative",
        "gammaln",
        "sin",
        "tanh",
        "expit",
        "floor",
        "log_ndtr",
    ]
    binary = ["add", "subtract", "multiply", "divide"] * 2 + ["logaddexp", "maximum", "minimum", "power"]
    nodes = list(leaves)

    def pick():
        return nodes[-1 - min(rng.geometric(0.4) - 1, len(nodes) - 1)]

    for _ in range(steps):
        kind, number = rng.random(), rng.choice([0.0, 1.0, -2.0, 0.3, 2.5, 3.0, 1e10, 11.0, -np.inf])
        if kind < 0.3:
            new = ops.apply(rng.choice(unary), pick())
        elif kind < 0.7:
            new = ops.apply(rng.choice(binary), pick(), pick())
        elif kind < 0.87:
            new = ops.apply(rng.choice(binary), *[pick(), number][:: rng.choice([-1, 1])])
        else:
            tests = [pick() < pick(), ~(pick() <= number), ops.isnan(pick()), ops.equal(pick(), number)]
            first, second = (tests[at] for at in rng.integers(4, size=2))
            new = ops.where(
                [first, first & second, first | second, first ^ second][rng.integers(4)], pick(), pick()
            )
        nodes.append(new)
    return nodes[-1]


@pytest.mark.parametrize("seed", range(60))
def test_random_expression_holds_its_compiled_values(seed):
    rng = np.random.default_rng(seed)
    assert_holds_compiled(lambda x, y: random_expression(rng, [x, y], 2 + seed % 10), 2, seed, count=1500)


ROWS = np.random.default_rng(3).normal(size=(23, 2))
GROUPS = np.arange(23) % 4


def matrix(x, y):
    return arrays.reshape(arrays.stack([x * x + 1, y / 4, y / 4, x + 3]), (2, 2))


def linear(x, y):
    return ROWS @ arrays.stack([x, y])


STRUCTURES = {
    "sum": lambda x, y: arrays.total(ops.log1p(ops.square(linear(x, y)))),
    "sum of logs": lambda x, y: arrays.reduce("add_logs", linear(x, y) + 3),
    "product": lambda x, y: arrays.reduce("multiply", linear(x, y) / 9 + 1),
    "maximum": lambda x, y: arrays.reduce("maximum", linear(x, y)) - arrays.reduce("minimum", ROWS * x, 1)[2],
    "any and all": lambda x, y: arrays.any_true(linear(x, y) > 3) + 2 * arrays.all_true(linear(x, y) < 1),
    "logsumexp": lambda x, y: arrays.logsumexp(linear(x, y)),
    "gather": lambda x, y: arrays.total(arrays.stack([x, y, x * y, constant(2.0)])[GROUPS] * ROWS[:, 0]),
    "unknown index": lambda x, y: linear(x, y)[ops.cast(x, int)] + constant(ROWS)[ops.cast(y, int), 1],
    "scatter": lambda x, y: arrays.total(ops.square(arrays.scatter_add(linear(x, y), [GROUPS], (4,)))),
    "unknown scatter": lambda x, y: arrays.scatter_add(ROWS[:, 0] * y, [ops.cast(x + GROUPS, int)], (4,))[1],
    "cholesky": lambda x, y: arrays.total(arrays.cholesky(matrix(x, y))),
    "solve_lower": lambda x, y: arrays.total(arrays.solve_lower(matrix(x, y), arrays.stack([y, x]))),
    "determinant": lambda x, y: linear_algebra.det(ROWS[:3] @ matrix(x, y) @ ROWS[3:6].T + np.eye(3)),
    "scan": lambda x, y: arrays.total(
        loops.scan(lambda at, old: (ops.apply("tanh", old * x) + linear(x, y)[at],) * 2, y, 5)[1]
    ),
    "while": lambda x, y: loops.repeat_while(lambda old: old < y, lambda at, old: old + abs(x) + 1, x, 6),
    "when": lambda x, y: loops.when(x < y, lambda old: ops.log(old), x),
    "sign bit": lambda x, y: ops.where(ops.float_bits(x * y) < 0, x, y),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_structure_holds_its_compiled_values(name):
    assert_holds_compiled(STRUCTURES[name], 2, 4, count=1000)
    least, most = assert_holds_compiled(STRUCTURES[name], 2, 5, count=1000, wild=False)
    with np.errstate(invalid="ignore"):
        assert np.mean(most - least < 1e-3) > 0.01


@pytest.mark.parametrize(
    "build",
    [
        lambda n: -ops.gammaln(n + 1.0) - ops.gammaln(9 - n),
        lambda n: ops.floor(n / 3) + ops.apply("fmod", n, 4),
        lambda n: (n & 5) + (n << 2) + (abs(n) >> 1) + (n | 3) + (n ^ 6),
        lambda n: ops.where(ops.equal(n, 3), 1.5, n * n * 0.1),
    ],
)
def test_integers_hold_and_are_sharp_one_at_a_time(build):
    inputs, node, prover = prover_of(build, 1, Integer(-np.inf, np.inf))
    rng = np.random.default_rng(6)
    low = rng.integers(-20, 20, (2000, 1)).astype(float)
    high = low + rng.choice([1, 2, 5, 30], low.shape)
    places = rng.uniform(low, high)
    values = Program(inputs, [node])(np.floor(places[:, 0]).astype(int))[0]
    least, most = assert_holds(prover, low, high, places, values)
    single = (high - low == 1)[:, 0]
    assert np.allclose(least[single], most[single], atol=1e-9)


def test_unknown_function_is_unbounded():
    prover = prover_of(lambda x: ops.apply("j1", x), 1)[2]
    assert prover.enclosure.unknown_ops == {"j1"}
    assert np.array_equal(prover.at(np.ones((1, 1))), [[-np.inf], [np.inf]])


def test_remainder_shrinks_as_the_square_of_the_width():
    prover = prover_of(lambda a: ops.gammaln(a + 2) - ops.gammaln(a), 1)[2]
    wide, narrow = prover.cells(np.full((2, 1), 50.0), np.array([[51.0], [50.1]])).thickness
    assert wide < 0.02 and narrow < wide / 80


def test_completed_square_holds_the_original_and_bounds_far_boxes():
    def build(x, y):
        return -(x * x) + ops.apply("sin", x) + 1.998 * x * y - (y * y - 3 * y)

    inputs, node, _ = prover_of(build, 2)
    prover = prover_of(lambda x, y: as_squares(build(x, y), [x, y]), 2)[2]
    low, high, points = random_boxes(np.random.default_rng(7), 3000, 2, wild=False)
    assert_holds(prover, low, high, points, Program(inputs, [node])(*points.T)[0])
    assert prover.cells(np.full((1, 2), 1e10), np.full((1, 2), 1e20)).upper < -1e16


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: special.logsumexp(ROWS @ x),
        lambda x: special.logsumexp(-((ROWS - x) ** 2), axis=1).sum(),
        lambda x: special.softmax(x * x)[0],
        lambda x: np.logaddexp(0, x[0] * x[1]),
        lambda x: np.log1p(-special.expit(x[0])) + np.log(special.expit(x[1])),
        lambda x: np.log(np.where(GROUPS > 1, special.expit(ROWS @ x), 1 - special.expit(ROWS @ x))).sum(),
        lambda x: np.log(1 - 1 / (1 + np.exp(x[0]))) + np.log1p(-special.ndtr(x[1])),
    ],
)
@pytest.mark.parametrize("wild", [False, True])
def test_restated_kernel_holds_the_original(kernel, wild):
    target = FlatKernel(Model(kernel, x=Real(2)).snapshot())
    low, high, points = random_boxes(np.random.default_rng(9), 3000, 2, wild=wild)
    values = target.kernel.evaluate({"x": points})
    assert_holds(Prover(Region(target), [restated(target)]), low, high, points, values)


@pytest.mark.parametrize("wild", [False, True])
def test_ratio_of_gammas_holds_the_original_and_bounds_far_cells(wild):
    def build(a):
        return 3 * (ops.gammaln((a + 1) / 2) - ops.gammaln(a / 2)) + ops.gammaln(a - 7) - ops.gammaln(a + 300)

    inputs, node, _ = prover_of(build, 1)
    prover = prover_of(lambda a: as_gamma_ratios(build(a)), 1)[2]
    low, high, points = (
        each * (1 if wild else 1e4) for each in random_boxes(np.random.default_rng(8), 5000, 1, wild=wild)
    )
    assert_holds(prover, low, high, points, Program(inputs, [node])(*points.T)[0])
    far = prover.enclose(np.full((1, 1), 1e8), np.full((1, 1), 1.01e8), tilted=True)[0]
    true_fall = (307 - 1.5) * np.log(1.01)
    assert far.radius < 0.05 and true_fall < far.most - far.least < true_fall + 0.1
