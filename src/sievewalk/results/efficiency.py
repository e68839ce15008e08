"""Numerical efficiency, as in `numEff` of bayesm (Rossi, Allenby and McCulloch 2005).

The weights are those of Newey and West (1987). The window is short, so it flatters slow chains:
it compares samplers, and never judges convergence.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.errors import ModelError
from sievewalk.results.entries import Array, series_blocks, standardise
from sievewalk.results.mixing import autocovariance


class NumericalEfficiency(NamedTuple):
    """`f` draws are worth one independent draw; `stderr` is that of the mean; `m` lags were used."""

    f: float
    stderr: float
    m: int


def num_eff(x: ArrayLike) -> NumericalEfficiency:
    """The numerical efficiency of one chain. If it never moved, `f` and `stderr` are infinite."""
    try:
        chain = np.asarray(x, dtype=float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"num_eff needs a series of numbers: {error}") from None
    if chain.ndim != 1:
        raise ModelError(
            f"num_eff needs one series, not an array of shape {chain.shape}. "
            "Pass one chain of one entry, such as fit['beta'][0]."
        )
    f = float(inefficiency(chain[None, :, None])[0, 0])
    scaled, unit = standardise(chain[None, None])
    stderr = unit[0] * scaled.std(ddof=1) * math.sqrt(f / len(chain)) if f < math.inf else math.inf
    return NumericalEfficiency(f, float(stderr), _window(len(chain)))


def inefficiency(draws: Array) -> Array:
    """`num_eff`'s f for each series of (chain, draw, entry), as (chain, entry). Infinite if constant."""
    chains, length, entries = draws.shape
    if length < 2:
        raise ModelError(f"Numerical efficiency needs at least 2 draws, not {length}. Take more draws.")
    if not np.isfinite(draws).all():
        raise ModelError("Numerical efficiency needs finite draws. Remove the NaN or infinite values.")
    window = _window(length)
    weights = 1 - np.arange(1, window + 1) / (window + 1)
    factors = []
    for block in series_blocks(draws):
        scaled, unit = standardise(block.reshape(-1, 1, length))
        covariance = autocovariance(scaled, window + 1)
        ratio = np.full(len(unit), np.inf)
        np.divide(covariance[:, 1:] @ weights, covariance[:, 0], out=ratio, where=unit > 0)
        factors.append(1 + 2 * ratio)
    return np.concatenate(factors).reshape(entries, chains).T


def _window(length: int) -> int:
    # The order of operations is bayesm's: another could round to the other side of a whole number.
    return math.floor(min(length, 100 / math.sqrt(5000) * math.sqrt(length)))
