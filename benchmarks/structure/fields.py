"""How the time for a lattice grows with the work of its factor: `python benchmarks/structure/fields.py`."""

import sys
import time

import numpy as np
from scipy.fft import idctn

import sievewalk as sw
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.target import Target


def lattice(side: int) -> sw.Model:
    rng, waves = np.random.default_rng(1), 2 - 2 * np.cos(np.pi * np.arange(side) / side)
    field = idctn(0.3 * rng.normal(size=(side, side)) / np.sqrt(waves[:, None] + waves + 0.05), norm="ortho")
    y = field + rng.normal(size=field.shape)

    def kernel(x, sd):
        roughness = sum(np.sum(np.diff(x, axis=axis) ** 2) for axis in (0, 1)) + 0.05 * np.sum(x**2)
        return -np.sum((y - x) ** 2) / 2 - roughness / (2 * sd**2) - x.size * np.log(sd) - sd

    return sw.Model(kernel, x=sw.Real((side, side)), sd=sw.Positive())


if __name__ == "__main__":
    print("| Cells | Multiplications in a factorisation | Seconds to an ESS of 4,000 |\n|---|---|---|")
    for side in map(int, sys.argv[1:] or (32, 100, 316)):
        model, start = lattice(side), time.perf_counter()
        sw.sample(model, keep=["sd"], rng=1)
        seconds, target = time.perf_counter() - start, Target(model.snapshot())
        (normal,) = Hierarchy(target, np.arange(target.size)).field.levels[0].normals
        print(
            f"| {side**2:,} | {normal.algebra.elimination.multiplications:,.0f} | {seconds:.1f} |", flush=True
        )
