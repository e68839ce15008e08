"""Judges anybody's draws with ArviZ, in the peers' environment: judge.py DRAWS.npy"""

import json
import sys

import numpy as np
from arviz_stats.base import array_stats

LEVELS, STEP = np.array([0.05, 0.5, 0.95]), 0.02

if __name__ == "__main__":
    draws = np.ascontiguousarray(np.moveaxis(np.load(sys.argv[1]), -1, 0))
    bulk, tail = (
        array_stats.ess(draws, method="bulk"),
        array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
    )
    below, quantiles, above = np.quantile(draws, LEVELS + np.array([[-STEP], [0], [STEP]]), axis=(1, 2))
    # A quantile's standard error is that of its level, times the slope of the quantile function.
    errors = (above - below) / (2 * STEP) * np.sqrt((LEVELS * (1 - LEVELS))[:, None] / np.minimum(bulk, tail))
    verdict = {
        "bulk": bulk.min(),
        "tail": tail.min(),
        "quantiles": quantiles.tolist(),
        "errors": errors.tolist(),
    }
    print(json.dumps(verdict))
