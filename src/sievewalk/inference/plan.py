"""Gives every parameter a move. Where there is a choice, it is made by successive halving: Jamieson and Talwalkar (2016).

Candidates are ranked by their effective draws for their work. Each may spend half as much as the one above it,
compilation included, so that all the losers together cost at most half as much again as the winner.
"""

from collections.abc import Iterator, Sequence

from sievewalk.adapt.base import Move
from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.graph.node import ancestry
from sievewalk.inference.warmup import FIRST_WINDOW, Warmup
from sievewalk.runtime.chains import Chains, Run
from sievewalk.steps.base import Step
from sievewalk.steps.gibbs import Gibbs
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target

# The plan may not depend on what was asked for, or asking for more could not continue the same run.
_USUAL_ESS = 8000
_COMPILING, _COMPILING_A_NODE = 4e9, 2e7  # as work


def assign(target: Target, steps: Sequence[Step]) -> tuple[list[tuple[Step, Array]], Array]:
    """Each step with its coordinates, and the continuous ones that are left over. Integers are enumerated."""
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
    steps = [*steps, *(Gibbs(name) for name in left if name not in continuous)]
    assigned = [(step, target.numbers_of(step.names or continuous)) for step in steps]
    return assigned, target.numbers_of([] if unnamed else continuous)


def race(run: Run, survey: Survey, candidates: Iterator[list[Move]]) -> list[Warmup]:
    """Those that were tried, the best first. That one is warm."""
    compiling = _COMPILING + _COMPILING_A_NODE * len(ancestry([run.target.density]))
    trials, entrant = [Warmup(Chains(run, next(candidates), survey.starts), survey)], None
    trials[0].spent = compiling
    while True:
        trials.sort(key=lambda trial: -trial.efficiency)
        leader, *others = trials
        # Until it settles, nothing is known of the leader's whole cost but that it is several times that so far.
        whole = leader.spent + (
            _USUAL_ESS / leader.efficiency if leader.settled and leader.efficiency else leader.spent
        )
        untrusted = leader.finished and not (leader.settled and leader.efficiency)
        shares = [float("inf") if untrusted else whole / 2 ** (rank + 2) for rank in range(len(trials))]
        due = [
            trial
            for trial, share in zip(others, shares, strict=False)
            if not trial.finished
            and trial.best_case > leader.efficiency
            and trial.spent + trial.next_length * trial.chains.work / 2 < share
        ]
        if due:
            due[0].extend()
        elif compiling < shares[-1] and (entrant := entrant or next(candidates, None)):
            work = sum(move.work for move in entrant)
            if 2 * work * leader.efficiency > 1:  # it would lose even if every other sweep gave a fresh draw
                entrant = None
                continue
            if compiling + FIRST_WINDOW * len(survey.starts) * work > shares[-1]:
                if leader.finished:
                    return trials
                leader.extend()
                continue
            # It takes over where the leader has got to, or it might win by never finding what that one struggles with.
            trials.append(trial := Warmup(Chains(run, entrant, leader.chains.points), survey))
            trial.spent, trial.latest, entrant = compiling, leader.latest if leader.settled else None, None
            trial.extend()
        elif leader.finished:
            return trials
        else:
            leader.extend()
