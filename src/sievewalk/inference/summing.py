"""Chooses the integers to sum out, and how many of their values."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from sievewalk.graph import Array
from sievewalk.graph.passes.tabulate import TooManyValuesError
from sievewalk.graph.passes.work import work
from sievewalk.steps.base import Step
from sievewalk.steps.gibbs import Gibbs
from sievewalk.target.cells import Cells, Piece, lay_out, pieces_of
from sievewalk.target.summed import Summed, bounds
from sievewalk.target.target import Target

# A few integers mix well by Gibbs, so their sum must be cheap. Many do not, and only memory limits theirs.
_MANY, _WORK_OF_FEW = 16, 1e6
_MOST_ENTRIES = 2**23  # of a table, unless it has only a few states
_FEW_STATES, _MOST_STATES = 16, 2048
_FIRST_WINDOW = 48


def summed_targets(whole: Target, steps: Sequence[Step]) -> Iterator[Summed]:
    """The target with integers summed out, if that is likely to pay. Long ranges get ever longer windows."""
    # The user's own draws and proposals may read the integers, and Gibbs draws from full conditionals.
    if not whole.kernel.compiled or any(isinstance(step, Gibbs) or not step.self_tuning for step in steps):
        return
    if not 0 < len(whole.integers) < whole.size:
        return
    spared = {name for step in steps for name in step.names}
    names = [
        name
        for name in whole.names_of(whole.integers)
        if name not in spared and whole.supports[name].extent[0] > -np.inf
    ]
    alone = sorted(([name] for name in names), key=lambda each: -whole.free[each[0]].size)
    for chosen in [names, *alone] if len(names) > 1 else alone:
        found = False
        with contextlib.suppress(TooManyValuesError):
            for target in _windows(whole, chosen):
                found = True
                yield target
        if found:
            return


def _windows(whole: Target, names: list[str]) -> Iterator[Summed]:
    numbers, (low, high) = whole.numbers_of(names), bounds(whole, names)
    numbering = {whole.free[name]: np.searchsorted(numbers, whole.numbers[name]) for name in names}
    if (pieces := pieces_of(whole.factors_with(numbers), numbering)) is None:
        return
    counts: Array = high - low + 1
    cells, window = lay_out(pieces, counts), _FIRST_WINDOW
    while cells.chains == len(numbers) >= _MANY and counts.max() > 2 * window:
        if not _pays(pieces, short := lay_out(pieces, np.minimum(counts, window))):
            return
        yield Summed(whole, names, pieces, short)
        window *= 2
    if _pays(pieces, cells):
        yield Summed(whole, names, pieces, cells)


def _pays(pieces: list[Piece], cells: Cells) -> bool:
    if (states := cells.states.max()) > _MOST_STATES:
        return False
    columns = [states ** min(piece.integers.shape[1], 1 + (cells.steps > 1)) for piece in pieces]
    if cells.size < _MANY:
        return bool(max(columns) * work([piece.entries for piece in pieces]) <= _WORK_OF_FEW)
    entries = max(each * piece.entries.size for each, piece in zip(columns, pieces, strict=True))
    return bool(max(columns) <= _FEW_STATES or entries <= _MOST_ENTRIES)
