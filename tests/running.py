"""Whole runs of `sample`, judged against known means."""

import warnings

import numpy as np

import sievewalk as sw

# In standard errors, from the spread of 16 independent chains. Sound draws pass that once in 1.2 million.
_MOST_ERRORS = 8


def run(model, *steps, **options):
    """For tests that judge the draws themselves, whatever the verdict."""
    with warnings.catch_warnings(action="ignore", category=sw.ConvergenceWarning):
        return sw.sample(model, steps, **{"draws": 1000, "chains": 16, "rng": 1} | options)


def assert_mean(values, expected, *, within):
    """The chains must also agree well enough to show an error of `within`."""
    means = np.mean(values, axis=1)
    assert len(means) == 16
    allowed = _MOST_ERRORS * means.std(axis=0, ddof=1) / 4
    assert np.all(abs(means.mean(axis=0) - expected) <= allowed)
    assert np.all(allowed < within)
