"""Small models, and ways to watch and compare their runs."""

import zlib

import numpy as np

import sievewalk as sw

WALK = {"steps": [sw.RandomWalk()], "warmup": 200, "draws": 400, "rng": 1}


def regression(seed=1, size=50):
    x, noise = np.random.default_rng(seed).normal(size=(2, size))
    y = 1 + 2 * x + noise

    def log_kernel(beta, sigma):
        return -size * np.log(sigma) - np.sum((y - beta[0] - beta[1] * x) ** 2) / (2 * sigma**2)

    return sw.Model(log_kernel, beta=sw.Real(2, labels=["intercept", "slope"]), sigma=sw.Interval(0, 3))


def median(size=30, seed=1):
    """No sufficient statistic, so the graph holds all the data."""
    y = np.random.default_rng(seed).normal(size=size)
    return sw.Model(lambda mu: -np.sum(abs(y - mu)), mu=sw.Real())


def opaque(value):
    """The same number, by a route that cannot be traced."""
    zlib.crc32(np.asarray(value).tobytes())
    return value


def untraceable(centre=0.0, on_call=lambda: None):
    def log_kernel(x):
        opaque(x)
        on_call()
        return -((x - centre) ** 2) / 2

    model = sw.Model(log_kernel, x=sw.Real())
    assert not model.compiled
    return model


def assert_same(fit, expected):
    assert list(fit) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(fit[name], expected[name])


def assert_begins(fit, whole):
    """The draws of `fit` are the first of those of `whole`."""
    assert 0 < fit.shape[1] < whole.shape[1]
    for name in whole:
        np.testing.assert_array_equal(fit[name], whole[name][:, : fit.shape[1]])
