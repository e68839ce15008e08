"""Warm-up, in growing windows as in Stan: sizes are tuned within a window, and shapes at its end.

Adapters pool all the chains. They stop before any draw is kept, so the kept draws are of a true Markov chain.
"""

import contextlib
import math

import numpy as np

from sievewalk.adapt.base import Window
from sievewalk.errors import ConvergenceError
from sievewalk.graph import Array
from sievewalk.inference.stopping import Progress, quick_ess, suspects
from sievewalk.inference.tails import require_within_doubles
from sievewalk.runtime.chains import Chains
from sievewalk.runtime.sweep import FREE
from sievewalk.target.survey import Survey, nearest_mode

FIRST_WINDOW, _GROWTH = 16, 1.5
_ROUNDS = 8  # in a window, between which step sizes change
# Chains have forgotten their starts when each has this many effective draws in a single window.
_SETTLED_ESS = 20
_FOR_TAILS = 5  # times as many, if no other move would reach a tail that the tuning has missed


class Warmup:
    """Chains being tuned, and how well they mixed in the latest window."""

    def __init__(self, chains: Chains, survey: Survey, spent: float = 0.0) -> None:
        self.chains, self.survey = chains, survey
        self.latest: Window | None = None
        self._has_learnt = False
        self._suspects: Array | None = None
        self.length, self.ess, self.spent, self.efficiency = 0, 0.0, spent, 0.0
        self._progress, self._resolved = Progress(chains.count, patience=0.25), True
        # Cheap sweeps get a longer first window, as Python's share of a short one would be most of its time.
        cheap = 1e8 // chains.work if chains.run.target.kernel.compiled else 0
        self.next_length = int(np.clip(cheap, FIRST_WINDOW, 16 * FIRST_WINDOW))
        # A window's draws are thinned to fit a few megabytes, and can show no more effective ones than there are.
        self._most_rows = int(np.clip(2**22 // (chains.count * chains.run.target.size), FIRST_WINDOW, 512))
        self._enough = min(_SETTLED_ESS, self._most_rows // 3) * max(chains.count, 10)
        self._adapts, self._windows, self._earlier_ess = any(move.adapters for move in chains.moves), 0, 0.0
        if not self._adapts:  # a window too short to settle would teach nothing
            self.next_length = max(self.next_length, 3 * self._enough // chains.count)

    @property
    def settled(self) -> bool:
        """The tuning must also have been learnt from chains that had begun to mix."""
        alone = all(any(each.learns_tails for each in move.adapters) for move in self.chains.moves)
        enough = self._enough * (_FOR_TAILS if alone else 1)
        return self.ess >= enough and (not self._adapts or self._earlier_ess >= enough / 3)

    @property
    def finished(self) -> bool:
        return self.settled or self._progress.has_stalled

    @property
    def hoped_efficiency(self) -> float:
        """What more tuning might bring: in its first windows a draw every other sweep, and later a threefold gain."""
        if self._windows < 4 or self.latest is None:
            return self.chains.count / (2 * self.chains.work)
        return 3 * self.ess / self.latest.work

    @property
    def sweeps_a_draw(self) -> float:
        """The sweeps of all the chains for each effective draw, or zero if the window cannot tell."""
        return self.length / self.ess if self.settled and self._resolved else 0.0

    def learn(self) -> None:
        """From the latest window, unless that has been done."""
        if self.latest and not self._has_learnt:
            for move in self.chains.moves:
                move.after_window(self.latest)
        self._has_learnt = True

    def extend(self, length: int | None = None) -> None:
        """Learn, and then run another window. So the last one shows how the final tuning does."""
        self.learn()
        chains, before, self._has_learnt = self.chains, self.spent, False
        self.length = length or self.next_length
        self.next_length, self._windows, self._earlier_ess = (
            math.ceil(_GROWTH * self.length),
            self._windows + 1,
            self.ess,
        )
        draws, doubted = self._run(self.length)
        # On its way in from a far start, a chain may touch a bound and come back. The kept draws are checked again.
        with contextlib.suppress(ConvergenceError):
            require_within_doubles(chains.run.evaluator, chains.points, self.survey)
        # The worst of many noisy estimates would be too low, so the entries to measure come from the window before.
        kept = draws[:, :, chains.run.target.numbers_of(chains.run.keep)]
        measured, self._suspects = self._suspects, suspects(kept)
        self.ess = quick_ess(kept[:, :, self._suspects if measured is None else measured])
        self._resolved = self.length < 2 * draws.shape[1] or 3 * self.ess < draws[..., 0].size
        # Chains that never meet still show about one effective draw each.
        self.efficiency = max(0.0, self.ess - 2 * chains.count) / (self.spent - before) * (not doubted)
        self._progress.note(self.length, self.ess, self.spent)
        self.latest = self._window(
            draws if self.settled else draws[:, draws.shape[1] // 3 :], self.spent - before
        )

    def run(self, sweeps: int | None) -> None:
        """Warm up for exactly so many sweeps, or else until the chains settle."""
        last = math.ceil(0.15 * (sweeps or 0))
        if sweeps is None:
            while not self.finished:
                self.extend()
        else:
            halvings = max(0, int(math.log2(max(sweeps - last, 1) / FIRST_WINDOW)))
            for length in np.diff([0, *((sweeps - last) >> shift for shift in range(halvings, -1, -1))]):
                if length:
                    self.extend(int(length))
            self.learn()
        changed, self._has_learnt = [move.finish() for move in self.chains.moves], True
        if last or (sweeps is None and any(changed)):
            self.extend(last or self.length)

    def _run(self, sweeps: int) -> tuple[Array, bool]:
        """The draws, and whether any sampler doubts them."""
        chains, size = self.chains, self.chains.run.target.size
        thin = math.ceil(sweeps / self._most_rows)
        draws = np.empty((chains.count, sweeps // thin, size))
        rounds = int(
            np.clip(sweeps * chains.count // 32, 1, min(_ROUNDS, draws.shape[1]) if self._adapts else 1)
        )
        if sweeps % thin:
            list(chains.advance({FREE: draws[:, :1]}, sweeps % thin))
        doubts = 0
        for part in np.array_split(draws, rounds, axis=1):
            chains.reset_counters()
            list(chains.advance({FREE: part}, thin))
            infos = list(zip(chains.moves, chains.info(), strict=True))
            doubts += any(move.sampler.doubt(info) for move, info in infos)
            self.spent += (
                thin
                * part.shape[1]
                * chains.count
                * sum(move.sampler.work(move.tuning, info) for move, info in infos)
            )
            for move, info in infos:
                move.after_round(info)
        return draws, 2 * doubts > rounds

    def _window(self, draws: Array, work: float) -> Window:
        modes, residuals = self.survey.modes, draws
        if len(modes) > 1:
            residuals = draws.reshape(-1, draws.shape[2]).copy()
            owners = nearest_mode(modes, residuals)[0]
            for owner in np.unique(owners):
                residuals[owners == owner] -= residuals[owners == owner].mean(axis=0)
        evaluator = self.chains.run.evaluator
        return Window(
            draws,
            residuals.reshape(draws.shape),
            work,
            lambda points: evaluator.with_gradients(points, modes[0].widths)[1],
        )
