import collections
import multiprocessing
import os
import signal
import warnings
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from runtime.models import WALK, assert_same, median, opaque, regression, untraceable

import sievewalk as sw
from sievewalk.graph import loops, ops, variable
from sievewalk.graph.flat import flatten
from sievewalk.native.program import Program
from sievewalk.runtime import remote

SHORT = WALK | {"warmup": 20, "draws": 30}


@pytest.fixture(autouse=True)
def no_falling_back():
    """A failed executor gives the right draws too, so only its warning would show it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The executor failed")
        yield


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as started:
        yield started


@pytest.fixture(scope="module")
def process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


class Watched(Executor):
    """Counts the tasks and what they enclose, and calls `after_submit` with their number so far."""

    def __init__(self, inner, after_submit=lambda count: None):
        self.inner, self.after_submit, self.count, self.sent = inner, after_submit, 0, collections.Counter()

    def submit(self, task):
        self.sent.update(key for key, parcel in task.parcels.items() if isinstance(parcel, tuple))
        future, self.count = self.inner.submit(task), self.count + 1
        self.after_submit(self.count)
        return future


def test_a_flat_graph_of_any_depth_computes_the_same():
    x, data = variable(()), np.random.default_rng(1).normal(size=(40, 9)).T
    deep = x
    for number in range(1500):
        deep = deep * 0.5 + float(number % 7)
    nested = loops.scan(lambda i, a: (loops.repeat(lambda j, b: ops.sqrt(abs(b + a)), a, 3), a * data), x, 4)
    flat, attachments = flatten([x, deep, *nested])
    copy, *outputs = flat.rebuild(attachments)
    assert copy is not x
    assert flatten([copy, *outputs])[0].digest == flat.digest
    points = np.linspace(-1, 1, 5)
    for found, expected in zip(
        Program([copy], outputs)(points), Program([x], [deep, *nested])(points), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("chains", "tasks"), [(16, None), (5, 3), (1, None)])
def test_threads_give_the_same_draws(chains, tasks):
    with ThreadPoolExecutor(2) as pool:
        watched = Watched(pool)
        fit = sw.sample(median(size=200), **SHORT, chains=chains, threads=tasks, executor=watched)
    assert watched.count
    assert not watched.sent
    assert_same(fit, sw.sample(median(size=200), **SHORT, chains=chains))


def test_a_process_gets_the_data_once_for_all_slices_and_runs(process, slices_of):
    slices_of(0)
    watched, model = Watched(process), median(size=2000)
    for steps in ([sw.RandomWalk()], [sw.HMC()]):
        options = SHORT | {"steps": steps, "threads": 1}
        assert_same(sw.sample(model, **options, executor=watched), sw.sample(model, **options))
    assert watched.count > 2 * SHORT["draws"]
    assert set(watched.sent.values()) == {1}


def test_the_users_exception_comes_back_from_a_worker(process):
    def only_here(here=os.getpid()):  # noqa: B008
        if os.getpid() != here:
            raise KeyError("no such table")

    with pytest.raises(KeyError, match="no such table"):
        sw.sample(untraceable(on_call=only_here), **SHORT, executor=process)


def test_dask_gives_the_same_draws_and_checkpoint(client, tmp_path):
    local = sw.sample(regression(), rng=1)
    assert_same(
        sw.sample(regression(), rng=1, executor=client.get_executor(), checkpoint=tmp_path / "a"), local
    )
    assert_same(sw.sample(regression(), rng=1, checkpoint=tmp_path / "a"), local)


def test_dask_runs_untraceable_kernels_and_steps(client):
    steps = [sw.Metropolis("x", lambda rng, x: (opaque(x) + rng.normal(), 0.0))]
    for options in (SHORT, SHORT | {"steps": steps}):
        fit = sw.sample(untraceable(), **options, executor=client.get_executor())
        assert_same(fit, sw.sample(untraceable(), **options))


def test_a_killed_dask_worker_is_survived(client, slices_of):
    slices_of(0)
    victims = list(client.run(os.getpid).values())[:1]

    def kill(count):
        if count == 20:
            os.kill(victims.pop(), getattr(signal, "SIGKILL", signal.SIGTERM))

    watched, model = Watched(client.get_executor(), kill), median(size=3000)
    assert_same(sw.sample(model, **SHORT, executor=watched), sw.sample(model, **SHORT))
    assert not victims
    assert max(watched.sent.values()) < watched.count / 10


def test_a_broken_pool_leaves_the_run_to_this_process(slices_of):
    slices_of(0)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        watched = Watched(pool, lambda count: count == 10 and pool.submit(os._exit, 1))
        with pytest.warns(RuntimeWarning, match="BrokenProcessPool"):
            fit = sw.sample(median(), **SHORT, executor=watched)
    assert_same(fit, sw.sample(median(), **SHORT))


class Silent(Executor):
    def submit(self, task):
        return Future()


def test_an_executor_that_never_answers_does_not_hang_the_run(monkeypatch):
    with pytest.raises(sw.ConvergenceError, match="max_time"):
        sw.sample(median(), **SHORT, executor=Silent(), max_time=0.5)
    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0.01)
    with pytest.warns(RuntimeWarning, match="no answer"):
        assert_same(sw.sample(median(), **SHORT, executor=Silent()), sw.sample(median(), **SHORT))


def test_a_client_is_not_an_executor(client):
    with pytest.raises(sw.ModelError, match="get_executor"):
        sw.sample(median(), executor=client)
