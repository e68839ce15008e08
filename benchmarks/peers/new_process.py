"""From a CSV to a printed summary, timed from outside: imports and compilation count for both sides."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from rows import Row
from timing import Run, excerpt


def write_table(row: Row, scratch: Path) -> Path:
    data, path = row.build(np).data, scratch / "data.csv"
    np.savetxt(path, np.column_stack(list(data.values())), "%.8f", ",", header=",".join(data), comments="")
    return path


def seconds_for(arguments: list, saving: list) -> float:
    """An untimed run saves the draws and fills the disk's cache. The better of the next two counts."""
    times = []
    for extra in (saving, [], []):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments, *extra], check=True)
        times.append(time.perf_counter() - start)
    return min(times[1:])


def run_sievewalk(row: Row, seconds: float, scratch: Path) -> Run:
    import sievewalk as sw

    command = ["-m", "sievewalk", "regress", "y ~ x", write_table(row, scratch), "--seed", "1"]
    elapsed = seconds_for(command, ["--save", scratch / "fit.nc"])
    fit = sw.load(scratch / "fit.nc")
    return excerpt([fit[name] for name in sorted(fit, key="sigma".__eq__)], elapsed)


def run_numpyro(row: Row, seconds: float, scratch: Path) -> Run:
    command = [Path(__file__).with_name("numpyro_script.py"), write_table(row, scratch)]
    elapsed = seconds_for(command, [scratch / "fit.npy"])
    return excerpt([np.load(scratch / "fit.npy")], elapsed)
