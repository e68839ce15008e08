"""Kernels with no finite integral, whose right outcome is `ImproperError`."""

import numpy as np
from answers import Target
from scipy import stats

import sievewalk as sw


def unidentified_sum():
    y = np.random.default_rng(35).normal(3, 1, 20)
    return Target(lambda a, b: -np.sum((y - a - b) ** 2) / 2, {"a": sw.Real(), "b": sw.Real()}, None)


def reciprocal_scale_prior():
    y = np.random.default_rng(36).normal(0, 1.6, 10)

    def kernel(mu, tau, theta):
        return stats.norm.logpdf(theta, mu, tau).sum() - np.sum((y - theta) ** 2) / 2 - np.log(tau)

    return Target(kernel, {"mu": sw.Real(), "tau": sw.Positive(), "theta": sw.Real(10)}, None)


def separated_logit():
    x = np.random.default_rng(37).normal(size=30)

    def kernel(a, b):
        return np.sum((x > 0.3) * (a + b * x) - np.logaddexp(0, a + b * x))

    return Target(kernel, {"a": sw.Real(), "b": sw.Real()}, None)


def flat_freedom():
    y = np.random.default_rng(38).standard_t(3, 100)

    def kernel(freedom, scale):
        return stats.t.logpdf(y, freedom, 0, scale).sum() - np.log(scale)

    return Target(kernel, {"freedom": sw.Positive(), "scale": sw.Positive()}, None)


TARGETS = [unidentified_sum, reciprocal_scale_prior, separated_logit, flat_freedom]
