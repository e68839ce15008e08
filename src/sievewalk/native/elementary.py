"""Elementary functions as graph operations on one number.

Range reduction follows Cody and Waite (1980), "Software Manual for the Elementary Functions". Only
instructions that SSE2 has are used, and nothing relies on `fma` rounding once.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sievewalk.graph import Node, loops, ops
from sievewalk.graph.random import polynomial
from sievewalk.native import coefficients

# Adding this rounds to a whole number, which is then found in the sum's low bits.
_ROUNDER = 1.5 * 2.0**52
# log 2 in two parts. The first has 32 bits, so its multiples are exact.
_LOG_TWO_HIGH, _LOG_TWO_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Likewise pi, in three parts of 30 bits and the rest.
_PI_PARTS = (3.1415926553308964, -1.7411031384001463e-09, -7.006868793909636e-19, -2.2702237215044403e-28)
_BIAS = 1023
_WHOLE = 2.0**52 + 2048  # a signed 12-bit integer, xored into its low bits, is added to it
UNDERFLOW, OVERFLOW = -746.0, 710.0
_SMALLEST_NORMAL = 2.0**-1022
_HEADROOM = 54  # binades by which a subnormal number is lifted


def bits_of(number: float) -> int:
    return int(np.float64(number).view(np.int64))


def at_least(x: Node, low: float) -> Node:
    """One instruction, where `maximum` takes several. NaN stays NaN."""
    return ops.where(x < low, low, x)


def at_most(x: Node, high: float) -> Node:
    return ops.where(x > high, high, x)


def paired_polynomial(x: Node, terms: Sequence[float]) -> Node:
    """Even and odd terms apart, which halves the chain of operations that wait for each other."""
    return ops.fma(polynomial(x * x, terms[1::2]), x, polynomial(x * x, terms[::2]))


def unless(rare: Node, usual: Node, op: str, first: Node, *others: Node) -> Node:
    """The usual result, except in a rare range that is left to the scalar library."""
    # The argument enters as the state that is replaced, or the call would be moved out of the branch.
    state = ops.where(rare, first, usual)
    return loops.when(rare, lambda x: ops.apply(op, x, *others, detail="lanewise"), state)


def less_logs_of_two(x: Node, k: Node) -> Node:
    return ops.fma(k, -_LOG_TWO_LOW, ops.fma(k, -_LOG_TWO_HIGH, x))


def _reduced(x: Node, bias: int, tail: Node | float = 0.0) -> tuple[Node, Node]:
    """The r of x + tail = k log 2 + r, and an integer whose low bits are k + bias."""
    shifted = ops.fma(x, 1 / math.log(2), _ROUNDER + bias)
    k = shifted - (_ROUNDER + bias)
    return less_logs_of_two(x, k) + tail, ops.float_bits(shifted)


def exp(x: Node) -> Node:
    r, exponent = _reduced(at_most(at_least(x, UNDERFLOW), OVERFLOW), 2 * _BIAS)
    # 2^k comes in two halves, so that the last product overflows or underflows as it should.
    half = exponent >> 1
    first, second = ops.bits_float(half << 52), ops.bits_float((exponent - half) << 52)
    return ops.fma(ops.fma(r * r, paired_polynomial(r, coefficients.EXP), r), first, first) * second


def decay(x: Node, tail: Node | float = 0.0) -> Node:
    """exp(tail - |x|) for a tail below 1e-4. It cannot overflow, and so is cheaper than `exp`."""
    r, exponent = _reduced(at_least(-abs(x), UNDERFLOW), _BIAS + _HEADROOM, tail)
    unit = 2.0**-_HEADROOM
    remainder = paired_polynomial(r, [unit * each for each in coefficients.EXP])
    return ops.fma(ops.fma(remainder, r, unit), r, unit) * ops.bits_float(exponent << 52)


def expm1(x: Node) -> Node:
    r, exponent = _reduced(at_most(at_least(x, -40.0), OVERFLOW), _BIAS - 1)
    half = ops.bits_float(exponent << 52)
    halved = ops.fma(ops.fma(r * r, paired_polynomial(r, coefficients.EXPM1), r), half, half - 0.5)
    return ops.where(abs(x) < 2.0**-54, x, halved + halved)


def _binade(x: Node, lift: Node | float = 0.0) -> tuple[Node, Node]:
    """For the k that puts x / 2^k between sqrt(1/2) and sqrt(2): k - lift, and k in exponent bits."""
    distance = ops.float_bits(x) - bits_of(math.sqrt(0.5))
    biased = ops.bits_float((distance >> 52) ^ bits_of(_WHOLE))
    return biased - (_WHOLE + lift), distance & (-1 << 52)


def log_near_one(f: Node, terms: Sequence[float] = coefficients.LOG) -> Node:
    """log(1 + f) = 2 atanh(s), for s = f / (2 + f). The leading term f carries no rounding error."""
    s = f / (f + 2.0)
    return ops.fma(s, ops.fma(s * s, paired_polynomial(s * s, terms), -f), f)


def _with_limits(x: Node, usual: Node) -> Node:
    """The usual value, or else the logarithm of zero, infinity, a negative number or NaN."""
    return ops.where(x > 0, ops.where(x < np.inf, usual, x), ops.where(ops.equal(x, 0.0), -np.inf, np.nan))


def log(x: Node) -> Node:
    subnormal = x < _SMALLEST_NORMAL
    lifted = ops.where(subnormal, x * 2.0**_HEADROOM, x)
    k, exponent = _binade(lifted, ops.where(subnormal, float(_HEADROOM), 0.0))
    f = ops.bits_float(ops.float_bits(lifted) - exponent) - 1.0
    return ops.fma(_with_limits(x, k), math.log(2), log_near_one(f))


def log1p(x: Node) -> Node:
    k, exponent = _binade(x + 1.0)
    # (1 + x) / 2^k - 1, without the rounding of 1 + x. 2^(1 - k) has valid bits for every k.
    f = ops.bits_float(ops.float_bits(x) - exponent) + ops.fma(ops.bits_float(bits_of(2) - exponent), 0.5, -1)
    regular = ops.fma(k, math.log(2), log_near_one(f))
    return _with_limits(x + 1.0, regular)


def logaddexp(a: Node, b: Node, decay: Callable[[Node], Node] = decay) -> Node:
    """`decay(b - a)` is also what the derivatives' `expit` needs, so it is computed once."""
    rise = log_near_one(decay(b - a), coefficients.LOG_TO_TWO)
    return ops.where(a < b, b, a) + ops.where(ops.equal(a, b), math.log(2), rise)  # even if both are infinite


def expit(x: Node, decay: Callable[[Node], Node] = decay) -> Node:
    return ops.where(x < 0, decay(x), 1.0) / (decay(x) + 1.0)


def with_sign_of(x: Node, size: Node) -> Node:
    return ops.bits_float(ops.float_bits(size) | (ops.float_bits(x) & bits_of(-0.0)))


def tanh(x: Node) -> Node:
    drop = expm1(-2 * abs(x))
    return with_sign_of(x, abs(drop / (drop + 2.0)))


def power(base: Node, exponent: Node) -> Node:
    """exp(exponent log(base)), where that magnifies the error of the logarithm little.

    Two round numbers go to the C library as well, so that 10 ** 2 is exactly 100.
    """
    product = exponent * log(base)
    both_round = ops.equal((ops.float_bits(base) | ops.float_bits(exponent)) & (2**20 - 1), 0)
    return unless(~(abs(product) <= 16) | both_round, exp(product), "power", base, exponent)


def _sine(x: Node, op: str, shift: float) -> Node:
    """sin(x + shift pi) = +-sin(r), for x + shift pi = k pi + r."""
    shifted = ops.fma(x, 1 / math.pi, shift) + _ROUNDER
    turns, r = (shifted - _ROUNDER) - shift, x
    for part in _PI_PARTS:
        r = ops.fma(turns, -part, r)
    r = ops.bits_float(ops.float_bits(r) ^ (ops.float_bits(shifted) << 63))
    return unless(abs(x) > 1e6, ops.fma(r * r * r, paired_polynomial(r * r, coefficients.SINE), r), op, x)


def sin(x: Node) -> Node:
    return _sine(x, "sin", 0.0)


def cos(x: Node) -> Node:
    return _sine(x, "cos", 0.5)


def tan(x: Node) -> Node:
    return sin(x) / cos(x)


def arctan2(y: Node, x: Node) -> Node:
    """Reflected into the first octant, and from its upper half turned back by pi / 4."""
    is_steep = abs(x) < abs(y)
    rise, run = ops.where(is_steep, abs(x), abs(y)), ops.where(is_steep, abs(y), abs(x))
    is_turned = rise > math.tan(math.pi / 8) * run
    t = ops.where(is_turned, rise - run, rise) / ops.where(is_turned, rise + run, run)
    angle = ops.fma(t * t * t, paired_polynomial(t * t, coefficients.ARCTAN), t)
    angle = ops.where(is_turned, angle + math.pi / 4, angle)
    angle = ops.where(is_steep, math.pi / 2 - angle, angle)
    angle = with_sign_of(y, ops.where(x < 0, math.pi - angle, angle))
    return unless(~((run > 1e-300) & (run < 1e300)), angle, "arctan2", y, x)


def arctan(x: Node) -> Node:
    return arctan2(x, ops.cast(1, float))


def arcsin(x: Node) -> Node:
    return arctan2(x, ops.sqrt((1 - x) * (1 + x)))


def arccos(x: Node) -> Node:
    return arctan2(ops.sqrt((1 - x) * (1 + x)), x)


def hypot(x: Node, y: Node) -> Node:
    squares = ops.fma(x, x, y * y)
    return unless(~((squares > 1e-290) & (squares < np.inf)), ops.sqrt(squares), "hypot", x, y)


def sinh(x: Node) -> Node:
    rise = expm1(abs(x))
    return unless(abs(x) > 700, with_sign_of(x, 0.5 * (rise + rise / (rise + 1))), "sinh", x)


def cosh(x: Node) -> Node:
    """In the same terms as `sinh`, since each is the other's derivative."""
    rise = expm1(abs(x))
    return unless(abs(x) > 700, ops.fma(0.5 * rise, rise / (rise + 1), 1.0), "cosh", x)
