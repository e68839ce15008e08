import gc
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from runtime.models import WALK, assert_same, median, regression, untraceable

import sievewalk as sw
from sievewalk.graph import Node, variable
from sievewalk.native import machine
from sievewalk.runtime.checkpoint import Checkpoint

SHORT = WALK | {"warmup": 30, "draws": 30}
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def test_threads_agree_on_the_node_of_an_expression(frequent_switches):
    x, together = variable(), threading.Barrier(4)

    def build(_):
        together.wait()
        return [x + float(number) for number in range(1000)]

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(build, range(4))
    assert all(each == first for each in others)


def test_calls_from_several_threads_give_the_draws_of_calls_in_turn(frequent_switches):
    shared = regression()
    models = [shared, shared, median(), untraceable()]
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda model: sw.sample(model, **SHORT), models))
    for model, fit in zip(models, fits, strict=True):
        assert_same(fit, sw.sample(model, **SHORT))


def succeeds_in_child(action):
    child = multiprocessing.get_context("fork").Process(target=action)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


@needs_fork
def test_a_child_can_sample_though_forked_while_another_thread_does():
    expected, stop = sw.sample(median(size=17), **SHORT), threading.Event()

    def keep_compiling():
        for size in range(100, 10_000):
            if not stop.is_set():
                sw.sample(median(size=size), **SHORT)

    def compile_and_sample():
        machine.compile_program.cache_clear()
        assert_same(sw.sample(median(size=17), **SHORT), expected)

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_compiling)
        try:
            assert all(succeeds_in_child(compile_and_sample) for _ in range(4))
        finally:
            stop.set()
    busy.result()


@needs_fork
def test_a_child_does_not_keep_the_lock_on_a_checkpoint(tmp_path):
    context, checkpoint = multiprocessing.get_context("fork"), Checkpoint(tmp_path / "a", {}, any_seed=False)
    meeting = context.Barrier(2, timeout=60)
    child = context.Process(target=lambda: (meeting.wait(), meeting.wait()))
    child.start()
    meeting.wait()
    try:
        with pytest.raises(sw.ModelError, match="in use"):
            Checkpoint(tmp_path / "a", {}, any_seed=False)
        checkpoint.close()
        Checkpoint(tmp_path / "a", {}, any_seed=False).close()
    finally:
        meeting.wait()
        child.join()


def test_models_leave_behind_no_graphs_machine_code_or_threads(tmp_path):
    def census(sizes):
        with ThreadPoolExecutor(1) as pool:
            for size in sizes:
                sw.sample(median(size=size), **SHORT, checkpoint=tmp_path / str(size), executor=pool)
        machine.compile_program.cache_clear()
        gc.collect()
        kinds = [type(each) for each in gc.get_objects()]
        threads = [each for each in threading.enumerate() if each.name.startswith("sievewalk")]
        return kinds.count(Node), kinds.count(machine.Executable), len(threads)

    before = census(range(200, 208))  # fills the bounded caches
    nodes, executables, threads = census(range(208, 216))
    assert nodes <= before[0] + 16  # the cache of plain numbers may have room for the new sizes
    assert executables <= before[1]
    assert threads <= before[2]
