"""The compiler's speed: `python benchmarks/engine.py [section ...]`. The random walk's peer needs emcee.

Each figure is the best of several runs, except for compilation, which happens once.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special, stats

import sievewalk as sw
from sievewalk.distributions import variates
from sievewalk.graph import arrays, variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.random import Stream, initial_words
from sievewalk.native import machine
from sievewalk.native.program import Frame, Program

sys.path.insert(0, str(Path(__file__).parent / "peers"))
import workloads
from with_sievewalk import SUPPORTS

LANES = 2 * machine.host().vector_lanes
rng = np.random.default_rng(1)


def seconds(task: Callable[[], Any], patience: float = 0.3) -> float:
    times, start = [], time.perf_counter()
    while not times or time.perf_counter() - start < patience:
        before = time.perf_counter()
        task()
        times.append(time.perf_counter() - before)
    return min(times)


def loaded(
    model: sw.Model, chains: int = 4 * LANES, *, slopes: bool = False, point: dict | None = None
) -> Frame:
    kernel = model.snapshot()
    inputs = list(kernel.variables.values())
    frame = Program(inputs, gradient(kernel.node, inputs) if slopes else [kernel.node], lanes=LANES).frame(
        chains
    )
    for number, (name, node) in enumerate(kernel.variables.items()):
        shape = (chains, *node.shape)
        frame.write(number, np.broadcast_to(point[name], shape) if point else rng.uniform(0.1, 0.2, shape))
    return frame


def microseconds(model: sw.Model, **options: Any) -> float:
    frame = loaded(model, **options)
    return 1e6 * seconds(frame.run) / frame.count


def regression() -> sw.Model:
    x = rng.normal(12, 4, 1000)
    y = -2 + 4 * x + rng.normal(size=1000)

    def kernel(alpha, beta, sigma):
        if sigma <= 0:
            return -np.inf
        return -1000 * np.log(sigma) - np.sum((y - alpha - beta * x) ** 2) / (2 * sigma**2)

    return sw.Model(kernel, alpha=sw.Real(), beta=sw.Real(), sigma=sw.Positive())


def logit(rows: int, columns: int) -> sw.Model:
    X, y = rng.normal(size=(rows, columns)), 1.0 * rng.integers(2, size=rows)

    def kernel(beta):
        index = X @ beta
        return np.sum(y * index - np.logaddexp(0, index))

    return sw.Model(kernel, beta=sw.Real(columns))


def compilation() -> None:
    y = rng.normal(size=2000)

    def long_loop(weight):
        variance, total = 1.0, 0.0
        for value in y:
            total -= np.log(variance) + value**2 / variance
            variance = 0.1 + weight * variance + 0.1 * value**2
        return total

    models = {
        "regression": regression(),
        "logit": logit(1000, 10),
        "a Python loop of 2,000 steps": sw.Model(long_loop, weight=sw.Interval(0, 1)),
    }
    for name, model in models.items():
        print(f"Trace and compile {name}: {seconds(lambda model=model: loaded(model), 0):.3f} s")


def evaluation() -> None:
    for rows, columns in [(1000, 2), (1000, 10), (1000, 50), (3000, 500), (200_000, 20)]:
        model, point = logit(rows, columns), np.full(columns, 0.15)
        plain = 1e6 * seconds(lambda model=model, point=point: model.log_kernel(point))
        value, slope = microseconds(model), microseconds(model, slopes=True)
        print(
            f"Logit {rows:,} x {columns}: {value:.2f} us a chain, its gradient {slope:.2f} us;"
            f" NumPy {plain:.1f} us ({plain / value:.0f}x)"
        )


def vocabulary() -> None:
    X, y, counts = rng.normal(size=(1000, 4)), rng.gamma(3, size=1000), rng.integers(11, size=1000)
    log_y = np.log(y)
    pairs = {
        "normal": (
            lambda b, s: stats.norm.logpdf(y, X @ b, s).sum(),
            lambda b, s: -1000 * np.log(s) - np.sum((y - X @ b) ** 2) / (2 * s * s),
        ),
        "Student-t": (
            lambda b, s: stats.t.logpdf(y, 4, X @ b, s).sum(),
            lambda b, s: -1000 * np.log(s) - 2.5 * np.sum(np.log1p(((y - X @ b) / s) ** 2 / 4)),
        ),
        "gamma": (
            lambda b, s: stats.gamma.logpdf(y, s, scale=np.exp(X @ b) / s).sum(),
            lambda b, s: np.sum(s * (np.log(s) + log_y - X @ b - y * np.exp(-(X @ b))) - special.gammaln(s)),
        ),
        "Poisson": (
            lambda b, s: stats.poisson.logpmf(counts, np.exp(X @ b)).sum(),
            lambda b, s: np.sum(counts * (X @ b) - np.exp(X @ b)),
        ),
        "binomial": (
            lambda b, s: stats.binom.logpmf(counts, 10, special.expit(X @ b)).sum(),
            lambda b, s: np.sum(counts * (X @ b) - 10 * np.logaddexp(0, X @ b)),
        ),
        "Bernoulli": (
            lambda b, s: stats.bernoulli.logpmf(counts % 2, special.expit(X @ b)).sum(),
            lambda b, s: np.sum(counts % 2 * (X @ b) - np.logaddexp(0, X @ b)),
        ),
    }
    for name, kernels in pairs.items():
        named, bare = (microseconds(sw.Model(each, b=sw.Real(4), s=sw.Positive())) for each in kernels)
        print(f"{name} regression through scipy.stats: {named:.3f} us, {named / bare:.2f}x the bare formula")


def kernels() -> None:
    """Each at draws from its own posterior, since extreme values take slower branches."""
    for name, problem in {
        "Student-t regression, 1,000 rows": workloads.regression(np, df=4),
        "Binomial, 500 groups": workloads.binomial(np),
        "Multinomial logit, 6,000 choices": workloads.multinomial_logit(np),
        "GARCH(1,1), 1,000 periods": workloads.garch(np),
        "Mixture of three normals, 600 rows": workloads.mixture(np),
        "Gaussian process, 60 points": workloads.gaussian_process(np),
        "Gamma regression, 500 rows": workloads.gamma_regression(np),
    }.items():
        supports = {key: SUPPORTS[kind](*rest) for key, (kind, *rest) in problem.supports.items()}
        model = sw.Model(problem.kernel, **supports)
        fit = sw.sample(model, rng=1)
        point = {key: fit[key][0, 0] for key in supports}
        plain = 1e6 * seconds(partial(problem.kernel, **point))
        value, slope = (microseconds(model, slopes=each, point=point) for each in (False, True))
        print(f"{name}: {value:.2f} us a chain, its gradient {slope:.2f} us; NumPy {plain:.1f} us")


def random_variates() -> None:
    words, size, generator = variable((4,), int), 500, np.random.Generator(np.random.SFC64(1))
    for name, (ours, theirs) in {
        "uniform": (Stream.uniform, generator.random),
        "normal": (Stream.normal, generator.standard_normal),
        "gamma(3)": (
            lambda stream, shape: variates.gamma(stream, 3.0, shape),
            partial(generator.gamma, 3, 1),
        ),
    }.items():
        total = arrays.total(ours(Stream(tuple(words)), (size,)))
        frame = Program([words], [total], lanes=LANES).frame(256)
        frame.write(0, initial_words(np.random.SeedSequence(1).spawn(frame.count)))
        each, plain = (
            1e9 * seconds(task) / (frame.count * size)
            for task in (frame.run, partial(theirs, frame.count * size))
        )
        print(f"A {name} variate: {each:.2f} ns; NumPy {plain:.1f} ns")


def threads() -> None:
    model = logit(1000, 10)
    frames = [loaded(model, 20_000) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        together = seconds(lambda: list(pool.map(Frame.run, frames)), 1)
    print(f"Two threads: {2 * seconds(frames[0].run, 1) / together:.2f}x one")


def memory() -> None:
    model = logit(1_000_000, 10)
    tracemalloc.start()
    loaded(model, LANES, slopes=True).run()
    print(
        f"A million rows, 88 MB of data: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB more at the peak"
    )
    tracemalloc.stop()


def random_walk() -> None:
    """In processor time, so that each sampler is charged for one core."""
    import emcee

    model = regression()
    for length in (100_000, 500_000):
        machine.compile_program.cache_clear()
        start = time.process_time()
        fit = sw.sample(model, [sw.RandomWalk()], draws=length, rng=1, threads=1)
        elapsed = time.process_time() - start
        kept = np.stack([fit[name].T for name in model.supports], -1)
        report(f"Sievewalk, {length:,} draws a chain, compilation included", kept, elapsed)
    points = np.column_stack([fit[name].ravel() for name in model.supports])

    steps = rng.multivariate_normal(np.zeros(3), 2.38**2 / 3 * np.cov(points.T), 50_000)
    here, height, draws, start = points[0], -np.inf, [], time.process_time()
    for step, slack in zip(steps, rng.exponential(size=len(steps)), strict=True):
        if (proposed := model.log_kernel(*(here + step))) + slack > height:
            here, height = here + step, proposed
        draws.append(here)
    report("a NumPy loop, given its tuning", np.array(draws)[:, None], time.process_time() - start)

    sampler, start = emcee.EnsembleSampler(16, 3, lambda x: model.log_kernel(*x)), time.process_time()
    sampler.run_mcmc(points[:16_000:1000], 4000)
    report("emcee, started in the posterior", sampler.get_chain(), time.process_time() - start)


def report(name: str, draws: np.ndarray, elapsed: float) -> None:
    """`draws` has axes for steps, chains and parameters."""
    from emcee.autocorr import integrated_time

    effective = draws[..., 0].size / integrated_time(draws, tol=0).max()
    print(f"Regression by {name}: {effective / elapsed:,.0f} effective draws a second")


if __name__ == "__main__":
    for section in (
        compilation,
        evaluation,
        kernels,
        vocabulary,
        random_variates,
        threads,
        memory,
        random_walk,
    ):
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
