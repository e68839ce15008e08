"""Refuses draws from a density that rounding, or the limit on a solver's steps, has cut short.

Steps from the draws find the edges at which the kernel stops being finite while it is still high. An edge is the
model's own if a guard or the log of a negative number makes it. It is rounding's if the user's arithmetic overflows
there, takes 0 * log(0), or comes down to it in the last steps that doubles have.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.float_errors import DIVIDE, INVALID, OVERFLOW, UNDERFLOW, Outcome, watch
from sievewalk.graph import Array, Node, constant
from sievewalk.graph.passes.rounding import first_overflow
from sievewalk.kernel import END_THE_LOOP, Kernel
from sievewalk.numerics.odes.solving import LOOSEST_RTOL, MOST_STEPS, STEPS_EARNED
from sievewalk.supports import Interval, Support

LogDensity = Callable[[Array], Array]  # of rows of free coordinates

_ORIGINS, _MOST_NUMBERS = 64, 2**20
_STRIDES = (0.5, 2.0)  # in differences between draws, over the root of the dimension, as for a random walk
_MOST_EDGES, _HALVINGS = 12, 24
# A normal density is this many nats below a typical draw's where under a thousandth of its mass is left.
_NEGLIGIBLE_DROP = 5.0
_LEAST_JUMP = 0.1  # in log density, between neighbouring doubles, that rounding elsewhere does not explain
# The last doubles before 0 or 1 lie a few units from it, so the log density's last jump is a multiple of such a log.
_LAST_RATIOS, _JUMP_TOLERANCE = (2, 3, 3 / 2), 1e-4
_REMEDY = (
    "Write it in logs, as with np.logaddexp or scipy.special's logsumexp, log_expit, log_ndtr and xlogy. "
    "If the density is meant to be zero there, return -np.inf under an `if`."
)
_MORE_STEPS = (
    f"Each time in t_eval earns {STEPS_EARNED} more, so give more times. Or loosen a tolerance under "
    f"{LOOSEST_RTOL:g}, raise odeint's mxstep, or bound the parameters."
)


@np.errstate(all="ignore")
def require_mass_kept(
    kernel: Kernel, draws: Mapping[str, Array], log_density: LogDensity | None = None
) -> None:
    """Raise ModelError if rounding makes the density zero where it would have mass that matters.

    `draws` has each parameter's values by chain and draw. `log_density` spares compiling the kernel again, if the
    caller has it in free coordinates: those of the supports end to end, with Jacobians.
    """
    space = _Space(kernel, log_density)
    starts, ends = space.steps_from(draws)
    beyond = np.flatnonzero(~np.isfinite(space.log_density(ends)))
    if len(endless := beyond[space.endless_loop(ends[beyond]) != ""][:_MOST_EDGES]):
        edges = space.high_edges(starts[endless], ends[endless], lambda at: space.endless_loop(at) != "")
        for _, _, outside in edges:
            raise space.refusal(space.endless_loop(outside[None])[0], outside, END_THE_LOOP)
    suspects = [at for at in beyond[: 3 * _MOST_EDGES] if space.outcome(ends[at]).errors][:_MOST_EDGES]
    if not suspects:
        return
    edges = space.high_edges(starts[suspects], ends[suspects], lambda at: ~np.isfinite(space.log_density(at)))
    for start, inside, outside in edges:
        if cause := _cause(space, start, inside, outside):
            raise space.refusal(cause, outside, _REMEDY)


@np.errstate(all="ignore")
def require_enough_steps(kernel: Kernel, draws: Mapping[str, Array], log_density: LogDensity) -> None:
    """The same where an ODE's solve runs out of steps. That limit is ours, and no part of the model."""
    space = _Space(kernel, log_density)
    starts, ends = space.steps_from(draws)

    def runs_out(points: Array) -> Array:
        return kernel.runs_out_of_steps(space.natural(points)[0])

    if len(suspects := np.flatnonzero(runs_out(ends))[:_MOST_EDGES]):
        for _, _, outside in space.high_edges(starts[suspects], ends[suspects], runs_out):
            raise space.refusal(
                f"An ODE's solve passes its limit of {MOST_STEPS:,} steps", outside, _MORE_STEPS
            )


class _Space:
    """The kernel in free coordinates."""

    def __init__(self, kernel: Kernel, log_density: LogDensity | None) -> None:
        self.kernel, self._evaluate = kernel, log_density or self._log_density
        sizes = [math.prod(each.free_shape) for each in kernel.supports.values()]
        self.is_whole = np.repeat([each.dtype is int for each in kernel.supports.values()], sizes)
        self._ends = np.cumsum(sizes)[:-1]

    def log_density(self, points: Array) -> Array:
        """The points are our choice, so where the user's function raises, that is just an edge of its own."""
        try:
            return self._evaluate(points)
        except Exception:
            if self.kernel.compiled:
                raise
        return (
            np.concatenate([*map(self.log_density, points[:, None])])
            if len(points) > 1
            else np.array([-np.inf])
        )

    def steps_from(self, draws: Mapping[str, Array]) -> tuple[Array, Array]:
        """The starts and the ends of steps from some of the draws."""
        origins, rng = self.spread_over(draws), np.random.default_rng(0)
        pairs = origins[rng.integers(len(origins), size=(2, len(_STRIDES), len(origins)))]
        steps = (pairs[0] - pairs[1]) * (np.array(_STRIDES)[:, None, None] / math.sqrt(origins.shape[1]))
        starts = np.tile(origins, (len(_STRIDES), 1))
        return starts, starts + np.where(self.is_whole, 0, steps.reshape(starts.shape))

    def high_edges(self, starts: Array, ends: Array, is_beyond: LogDensity) -> list[tuple[Array, ...]]:
        """For each step that meets an edge while the density is high: its start, and a point on either side."""
        inside, outside = starts, ends
        for _ in range(_HALVINGS):
            beyond = is_beyond(middle := (inside + outside) / 2)[:, None]
            inside, outside = np.where(beyond, inside, middle), np.where(beyond, middle, outside)
        high = self.log_density(inside) > self.log_density(starts) - _NEGLIGIBLE_DROP
        return list(zip(starts[high], inside[high], outside[high], strict=True))

    def refusal(self, cause: str, outside: Array, remedy: str) -> ModelError:
        point = [each[0] for each in self.natural(outside[None])[0].values()]
        return ModelError(
            f"{cause} at {self.kernel.described(point)}, where the density is still high. "
            f"The draws would miss the mass beyond. {remedy}"
        )

    def spread_over(self, draws: Mapping[str, Array]) -> Array:
        """Evenly spaced draws, as rows."""
        shape = next(iter(draws.values())).shape[:2]
        total = math.prod(shape)
        count = min(total, _ORIGINS, 4 + _MOST_NUMBERS // len(self.is_whole))
        chosen = np.unravel_index(np.linspace(0, total - 1, count).astype(int), shape)
        return np.hstack([_free(each, draws[name][chosen]) for name, each in self.kernel.supports.items()])

    def natural(self, points: Array) -> tuple[dict[str, Array], Array]:
        """The parameters' values and the log Jacobians, which are -inf where rounding has reached a bound."""
        values, log_jacobians = {}, np.zeros(len(points))
        for (name, support), free in zip(
            self.kernel.supports.items(), np.hsplit(points, self._ends), strict=True
        ):
            found = [
                support.constrain(each) for each in _batches(support, free.reshape(-1, *support.free_shape))
            ]
            value, log_jacobian, inside = (
                np.reshape([each.value for each in column], (len(points), -1))
                for column in zip(*found, strict=True)
            )
            values[name] = value.reshape(-1, *support.shape)
            log_jacobians += np.where(inside.all(axis=1), log_jacobian.sum(axis=1), -np.inf)
        return values, log_jacobians

    def _log_density(self, points: Array) -> Array:
        values, found = self.natural(points)
        if (inside := found > -np.inf).any():
            found[inside] += self.kernel.evaluate({name: each[inside] for name, each in values.items()})
        return found

    def endless_loop(self, points: Array) -> Array:
        if not self.kernel.endless or not len(points):
            return np.full(len(points), "")
        return self.kernel.endless_loop(self.natural(points)[0])

    def outcome(self, point: Array) -> Outcome:
        values, log_jacobians = self.natural(point[None])
        own = {name: each[0] for name, each in values.items()}
        if log_jacobians[0] > -np.inf and not (
            self.endless_loop(point[None])[0] or self.kernel.fails_to_solve(list(own.values()))
        ):
            with contextlib.suppress(Exception):
                return watch(self.kernel.function, own)
        return Outcome(-np.inf, Counter())

    def overflowing(self, inside: Array, outside: Array) -> str | None:
        """The op of a compiled kernel, if any, that has overflowed at the second point only."""
        values, variables = self.natural(np.stack([inside, outside]))[0], self.kernel.variables
        given = [{variables[name]: each[at] for name, each in values.items()} for at in (0, 1)]
        return first_overflow(self.kernel.stable, *given) if self.kernel.compiled else None


def _batches(support: Support, rows: Array) -> list[Node]:
    """An interval maps each entry alone, and so takes all rows at once."""
    return [constant(rows)] if isinstance(support, Interval) else [constant(each) for each in rows]


def _free(support: Support, values: Array) -> Array:
    return np.reshape(
        [support.unconstrain(each).value for each in _batches(support, values)], (len(values), -1)
    )


def _cause(space: _Space, start: Array, inside: Array, outside: Array) -> str | None:
    """What rounding does between two points on either side of an edge, if it is what makes the edge."""
    before, after = space.outcome(inside), space.outcome(outside)
    new = {each.kind: each.line for each in reversed(after.errors - before.errors)}
    if OVERFLOW in new:
        return f"{new[OVERFLOW]}: a result overflows"
    if after.value == np.inf > before.value:
        return f"{new.get(DIVIDE, 'The kernel')}: the value becomes +inf"
    if DIVIDE in new and INVALID in new and np.isnan(after.value):
        return f"{new[INVALID]}: a number rounds to 0, and 0 * log(0) or the like gives NaN"
    lines = {each.kind: each.line for each in reversed(after.errors)} | new
    line = lines.get(DIVIDE) or lines.get(INVALID) or "The kernel"
    if op := space.overflowing(inside, outside):  # some of SciPy's routines report nothing
        return f"{line}: {op} overflows"
    if lines.keys() & {DIVIDE, INVALID} and (jump := _last_jump(space.log_density, start, inside)):
        if DIVIDE in new and UNDERFLOW in lines:
            return f"{line}: a number underflows to 0"
        if any(abs(math.remainder(jump, math.log(ratio))) < _JUMP_TOLERANCE for ratio in _LAST_RATIOS):
            return f"{line}: a number such as 1 - p rounds to 0"
    return None


def _last_jump(log_density: LogDensity, start: Array, edge: Array) -> float:
    """The size of the discontinuity that is nearest to the edge, on the line from it back past the start."""
    # The last step may be any share of the way, so distances are spaced by their logs.
    distances = 2.0 ** (np.arange(-2 * _HALVINGS, 7) / 2)

    def at(places: Array) -> Array:
        return log_density(edge + places[:, None] * (start - edge))

    heights = at(distances)
    for low in np.flatnonzero(np.isfinite(heights[1:]) & np.isfinite(heights[:-1])):
        if abs(heights[low + 1] - heights[low]) > _LEAST_JUMP and (
            jump := _jump_within(at, distances[low : low + 2], heights[low : low + 2])
        ):
            return jump
    return 0.0


def _jump_within(at: LogDensity, places: Array, heights: Array) -> float:
    """Halve the interval, keeping the half that changes more, while it may hold a jump."""
    for _ in range(_HALVINGS):
        middle = places.mean(keepdims=True)
        places, heights = np.insert(places, 1, middle), np.insert(heights, 1, at(middle))
        half = int(np.argmax(abs(np.diff(heights))))
        places, heights = places[half : half + 2], heights[half : half + 2]
        if not _LEAST_JUMP < abs(heights[1] - heights[0]) < np.inf:
            return 0.0
    return float(abs(heights[1] - heights[0]))
