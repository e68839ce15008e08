"""Adaptive steps from one time to the next: explicit ones, and implicit ones while the problem is stiff.

The control of the steps is that of Hairer, Norsett and Wanner (1993), section II.4. Derivatives hold the lengths
fixed, but for that of the last step, through which they reach the times.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Node, arrays, calls, constant, loops, ops
from sievewalk.graph.node import ancestry, dependents
from sievewalk.graph.passes.work import work
from sievewalk.graph.rewrite import substitute
from sievewalk.numerics.odes.jacobians import band_of
from sievewalk.numerics.odes.methods import Step, explicit_step, largest, stiff_step
from sievewalk.numerics.odes.switches import decisions

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR, _STRETCH = 0.85, 0.1, 10.0, 1.05
_ROUNDING, _TINY, _HUGE = 2e-15, 1e-300, 1e300
# The shortest step may err by so many tolerances, as ours can be so much tighter than the user's. It crosses a jump.
_LAST_RESORT = 1000.0
# An accurate explicit step is shorter than 1 / rate. One that is longer is held back by stability, which ends at 3.3.
_STIFF_STEP, _STABLE_STEP, _SIGNS_OF_STIFFNESS = 1.0, 3.3, 6
_LARGEST_INLINED = 60  # nodes of a slope


@dataclass(frozen=True)
class System:
    """The slope in terms of variables alone, so that all solves of one equation share their code."""

    slope: Node
    t: Node
    y: Node
    inputs: tuple[Node, ...]

    @property
    def example_leg(self) -> Leg:
        """With the shapes that a leg has."""
        return Leg(self.t, self.t, self.t, self.y, self.t, self.inputs)


class State(NamedTuple):
    t: Node
    y: Node
    h: Node  # the length of the next step to try, or 0 if the solve has failed
    credit: Node  # the steps that are left
    stiffness: Node  # counts the signs of it
    arrived: Node


class Leg(NamedTuple):
    """What is fixed on the way from one time to the next."""

    start: Node
    end: Node
    rtol: Node
    atol: Node
    max_step: Node
    inputs: tuple[Node, ...]


type Advance = Callable[[State, Leg], State]


def _factor(error: Node, order: int) -> Node:
    """On the length of a step: about error ** (-1 / order).

    The next step waits for it, so it is taken from the float's bits, which are nearly a logarithm.
    """
    bits, one = ops.float_bits(ops.where(error < _HUGE, error, _HUGE)), ops.float_bits(1.0)
    shifts = (3, 4) if order == 5 else (3, 6)  # 1/8 + 1/16 for 1/5, and 1/8 + 1/64 for 1/7
    power = sum(((one >> each) - (bits >> each) for each in shifts), one)
    return ops.clip(_SAFETY * ops.bits_float(power), _LEAST_FACTOR, _MOST_FACTOR)


class _Stepper:
    def __init__(self, system: System, order: int) -> None:
        self.system, self.order = system, order
        self.variables = (system.t, system.y, *system.inputs)
        self.decisions = decisions(system.slope, system.t, system.y)
        self.slope: Callable[..., Node] = lambda *args: self._at([system.slope], *args)[0]
        if len(ancestry([system.slope])) > _LARGEST_INLINED:
            self.slope = calls.subroutine(self.slope, *self.variables)
        moving = dependents(ancestry([system.slope]), [system.y])
        self.needs_signs = any(node.op in ("power", "sqrt", "log") for node in moving)
        self.band, size = band_of(system.slope, system.y), system.y.size
        width, each = 2 * self.band.reach + 1 if self.band else size, work([system.slope]) + 8 * size
        implicit = (order * (order + 1) / 2 + 2 * width) * (
            each + 2 * size * width
        ) + 3 * order * size * width**2
        self.cost = implicit / (7 * each)  # of an implicit step, in explicit ones

    def _at(self, templates: list[Node], *args: Node) -> list[Node]:
        return substitute(templates, dict(zip(self.variables, args, strict=True)))

    def _inside(self, t: Node, leg: Leg) -> Node:
        """A slope that switches at an end of the leg is read on this side of that."""
        if not self.decisions:
            return t
        low, high = ops.minimum(leg.start, leg.end), ops.maximum(leg.start, leg.end)
        inside = ops.clip(t, low + (4 * _ROUNDING * abs(low) + _TINY), high - 4 * _ROUNDING * abs(high))
        return ops.held(inside) + (t - ops.held(t))

    def _try(self, state: State, leg: Leg, *, is_stiff: bool) -> State:
        def slope(t: Node, y: Node) -> Node:
            return self.slope(self._inside(t, leg), y, *leg.inputs)

        gap, scales = leg.end - state.t, ops.held(leg.atol + leg.rtol * abs(state.y) + _TINY)
        is_last = abs(gap) <= ops.minimum(_STRETCH * state.h, leg.max_step)
        h = ops.where(is_last, gap, ops.held(ops.where(gap < 0, -state.h, state.h)))
        if is_stiff:
            step = stiff_step(slope, state.t, state.y, h, scales, self.order, self.band)
            step = self._checked_at_its_end(state, leg, h, step, scales)
        else:
            step = explicit_step(slope, state.t, state.y, h, scales)
        # Adding 0 * y makes the error NaN if y has overflowed.
        error = largest((step.error + 0 * step.y) / ops.maximum(scales, leg.atol + leg.rtol * abs(step.y)))
        # Among the subnormal numbers, rounding would change the sign of a state that decays.
        y = step.y - ops.held(ops.where(abs(step.y) < _TINY, step.y, 0.0))
        shortest = _ROUNDING * abs(state.t) + _TINY
        is_shortest = state.h <= 2 * shortest
        accepted = error <= ops.where(is_shortest, _LAST_RESORT, 1.0)
        factor = _factor(error, self.order if is_stiff else 5)
        following = ops.maximum(abs(h) * factor, shortest)
        arrived = accepted & is_last
        following = ops.minimum(ops.where(arrived, ops.maximum(following, state.h), following), leg.max_step)
        if is_stiff:
            stiffness = ops.where(arrived & ~(following * step.rate > _STABLE_STEP), 0, state.stiffness)
        else:
            repays = abs(gap) > ops.minimum(self.cost, state.credit >> 1) * abs(h)
            # A stage also overshoots, to where the slope is NaN, when a state decays quickly.
            is_sign = ((accepted & (abs(h) * step.rate > _STIFF_STEP)) | ops.isnan(error)) & repays
            stiffness = ops.where(arrived, 0, state.stiffness + is_sign)
        return State(
            ops.where(accepted, ops.where(is_last, leg.end, state.t + h), state.t),
            ops.where(accepted, y, state.y),
            ops.held(ops.where(is_shortest & ~accepted, 0.0, following)),
            state.credit - 1,
            stiffness,
            arrived,
        )

    def _checked_at_its_end(self, state: State, leg: Leg, h: Node, step: Step, scales: Node) -> Step:
        """A stiff step never reads the slope where it ends, nor quite where it starts."""

        def read(t: Node, y: Node) -> list[Node]:
            args = (self._inside(t, leg), y, *leg.inputs)
            return [self.slope(*args), *self._at(self.decisions, *args)]

        # A state that decays may end just past zero, where a power or a log of it would be NaN.
        overshoots = self.needs_signs & (state.y > 0) & (step.y < 0) & (-step.y < scales)
        y = step.y - ops.held(ops.where(overshoots, 2 * step.y, 0.0))
        after = read(state.t + h, y)
        error = abs(step.error) + 0 * after[0]
        if self.decisions:  # all the substeps may agree, and yet lie on one side of a jump
            before = read(state.t, state.y)
            changes = [~ops.equal(*pair) for pair in zip(before[1:], after[1:], strict=True)]
            jump = abs(h * (after[0] - before[0])) / self.order
            error = ops.where(arrays.any_true(arrays.flatten(changes)) & (jump > error), jump, error)
        return Step(y, error, step.rate)

    def advance(self, state: State, leg: Leg, *, is_stiff: bool, most_steps: int, turns: int) -> State:
        def proceed(state: State) -> Node:
            can = ~state.arrived & (state.h > 0) & (state.credit > 0)
            return can if is_stiff else can & (state.stiffness < _SIGNS_OF_STIFFNESS)

        step: Advance = functools.partial(self._try, is_stiff=is_stiff)
        if is_stiff:  # it is long, and the loop for its derivative would have another copy
            step = calls.subroutine(step, state, leg)
        return loops.repeat_while(proceed, lambda _, old: step(old, leg), state, most_steps, turns)


@functools.lru_cache(maxsize=16)
def advance_of(system: System, order: int, most_steps: int) -> Advance:
    """The function that takes a state to the end of a leg, unless it fails or runs out of credit."""
    stepper, real, whole = _Stepper(system, order), constant(0.0), constant(0)
    examples = (
        State(real, system.y, real, whole, whole, constant(np.False_)),
        system.example_leg,
    )
    explicit, stiff = (
        calls.subroutine(
            functools.partial(stepper.advance, is_stiff=is_stiff, most_steps=most_steps, turns=turns),
            *examples,
        )
        for is_stiff, turns in ((False, 4), (True, 1))
    )
    return lambda state, leg: stiff(explicit(state, leg), leg)
