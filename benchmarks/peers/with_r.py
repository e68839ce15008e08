"""bayesm and JAGS. They have one thread, so each core gets a process, and the slowest one's time counts."""

import subprocess
from functools import partial
from pathlib import Path

import numpy as np
from rows import Row
from timing import Run, cores, excerpt, lengthened


def run_in_r(peer: str, row: Row, seconds: float, scratch: Path) -> Run:
    problem, model = row.build(np), getattr(row.build, "func", row.build).__name__
    for name, array in problem.data.items():
        np.concatenate([[array.ndim], array.shape, array.ravel("F")]).astype(float).tofile(
            scratch / f"{name}.data"
        )
    entries = sum(int(np.prod(shape)) for _, shape, *_ in problem.supports.values())
    command = ["Rscript", Path(__file__).with_name("peers.R"), f"{peer}_{model}", scratch]

    def run(draws: int) -> Run:
        chains = [subprocess.Popen([*command, str(draws), str(seed)]) for seed in range(cores())]
        if any([chain.wait() for chain in chains]):  # noqa: C419 (waits for every one)
            raise SystemExit(1)  # R has said why
        outputs = np.array([np.fromfile(scratch / f"{seed}.draws") for seed in range(cores())])
        return excerpt([outputs[:, 1:].reshape(cores(), -1, entries)], outputs[:, 0].max())

    return lengthened(run, seconds)


run_bayesm, run_jags = partial(run_in_r, "bayesm"), partial(run_in_r, "jags")
