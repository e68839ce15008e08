"""Sievewalk, with no steps given, and everything inside `sample` counted."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from rows import Row, Score
from timing import Run, excerpt, lengthened

import sievewalk as sw

SUPPORTS = {
    "real": sw.Real,
    "positive": sw.Positive,
    "interval": lambda shape, low, high: sw.Interval(low, high, shape),
    "simplex": lambda shape: sw.Simplex(shape[0]),
    "ordered": lambda shape: sw.Ordered(shape[0]),
    "positive_ordered": lambda shape: sw.Ordered(shape[0], low=0),
    "covariance": lambda shape: sw.Covariance(shape[0]),
}


def run_sievewalk(row: Row, seconds: float, scratch: Path) -> Run:
    def in_new_process(draws: int | None) -> Run:
        # So that no run gains from what an earlier one compiled.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(sample, row, draws, scratch / "calls").result()

    return lengthened(in_new_process, seconds) if row.score is Score.RATE else in_new_process(None)


def sample(row: Row, draws: int | None, tally: Path) -> Run:
    if row.avx2:
        from sievewalk.native import machine  # not above, since other rows count this import

        haswell = machine.Processor(machine.host().triple, "haswell", "+avx,+avx2,+fma")
        machine.host = lambda: haswell
    problem, counting = row.build(np), row.score is Score.PER_CALL
    supports = {name: SUPPORTS[kind](*rest) for name, (kind, *rest) in problem.supports.items()}
    model = sw.Model(opaque(problem.kernel, tally) if counting else problem.kernel, **supports)
    start = time.perf_counter()
    fit = sw.sample(model, draws=draws, rng=1)
    seconds = time.perf_counter() - start
    facts = {"calls": tally.stat().st_size} if counting else {}
    doubts = [fit.verdict.message] * (not fit.converged)
    if model.compiled == counting:
        doubts.append(model.explain())
    arrays = [fit[name] for name in supports]
    return excerpt(arrays, seconds, plan=list(fit.plan), doubt=" ".join(doubts), **facts)


def opaque(kernel: Callable[..., float], tally: Path) -> Callable[..., float]:
    """The kernel as foreign code. Calls are counted in a file, which sees those of other processes too."""

    def foreign(beta):
        with open(tally, "ab") as file:
            file.write(b".")
        return kernel(np.frombuffer(beta.tobytes()))

    return foreign
