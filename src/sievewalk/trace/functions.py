"""A function of the user's that is given to one of SciPy's solvers."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from sievewalk.graph import Node, Shape, ops, variable
from sievewalk.graph.formulas import Formula
from sievewalk.trace import dispatch
from sievewalk.trace.paths import explore
from sievewalk.trace.recording import definition
from sievewalk.trace.registry import rule
from sievewalk.trace.session import (
    Path,
    Session,
    UntraceableError,
    active_path,
    count_operation,
    current_path,
    current_session,
    refuse,
)
from sievewalk.trace.stand_in import StandIn
from sievewalk.trace.traced import Traced, is_known, known, node_of
from sievewalk.trace.watched_solvers import watched_solvers


def result_of(
    function: Any, call: Callable[..., Any], variables: list[Node], shaped: Callable[[Node], Node]
) -> Node:
    """What `call` gets from the function, with its branches merged. It is NaN where a library would raise.

    `shaped` gives a result its final shape, and must accept that of the last variable.
    """
    session = current_session()
    session.placeholders.update(variables)

    def run() -> list[Node]:
        try:
            result = node_of(call(*map(Traced, variables)))
        except Exception as error:
            if error is not active_path().raised:
                raise
            result = variables[-1] * np.nan
        return [ops.where(active_path().fault, np.nan, shaped(ops.cast(result, float)))]

    count_operation()
    try:
        return explore(run, session, definition(function), is_density=False)[0]
    except UntraceableError as error:
        session.failure = session.failure or error
        raise


def formula_of(function: Any, args: Any, shape: Shape, shaped: Callable[[Node], Node]) -> Formula:
    """Of `function(x, *args)`."""
    x, extra = variable(shape), args if isinstance(args, tuple) else (args,)
    return Formula(x, result_of(function, lambda at: function(at, *extra), [x], shaped))


def _without_parameters(real: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """SciPy's own result, or None as soon as a function turns out to use a parameter."""
    trial = Path(Session(), [])

    def screened(value: Any) -> Any:
        def call(*arguments: Any) -> Any:
            if not is_known(result := value(*arguments)) or trial.decided:
                refuse("it uses a parameter")
            return known(result)

        return call if callable(value) and not isinstance(value, StandIn) else value

    token = current_path.set(trial)
    try:
        return dispatch.run(
            real, tuple(map(screened, args)), {name: screened(each) for name, each in kwargs.items()}
        )
    except Exception as error:
        if isinstance(error, UntraceableError) or trial.decided:
            return None
        raise
    finally:
        current_path.reset(token)


def solver_rule[Function: Callable[..., Any]](name: str) -> Callable[[Function], Function]:
    """Register a rule for a call whose function may hold parameters, though its arguments have none."""

    def register(compiled: Function) -> Function:
        def either(*args: Any, **kwargs: Any) -> Any:
            module, _, short = name.rpartition(".")
            if is_known(args) and is_known(kwargs):
                with watched_solvers(tightening=1):  # as it is when the kernel is checked
                    found = _without_parameters(getattr(importlib.import_module(module), short), args, kwargs)
                if found is not None:
                    return found
            return compiled(*args, **kwargs)

        rule(name, always=True)(either)
        return compiled

    return register
