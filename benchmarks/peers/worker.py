"""One contender on one row, in this process: worker.py ROW CONTENDER SECONDS SCRATCH [POSTERIORDB]"""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from rows import Score, rows

MODULES = {"numpyro": "jax", "blackjax": "jax", "emcee": "jax", "bayesm": "r", "jags": "r"}
SCORED_APART = {Score.NEW_PROCESS: "new_process", Score.EXACT: "exact"}

if __name__ == "__main__":
    name, contender, seconds, scratch, *folder = sys.argv[1:]
    row = rows(Path(*folder) if folder else None)[name]
    module = SCORED_APART.get(row.score, f"with_{MODULES.get(contender, contender)}")
    run = getattr(import_module(module), f"run_{contender}")(
        row, float(seconds) * row.patience, Path(scratch)
    )
    np.save(Path(scratch, "draws.npy"), run.draws)
    Path(scratch, "run.json").write_text(
        json.dumps({"share": run.share, "seconds": run.seconds, **run.facts})
    )
