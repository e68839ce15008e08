"""A limit on the size of files stands in for a full disk. A crash would end the tests, so they run apart."""

import subprocess
import sys

import pytest

SAVES = """
import os, resource, numpy as np, pytest, sievewalk as sw
draws = np.random.default_rng(1).normal(size=(4, 500, 20))
small, large = sw.Fit({"x": draws[:, :, 0]}), sw.Fit({"x": draws, "y": draws[:, :, 1]})
large.save("fit.nc")
size, limits = os.path.getsize("fit.nc"), resource.getrlimit(resource.RLIMIT_FSIZE)
small.save("fit.nc")
for room in (0, 3000, size // 2, size - 1):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    with pytest.raises(sw.ModelError, match="Cannot write fit.nc: File too large"):
        large.save("fit.nc")
    assert os.listdir() == ["fit.nc"] and np.array_equal(sw.load("fit.nc")["x"], small["x"])
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
large.save("fit.nc")
assert np.array_equal(sw.load("fit.nc")["x"], draws)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_save_that_runs_out_of_room_keeps_the_old_file_and_the_process(tmp_path):
    ended = subprocess.run([sys.executable, "-c", SAVES], cwd=tmp_path, capture_output=True, check=False)
    assert (ended.returncode, ended.stderr) == (0, b"")
