"""Bounds on library functions, from where each rises and falls, with slack for its routine's error."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from sievewalk.graph import Array
from sievewalk.graph.intervals import (
    EPSILON,
    NEVER,
    Bounds,
    absolute,
    add,
    divide,
    ends,
    hull,
    known,
    outward,
    select,
    unbounded,
)
from sievewalk.graph.values import elementwise_function

# Relative errors that routines are assumed to keep to: several times the worst that the tests find.
ELEMENTARY, SPECIAL, INCOMPLETE = 16 * EPSILON, 2.0**-40, 2.0**-33
_LEAST, _LEAST_NORMAL = 5e-324, 2.0**-1022
_SUBNORMAL_SLACK = 4 * _LEAST
_CREST = 1 + ELEMENTARY
_GAMMA_VALLEY = 1.4616321449683623

Range = tuple[float, float]
_ANY, _UNIT, _SIGNED_UNIT = (-np.inf, np.inf), (0.0, 1.0), (-1.0, 1.0)
_FROM_ZERO, _FROM_ONE, _POSITIVE = (0.0, np.inf), (1.0, np.inf), (_LEAST, np.inf)


@dataclass(frozen=True)
class Monotone:
    """A function that moves one way along each argument, so that its extremes are at a box's corners."""

    op: str
    domains: tuple[Range, ...] = (_ANY,)
    image: Range = _ANY
    error: float = ELEMENTARY
    scale: Callable[..., Any] | None = None  # of terms that cancel inside the routine
    goes_on: bool = False  # whether it has values beyond its domains, of which nothing is known here
    extreme: Callable[..., Array] | None = None  # its value where SciPy's underflows or overflows too soon
    formula: Callable[..., Array] | None = None  # for an op that is no ufunc
    least_shape: float = 0.0  # the first argument below which SciPy's routine is no longer monotone
    fails_at_extremes: bool = (
        False  # whether it may be NaN near the least or largest double, or underflow early
    )

    def at(self, *args: Array) -> tuple[Array, Array]:
        """The routine's value, and its error beyond the relative one."""
        value = (self.formula or elementwise_function(self.op))(*args)
        if self.extreme is not None and (lost := (value == 0) | (value == np.inf)).any():
            value = np.where(lost, self.extreme(*args), value)
        slack = np.minimum(abs(value), _SUBNORMAL_SLACK)
        if self.scale is not None:
            slack = slack + self.error * self.scale(*args)
        return value, np.where(np.isfinite(value), slack, 0.0)

    def __call__(self, *args: Bounds) -> Bounds:
        strays, outside, inside = NEVER, NEVER, []
        for x, (least, most) in zip(args, self.domains, strict=True):
            beyond = NEVER if (least, most) == _ANY else (x.low < least) | (x.high > most)
            if beyond.any():
                strays, outside = strays | beyond, outside | (x.high < least) | (x.low > most)
                x = Bounds(np.clip(x.low, least, most), np.clip(x.high, least, most))
            inside.append(ends(x))
        corners = [self.at(*corner) for corner in itertools.product(*inside)]
        low = reduce(np.minimum, [value - slack for value, slack in corners])
        high = reduce(np.maximum, [value + slack for value, slack in corners])
        if self.least_shape:
            tiny = (inside[0][0] < self.least_shape) & (inside[0][-1] > 0)
            low, high = np.where(tiny, np.nan, low), np.where(tiny, np.nan, high)
        unknown = np.isnan(low) | (strays if self.goes_on else NEVER)
        for x in args if self.fails_at_extremes else ():
            tiny = (x.low < 1e-300) & (x.high > 0)
            unknown = unknown | tiny | (x.high > 1e300)
            low, high = np.where(tiny & (low < 1e-300), 0.0, low), high + 1e-300 * tiny
        low, high = outward(low, high, error=self.error)[:2]
        result = Bounds(np.fmax(low, self.image[0]), np.fmin(high, self.image[1]), strays | unknown)
        if self.goes_on:
            return select(strays, unbounded(), result)
        return select(outside, known(np.nan), result) if outside.any() else result


def _one(*args: Array) -> float:
    return 1.0


def _normal_tail(x: Array, factor: float = 1.0) -> Array:
    found: Array = np.exp(elementwise_function("log_ndtr")(x) + math.log(factor))
    return found


def _small_gammaln(x: Array) -> Array:
    return np.where((x == 1) | (x == 2), 0.0, np.where(abs(x) < 1e-300, -np.log(abs(x)), np.inf))


def _small_betaln(a: Array, b: Array) -> Array:
    small = np.minimum(a, b) < 1e-300
    return np.where(small, np.logaddexp(-np.log(a), -np.log(b)), elementwise_function("betaln")(a, b))


def _log_rising(x: Array, step: Array) -> Array:
    """gammaln(x + step) - gammaln(x)."""
    found: Array = elementwise_function("gammaln")(step) - elementwise_function("betaln")(x, step)
    return found


def _log_gammas_in_rising(x: Array, step: Array) -> Array:
    """It stands for the user's own difference, and so takes on the rounding of that."""
    size: Array = 2 * (x + step + 100) * (np.log1p(x + step) + 1) + 100 / step + abs(np.log(x))
    return size


def _log_gammas_in_betaln(a: Array, b: Array) -> Array:
    """SciPy subtracts log-gammas, until one argument is a million times the other."""
    largest = np.minimum(a + b, 2e6 * np.maximum(np.minimum(a, b), 1.0))
    size: Array = largest * np.log1p(largest) + 1 + abs(np.log(np.minimum(a, b)))
    return size


MONOTONE = {
    each.op: each
    for each in [
        *(Monotone(op) for op in ("sinh", "arcsinh", "cbrt", "arctan")),
        *(Monotone(op, image=_FROM_ZERO) for op in ("exp", "exp2")),
        *(Monotone(op, (_FROM_ZERO,)) for op in ("log", "log2", "log10")),
        *(Monotone(op, (_SIGNED_UNIT,)) for op in ("arcsin", "arccos", "arctanh")),
        Monotone("sqrt", (_FROM_ZERO,), _FROM_ZERO, EPSILON),
        Monotone("expm1", image=(-1.0, np.inf)),
        Monotone("log1p", ((-1.0, np.inf),)),
        Monotone("arccosh", (_FROM_ONE,)),
        Monotone("expit", image=_UNIT, extreme=np.exp),
        Monotone("tanh", image=_SIGNED_UNIT),
        Monotone("erf", image=_SIGNED_UNIT),
        Monotone("logaddexp", (_ANY, _ANY), scale=lambda a, b: abs(np.maximum(a, b))),
        Monotone("ndtr", image=_UNIT, error=SPECIAL, extreme=_normal_tail),
        Monotone("log_ndtr", image=(-np.inf, 0.0), error=SPECIAL, extreme=lambda x: -_normal_tail(-x)),
        Monotone("erfc", image=(0.0, 2.0), error=SPECIAL, extreme=lambda x: _normal_tail(-x * 2**0.5, 2)),
        Monotone("erfcx", image=_FROM_ZERO, error=SPECIAL),
        Monotone("exprel", image=_FROM_ZERO, error=SPECIAL),
        Monotone("ndtri", (_UNIT,), error=SPECIAL),
        Monotone("erfinv", (_SIGNED_UNIT,), error=SPECIAL),
        Monotone("erfcinv", ((0.0, 2.0),), error=SPECIAL),
        *(
            Monotone(op, (_FROM_ZERO,), _FROM_ZERO, SPECIAL, fails_at_extremes=True)
            for op in ("k0", "k1", "k0e", "k1e", "exp1")
        ),
        *(
            Monotone(
                op,
                (_FROM_ZERO,) * 2,
                (0.0, 1 + INCOMPLETE),
                INCOMPLETE,
                least_shape=_LEAST_NORMAL,
                fails_at_extremes=True,
            )
            for op in ("gammainc", "gammaincc")
        ),
        *(
            Monotone(op, (_FROM_ZERO, _FROM_ZERO, _UNIT), _UNIT, INCOMPLETE, fails_at_extremes=True)
            for op in ("betainc", "betaincc")
        ),
        Monotone("stdtr", (_POSITIVE, _ANY), _UNIT, INCOMPLETE, least_shape=1e-15),
        Monotone(
            "betaln", (_FROM_ZERO,) * 2, scale=_log_gammas_in_betaln, goes_on=True, extreme=_small_betaln
        ),
        Monotone("beta", (_FROM_ZERO,) * 2, _FROM_ZERO, 2.0**-26, goes_on=True),
        Monotone(
            "log_rising",
            ((1e-300, 1e300), _FROM_ZERO),
            scale=_log_gammas_in_rising,
            goes_on=True,
            formula=_log_rising,
        ),
        Monotone("i1", error=SPECIAL),
        *(
            Monotone(
                op,
                (_FROM_ZERO,) * 2,
                _FROM_ZERO,
                INCOMPLETE,
                goes_on=True,
                least_shape=_LEAST_NORMAL,
                fails_at_extremes=True,
            )
            for op in ("iv", "kv")
        ),
        # The rest are monotone only piece by piece, and `FUNCTIONS` finds the pieces.
        *(Monotone(op) for op in ("sin", "cos", "tan")),
        Monotone("cosh", image=_FROM_ONE),
        Monotone("hypot", (_ANY, _ANY), _FROM_ZERO),
        Monotone("power", (_FROM_ZERO, _ANY), _FROM_ZERO),
        Monotone("i0", error=SPECIAL),
        Monotone("i0e", image=_UNIT, error=SPECIAL),
        Monotone(
            "gammaln",
            scale=lambda x: np.where(x > 0, 1.0, 64 + abs(x) * np.log1p(abs(x))),
            extreme=_small_gammaln,
        ),
        Monotone("gamma", (_FROM_ZERO,), _FROM_ZERO, SPECIAL, goes_on=True),
        Monotone("psi", (_FROM_ZERO,), scale=_one, goes_on=True),
    ]
}


def _meets(x: Bounds, offset: float, period: float) -> Array:
    """Whether the interval may hold offset + k * period, for some whole k."""
    first, last = (x.low - offset) / period, (x.high - offset) / period
    doubt = 4 * EPSILON * (np.maximum(abs(first), abs(last)) + 1)
    found: Array = ~(np.ceil(first - doubt) > last + doubt)
    return found


def _wave(op: str, crest: float) -> Callable[[Bounds], Bounds]:
    def rule(x: Bounds) -> Bounds:
        low, high, nan = MONOTONE[op](x)[:3]
        moves = x.low < x.high
        low = np.where(moves & _meets(x, crest + math.pi, math.tau), -_CREST, low)
        return Bounds(low, np.where(moves & _meets(x, crest, math.tau), _CREST, high), nan)

    return rule


def _tan(x: Bounds) -> Bounds:
    result = MONOTONE["tan"](x)
    return select(_meets(x, math.pi / 2, math.pi), unbounded(), result)._replace(nan=result.nan)


def _even(op: str) -> Callable[[Bounds], Bounds]:
    return lambda x: MONOTONE[op](absolute(x))


def _hypot(a: Bounds, b: Bounds) -> Bounds:
    return select(a.nan | b.nan, unbounded(), MONOTONE["hypot"](absolute(a), absolute(b)))


def _hiding_nan(op: str) -> Callable[[Bounds, Bounds], Bounds]:
    """A pole in one argument hides a NaN in the other."""

    def rule(a: Bounds, b: Bounds) -> Bounds:
        result = MONOTONE[op](a, b)
        result = result._replace(nan=result.nan | a.nan | b.nan | (a.high == np.inf) | (b.high == np.inf))
        result = select((a.low > a.high) | (b.low > b.high), known(np.nan), result)
        return select((a.nan & (b.low <= 0)) | (b.nan & (a.low <= 0)), unbounded(), result)

    return rule


def _valley(op: str, x: Bounds) -> Bounds:
    """The gamma function and its log fall to one minimum on the positive axis, and then rise."""
    bottom = np.clip(_GAMMA_VALLEY, x.low, x.high)
    return hull(MONOTONE[op](x), MONOTONE[op](Bounds(bottom, bottom)))


def _half_turns(x: Bounds) -> Bounds:
    return outward(math.pi * x.low, math.pi * x.high, error=2 * EPSILON)


def _gammaln(x: Bounds) -> Bounds:
    positive = _valley("gammaln", Bounds(np.maximum(x.low, 0.0), np.maximum(x.high, 0.0)))
    if not (x.low < 0).any() or x.whole:
        # SciPy's gammaln(-inf) is -inf, though every other negative whole number is a pole.
        return select(x.low == -np.inf, unbounded(), positive)
    # It is convex between poles, and by reflection at least log(pi / |sin(pi x)|) - gammaln(1 - x).
    left = Bounds(x.low, np.minimum(x.high, 0.0))
    sine = absolute(FUNCTIONS["sin"](_half_turns(left)))
    mirrored = _valley("gammaln", outward(1 - left.high, 1 - left.low))
    low = np.log(math.pi / sine.high) - mirrored.high - SPECIAL * (abs(mirrored.high) + 1)
    high = np.where(np.ceil(left.low) <= left.high + 1e-300, np.inf, MONOTONE["gammaln"](left).high)
    negative = Bounds(np.fmax(low, -np.inf), high)
    return select(x.low >= 0, positive, select(x.high > 0, hull(positive, negative), negative))


def _with_poles(
    positive: Callable[[Bounds], Bounds], negative: Callable[[Bounds], Bounds]
) -> Callable[[Bounds], Bounds]:
    """For a function with a pole at every whole number from zero down."""

    def rule(x: Bounds) -> Bounds:
        if (x.low > 0).all():
            return positive(x)
        between = (np.ceil(x.low) > x.high) & (x.high < -1e-300)
        return select(x.low > 0, positive(x), select(between, negative(x), unbounded()))

    return rule


def _negative_gamma(x: Bounds) -> Bounds:
    """Its sign alternates from pole to pole. SciPy's routine underflows early."""
    size = MONOTONE["exp"](_gammaln(x))
    size = outward(np.where(size.low < 1e-280, 0.0, size.low), size.high + 1e-280, error=INCOMPLETE)
    return select(np.floor(x.low) % 2 == 0, size, Bounds(-size.high, -size.low))


def _negative_psi(x: Bounds) -> Bounds:
    """By reflection, psi(1 - x) - pi cot(pi x)."""
    angle = _half_turns(x)
    sine, cosine = FUNCTIONS["sin"](angle), FUNCTIONS["cos"](angle)
    cotangent = divide(cosine, sine)
    pole = outward(-math.pi * cotangent.high, -math.pi * cotangent.low, error=ELEMENTARY)
    return add(MONOTONE["psi"](outward(1 - x.high, 1 - x.low)), pole)


def _power(base: Bounds, exponent: Bounds) -> Bounds:
    result = MONOTONE["power"](Bounds(base.low + 0.0, base.high + 0.0), exponent)  # without minus zero
    if (base.low <= 0).any():
        # A negative base has whole powers only. Minus zero and minus infinity have them all.
        size = MONOTONE["power"](absolute(Bounds(base.low, np.minimum(base.high, 0.0))), exponent)
        single, parity = exponent.low == exponent.high, abs(exponent.low) % 2
        flipped = Bounds(-size.high, -size.low)
        either = hull(size, flipped)._replace(nan=~NEVER)
        negative = select(single & (parity == 0), size, select(single & (parity == 1), flipped, either))
        has_values = (np.ceil(exponent.low) <= exponent.high) | (base.low == -np.inf)
        both = hull(result._replace(nan=NEVER), negative)
        result = select(np.signbit(base.low) & has_values, both, result)
    if (base.nan | exponent.nan).any():  # NaN ** 0 and 1 ** NaN are 1
        result = select((base.low > base.high) | (exponent.low > exponent.high), known(np.nan), result)
        gives_one = (base.nan & exponent.holds(0)) | (exponent.nan & base.holds(1))
        result = select(gives_one, hull(result, known(1)), result)
    return result._replace(nan=result.nan | base.nan | exponent.nan)


FUNCTIONS: dict[str, Callable[..., Bounds]] = {
    **MONOTONE,
    **{op: _even(op) for op in ("cosh", "i0", "i0e")},
    **{op: _hiding_nan(op) for op in ("beta", "betaln", "kv")},
    "sin": _wave("sin", math.pi / 2),
    "cos": _wave("cos", 0.0),
    "tan": _tan,
    "hypot": _hypot,
    "power": _power,
    "gammaln": _gammaln,
    "gamma": _with_poles(lambda x: _valley("gamma", x), _negative_gamma),
    "psi": _with_poles(MONOTONE["psi"], _negative_psi),
}
