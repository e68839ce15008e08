"""Chooses the integers to sum out, and how many of their values, and sees that the sum suits the modes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Array, constant, ops, variable
from sievewalk.graph.passes.dependence import WIDEST
from sievewalk.graph.passes.tabulate import TooManyValuesError
from sievewalk.graph.passes.work import work
from sievewalk.inference.branches import climb_variants, peaks_given
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.steps.base import Step
from sievewalk.steps.gibbs import Gibbs
from sievewalk.target.cells import Cells, Piece, lay_out, pieces_of
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.indicators import indicators
from sievewalk.target.summed import Summed, TruncationError, UnsuitedSumError, bounds
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target
from sievewalk.target.ties import tied

# A few integers mix well by Gibbs, so their sum must be cheap. Many do not, and only memory limits theirs.
_WORK_OF_FEW = 1e6
_MOST_ENTRIES = 2**23  # of a table, unless it has only a few states
_FEW_STATES, _MOST_STATES = 16, 2048
_FIRST_WINDOW = 48
_STRIDES = 4 ** np.arange(1, 5)
_FAR_BELOW = 10  # in nats, under the heaviest mode


def summed_targets(whole: Target, steps: Sequence[Step]) -> Iterator[Summed]:
    """The target with integers summed out, if that is likely to pay. Long ranges get ever longer windows."""
    # The user's own draws and proposals may read the integers, and Gibbs draws from full conditionals.
    if not whole.kernel.compiled or any(isinstance(step, Gibbs) or not step.self_tuning for step in steps):
        return
    if not 0 < len(whole.integers) < whole.size:
        return
    # Summing out an integer that switches coefficients on and off would leave a spike that no sampler finds.
    spared = {
        *whole.names_of(np.union1d(indicators(whole), tied(whole))),
        *(name for step in steps for name in step.names),
    }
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
    if cells.are_few and len(numbers) < len(whole.integers):  # the others' updates would only get dearer
        return
    if cells.are_few and _joins_a_group(whole, numbers):
        return
    may_cut = cells.steps == 1 and not cells.are_few and np.bincount(cells.cell, counts >= window).max() == 1
    while may_cut and counts.max() > 2 * window:
        if not _pays(pieces, short := lay_out(pieces, np.minimum(counts, window))):
            return
        yield Summed(whole, names, pieces, short)
        window *= 2
    if _pays(pieces, cells):
        yield Summed(whole, names, pieces, cells)


def _joins_a_group(whole: Target, numbers: Array) -> bool:
    """Whether the sum would make one dense term of a large group or field, and so lose the moves that suit that."""
    involved = np.concatenate([whole.involved[factor] for factor in whole.factors_with(numbers)])
    if len(involved := np.setdiff1d(involved, numbers)) <= WIDEST:
        return False
    hierarchy = Hierarchy(whole, np.setdiff1d(np.arange(whole.size), numbers))
    return hierarchy.has_hyperparameters and len(np.intersect1d(involved, hierarchy.latent)) > WIDEST


def _pays(pieces: list[Piece], cells: Cells) -> bool:
    if (states := cells.states.max()) > _MOST_STATES:
        return False
    columns = [states ** min(piece.integers.shape[1], 1 + (cells.steps > 1)) for piece in pieces]
    if cells.are_few:
        return bool(max(columns) * work([piece.entries for piece in pieces]) <= _WORK_OF_FEW)
    entries = max(each * piece.entries.size for each, piece in zip(columns, pieces, strict=True))
    return bool(max(columns) <= _FEW_STATES or entries <= _MOST_ENTRIES)


@np.errstate(all="ignore")
def suitable_survey(search: Callable[[], Survey], evaluator: Evaluator) -> Survey:
    """What the search finds, unless that tells against a sum."""
    if not isinstance(target := evaluator.target, Summed):
        return search()
    try:
        survey = search()
    except (
        ModelError
    ) as error:  # with the integers, there are more ways to find a start, or to say what is wrong
        raise (TruncationError if target.is_truncated else UnsuitedSumError) from error
    if target.is_truncated:
        if not evaluator.has_gradient:  # with which to look beyond the window
            raise UnsuitedSumError
        points = np.vstack([survey.starts, *(mode.centre for mode in survey.modes)])
        points = np.vstack([points, _rivals_beyond(evaluator, target, survey)])
        if evaluator.run(evaluator.compile([target.may_lose_mass]), points)[0].any():
            raise TruncationError
    if not survey.complete and target.cells.are_few:  # as when each value makes a mode
        raise UnsuitedSumError
    return survey


def _rivals_beyond(evaluator: Evaluator, target: Summed, survey: Survey) -> Array:
    """Peaks of coarse sums over far longer windows. From the known modes, the values out there seem impossible."""
    mode, (low, high) = survey.modes[0], bounds(target.whole, target.summed)
    reach, number = np.full(target.size, np.inf), variable(())
    held = np.where(target.cut, np.minimum(low + _STRIDES[:, None] * target.window // 2, high), np.nan)
    peaks = peaks_given(evaluator, mode, reach, held)
    density = constant(0.0)
    for at, stride in enumerate(_STRIDES.tolist()):
        density = ops.where(ops.equal(number, at), target.coarse_density(stride), density)
    peaks, heights = climb_variants(evaluator, density, number, peaks, mode.widths, reach)
    return np.asarray(peaks[heights > evaluator.values(mode.centre[None])[0] - _FAR_BELOW])
