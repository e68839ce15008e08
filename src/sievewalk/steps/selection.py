"""The default step for indicators, which moves them with the coefficients that they govern integrated out."""

import math

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.adapt.moments import Covariance
from sievewalk.adapt.selection import References, Shares
from sievewalk.adapt.step_size import StepSize
from sievewalk.graph import Array
from sievewalk.graph.passes.dependence import WIDEST
from sievewalk.samplers.collapsed import Carrying, Collapsed, Refresh
from sievewalk.samplers.flips import Flips
from sievewalk.samplers.pairs import Pairs
from sievewalk.samplers.random_walk import Walk
from sievewalk.samplers.split_hamiltonian import QUARTER_TURN
from sievewalk.steps.base import Step
from sievewalk.steps.random_walk import best_acceptance, first_scale
from sievewalk.target.block import Block
from sievewalk.target.coefficients import Coefficients, companions
from sievewalk.target.indicators import MANY, is_separable, switches
from sievewalk.target.partition import Neighbours
from sievewalk.target.surrogate import is_paired
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target

_FEWEST_UNITS, _MOST_COMPANIONS, _MOST_SCALES = 4, 64, 8
# A flip that was certain could undo itself in the next try.
_LIKELIEST_FLIP = 0.75


class Selection(Step):
    """Each group is some indicators with their coefficients: one unit, or many that are independent."""

    self_tuning = True

    def __init__(self, target: Target, indicators: Array) -> None:
        super().__init__(*target.names_of(indicators))
        self.groups = [
            Carrying(own, Coefficients(Block(target, governed)))
            for own, governed in _tables(target, indicators)
        ]
        self.coefficients = np.concatenate([each.coefficients.block.numbers.ravel() for each in self.groups])

    def moves(self, target: Target, numbers: Array, survey: Survey) -> list[Move]:
        moves = []
        for group in self.groups:
            coefficients, scales = group.coefficients, self._scales(group.coefficients)
            moves.append(_refresh(coefficients, survey))
            if group.width > MANY and is_paired(group.numbers[0], coefficients):
                moves += [
                    _flips(group, survey, 1, period=4),
                    Move(Pairs(group), {"step size": [1.0]}, StepSize(0.4, largest=1)),
                ]
                coefficients = coefficients.off_only()
            else:
                moves.append(_flips(group, survey, 1 + 2 * min(math.isqrt(group.width - 1), 4)))
            if 0 < len(scales) <= _MOST_SCALES:
                tries = len(scales) * (1 if coefficients is group.coefficients else 6)
                moves.append(_walk(Carrying(scales[None], coefficients), survey, tries))
        return moves

    def _scales(self, coefficients: Coefficients) -> Array:
        target = coefficients.target
        near = np.concatenate([target.involved[factor] for factor in coefficients.block.factors])
        return np.setdiff1d(near, np.concatenate([self.coefficients, target.integers]))


def _refresh(coefficients: Coefficients, survey: Survey) -> Move:
    points, own = np.vstack([mode.centre for mode in survey.modes]), coefficients.block.numbers
    references = References(coefficients)
    tuning = references.tuning({"on": points[0, own], "off": coefficients.peak_when_off(points[0])}, points)
    return Move(
        Refresh(coefficients),
        {**tuning, "step size": [QUARTER_TURN]},
        references,
        StepSize(
            0.25 if coefficients.is_exact else 0.8,
            lambda info: (info["accepted"].mean(keepdims=True), 1.0),
            order=2,
            largest=QUARTER_TURN,
        ),
    )


def _flips(block: Carrying, survey: Survey, tries: int, period: int = 1) -> Move:
    shares = Shares(block)
    return Move(
        Collapsed(block, Flips(), tries, period),
        {**shares.tuning(survey.starts), "step size": np.full(block.units, _LIKELIEST_FLIP)},
        shares,
        StepSize(0.3, largest=_LIKELIEST_FLIP),
    )


def _walk(block: Carrying, survey: Survey, tries: int) -> Move:
    shape = survey.modes[0].ellipsoid(block.numbers)
    return Move(
        Collapsed(block, Walk(), tries),
        {"step size": [first_scale(block)], "factor": shape.factor},
        StepSize(best_acceptance(block)),
        Covariance(block, shape, keeps_volume=True),
    )


def _tables(target: Target, indicators: Array) -> list[tuple[Array, Array]]:
    found = switches(target)
    governed = np.unique(found.coefficients[np.isin(found.indicators, indicators)])
    tables = Neighbours(target, np.concatenate([indicators, governed])).components(WIDEST) or []
    kinds = [np.isin(table, indicators) for table in tables]
    if sum(map(len, tables)) >= _FEWEST_UNITS and all(
        (each == each[0]).all() and 0 < each.mean() < 1 for each in kinds
    ):
        return [(table[:, kind[0]], table[:, ~kind[0]]) for table, kind in zip(tables, kinds, strict=True)]
    others = companions(target, governed)
    # Many coefficients that are independent, as the effects of groups are, need no factorisation by themselves.
    independent = len(governed) > MANY and all(
        is_separable(target, each, governed) for each in target.factors_with(governed)
    )
    alone = independent or len(others) > _MOST_COMPANIONS
    return [(indicators[None], (governed if alone else np.union1d(governed, others))[None])]
