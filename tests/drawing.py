"""Draws from compiled variates, and tests of fit."""

import numpy as np
from scipy import stats

from sievewalk.graph import variable
from sievewalk.graph.random import Stream, initial_words
from sievewalk.native.program import Program

# For each test of fit. There are under 500 of them, so sound code fails one for under 1 seed in 2,000.
FALSE_ALARM = 1e-6
_WORDS = [variable((), int) for _ in range(4)]


def run(draw, chains=64):
    """`draw(stream)` for several chains, one row a chain."""
    program = Program(_WORDS, [draw(Stream(_WORDS))])
    return program(*initial_words(np.random.SeedSequence(1).spawn(chains)).T)[0]


def assert_uniform(levels):
    levels = np.ravel(levels)
    assert stats.kstest(levels, "uniform").pvalue > FALSE_ALARM
    # Equal bins see a local fault that the largest gap between distribution functions does not.
    assert stats.chisquare(np.histogram(levels, 100, (0, 1))[0]).pvalue > FALSE_ALARM


def assert_follows(drawn, frozen):
    drawn = np.ravel(drawn)
    assert np.isfinite(drawn).all()
    if hasattr(frozen, "pmf"):  # spread each count evenly over its step
        counts, places = np.unique(drawn, return_inverse=True)
        with np.errstate(divide="ignore"):
            assert (frozen.pmf(counts) > 0).all()
            below, above = frozen.cdf(counts - 1)[places], frozen.cdf(counts)[places]
        assert_uniform(np.random.default_rng(0).uniform(below, above))
    else:
        assert_uniform(frozen.cdf(drawn))
