"""The plans worth trying for parameters that no step names, the most promising first."""

from collections.abc import Callable, Iterator

import numpy as np

from sievewalk.graph import Array
from sievewalk.graph.derivatives import NotDifferentiableError
from sievewalk.run import hierarchy
from sievewalk.steps.base import Move
from sievewalk.steps.block import Block
from sievewalk.steps.geometry import Survey
from sievewalk.steps.gibbs import Gibbs
from sievewalk.steps.hamiltonian import Hamiltonian
from sievewalk.steps.independence import FittedIndependence
from sievewalk.steps.partition import partition
from sievewalk.steps.posterior import Posterior
from sievewalk.steps.random_walk import Walk
from sievewalk.steps.slice import SliceMove
from sievewalk.steps.tailored import Tailored

# Up to this many coordinates are better moved by slices or a walk than by gradients.
_FEW = 3
# Beyond this many, a fitted proposal is accepted only if the Laplace approximation is already close.
_MOST_FITTED_BLIND = 50


def candidates(posterior: Posterior, names: list[str], survey: Survey) -> Iterator[list[Move]]:
    integers = [name for name in names if posterior.supports[name].dtype is int]
    numbers = posterior.numbers_of(name for name in names if name not in integers)
    for moves in _continuous(posterior, numbers, survey) if len(numbers) else [[]]:
        yield [
            move
            for name in integers
            for move in Gibbs(name).moves(posterior, posterior.numbers_of([name]), survey)
        ] + moves


def _continuous(posterior: Posterior, numbers: Array, survey: Survey) -> Iterator[list[Move]]:
    whole = Block(posterior, numbers[None])
    levels, top = hierarchy.levels(posterior, numbers)
    woven = hierarchy.interwoven(levels, top, survey.modes[0].centre)

    def jumps() -> list[Move]:
        """Only a proposal that knows all the modes gets their weights right."""
        return [FittedIndependence(whole, survey)] if len(survey.modes) > 1 and not woven else []

    def weaving() -> list[Move]:
        return [Walk(block, survey) if block.width <= _FEW else _smooth(block, survey) for block in woven]

    def sweep(for_level: Callable[[hierarchy.Level], list[Move]]) -> list[Move]:
        moves = [move for level in levels for move in for_level(level)]
        return jumps() + moves + _top_moves(posterior, top, woven, survey) + weaving()

    def tailored(level: hierarchy.Level) -> list[Move]:
        try:
            return (
                [Tailored(block, survey) for block in level.blocks]
                if level.independent
                else by_gradient(level)
            )
        except NotDifferentiableError:
            return [Walk(block, survey) for block in level.blocks]

    def by_gradient(level: hierarchy.Level) -> list[Move]:
        return [
            _smooth(block, survey)
            for block in (level.blocks if level.independent else [Block(posterior, level.numbers[None])])
        ]

    if woven or (levels and levels[0].independent):
        yield sweep(tailored)
    if not woven and (len(numbers) <= _MOST_FITTED_BLIND or survey.modes[0].precision is not None):
        yield [single := FittedIndependence(whole, survey)]
        if (mixture := FittedIndependence(whole, survey, splitting=True)).room > single.room:
            yield [mixture]
    yield [*jumps(), _smooth(whole, survey), *weaving()]
    if posterior.kernel.compiled:
        yield jumps() + _slices(posterior, numbers, survey) + weaving()


def _smooth(block: Block, survey: Survey) -> Move:
    try:
        return Hamiltonian(block, survey)
    except NotDifferentiableError:
        return Walk(block, survey)


def _slices(posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
    return [SliceMove(block, survey) for block in partition(posterior, numbers, jointly=False)]


def _top_moves(
    posterior: Posterior, top: Array, woven: list[hierarchy.Interwoven], survey: Survey
) -> list[Move]:
    """Each set of hyperparameters moves apart from the rest, whose terms are usually far dearer."""
    sets = list({block.numbers.tobytes(): block.numbers[0] for block in woven}.values())
    sets.append(np.setdiff1d(top, np.concatenate([top[:0], *sets])))
    moves: list[Move] = []
    for numbers in filter(len, sets):
        if len(numbers) <= _FEW:
            moves += [move for each in numbers[:, None] for move in _slices(posterior, each, survey)]
        else:
            moves.append(_smooth(Block(posterior, numbers[None]), survey))
    return moves
