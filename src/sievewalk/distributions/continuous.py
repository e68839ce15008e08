"""Continuous families, under their names in scipy.stats.

Formulas: Johnson, Kotz and Balakrishnan (1994-95), "Continuous Univariate Distributions".
"""

import math
from collections.abc import Callable

import numpy as np

from sievewalk.distributions import variates
from sievewalk.distributions.terms import (
    betaln,
    finite_df,
    guard,
    log,
    log_difference,
    positive,
    power,
    reciprocal,
    weighted,
    xlog1py,
    xlogy,
)
from sievewalk.distributions.univariate import Family
from sievewalk.graph import Node, Shape, ops
from sievewalk.graph.ops import apply, exp, expm1, gammaln, log1p, log_ndtr, sqrt, square, where
from sievewalk.graph.passes.partials import LOG_ROOT_TAU
from sievewalk.graph.random import Stream

_LOG_TWO, _LOG_PI = math.log(2), math.log(math.pi)


def _half_line(*shapes: Node) -> tuple[float, float]:
    return 0.0, np.inf


def _unit_interval(*shapes: Node) -> tuple[float, float]:
    return 0.0, 1.0


def _normal(z: Node) -> Node:
    return -0.5 * (z * z) - LOG_ROOT_TAU


def _student(z: Node, df: Node) -> Node:
    df = finite_df(df)
    return -(df + 1) / 2 * log1p(z * z * (1 / df)) - (betaln(df / 2, 0.5) + 0.5 * ops.log(df))


def _beta_prime_tail(z: Node, a: Node, b: Node) -> Node:
    """The distribution function, from whichever of z / (1 + z) and its complement keeps its digits."""
    return where(z > 1, apply("betaincc", b, a, 1 / (1 + z)), apply("betainc", a, b, z / (1 + z)))


def _beta_prime_draw(stream: Stream, a: Node, b: Node, shape: Shape) -> Node:
    return exp(variates.log_gamma(stream, a, shape) - variates.log_gamma(stream, b, shape))


def _normal_mass(low: Node, high: Node) -> Node:
    return variates.truncated_normal_log_mass(0.0, 1.0, low, high)


def _bent(function: Callable[[Node], Node], z: Node, c: Node) -> Node:
    """function(c z) / c, and its limit z at c = 0 with the right slope in c."""
    bend = 0.5 if function is expm1 else -0.5
    return where(ops.equal(c, 0.0), where(ops.isfinite(z), z + bend * c * z * z, z), function(c * z) / c)


def _extreme(z: Node, c: Node) -> Node:
    reduced = _bent(log1p, z, -c)
    return where(ops.equal(reduced, -np.inf), -np.inf, weighted(c - 1, reduced) - exp(-reduced))


def _inverse_gaussian_draw(stream: Stream, mu: Node, shape: Shape) -> Node:
    """Michael, Schucany and Haas (1976), "Generating random variates using transformations with multiple
    roots"."""
    half = mu * square(stream.normal(shape)) / 2
    ratio = 1 + half + sqrt(half * (half + 2))
    return where(stream.uniform(shape) * (1 + ratio) < ratio, mu / ratio, mu * ratio)


def _inverse_gaussian_tails(z: Node, mu: Node, sign: int) -> tuple[Node, Node]:
    return log_ndtr(sign * (z / mu - 1) / sqrt(z)), 2 / mu + log_ndtr(-(z / mu + 1) / sqrt(z))


def _asymmetric_log_cdf(z: Node, kappa: Node) -> Node:
    square = kappa * kappa
    return where(z < 0, z / kappa - log1p(1 / square), log1p(-exp(-z * kappa) / (1 + square)))


def _asymmetric_quantile(q: Node, kappa: Node) -> Node:
    below = q * (1 + 1 / (kappa * kappa))
    return where(below < 1, kappa * ops.log(below), -(log1p(-q) + log1p(kappa * kappa)) / kappa)


def _skew_normal_draw(stream: Stream, a: Node, shape: Shape) -> Node:
    return (a * abs(stream.normal(shape)) + stream.normal(shape)) / sqrt(1 + a * a)


def _signed(stream: Stream, size: Node) -> Node:
    return where(stream.uniform(size.shape) < 0.5, -size, size)


def _logit(q: Node) -> Node:
    return ops.log(q / (1 - q))


def _cotangent(q: Node) -> Node:
    """Of pi q, accurate near both ends."""
    angle = math.pi * where(q > 0.5, q - 1, q)
    return apply("cos", angle) / apply("sin", angle)


FAMILIES: dict[str, Family] = {
    "norm": Family(
        _normal,
        cdf=ops.ndtr,
        log_cdf=log_ndtr,
        quantile=ops.ndtri,
        draw=Stream.normal,
        symmetric=True,
    ),
    "t": Family(
        _student,
        cdf=lambda z, df: apply("stdtr", df, z),
        draw=variates.student_t,
        symmetric=True,
    ),
    "cauchy": Family(
        lambda z: -log1p(z * z) - _LOG_PI,
        cdf=lambda z: apply("arctan2", 1.0, -z) / math.pi,
        quantile=lambda q: -_cotangent(q),
        symmetric=True,
    ),
    "logistic": Family(
        lambda z: -abs(z) - 2 * ops.logaddexp(0.0, -abs(z)),
        cdf=ops.expit,
        log_cdf=ops.log_expit,
        quantile=_logit,
        symmetric=True,
    ),
    "laplace": Family(
        lambda z: -abs(z) - _LOG_TWO,
        log_cdf=lambda z: where(z < 0, z - _LOG_TWO, log1p(-0.5 * exp(-z))),
        quantile=lambda q: where(q < 0.5, 1.0, -1.0) * ops.log(2 * where(q < 0.5, q, 1 - q)),
        symmetric=True,
    ),
    "laplace_asymmetric": Family(
        lambda z, kappa: -z * where(z < 0, -1 / kappa, kappa) - ops.log(kappa + 1 / kappa),
        log_cdf=_asymmetric_log_cdf,
        log_sf=lambda z, kappa: _asymmetric_log_cdf(-z, 1 / kappa),
        quantile=_asymmetric_quantile,
    ),
    "gennorm": Family(
        lambda z, b: ops.log(b / 2) - gammaln(1 / b) - abs(z) ** b,
        cdf=lambda z, b: (
            where(z > 0, 1.0, 0.0) + where(z > 0, -0.5, 0.5) * apply("gammaincc", 1 / b, abs(z) ** b)
        ),
        draw=lambda stream, b, shape: _signed(stream, exp(variates.log_gamma(stream, 1 / b, shape) / b)),
        symmetric=True,
    ),
    "skewnorm": Family(
        lambda z, a: _normal(z) + log_ndtr(a * z) + _LOG_TWO, valid=ops.isfinite, draw=_skew_normal_draw
    ),
    "exponnorm": Family(
        lambda z, k: (0.5 / k - z) / k + log_ndtr(z - 1 / k) - ops.log(k),
        draw=lambda stream, k, shape: stream.normal(shape) + k * stream.exponential(shape),
    ),
    "gumbel_r": Family(
        lambda z: -z - exp(-z), log_cdf=lambda z: -exp(-z), quantile=lambda q: -ops.log(-ops.log(q))
    ),
    "gumbel_l": Family(
        lambda z: z - exp(z), log_sf=lambda z: -exp(z), quantile=lambda q: ops.log(-log1p(-q))
    ),
    "genextreme": Family(
        _extreme,
        lambda c: (where(c < 0, 1 / c, -np.inf), where(c > 0, 1 / c, np.inf)),
        ops.isfinite,
        log_cdf=lambda z, c: -exp(-_bent(log1p, z, -c)),
        quantile=lambda q, c: _bent(expm1, -ops.log(-ops.log(q)), -c),
    ),
    "vonmises": Family(
        lambda z, kappa: -2 * kappa * square(apply("sin", z / 2)) - ops.log(math.tau * apply("i0e", kappa)),
        valid=lambda kappa: kappa >= 0,
        draw=variates.von_mises,
        circular=True,
    ),
    "truncnorm": Family(
        lambda z, a, b: _normal(z) - _normal_mass(a, b),
        lambda a, b: (a, b),
        lambda a, b: a < b,
        log_cdf=lambda z, a, b: _normal_mass(a, z) - _normal_mass(a, b),
        log_sf=lambda z, a, b: _normal_mass(z, b) - _normal_mass(a, b),
        draw=lambda stream, a, b, shape: variates.truncated_normal(stream, 0.0, 1.0, a, b, shape),
    ),
    "halfnorm": Family(
        lambda z: _normal(z) + _LOG_TWO,
        _half_line,
        cdf=lambda z: apply("erf", z * math.sqrt(0.5)),
        log_sf=lambda z: log_ndtr(-z) + _LOG_TWO,
        draw=lambda stream, shape: abs(stream.normal(shape)),
    ),
    "foldnorm": Family(
        lambda z, c: ops.logaddexp(_normal(z - c), _normal(z + c)),
        _half_line,
        lambda c: c >= 0,
        log_cdf=lambda z, c: _normal_mass(-z - c, z - c),
        sf=lambda z, c: ops.ndtr(c - z) + ops.ndtr(-c - z),
        draw=lambda stream, c, shape: abs(stream.normal(shape) + c),
    ),
    "halfcauchy": Family(
        lambda z: (_LOG_TWO - _LOG_PI) - log1p(z * z),
        _half_line,
        cdf=lambda z: apply("arctan", z) * (2 / math.pi),
        sf=lambda z: apply("arctan2", 1.0, z) * (2 / math.pi),
        quantile=lambda q: 1 / _cotangent(q / 2),
    ),
    "lognorm": Family(
        lambda z, s: _normal(log(z) / s) - log(z) - log(s),
        _half_line,
        log_cdf=lambda z, s: log_ndtr(log(z) / s),
        log_sf=lambda z, s: log_ndtr(-log(z) / s),
        quantile=lambda q, s: exp(s * ops.ndtri(q)),
        draw=lambda stream, s, shape: exp(s * stream.normal(shape)),
        open_ends=True,
    ),
    "expon": Family(lambda z: -z, _half_line, log_sf=lambda z: -z, quantile=lambda q: -log1p(-q)),
    "gamma": Family(
        lambda z, a: xlogy(a - 1, z) - z - gammaln(a),
        _half_line,
        cdf=lambda z, a: apply("gammainc", a, z),
        sf=lambda z, a: apply("gammaincc", a, z),
        draw=variates.gamma,
    ),
    "invgamma": Family(
        lambda z, a: -(a + 1) * log(z) - reciprocal(z) - gammaln(a),
        _half_line,
        cdf=lambda z, a: apply("gammaincc", a, 1 / z),
        sf=lambda z, a: apply("gammainc", a, 1 / z),
        draw=lambda stream, a, shape: 1 / variates.gamma(stream, a, shape),
        open_ends=True,
    ),
    "levy": Family(
        lambda z: -1.5 * log(z) - 0.5 * reciprocal(z) - LOG_ROOT_TAU,
        _half_line,
        log_cdf=lambda z: log_ndtr(-1 / sqrt(z)) + _LOG_TWO,
        sf=lambda z: apply("erf", sqrt(0.5 / z)),
        quantile=lambda q: 1 / square(ops.ndtri(q / 2)),
        open_ends=True,
    ),
    "chi2": Family(
        lambda z, df: xlogy(df / 2 - 1, z) - z / 2 - (gammaln(df / 2) + df / 2 * _LOG_TWO),
        _half_line,
        cdf=lambda z, df: apply("gammainc", df / 2, z / 2),
        sf=lambda z, df: apply("gammaincc", df / 2, z / 2),
        draw=variates.chi_square,
    ),
    "chi": Family(
        lambda z, df: xlogy(df - 1, z) - 0.5 * (z * z) - (gammaln(df / 2) + (df / 2 - 1) * _LOG_TWO),
        _half_line,
        cdf=lambda z, df: apply("gammainc", df / 2, z * z / 2),
        sf=lambda z, df: apply("gammaincc", df / 2, z * z / 2),
        draw=lambda stream, df, shape: sqrt(variates.chi_square(stream, df, shape)),
    ),
    "rayleigh": Family(
        lambda z: log(z) - 0.5 * (z * z),
        _half_line,
        log_sf=lambda z: -0.5 * (z * z),
        quantile=lambda q: sqrt(-2 * log1p(-q)),
        open_ends=True,
    ),
    "weibull_min": Family(
        lambda z, c: log(c) + xlogy(c - 1, z) - power(z, c),
        _half_line,
        log_sf=lambda z, c: -power(z, c),
        quantile=lambda q, c: power(-log1p(-q), 1 / c),
    ),
    "invweibull": Family(
        lambda z, c: log(c) - (c + 1) * log(z) - power(z, -c),
        _half_line,
        log_cdf=lambda z, c: -power(z, -c),
        quantile=lambda q, c: power(-ops.log(q), -1 / c),
        open_ends=True,
    ),
    "invgauss": Family(
        lambda z, mu: -1.5 * log(z) - square(z / mu - 1) / (2 * z) - LOG_ROOT_TAU,
        _half_line,
        log_cdf=lambda z, mu: ops.logaddexp(*_inverse_gaussian_tails(z, mu, 1)),
        log_sf=lambda z, mu: log_difference(*_inverse_gaussian_tails(z, mu, -1)),
        draw=_inverse_gaussian_draw,
        open_ends=True,
    ),
    "fisk": Family(
        lambda z, c: log(c) + xlogy(c - 1, z) - 2 * ops.logaddexp(0.0, c * log(z)),
        _half_line,
        log_cdf=lambda z, c: ops.log_expit(c * log(z)),
        log_sf=lambda z, c: ops.log_expit(-c * log(z)),
        quantile=lambda q, c: exp(_logit(q) / c),
    ),
    "betaprime": Family(
        lambda z, a, b: xlogy(a - 1, z) - (a + b) * log1p(z) - betaln(a, b),
        _half_line,
        cdf=_beta_prime_tail,
        sf=lambda z, a, b: _beta_prime_tail(1 / z, b, a),
        draw=_beta_prime_draw,
        open_ends=True,
    ),
    "f": Family(
        lambda z, m, n: (
            xlogy(m / 2 - 1, z)
            - (m + n) / 2 * log1p(z * (m / n))
            + (m / 2 * ops.log(m / n) - betaln(m / 2, n / 2))
        ),
        _half_line,
        cdf=lambda z, m, n: _beta_prime_tail(z * m / n, m / 2, n / 2),
        sf=lambda z, m, n: _beta_prime_tail(n / (z * m), n / 2, m / 2),
        draw=lambda stream, m, n, shape: _beta_prime_draw(stream, m / 2, n / 2, shape) * (n / m),
    ),
    "pareto": Family(
        lambda z, b: log(b) - (b + 1) * log(z),
        lambda b: (1.0, np.inf),
        log_sf=lambda z, b: -b * ops.log(z),
        quantile=lambda q, b: exp(-log1p(-q) / b),
    ),
    "lomax": Family(
        lambda z, c: log(c) - (c + 1) * log1p(z),
        _half_line,
        log_sf=lambda z, c: -c * log1p(z),
        quantile=lambda q, c: expm1(-log1p(-q) / c),
    ),
    "genpareto": Family(
        lambda z, c: weighted(-1 - c, _bent(log1p, z, c)),
        lambda c: (0.0, where(c < 0, -1 / c, np.inf)),
        ops.isfinite,
        log_sf=lambda z, c: -_bent(log1p, z, c),
        quantile=lambda q, c: _bent(expm1, -log1p(-q), c),
    ),
    "uniform": Family(lambda z: ops.cast(0, float), _unit_interval, cdf=lambda z: z, quantile=lambda q: q),
    "beta": Family(
        lambda z, a, b: xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b),
        _unit_interval,
        cdf=lambda z, a, b: apply("betainc", a, b, z),
        sf=lambda z, a, b: apply("betaincc", a, b, z),
        draw=variates.beta,
    ),
    "powerlaw": Family(
        lambda z, a: log(a) + guard((z > 0) | (a >= 1), xlogy(a - 1, z), -np.inf),
        _unit_interval,
        log_cdf=lambda z, a: a * ops.log(z),
        quantile=lambda q, a: power(q, 1 / a),
    ),
    "triang": Family(
        lambda z, c: ops.log(2 * where((z < c) | (c >= 1), z / c, (1 - z) / (1 - c))),
        _unit_interval,
        lambda c: (c >= 0) & (c <= 1),
        cdf=lambda z, c: where(z < c, z * z / c, (z * (2 - z) - c) / (1 - c)),
        quantile=lambda q, c: where(q < c, sqrt(c * q), 1 - sqrt((1 - c) * (1 - q))),
    ),
    "truncexpon": Family(
        lambda z, b: -z - ops.log(-expm1(-b)),
        lambda b: (0.0, b),
        cdf=lambda z, b: expm1(-z) / expm1(-b),
        sf=lambda z, b: exp(-z) * expm1(z - b) / expm1(-b),
        quantile=lambda q, b: -log1p(q * expm1(-b)),
    ),
    "loguniform": Family(
        lambda z, a, b: -log(z) - ops.log(ops.log(b) - ops.log(a)),
        lambda a, b: (a, b),
        lambda a, b: positive(a, b - a),
        cdf=lambda z, a, b: (ops.log(z) - ops.log(a)) / (ops.log(b) - ops.log(a)),
        quantile=lambda q, a, b: exp(ops.log(a) + q * (ops.log(b) - ops.log(a))),
    ),
}
FAMILIES["reciprocal"] = FAMILIES["loguniform"]
FAMILIES["erlang"] = FAMILIES["gamma"]
