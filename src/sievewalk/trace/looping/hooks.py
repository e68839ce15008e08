"""What runs at the head of each of the user's loops, and decides whether to roll it."""

import functools
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from sievewalk.graph import trees
from sievewalk.trace.looping.bytecode import Hooks, with_hooks
from sievewalk.trace.looping.iterables import Rows, form_of, item_of, rows_of
from sievewalk.trace.looping.places import Snapshot
from sievewalk.trace.looping.plans import Abandoned, Key, Mode, Plan
from sievewalk.trace.looping.turn import Turn, appended, start_again
from sievewalk.trace.ranges import changes_by_turn
from sievewalk.trace.session import Path, current_path, decide, refuse, user_frames
from sievewalk.trace.traced import Traced

_LONG = 32  # turns, from which a `for` loop is rolled
_SHORT = 6  # up to which it is unrolled even if each turn branches
_BRANCHING = 3  # turns that branch on a parameter, after which any other loop is rolled
_MOST_COPIES = 8  # of one loop, as over ragged groups. Each costs more runs of all that comes before it.
_ROLLING = (Mode.ROLLED, Mode.FORCED)


def _key(site: int) -> Key:
    return site, *((each.f_code, each.f_lasti) for each in user_frames())


class _Visit:
    """One execution of a loop statement."""

    def __init__(self, path: Path, site: int) -> None:
        self.path, self.plan = path, path.session.plans.setdefault(_key(site), Plan())
        self.turn: Turn | None = None
        self.turns = self._branching = 0
        self._branches = path.branches
        path.plans[self.plan] = None

    def count_turn(self) -> None:
        """Of those that are unrolled."""
        self.turns += 1
        self._branching += self.path.branches > self._branches
        self._branches = self.path.branches
        if self._branching >= _BRANCHING and self.plan.mode is Mode.UNDECIDED:
            self.plan.mode = Mode.ROLLED
            start_again(self.path)


def _rolling_path() -> Path | None:
    path = current_path.get()
    if path is not None and (path.ended or path.is_revised):  # the user's `except` caught the end of the path
        raise Abandoned
    return path if path is not None and path.exploration is not None and path.session.rolls else None


def _enter(site: int, _: Any) -> None:
    if path := _rolling_path():
        path.visits[sys._getframe(2), site] = _Visit(path, site)


def _turn(site: int, _: Any) -> None:
    if not (path := _rolling_path()):
        return
    visit = path.visits[sys._getframe(2), site]
    if visit.turn is not None:
        visit.turn.come_back()
    if visit.plan.mode in _ROLLING and visit.turns == visit.plan.peeled:
        path.entering = visit.plan
        visit.turn = Turn(path, visit.plan, None, None)
        path.decided[visit.turn.marker] = False  # it has no other side
        path.lines.append(visit.turn.line)
    else:
        visit.count_turn()


def _subscript(site: int, pair: tuple[Any, Any]) -> Any:
    holder, key = pair
    is_rolling = type(key) in (Traced, tuple) and (path := current_path.get()) and path.turns
    return item_of(holder, key) if is_rolling else holder[key]


def _identical(site: int, pair: tuple[Any, Any]) -> bool:
    """A stand-in is never the very object that Python would have had, such as `True` or an item of a list."""
    path = current_path.get()
    if path and pair[0] is not pair[1] and (path.turns or Traced in map(type, pair)) and form_of(pair):
        nodes = [each.node for each in trees.leaves(pair) if type(each) is Traced]
        has_flag = bool in map(type, pair) and any(each.dtype is bool and not each.shape for each in nodes)
        if has_flag or changes_by_turn(nodes):
            refuse("`is` cannot compare values that vary; use ==, or `if flag` for a truth value")
    return pair[0] is pair[1]


def _build(site: int, empty: list[Any]) -> list[Any]:
    if path := _rolling_path():
        path.building[sys._getframe(2)] = empty
    return empty


def _comprehend(site: int, iterator: Any) -> Any:
    """A generator expression has a list only if `sum` is collecting its items."""
    frame: FrameType = sys._getframe(2)
    path = _rolling_path()
    built = path.building.pop(frame, None) if path else None
    return iterator if built is None else _iterate(site, iterator, built)


def _iterate(site: int, iterable: Any, built: list[Any] | None = None) -> Any:
    path = _rolling_path()
    rows = rows_of(iterable) if path else None
    if path is None or rows is None:
        return iterable
    if rows.length <= _BRANCHING:  # rolled only if the same loop is longer elsewhere, as over ragged groups
        plan = path.session.plans.get(_key(site))
        if plan is None or rows.length <= plan.peeled:
            return iterable
    visit = _Visit(path, site)
    if visit.plan.mode is Mode.FORCED or (visit.plan.mode is Mode.ROLLED and rows.length > _SHORT):
        return _rolled(visit, iter(iterable), rows, built)
    if visit.plan.mode is not Mode.UNDECIDED or rows.length <= _SHORT:
        return iterable
    if rows.length >= _LONG:
        visit.plan.mode = Mode.ROLLED
        return _rolled(visit, iter(iterable), rows, built)
    return _counted(visit, iter(iterable))


def _counted(visit: _Visit, items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        visit.count_turn()
        yield item


def _rolled(visit: _Visit, items: Iterator[Any], rows: Rows, built: list[Any] | None) -> Iterator[Any]:
    path, plan = visit.path, visit.plan
    if plan.mode is Mode.ROLLED and sum(each.plan is plan for each in path.turns.values()) == _MOST_COPIES:
        plan.mode = Mode.DECLINED
        start_again(path)
    yield from itertools.islice(items, plan.peeled)
    path.entering = plan
    if plan.appended is None:  # a real list takes no placeholder as an index, so a real turn must find these
        before = Snapshot(built)
        path.entering = None
        yield next(items)
        path.entering = plan
        plan.appended = appended(before)
        start_again(path)
    turn = Turn(path, plan, rows, built)
    if decide(turn.marker):
        yield turn.row
        turn.come_back()
    turn.finish()


@functools.lru_cache(maxsize=1024)
def _hooked(code: CodeType, filename: str) -> CodeType:
    """Code objects from different files can be equal."""
    return with_hooks(code, Hooks(_iterate, _comprehend, _build, _enter, _turn, _subscript, _identical))


def hooked(code: CodeType) -> CodeType:
    return _hooked(code, code.co_filename)
