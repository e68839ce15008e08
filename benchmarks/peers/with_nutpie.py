"""nutpie on a PyMC model compiled by Numba, one chain a core. Compilation is left out of the timing."""

import time
from pathlib import Path

import nutpie
import pymc
import pytensor.tensor
from rows import Row
from timing import Run, cores, excerpt, lengthened

FLAT = {"real": pymc.Flat, "positive": pymc.HalfFlat, "interval": pymc.Uniform}


def run_nutpie(row: Row, seconds: float, scratch: Path) -> Run:
    problem = row.build(pytensor.tensor)
    with pymc.Model() as model:
        values = {
            name: FLAT[kind](name, *bounds, shape=shape)
            for name, (kind, shape, *bounds) in problem.supports.items()
        }
        pymc.Potential("kernel", problem.kernel(**values))
    compiled = nutpie.compile_pymc_model(model)
    options = {"chains": cores(), "cores": cores(), "seed": 1, "progress_bar": False, "save_warmup": False}
    options["adaptation"] = "low_rank" if problem.nearly_normal else "diag"

    def run(draws: int) -> Run:
        start = time.perf_counter()
        trace = nutpie.sample(compiled, draws=draws, tune=300, **options)
        elapsed = time.perf_counter() - start
        return excerpt([trace.posterior[name].values for name in values], elapsed)

    nutpie.sample(compiled, draws=1, tune=20, **options)  # whatever is loaded on first use
    return lengthened(run, seconds)
