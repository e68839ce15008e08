"""Looks beyond converged chains for a density that levels off, too low for them to visit but too wide to ignore."""

import numpy as np

from sievewalk.errors import ImproperError
from sievewalk.graph import Array, constant
from sievewalk.run.evaluator import Evaluator
from sievewalk.supports import Interval

# In units of the chains' range.
_DISTANCES = 10.0 ** np.array([1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30, 50, 75, 100])
# By Markov's inequality, a true draw is outweighed this much about once in so many times.
_OUTWEIGHED = 1e6
_MOST_ENTRIES, _MOST_NUMBERS = 64, 2_000_000


def require_falling_tails(evaluator: Evaluator, points: Array) -> None:
    """Follow rays from the first of the chains' points, along some entries of each parameter."""
    posterior = evaluator.posterior
    if not posterior.kernel.compiled:  # far out, a solver may stall or raise
        return
    for name, support in posterior.supports.items():
        if isinstance(support, Interval):
            own = posterior.numbers[name].ravel()
            count = min(len(own), _MOST_ENTRIES, 1 + _MOST_NUMBERS // posterior.size)
            entries = np.repeat(np.linspace(0, len(own) - 1, count).astype(int), 2)
            bounds = Interval(support.low.flat[entries], support.high.flat[entries])
            if found := _plateau(evaluator, points, own[entries], bounds):
                raise ImproperError(
                    f"The density levels off as {name} goes to {found:.2g}, and holds far more mass there than "
                    f"where the chains are, so it is improper or nearly so. Give {name} a proper prior or "
                    "narrower bounds."
                )


@np.errstate(all="ignore")
def _plateau(evaluator: Evaluator, points: Array, numbers: Array, bounds: Interval) -> float | None:
    """A value at which one ray outweighs its start. Rays go up and down in turn, on the natural scale."""
    values = bounds.constrain(constant(points[:, numbers])).value.value
    spans = np.ptp(values, axis=0) * np.resize([1, -1], len(numbers))
    places = values[0] + np.append(0, _DISTANCES)[:, None] * spans
    free = bounds.unconstrain(constant(places))
    log_slopes = bounds.constrain(free).log_jacobian.value
    heights = evaluator.unchecked_values(points[:1]) - log_slopes[0]
    needed, rays = heights + np.log(_OUTWEIGHED), np.flatnonzero(spans)
    for step, distance in enumerate(_DISTANCES, 1):
        if not len(rays := rays[np.isfinite(free.value[step, rays])]):
            break
        trials = np.tile(points[0], (len(rays), 1))
        trials[np.arange(len(rays)), numbers[rays]] = free.value[step, rays]
        found = evaluator.unchecked_values(trials) - log_slopes[step, rays]
        # A rise is taken for rounding, which far out can make anything of a kernel.
        going = (found < heights[rays] + 1) & (found + np.log(_DISTANCES[-1]) > needed[rays])
        heights[rays], rays = found, rays[going]
        if (heavy := heights[rays] + np.log(distance) > needed[rays]).any():
            return float(places[step, rays[heavy][0]])
    return None
