"""Native code keeps within its stack and its arrays. A failure kills the process, so each test has its own."""

import subprocess
import sys

import pytest

ON_A_SMALL_STACK = """
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sievewalk.graph import loops, ops, variable
from sievewalk.native.program import Program


def recurrence(x, sqrt):
    values = [x]
    for step in range(5000):
        values.append(sqrt(values[-1] * x + step))
    total = x
    for value in values[::-1]:  # so that all of them must be kept
        total = sqrt(total * value)
    return total


def run():
    x, points, threads = variable(), np.linspace(1, 2, 40), set()

    def double(values):
        threads.add(threading.get_ident())
        if values.min() > 1000:
            raise KeyError
        return [2 * values]

    long = recurrence(x, ops.sqrt)
    plain = Program([x], [long], lanes=16)
    assert np.allclose(plain(points)[0], recurrence(points, np.sqrt))
    assert plain.most_frame_bytes > plain.executable.frame_bytes > 2**19
    calling = Program([x], loops.callback(double, [long], [((), float)]), lanes=16)
    try:
        calling(points + 5000)
    except KeyError:
        assert np.allclose(calling(points)[0], 2 * recurrence(points, np.sqrt))
        return threads == {threading.get_ident()}


threading.stack_size(2**19)
assert ThreadPoolExecutor(1).submit(run).result()
assert threading.stack_size() == 2**19
"""

WITH_CHANGED_INDICES = """
import numpy as np

from sievewalk.graph import arrays, constant, variable
from sievewalk.graph.node import COPY_LIMIT_BYTES
from sievewalk.native.program import Program

groups = np.random.default_rng(1).integers(20, size=COPY_LIMIT_BYTES // 8 + 1)
x, index = variable((20,)), constant(groups)
program = Program([x], [arrays.scatter_add(arrays.gather(x, [index]), [index], (20,))])
groups[::2], groups[1::2] = 2**40, -(2**40)
totals = program(np.arange(1.0, 21)[None])[0][0]
assert totals.tolist() == [len(groups[1::2]), *[0] * 18, 20 * len(groups[::2])]
"""


@pytest.mark.parametrize("script", [ON_A_SMALL_STACK, WITH_CHANGED_INDICES], ids=["stack", "indices"])
def test_process_survives(script):
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
