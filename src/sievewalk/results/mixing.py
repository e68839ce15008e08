"""Effective sample size and R-hat, for many entries at once.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization,
folding, and localization", Bayesian Analysis 16(2). The tests hold them to ArviZ's values. ArviZ itself
is not called, because importing it takes longer than most runs.

Every `series` has the shape (entry, chain, draw), and every result has one value for each entry.
"""

from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sievewalk.results.entries import Array

# Halves of shorter chains have too few lags to show their autocorrelation.
FEWEST_DRAWS = 10
TAILS = (0.05, 0.95)
_LONGEST_CACHED = 2**17


class Mixing(NamedTuple):
    ess_bulk: Array
    ess_tail: Array
    r_hat: Array


def measure_mixing(series: Array) -> Mixing:
    """Rank-based diagnostics of finite draws. A constant entry has no effective draws and no R-hat."""
    halves = split_chains(series)
    scores, ordered = _normal_scores(halves)
    middle = ordered.shape[1] // 2
    median = (ordered[:, middle - 1] + ordered[:, middle]) / 2
    folded_scores, _ = _normal_scores(np.abs(halves - median[:, None, None]))

    bulk = effective_size(scores)
    # Chains of odd length lose their middle draw in the split, but it counts towards the quantiles.
    whole = ordered if halves.size == series.size else series.reshape(len(series), -1)
    tails = np.array(
        [effective_size(halves <= cut[:, None, None]) for cut in np.quantile(whole, TAILS, axis=1)]
    )
    # Where one value holds a whole tail, as integers often do, that quantile is known exactly.
    tails[(tails == 0) & (bulk > 0)] = ordered.shape[1]
    return Mixing(bulk, tails.min(axis=0), np.fmax(_r_hat(scores), _r_hat(folded_scores)))


def split_chains(series: Array) -> Array:
    """Treat each half of a chain as a chain, so that drift shows as disagreement."""
    half = series.shape[2] // 2
    return np.concatenate([series[:, :, :half], series[:, :, -half:]], axis=1)


def autocovariance(series: Array, lags: int) -> Array:
    """Lags 0 to `lags` - 1, about each chain's own mean, with divisor n, averaged over the chains."""
    _, chains, length = series.shape
    # Padding by `lags` keeps those lags from wrapping round. Sizes 2^k and 3 * 2^k are the quickest.
    size = 1 << (length + lags - 1).bit_length()
    if size * 3 // 4 >= length + lags:
        size = size * 3 // 4
    parts = np.fft.rfft(series - series.mean(axis=2, keepdims=True), size).view(float)
    squares = np.einsum("ecf,ecf->ef", parts, parts)
    sums: Array = np.fft.irfft(squares[:, ::2] + squares[:, 1::2], size)[:, :lags]
    sums /= chains * length
    return sums


def effective_size(series: Array) -> Array:
    """The effective size for the mean, by the initial monotone sequence of Geyer (1992). 0 if constant."""
    _, chains, length = series.shape
    pair_count = max(1, (length - 1) // 2)
    covariance = autocovariance(series, 2 * pair_count)
    within = covariance[:, :1] * length / (length - 1)
    total = covariance[:, :1] + series.mean(axis=2).var(axis=1, ddof=1, keepdims=True)
    varies = total > 0
    correlation = 1 - (within - covariance) / np.where(varies, total, 1)
    correlation[:, 0] = 1

    pairs = correlation[:, ::2] + correlation[:, 1::2]
    counted = np.logical_and.accumulate(pairs > 0, axis=1)
    counted[:, -1] = False
    time = 2 * np.sum(np.minimum.accumulate(pairs, axis=1), axis=1, where=counted) - 1
    # Half of the first pair left out steadies the estimate for antithetic chains.
    rows, stop = np.arange(len(series)), counted.sum(axis=1)
    even = correlation[rows, 2 * stop]
    time += np.where((even > 0) | (pairs[rows, stop] >= 0), even, 0)
    size = chains * length
    return np.asarray(np.where(varies[:, 0], size / np.maximum(time, 1 / np.log10(size)), 0.0))


def _r_hat(series: Array) -> Array:
    length = series.shape[2]
    between = series.mean(axis=2).var(axis=1, ddof=1)
    # Measured from its first draw, a constant chain has a variance of exactly zero.
    within = (series - series[:, :, :1]).var(axis=2, ddof=1).mean(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.sqrt(between / within + (length - 1) / length))


def _normal_scores(series: Array) -> tuple[Array, Array]:
    """Replace each draw by the normal quantile of its rank. Also returns each entry's sorted draws."""
    pooled = series.reshape(len(series), -1)
    count = pooled.shape[1]
    order = np.argsort(pooled, axis=1)
    order += np.arange(0, pooled.size, count)[:, None]
    ordered = pooled.take(order)

    # Ties share their mean rank. Doubled and counted from zero, it is an index into a table.
    is_first = np.ones(pooled.shape, dtype=bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_first[:, 1:])
    firsts = np.flatnonzero(is_first)
    ties = np.diff(firsts, append=pooled.size)
    table = _score_table(count) if count > _LONGEST_CACHED else _cached_score_table(count)
    scores = np.empty(pooled.size)
    scores[order.ravel()] = np.repeat(table[2 * (firsts % count) + ties - 1], ties)
    return scores.reshape(series.shape), ordered


def _score_table(count: int) -> Array:
    """The scores of Blom (1958) for the ranks 1, 1.5, 2, ..., count. The middle one is exactly zero."""
    levels = (np.arange(2, count + 1) / 2 - 3 / 8) / (count + 1 / 4)
    if count <= _LONGEST_CACHED:
        # Slower than SciPy's function, but far quicker than its import.
        lower = np.fromiter(map(NormalDist().inv_cdf, levels.tolist()), float)
    else:
        from scipy.special import ndtri

        lower = ndtri(levels)
    return np.concatenate([lower, [0.0], -lower[::-1]])


_cached_score_table = lru_cache(maxsize=4)(_score_table)
