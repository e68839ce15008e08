"""Runs a function once for each way through its branches, and merges the results."""

import dis
import math
from collections.abc import Callable

import numpy as np

from sievewalk.graph import Node, constant, ops
from sievewalk.trace.looping.closing import close
from sievewalk.trace.looping.iterables import check_copies
from sievewalk.trace.looping.plans import Abandoned, Mode, Revised
from sievewalk.trace.looping.turn import Turn
from sievewalk.trace.outcomes import Branch, Outcome, Tree, finished, merged, spoiled
from sievewalk.trace.session import (
    MOST_PATHS,
    MOST_VALUES,
    TOO_MANY_OPERATIONS,
    TOO_MANY_PATHS,
    Namespace,
    Path,
    Session,
    UntraceableError,
    current_path,
    place,
    refuse,
)

_TRUE = constant(True)


def explore(run: Callable[[], list[Node]], session: Session, where: str, *, is_density: bool) -> list[Node]:
    """The merged results of `run`. Where a density fails by the user's own wish, it is +inf.

    Where a loop passes its limit of turns, they are NaN.
    """
    operations, earlier, first_failure = session.operations, session.failure, None
    while True:
        paths: list[Path] = []
        session.operations, session.failure = operations, earlier
        try:
            outcome = merged(_all_paths(run, session, where, paths, is_density=is_density), where)
            break
        except Revised:
            continue
        except UntraceableError as error:
            is_too_large = str(error).endswith((TOO_MANY_PATHS, TOO_MANY_OPERATIONS))
            if is_too_large and _roll_more(paths[-1]):
                continue
            if not error.repeatable or earlier or not _unroll_one(paths[-1]):
                # Why a loop could not be rolled says more than that it could not be unrolled.
                raise (first_failure if is_too_large and first_failure else error) from error.__cause__
            first_failure = first_failure or error
    values = finished(outcome)
    for message, endless in outcome.endless.items():
        if outcome.values is None and not is_density:
            refuse("nothing ends the loop", where=message.partition(": ")[0])
        marked = (
            ops.apply("held", endless, detail=message) > 0
        )  # so that `tally` finds it, even inside a scan
        values = [each if each.dtype is bool else spoiled(each, marked, np.nan) for each in values]
        session.endless[message] = None
    return values


def _roll_more(path: Path) -> bool:
    """Force the loops that were unrolled, or else those that were rolled only where they are long."""
    plans = [plan for plan in path.plans if plan.mode in (Mode.UNDECIDED, Mode.DECLINED)]
    plans = plans or [plan for plan in path.plans if plan.mode is Mode.ROLLED]
    for plan in plans:
        plan.mode = Mode.FORCED
    return bool(plans)


def _unroll_one(path: Path) -> bool:
    """Give up the rolled loop that most likely caused a failure, if there is one."""
    turns = sorted(path.turns.values(), key=lambda turn: turn.length is not None and not turn.is_over)
    plan = path.entering or (turns[-1].plan if turns else None)
    if plan is None:
        return False
    plan.mode, plan.failed_within = Mode.FAILED, {turn.plan for turn in turns} - {plan}
    for other in path.session.plans.values():
        if plan in other.failed_within and not other.was_retried:
            other.mode, other.was_retried = Mode.UNDECIDED, True
    return True


def _all_paths(
    run: Callable[[], list[Node]], session: Session, where: str, paths: list[Path], *, is_density: bool
) -> Tree:
    planned: list[bool] = []
    waiting: list[Tree] = []  # the True sides of the branches whose False sides are being explored
    depths: list[int] = []  # of the paths that gave a value
    exploration = object()
    for _ in range(MOST_PATHS):
        path = Path(session, planned, exploration)
        paths[:] = [path]
        outcome = follow(run, path, where, is_density=is_density)
        if outcome.values is not None:
            depths += [len(path.decided)] * (outcome.back_to is None)
        if len(depths) > MOST_VALUES or _doubles_in_a_loop(depths, path):
            break
        tree: Tree = outcome
        decisions = list(path.decided.items())
        while decisions and not decisions[-1][1]:
            condition = decisions.pop()[0]
            if turn := path.turns.get(condition):
                path.entering = turn.plan
                tree = (
                    _closed(turn, tree, None) if turn.length is None else _closed(turn, waiting.pop(), tree)
                )
                path.entering = None
            else:
                tree = Branch(condition, waiting.pop(), tree)
        if not decisions:
            return tree
        waiting.append(tree)
        planned = [way for _, way in decisions[:-1]] + [False]
    return refuse(TOO_MANY_PATHS, where=path.lines[-1])


def _closed(turn: Turn, body: Tree, after: Tree | None) -> Tree:
    """Any error here is a reason to unroll the loop, since Python would not have raised it."""
    try:
        return close(turn, body, after)
    except Revised, UntraceableError:
        raise
    except Exception as error:
        refuse(f"the loop cannot be compiled: {type(error).__name__}: {error}", where=turn.line)


def _doubles_in_a_loop(depths: list[int], path: Path) -> bool:
    """Whether one line branches again and again, with both sides going on to the next time."""
    is_full = len(depths) == 4 and len(set(depths)) == 1  # the last two branches gave four values
    return is_full and path.lines.count(path.lines[-1]) > 2 * math.log2(MOST_VALUES)


def follow(run: Callable[[], list[Node]], path: Path, where: str, *, is_density: bool) -> Outcome:
    token = current_path.set(path)
    try:
        with np.errstate(all="ignore"):
            values = run()
            check_copies(path)
    except Abandoned:
        return _abandoned(path)
    except Exception as error:
        if path.ended or path.is_revised:
            return _abandoned(path)
        if path.session.failure is not None:
            raise path.session.failure from None
        line, deliberate = _origin(error)
        failure = UntraceableError(f"{line or where}: {type(error).__name__}: {' '.join(str(error).split())}")
        failure.__cause__ = error
        if is_density and (
            deliberate or error is path.raised or isinstance(error, UnboundLocalError | NoResult)
        ):
            return Outcome(None, failed=_TRUE, failure=failure)
        if deliberate:
            failure.args = (
                f"{str(failure).rstrip(': .')}; this function cannot raise when compiled, so return a value",
            )
        raise failure from error
    finally:
        current_path.reset(token)
    if path.ended or path.is_revised:
        return _abandoned(path)
    if path.session.failure is not None:
        raise path.session.failure
    if path.doubt:
        refuse(path.doubt, where=where)
    if is_density and len(values) == 1 and not values[0].shape and values[0].is_filled_with(-np.inf):
        return Outcome(None, excluded=_TRUE)
    return Outcome(values)


def _abandoned(path: Path) -> Outcome:
    if path.session.failure is not None:
        raise path.session.failure
    if path.ended is None:
        raise Revised
    return Outcome(path.ended[1], back_to=path.ended[0])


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
