"""`solve_ivp` and `odeint`. Whichever method is named, the solve is that of `numerics.odes`."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from sievewalk.graph import Node, arrays, ops, variable
from sievewalk.graph.node import ancestry, broadcast
from sievewalk.numerics.odes.solving import MOST_STEPS, STEPS_EARNED, Problem, solve
from sievewalk.trace import dispatch
from sievewalk.trace.functions import result_of
from sievewalk.trace.recording import definition
from sievewalk.trace.registry import rule
from sievewalk.trace.session import (
    decide,
    guarded,
    raise_where,
    refuse,
)
from sievewalk.trace.stand_in import StandIn
from sievewalk.trace.traced import is_known, known, node_of, wrap
from sievewalk.trace.watched_solvers import watched_solvers

_METHODS = ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")
_ODEINT_TOLERANCE = 1.49012e-8
_OWN_STEPS = "the steps that solve_ivp takes depend on the parameters; give t_eval, or read only y[:, -1]"


def _recorded(function: Any, slope: Callable[[Any, Any], Any], size: int) -> tuple[Node, Node, Node]:
    """The slope with its branches merged, and its variables t and y."""
    t, y = variable(), variable((size,))
    first, again = (
        result_of(function, slope, [t, y], lambda result: broadcast(arrays.ravel(result), y.shape))
        for _ in range(2)
    )
    if first is not again:
        refuse(
            "the slope of an ODE keeps state between calls; make it a function of t and y",
            where=definition(function),
        )
    return first, t, y


def _is_fixed(problem: Problem, *others: Node) -> bool:
    used = {node for node in ancestry([problem.slope, problem.max_step, *others]) if node.op == "variable"}
    return used <= {problem.t, problem.y}


def _for_real(name: str, *args: Any, **kwargs: Any) -> Any:
    """A solve that uses no parameter is SciPy's own, as it is when the kernel is checked."""
    from scipy import integrate

    with watched_solvers(tightening=1):
        return dispatch.run(getattr(integrate, name), args, kwargs)


def _vector(value: Any) -> Node:
    if is_known(value) and np.iscomplexobj(known(value)):
        refuse("an ODE with complex states cannot be compiled; solve for their real and imaginary parts")
    node = ops.cast(node_of(value), float)
    if node.ndim > 1:
        raise ValueError("The initial state and the times of an ODE must each be one-dimensional.")
    return arrays.ravel(node)


def _in_order(start: Node, times: Node) -> Node:
    """The start, or NaN, which fails the solve, where SciPy would raise."""
    gaps = times - arrays.flatten([start, times[:-1]])
    unordered = arrays.any_true(gaps < 0) & arrays.any_true(gaps > 0)
    error = ValueError("The times of an ODE must be in order, and within its span.")
    if unordered.is_filled_with(True):
        raise error
    raise_where(unordered, error)
    return ops.where(unordered, np.nan, start)


def _problem(
    recorded: tuple[Node, Node, Node], rtol: Any, atol: Any, max_step: Any, steps: int = 0
) -> Problem:
    relative, absolute = float(np.min(known(rtol))), np.asarray(known(atol), float)
    longest = ops.cast(node_of(max_step), float)
    if (absolute < 0).any() or (longest <= 0).is_filled_with(True):
        raise ValueError("The tolerances and the longest step of an ODE must be positive.")
    return Problem(
        *recorded, relative, absolute, longest, int(np.clip(steps - STEPS_EARNED, 0, 5 * MOST_STEPS))
    )


@rule("scipy.integrate.odeint", always=True)
def _odeint(*args: Any, **kwargs: Any) -> Any:
    from scipy import integrate

    bound = inspect.signature(integrate.odeint).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    function, initial, times = given["func"], _vector(given["y0"]), _vector(given["t"])
    if not isinstance(extra := given["args"], tuple):
        raise TypeError("The args of odeint must be a tuple.")
    order = 1 if known(given["tfirst"]) else -1
    problem = _problem(
        _recorded(function, lambda t, y: function(*(t, y)[::order], *extra), initial.size),
        _ODEINT_TOLERANCE if given["rtol"] is None else given["rtol"],
        _ODEINT_TOLERANCE if given["atol"] is None else given["atol"],
        np.inf if node_of(given["hmax"]).is_filled_with(0) else given["hmax"],
        known(given["mxstep"]),
    )
    if given["tcrit"] is not None:
        problem = dataclasses.replace(problem, critical=(_vector(given["tcrit"]),))
    if _is_fixed(problem, initial, times) and is_known(args) and is_known(kwargs):
        return _for_real("odeint", *args, **kwargs)
    rows, failed = solve(problem, _in_order(times[0], times), initial, times[1:] if times.size > 1 else times)
    rows = arrays.concatenate([initial[None], rows]) if times.size > 1 else rows
    return (wrap(rows), _Report(failed)) if known(given["full_output"]) else wrap(rows)


class _Report:
    """The `infodict` of `odeint`."""

    def __init__(self, failed: Node) -> None:
        self._failed = failed

    def __getitem__(self, name: str) -> str:
        if name != "message":
            refuse(f"odeint's {name!r} cannot be compiled; read only its 'message'")
        return "Excess work done on this call." if decide(self._failed) else "Integration successful."


@rule("scipy.integrate.solve_ivp", always=True)
def _solve_ivp(*args: Any, **kwargs: Any) -> Any:
    from scipy import integrate

    given = inspect.signature(integrate.solve_ivp).bind(*args, **kwargs).arguments
    function, options, initial = given["fun"], given.get("options", {}), _vector(given["y0"])
    extra = () if given.get("args") is None else tuple(given["args"])
    key = (slice(None), None) if known(given.get("vectorized")) else ...
    problem = _problem(
        _recorded(function, lambda t, y: function(t, y[key], *extra), initial.size),
        options.get("rtol", 1e-3),
        options.get("atol", 1e-6),
        options.get("max_step", np.inf),
    )
    start, end = (ops.cast(node_of(each), float) for each in given["t_span"])
    if _is_fixed(problem, initial, start, end) and is_known(args) and is_known(kwargs):
        return _for_real("solve_ivp", *args, **kwargs)
    if given.get("events") is not None:
        refuse(
            "the events of solve_ivp cannot be compiled; solve to fixed times, or put the switch in the slope"
        )
    if getattr(method := known(given.get("method", "RK45")), "__name__", method) not in _METHODS:
        refuse(f"solve_ivp compiles only with one of SciPy's own methods: {', '.join(_METHODS)}")
    wanted = None if given.get("t_eval") is None else _vector(given["t_eval"])
    times = arrays.flatten([end]) if wanted is None or not wanted.size else wanted
    times = times if times[-1] is end else arrays.flatten([times, end])
    rows, failed = solve(problem, _in_order(start, times), initial, times)
    return _Result(
        failed,
        t=_Ends(arrays.stack([start, end])) if wanted is None else wrap(wanted),
        y=_Ends(arrays.stack([initial, rows[0]], 1))
        if wanted is None
        else wrap(arrays.transpose(rows[: wanted.size])),
        sol=_DenseOutput(problem, start, end, initial) if known(given.get("dense_output")) else None,
        success=wrap(~failed),
        status=wrap(ops.where(failed, -1, 0)),
        t_events=None,
        y_events=None,
    )


class _Result:
    """What `solve_ivp` returns. Its fields are both attributes and items."""

    def __init__(self, failed: Node, **fields: Any) -> None:
        vars(self).update(fields, _failed=failed)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name != "message":
            refuse(
                f"the {name} of solve_ivp cannot be compiled; read only t, y, sol, success, status or message"
            )
        if decide(self._failed):
            return "Required step size is less than spacing between numbers."
        return "The solver successfully reached the end of the integration interval."


class _Ends(StandIn):
    """An array with an entry along one axis for each of the solver's own steps. Only the first and last are known."""

    def __init__(self, node: Node, axis: int = -1) -> None:
        self._node, self._axis = node, axis % node.ndim

    def _on_this_path(self, purpose: str = "") -> NoReturn:
        refuse(_OWN_STEPS)

    def __len__(self) -> int:
        return self._node.shape[0] if self._axis else self._on_this_path()

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getattr__(self, name: str) -> _Ends:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Ends(arrays.transpose(self._node), ~self._axis) if name == "T" else self._on_this_path()

    @guarded
    def __getitem__(self, key: Any) -> Any:
        parts = list(known(key if isinstance(key, tuple) else (key,)))
        at = next((at for at, each in enumerate(parts) if each is ...), len(parts))
        parts[at : at + 1] = [slice(None)] * (self._node.ndim - len(parts) + (at < len(parts)))
        picked, step = self._node[tuple(parts)], parts[self._axis]
        if isinstance(step, slice) and step == slice(None):
            return _Ends(picked, -1 if self._axis else 0)
        return wrap(picked) if step in (0, -1, slice(-1, None)) else self._on_this_path()


class _DenseOutput:
    """Solves again for the times that are asked. A single fixed time goes on from the nearest one before it."""

    def __init__(self, problem: Problem, start: Node, end: Node, initial: Node) -> None:
        self._problem, self._start, self._sign = problem, start, ops.where(end < start, -1.0, 1.0)
        self._reached = {start: initial}
        self.t_min, self.t_max = wrap(ops.minimum(start, end)), wrap(ops.maximum(start, end))

    @guarded
    def __call__(self, t: Any) -> Any:
        times, start = ops.cast(node_of(t), float), self._start
        if times.shape:
            order = node_of(np.argsort(wrap(self._sign * _vector(times))))
            rows = solve(self._problem, start, self._reached[start], times[order]).y
            return wrap(
                arrays.transpose(rows[arrays.scatter_add(np.arange(times.size), [order], times.shape)])
            )
        if times not in self._reached:
            for each in self._reached:
                if ((self._sign * (each - start) > 0) & (self._sign * (times - each) > 0)).is_filled_with(
                    True
                ):
                    start = each
            self._reached[times] = solve(self._problem, start, self._reached[start], times[None]).y[0]
        return wrap(self._reached[times])
