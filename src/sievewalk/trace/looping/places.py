"""Every place that the user's running functions can reach, to see what a turn of a loop changes."""

import collections
import gc
import sys
from collections.abc import Hashable, Iterator
from types import CellType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from sievewalk.graph import Node
from sievewalk.trace.dispatch import ATOMS
from sievewalk.trace.foreign import Foreign, ForeignDataFrame, package_of
from sievewalk.trace.looping.bytecode import live_names
from sievewalk.trace.looping.plans import Key
from sievewalk.trace.session import Namespace, refuse, user_frames
from sievewalk.trace.storage import Store
from sievewalk.trace.traced import StandIn, Traced

ABSENT = object()
_LIBRARIES = {"numpy", "scipy", "pandas", "sievewalk", *sys.stdlib_module_names}
_VALUES = (*(each for each in ATOMS if each is not StandIn), Node, np.ndarray, np.ufunc, ModuleType)


def _is_inert(value: Any) -> bool:
    """Whether nothing that the user's code does can change it."""
    if isinstance(value, Foreign):
        return not value.is_private and not isinstance(value, ForeignDataFrame)
    return isinstance(value, _VALUES) or (isinstance(value, type) and package_of(value) in _LIBRARIES)


def _members(holder: Any) -> dict[Hashable, Any]:
    if isinstance(holder, FrameType):
        live = live_names(holder.f_code, holder.f_lasti)
        return {name: value for name, value in holder.f_locals.items() if name in live}
    if isinstance(holder, Namespace):
        return {
            name: value for name, value in holder.items() if name.isidentifier() and not name.startswith("__")
        }
    if isinstance(holder, ForeignDataFrame):
        return dict([*holder.added.items()])
    if isinstance(holder, CellType):
        return {} if holder == CellType() else {"cell_contents": holder.cell_contents}
    if isinstance(holder, FunctionType):
        parts = [holder.__closure__, holder.__defaults__, holder.__kwdefaults__, vars(holder)]
        return dict(
            enumerate([*parts, holder.__globals__] if isinstance(holder.__globals__, Namespace) else parts)
        )
    if isinstance(holder, type):
        return dict([*vars(holder).items(), ("__bases__", holder.__bases__)])
    if hasattr(type(holder), "attributes_read"):  # the clone of a module
        return {"attributes": holder.attributes_read}
    found: dict[Hashable, Any] = {}
    if isinstance(holder, dict):
        found |= dict.items(holder)
    elif isinstance(holder, list | tuple | set | collections.deque):
        found |= enumerate(holder)
    if type(holder).__dictoffset__:
        found |= {"__dict__": object.__getattribute__(holder, "__dict__"), "__class__": type(holder)}
    elif not found:
        found |= enumerate(gc.get_referents(holder))
    return found


def assign(holder: Any, name: Any, value: Any) -> None:
    if isinstance(holder, FrameType):
        holder.f_locals[name] = value
    elif isinstance(holder, CellType):
        holder.cell_contents = value
    elif isinstance(holder, dict):
        dict.__setitem__(holder, name, value)
    elif isinstance(holder, list) and name < len(holder):
        list.__setitem__(holder, name, value)
    else:
        refuse(f"a loop changes a {type(holder).__name__}; keep what it changes in variables or arrays")


class Snapshot:
    """A key names a place by the way to it, which is the same in each run of the function."""

    def __init__(self, *others: Any) -> None:
        self.holders: dict[Key, tuple[Any, dict[Hashable, Any]]] = {}
        self.stores: dict[Store, Key] = {}
        self.references: dict[int, list[Key]] = collections.defaultdict(list)  # to each holder or store
        self.internal: set[Key] = set()  # holders that belong to stand-ins
        frames = list(user_frames())
        pending: collections.deque[tuple[Key, Any]] = collections.deque()
        pending += (((depth,), frame) for depth, frame in enumerate(frames))
        pending += (((depth, "globals", None), frame.f_globals) for depth, frame in enumerate(frames))
        pending += ((("other", number), each) for number, each in enumerate(others))
        while pending:
            key, value = pending.popleft()
            if isinstance(value, Traced):
                if value.shape:
                    self.references[id(value.store.root)].append(key)
                    self.stores.setdefault(value.store.root, key)
                continue
            if value.is_private if isinstance(value, Foreign) else isinstance(value, Iterator):
                refuse("a loop can reach an iterator or a random generator, which it may advance")
            self.references[id(value)].append(key)
            if len(self.references[id(value)]) == 1:
                members = _members(value)
                self.holders[key] = value, members
                if isinstance(value, StandIn) or key[:-1] in self.internal:
                    self.internal.add(key)
                pending += (((*key, name), each) for name, each in members.items() if not _is_inert(each))

    def value(self, key: Key) -> Any:
        """As it was."""
        return self.holders[key[:-1]][1].get(key[-1], ABSENT)

    def present_value(self, key: Key) -> Any:
        return _members(self.holders[key[:-1]][0]).get(key[-1], ABSENT)

    def assign(self, key: Key, value: Any) -> None:
        holder, members = self.holders[key[:-1]]
        if key[:-1] in self.internal or key[0] == "other":
            refuse("a loop changes what it runs over, or an object that a library made")
        assign(holder, key[-1], value)
        members[key[-1]] = value

    def changes(self) -> Iterator[Key]:
        for key, (holder, before) in self.holders.items():
            now = _members(holder)
            for name in before | now:
                old, new = before.get(name, ABSENT), now.get(name, ABSENT)
                is_cached = old is ABSENT and key in self.internal and isinstance(holder, dict)
                if old is not new and not is_cached:
                    yield (*key, name)

    def is_first_read(self, key: Key) -> bool:
        """Whether this is a global or a module's attribute that has only now been cloned."""
        holder = self.holders[key[:-1]][0]
        return (
            isinstance(holder, Namespace)
            and self.value(key) is ABSENT
            and holder.initial.get(str(key[-1]), ABSENT) is self.present_value(key)
        )

    def is_inert(self, key: Key) -> bool:
        return _is_inert(self.present_value(key))
