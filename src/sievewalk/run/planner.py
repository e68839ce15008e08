"""Gives every parameter a move: tries candidates in warm-up, and keeps the most effective for its work."""

import itertools
import math
from collections.abc import Iterator, Sequence

from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.graph.node import ancestry
from sievewalk.run.candidates import candidates
from sievewalk.run.chains import Chains, Run
from sievewalk.run.hierarchy import Hierarchy
from sievewalk.run.warmup import FIRST_WINDOW, Warmup
from sievewalk.steps.base import Move, Step
from sievewalk.steps.geometry import Survey
from sievewalk.steps.gibbs import Gibbs
from sievewalk.steps.posterior import Posterior

# Trials within this factor of the best are too close to rank until a window of each has this ESS.
_CLOSE, _CLEAR_ESS = 3, 600
_FIRST_TRIAL = (
    8 * FIRST_WINDOW
)  # the window that a trial reaches before it yields, unless its sweeps are dear
_MOST_RELAPSES = 3
# Another candidate is worth trying only if drawing the usual sample with the best so far would be this many
# times the work of the whole race, and of drawing it with that candidate.
_WORTHWHILE_GAIN, _USUAL_ESS, _COMPILING, _COMPILING_A_NODE = 2.5, 10_000, 3e9, 1e7


def assign(posterior: Posterior, steps: Sequence[Step]) -> tuple[list[tuple[Step, Array]], Hierarchy | None]:
    """Each step with its coordinates, and the continuous ones that are left over. Integers are enumerated."""
    for step in steps:
        if not isinstance(step, Step):
            raise ModelError(f"steps must be a list such as [sw.RandomWalk()], but it holds {step!r}.")
        if unknown := [name for name in step.names if name not in posterior.supports]:
            raise ModelError(
                f"{step} names {unknown[0]!r}, but the parameters are {', '.join(posterior.supports)}."
            )
    left = [name for name in posterior.supports if not any(name in step.names for step in steps)]
    continuous = [name for name in left if posterior.supports[name].dtype is float]
    unnamed = [step for step in steps if not step.names]
    if unnamed and not continuous:
        raise ModelError(
            f"No continuous parameter remains for {unnamed[0]}. Name its parameters, or remove it."
        )
    steps = [*steps, *(Gibbs(name) for name in left if name not in continuous)]
    rest = Hierarchy(posterior, posterior.numbers_of(continuous)) if continuous and not unnamed else None
    return [(step, posterior.numbers_of(step.names or continuous)) for step in steps], rest


class Planner:
    """A race, which can be taken up again if its winner proves worse than it seemed."""

    def __init__(
        self, run: Run, survey: Survey, assigned: list[tuple[Step, Array]], left: Hierarchy | None
    ) -> None:
        self.run, self.survey, self.has_choice = run, survey, left is not None
        self.trials: list[Warmup] = []
        self._promises = 0
        self._untried: Iterator[list[Move]] = (
            [move for step, numbers in assigned for move in step.moves(run.posterior, numbers, survey)]
            + extra
            for extra in (candidates(left, survey) if left else [[]])
        )
        self._nodes, self._compiled = len(ancestry([run.posterior.density])), 0.0

    def choose(self) -> Warmup:
        """Chains under the best moves. If there was a choice, they are already warm."""
        if not self.has_choice:
            self.trials += [Warmup(Chains(self.run, moves, self.survey.starts)) for moves in self._untried]
            return self.trials[0]
        passed_over = []
        while self._budget > _WORTHWHILE_GAIN * _COMPILING and (moves := next(self._untried, None)):
            if not self._enter(moves):
                passed_over.append(moves)
        self._untried = itertools.chain(passed_over, self._untried)
        while waiting := list(filter(self._deserves_more, self.trials)):
            min(waiting, key=lambda trial: trial.spent).extend()
        self._rank_rivals()
        return max(self.trials, key=_merit)

    def _rank_rivals(self) -> None:
        while True:
            close = [trial for trial in self.trials if _work_left(trial) < _CLOSE * self._budget]
            vague = [trial for trial in close if trial.ess < _CLEAR_ESS and not trial.exhausted]
            if len(close) < 2 or not vague:
                return
            min(vague, key=lambda trial: trial.ess).extend()

    def take_promise(self, winner: Warmup) -> float:
        """The effective draws a sweep to expect, short of which the race is taken up again. Only so many are given."""
        self._promises += 1
        return winner.ess / winner.window if winner.mixed and self._promises <= _MOST_RELAPSES else 0.0

    def _deserves_more(self, trial: Warmup) -> bool:
        """Until it settles, or has had a fair share of what the best would still need."""
        share = 1 / 8 if trial.stirring else 1 / 32
        return not (trial.settled or trial.exhausted) and trial.spent < share * self._budget

    @property
    def _budget(self) -> float:
        return min(map(_work_left, self.trials), default=math.inf)

    def _enter(self, moves: list[Move]) -> bool:
        compiling = _COMPILING + _COMPILING_A_NODE * self._nodes * len(moves)
        best, budget = max(self.trials, key=_merit, default=None), self._budget
        racing = self._compiled + compiling + sum(trial.spent for trial in self.trials if trial is not best)
        least = _USUAL_ESS * sum(move.work for move in moves)  # if every sweep gave a fresh draw
        if budget < _WORTHWHILE_GAIN * max(racing, least):
            return False
        # It takes over where another has got to, or it might win by never finding what that one is struggling with.
        start = best.chains.points if best else self.survey.starts
        if best and best.mixed:
            for move in moves:
                move.learn(best.draws)
        self._compiled += compiling * bool(best)
        self.trials.append(trial := Warmup(Chains(self.run, moves, start)))
        while not trial.window or (self._deserves_more(trial) and not _should_yield(trial, compiling)):
            trial.extend()
        return True


def _work_left(trial: Warmup) -> float:
    """Of drawing the usual sample with it, if it can be trusted."""
    trusted = trial.settled and not trial.doubted and trial.efficiency > 0
    return _USUAL_ESS / trial.efficiency if trusted else math.inf


def _should_yield(trial: Warmup, compiling: float) -> bool:
    """Whether it has had as much work as its promise deserves, beside that of compiling the next candidate."""
    patience = math.inf if trial.mixed else 2 if trial.stirring else 1 / 4
    return trial.spent > patience * compiling * max(1.0, (_FIRST_TRIAL / trial.window) ** 2)


def _merit(trial: Warmup) -> tuple[bool, bool, float, float]:
    return trial.settled and not trial.doubted, trial.settled, trial.efficiency, trial.ess
