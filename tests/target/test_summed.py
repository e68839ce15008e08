"""Sums over integers, and the draws that undo them, against brute-force enumeration."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import sievewalk as sw
from sievewalk.graph import arrays, variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.random import Stream
from sievewalk.inference.summing import summed_targets
from sievewalk.native.program import Program
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.target import Target, smooth_part


def labels(rng):
    y = rng.normal(size=(5, 2))

    def kernel(x, z):
        return stats.norm.logpdf(y, x[z, None], np.exp(x[::-1][z, None])).sum() + np.sum(x[z] / 3)

    return kernel, sw.Integer(0, 2, 5)


def visits_in_long_form(rng):
    site, y = rng.integers(5, size=14), rng.integers(2, size=14) * (rng.random(14) < 0.4)

    def kernel(x, z):
        p = special.expit(x)
        return stats.bernoulli.logpmf(y, z[site] * p[0]).sum() + stats.bernoulli.logpmf(z, p[1]).sum()

    return kernel, sw.Integer(0, 1, 6)


def one_crowded_site(rng):
    site, y = np.r_[np.zeros(40, int), 1:6], rng.normal(size=45)
    return lambda x, z: np.sum(y * x[z[site]]) / 9, sw.Integer(0, 1, 6)


def counts_with_their_own_ranges(rng):
    seen = rng.integers(3, size=(3, 2))

    def kernel(x, z):
        rate, p = np.exp(x[0]), special.expit(x[1])
        return stats.poisson.logpmf(z, rate).sum() + stats.binom.logpmf(seen, z[:, None], p).sum()

    return kernel, sw.Integer([0, 1, 0], rng.integers(3, 7, 3))


def totals(rng):
    def kernel(x, z):
        w, k = special.expit(x[0]), z.sum()
        return k * np.log(w) + (20 - k) * np.log1p(-w) + np.sum(z == 1) * x[1]

    return kernel, sw.Integer(-1, 1, (2, 2))


def undefined_values(rng):
    shift = rng.uniform(size=4)
    return lambda x, z: np.sum(np.log(np.sqrt(z - 1 + shift * np.tanh(x[0]))) * x[1] ** 2), sw.Integer(
        0, 2, 4
    )


def change_point(rng):
    y = rng.normal(size=12)
    return lambda x, z: -np.sum((y - np.where(np.arange(12) < z, x[0], x[1])) ** 2), sw.Integer(1, 11)


def guarded_pair(rng):
    def kernel(x, z):
        return -np.inf if z[0] >= z[1] else x[0] * z[0] - x[1] * z[0] * z[1] / 5

    return kernel, sw.Integer([0, 1], [4, 6])


def covariances(rng):
    y = rng.normal(size=(3, 2))

    def kernel(x, z):
        both = np.exp(x)[:, None, None] * np.eye(2) + 0.5
        return sum(stats.multivariate_normal.logpdf(y[i], cov=both[z[i]]) for i in range(3))

    return kernel, sw.Integer(0, 1, 3)


def _transitions(x, allowed):
    weights = np.exp(np.outer(x, [1, 0, -1])) * allowed
    return weights / weights.sum(axis=1, keepdims=True)


def chain(rng):
    y, allowed = rng.normal(size=5), np.triu(rng.uniform(size=(3, 3)))

    def kernel(x, z):
        return np.log(_transitions(x, allowed)[z[:-1], z[1:]]).sum() - np.sum((y - x[z]) ** 2)

    return kernel, sw.Integer(0, 2, 5)


def chain_in_a_loop(rng):
    y, allowed, order = rng.normal(size=5), rng.uniform(size=(3, 3)), rng.permutation(5)

    def kernel(x, z):
        total, chances = x[z[order[0]]], _transitions(x, allowed)
        for old, new in itertools.pairwise(order):
            total += np.log(chances[z[old], z[new]]) - (y[new] - x[z[new]] - z[old]) ** 2 / 4
        return total

    return kernel, sw.Integer(0, 2, 5)


def chains_of_unequal_length(rng):
    before, y = np.array([0, 0, 1, 2, 3, 5, 5, 7]), rng.normal(size=8)
    return lambda x, z: np.sum(x[z] * z[before] + y * z), sw.Integer(0, [1, 2, 1, 1, 1, 1, 2, 1])


STYLES = [
    labels, visits_in_long_form, one_crowded_site, counts_with_their_own_ranges, totals, undefined_values,
    change_point, guarded_pair, covariances, chain, chain_in_a_loop, chains_of_unequal_length,
]  # fmt: skip


def summed(kernel, **supports):
    return next(summed_targets(Target(sw.Model(kernel, **supports).snapshot()), []), None)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("style", STYLES)
def test_density_gradient_and_draws_match_enumeration(style, seed, monkeypatch):
    """The test of the draws has a false-alarm rate of 1e-6."""
    monkeypatch.setattr("sievewalk.inference.summing.indicators", lambda target: np.zeros(0, int))
    rng = np.random.default_rng(seed)
    kernel, support = style(rng)
    target, x = summed(kernel, x=sw.Real(3), z=support), rng.normal(size=3)
    ranges = map(
        np.arange, support.low.ravel().astype(int), support.high.ravel().astype(int) + 1, strict=True
    )
    every = np.reshape(list(itertools.product(*ranges)), (-1, *support.shape))

    def log_weights(x):
        return np.fmax(target.kernel.evaluate({"x": np.tile(x, (len(every), 1)), "z": every}), -np.inf)

    free, words = target.free["x"], variable((4,), int)
    drawn, log_chance = target.draw(Stream(list(words)))
    (slope,), by_entry = gradient(smooth_part(target.factors), [free]), target.factors[-1]
    outputs = [target.density, slope, arrays.total(by_entry.entries) - by_entry.total, drawn["z"], log_chance]
    count = 20_000
    density, slope, gap, z, log_chance = Program([free, words], outputs)(
        np.tile(x, (count, 1)), rng.integers(-(2**63), 2**63, (count, 4))
    )
    total = special.logsumexp(log_weights(x))
    assert density[0] == pytest.approx(total)
    assert gap[0] == pytest.approx(0, abs=1e-9)
    sides = [[special.logsumexp(log_weights(x + h * e)) for h in (-1e-6, 1e-6)] for e in np.eye(3)]
    assert slope[0] == pytest.approx(np.diff(sides).ravel() / 2e-6, abs=1e-5)

    digits = (z - support.low).astype(int).reshape(count, -1).T
    which = np.ravel_multi_index(digits, (support.high - support.low + 1).astype(int).ravel())
    assert log_chance == pytest.approx(log_weights(x)[which] - total)
    seen, chances = np.bincount(which, minlength=len(every)), np.exp(log_weights(x) - total)
    tails = np.minimum(stats.binom.cdf(seen, count, chances), stats.binom.sf(seen - 1, count, chances))
    assert tails.min() > 1e-6 / 2 / len(every)


def test_each_unit_keeps_its_own_entry():
    unit, y = np.random.default_rng(0).permutation(np.arange(90) % 40), np.arange(90) % 7 == 0

    def kernel(effect, sd, z):
        chance = (z * special.expit(effect))[unit]
        return stats.bernoulli.logpmf(y, chance).sum() + stats.norm.logpdf(effect, 0, sd).sum() - sd

    target = summed(kernel, effect=sw.Real(40), sd=sw.Positive(), z=sw.Integer(0, 1, 40))
    (level,) = Hierarchy(target, np.arange(target.size)).levels
    assert level.blocks[0].shape == (40, 1)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, z: x * (np.sum(z[1:] * z[:-1]) + np.sum(z[:, 1:] * z[:, :-1])) - x**2,
        lambda x, z: -((x - z.sum()) ** 2),
    ],
)
def test_integers_that_are_all_tied_are_not_summed(kernel):
    assert summed(kernel, x=sw.Real(), z=sw.Integer(0, 1, (8, 8))) is None
