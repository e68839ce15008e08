"""How a hierarchical model's cost grows with its groups: `python benchmarks/groups.py`."""

import sys
import time
from pathlib import Path

import numpy as np

import sievewalk as sw

sys.path.insert(0, str(Path(__file__).parent / "peers"))
import workloads


def seconds(model: sw.Model, **options: int) -> float:
    start = time.perf_counter()
    sw.sample(model, keep=["mu", "tau"], rng=1, **options)
    return time.perf_counter() - start


if __name__ == "__main__":
    print("| Groups | Seconds to an ESS of 4,000 | A sweep of one chain, ns a group |\n|---|---|---|")
    for groups in (50, 500, 5000, 50_000):
        kernel = workloads.binomial(np, groups).kernel
        model = sw.Model(kernel, theta=sw.Real(groups), mu=sw.Real(), tau=sw.Positive())
        whole, thin = seconds(model), 100_000 // groups + 1
        # The difference between two runs leaves out compilation and warm-up.
        short, long = (seconds(model, draws=draws, thin=thin, threads=1) for draws in (100, 300))
        print(f"| {groups:,} | {whole:.1f} | {1e9 * (long - short) / (16 * 200 * thin * groups):.0f} |")
