"""The verdict: can these draws be trusted, and if not, what should the user do?"""

import math
from dataclasses import dataclass

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.results.circles import Circles, unrolled
from sievewalk.results.entries import Array, Draws, Labels, entry_name, flatten, is_discrete, unknown_entries
from sievewalk.results.mixing import FEWEST_DRAWS, measure_mixing
from sievewalk.results.screening import least_ess, suspicion

__all__ = ["Verdict", "judge", "least_ess", "measured"]

# The thresholds of Vehtari et al. (2021).
ENOUGH_ESS = 400
GREATEST_R_HAT = 1.01

# A shortfall of 1 is the limit. Below this one, noise in the estimates could not change the verdict.
CLEAR_PASS = 0.75
# Entries are measured in rounds, the most suspect first, until a whole round passes clearly.
ROUNDS = (8, 24, 96, 384)


@dataclass(frozen=True)
class Verdict:
    """Whether the draws can be trusted, in figures and in plain words.

    `worst` is the summary row nearest to failing, or furthest past it. A run that passes easily is
    measured on a subset of its draws, so `least_ess` may understate what the summary shows.
    """

    converged: bool
    message: str
    worst: str
    least_ess: float
    greatest_r_hat: float

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class _Limits:
    ess: float
    r_hat: float


@dataclass(frozen=True)
class _Reading:
    """The diagnostics of one entry. Its `shortfall` is above 1 if it fails."""

    name: str
    entry: int
    ess: float
    r_hat: float
    shortfall: float


def measured(draws: Draws, circles: Circles) -> Draws:
    """What diagnostics read, as (chain, draw, entry): the unknown entries, with angles unrolled."""
    found = {}
    for name, values in draws.items():
        flat, entries = flatten(values), unknown_entries(values)
        if name in circles:
            flat = unrolled(flat.transpose(2, 0, 1), circles[name]).transpose(1, 2, 0)
        if len(entries):
            found[name] = flat if len(entries) == flat.shape[2] else flat[:, :, entries]
    return found


def judge(
    draws: Draws, labels: Labels | None = None, circles: Circles | None = None, *, ess: float | None = None
) -> Verdict:
    """Judge draws of shape (chain, draw, *shape).

    By default each entry needs a bulk and tail ESS of 400 and an R-hat of at most 1.01. Given a target
    `ess`, R-hat may reach 1 + chains / ess, which is what sound chains show at that size.
    """
    if ess is not None and not 0 < ess < math.inf:
        raise ModelError(f"ess must be a positive number, not {ess!r}.")
    flat = measured(draws, circles or {})
    if not flat:
        raise ModelError("There are no draws to judge. Keep at least one parameter.")

    def row(name: str, entry: int) -> str:
        return entry_name(name, draws[name], labels or {}, unknown_entries(draws[name])[entry])

    for name, values in flat.items():
        if defect := _defect(values):
            worst = row(name, defect[0])
            return Verdict(False, f"Not converged: {worst} {defect[1]}", worst, 0.0, math.inf)

    chains = len(next(iter(flat.values())))
    limits = _Limits(ess or ENOUGH_ESS, max(GREATEST_R_HAT, 1 + chains / (ess or math.inf)))
    readings = _examine(flat, limits)
    reading = max(readings, key=lambda reading: reading.shortfall)
    worst = row(reading.name, reading.entry)
    least = min(reading.ess for reading in readings)
    greatest = max(reading.r_hat for reading in readings)
    if reading.shortfall > 1:
        return Verdict(False, _explain(worst, reading, limits), worst, least, greatest)
    message = (
        f"Converged: the chains agree (R-hat at most {limits.r_hat:.4g}), "
        f"and each parameter has at least {limits.ess:,.0f} effective draws."
    )
    return Verdict(True, message, worst, least, greatest)


def _defect(values: Array) -> tuple[int, str] | None:
    """An entry of (chain, draw, entry) that no statistic could redeem, and what is wrong with it."""
    chains, length, _ = values.shape
    if length < FEWEST_DRAWS:
        return 0, f"has too few draws to judge ({length} a chain). Take at least {FEWEST_DRAWS}."
    if is_discrete(values):
        # An integer may rightly sit still in some chains or entries, so long as something moves.
        if _still(values).all():
            if (apart := np.ptp(values[:, 0], axis=0)).any():
                return int(apart.argmax()), "is stuck at different values in different chains."
            return 0, (
                "never moved in any chain. Check its step and its start. "
                "If its value really is certain, leave it out with `keep`."
            )
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        total = values.sum()
    # A finite sum clears every draw in one pass.
    if not np.isfinite(total) and not np.isfinite(values).all():
        entry = int(np.isfinite(values).all(axis=(0, 1)).argmin())
        return entry, "has infinite or NaN draws. Check that the density is proper, and bound its support."
    stuck = _still(values).sum(axis=0)
    if stuck.any():
        return int(stuck.argmax()), (
            f"never moved in {stuck.max()} of {chains} chains. "
            "Use a smaller proposal scale, or let warm-up tune it."
        )
    return None


def _still(values: Array) -> Array:
    """Which series of (chain, draw, entry) are constant. Most are cleared by their two ends alone."""
    still: Array = values[:, 0] == values[:, -1]
    for chain in np.flatnonzero(still.any(axis=1)):
        series = values[chain][:, still[chain]]
        still[chain, still[chain].copy()] = (series == series[0]).all(axis=0)
    return still


def _examine(flat: Draws, limits: _Limits) -> list[_Reading]:
    """Measure the entries most likely to fail, on no more draws than it takes to be sure."""
    chains, length, _ = next(iter(flat.values())).shape
    # Thinned chains of 250 draws give an R-hat near 1.004, if those draws are nearly independent.
    stride = max(1, length // max(250, math.ceil(2 * limits.ess / chains)))
    # An even stride would hide a chain that alternates between two states.
    stride -= 1 - stride % 2
    thinned = {name: values[:, ::stride] for name, values in flat.items()}
    queue = _suspects(flat, thinned)
    readings: list[_Reading] = []
    for count in ROUNDS:
        if not (entries := queue[len(readings) : len(readings) + count]):
            break
        latest = sorted(_read(thinned, entries, limits), key=lambda reading: -reading.shortfall)
        for place, reading in enumerate(latest):
            if stride > 1 and reading.shortfall > CLEAR_PASS:
                (latest[place],) = _read(flat, [(reading.name, reading.entry)], limits)
            if latest[place].shortfall > 1:
                # The rest were measured on thinned draws, and would understate the run.
                return readings + (latest if stride == 1 else latest[: place + 1])
        readings += latest
        if all(reading.shortfall <= CLEAR_PASS for reading in latest):
            break
    return readings


def _suspects(flat: Draws, thinned: Draws) -> list[tuple[str, int]]:
    """The (name, entry) pairs to measure, the most suspect first."""
    screened = sum(values.shape[2] for values in flat.values()) > ROUNDS[0]
    candidates = []
    for name, values in flat.items():
        scores = suspicion(thinned[name]) if screened else np.zeros(values.shape[2])
        entries = np.argsort(-scores, kind="stable")
        if is_discrete(values):
            # An entry on which every draw agrees is certain, as a mixture's labels often are.
            certain = _still(values).all(axis=0) & (values[:, 0] == values[0, 0]).all(axis=0)
            entries = entries[~certain[entries]]
        candidates += [(scores[entry], name, int(entry)) for entry in entries[: sum(ROUNDS)]]
    candidates.sort(key=lambda candidate: -candidate[0])
    return [(name, entry) for _, name, entry in candidates]


def _read(flat: Draws, entries: list[tuple[str, int]], limits: _Limits) -> list[_Reading]:
    readings = []
    # A few at a time, to bound the memory.
    for start in range(0, len(entries), ROUNDS[0]):
        some = entries[start : start + ROUNDS[0]]
        bulk, tail, r_hat = measure_mixing(np.array([flat[name][:, :, entry] for name, entry in some], float))
        ess = np.minimum(bulk, tail)
        r_hat[np.isnan(r_hat)] = np.inf
        with np.errstate(divide="ignore"):
            shortfall = np.maximum(limits.ess / ess, (r_hat - 1) / (limits.r_hat - 1))
        figures = np.column_stack([ess, r_hat, shortfall]).tolist()
        readings += [_Reading(*entry, *row) for entry, row in zip(some, figures, strict=True)]
    return readings


def _explain(row: str, reading: _Reading, limits: _Limits) -> str:
    figures = (
        f"R-hat is {reading.r_hat:.3f} (at most {limits.r_hat:.4g} is needed) and the effective "
        f"sample size is {math.floor(reading.ess):,} (at least {limits.ess:,.0f} is needed)"
    )
    # Past 1.1, the older and looser threshold, more draws alone seldom help.
    if reading.r_hat > 1.1:
        return (
            f"Not converged: the chains disagree about {row}. {figures}. Look at fit.plot('trace'): "
            "slow chains need more draws, stuck ones a tuned step, and drifting ones a longer warm-up "
            "or a proper density."
        )
    return (
        f"Not converged: {row} needs more draws. {figures}. "
        f"Take about {math.ceil(1.2 * reading.shortfall)} times as many."
    )
