import signal
import threading
from types import SimpleNamespace

import pytest
from runtime.models import WALK, assert_begins, assert_same, median, untraceable

import sievewalk as sw
from sievewalk.inference import drawing
from sievewalk.runtime import monitor
from sievewalk.runtime.workers import Workers

SHORT = WALK | {"warmup": 20, "draws": 100}


LAST_CHECKS = 128  # the calls with which a finished run looks for mass that rounding cut off


def at_call(number, action):
    """A hook for the kernel, and the list that counts its calls."""
    calls = []

    def on_call():
        calls.append(None)
        if len(calls) == number:
            action()

    return on_call, calls


def divide_by_zero():
    return 1 / 0


@pytest.mark.parametrize(
    ("action", "kind"),
    [(lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt), (divide_by_zero, ZeroDivisionError)],
)
def test_the_draws_so_far_outlive_an_interrupt_or_the_users_exception(action, kind, slices_of, tmp_path):
    slices_of(0)
    count, calls = at_call(None, None)
    whole = sw.sample(untraceable(on_call=count), **SHORT)
    with pytest.raises(kind) as caught:
        sw.sample(
            untraceable(on_call=at_call(len(calls) - 100 - LAST_CHECKS, action)[0]),
            **SHORT,
            checkpoint=tmp_path / "a",
        )
    assert_begins(caught.value.fit, whole)
    assert "sys.last_value.fit" in caught.value.__notes__[-1]
    assert_same(sw.sample(untraceable(), **SHORT, checkpoint=tmp_path / "a"), whole)


def test_an_interrupt_before_any_draw_has_no_fit():
    interrupt, _ = at_call(30, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as caught:
        sw.sample(untraceable(on_call=interrupt), **SHORT)
    assert caught.value.fit is None


def test_a_run_in_short_turns_of_max_time_gets_to_its_end(monkeypatch, slices_of, tmp_path):
    whole, looks, partial = sw.sample(median(), **SHORT), iter(range(10**9)), []
    slices_of(0)
    monkeypatch.setattr(monitor, "time", SimpleNamespace(monotonic=lambda: next(looks)))
    with pytest.raises(sw.ConvergenceError, match="No draws had been kept"):
        sw.sample(median(), **SHORT, max_time=1)
    sw.sample(median(), **SHORT | {"draws": 1}, checkpoint=tmp_path / "run")
    for _ in range(10):
        try:
            fit = sw.sample(median(), **SHORT, max_time=30, checkpoint=tmp_path / "run")
            break
        except sw.ConvergenceError as error:
            partial.append(error.fit)
    assert_same(fit, whole)
    assert_begins(partial[1], whole)
    assert_begins(partial[0], partial[1])


def test_the_time_limit_does_not_undo_a_verdict(monkeypatch):
    clock, judge = SimpleNamespace(monotonic=lambda: 0), drawing.judge

    def judge_slowly(*draws, **options):
        verdict = judge(*draws, **options)
        clock.monotonic = lambda: 100 * verdict.converged
        return verdict

    monkeypatch.setattr(monitor, "time", clock)
    monkeypatch.setattr(drawing, "judge", judge_slowly)
    assert sw.sample(median(), max_time=1, rng=1).converged


def test_an_interrupt_does_not_wait_for_long_native_work():
    workers, release, ended = (
        Workers(1, 4, monitor.Monitor(False, None), calls_python=False),
        threading.Event(),
        [],
    )

    def stuck():
        signal.raise_signal(signal.SIGINT)
        ended.append(release.wait(10))

    with pytest.raises(KeyboardInterrupt):
        workers.run([stuck], work=1e12)
    workers.close()
    assert not ended
    release.set()
