"""Collects the draws that are kept: a given number, or as many as it takes."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from sievewalk.errors import ConvergenceError
from sievewalk.graph import Array
from sievewalk.inference.certainty import unvisited_value
from sievewalk.inference.stopping import Progress, worst_mixing
from sievewalk.inference.tails import require_within_doubles
from sievewalk.lost_mass import require_enough_steps, require_mass_kept
from sievewalk.results.diagnostics import Verdict, judge, measured
from sievewalk.results.fit import Fit, annotations
from sievewalk.runtime.chains import Chains
from sievewalk.runtime.limits import require_memory
from sievewalk.runtime.sweep import Stepper
from sievewalk.samplers.collapsed import Collapsed
from sievewalk.samplers.enumeration import Enumeration
from sievewalk.samplers.lattice import LatticeWalk
from sievewalk.target.summed import Summed, UnsuitedSumError
from sievewalk.target.survey import Survey, nearest_mode

# The counts at which a run may stop. They do not depend on `ess`, so a larger one continues the same run.
_FIRST_DRAWS, _GROWTH = 32, 1.08
# Kept draws are thinned by half when there are this many, and it takes this many to make an effective one.
_MANY_DRAWS, _WASTEFUL = 16_000, 6
_UNKEPT_ENTRIES = 2**23


class Drawing:
    """The kept draws of tuned chains. They stay within reach through `fit`, whatever stops the run."""

    def __init__(
        self, chains: Chains, survey: Survey, thin: int, details: Mapping[str, str | int | float]
    ) -> None:
        self.survey, self._visits = survey, np.zeros(len(survey.modes))
        self.chains, self.thin, self.details = chains, thin, {**details, "warmup": chains.sweeps}
        self._first_sweep, self.count = chains.sweeps, 0
        self._supports = {name: chains.run.target.kernel.supports[name] for name in chains.run.keep}
        self._summed = target if isinstance(target := chains.run.target, Summed) else None
        self._named = annotations(self._supports)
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
        # By density, not distance: all the draws from a spike are fewer widths from the centre of a slab around it.
        with np.errstate(all="ignore"):
            densities = [mode.log_density(self.chains.points) for mode in self.survey.modes]
        np.add.at(self._visits, np.argmax(densities, axis=0), 1)

    @property
    def sweeps(self) -> int:
        return self.chains.sweeps - self._first_sweep

    def exactly(self, count: int) -> Fit:
        self.chains.run.monitor.begin("Sampling", count * self.thin)
        self.extend(count)
        return self._conclude(self._judge(None))

    def until(self, ess: float, sweeps_a_draw: float, *, may_thin: bool) -> Fit:
        """Draw until the verdict passes, or the chains stall.

        A run that stopped as soon as it looked good would favour draws that had missed a sticky tail. So the first
        look waits for the length that warm-up foretold, as in the two stages of Stein (1945).
        """
        chains, progress = self.chains, Progress(self.chains.count)
        due, review = ess * sweeps_a_draw, 2 * _FIRST_DRAWS
        while True:
            count = max(_FIRST_DRAWS, 2 * math.ceil(self.count * _GROWTH / 2))
            chains.run.monitor.begin("Sampling", max(due, count * self.thin), self.sweeps)
            self.extend(
                count, int(1.25 * min(max(count, due / self.thin), 4 * max(count, ess / chains.count)))
            )
            if (sweeps := self.sweeps) < min(due, review):
                continue
            require_within_doubles(chains.run.evaluator, chains.points, self.survey)
            reached = quick = worst_mixing(measured(self.draws, self._named["circles"]))
            if sweeps >= due and (quick > 0.9 * ess or quick == 0):
                if (verdict := self._judge(ess)).converged:
                    fit = self._conclude(verdict)
                    if not fit.converged:  # more draws would not help
                        raise ConvergenceError(fit.verdict.message, fit)
                    return fit
                reached = min(quick, verdict.least_ess)
            needed = sweeps * ess / max(reached, 1)
            due = min(needed, 1.2 * sweeps) if sweeps >= due else min(due, 1.3 * needed)
            if sweeps >= review:
                review = 2 * sweeps
                progress.note(sweeps, reached, sweeps * chains.work)
                if progress.has_stalled:
                    raise self._failure(ess)
                if may_thin and chains.count * self.count > max(_MANY_DRAWS, _WASTEFUL * quick):
                    self._arrays = {name: each[:, 1::2].copy() for name, each in self.draws.items()}
                    self.count, self.thin = self.count // 2, 2 * self.thin

    def _judge(self, ess: float | None) -> Verdict:
        # An integer whose every value is weighed in each sweep may rightly be certain, which `_doubts` checks.
        samplers = [move.sampler for move in self.chains.moves]
        weighed = {
            name
            for each in samplers
            if isinstance(each, Enumeration | Collapsed | LatticeWalk)
            for name in each.block.names
        }
        weighed.update(self._summed.summed if self._summed else ())
        moving = {
            name: each
            for name, each in self.draws.items()
            if name not in weighed or np.ptp(each, (0, 1)).any()
        }
        return judge(moving or self.draws, self._named["labels"], self._named["circles"], ess=ess)

    def _conclude(self, verdict: Verdict) -> Fit:
        """The checks that do not rest on the chains' agreement."""
        chains, evaluator = self.chains, self.chains.run.evaluator
        chains.run.monitor.lift_limit()
        require_within_doubles(evaluator, chains.points, self.survey, closely=True)
        if evaluator.target.kernel.compiled:
            evaluator.verify(chains.points[:16], evaluator.values(chains.points[:16]))
        seen = self.draws
        if len(seen) < len(evaluator.target.kernel.supports):
            seen = {name: each[None] for name, each in evaluator.natural(chains.points)[0].items()}
        require_mass_kept(evaluator.target.kernel, seen, evaluator.whole.unchecked_values)
        if chains.failed_solves:
            require_enough_steps(evaluator.target.kernel, seen, evaluator.whole.unchecked_values)
        if not verdict.converged:
            return self.fit(verdict)
        doubt = next(self._doubts(), None)
        message = f"Not converged: {doubt}" if doubt else f"{verdict.message} {self.survey.account}"
        return self.fit(dataclasses.replace(verdict, converged=not doubt, message=message))

    def _doubts(self) -> Iterator[str]:
        chains = self.chains
        yield from filter(
            None, (move.sampler.doubt(own) for move, own in zip(chains.moves, chains.info(), strict=True))
        )
        if self._missed_a_mode():
            yield "no chain stayed in one of the modes that were found. Rule out all but one, as with a bound."
        evaluator = chains.run.evaluator
        points = evaluator.completed(chains.points)[0]
        check = functools.partial(unvisited_value, evaluator.whole, points, moves=chains.moves)
        if (value := check(self.draws)) and (unkept := self._unkept_integers()):
            value = check(self.draws | unkept)
        if value:
            if self._summed:  # the search missed a mode, which one over the integers may find
                raise UnsuitedSumError
            yield (
                f"no chain reached {value}, which may well have mass once the other parameters are fitted to "
                "it. Sum the integer out of the kernel, or move it with them in one Metropolis step."
            )

    def _missed_a_mode(self) -> bool:
        modes = self.survey.modes
        masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
        expected = masses / masses.sum() * self._visits.sum()
        visited = [mode for mode, seen in zip(modes, self._visits, strict=True) if seen]
        return any(
            mode.precision is not None  # only a Hessian gives a mass to trust
            and due > 30
            and not any(mode.is_beside(each) for each in visited)
            for mode, due in zip(modes, expected, strict=True)
        )

    def _unkept_integers(self) -> dict[str, Array]:
        """More draws of those that `keep` left out. The chains' last points show too little of their range."""
        evaluator, whole = self.chains.run.evaluator, self.chains.run.evaluator.whole.target
        if not (names := [name for name in whole.names_of(whole.integers) if name not in self._supports]):
            return {}
        step, rng = Stepper(evaluator.target, self.chains.moves, evaluator.workers), np.random.default_rng(0)
        points = [self.chains.points]
        for _ in range(min(self.count, _UNKEPT_ENTRIES // self.chains.count // whole.size)):
            points.append(step(points[-1], rng, self.thin))
        drawn = np.floor(evaluator.completed(np.vstack(points))[0] + 0.5)
        return {name: drawn[None, :, whole.numbers[name]] for name in names}

    def _failure(self, ess: float) -> ConvergenceError:
        fit = self._conclude(verdict := self._judge(ess))
        figures = (
            f"For {verdict.worst}, the effective sample size is {verdict.least_ess:,.0f} of the {ess:,.0f} needed, "
            f"and R-hat is {verdict.greatest_r_hat:.3f}."
        )
        visited = np.unique(nearest_mode(self.survey.modes, self.chains.points)[0])
        remedy = (
            f"The chains are in {len(visited)} separate modes. Rule out all but one, as with Ordered or a bound."
            if len(visited) > 1
            else f"If {verdict.worst} drifts in the trace plot, give it a proper prior. Otherwise write it in "
            "another parameterisation, such as a non-centred one, or name its step."
        )
        return ConvergenceError(
            f"More draws have stopped helping, after {self.sweeps:,} sweeps. "
            f"{figures if verdict.least_ess else verdict.message} Tried: {self.details['tried']}. {remedy} "
            "The draws so far are in this error's .fit.",
            fit,
        )

    def fit(self, verdict: Verdict | None = None) -> Fit:
        plan: list[str] = []
        acceptance: dict[str, float] = {}
        for move, info in zip(self.chains.moves, self.chains.info(), strict=True):
            label = move.label if move.label not in acceptance else f"{move.label} ({len(plan) + 1})"
            acceptance[label] = rate = float(info["accepted"].mean())
            plan.append(
                ", ".join([move.label, *move.sampler.remarks(move.tuning, info), f"{rate:.0%} accepted"])
            )
        plan += [self._summed.describe()] if self._summed else []
        details = self.details | {"thin": self.thin, "nan_count": self.chains.nan_count}
        if (failures := self.chains.failed_solves) is not None:
            details["failed_solves"] = failures
        return Fit(
            self.draws,
            **self._named,
            plan=plan,
            acceptance=acceptance,
            details=details,
            verdict=verdict,
        )
