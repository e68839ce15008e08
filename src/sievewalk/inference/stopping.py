"""How far chains have got, and the one rule for giving up."""

from collections.abc import Mapping

import numpy as np

from sievewalk.graph import Array
from sievewalk.results.entries import flatten
from sievewalk.results.screening import least_ess, suspicion

_SUSPECTS = 4  # the entries that are measured
# The budget. Cheap sweeps get the first work, about a second's. Dear ones get more: until work times sweeps
# reaches the second.
_LEAST_WORK, _WORK_BY_SWEEPS = 5e10, 1e16


def suspects(draws: Array) -> Array:
    """The entries of (chain, draw, entry) that seem to mix worst. An integer that never moves may be certain."""
    if draws.shape[2] <= _SUSPECTS or draws.shape[1] < 8:
        return np.arange(min(draws.shape[2], _SUSPECTS))
    moves = (draws != draws[0, 0]).any(axis=(0, 1)) if draws.dtype.kind == "i" else True
    return np.argsort(-np.where(moves, suspicion(draws), 0), kind="stable")[:_SUSPECTS]


def quick_ess(draws: Array) -> float:
    """The least effective size of these few entries, in their middles or tails."""
    some = np.sort(draws[:, :: 1 + draws.shape[1] // 64].reshape(-1, draws.shape[2]), axis=0)
    below = np.concatenate([draws <= some[int(share * len(some))] for share in (0.05, 0.5, 0.95)], axis=2)
    ignored = below.all(axis=(0, 1)) & (draws.dtype.kind == "i")
    return float(least_ess(below)[~ignored].min(initial=draws[..., 0].size))


def worst_mixing(draws: Mapping[str, Array]) -> float:
    return min(quick_ess(flat[:, :, suspects(flat)]) for flat in map(flatten, draws.values()))


class Progress:
    """Chains have stalled if the budget is spent, and eight times the sweeps have not doubled their effective size."""

    def __init__(self, chains: int, patience: float = 1.0) -> None:
        self._floor, self._patience, self.has_stalled = 2.0 * chains, patience, False
        self._history: list[tuple[int, float]] = []

    def note(self, sweeps: int, ess: float, work: float) -> None:
        self._history.append((sweeps, ess))
        earlier = [then for length, then in self._history if length <= sweeps / 8][-3:]
        spent = work / self._patience >= max(_LEAST_WORK, _WORK_BY_SWEEPS * self._patience / sweeps)
        self.has_stalled = bool(spent and earlier and ess < 2 * max(np.median(earlier), self._floor))
