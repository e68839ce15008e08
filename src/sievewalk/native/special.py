"""The gamma and error functions and their relatives, as graph operations on one number.

Identities are those of the NIST Digital Library of Mathematical Functions, chapters 5 and 7.
"""

import math
from collections.abc import Sequence

import numpy as np

from sievewalk.graph import Node, ops
from sievewalk.graph.passes.partials import LOG_ROOT_TAU
from sievewalk.graph.random import polynomial
from sievewalk.native import coefficients
from sievewalk.native.elementary import at_most, decay, log, log1p, paired_polynomial, unless, with_sign_of

_ROOT_HALF = math.sqrt(0.5)
_LARGE = 8.0  # where the asymptotic series take over


def _ratio_or_inverse(x: Node, above: Sequence[float], below: Sequence[float]) -> Node:
    """The rational function for a small x and 1 / x for a large one, by a single division."""
    small = x < _LARGE
    return ops.where(small, polynomial(x, above), 1.0) / ops.where(small, polynomial(x, below), x)


def _gamma_parts(x: Node) -> tuple[Node, Node]:
    """log(gamma(x)) for x >= 0, and what Stirling's formula leaves of it if x is large."""
    ratio = _ratio_or_inverse(x, coefficients.LOG_FACTORIAL, coefficients.LOG_FACTORIAL_BELOW)
    remainder = ratio * polynomial(ratio * ratio, coefficients.STIRLING)
    large = ops.fma(x - 0.5, log(x) - 1.0, remainder + (LOG_ROOT_TAU - 0.5))
    small = ops.where(ops.equal(x, 2.0), 0.0, ops.fma(x * (x - 1.0), ratio, -log(x)))
    return ops.where(x < _LARGE, small, large), remainder


def gammaln(x: Node) -> Node:
    return unless(x < 0, _gamma_parts(x)[0], "gammaln", x)


def psi(x: Node) -> Node:
    ratio, inverse = _ratio_or_inverse(x, coefficients.HARMONIC, coefficients.HARMONIC_BELOW), 1 / x
    large = log(x) - ratio * ops.fma(ratio, polynomial(ratio * ratio, coefficients.PSI), 0.5)
    small = ops.fma(x, ratio, -np.euler_gamma) - inverse
    return unless(x < 0, ops.where(x < _LARGE, small, large), "psi", x)


def betaln(a: Node, b: Node) -> Node:
    """The large terms of Stirling's formula are cancelled on paper, not in floating point."""
    low, high, total = ops.where(a < b, a, b), ops.where(a < b, b, a), a + b
    (of_low, low_rest), (of_high, high_rest), (of_total, total_rest) = map(_gamma_parts, (low, high, total))
    shared = (high_rest - total_rest) - (high - 0.5) * log1p(low / high)
    one_large = of_low - low * (log(total) - 1.0)
    both_large = (low - 0.5) * log(low / total) - 0.5 * log(total) + (low_rest + LOG_ROOT_TAU)
    large = shared + ops.where(low < _LARGE, one_large, both_large)
    usual = ops.where(high < _LARGE, of_low + (of_high - of_total), large)
    return unless(~((low > 0) & (total < np.inf)), usual, "betaln", a, b)


def _scaled_tail(x: Node) -> Node:
    """erfcx(x) from 0 to 1e10, and the same as at 1e10 beyond."""
    x = at_most(x, 1e10)
    return polynomial(x, coefficients.ERFCX) / polynomial(x, coefficients.ERFCX_BELOW)


def _bell(x: Node, factor: float) -> Node:
    """exp(-factor x^2). The square comes as an exact part and the rest, as exp magnifies its error."""
    x = at_most(abs(x), 40.0)
    leading = ops.bits_float(ops.float_bits(x) & (-1 << 27))
    return decay(factor * leading * leading, factor * (leading - x) * (leading + x))


def erfc(x: Node) -> Node:
    tail = _scaled_tail(abs(x)) * _bell(x, 1.0)
    return ops.where(x < 0, 2.0 - tail, tail)


def erf(x: Node) -> Node:
    central = x * paired_polynomial(x * x, coefficients.ERF)
    return ops.where(abs(x) < 1, central, with_sign_of(x, 1.0 - _scaled_tail(abs(x)) * _bell(x, 1.0)))


def erfcx(x: Node) -> Node:
    scaled = _scaled_tail(abs(x))
    return ops.where((x < 0) | (x > 1e10), _erfcx_beyond(x, scaled), scaled)


def _erfcx_beyond(x: Node, scaled: Node) -> Node:
    """For x < 0, or so large that erfcx is 1 / (x sqrt(pi))."""
    quotient = ops.where(x < 0, 2.0, 1 / math.sqrt(math.pi)) / ops.where(x < 0, _bell(x, 1.0), x)
    return quotient - ops.where(x < 0, scaled, 0.0)


def _mills(x: Node) -> Node:
    """The normal tail beyond |x|, over exp(-x^2 / 2)."""
    return 0.5 * _scaled_tail(abs(x) * _ROOT_HALF)


def ndtr(x: Node) -> Node:
    tail = _mills(x) * _bell(x, 0.5)
    return ops.where(x < 0, tail, 1.0 - tail)


def log_ndtr(x: Node) -> Node:
    """One logarithm serves both signs: on the left, the square dwarfs what `- 1` rounds away."""
    logarithm = log1p(ops.where(x < 0, _mills(x) - 1.0, -_mills(x) * _bell(x, 0.5)))
    return ops.where(x < 0, ops.fma(-0.5 * x, x, logarithm), logarithm)


def ndtri(p: Node) -> Node:
    """In the variable of Giles (2011), "Approximating the erfinv function", for p from 2e-6 to 1 - 2e-6."""
    w = -log(4.0 * p * (1.0 - p))
    usual = (p - 0.5) * (polynomial(w, coefficients.NDTRI) / polynomial(w, coefficients.NDTRI_BELOW))
    return unless(w > 12, usual, "ndtri", p)
