"""Exact draws beside SciPy's NumericalInversePolynomial, both in the project's environment."""

import math
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from rows import Row
from scipy.stats.sampling import NumericalInversePolynomial
from timing import Run, excerpt

import sievewalk as sw

DRAWS = 10_000_000


def measure(set_up: Callable[[], Callable[[int], np.ndarray]], seconds: float) -> Run:
    """The best of the calls made in this many seconds. Set-up is reported apart."""
    start = time.perf_counter()
    draw = set_up()
    set_up_seconds, times = time.perf_counter() - start, []
    while sum(times) < seconds:
        times.append(timeit.timeit(lambda: draw(DRAWS), number=1))
    return excerpt([draw(DRAWS)[None]], min(times), set_up_seconds=set_up_seconds)


def run_sievewalk(row: Row, seconds: float, scratch: Path) -> Run:
    problem = row.build(np)
    support = sw.Interval(*problem.supports["x"][2:])

    def set_up():
        sampler = sw.RejectionSampler(problem.kernel, support)
        return lambda size: sampler.rvs(size, rng=1, threads=1)

    return measure(set_up, seconds)


def run_scipy(row: Row, seconds: float, scratch: Path) -> Run:
    problem = row.build(np)
    density = SimpleNamespace(pdf=lambda x: math.exp(problem.kernel(x)))
    options = {"center": problem.data["centre"], "domain": problem.supports["x"][2:], "random_state": 1}
    return measure(lambda: NumericalInversePolynomial(density, **options).rvs, seconds)
