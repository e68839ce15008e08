"""Runs a function once for each way through its branches, and merges the results with `where`."""

import dis
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Node, constant, ops
from sievewalk.trace.session import (
    MOST_PATHS,
    MOST_VALUES,
    TOO_MANY_PATHS,
    Namespace,
    Path,
    Session,
    UntraceableError,
    current_path,
    place,
    refuse,
)

_TRUE, _FALSE = constant(True), constant(False)


@dataclass
class Outcome:
    """What a function gives on some paths. `values` is None if on all of them it fails or gives -inf."""

    values: list[Node] | None
    excluded: Node = _FALSE  # where its one value is -inf
    failed: Node = _FALSE  # where it raises an exception of its own
    failure: UntraceableError | None = None


def explore(run: Callable[[], list[Node]], session: Session, where: str, *, is_density: bool) -> list[Node]:
    """The merged results of `run`. Where a density fails by the user's own wish, it is +inf."""
    planned: list[bool] = []
    waiting: list[Outcome] = []  # the True sides of the branches whose False sides are being explored
    depths: list[int] = []  # of the paths that gave a value
    for _ in range(MOST_PATHS):
        path = Path(session, planned)
        outcome = follow(run, path, where, is_density=is_density)
        if outcome.values is not None:
            depths.append(len(path.decided))
        if len(depths) > MOST_VALUES or _doubles_in_a_loop(depths, path):
            break
        decisions = list(path.decided.items())
        while decisions and not decisions[-1][1]:
            outcome = _merge(decisions.pop()[0], waiting.pop(), outcome, where)
        if not decisions:
            return _finish(outcome)
        waiting.append(outcome)
        planned = [way for _, way in decisions[:-1]] + [False]
    return refuse(TOO_MANY_PATHS, where=path.lines[-1])


def _doubles_in_a_loop(depths: list[int], path: Path) -> bool:
    """Whether one line branches again and again, with both sides going on to the next time."""
    is_full = len(depths) == 4 and len(set(depths)) == 1  # the last two branches gave four values
    return is_full and path.lines.count(path.lines[-1]) > 2 * math.log2(MOST_VALUES)


def follow(run: Callable[[], list[Node]], path: Path, where: str, *, is_density: bool) -> Outcome:
    token = current_path.set(path)
    try:
        with np.errstate(all="ignore"):
            values = run()
    except Exception as error:
        if path.session.failure is not None:
            raise path.session.failure from None
        line, deliberate = _origin(error)
        failure = UntraceableError(f"{line or where}: {type(error).__name__}: {' '.join(str(error).split())}")
        failure.__cause__ = error
        if is_density and (
            deliberate or error is path.raised or isinstance(error, UnboundLocalError | NoResult)
        ):
            return Outcome(None, failed=_TRUE, failure=failure)
        raise failure from error
    finally:
        current_path.reset(token)
    if path.session.failure is not None:
        raise path.session.failure
    if is_density and len(values) == 1 and not values[0].shape and values[0].is_filled_with(-np.inf):
        return Outcome(None, excluded=_TRUE)
    return Outcome(values)


class NoResult(Exception):
    """A function ran off its end. On a path such as `not x < 0 and not x >= 0` that is no slip."""


def _origin(error: Exception) -> tuple[str | None, bool]:
    """The user's innermost line in the traceback, and whether it is a `raise` or an `assert`."""
    line, deliberate, entry = None, False, error.__traceback__
    while entry is not None:
        code, deliberate = entry.tb_frame.f_code, False
        if isinstance(entry.tb_frame.f_globals, Namespace):
            line = place(code, entry.tb_lineno)
            deliberate = code.co_code[entry.tb_lasti] == dis.opmap["RAISE_VARARGS"]
        entry = entry.tb_next
    return line, deliberate


def _merge(condition: Node, chosen: Outcome, other: Outcome, where: str) -> Outcome:
    if chosen.values is None or other.values is None:
        values = other.values if chosen.values is None else chosen.values
    elif [each.shape for each in chosen.values] != [each.shape for each in other.values]:
        refuse("the result has different shapes in different branches", where=where)
    else:
        values = [_choose(condition, *pair) for pair in zip(chosen.values, other.values, strict=True)]
    excluded = _choose_truth(condition, chosen.excluded, other.excluded)
    failed = _choose_truth(condition, chosen.failed, other.failed)
    return Outcome(values, excluded, failed, chosen.failure or other.failure)


def _choose_truth(condition: Node, chosen: Node, otherwise: Node) -> Node:
    if chosen is otherwise:
        return chosen
    if chosen is _TRUE or otherwise is _TRUE:
        return condition | otherwise if chosen is _TRUE else ~condition | chosen
    return (condition & chosen) | (~condition & otherwise)


def _choose(condition: Node, chosen: Node, otherwise: Node) -> Node:
    """`where`, with the terms that both sides add kept outside it, so that they stay terms of the kernel."""
    shared: list[tuple[str, Node]] = []
    while chosen is not otherwise and (parts := _common_term(chosen, otherwise)):
        op, term, chosen, otherwise = parts
        shared.append((op, term))
    merged = ops.where(condition, chosen, otherwise)
    for op, term in reversed(shared):
        merged = ops.apply(op, merged, term)
    return merged


def _common_term(first: Node, second: Node) -> tuple[str, Node, Node, Node] | None:
    if first.dtype is not float or second.dtype is not float or first.shape:
        return None
    for one in _readings(first):
        for other in _readings(second):
            if one[0] == other[0] and one[1] is other[1] and not one[1].is_constant:
                return one[0], one[1], one[2], other[2]
    return None


def _readings(node: Node) -> list[tuple[str, Node, Node]]:
    """The ways to read a node as `op(rest, term)`, each as (op, term, rest)."""
    readings = [("add", node, constant(0.0))]
    if node.op in ("add", "subtract"):
        readings.append((node.op, node.args[1], node.args[0]))
    if node.op == "add":
        readings.append((node.op, node.args[0], node.args[1]))
    return readings


def _finish(outcome: Outcome) -> list[Node]:
    if outcome.values is None and outcome.failure is not None:
        raise outcome.failure
    values = outcome.values if outcome.values is not None else [constant(-np.inf)]
    if outcome.excluded is _FALSE and outcome.failed is _FALSE:
        return values
    if len(values) != 1 or values[0].shape:
        raise outcome.failure or UntraceableError("the result has different shapes in different branches")
    return [ops.where(outcome.failed, np.inf, ops.where(outcome.excluded, -np.inf, values[0]))]
