"""Pearson's chi-square tests of exact draws, against SciPy's distribution functions."""

import numpy as np
from scipy import stats

import sievewalk as sw

_AT_ONCE, _FEWEST_EXPECTED, _PAIR_BINS = 10_000_000, 100, 8


def _triangle(x):
    return np.log(np.where(x < 0.25, 8 * x, 8 * (1 - x) / 3))


def _two_peaks(x):
    return np.logaddexp(-((x + 3) ** 2) / 2, -((x - 3) ** 2) / 2)


def _dependent(x):
    return -(x[0] ** 2 - 1.2 * x[0] * x[1] + x[1] ** 2) / (2 * 0.64)


class _TwoPeaks(stats.rv_continuous):
    def _cdf(self, x):
        return (stats.norm.cdf(x, -3) + stats.norm.cdf(x, 3)) / 2

    def _ppf(self, levels):
        """The bins' edges need not be exact, as their chances come from the distribution function."""
        grid = np.linspace(-10, 10, 2001)
        return np.interp(levels, self._cdf(grid), grid)


# Each makes a sampler, and has the distribution of its draws, or of the sums of their entries.
TARGETS = {
    "normal": (lambda: sw.RejectionSampler(lambda x: -x * x / 2), stats.norm()),
    "Cauchy": (lambda: sw.RejectionSampler(lambda x: -np.log1p(x * x)), stats.cauchy()),
    "gamma with a pole": (
        lambda: sw.RejectionSampler(lambda x: -np.log(x) / 2 - x, sw.Positive()),
        stats.gamma(0.5),
    ),
    "two peaks": (lambda: sw.RejectionSampler(_two_peaks), _TwoPeaks()()),
    "geometric": (
        lambda: sw.RejectionSampler(lambda k: k * np.log(0.99), sw.Integer(1, 9999)),
        stats.geom(0.01),
    ),
    "triangle from a proposal": (
        lambda: sw.RejectionSampler(_triangle, sw.Interval(0, 1), proposal=stats.uniform()),
        stats.triang(0.25),
    ),
    "bivariate normal": (lambda: sw.RejectionSampler(_dependent, sw.Real(2)), stats.norm(0, np.sqrt(3.2))),
}


def _edges(distribution, size):
    """Up to 1,000 equally likely bins. The outer two are halved again and again, to test the far tails."""
    tails = 1e-3 / 2.0 ** np.arange(1, np.log2(1e-3 * size / _FEWEST_EXPECTED))
    return np.unique(distribution.ppf(np.concatenate([tails, np.arange(1, 1000) / 1000, 1 - tails])))


def _chances(distribution, edges):
    return np.diff(distribution.cdf(edges), prepend=0, append=1)


def p_values(target, size):
    """Fine bins see a local fault, and the bins of successive pairs see a broad one, or dependence."""
    make, distribution = TARGETS[target]
    sampler, rng, fine = make(), np.random.default_rng(list(target.encode())), _edges(distribution, size)
    coarse = distribution.ppf(np.arange(1, _PAIR_BINS) / _PAIR_BINS)
    singles, pairs = np.zeros(len(fine) + 1), np.zeros(_PAIR_BINS**2)
    for done in range(0, size, _AT_ONCE):
        draws = sampler.rvs(min(_AT_ONCE, size - done), rng=rng)
        draws = draws.sum(axis=1) if draws.ndim > 1 else draws
        bins = sum((draws > edge).view(np.uint8) for edge in coarse)
        pairs += np.bincount(_PAIR_BINS * bins[:-1:2] + bins[1::2], minlength=len(pairs))
        draws.sort()
        singles += np.diff(draws.searchsorted(fine, "right"), prepend=0, append=len(draws))
    chances = _chances(distribution, coarse)
    return {
        "bins": stats.chisquare(singles, size * _chances(distribution, fine)).pvalue,
        "pairs": stats.chisquare(pairs, pairs.sum() * np.outer(chances, chances).ravel()).pvalue,
    }
