"""A list to which each turn of a rolled loop appends."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, constant, ops, trees
from sievewalk.graph.node import broadcast, intern
from sievewalk.graph.passes.filling import put
from sievewalk.trace.looping.iterables import columns, copy_like, form_of
from sievewalk.trace.session import active_path, refuse
from sievewalk.trace.traced import StandIn, node_of


class Growing(StandIn):
    """Holds its entries in `buffers`, one for each leaf of an entry, which have room for all the turns."""

    def __init__(self, real: list[Any], each_turn: int, entry: Any, counter: Node, turns: int) -> None:
        self._entry, self._each_turn, self._added = trees.refill(entry, range(10**6)), each_turn, 0
        self._form, self._start, self._counter = form_of(entry), len(real), counter
        self.buffers = []
        for known, column in zip(columns(real or [entry]), columns([entry]), strict=True):
            dtype, shape = ops.common_dtype(known, column), column.shape[1:]
            room = broadcast(dtype(), (each_turn * turns, *shape))
            self.buffers.append(arrays.concatenate([known, room]) if real else room)

    def real_value(self, *args: Any) -> Any:
        refuse("a list is used whole while a loop appends to it")

    __len__ = __iter__ = __bool__ = __setitem__ = __delitem__ = __contains__ = __repr__ = real_value

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else self.real_value()

    def _length(self) -> Node:
        return self._counter * self._each_turn + (self._start + self._added)

    def append(self, entry: Any) -> None:
        if form_of(entry) != self._form or self._added == self._each_turn:
            refuse("the turns of a loop append different things to a list")
        for number, (buffer, column) in enumerate(zip(self.buffers, columns([entry]), strict=True)):
            if ops.common_dtype(buffer, column) is not buffer.dtype:
                refuse("a loop appends both integers and floats to a list")
            positions = [self._length(), *map(constant, arrays.coordinates(buffer.shape[1:]))]
            self.buffers[number] = put(buffer, positions, column[0])
        self._added += 1

    def extend(self, entries: Iterable[Any]) -> None:
        for entry in entries:
            self.append(entry)

    def __iadd__(self, entries: Iterable[Any]) -> Growing:
        self.extend(entries)
        return self

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) or (index := node_of(key)).shape or index.dtype is not int:
            return self.real_value()
        index = ops.where(index < 0, index + self._length(), index)
        active_path().fault |= (index < 0) | (index >= self._length())
        return copy_like(self._entry, [buffer[index] for buffer in self.buffers])

    def end_turn(self) -> list[Node]:
        if self._added != self._each_turn:
            refuse("only some turns of a loop append to a list; fill an array instead")
        return self.buffers

    def all_added(self) -> list[Any]:
        """The entries that the loop has appended, once it has ended."""
        rows, leaves = active_path().session.rows, []
        for buffer in self.buffers:
            within = [constant(np.asarray(each)) for each in np.indices(buffer.shape[1:], sparse=True)]
            positions = range(self._start, buffer.shape[0])
            shape = buffer.shape[1:]
            nodes = [
                intern("gather", (buffer, constant(at), *within), shape, buffer.dtype) for at in positions
            ]
            rows.update((node, (buffer, position)) for node, position in zip(nodes, positions, strict=True))
            leaves.append(nodes)
        return [copy_like(self._entry, each) for each in zip(*leaves, strict=True)]
