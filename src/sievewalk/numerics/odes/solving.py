"""The solution of an initial value problem at given times."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, loops, ops, variable
from sievewalk.graph.node import ancestry, broadcast, dependents, intern
from sievewalk.graph.passes.stability import stabilise
from sievewalk.graph.rewrite import substitute
from sievewalk.numerics.odes.stepping import Leg, State, System, advance_of
from sievewalk.numerics.odes.switches import merged, switching_times

# A solve starts with credit for so many steps. Each time that it reaches earns some back, up to that number.
MOST_STEPS, STEPS_EARNED = 10_000, 500
# A looser solve would make the density jump wherever the steps change, by enough to disturb a sampler.
LOOSEST_RTOL = 1e-6
_TIGHTEST_RTOL = 1e-13
_FIRST_STEP = 1e-3  # of the whole span
_LARGEST_LIFTED = 64
# The factor on all tolerances. It is 1, but no constant, so that a kernel can be checked against tighter solves.
TOLERANCE_FACTOR = intern("held", (constant(1.0),), (), float, "tolerance")
# The details of nodes that are 1 if a solve failed for any reason, and if it ran out of steps, and otherwise 0
FAILED, EXHAUSTED = "failed solve", "exhausted solve"


@dataclass(frozen=True)
class Problem:
    """dy/dt = `slope`, which is in terms of the variables `t` and `y`, and of any others."""

    slope: Node
    t: Node
    y: Node
    rtol: float
    atol: Array
    max_step: Node
    most_steps: int = MOST_STEPS


class Solution(NamedTuple):
    y: Node  # a row for each time, with NaN from where the solve failed
    failed: Node


def solve(problem: Problem, start: Node, initial: Node, times: Node) -> Solution:
    """The times must be in order, either way. They may repeat."""
    system, inputs = _system(problem)
    stops, places = merged(
        start, times, switching_times(problem.slope, problem.t, problem.y, (start, times[-1]))
    )
    starts, span = arrays.flatten([start, stops[:-1]]), abs(times[-1] - start)
    rtol = float(np.clip(problem.rtol, _TIGHTEST_RTOL, LOOSEST_RTOL))
    atol = broadcast(problem.atol * (rtol / max(problem.rtol, rtol)) * TOLERANCE_FACTOR, initial.shape)
    relative, most_steps = ops.maximum(rtol * TOLERANCE_FACTOR, _TIGHTEST_RTOL), problem.most_steps
    if (forced := arrays.reduce("maximum", abs(stops - starts)) / problem.max_step).is_constant:
        most_steps += int(forced.value) // STEPS_EARNED * STEPS_EARNED
    advance = advance_of(system, 5 if rtol > LOOSEST_RTOL / 10 else 7, most_steps)
    earned = STEPS_EARNED if problem.most_steps == MOST_STEPS else most_steps

    def to_next(at: Node, old: State) -> tuple[State, Node]:
        credit = ops.where(old.arrived, ops.minimum(old.credit + earned, most_steps), old.credit)
        leg = Leg(starts[at], stops[at], relative, atol, problem.max_step, inputs)
        new = advance(old._replace(t=leg.start, credit=credit, arrived=constant(False)), leg)
        return new._replace(t=old.t), ops.where(new.arrived, new.y, np.nan)

    # With no step to try, a solve that cannot begin fails at once.
    can_begin = arrays.all_true(ops.isfinite(arrays.flatten([span, initial])))
    can_begin &= ~arrays.any_true(
        ops.isnan(substitute([problem.slope], {problem.t: start, problem.y: initial})[0])
    )
    first = ops.where(
        can_begin, ops.minimum(ops.where(span > 0, _FIRST_STEP * span, 1), problem.max_step), 0.0
    )
    state = State(constant(0.0), initial, ops.held(first), constant(most_steps), constant(0), constant(True))
    last, rows = loops.scan(to_next, state, stops.size)
    exhausted = ops.apply("held", ~last.arrived & (last.h > 0), detail=EXHAUSTED)
    failed = ops.apply("held", ops.maximum(exhausted, ~last.arrived), detail=FAILED) > 0
    rows = rows[places]
    return Solution(ops.where(failed & ops.isnan(rows), np.nan, rows), failed)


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
