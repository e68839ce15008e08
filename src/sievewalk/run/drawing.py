"""Collects the draws that are kept: a given number, or as many as it takes."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np

from sievewalk.errors import ConvergenceError
from sievewalk.graph import Array
from sievewalk.results.diagnostics import Verdict, judge
from sievewalk.results.fit import Fit
from sievewalk.run.certainty import unvisited_value
from sievewalk.run.chains import Chains
from sievewalk.run.health import inspect, worst_mixing
from sievewalk.run.limits import require_memory
from sievewalk.steps.enumeration import Enumeration

_FIRST_DRAWS, _GROWTH = 64, 1.3
_DEAR_WORK, _DEAR_GROWTH = 3e10, 1.1  # beyond this work, overshooting costs more than looking often
# Kept draws are thinned by half when there are this many, and it takes this many to make an effective one.
_MANY_DRAWS, _WASTEFUL = 16_000, 6
# A run is hopeless if, after this much work, eight times the sweeps have not doubled the ESS. It gets several times
# the work if it has had few sweeps, or if its chains have begun to agree.
_PATIENT_WORK, _PATIENT_SWEEPS, _MORE_PATIENT, _PROMISING_ESS = 6e10, 20_000, 10, 200
_FEW_ENTRIES, _JUDGING = 32, 2000  # the work of judging one number
# Warm-up was fooled if kept draws mix this many times worse than it showed.
_RELAPSE = 8


class Drawing:
    """The kept draws of tuned chains. They stay within reach through `fit`, whatever stops the run."""

    def __init__(self, chains: Chains, thin: int, details: Mapping[str, str | int | float]) -> None:
        self.chains, self.thin, self.details = chains, thin, {**details, "warmup": chains.sweeps}
        self._first_sweep, self.count = chains.sweeps, 0
        self._supports = {name: chains.run.posterior.supports[name] for name in chains.run.keep}
        self._labels = {name: each.labels for name, each in self._supports.items() if each.labels}
        self._arrays = self._allocate(0)
        chains.reset_counters()

    def _allocate(self, rows: int) -> dict[str, Array]:
        require_memory(self._supports, self.chains.count * rows)
        return {
            name: np.empty((self.chains.count, rows, *each.shape), each.dtype)
            for name, each in self._supports.items()
        }

    @property
    def draws(self) -> dict[str, Array]:
        return {name: each[:, : self.count] for name, each in self._arrays.items()}

    def extend(self, count: int, expected: int = 0) -> None:
        """Draw until each chain has this many. Room for the `expected` number saves copying them again."""
        start = self.count
        if count > min(each.shape[1] for each in self._arrays.values()):
            for name, each in self._allocate(max(count, expected)).items():
                each[:, :start] = self._arrays[name][:, :start]
                self._arrays[name] = each
        records = {name: each[:, start:count] for name, each in self._arrays.items()}
        for done in self.chains.advance(records, self.thin):
            self.count = start + done

    def exactly(self, count: int) -> Fit:
        self.chains.run.monitor.begin("Sampling", count * self.thin)
        self.extend(count)
        self.chains.run.monitor.lift_limit()
        inspect(self.chains, thoroughly=True)
        return self.fit(self._verdict(None))

    @property
    def sweeps(self) -> int:
        return self.chains.sweeps - self._first_sweep

    def until(self, ess: float, promised: float, *, may_thin: bool) -> Fit | None:
        """None if the effective draws a sweep fall far short of those promised.

        The sweeps and the thinning do not depend on `ess`, so a larger one continues the same run.
        """
        history: list[tuple[int, float]] = []
        while True:
            growth = _GROWTH if self.sweeps * self.chains.work < _DEAR_WORK else _DEAR_GROWTH
            count = max(_FIRST_DRAWS, 2 * math.ceil(self.count * growth / 2))
            self.extend(count, min(4 * count, int(2 * ess / self.chains.count)))
            inspect(self.chains)
            quick, sweeps = worst_mixing(self.draws), self.sweeps
            reached = quick
            if quick >= self._margin * ess or quick == 0:
                verdict = self._verdict(ess)
                if verdict.converged:
                    self.chains.run.monitor.lift_limit()
                    inspect(self.chains, thoroughly=True)
                    return self.fit(verdict)
                reached = min(quick, verdict.least_ess)
            history.append((sweeps, reached))
            if len(history) > 4 and _RELAPSE * max(reached, self.chains.count) < promised * sweeps:
                return None
            if self._is_hopeless(history):
                raise self._failure(ess)
            wasteful = self.chains.count * self.count > max(_MANY_DRAWS, _WASTEFUL * quick)
            if may_thin and wasteful and self.count > 2 * _FIRST_DRAWS:
                self._arrays = {name: each[:, 1::2].copy() for name, each in self.draws.items()}
                self.count, self.thin = self.count // 2, 2 * self.thin
            self.chains.run.monitor.begin("Sampling", sweeps * max(_GROWTH, ess / max(reached, 1)), sweeps)

    @property
    def _margin(self) -> float:
        """The share of the target at which to ask for a verdict. A narrow pass has to measure every entry."""
        entries = sum(each[:, :1].size for each in self._arrays.values())
        many_and_cheap = (
            entries > _FEW_ENTRIES * self.chains.count and self.thin * self.chains.work < _JUDGING * entries
        )
        return 1.25 if many_and_cheap else 0.9

    def _is_hopeless(self, history: list[tuple[int, float]]) -> bool:
        sweeps, reached = history[-1]
        earlier = [ess for then, ess in history if then <= sweeps / 8][-3:]
        longer = sweeps < _PATIENT_SWEEPS or reached > _PROMISING_ESS
        patient = sweeps * self.chains.work < _PATIENT_WORK * (_MORE_PATIENT if longer else 1)
        return bool(earlier) and not patient and reached < 2 * max(np.median(earlier), 2 * self.chains.count)

    def _failure(self, ess: float) -> ConvergenceError:
        inspect(self.chains, thoroughly=True)
        verdict = self._verdict(ess)
        figures = (
            f"For {verdict.worst}, the effective sample size is {verdict.least_ess:,.0f} of the {ess:,.0f} needed, "
            f"and R-hat is {verdict.greatest_r_hat:.3f}."
        )
        return ConvergenceError(
            f"More draws have stopped helping, after {self.sweeps:,} sweeps. "
            f"{figures if verdict.least_ess else verdict.message} The draws so far are in this error's .fit: look at "
            "its trace plot. If chains drift, give the parameter a proper prior. If they sit in separate modes, rule "
            "out all but one, as with Ordered. Otherwise try another parameterisation, or name its step.",
            self.fit(verdict),
        )

    def _verdict(self, ess: float | None) -> Verdict:
        # An integer whose every value is weighed in each sweep may rightly be certain, which `_doubts` checks.
        weighed = {
            name for move in self.chains.moves if isinstance(move, Enumeration) for name in move.block.names
        }
        moving = {
            name: each
            for name, each in self.draws.items()
            if name not in weighed or np.ptp(each, (0, 1)).any()
        }
        verdict = judge(moving or self.draws, self._labels, ess=ess)
        if verdict.converged and (doubt := next(self._doubts(), None)):
            verdict = dataclasses.replace(verdict, converged=False, message=f"Not converged: {doubt}")
            if ess is not None:
                raise ConvergenceError(verdict.message, self.fit(verdict))  # more draws would not help
        return verdict

    def _doubts(self) -> Iterator[str]:
        """Reasons to distrust chains that agree."""
        chains = self.chains
        yield from filter(
            None, (move.doubt(own) for move, own in zip(chains.moves, chains.rates(), strict=True))
        )
        if value := unvisited_value(chains.run.evaluator, chains.points, self.draws):
            yield (
                f"no chain reached {value}, which may well have mass once the other parameters are fitted to "
                "it. Sum the integer out of the kernel, or move it with them in one Metropolis step."
            )

    def fit(self, verdict: Verdict | None = None) -> Fit:
        plan: list[str] = []
        acceptance: dict[str, float] = {}
        for move, rates in zip(self.chains.moves, self.chains.rates(), strict=True):
            label = move.label if move.label not in acceptance else f"{move.label} ({len(plan) + 1})"
            acceptance[label] = rate = float(rates["accepted"].mean())
            plan.append(", ".join([move.label, *move.remarks(rates), f"{rate:.0%} accepted"]))
        details = self.details | {"thin": self.thin, "nan_count": self.chains.nan_count}
        return Fit(
            self.draws,
            labels=self._labels,
            plan=plan,
            acceptance=acceptance,
            details=details,
            verdict=verdict,
        )
