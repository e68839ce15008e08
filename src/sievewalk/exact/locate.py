"""Find roughly where a kernel's mass is, and its shape, so that boxes can be laid along it.

The method is population Monte Carlo with clipped weights (Koblents and Miguez 2015, "A population Monte
Carlo scheme with transformed weights"). It needs no derivatives, and a poor answer costs only time.
"""

import math
from typing import NamedTuple

import numpy as np

from sievewalk.exact.cells import log_sum
from sievewalk.exact.flat_kernel import FlatKernel
from sievewalk.graph import Array

_DEGREES = 3  # of freedom of the Student-t from which each population is drawn
_MOST_ROUNDS, _SETTLED_ROUNDS = 200, 3
_WIDEST = 1e100
_VALLEY = 10.0  # how far below the highest point, in logs
# A coordinate is sheared if the others leave it less than this share of its spread. Shearing a bounded one
# slants its bound, which boxes cannot follow if the kernel is singular there, so that needs more cause.
_UNBOUNDED_SHARE, _BOUNDED_SHARES = 0.85, (0.15, 0.5, 0.0)


class Location(NamedTuple):
    centre: Array
    layouts: list[tuple[Array, Array]]  # scales and a shear, the most promising first
    log_mass: float  # -inf if the search did not settle


def locate(target: FlatKernel, population: int) -> Location:
    generator, dimension = np.random.default_rng(0), target.dimension
    low, high = target.low, target.high + target.whole
    with np.errstate(invalid="ignore"):
        bounded = np.isfinite(high - low)
        inset = np.maximum(1.0, 1e-6 * abs(np.clip(0.0, low, high)))
        centre = np.where(bounded, low / 2 + high / 2, np.clip(0.0, low + inset, high - inset))
        factor = np.diag(np.where(bounded, (high - low) / 4, inset))
    start, elite, settled, log_mass = factor, population // 12, 0, -math.inf
    for _ in range(_MOST_ROUNDS):
        steps = generator.standard_normal((population, dimension))
        steps /= np.sqrt(generator.chisquare(_DEGREES, (population, 1)) / _DEGREES)
        places = centre + steps @ factor.T
        values = target.evaluate(np.where(target.whole, np.floor(places), places))
        alive = np.isfinite(values)
        if not alive.any():
            factor = start * 2.0 ** generator.uniform(-10, 20)
            continue
        logs = values[alive] - _log_student(steps[alive], factor)
        ceiling = np.sort(logs)[-min(elite, len(logs))]
        weights = np.exp(np.minimum(logs - ceiling, 0.0))
        weights /= weights.sum()
        settled = settled + 1 if log_sum(logs) - ceiling < math.log(population) and len(logs) > elite else 0
        move = weights @ steps[alive]
        # Spread is measured from the old centre while climbing, so that it stretches along a ridge.
        spread = (steps[alive] - move * (settled > 0)) * np.sqrt(weights)[:, None]
        wider = factor @ np.linalg.cholesky(spread.T @ spread + 0.01 * np.eye(dimension))
        if abs(wider).max() > _WIDEST:
            break
        centre, factor = centre + factor @ move, wider
        if settled == _SETTLED_ROUNDS:
            log_mass = log_sum(logs) - math.log(population)
            break
    # A centre in a valley lies between modes, and the line that joins those is no ridge.
    height = target.evaluate(np.where(target.whole, np.floor(centre), centre)[None])[0]
    if height < values.max() - _VALLEY:
        factor = np.diag(np.sqrt((factor**2).sum(1)))
    layouts = [_shear(target, centre, factor, share) for share in _BOUNDED_SHARES]
    distinct = {shear.any(1).tobytes(): (scale, shear) for scale, shear in layouts}
    return Location(centre, list(distinct.values()), log_mass)


def _log_student(steps: Array, factor: Array) -> Array:
    dimension = len(factor)
    power = (_DEGREES + dimension) / 2
    constant = math.lgamma(power) - math.lgamma(_DEGREES / 2) - dimension / 2 * math.log(_DEGREES * math.pi)
    found: Array = constant - np.log(np.diag(factor)).sum() - power * np.log1p((steps**2).sum(1) / _DEGREES)
    return found


def _shear(target: FlatKernel, centre: Array, factor: Array, bounded_share: float) -> tuple[Array, Array]:
    """Take out strong correlations, except from coordinates whose bounds matter and so must stay square."""
    deviations = np.maximum(np.sqrt((factor**2).sum(1)), np.spacing(abs(centre)))
    room = np.minimum(centre - target.low, target.high - centre) / deviations
    free = (room > 5) & ~target.whole
    order = np.argsort(free[::-1], kind="stable")
    order = target.dimension - 1 - order
    # The Cholesky factor of the correlations in that order, without squaring the condition number.
    lower = np.linalg.qr((factor / deviations[:, None])[order].T).R.T
    alone = np.maximum(abs(np.diag(lower)), 1e-12)
    sheared = free[order] & (alone < np.where(np.isinf(room[order]), _UNBOUNDED_SHARE, bounded_share))
    # Regress each sheared coordinate on the earlier ones: z = unshear @ x.
    unshear = np.linalg.inv(np.tril(lower, -1) / np.copysign(alone, np.diag(lower)) + np.eye(len(alone)))
    unshear = np.where(sheared[:, None] & (abs(unshear) > 0.1 * alone[:, None]), np.tril(unshear, -1), 0.0)
    shear = np.tril(np.linalg.inv(unshear + np.eye(len(alone))), -1) * sheared[:, None]
    back = np.argsort(order)
    scale = deviations * np.where(sheared, alone, 1.0)[back]
    return scale, shear[np.ix_(back, back)] * deviations[:, None] / deviations
