"""What long runs cost: `python benchmarks/long_runs.py [checkpoints] [interrupts] [dask] [sizes] [leaks]`.

Needs Linux, and the `dask` extra for its part. Checkpoints go to the system's temporary folder.
"""

import functools
import gc
import itertools
import multiprocessing
import os
import resource
import signal
import statistics
import sys
import tempfile
import threading
import time
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import sievewalk as sw


def regression(rows=1000):
    x, noise = np.random.default_rng(1).normal(size=(2, rows))
    y = 1 + 2 * x + noise

    def log_kernel(beta, sigma):
        return -rows * np.log(sigma) - np.sum((y - beta[0] - beta[1] * x) ** 2) / (2 * sigma**2)

    return sw.Model(log_kernel, beta=sw.Real(2), sigma=sw.Positive())


def logit(rows=10_000, columns=10):
    rng = np.random.default_rng(1)
    design = rng.normal(size=(rows, columns))
    signs = np.sign(design.mean(axis=1) + rng.logistic(size=rows))

    def log_kernel(beta):
        return -np.sum(np.logaddexp(0, -signs * (design @ beta))) - beta @ beta / 50

    return sw.Model(log_kernel, beta=sw.Real(columns))


def hierarchy(groups=100):
    rng, group = np.random.default_rng(1), np.repeat(np.arange(groups), 10)
    y = rng.poisson(np.exp(rng.normal(1, 0.5, groups))[group])

    def log_kernel(mu, tau, theta):
        ties = -groups * np.log(tau) - np.sum((theta - mu) ** 2) / (2 * tau**2)
        return np.sum(y * theta[group] - np.exp(theta[group])) + ties - (mu**2 + tau**2) / 50

    return sw.Model(log_kernel, mu=sw.Real(), tau=sw.Positive(), theta=sw.Real(groups))


def median(rows):
    y = np.random.default_rng(1).normal(size=rows)
    return sw.Model(lambda mu: -np.sum(abs(y - mu)), mu=sw.Real())


def unrolled(steps=1500):
    """Slow to compile."""
    y = np.random.default_rng(1).normal(size=steps)

    def log_kernel(weight):
        total, variance = 0.0, 1.0
        for each in y:
            total -= (np.log(variance) + each**2 / variance) / 2
            variance = 0.1 + weight * variance + 0.1 * each**2
        return total

    return sw.Model(log_kernel, weight=sw.Interval(0, 1))


def untraceable(rows=100_000):
    y = np.random.default_rng(1).normal(size=rows)

    def log_kernel(mu):
        zlib.crc32(np.asarray(mu).tobytes())  # needs the actual number
        return -np.sum(np.logaddexp(y - mu, mu - y))

    return sw.Model(log_kernel, mu=sw.Real())


def seconds(model, clock=time.perf_counter, **options):
    started = clock()
    with warnings.catch_warnings(action="ignore", category=sw.ConvergenceWarning):
        sw.sample(model, rng=1, **options)
    return clock() - started


def apart(function, *arguments):
    """In a new process, which has compiled nothing."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def checkpoints():
    print("Checkpoints: median CPU time of 15 runs with and without, in turn, on one thread")
    cases = {
        "logit": (logit(), {"ess": 20_000}),
        "hierarchy": (hierarchy(), {"ess": 10_000}),
        "regression, thin=100": (regression(), {"steps": [sw.RandomWalk()], "draws": 20_000, "thin": 100}),
        "regression, thin=1": (regression(), {"steps": [sw.RandomWalk()], "draws": 500_000}),
    }
    for name, (model, options) in cases.items():
        times = []
        for _ in range(15):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "run")
                run = functools.partial(seconds, model, time.process_time, threads=1, **options)
                times.append([run(checkpoint=at) for at in (None, path, path)])
                size = path.stat().st_size
        plain, _, replay = np.median(times, axis=0)
        extra = statistics.median(written / without - 1 for without, written, _ in times)
        print(f"  {name:22}{plain:6.2f} s {extra:+7.1%}, {size / 1e6:6.1f} MB, resumed in {replay:.2f} s")


def _latency(make, size, delay):
    for output in (1, 2):  # workers that were still starting complain as this process ends
        os.dup2(os.open(os.devnull, os.O_WRONLY), output)
    model, sent = make(size), time.perf_counter() + delay
    threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        sw.sample(model, draws=100, thin=10**9, rng=1)  # would never end
    except KeyboardInterrupt:
        return time.perf_counter() - sent
    raise RuntimeError("The run ended before it was interrupted.")


def interrupts():
    delays = [0.3, 1, 2.5]
    print(f"Ctrl-C: the longest wait for KeyboardInterrupt, when sent {delays} s into a first run")
    for make, size in [(logit, 1_000_000), (hierarchy, 300), (unrolled, 1500), (untraceable, 100_000)]:
        longest = max(apart(_latency, make, size, delay) for delay in delays)
        print(f"  {make.__name__:12}{size:>10,}{longest:6.2f} s")


def dask():
    from distributed import Client

    print("Dask: one local thread against two workers of one thread, on loopback")
    cases = {
        "logit": (logit(50_000), 200, 6000),
        "untraceable": (untraceable(), 50, 500),
    }
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        seconds(regression(), executor=client.get_executor())  # the workers' imports

        def clocks():
            """Wall time, and the CPU time of the client, the scheduler and the workers."""
            workers = sum(client.run(time.process_time).values())
            return np.array([time.perf_counter(), time.process_time() + workers])

        for (name, (model, warmup, draws)), length in itertools.product(cases.items(), (1, 5)):
            options = {"steps": [sw.RandomWalk()], "warmup": warmup, "draws": length * draws}
            one = seconds(model, clocks, threads=1, **options)
            two = seconds(model, clocks, executor=client.get_executor(), **options)
            print(
                f"  {name:12}{one[0]:6.1f} s against {two[0]:5.1f} s: efficiency {one[0] / two[0] / 2:.0%}, "
                f"CPU time {two[1] / one[1] - 1:+.0%}"
            )


def _cost(make, size, options):
    seconds(make(*size), **options)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    return f"{usage.ru_utime + usage.ru_stime:6.1f} s {int(peak.split()[1]) / 1024:6.0f} MB"


def sizes():
    print("The usual size and ten times it: CPU time and peak memory of a new process")
    cases = {
        "logit, 10,000 rows": [(logit, [size], {}) for size in (10_000, 100_000)],
        "logit, 10 columns": [(logit, [10_000, size], {}) for size in (10, 100)],
        "regression, 100,000 rows": [(regression, [size], {}) for size in (100_000, 1_000_000)],
        "hierarchy, 100 groups": [(hierarchy, [size], {}) for size in (100, 1000)],
        "hierarchy, ess=4000": [(hierarchy, [], {"ess": size}) for size in (4000, 40_000)],
    }
    for name, pair in cases.items():
        print(f"  {name:26}", *(apart(_cost, *each) for each in pair), sep="   ")


def leaks():
    print("A thousand models, each with machine code of its own: resident and executable memory")
    for number in range(1, 1001):
        seconds(median(20 + number), steps=[sw.RandomWalk()], warmup=10, draws=10)
        if number in (100, 500, 1000):
            gc.collect()
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
            maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
            spans = [each[0].split("-") for each in maps if "x" in each[1] and len(each) == 5]
            code = sum(int(end, 16) - int(start, 16) for start, end in spans)
            print(f"  after {number:5,}: {resident / 1e6:5.0f} MB {code / 1e6:6.2f} MB")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (checkpoints, interrupts, dask, sizes, leaks)}
    for part in sys.argv[1:] or parts:
        parts[part]()
