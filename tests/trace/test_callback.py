"""Kernels that run as Python, in this process and in others."""

import importlib
import os
import subprocess
import sys
import threading
import time

import loky
import numpy as np
import pytest
from scipy import integrate

from sievewalk import callback
from sievewalk.callback import Caller
from sievewalk.model import Model
from sievewalk.supports import Real

points = np.linspace(0, 1, 6)


def test_one_line_names_the_obstacle(capsys):
    model = Model(lambda x: -integrate.quad(lambda t: t * x, 0, 1, full_output=1)[0], x=Real())
    assert not model.compiled and model.log_density(x=3) == pytest.approx(-1.5)
    assert "test_callback.py, line" in model.explain() and "\n" not in model.explain()
    assert not capsys.readouterr().err
    kernel = model.snapshot()
    for _ in range(2):
        kernel.evaluate({"x": points})
    assert capsys.readouterr().err == model.explain() + "\n"


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_exceptions_come_through(error):
    def kernel(x):
        if hash(x):
            raise error

    with pytest.raises(error):
        Model(kernel, x=Real()).log_density(x=1)


def test_the_function_may_write_to_its_argument():
    batch = np.ones((2, 3))
    assert Caller(lambda x: np.negative(x, out=x).sum(), ["x"])(batch)[0].tolist() == [-3, -3]
    assert (batch == 1).all()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(callback, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(callback, "SLOW_BATCH_SECONDS", 0)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)


def test_workers_get_todays_data_and_pass_exceptions_on(impatient, tmp_path, monkeypatch):
    (tmp_path / "users_module.py").write_text(
        "import os\noffset = 0\n"
        "def kernel(x):\n"
        "    if x < 0: raise KeyError('no such row')\n"
        "    return float(os.getpid()) if x > 9 else x + offset\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("users_module")
    module.offset = 7
    caller = Caller(module.kernel, ["x"], may_spread=True)
    caller(points)
    del sys.modules["users_module"]
    for _ in range(1200):
        if caller.is_spread:
            break
        time.sleep(0.05)
    assert np.array_equal(caller(points)[0], points + 7)
    assert os.getpid() not in caller(points + 10)[0]
    with pytest.raises(KeyError, match="no such row"):
        caller(points - 0.5)


def test_a_function_that_cannot_be_pickled_stays_here(impatient):
    lock = threading.Lock()
    caller = Caller(lambda x: x + lock.locked(), ["x"], may_spread=True)
    for _ in range(3):
        assert np.array_equal(caller(points)[0], points) and not caller.is_spread


IN_A_CHILD = """
import multiprocessing
import time

import sievewalk as sw

errors = []


def slow(x):
    time.sleep(0.003)
    return -float(x.tobytes() and x * x)


def run():
    try:
        sw.sample(sw.Model(slow, x=sw.Real()), draws=10**6, max_time=3, rng=1)
    except sw.ConvergenceError as error:
        errors.append(error)  # which keeps the run's workers alive


if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=run)
    child.start()
    child.join()
    raise SystemExit(child.exitcode)
"""


def test_a_child_process_that_spread_a_slow_kernel_can_end(tmp_path):
    (tmp_path / "script.py").write_text(IN_A_CHILD)
    assert subprocess.run([sys.executable, tmp_path / "script.py"], timeout=60).returncode == 0
