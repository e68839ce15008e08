"""The vector routines against mpmath, through native code with and without fused multiply-add."""

import functools
import inspect
import itertools

import mpmath as mp
import numpy as np
import pytest

from sievewalk.graph import ops, variable
from sievewalk.graph.rewrite import rewrite
from sievewalk.graph.values import elementwise_function
from sievewalk.native.functions import ERROR_BOUNDS, VECTOR_FUNCTIONS
from sievewalk.native.program import Program

COUNT = 120
EDGES = [0.0, 5e-324, 1e-310, 1e-200, 0.5, 1.0, 2.0, 3.0, 8.0, 38.4, 709.7, 745.0, 1e300, 1.79e308, np.inf]


def between(low, high):
    return lambda rng: rng.uniform(low, high, COUNT)


def decades(low, high, signs=(1,), centre=0):
    return lambda rng: centre + rng.choice(signs, COUNT) * 10 ** rng.uniform(low, high, COUNT)


def near_multiples(step):
    return lambda rng: rng.integers(-600_000, 600_000, COUNT) * step


def log_ndtr(x):
    if x < -1e6:
        return -x * x / 2 - mp.log(-x * mp.sqrt(2 * mp.pi))
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def ndtri(p):
    start = elementwise_function("ndtri")(float(p))
    return start - (mp.ncdf(start) - p) / mp.npdf(start)  # Newton's step doubles the digits


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 1e9 else 1 / (x * mp.sqrt(mp.pi))


def betaln(a, b):
    with mp.workdps(30 + max(0, int(mp.log10(a + b)))):
        return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


BOTH = (-1, 1)
TINY, CENTRAL, POSITIVE = decades(-323, 0, BOTH), between(-3, 3), decades(-323, 308)
GAMMAS = [between(0, 3), between(0, 20), decades(-300, 300), decades(0, 6)]
CIRCLE = [TINY, CENTRAL, between(-1e6, 1e6), near_multiples(np.pi / 2), decades(0, 30, BOTH)]
# Each op's exact value, and the ranges from which each argument is drawn.
CASES = {
    "exp": (mp.exp, [TINY, CENTRAL, between(-745, 709.7), between(-746, -705)]),
    "expm1": (mp.expm1, [TINY, CENTRAL, between(-0.8, 0.8), between(-50, 709.7)]),
    "log": (mp.log, [POSITIVE, between(0, 3), decades(-16, 0, BOTH, 1), decades(-323, -305)]),
    "log1p": (mp.log1p, [POSITIVE, TINY, between(-1, 3), decades(-16, 0, centre=-1), decades(0, 20)]),
    "logaddexp": (lambda a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b))), [CENTRAL, between(-800, 800)]),
    "expit": (mp.sigmoid, [TINY, CENTRAL, between(-40, 40), between(-745, -700)]),
    "tanh": (mp.tanh, [TINY, CENTRAL, between(-0.5, 0.5), between(-25, 25)]),
    "power": (mp.power, [between(0, 4), between(0, 20), decades(-20, 1)]),
    "sin": (mp.sin, CIRCLE),
    "cos": (mp.cos, CIRCLE),
    "tan": (mp.tan, CIRCLE),
    "arctan2": (mp.atan2, [CENTRAL, decades(-8, 8, BOTH), decades(-150, 150, BOTH)]),
    "arctan": (mp.atan, [TINY, CENTRAL, between(0.3, 0.6), decades(0, 308, BOTH)]),
    "arcsin": (mp.asin, [TINY, between(-1, 1), decades(-16, 0, (-1,), 1)]),
    "arccos": (mp.acos, [TINY, between(-1, 1), decades(-16, 0, (-1,), 1), decades(-16, 0, centre=-1)]),
    "hypot": (mp.hypot, [TINY, CENTRAL, decades(0, 307)]),
    "sinh": (mp.sinh, [TINY, CENTRAL, between(-710, 710)]),
    "cosh": (mp.cosh, [TINY, CENTRAL, between(-710, 710)]),
    "gammaln": (mp.loggamma, GAMMAS),
    "psi": (mp.digamma, GAMMAS),
    "betaln": (betaln, [between(0, 12), decades(-6, 12), decades(-100, 100)]),
    "erf": (mp.erf, [TINY, CENTRAL, between(-7, 7)]),
    "erfc": (mp.erfc, [TINY, CENTRAL, between(-7, 28)]),
    "erfcx": (erfcx, [TINY, CENTRAL, between(-26.6, 30), decades(0, 12), decades(0, 308)]),
    "ndtr": (mp.ncdf, [TINY, CENTRAL, between(-39, 9)]),
    "log_ndtr": (log_ndtr, [TINY, CENTRAL, between(-39, 39), decades(0, 20, (-1,)), decades(0, 150, (-1,))]),
    "ndtri": (ndtri, [between(0, 1), decades(-7, 0), decades(-7, 0, (-1,), 1), decades(-15, -1, BOTH, 0.5)]),
}


def arity(op):
    return sum(
        each.default is each.empty for each in inspect.signature(VECTOR_FUNCTIONS[op]).parameters.values()
    )


@functools.cache
def native(op):
    inputs = [variable() for _ in range(arity(op))]
    return Program(inputs, [ops.apply(op, *inputs)])


def unfused(op, *arguments):
    inputs = [variable() for _ in arguments]
    result = VECTOR_FUNCTIONS[op](*inputs)
    (result,) = rewrite([result], lambda x: x.args[0] * x.args[1] + x.args[2] if x.op == "fma" else x)
    return Program(inputs, [result])(*arguments)[0]


def largest_share_of_bound(op, seed):
    exact, ranges = CASES[op]
    rng = np.random.default_rng(seed)
    batches = [[draw(rng) for draw in each] for each in itertools.product(ranges, repeat=arity(op))]
    arguments = np.concatenate(batches, axis=1)
    with mp.workdps(35):
        wanted = np.array([exact(*map(mp.mpf, point)) for point in arguments.T])
        allowed = ERROR_BOUNDS[op].ulps * np.spacing(abs(wanted.astype(float))) + ERROR_BOUNDS[op].absolute
        results = (native(op)(*arguments)[0], unfused(op, *arguments))
        return np.max([(abs(found - wanted) / allowed).astype(float) for found in results])


def test_every_routine_has_a_bound_and_cases():
    assert VECTOR_FUNCTIONS.keys() == ERROR_BOUNDS.keys() == CASES.keys()


@pytest.mark.parametrize("op", VECTOR_FUNCTIONS)
def test_errors_are_within_the_stated_bounds(op):
    assert largest_share_of_bound(op, seed=1) <= 1


@pytest.mark.parametrize("op", VECTOR_FUNCTIONS)
def test_zeros_subnormals_infinities_and_nan(op):
    edges = [*EDGES, *np.negative(EDGES), np.nan]
    if op == "betaln":  # SciPy's overflows at the extremes, where the test above takes mpmath's word
        edges = [each for each in edges if not (0 < each < 1e-100 or 1e100 < each < np.inf)]
    arguments = np.array(list(itertools.product(edges, repeat=arity(op)))).T
    with np.errstate(all="ignore"):
        wanted = elementwise_function(op)(*arguments)
    found = native(op)(*arguments)[0]
    if op == "gammaln":  # SciPy's is infinite at a subnormal number
        subnormal = (arguments[0] > 0) & (arguments[0] < 1e-308)
        wanted[subnormal] = -np.log(arguments[0][subnormal])
    np.testing.assert_allclose(found, wanted, rtol=1e-11, atol=1e-308)


def test_softplus_is_accurate_in_relative_terms():
    x = np.linspace(-700, 40, 500)
    np.testing.assert_allclose(native("logaddexp")(0 * x, x)[0], np.logaddexp(0, x), rtol=1e-15)


def test_round_powers_are_exact():
    base, exponent = np.array(list(itertools.product([2.0, 3.0, 10.0, 0.5, -2.0], range(13)))).T
    assert (native("power")(base, exponent)[0] == base**exponent).all()
