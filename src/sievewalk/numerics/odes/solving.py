"""The solution of an initial value problem at given times."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, Node, arrays, calls, constant, loops, ops, variable
from sievewalk.graph.node import ancestry, broadcast, dependents, intern
from sievewalk.graph.passes.stability import stabilise
from sievewalk.graph.rewrite import substitute
from sievewalk.numerics.odes.stepping import Leg, State, System, advance_of
from sievewalk.numerics.odes.switches import merged, switching_times

# A solve starts with credit for so many steps. Each time that it reaches earns some back, up to that number.
MOST_STEPS, STEPS_EARNED = 10_000, 500
# A looser solve would make the density jump wherever the steps change, by enough to disturb a sampler.
LOOSEST_RTOL = 1e-6
_TIGHTEST_RTOL, _ROUGHEST_RTOL = 1e-13, 1e-5
_ROUGH_FACTOR = 100.0  # which saves three steps in five
_FIRST_STEP = 1e-3  # of the whole span
_LARGEST_LIFTED = 64
_USUAL_STEPS = 25  # for each time. More would be taken for a cycle that is too quick for the times to show.

# Settings that later stages replace, and so are not folded as constants. A kernel is checked against solves with a
# smaller factor on their tolerances, and a search allows wild points less effort.
TOLERANCE_FACTOR = intern("held", (constant(1.0),), (), float, "tolerance")
ALLOWED_EFFORT = intern("held", (constant(np.inf),), (), float, "allowed effort")
# Marks for `tally`. Effort is a solve's steps over the usual number, and is infinite if it ran out of them.
FAILED, EFFORT = "failed solve", "effort of a solve"
COUNTED_EFFORT = 0.125  # about what the count of a graph's work allows for


@dataclass(frozen=True)
class Problem:
    """dy/dt = `slope`, which is in terms of the variables `t` and `y`, and of any others."""

    slope: Node
    t: Node
    y: Node
    rtol: float
    atol: Array
    max_step: Node
    more_steps: int = 0  # for each leg, beyond the usual limit
    critical: tuple[Node, ...] = ()  # arrays of times at which the user asks that steps end


class _Limits(NamedTuple):
    most: int
    earned: int


class Solution(NamedTuple):
    y: Node  # a row for each time, with NaN from where the solve failed
    failed: Node


def solve(problem: Problem, start: Node, initial: Node, times: Node) -> Solution:
    """The times must be in order, either way. They may repeat."""
    system, inputs = _system(problem)
    switches = switching_times(problem.slope, problem.t, problem.y, (start, times[-1]))
    stops, places = merged(start, times, [*switches, *problem.critical])
    ends, asked = arrays.flatten([start, stops]), float(np.clip(problem.rtol, _TIGHTEST_RTOL, LOOSEST_RTOL))
    rtol = ops.clip(asked * TOLERANCE_FACTOR, _TIGHTEST_RTOL, _ROUGHEST_RTOL)
    atol = broadcast(problem.atol / max(problem.rtol, asked) * rtol, initial.shape)
    shortest = abs(ends[1:] - ends[:-1]) / problem.max_step  # the steps of each leg, if max_step decides them
    forced = shortest.value if shortest.is_constant else np.zeros(1)
    extra = int(forced.max()) // STEPS_EARNED * STEPS_EARNED
    limits = _Limits(MOST_STEPS + problem.more_steps + extra, STEPS_EARNED + problem.more_steps + extra)
    usual = _USUAL_STEPS * (stops.size + 4.0) + forced.sum()
    through_legs = _solver(system, 5 if asked > LOOSEST_RTOL / 10 else 7, limits, stops.size)
    leg = Leg(start, times[-1], rtol, atol, problem.max_step, inputs)
    rows, taken, arrived, is_lost = through_legs(initial, ends, leg, ops.cast(ALLOWED_EFFORT * usual, int))
    effort = ops.apply("held", ops.where(arrived | is_lost, taken / usual, np.inf), detail=EFFORT)
    failed = ops.apply("held", ops.equal(effort, np.inf) | is_lost, detail=FAILED) > 0
    # Whatever uses the rows then uses the marks too.
    return Solution(ops.where(failed & ops.isnan(rows[places]), np.nan, rows[places]), failed)


@functools.lru_cache(maxsize=64)
def _solver(system: System, order: int, limits: _Limits, count: int) -> Callable[..., tuple[Node, ...]]:
    """A subroutine for so many legs. It gives the rows, the steps taken, and whether it arrived or was lost."""
    advance = advance_of(system, order, limits.most)

    def through_legs(initial: Node, ends: Node, whole: Leg, allowed: Node) -> tuple[Node, ...]:
        def to_next(at: Node, both: tuple[State, Node]) -> tuple[tuple[State, Node], Node]:
            (old, taken), leg = both, whole._replace(start=ends[at], end=ends[at + 1])
            credit = ops.where(old.arrived, ops.minimum(old.credit + limits.earned, limits.most), 0)
            credit = ops.minimum(credit, allowed - taken)
            new = advance(old._replace(t=leg.start, credit=credit, arrived=constant(False)), leg)
            return (new._replace(t=old.t), taken + credit - new.credit), ops.where(new.arrived, new.y, np.nan)

        # With no step to try, a solve that cannot begin fails at once.
        span, names = abs(whole.end - whole.start), (system.t, system.y, *system.inputs)
        (slope,) = substitute(
            [system.slope], dict(zip(names, (whole.start, initial, *whole.inputs), strict=True))
        )
        can_begin = arrays.all_true(ops.isfinite(initial) & ~ops.isnan(slope)) & ops.isfinite(span)
        first = ops.minimum(ops.where(span > 0, _FIRST_STEP * span, 1), whole.max_step)
        first = ops.held(ops.where(can_begin, first, 0.0))
        state = State(constant(0.0), initial, first, constant(limits.most), constant(0), constant(True))
        (last, taken), rows = loops.scan(to_next, (state, constant(0)), count)
        return rows, taken, last.arrived, ~last.arrived & ~(last.h > 0)

    return calls.subroutine(through_legs, system.y, variable((count + 1,)), system.example_leg, constant(0))


def roughened(root: Node) -> Node:
    """With looser solves. That will do for a gradient that only guides proposals, which the true value then judges."""
    return substitute([root], {TOLERANCE_FACTOR: constant(_ROUGH_FACTOR)})[0]


def _system(problem: Problem) -> tuple[System, tuple[Node, ...]]:
    """With the value of each input: all that is fixed during the solve, even small data such as a subject's dose."""
    moving = dependents(ancestry([problem.slope]), [problem.t, problem.y])

    def is_input(node: Node) -> bool:
        if node.is_constant:
            is_plain = np.isin(abs(node.value), (0, 0.5, 1, 2, np.inf)).all()
            return node.dtype is float and node.size <= _LARGEST_LIFTED and not is_plain
        return node not in moving and node.op not in ("broadcast", "loop")

    inputs = tuple(filter(is_input, ancestry([problem.slope], is_input)))
    given = (problem.t, problem.y, *inputs)
    t, y, *names = (variable(each.shape, each.dtype, ("system", at)) for at, each in enumerate(given))
    (slope,) = substitute([problem.slope], dict(zip(given, (t, y, *names), strict=True)))
    return System(stabilise(slope), t, y, tuple(names)), inputs
