"""Turns one call of a user's function into a graph."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sievewalk.graph import Node, trees
from sievewalk.graph.node import ancestry
from sievewalk.graph.random import Stream
from sievewalk.trace import outcomes
from sievewalk.trace.paths import NoResult, explore
from sievewalk.trace.session import Session, active_path, place, refuse
from sievewalk.trace.state import refuse_state
from sievewalk.trace.substitution import Substitution
from sievewalk.trace.traced import Traced, node_of


def record(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the function on nodes, and return its result as a node or a tuple of them, all branches merged.

    A `Stream` arrives as a stand-in for NumPy's `Generator`, and is advanced. Where the user's own `raise` or
    `assert` fires, a scalar result of a function without a stream is +inf. So is any result where an index is out
    of range (NaN with a stream). Raises `UntraceableError`.
    """
    return record_in(Session(), function, args, kwargs)


def record_in(
    session: Session,
    function: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    explore: Callable[..., list[Node]] = explore,
) -> Any:
    """As `record`, leaving its observations in the session. `explore` takes the ways through the branches."""
    where = session.where = definition(function)
    streams = {each: each.words for each in (*args, *kwargs.values()) if isinstance(each, Stream)}
    substitution = Substitution()
    state = substitution.state
    form: Any = 0

    def stand_in(argument: Any) -> Any:
        if isinstance(argument, Stream):
            from sievewalk.trace.generator import TracedGenerator

            return TracedGenerator(argument)
        return Traced(argument) if isinstance(argument, Node) else substitution(argument)

    def run(*, spoiled: bool) -> list[Node]:
        nonlocal form
        for stream, words in streams.items():
            stream.words = words
        clone = substitution(function)
        if spoiled:
            state.spoil()
        try:
            result = clone(*map(stand_in, args), **{name: stand_in(each) for name, each in kwargs.items()})
            if result is None:
                raise NoResult("it returns None")
            form, nodes = _taken_apart(result)
        finally:
            state.restore()
        nodes = [outcomes.spoiled(each, active_path().fault, np.nan if streams else np.inf) for each in nodes]
        return nodes + [word for stream in streams for word in stream.words]

    try:
        nodes = explore(functools.partial(run, spoiled=False), session, where, is_density=not streams)
        if state.written:
            again = explore(
                functools.partial(run, spoiled=True),
                Session(where, ranges=session.ranges, rolls=session.rolls, plans=session.plans),
                where,
                is_density=not streams,
            )
            if (
                again != nodes and session.plans and session.rolls
            ):  # a loop's graph may hold what it overwrites
                session.rolls = False
                return record_in(session, function, args, kwargs, explore)
            if again != nodes:
                refuse_state(next(iter(state.written.values()))[0], where)
    finally:
        for stream, words in streams.items():
            stream.words = words
    if session.placeholders and not session.placeholders.isdisjoint(ancestry(nodes)):
        refuse(
            "the step of a scan keeps state outside its carry, or a solver's function outside itself; return it",
            where=where,
        )
    for stream, words in reversed(streams.items()):
        nodes, stream.words = nodes[: -len(words)], tuple(nodes[-len(words) :])
    return trees.refill(form, nodes)


def _taken_apart(result: Any) -> tuple[Any, list[Node]]:
    """The nesting of a result's tuples, and its nodes. A list is an array."""
    if not isinstance(result, tuple):
        return 0, [node_of(result)]
    parts = [_taken_apart(each) for each in result]
    return tuple(form for form, _ in parts), [node for _, nodes in parts for node in nodes]


def definition(function: Any) -> str:
    """Where a function was defined, for messages."""
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(function, "__code__", None) or getattr(
        type(function).__call__ if callable(function) else None, "__code__", None
    )
    return (
        place(code, code.co_firstlineno) if code else getattr(function, "__name__", type(function).__name__)
    )
