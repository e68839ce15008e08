"""Gives every parameter a move, and makes any choice by successive halving: Jamieson and Talwalkar (2016).

Candidates are ranked by their effective draws for their work. The second may spend a quarter of what a run with the
leader would cost, compilation included, and each further one half as much. So the losers add at most a half.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import NotDifferentiableError
from sievewalk.inference.warmup import FIRST_WINDOW, Warmup
from sievewalk.runtime.chains import Chains, Run
from sievewalk.steps.base import Step
from sievewalk.steps.gibbs import Gibbs
from sievewalk.steps.lattice import Lattice
from sievewalk.steps.selection import Selection
from sievewalk.target.indicators import indicators
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target
from sievewalk.target.ties import ties

# The plan may not depend on what was asked for, or asking for more could not continue the same run.
_USUAL_ESS = 4000
_WORTHWHILE = 1.5  # a smaller gain would not repay the trial
_COMPILING, _COMPILING_A_NODE = 4e9, 2e7  # as work


def assign(target: Target, steps: Sequence[Step]) -> tuple[list[tuple[Step, Array]], Array]:
    """Each step with its coordinates, and the continuous ones that are left over. Integers have steps of their own."""
    for step in steps:
        if unknown := [name for name in step.names if name not in target.supports]:
            raise ModelError(
                f"{step} names {unknown[0]!r}, but the parameters are {', '.join(target.supports)}."
            )
    left = [name for name in target.supports if not any(name in step.names for step in steps)]
    continuous = [name for name in left if target.supports[name].dtype is float]
    unnamed = [step for step in steps if not step.names]
    if unnamed and not continuous:
        raise ModelError(
            f"No continuous parameter remains for {unnamed[0]}. Name its parameters, or remove it."
        )
    assigned = [(step, target.numbers_of(step.names or continuous)) for step in steps]
    integers = target.numbers_of(name for name in left if name not in continuous)
    rest = target.numbers_of([] if unnamed else continuous)
    single = integers
    if (found := ties(target)) and np.isin(found.numbers, integers).all():
        assigned.append((Lattice(target, found), found.numbers))
        single = np.setdiff1d(single, found.numbers)
    if len(governing := np.intersect1d(integers, indicators(target))):
        with contextlib.suppress(NotDifferentiableError):
            assigned.append((selection := Selection(target, governing), governing))
            single, rest = np.setdiff1d(single, governing), rest[~np.isin(rest, selection.coefficients)]
    assigned += [(Gibbs(name), target.numbers_of([name])) for name in target.names_of(single)]
    return assigned, rest


def race(run: Run, survey: Survey, candidates: Iterator[list[Move]]) -> list[Warmup]:
    """Those that were tried, the best first. That one is warm."""
    compiling = _COMPILING + _COMPILING_A_NODE * len(ancestry([run.target.density]))
    trials, entrant = [Warmup(Chains(run, next(candidates), survey.starts), survey, compiling)], None
    while True:
        trials.sort(key=lambda trial: -trial.efficiency)
        leader, *others = trials
        *allowances, for_entrant = (_expected_cost(leader) / 2 ** (rank + 2) for rank in range(len(trials)))
        promising = (
            trial
            for trial, allowance in zip(others, allowances, strict=True)
            if not trial.finished
            and trial.hoped_efficiency > _WORTHWHILE * leader.efficiency
            and trial.spent + trial.next_length * trial.chains.work / 2 < allowance
        )
        if trial := next(promising, None):
            trial.extend()
            continue
        if compiling < for_entrant:
            # One that would lose even if every other sweep gave a fresh draw is passed over.
            entrant = next(
                (
                    each
                    for each in chain([entrant] * bool(entrant), candidates)
                    if each and 2 * _WORTHWHILE * _work(each) * leader.efficiency < 1
                ),
                None,
            )
        if entrant and compiling + FIRST_WINDOW * len(survey.starts) * _work(entrant) < for_entrant:
            # It takes over where the leader has got to, or it might win by never finding what that one struggles with.
            trials.append(trial := Warmup(Chains(run, entrant, leader.chains.points), survey, compiling))
            trial.latest, entrant = leader.latest if leader.settled else None, None
            trial.extend()
        elif leader.finished:
            return trials
        else:
            leader.extend()


def _work(moves: list[Move]) -> float:
    return sum(move.work for move in moves)


def _expected_cost(trial: Warmup) -> float:
    """Of a whole run. Until it settles, all that is known is that this is well above its cost so far."""
    if trial.settled and trial.efficiency:
        return trial.spent + _USUAL_ESS / trial.efficiency
    return math.inf if trial.finished else 2 * trial.spent
