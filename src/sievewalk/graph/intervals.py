"""Interval arithmetic (Moore 1966, "Interval Analysis") for the ops that IEEE 754 rounds correctly.

Bounds are rounded outwards, so they hold both the exact value and the one that doubles give. As in
doubles, an overflow is exactly infinite and an underflow exactly zero. Every array has the node's shape,
then an axis of length one (which `Form.slopes` fills), then an axis over the boxes.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sievewalk.graph import Array

EPSILON = 2.0**-52
NEVER: Any = np.False_


class Form(NamedTuple):
    """The value is within `radius` of `centre + slopes @ position`, for a position in [-1, 1]^d."""

    centre: Array
    slopes: Array
    radius: Array
    reach: Array  # the furthest that the value can be from the centre


class Bounds(NamedTuple):
    """Holds every value but NaN. With no other value, `low` is +inf and `high` is -inf."""

    low: Array
    high: Array
    nan: Array = NEVER  # whether NaN is possible
    whole: bool = False  # whether every finite value is a whole number
    form: Form | None = None

    @property
    def is_known(self) -> bool:
        return self.low is self.high

    @property
    def middle(self) -> Array:
        return self.low if self.is_known else self.low / 2 + self.high / 2

    def distance_from(self, point: Array) -> Array:
        furthest: Array = np.maximum(self.high - point, point - self.low)
        return furthest

    def holds(self, number: float) -> Array:
        return (self.low <= number) & (number <= self.high)


def known(value: Any) -> Bounds:
    numbers = np.asarray(value, float)[..., None, None]
    missing = np.isnan(numbers)
    if missing.any():
        return Bounds(np.where(missing, np.inf, numbers), np.where(missing, -np.inf, numbers), missing)
    return Bounds(numbers, numbers, whole=bool((numbers == np.floor(numbers)).all()))


def unbounded(*ignored: Bounds) -> Bounds:
    return Bounds(np.full((1, 1), -np.inf), np.full((1, 1), np.inf), np.ones((1, 1), bool))


def outward(low: Array, high: Array, nan: Array = NEVER, error: float = EPSILON) -> Bounds:
    """Widened by a relative error. Products keep zeros and infinities as they are."""
    less, more = 1 - error, 1 + error
    return Bounds(np.minimum(low * less, low * more), np.maximum(high * less, high * more), nan)


def select(condition: Array, chosen: Bounds, otherwise: Bounds) -> Bounds:
    """One or the other, box by box."""
    low, high, nan = (np.where(condition, *pair) for pair in zip(chosen[:3], otherwise[:3], strict=True))
    return Bounds(low, high, nan)


def hull(first: Bounds, second: Bounds) -> Bounds:
    low, high = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
    return Bounds(low, high, first.nan | second.nan)


def settled_sum(low: Array, high: Array, opposed: Callable[[], Array]) -> Bounds:
    """The bounds of a sum, given the sums of its terms' bounds and a test for inf - inf among them."""
    if np.isfinite(high - low).all():
        return Bounds(low, high)
    # A NaN among the upper bounds means that some term is -inf throughout, and so the sum is too.
    return Bounds(np.fmin(low, np.inf), np.fmax(high, -np.inf), opposed())


def add(a: Bounds, b: Bounds) -> Bounds:
    def opposed() -> Array:
        found: Array = np.isnan(a.low + b.high) | np.isnan(a.high + b.low)
        return found

    return outward(*settled_sum(a.low + b.low, a.high + b.high, opposed)[:3])


def negative(x: Bounds) -> Bounds:
    low = -x.high
    return Bounds(low, low if x.is_known else -x.low)


def absolute(x: Bounds) -> Bounds:
    return Bounds(np.abs(np.maximum(np.maximum(x.low, -x.high), 0.0)), np.maximum(abs(x.low), abs(x.high)))


def ends(x: Bounds) -> tuple[Array, ...]:
    return (x.low,) if x.is_known else (x.low, x.high)


def _is_infinite(x: Bounds) -> Array:
    found: Array = (x.low == -np.inf) | (x.high == np.inf)
    return found


def _extremes(operation: np.ufunc, a: Bounds, b: Bounds, undefined: Callable[[], Array]) -> Bounds:
    """The least and greatest of a product or quotient at the corners, of which some may be NaN."""
    corners = [operation(left, right) for left in ends(a) for right in ends(b)]
    if np.isfinite(reduce(np.add, corners)).all():
        return Bounds(reduce(np.minimum, corners), reduce(np.maximum, corners))
    low, high = reduce(np.fmin, corners), reduce(np.fmax, corners)
    # With NaN at every corner, what lies between them is zero, if anything does.
    rest = np.where((a.low == a.high) & (b.low == b.high), np.inf, 0.0)
    return Bounds(np.where(np.isnan(low), rest, low), np.where(np.isnan(high), -rest, high), undefined())


def multiply(a: Bounds, b: Bounds) -> Bounds:
    if a is b:
        size = absolute(a)
        return Bounds(size.low * size.low * (1 - EPSILON), size.high * size.high * (1 + EPSILON))

    def undefined() -> Array:
        return (a.holds(0) & _is_infinite(b)) | (b.holds(0) & _is_infinite(a))

    return outward(*_extremes(np.multiply, a, b, undefined)[:3])


def divide(a: Bounds, b: Bounds) -> Bounds:
    """A zero at one end of the divisor is taken to have the sign that it has there."""

    def undefined() -> Array:
        return (a.holds(0) & b.holds(0)) | (_is_infinite(a) & _is_infinite(b))

    exact = _extremes(np.divide, a, b, undefined)
    crosses = np.signbit(b.low) != np.signbit(b.high)
    if crosses.any():
        exact = select(crosses, unbounded()._replace(nan=undefined()), exact)
    wide = outward(*exact[:3])
    if not (a.whole and b.whole):
        return wide
    # A whole quotient of whole numbers is exact, and must stay so for `n // 2` to have one value.
    low, high = (np.where(end % 1 == 0, end, moved) for end, moved in zip(exact[:2], wide[:2], strict=True))
    return select(absolute(a).high < 2.0**52, Bounds(low, high, exact.nan), wide)


def truth(surely: Array, possibly: Array) -> Bounds:
    return Bounds(surely.astype(float), possibly.astype(float))


def _comparison(test: np.ufunc) -> Callable[[Bounds, Bounds], Bounds]:
    def compare(a: Bounds, b: Bounds) -> Bounds:
        possibly = test(a.low, b.high) & (a.low <= a.high) & (b.low <= b.high)
        return truth(test(a.high, b.low) & ~(a.nan | b.nan), possibly)

    return compare


def equal(a: Bounds, b: Bounds) -> Bounds:
    if a is b:
        return truth(~a.nan, a.low <= a.high)
    possibly = np.maximum(a.low, b.low) <= np.minimum(a.high, b.high)
    return truth(possibly & (a.low == a.high) & (b.low == b.high) & ~(a.nan | b.nan), possibly)


def where(condition: Bounds, chosen: Bounds, otherwise: Bounds) -> Bounds:
    undecided = select(condition.high > 0, hull(chosen, otherwise), otherwise)
    return select(condition.low > 0, chosen, undecided)


def increasing(function: Callable[..., Array]) -> Callable[..., Bounds]:
    """For an exact function that never falls as any argument rises."""
    return lambda *args: Bounds(function(*(x.low for x in args)), function(*(x.high for x in args)))


def to_int(x: Bounds) -> Bounds:
    cut = increasing(lambda end: np.trunc(np.clip(end, -(2.0**62), 2.0**62)))(x)
    result = select(x.nan, hull(select(x.low > x.high, known(0), cut), known(0)), cut)
    return Bounds(result.low, result.high)


def _sign_bit(x: Bounds) -> Bounds:
    """Of a double's bits, as an integer, only the sign is followed."""
    low, high = np.where((x.low > 0) & ~x.nan, 1.0, -(2.0**63)), np.where((x.high < 0) & ~x.nan, -1, 2.0**63)
    return Bounds(low, high)


def _on_bits(function: Callable[[Array, Array], Array]) -> Callable[[Bounds, Bounds], Bounds]:
    """An op on integers' bits is known only where both integers are."""

    def rule(a: Bounds, b: Bounds) -> Bounds:
        value = function(a.low.astype(int), b.low.astype(int)).astype(float)
        size = np.maximum(np.maximum(abs(a.low), abs(b.low)), abs(value))
        single = (a.low == a.high) & (b.low == b.high) & (size < 2.0**53)
        return Bounds(np.where(single, value, -(2.0**63)), np.where(single, value, 2.0**63))

    return rule


def _exclusive_or(a: Bounds, b: Bounds) -> Bounds:
    open_question = (a.low != a.high) | (b.low != b.high)
    return truth((a.low != b.low) & ~open_question, (a.low != b.low) | open_question)


def fmod(x: Bounds, divisor: Bounds) -> Bounds:
    size = absolute(divisor)
    start, end = np.fmod(x.low, size.low), np.fmod(x.high, size.low)
    same_sign = (x.low >= 0) | (x.high <= 0)
    one_tooth = (size.low == size.high) & same_sign & (x.high - x.low < size.low) & (start <= end)
    loose = Bounds(np.clip(x.low, -size.high, 0), np.clip(x.high, 0, size.high))
    return select(one_tooth, Bounds(start, end), loose)._replace(nan=_is_infinite(x) | (size.low == 0))


# Each rule reports only the NaN that it makes. Those of its arguments are added for it, except here.
ABSORB_NAN = frozenset(
    {"where", "less", "less_equal", "equal", "to_int", "float_bits", "power", "hypot", "bits_float", "meet"}
    | {"beta", "betaln", "kv"}
)
# Whole arguments give a whole result.
KEEP_WHOLE = frozenset(
    {"add", "subtract", "multiply", "fma", "negative", "absolute", "minimum", "maximum", "where", "fmod"}
    | {"to_float"}
)
ROUND_TO_WHOLE = frozenset({"floor", "ceil", "rint", "trunc"})
LOGIC: dict[str, Callable[..., Bounds]] = {
    "bitwise_and": increasing(np.minimum),
    "bitwise_or": increasing(np.maximum),
    "bitwise_xor": _exclusive_or,
}
ARITHMETIC: dict[str, Callable[..., Bounds]] = {
    "add": add,
    "subtract": lambda a, b: add(a, negative(b)),
    "multiply": multiply,
    "divide": divide,
    "negative": negative,
    "absolute": absolute,
    "fmod": fmod,
    "meet": lambda a, b: Bounds(np.maximum(a.low, b.low), np.minimum(a.high, b.high), b.nan),  # a restates b
    "blur": lambda x, error: outward(x.low, x.high, error=error.high.item()),  # any value that near to x
    "less": _comparison(np.less),
    "less_equal": _comparison(np.less_equal),
    "equal": equal,
    "where": where,
    "to_int": to_int,
    "to_float": lambda x: Bounds(x.low + 0.0, x.high + 0.0),  # integers have no minus zero
    "float_bits": _sign_bit,
    "right_shift": _on_bits(lambda bits, count: (bits.view(np.uint64) >> count.view(np.uint64)).view(int)),
    **{op: _on_bits(getattr(np, op)) for op in (*LOGIC, "left_shift")},
    **{op: increasing(getattr(np, op)) for op in ("minimum", "maximum", *ROUND_TO_WHOLE)},
}
