"""A model's log-kernel as a graph, recorded with the data as they are now."""

import contextlib
import copy
import math
import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from sievewalk import checks
from sievewalk.callback import Caller
from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, constant, loops, ops, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.optimise import optimise
from sievewalk.graph.passes.rounding import disturbed_values
from sievewalk.graph.passes.stability import stable_forms
from sievewalk.graph.passes.tally import tally
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.values import evaluate
from sievewalk.native.program import Program
from sievewalk.numerics.odes.solving import EFFORT, FAILED, TOLERANCE_FACTOR
from sievewalk.supports import Support
from sievewalk.trace import UntraceableError
from sievewalk.trace.paths import NoResult
from sievewalk.trace.recording import record_in
from sievewalk.trace.session import Density, Session
from sievewalk.trace.watched_solvers import StalledSolverError, watched_solvers

Points = Mapping[str, Array]  # for each parameter, a batch of values along the first axis

_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 1e-6, 1e-9
_SOLVED_TOLERANCE, _SOLVED_RELATIVE_TOLERANCE = 1e-3, 1e-7  # for a kernel that solves ODEs
_FINER = 1e-3  # a solve with tolerances so much smaller shows the error of ours
_MOST_SOLVED_POINTS = 2  # of each batch, as SciPy takes as long for one as we do for thousands
_NOISE_MARGIN = 100  # the user's function and the optimised graph round in other orders than the plain graph
_LOG_OF_UNDERFLOW = -700  # below this, log(density) can be -inf where a direct formula is still finite
END_THE_LOOP = "Loosen its tolerance, use a method that takes fewer turns, or narrow the supports."


def _differ(value: float, expected: float, allowed: float) -> bool:
    return value != expected and not abs(value - expected) <= allowed


def _excusing_failed_solves(plain: Node) -> Node:
    """The user's `assert solution.success` gives zero density, not +inf, as it is we who try wild points."""
    if plain.op != "where" or not plain.args[1].is_filled_with(np.inf):
        return plain
    raises, _, otherwise = plain.args
    if (failures := tally([raises], FAILED)[1]).is_constant:
        return plain
    return ops.where(raises & ~(failures > 0), np.inf, ops.where(raises, -np.inf, otherwise))


class Kernel:
    """`plain` is the graph as written, `stable` is that made safe from rounding, and `node` is that optimised.

    Each may be a callback.

    `differences` lists what `verify` has found wrong with earlier graphs of the function. If there is any,
    the function is not compiled again.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        supports: Mapping[str, Support],
        differences: list[str] | None = None,
    ) -> None:
        checks.check_size(supports)
        self.function, self.supports = function, dict(supports)
        self.variables = {
            name: variable(each.shape, each.dtype, ("value", name)) for name, each in supports.items()
        }
        self._ranges = {self.variables[name]: each.extent for name, each in supports.items()}
        self.caller = Caller(function, list(supports))
        self._differences = [] if differences is None else differences
        self._precision = float(np.finfo(float).eps)
        self.obstacle: str | None = None
        self.densities: dict[Node, Density] = {}  # of scipy.stats, by their nodes in `plain`
        self.endless: list[str] = []  # for each loop of varying length, what to say if it passes its limit
        self.has_branches = False  # on its parameters, as far as it was traced
        try:
            self.plain = self._traced()
        except UntraceableError as error:
            if isinstance(error.__cause__, NoResult):
                raise ModelError(checks.RETURNS_NONE) from None
            self.obstacle, self.caller.may_spread = str(error), error.repeatable
            self.caller.notice = self.explain()
            self.plain = loops.callback(self.caller, list(self.variables.values()), [((), float)])[0]

    def _traced(self) -> Node:
        if self._differences:
            raise UntraceableError(self._differences[0])
        session = Session(ranges=dict(self._ranges))
        try:
            result = record_in(session, self.function, (), self.variables)
        finally:
            self.has_branches = session.has_branches
        checks.check_is_one_number(result)
        plain = _excusing_failed_solves(ops.cast(result[(0,) * result.ndim], float))
        checks.check_broadcasting(plain, session)
        checks.check_data(plain, self.variables, self.supports)
        checks.check_eigenvector_signs(plain, self.variables, self.supports, session)
        if session.has_single_precision:
            self._precision = float(np.finfo(np.float32).eps)
        self.densities, self.endless = session.densities, list(session.endless)
        return plain

    def within(self, narrower: Mapping[str, Support]) -> Kernel:
        """The same kernel, on supports outside which it is -inf."""
        if not narrower:
            return self
        kernel = copy.copy(self)
        kernel.supports = self.supports | dict(narrower)
        return kernel

    @property
    def compiled(self) -> bool:
        return self.obstacle is None

    def explain(self) -> str:
        """One line: whether the kernel runs as native code and, if not, what prevented it."""
        if self.obstacle is None:
            return "The kernel runs as native code."
        return f"The kernel is not compiled, and runs as Python: {self.obstacle}."

    @cached_property
    def stable_forms(self) -> dict[Node, Node]:
        """Of each node of `plain`."""
        return stable_forms([self.plain], self._ranges)

    @property
    def stable(self) -> Node:
        return self.stable_forms[self.plain]

    @cached_property
    def node(self) -> Node:
        return optimise(self.stable)

    @cached_property
    def _program(self) -> Program:
        return Program(list(self.variables.values()), [self.node])

    def evaluate(self, points: Points) -> Array:
        """The kernel at each point, through native code."""
        return self._program(*(points[name] for name in self.variables))[0]

    @cached_property
    def solves_odes(self) -> bool:
        return TOLERANCE_FACTOR in ancestry([self.plain])

    @cached_property
    def _effort(self) -> Program:
        return Program(list(self.variables.values()), [tally([self.plain], EFFORT)[1]])

    def runs_out_of_steps(self, points: Points) -> Array:
        """At each point, whether the solve of an ODE does."""
        return self._effort(*(points[name] for name in self.variables))[0] == np.inf

    @cached_property
    def _overruns(self) -> Program:
        return Program(list(self.variables.values()), [tally([self.plain], each)[1] for each in self.endless])

    def endless_loop(self, points: Points) -> Array:
        """At each point, the message of a loop that passes its limit, or "". The function itself may hang there."""
        batches = [points[name] for name in self.variables]
        if not self.endless:
            return np.full(len(batches[0]), "")
        return np.select([each > 0 for each in self._overruns(*batches)], self.endless, "")

    def fails_to_solve(self, point: list[Array]) -> bool:
        """Whether the solve of an ODE fails here, where SciPy's may hang."""
        given = dict(zip(self.variables.values(), point, strict=True))
        return self.solves_odes and bool(evaluate([tally([self.plain], FAILED)[1]], given)[0])

    def verify(self, points: Points, values: Array | None = None) -> None:
        """Raise unless the user's function has these values (by default, the compiled ones), and no +inf.

        An exception of the user's comes through.
        """
        values = self.evaluate(points) if values is None else values
        batches: list[Array] = [np.asarray(points[name], each.dtype) for name, each in self.variables.items()]
        for number, (value, *point) in enumerate(zip(values, *batches, strict=True)):
            if value != np.inf and (
                not self.compiled or (self.solves_odes and number >= _MOST_SOLVED_POINTS)
            ):
                continue
            if not np.isfinite(value) and (
                cause := self.endless_loop(
                    {name: each[None] for name, each in zip(self.variables, point, strict=True)}
                )[0]
            ):
                raise ModelError(f"{cause} at {self.described(point)}. {END_THE_LOOP}")
            try:
                expected = self._solved(value, point) if self.solves_odes else self._called(value, point)
            except StalledSolverError:
                continue
            except (ValueError, ArithmeticError) as error:
                # `math` and `cholesky` raise where their compiled forms give zero density, or are stable.
                if value == np.inf or (value > -np.inf and not self._is_lost_as_written(error, point)):
                    raise
                continue
            if expected == np.inf and self.caller.left_range(*point):
                continue  # the function has no value to compare with, and the point was our choice
            if np.inf in (expected, value) and (expected == np.inf or not self.compiled):
                raise ModelError(
                    f"The kernel is +inf at {self.described(point)}. A log density must be finite, or"
                    " -inf for zero density: check the sign of any np.inf, and look for a pole."
                )
            if not self._agree(value, expected, point):
                self._differences.append("its compiled form gave other values than the function itself")
                raise ModelError(
                    f"The compiled kernel differs from the function at {self.described(point)}: {value:.12g}"
                    f" against {expected:.12g}. Its data must not change during a run, nor may it depend on"
                    " anything but its arguments. Sample this model again to run it without compiling."
                )

    def _called(self, value: float, point: list[Array]) -> float:
        expected = self.caller.at(*point)
        if math.isclose(value, expected, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE):
            return expected
        with watched_solvers(tightening=1):  # as any solve that uses no parameter was, in the trace
            return self.caller.at(*point) if "scipy.integrate" in sys.modules else expected

    def _solved(self, value: float, point: list[Array]) -> float:
        """The function's value with SciPy's solves made accurate, or `value` if only their errors and ours differ.

        To allow for the error at the user's own tolerance would hide real differences of several nats.
        """
        given = dict(zip(self.variables.values(), point, strict=True))
        if self.fails_to_solve(point):
            return value
        size = abs(value) if np.isfinite(value) else 0
        expected, allowed = np.nan, _SOLVED_TOLERANCE + _SOLVED_RELATIVE_TOLERANCE * size
        with contextlib.suppress(StalledSolverError), watched_solvers(tightening=1):
            expected = self.caller.at(*point)
        if _differ(value, expected, allowed):
            (finer,) = evaluate(substitute([self.stable], {TOLERANCE_FACTOR: constant(_FINER)}), given)
            if np.isfinite(finer) != np.isfinite(value):  # a guard turns on the solver's error
                return value
            allowed += 2 * abs(value - float(finer)) if np.isfinite(value) else 0
        if _differ(value, expected, allowed):
            with watched_solvers(tightening=2):
                expected = self.caller.at(*point)
        return expected if _differ(value, expected, allowed) else value

    def _is_lost_as_written(self, error: Exception, point: list[Array]) -> bool:
        (written,) = evaluate([self.plain], dict(zip(self.variables.values(), point, strict=True)))
        return isinstance(error, OverflowError) or not np.isfinite(written)

    def _agree(self, value: float, expected: float, point: list[Array]) -> bool:
        if not expected > -np.inf and not value > _LOG_OF_UNDERFLOW:  # NaN is zero density too
            return True
        tolerance = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * min(abs(value), abs(expected))
        if np.isfinite([value, expected]).all() and abs(value - expected) <= tolerance:
            return True
        given = dict(zip(self.variables.values(), point, strict=True))
        # The graph as written may have lost every digit that the stable one keeps. Each answers for its own side.
        references = evaluate([self.plain, self.stable], given)
        if np.allclose(
            references, [expected, value], _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE, equal_nan=True
        ):
            return True
        outcomes = disturbed_values(self.plain, given, self._precision)
        if not np.isfinite(outcomes).all():
            # The graph as written overflows here, or is on the edge of a guard, as the function may be.
            return bool(value < np.inf and (np.isfinite(outcomes).any() or not expected > -np.inf))
        return bool(abs(value - expected) <= tolerance + _NOISE_MARGIN * np.ptp(outcomes))

    def described(self, point: list[Array]) -> str:
        shown = (
            np.array2string(np.ravel(each) if each.ndim else each, separator=", ", threshold=8)
            for each in point
        )
        return ", ".join(
            f"{name}={' '.join(text.split())}" for name, text in zip(self.variables, shown, strict=True)
        )
