"""Watches the clones of whatever outlives a call, to tell scratch space from state.

A function may set `self.mu = theta[0]` and read it back. It may not read what an earlier call wrote. So every
place that a run wrote to is spoiled, and the function is run again: it keeps no state if nothing changes.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from sievewalk.graph import variable
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import StandIn, Traced

_ABSENT = object()
Change = tuple[str, Any, Callable[[Any], None]]  # what changed, its value at first, and how to set it


def refuse_state(what: str, where: str | None = None) -> Any:
    refuse(f"{what} carries over from one call to the next", where=where, repeatable=False)


class _Spoiled(StandIn):
    """In place of what an earlier call left behind."""

    def __init__(self, what: str) -> None:
        self._what = what

    def real_value(self, *args: Any) -> Any:
        return refuse_state(self._what)

    __getattr__ = __getitem__ = __call__ = __bool__ = __len__ = __iter__ = real_value


class State:
    def __init__(self) -> None:
        self._watchers: list[Callable[[], Iterator[Change]]] = []
        self._arrays: list[Any] = []
        self.written: dict[Any, tuple[str, Callable[[Any], None]]] = {}

    def watch_mapping(self, mapping: dict[Any, Any], kind: str) -> dict[Any, Any]:
        """Returns the record of the mapping's initial contents."""
        initial = dict(mapping)

        def assign(key: Any, value: Any) -> None:
            if value is _ABSENT:
                mapping.pop(key, None)
            else:
                mapping[key] = value

        def changes() -> Iterator[Change]:
            for key in [*initial, *(key for key in mapping if key not in initial)]:
                if dict.get(mapping, key, _ABSENT) is not initial.get(key, _ABSENT):
                    yield f"the {kind} {key!r}", initial.get(key, _ABSENT), partial(assign, key)

        self._watchers.append(changes)
        return initial

    def watch_cell(self, cell: CellType, name: str) -> None:
        initial = cell.cell_contents

        def changes() -> Iterator[Change]:
            if cell.cell_contents is not initial:
                yield f"the variable {name!r}", initial, partial(setattr, cell, "cell_contents")

        self._watchers.append(changes)

    def watch_class(self, kind: type) -> None:
        initial = dict(vars(kind))

        def changes() -> Iterator[Change]:
            for name, member in initial.items():
                if vars(kind).get(name) is not member:
                    yield f"the attribute {name!r}", member, partial(setattr, kind, name)

        self._watchers.append(changes)

    def watch_collection(self, items: Any) -> None:
        initial = list(items)

        def changes() -> Iterator[Change]:
            if len(items) != len(initial):
                refuse_state(f"what is added to a {type(items).__name__}")
            elif isinstance(items, list) and any(map(operator.is_not, items, initial, strict=True)):
                for position, (now, first) in enumerate(zip(items, initial, strict=True)):
                    if now is not first:
                        yield f"entry {position} of a list", first, partial(items.__setitem__, position)

        self._watchers.append(changes)

    def watch_array(self, array: Traced) -> Traced:
        store, initial = array.store, array.real_value()
        store.owner = None
        self._arrays.append(initial)

        def assign(value: Any) -> None:
            spoiled = isinstance(value, _Spoiled)
            store.reset(variable(store.shape, type(store.dtype.type().item())) if spoiled else value)
            store.writes = int(spoiled)

        def changes() -> Iterator[Change]:
            if store.writes:
                if sum(np.may_share_memory(initial, each) for each in self._arrays) > 1:
                    refuse_state("what is written to an array that has other views")
                yield "what is written to an array", initial, assign

        self._watchers.append(changes)
        return array

    def restore(self) -> None:
        """Undo all that a run changed, and remember where it did."""
        for number, watcher in enumerate(self._watchers):
            for what, initial, assign in list(watcher()):
                self.written[number, what] = (what, assign)
                assign(initial)

    def spoil(self) -> None:
        for what, assign in list(self.written.values()):
            assign(_Spoiled(what))
