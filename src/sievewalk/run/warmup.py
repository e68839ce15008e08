"""Warm-up, in windows that double as in Stan: scales are tuned within a window, and shapes at its end.

Tuning pools all the chains. It ends before any draw is kept, so the kept draws are of a true Markov chain.
"""

import math

import numpy as np

from sievewalk.graph import Array
from sievewalk.run.chains import Chains
from sievewalk.run.health import inspect, worst_mixing
from sievewalk.run.sweep import FREE

FIRST_WINDOW = 24
# Cheap sweeps get a longer first window, as Python's share of a short one would be most of its time.
_FIRST_WORK, _LONGEST_FIRST_WINDOW = 1e8, 192
_ROUNDS, _FEWEST_TRIALS_A_ROUND = 8, 48
_MOST_ROWS, _MOST_ENTRIES = 512, 2**22
# Chains have forgotten their starts when each has this many effective draws in a single window.
_SETTLED_ESS_A_CHAIN, _SETTLED_ESS = 10, 100
_LONGEST_WINDOW, _PATIENT_WINDOW, _PATIENT_WORK = 2**17, 1500, 1e10


class Warmup:
    """Chains being tuned, and how well they mixed in the latest window."""

    def __init__(self, chains: Chains) -> None:
        self.chains = chains
        self.draws: Array = chains.points[:, None]
        self.ess, self.window, self.spent, self.efficiency = 0.0, 0, 0.0, 0.0
        self.doubted = False
        cheap = _FIRST_WORK // chains.work if chains.run.posterior.kernel.compiled else 0
        self._first_window = int(np.clip(cheap, FIRST_WINDOW, _LONGEST_FIRST_WINDOW))

    @property
    def mixed(self) -> bool:
        enough = max(_SETTLED_ESS, _SETTLED_ESS_A_CHAIN * self.chains.count)
        return self.window > self._first_window and self.ess >= enough

    @property
    def settled(self) -> bool:
        return self.mixed and all(move.content for move in self.chains.moves)

    @property
    def stirring(self) -> bool:
        """Whether the chains have begun to meet."""
        return self.ess > 3 * self.chains.count

    @property
    def exhausted(self) -> bool:
        return self.window >= _LONGEST_WINDOW or (
            self.window >= _PATIENT_WINDOW and self.spent > _PATIENT_WORK
        )

    @property
    def thin(self) -> int:
        """Leaves kept draws nearly independent, and loses few effective draws. Odd, as some moves change sides."""
        sweeps_a_draw = (
            self.chains.count * self.window / max(self.ess, _SETTLED_ESS_A_CHAIN * self.chains.count)
        )
        return int(sweeps_a_draw / 6) * 2 + 1

    def extend(self, sweeps: int | None = None) -> None:
        """Run one more window, by default twice as long as the last."""
        chains = self.chains
        self.window = sweeps or max(self._first_window, 2 * self.window)
        before = self.spent
        self.draws = self._tune_scales(self.window)
        inspect(chains)
        work = self.spent - before
        self.ess = self._effective_draws(self.draws, self.window)
        # Chains that never meet still show about one effective draw each.
        self.efficiency = max(0.0, self.ess - 2 * chains.count) / work
        self.doubted = any(
            move.doubt(rates) for move, rates in zip(chains.moves, chains.rates(), strict=True)
        )
        for move in chains.moves:
            move.learn(self.draws if self.mixed else self.draws[:, self.draws.shape[1] // 3 :])
            self.efficiency *= move.credit

    def _effective_draws(self, draws: Array, sweeps: int) -> float:
        """In so many sweeps. If the recorded ones lie too far apart to show their dependence, take a closer look."""
        run, rows = self.chains.run, draws.shape[1]
        ess = worst_mixing({name: draws[:, :, run.posterior.numbers[name].ravel()] for name in run.keep})
        if sweeps < 2 * rows or ess < len(draws) * rows / 3:
            return ess
        fewer = max(rows, sweeps // 8)
        return max(ess, self._effective_draws(self._tune_scales(fewer), fewer) * sweeps / fewer)

    def run(self, sweeps: int | None) -> None:
        """Warm up for exactly so many sweeps, or else until the chains settle."""
        if sweeps is None:
            while not (self.settled or self.exhausted):
                self.extend()
            last = max(FIRST_WINDOW, self.window // 8)
        else:
            last = math.ceil(0.15 * sweeps)
            halvings = max(0, int(math.log2(max(sweeps - last, 1) / FIRST_WINDOW)))
            for window in np.diff([0, *((sweeps - last) >> shift for shift in range(halvings, -1, -1))]):
                if window:
                    self.extend(int(window))
        for move in self.chains.moves:
            move.finish_learning()
        if last:
            self._tune_scales(last)

    def _tune_scales(self, sweeps: int) -> Array:
        chains, size = self.chains, self.chains.run.posterior.size
        thin = math.ceil(sweeps / np.clip(_MOST_ENTRIES // (chains.count * size), 16, _MOST_ROWS))
        draws = np.empty((chains.count, sweeps // thin, size))
        rounds = int(
            np.clip(sweeps * chains.count // _FEWEST_TRIALS_A_ROUND, 1, min(_ROUNDS, draws.shape[1]))
        )
        if sweeps % thin:
            list(chains.advance({FREE: draws[:, :1]}, sweeps % thin))
        for part in np.array_split(draws, rounds, axis=1):
            chains.reset_counters()
            list(chains.advance({FREE: part}, thin))
            self.spent += chains.work * thin * part.shape[1]
            for move, rates in zip(chains.moves, chains.rates(), strict=True):
                move.adjust(rates)
        return draws
