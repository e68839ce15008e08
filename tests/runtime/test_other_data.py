"""Machine code serves other data of the same shapes, and gives the answer for those data."""

import numpy as np
import pytest
from scipy import stats

import sievewalk as sw
from sievewalk.native import machine


def regression(rng):
    X = rng.normal(size=(100, 3))
    y = X @ rng.normal(size=3) + rng.normal(size=100)

    def kernel(beta, sigma):
        return -101 * np.log(sigma) - np.sum((y - X @ beta) ** 2) / (2 * sigma**2)

    return sw.Model(kernel, beta=sw.Real(3), sigma=sw.Positive())


def logit(rng):
    X = rng.normal(size=(200, 3))
    y = rng.logistic(size=200) < X @ rng.normal(size=3)
    return sw.Model(lambda beta: np.sum(y * (X @ beta) - np.logaddexp(0, X @ beta)), beta=sw.Real(3))


def hierarchy(rng):
    group = rng.permutation(np.arange(120) % 12)
    y = rng.normal(size=12)[group] + rng.normal(size=120)

    def kernel(mu, tau, theta, sigma):
        priors = stats.norm.logpdf(mu, 0, 5) + stats.gamma.logpdf(tau, 3) + stats.expon.logpdf(sigma)
        return (
            priors + stats.norm.logpdf(theta, mu, tau).sum() + stats.norm.logpdf(y, theta[group], sigma).sum()
        )

    return sw.Model(kernel, mu=sw.Real(), tau=sw.Positive(), theta=sw.Real(12), sigma=sw.Positive())


@pytest.mark.parametrize("build", [regression, logit, hierarchy])
def test_a_second_fit_compiles_nothing(build):
    machine.compile_program.cache_clear()
    compilations = []
    for seed in range(4):
        model = build(np.random.default_rng(seed))
        fit = sw.sample(model, rng=seed, progress=False)
        compilations.append(machine.compile_program.cache_info().misses)
    assert compilations[0] == compilations[-1] > 0

    machine.compile_program.cache_clear()
    afresh = sw.sample(model, rng=seed, progress=False)
    for name in model.supports:
        np.testing.assert_array_equal(fit[name], afresh[name])


def test_programs_that_share_code_keep_their_own_numbers():
    centres = [0.3, -7.1]
    kernels = [sw.Model(lambda x, c=c: -((x - c) ** 2), x=sw.Real()).snapshot() for c in centres]
    assert kernels[0]._program.executable is kernels[1]._program.executable
    for kernel, centre in zip(kernels, centres, strict=True):
        assert kernel.evaluate({"x": np.zeros(1)}) == pytest.approx(-(centre**2))
