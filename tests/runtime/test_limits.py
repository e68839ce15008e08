import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from runtime.models import WALK, assert_same, median

import sievewalk as sw
from sievewalk.inference import drawing
from sievewalk.runtime import limits


@pytest.fixture(autouse=True)
def little_spare_memory():
    """If a limit fails to refuse, the test gets a MemoryError and the machine is safe."""
    if sys.platform != "linux":
        pytest.skip("needs a cap on the address space")
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    cap = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE") + 2**30
    resource.setrlimit(resource.RLIMIT_AS, (min(each for each in (cap, *before) if each > 0), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def normals(size):
    return sw.Model(lambda x: -np.sum(x * x), x=sw.Real(size))


def wide_scratch():
    grid = np.linspace(0, 1, 2000)

    def log_kernel(x):
        weights = np.exp(-((grid[:, None] * x - grid) ** 2))
        return np.log(np.sum(np.cumsum(weights, axis=0) * weights)) - x * x

    return sw.Model(log_kernel, x=sw.Real())


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: normals(10**10), {}, "10,000,000,000 free parameters"),
        (median, {"chains": 10**9}, "limit is 65,536 chains"),
        (lambda: normals(1000), {"chains": 10_000}, "Tuning 10,000 chains .* fewer chains"),
        (median, {"draws": 10**12}, "draws would take .* thin"),
        (median, {"ess": 1e12}, "draws would take"),
    ],
)
def test_a_run_beyond_a_limit_is_refused_before_it_allocates(monkeypatch, model, options, message):
    monkeypatch.setattr(limits, "memory", lambda: 2e9)
    tracemalloc.start()
    try:
        with pytest.raises(sw.ModelError, match=message):
            sw.sample(model(), **options)
        assert tracemalloc.get_traced_memory()[1] < 5e7
    finally:
        tracemalloc.stop()


def test_large_intermediate_arrays_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 5e7)
    with pytest.raises(sw.ModelError, match="intermediate arrays"):
        sw.sample(wide_scratch())


def test_draws_that_outgrow_memory_stay_within_reach(monkeypatch):
    # Room for the sweep's own buffers, which take a few MB, and for `ess` draws, but not for correlated ones.
    monkeypatch.setattr(limits, "memory", lambda: 2e7)
    with pytest.raises(sw.ModelError, match="draws would take") as caught:
        sw.sample(median(), [sw.RandomWalk()], ess=1_000_000, thin=1, warmup=200, rng=1, threads=1)
    assert_same(caught.value.fit, sw.sample(median(), **WALK | {"draws": caught.value.fit.shape[1]}))


def test_memory_that_runs_out_unforeseen_keeps_the_draws(monkeypatch):
    allocate = drawing.Drawing._allocate
    monkeypatch.setattr(
        drawing.Drawing, "_allocate", lambda self, rows: allocate(self, rows if rows < 999 else 2**40)
    )
    monkeypatch.setattr(limits, "memory", lambda: np.inf)
    with pytest.raises(sw.ModelError, match=r"Memory ran out .* thin") as caught:
        sw.sample(median(), [sw.RandomWalk()], ess=5000, thin=1, warmup=200, rng=1)
    assert_same(caught.value.fit, sw.sample(median(), **WALK | {"draws": caught.value.fit.shape[1]}))


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/jobs/7\n", {"jobs/7/memory.max": "max\n", "jobs/memory.max": "123456789\n"}),
        ("5:cpu:/\n4:memory:/not/mounted\n", {"memory/memory.limit_in_bytes": "123456789\n"}),
    ],
)
def test_a_containers_limit_counts(monkeypatch, tmp_path, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_container_limits", limits._container_limits.__wrapped__)
    assert limits.memory() == 123456789
