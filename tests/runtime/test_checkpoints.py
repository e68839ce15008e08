import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from runtime.models import WALK, assert_begins, assert_same, median, opaque, regression, untraceable

import sievewalk as sw
from sievewalk.adapt.step_size import StepSize
from sievewalk.inference import sample as sampling
from sievewalk.results import journal
from sievewalk.runtime import fingerprint
from sievewalk.runtime.checkpoint import Checkpoint

STORED = Path(__file__).with_name("format_1.checkpoint")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and locks")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


def test_a_file_cut_anywhere_resumes_to_the_same_draws(path, slices_of):
    model = regression()
    whole = sw.sample(model, rng=1)
    assert_same(sw.sample(model, rng=1, checkpoint=path), whole)
    written = path.read_bytes()
    for number, share in enumerate([0.02, *np.random.default_rng(1).uniform(0.02, 1, 4)]):
        slices_of([0.002, 1.0][number % 2])
        path.write_bytes(written[: int(share * len(written))])
        resumed = sw.sample(model, rng=1, checkpoint=path, threads=1 + number % 3)
        assert_same(resumed, whole)
        assert (resumed.plan, resumed.details) == (whole.plan, whole.details)
        assert_same(sw.load(path), whole)


@pytest.mark.parametrize("size", [0, len(journal.SIGNATURE), 200])
def test_a_file_cut_within_its_header_starts_afresh(path, size):
    whole = sw.sample(median(), **WALK, checkpoint=path)
    os.truncate(path, size)
    assert_same(sw.sample(median(), **WALK, checkpoint=path), whole)
    assert_same(sw.load(path), whole)


def test_a_damaged_record_is_drawn_again(path):
    whole = sw.sample(median(), **WALK, checkpoint=path)
    written = bytearray(path.read_bytes())
    written[-2000] ^= 1
    path.write_bytes(written)
    assert_same(sw.sample(median(), **WALK, checkpoint=path), whole)


def test_a_stop_between_two_kept_draws_resumes(path, slices_of):
    options = WALK | {"warmup": 30, "draws": 12, "thin": 7}
    slices_of(0)
    whole = sw.sample(median(), **options, checkpoint=path)
    os.truncate(path, int(0.8 * path.stat().st_size))
    with pytest.warns(RuntimeWarning, match="cut short"):
        assert_begins(sw.load(path), whole)
    slices_of(1.0)
    assert_same(sw.sample(median(), **options, checkpoint=path), whole)
    assert_same(sw.load(path), whole)


KILLED = """
import os, signal, sys
import sievewalk as sw
from runtime.models import WALK, median
write, room = os.write, 50_000
def write_then_die(descriptor, piece):
    global room
    room -= write(descriptor, piece[:room])
    if not room:
        os.kill(os.getpid(), signal.SIGKILL)
    return len(piece)
os.write = write_then_die
sw.sample(median(), **WALK, checkpoint=sys.argv[1])
"""


@posix_only
def test_a_process_killed_in_the_middle_of_a_write_resumes_in_another(path, sweeps_run):
    killed = subprocess.run([sys.executable, "-c", KILLED, path], cwd=Path(__file__).parents[1], check=False)
    assert killed.returncode == -signal.SIGKILL
    resumed = sw.sample(median(), **WALK, checkpoint=path, threads=1, chains=16)
    assert 0 < sum(sweeps_run) < WALK["warmup"] + WALK["draws"]
    assert_same(resumed, sw.sample(median(), **WALK))


def test_a_finished_run_is_neither_searched_nor_drawn_nor_written_again(path, sweeps_run, monkeypatch):
    whole, written = sw.sample(regression(), rng=1, checkpoint=path), path.read_bytes()
    sweeps_run.clear()
    monkeypatch.setattr(sampling, "explore_holding", lambda *_, **__: pytest.fail("searched again"))
    assert_same(sw.sample(regression(), rng=1, checkpoint=path), whole)
    assert not sweeps_run
    assert path.read_bytes() == written


def test_more_draws_extend_a_run_and_fewer_leave_it_whole(path, sweeps_run):
    def run(draws, **options):
        return sw.sample(median(), **WALK | {"draws": draws}, threads=1, **options)

    run(400, checkpoint=path)
    written = path.read_bytes()
    sweeps_run.clear()
    longer = run(1000, checkpoint=path)
    assert sum(sweeps_run) == 600
    assert path.read_bytes().startswith(written)
    assert_same(longer, run(1000))
    assert_same(run(333, checkpoint=path), run(333))
    assert_same(sw.load(path), longer)


def test_a_higher_ess_extends_a_run_through_its_thinning(path):
    def run(ess, **options):
        return sw.sample(median(), [sw.RandomWalk(scale=0.5)], ess=ess, warmup=20, rng=1, **options)

    first, longer = run(400, checkpoint=path), run(8000, checkpoint=path)
    assert longer.details["thin"] > first.details["thin"]
    assert_same(longer, run(8000))
    assert_same(run(400, checkpoint=path), first)
    assert_same(sw.load(path), longer)


@pytest.mark.parametrize("seed", [lambda: None, lambda: np.random.default_rng(5).spawn(1)[0]])
def test_the_seed_is_stored(path, seed):
    first = sw.sample(median(), **WALK | {"rng": seed()}, checkpoint=path)
    for again in (seed(), None):
        assert_begins(first, sw.sample(median(), **WALK | {"rng": again, "draws": 500}, checkpoint=path))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": median(seed=2)}, "kernel or data"),
        ({"model": sw.Model(median().log_kernel, mu=sw.Interval(-9, 9))}, "parameters"),
        ({"steps": [sw.RandomWalk(scale=1)]}, "steps"),
        ({"rng": 2}, "seed"),
        ({"warmup": 100}, "warmup"),
        ({"thin": 2}, "thin"),
        ({"chains": 4}, "chains"),
        ({"init": {"mu": 1}}, "init"),
        ({"draws": None}, "choice of draws or ess"),
    ],
)
def test_another_run_is_refused(path, change, named):
    options = {"model": median(), **WALK, "checkpoint": path}
    sw.sample(**options)
    written = path.read_bytes()
    with pytest.raises(sw.ModelError, match=f"checkpoint .* differs in its {named}"):
        sw.sample(**options | change)
    assert path.read_bytes() == written


def test_one_changed_value_in_large_data_is_refused(path):
    y = np.random.default_rng(1).normal(size=1000)
    model = sw.Model(lambda mu: -np.sum(abs(y - mu)), mu=sw.Real())
    sw.sample(model, **WALK, checkpoint=path)
    y[567] += 1e-9
    with pytest.raises(sw.ModelError, match="kernel or data"):
        sw.sample(model, **WALK, checkpoint=path)


def test_an_untraceable_kernel_is_known_by_its_values(path):
    options = WALK | {"warmup": 30, "draws": 30}
    first = sw.sample(untraceable(), **options, checkpoint=path)
    assert_same(first, sw.sample(untraceable(), **options))
    assert_begins(first, sw.sample(untraceable(), **options | {"draws": 40}, checkpoint=path))
    with pytest.raises(sw.ModelError, match="kernel or data"):
        sw.sample(untraceable(centre=1e-6), **options, checkpoint=path)


@pytest.mark.parametrize("route", [lambda value: value, opaque], ids=["compiled", "in Python"])
def test_another_function_in_a_step_is_refused(path, route):
    def run(sd):
        steps = [sw.Gibbs("x", lambda rng: route(rng.normal(0, sd)))]
        model = sw.Model(lambda x: -x * x / 2, x=sw.Real())
        return sw.sample(model, steps, warmup=10, draws=20, rng=1, checkpoint=path)

    assert_same(run(1.0), run(1.0))
    with pytest.raises(sw.ModelError, match="differs in its steps"):
        run(1.001)


def test_a_replay_that_strays_names_both_releases_and_the_draws_still_load(path, monkeypatch):
    whole = sw.sample(median(), **WALK, checkpoint=path)
    monkeypatch.setattr(StepSize, "after_round", lambda adapter, tuning, info: {})
    monkeypatch.setattr(fingerprint, "release", lambda: "sievewalk 99")
    with pytest.raises(sw.ModelError, match=r"written by sievewalk .* this is sievewalk 99"):
        sw.sample(median(), **WALK, checkpoint=path)
    assert_same(sw.load(path), whole)


def test_a_run_that_failed_at_its_start_does_not_claim_the_path(path):
    with pytest.raises(sw.ModelError, match="-inf"):
        sw.sample(sw.Model(lambda x: np.where(x * x < 0, 0, -np.inf), x=sw.Real()), checkpoint=path)
    with pytest.raises(sw.ModelError, match="no draws yet"):
        sw.load(path)
    assert_same(sw.sample(median(), **WALK, checkpoint=path), sw.load(path))


def test_a_full_disk_leaves_the_last_checkpoint_whole(path, monkeypatch, slices_of):
    slices_of(0)
    options, write = WALK | {"warmup": 10, "draws": 100}, os.write

    def write_until_full(descriptor, piece):
        if (room := 100_000 - os.fstat(descriptor).st_size) <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, piece[:room])

    whole = sw.sample(median(), **options)
    with monkeypatch.context() as patches, pytest.raises(sw.ModelError, match="No space") as caught:
        patches.setattr(os, "write", write_until_full)
        sw.sample(median(), **options, checkpoint=path)
    assert_begins(caught.value.fit, whole)
    assert_same(sw.load(path), caught.value.fit)
    assert_same(sw.sample(median(), **options, checkpoint=path), whole)


@posix_only
def test_a_path_in_use_is_refused(path):
    other = Checkpoint(path, {}, any_seed=False)
    with pytest.raises(sw.ModelError, match="in use by another run"):
        sw.sample(median(), **WALK, checkpoint=path)
    other.close()
    sw.sample(median(), **WALK, checkpoint=path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a year of field notes\n" * 9, "is not a checkpoint"),
        (journal.SIGNATURE[:9], "truncated"),
        (journal.SIGNATURE + b"\1\0\0\0" + b"\xff" * 40, "truncated or damaged"),
        (journal.SIGNATURE + b"\2\0\0\0", "newer than this release"),
    ],
)
def test_other_files_are_left_alone(path, content, message):
    path.write_bytes(content)
    with pytest.raises(sw.ModelError, match=message):
        sw.sample(median(), **WALK, checkpoint=path)
    assert path.read_bytes() == content


def test_bad_paths(tmp_path):
    for path, message in [(tmp_path, "a folder"), (tmp_path / "no" / "run", "folder exists"), (True, "path")]:
        with pytest.raises(sw.ModelError, match=message):
            sw.sample(median(), **WALK, checkpoint=path)


def test_the_stored_file_of_format_1_loads():
    fit = sw.load(STORED)
    assert (fit.shape, fit.labels, fit.details["seed"]) == ((2, 5), {"beta": ("intercept", "slope")}, "1")
    assert fit["sigma"][1, 4] == 0.6813786524074366
