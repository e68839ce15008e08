"""Runs the user's function once, and reports where its arithmetic overflows, underflows or divides by zero."""

import contextlib
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from sievewalk.checks import as_number
from sievewalk.graph import Array
from sievewalk.trace.session import place
from sievewalk.trace.watched_solvers import StalledSolverError, watched_solvers

# NumPy's names for the exceptions of IEEE 754
OVERFLOW, UNDERFLOW, DIVIDE, INVALID = "overflow", "underflow", "divide by zero", "invalid value"
_LIBRARIES = {"numpy", "scipy", "pandas", "sievewalk"}


class FloatError(NamedTuple):
    kind: str
    line: str


class Outcome(NamedTuple):
    value: float
    errors: Counter[FloatError]

    @property
    def left_range(self) -> bool:
        """Whether some step's result was too large or too small for a double."""
        return any(each.kind in (OVERFLOW, UNDERFLOW) for each in self.errors)


def _users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of the frames that is not a library's."""
    own = (each for each in frames if each[0].f_globals.get("__name__", "").split(".")[0] not in _LIBRARIES)
    return next((place(frame.f_code, line) for frame, line in own), "the kernel")


def watch(function: Callable[..., Any], point: Mapping[str, Array]) -> Outcome:
    """The function's exceptions come through."""
    from scipy import special

    errors: Counter[FloatError] = Counter()

    def call() -> Any:
        with contextlib.suppress(StalledSolverError), watched_solvers():
            return function(**{name: each.copy() for name, each in point.items()})
        return np.nan

    def note(kind: str, flags: int) -> None:
        errors[FloatError(kind, _users_line(traceback.walk_stack(sys._getframe())))] += 1

    with np.errstate(all="call", call=note):
        value = as_number(call())
    # SciPy's routines keep their own account, and can only raise it.
    with np.errstate(all="ignore"), special.errstate(overflow="raise"), contextlib.suppress(Exception):
        try:
            call()
        except special.SpecialFunctionError as error:
            errors[FloatError(OVERFLOW, _users_line([*traceback.walk_tb(error.__traceback__)][::-1]))] += 1
    return Outcome(value, errors)
