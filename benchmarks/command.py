"""The command, regressions and summaries, each in a new process: `python benchmarks/command.py`.

Every figure is the best of several runs, after one that fills Python's cache of bytecode. POSIX only.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONSUMPTION = Path(__file__).parents[1] / "examples" / "consumption.csv"
COMMAND = ["-m", "sievewalk"]
REGRESS = f"""
import sievewalk as sw
print(sw.regress("CONS ~ Y", {str(CONSUMPTION)!r}, rng=1).summary())
"""
SAMPLE = f"""
import numpy as np, sievewalk as sw
_, y, x = np.loadtxt({str(CONSUMPTION)!r}, delimiter=",", skiprows=1).T
def kernel(alpha, beta, sigma):
    return -len(y) * np.log(sigma) - np.sum((y - alpha - beta * x) ** 2) / (2 * sigma**2)
print(sw.sample(sw.Model(kernel, alpha=sw.Real(), beta=sw.Real(), sigma=sw.Positive()), rng=1).summary())
"""
FIT = "import numpy as np, sievewalk as sw; fit = sw.Fit({'x': np.random.default_rng(1).normal(size=%r)})\n"
MILLION_ROWS = """
import sys, numpy as np
rng = np.random.default_rng(1)
x = rng.normal(size=(1_000_000, 5))
table = np.column_stack([x.sum(axis=1) + rng.normal(size=len(x)), x])
np.savetxt(sys.argv[1], table, "%.6f", ",", header="y,a,b,c,d,e", comments="")
"""


def run(arguments):
    """Wall seconds, processor seconds and peak megabytes."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start, quiet = time.perf_counter(), dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {arguments}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        table, picture = Path(folder, "million.csv"), Path(folder, "fit.png")
        run(["-c", MILLION_ROWS, table])
        jobs = {
            "--help": [*COMMAND, "--help"],
            "CSV to summary: the command": [*COMMAND, "regress", "CONS ~ Y", CONSUMPTION, "--seed", 1],
            "CSV to summary: sw.regress": ["-c", REGRESS],
            "CSV to summary: sw.sample": ["-c", SAMPLE],
            "a million rows, 5 predictors": [*COMMAND, "regress", "y ~ a+b+c+d+e", table, "--seed", 1],
            "summary, 16 x 500 x 500": ["-c", FIT % ((16, 500, 500),) + "print(fit.summary())"],
            "overview, 16 x 62,500 x 3": [
                "-c",
                FIT % ((16, 62_500, 3),) + f"fit.plot().savefig({str(picture)!r})",
            ],
        }
        print(f"{'':32}{'wall s':>8}{'CPU s':>8}{'MB':>6}")
        for name, arguments in jobs.items():
            wall, processor, megabytes = min([run(arguments) for _ in range(4)][1:])
            print(f"{name:32}{wall:8.2f}{processor:8.2f}{megabytes:6.0f}", flush=True)
