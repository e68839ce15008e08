"""Exact draws beside SciPy's NumericalInversePolynomial: `python benchmarks/exact_draws.py`.

Times are wall times. Set-up and the regression are timed once, and all else is the best of several runs.
"""

import functools
import math
import os
import time
import timeit
import tracemalloc
from types import SimpleNamespace

import numpy as np
from scipy import stats
from scipy.stats.sampling import NumericalInversePolynomial

import sievewalk as sw
from sievewalk import RejectionSampler

DRAWS = 10_000_000
# Each has its log-kernel, the ends of its support, and a point of high density for SciPy to start from.
TARGETS = {
    "normal": (lambda x: -x * x / 2, -np.inf, np.inf, 0.0),
    "triangular": (lambda x: np.log(np.where(x < 0.25, 8 * x, 8 * (1 - x) / 3)), 0.0, 1.0, 0.25),
    "gamma": (lambda x: 1.5 * np.log(x) - x, 0.0, np.inf, 1.5),
    "bimodal": (lambda x: np.logaddexp(-((x + 2) ** 2) / 2, -((x - 2) ** 2) / 2), -np.inf, np.inf, 2.0),
}


def best(action, repeats=5, calls=1):
    return min(timeit.repeat(action, repeat=repeats, number=calls)) / calls


def compare(name, log_kernel, low, high, centre):
    support, generator = sw.Interval(low, high), np.random.default_rng(1)
    start = time.perf_counter()
    sampler = RejectionSampler(log_kernel, support)
    set_up = time.perf_counter() - start
    with np.errstate(all="ignore"):
        density = SimpleNamespace(pdf=lambda x: math.exp(log_kernel(x)))
        peer = NumericalInversePolynomial(density, center=centre, domain=(low, high), random_state=1)
    theirs = best(lambda: peer.rvs(DRAWS), repeats=3)
    one = best(lambda: sampler.rvs(DRAWS, rng=1, threads=1), repeats=20)
    every = best(lambda: sampler.rvs(DRAWS, rng=1), repeats=20)
    small = best(lambda: sampler.rvs(100, rng=generator), calls=2000)
    tracemalloc.start()
    sampler.rvs(DRAWS, rng=1)
    extra = tracemalloc.get_traced_memory()[1] - 8 * DRAWS
    tracemalloc.stop()
    print(
        f"{name:11}{theirs / DRAWS * 1e9:9.1f}{one / DRAWS * 1e9:13.1f}{theirs / one:7.1f}{one / every:9.2f}"
        f"{set_up * 1e3:11.0f}{small * 1e6:14.0f}{extra / 1e6:10.1f}"
    )


def others():
    print("\nOther ways of drawing, on one thread")
    cases = {
        "Poisson(40) on Integer": RejectionSampler(stats.poisson(40).logpmf, sw.Integer(0, np.inf)),
        "normal from a Cauchy": RejectionSampler(lambda x: -x * x / 2, proposal=stats.cauchy()),
        "normal in 2 dimensions": RejectionSampler(lambda x: -x @ x / 2, sw.Real(2)),
    }
    for name, sampler in cases.items():
        seconds = best(functools.partial(sampler.rvs, DRAWS // 10, rng=1, threads=1))
        print(f"{name:24}{seconds / (DRAWS // 10) * 1e9:6.0f} ns")


def regression():
    generator = np.random.default_rng(1)
    x = generator.normal(12, 4, 1000)
    y = -2 + 4 * x + generator.normal(size=1000)

    def log_posterior(alpha, beta, sigma):
        squares = np.sum((y - alpha - beta * x) ** 2)
        return -len(y) * np.log(sigma) - squares / (2 * sigma**2) - (alpha**2 + beta**2) / 50

    model = sw.Model(log_posterior, alpha=sw.Real(), beta=sw.Real(), sigma=sw.Interval(0, 3))
    start = time.perf_counter()
    low, high = sw.sample_exact(model, 20_000, rng=1).log_evidence
    seconds = time.perf_counter() - start
    print(
        f"\nA regression's 20,000 exact draws, and its log evidence within {high - low:.2f}: {seconds:.2f} s"
    )


if __name__ == "__main__":
    print(f"{DRAWS:,} draws; 'threads' is the gain from {os.cpu_count()} cores")
    print("target      SciPy ns Sievewalk ns  ratio  threads  set-up ms  100 draws us  extra MB")
    for name, target in TARGETS.items():
        compare(name, *target)
    others()
    regression()
