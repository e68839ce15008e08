"""Families on the integers, under their names in scipy.stats.

Formulas: Johnson, Kemp and Kotz (2005), "Univariate Discrete Distributions".
"""

import functools

import numpy as np

from sievewalk.distributions import counts, variates
from sievewalk.distributions.terms import (
    betaln,
    every,
    log,
    log_choose,
    nonnegative,
    positive,
    probability,
    whole,
    xlog1py,
    xlogy,
)
from sievewalk.distributions.univariate import Family
from sievewalk.graph import Node, Operand, Shape, as_node, ops
from sievewalk.graph.node import compact
from sievewalk.graph.ops import apply, gammaln, log1p, where
from sievewalk.graph.random import Stream

_Discrete = functools.partial(Family, discrete=True)
_SUMMED_TERMS = 12
_BERNOULLI_OVER_FACTORIALS = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000)


def _counts(*shapes: Node) -> tuple[float, float]:
    return 0.0, np.inf


def _is_count(n: Node) -> Node:
    return every(n >= 0, whole(n))


def _bernoulli(k: Node, p: Node) -> Node:
    if compact(p).size < compact(k).size:
        return xlogy(k, p) + xlog1py(1 - k, -p)
    return ops.log(where(ops.equal(k, 1.0), p, 1 - p))


def _binomial(k: Node, n: Node, p: Node) -> Node:
    if n.is_filled_with(1):
        return _bernoulli(k, p)
    return log_choose(n, k) + xlogy(k, p) + xlog1py(n - k, -p)


def _negative_binomial_draw(stream: Stream, n: Node, p: Node, shape: Shape) -> Node:
    return counts.poisson(stream, variates.gamma(stream, n, shape) * ((1 - p) / p))


def _log_zeta(a: Node, start: Operand) -> Node:
    """Of Hurwitz's zeta function, by the Euler-Maclaurin formula: DLMF 25.11.43. So it has derivatives."""
    total = as_node(1.0)  # in units of the first term
    for step in range(1, _SUMMED_TERMS):
        total += ops.exp(-a * log1p(as_node(step) / start))
    end = as_node(_SUMMED_TERMS) + start
    bounded = ops.minimum(a, 100 * end)  # beyond which the rest underflows
    rest, rising = end / (a - 1) + 0.5, bounded / end
    for order, weight in enumerate(_BERNOULLI_OVER_FACTORIALS):
        rest += weight * rising
        rising *= (bounded + 2 * order + 1) * (bounded + 2 * order + 2) / (end * end)
    return ops.log(total + rest * ops.exp(-a * log1p(as_node(_SUMMED_TERMS) / start))) - a * ops.log(start)


FAMILIES: dict[str, Family] = {
    "bernoulli": _Discrete(
        _bernoulli,
        lambda p: (0.0, 1.0),
        probability,
        sf=lambda k, p: where(ops.isnan(k), k, p),
        draw=lambda stream, p, shape: counts.binomial(stream, 1, p, shape),
    ),
    "binom": _Discrete(
        _binomial,
        lambda n, p: (0.0, n),
        lambda n, p: every(_is_count(n), probability(p)),
        cdf=lambda k, n, p: apply("betaincc", k + 1, n - k, p),
        sf=lambda k, n, p: apply("betainc", k + 1, n - k, p),
        draw=counts.binomial,
    ),
    "poisson": _Discrete(
        lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1),
        _counts,
        nonnegative,
        cdf=lambda k, mu: apply("gammaincc", k + 1, mu),
        sf=lambda k, mu: apply("gammainc", k + 1, mu),
        draw=counts.poisson,
    ),
    "nbinom": _Discrete(
        lambda k, n, p: gammaln(n + k) - gammaln(k + 1) - gammaln(n) + n * log(p) + xlog1py(k, -p),
        _counts,
        lambda n, p: every(positive(n, p), probability(p)),
        cdf=lambda k, n, p: apply("betainc", n, k + 1, p),
        sf=lambda k, n, p: apply("betaincc", n, k + 1, p),
        draw=_negative_binomial_draw,
    ),
    "geom": _Discrete(
        lambda k, p: xlog1py(k - 1, -p) + log(p),
        lambda p: (1.0, np.inf),
        lambda p: every(p > 0, probability(p)),
        log_sf=lambda k, p: k * log1p(-p),
        draw=lambda stream, p, shape: ops.floor(stream.exponential(shape) / -log1p(-p)) + 1,
    ),
    "zipf": _Discrete(
        lambda k, a: -a * ops.log(k) - _log_zeta(a, 1.0),
        lambda a: (1.0, np.inf),
        lambda a: a > 1,
        log_sf=lambda k, a: _log_zeta(a, k + 1) - _log_zeta(a, 1.0),
    ),
    "betabinom": _Discrete(
        lambda k, n, a, b: log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
        lambda n, a, b: (0.0, n),
        lambda n, a, b: every(_is_count(n), positive(a, b)),
        draw=lambda stream, n, a, b, shape: counts.binomial(stream, n, variates.beta(stream, a, b, shape)),
    ),
    "hypergeom": _Discrete(
        lambda k, size, good, n: log_choose(good, k) + log_choose(size - good, n - k) - log_choose(size, n),
        lambda size, good, n: (ops.maximum(n - (size - good), 0.0), ops.minimum(good, n)),
        lambda size, good, n: every(size > 0, *map(_is_count, (good, n, size - good, size - n))),
    ),
    "randint": _Discrete(
        lambda k, low, high: -ops.log(high - low),
        lambda low, high: (low, high - 1),
        lambda low, high: every(low < high, whole(low), whole(high)),
        cdf=lambda k, low, high: (k - low + 1) / (high - low),
        draw=counts.integers,
    ),
}
