"""`max_time` ends a run whose kernel never returns. The clock stands still until the kernel hangs."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import loky
import numpy as np
import pytest
from scipy import integrate

import sievewalk as sw
from sievewalk import callback
from sievewalk.runtime import monitor

OPTIONS = {"steps": [sw.RandomWalk()], "warmup": 50, "draws": 10**5, "rng": 1, "max_time": 60}


def spin():
    while True:
        pass


def solve():
    integrate.solve_ivp(lambda t, y: [1e9 * y[1], -1e9 * y[0]], (0, 1e9), [1, 0], t_eval=[1e9])


def spin_and_catch():
    try:
        spin()
    except BaseException:
        return


@pytest.fixture(params=["main thread", "other thread"])
def stopped(request, monkeypatch, tmp_path):
    """Samples until the file `hung` exists and the time is therefore up, and gives the error."""
    monkeypatch.setattr(
        monitor, "time", SimpleNamespace(monotonic=lambda: 100 * (tmp_path / "hung").exists())
    )

    def sample(kernel, **options):
        with pytest.raises(sw.ConvergenceError, match="max_time") as caught:
            sw.sample(sw.Model(kernel, x=sw.Real()), **OPTIONS, **options)
        return caught.value

    with ThreadPoolExecutor(1) as pool:
        elsewhere = request.param == "other thread"
        yield (
            (lambda *args, **options: pool.submit(sample, *args, **options).result()) if elsewhere else sample
        )


def hanging(hang, flag, after):
    calls = []

    def kernel(x):
        calls.append(hash(x))
        if len(calls) > after:
            flag.touch()
            hang()
        return -x * x

    return kernel


def assert_threads_end(before):
    for thread in set(threading.enumerate()) - before:
        if thread.name.startswith("sievewalk"):
            thread.join(30)
            assert not thread.is_alive()


@pytest.mark.parametrize("hang", [spin, solve, spin_and_catch])
def test_busy_kernel_is_stopped_and_the_draws_are_kept(stopped, hang, tmp_path, slices_of):
    slices_of(0)
    before, handler = set(threading.enumerate()), signal.getsignal(getattr(signal, "SIGURG", signal.SIGINT))
    draws = stopped(hanging(hang, tmp_path / "hung", 3000), threads=1).fit["x"]
    assert_threads_end(before)
    assert (
        signal.getsignal(getattr(signal, "SIGURG", signal.SIGINT)) == handler and not callback.overdue_threads
    )
    model = sw.Model(hanging(hang, None, np.inf), x=sw.Real())
    unbroken = sw.sample(model, **OPTIONS | {"draws": draws.shape[1]}, threads=1)
    assert draws.size and np.array_equal(draws, unbroken["x"])


def test_sleeping_kernel_is_not_waited_for(stopped, tmp_path):
    before, release = set(threading.enumerate()), threading.Event()
    stopped(hanging(release.wait, tmp_path / "hung", 100), threads=1)
    release.set()
    assert_threads_end(before)


def test_kernel_that_hangs_while_it_is_traced(stopped, tmp_path):
    before = set(threading.enumerate())
    assert stopped(lambda x: (tmp_path / "hung").touch() or spin()).fit is None
    assert_threads_end(before)


@pytest.mark.skipif(os.name != "posix", reason="looks for the process with a signal")
def test_worker_process_that_hangs_is_ended(stopped, monkeypatch, tmp_path):
    monkeypatch.setattr(callback, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(callback, "SLOW_BATCH_SECONDS", 0)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    parent, calls, pause = os.getpid(), [], time.sleep

    def kernel(x):
        hash(x)
        pause(0.001)
        if os.getpid() != parent and (calls.append(x) or len(calls) > 20):
            (tmp_path / f"{os.getpid()}.pid").touch()
            (tmp_path / "hung").touch()
            while True:
                pass
        return -x * x

    before, error = set(threading.enumerate()), stopped(kernel)
    assert_threads_end(before)
    with pytest.raises(ProcessLookupError):
        for _ in range(600):
            os.kill(int(next(tmp_path.glob("*.pid")).stem), 0)
            time.sleep(0.05)
    assert error.__traceback__  # which kept the run's workers from being collected
