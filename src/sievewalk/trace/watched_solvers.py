"""Runs the user's own calls of SciPy's integrators so that ODEs cannot hang and, if asked, more accurately.

The solvers' arguments are changed as their frames begin, so it does not matter how the user imported them, and
other threads are not touched.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

_MOST_SLOPES = 100_000  # in one solve, which is about a second
# The relative tolerance, and the fewest steps, of each degree of tightening. The last cannot miss a short pulse.
_TIGHTENINGS = {1: (1e-10, 1), 2: (1e-12, 2000)}
_STALLED = "SciPy could not solve an ODE accurately; if it uses no parameter, solve it outside the kernel"


class StalledSolverError(ArithmeticError):
    """SciPy's solver was taking too many steps, or could not reach a tighter tolerance."""


@contextmanager
def watched_solvers(tightening: int = 0) -> Iterator[None]:
    """Raises `StalledSolverError` at the end if a solve was cut short, even if the user's code caught that."""
    if (integrate := sys.modules.get("scipy.integrate")) is None:
        yield
        return
    codes = {integrate.solve_ivp.__code__: "fun", integrate.odeint.__code__: "func"}
    stalled: list[StalledSolverError] = []

    def counted(slope: Callable[..., Any]) -> Callable[..., Any]:
        allowed = iter(range(_MOST_SLOPES))

        def call(*args: Any) -> Any:
            if stalled or next(allowed, None) is None:
                stalled.append(StalledSolverError(_STALLED))
                raise stalled[0]
            return slope(*args)

        return call

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if tightening and frame.f_code is integrate.quad.__code__:
            _tighten_quad(frame.f_locals, tightening)
        if name := codes.get(frame.f_code):
            frame.f_locals[name] = counted(frame.f_locals[name])
            if tightening:
                (_tighten_solve_ivp if name == "fun" else _tighten_odeint)(frame.f_locals, tightening)
                frame.f_trace_lines = False
                return on_return
        return None

    def on_return(frame: FrameType, event: str, result: Any) -> Any:
        # odeint tells of failure only in a warning.
        if event == "return" and (not getattr(result, "success", True) or "warning_msg" in frame.f_locals):
            stalled.append(StalledSolverError(_STALLED))
        return on_return

    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        with warnings.catch_warnings(action="ignore", category=integrate.IntegrationWarning):
            yield
    finally:
        sys.settrace(earlier)
        if stalled and isinstance(sys.exception(), Exception | None):
            raise stalled[0]


def _tightened(
    rtol: Any, atol: Any, max_step: float, span: float, tightening: int
) -> tuple[float, Any, float]:
    wanted, steps = _TIGHTENINGS[tightening]
    tighter = max(min(np.min(rtol), wanted), 1e-13)
    return (
        tighter,
        np.multiply(atol, tighter / max(np.min(rtol), tighter)),
        min(max_step, abs(span) / steps or np.inf),
    )


def _tighten_solve_ivp(given: MutableMapping[str, Any], tightening: int) -> None:
    options, (start, end) = given["options"], given["t_span"]
    asked = options.get("rtol", 1e-3), options.get("atol", 1e-6), options.get("max_step", np.inf)
    if tightening == 1 or given["method"] not in ("BDF", "Radau"):
        given["method"] = "LSODA"  # which is quick whether or not the problem is stiff
    given["options"] = dict(
        zip(("rtol", "atol", "max_step"), _tightened(*asked, end - start, tightening), strict=True)
    )


def _tighten_quad(given: MutableMapping[str, Any], tightening: int) -> None:
    """By default, any estimate will do for an integral that is smaller than `epsabs`."""
    if given["weight"] is None:
        wanted = _TIGHTENINGS[tightening][0]
        given["epsabs"], given["epsrel"] = 0.0, max(min(given["epsrel"], wanted), 1e-13)
        given["limit"] = max(given["limit"], 200)


def _tighten_odeint(given: MutableMapping[str, Any], tightening: int) -> None:
    rtol, atol = (1.49012e-8 if given[name] is None else given[name] for name in ("rtol", "atol"))
    tighter = _tightened(rtol, atol, given["hmax"] or np.inf, float(np.ptp(given["t"])), tightening)
    given["rtol"], given["atol"], given["hmax"] = *tighter[:2], tighter[2] if tighter[2] < np.inf else 0.0
    given["mxstep"], given["printmessg"] = _MOST_SLOPES, False
