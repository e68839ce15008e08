"""The memory behind a traced array and its views. Reading or writing k entries costs O(k)."""

import math
from functools import cached_property

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.trace.session import current_path, current_session, refuse


class Store:
    """Holds real `data` until something that depends on a parameter is written, and nodes from then on."""

    def __init__(self, content: Node | Array) -> None:
        self.shape = content.shape
        self.owner = current_path.get()
        self.locked: str | None = None  # why it cannot be written
        self.writes = 0
        self.reset(content)
        if self.dtype == np.float32:
            current_session().has_single_precision = True

    def reset(self, content: Node | Array) -> None:
        self._whole = content if isinstance(content, Node) else None
        self.data = content if not isinstance(content, Node) else None
        if isinstance(content, Node) and content.is_constant:
            self.data = content.value
        self.dtype = np.dtype(content.dtype)
        self._owns_data = False
        self._pieces: list[Node] = []  # what has been written, if entry by entry

    @cached_property
    def positions(self) -> Array:
        """Each entry's number in C order, laid out as the data are, so that NumPy makes the same views."""
        numbers = np.arange(math.prod(self.shape)).reshape(self.shape)
        return np.asfortranarray(numbers) if self.data is not None and self.data.flags.fnc else numbers

    @property
    def root(self) -> Store:
        """The store that holds the entries."""
        return self

    @property
    def is_patched(self) -> bool:
        return self._whole is None and self.data is None

    def whole(self) -> Node:
        if self._whole is None:
            self._whole = self.read(self.positions) if self.data is None else constant(self.data)
            self._owns_data = False  # a large constant refers to the data where they lie
        return self._whole

    def read(self, positions: Array) -> Node:
        """The entries at these positions, of a store that `is_patched`."""
        sources, offsets = self._source[positions], self._offset[positions]
        if not sources.size:
            return constant(np.empty(sources.shape, self.dtype))
        if not sources.ndim or (sources == sources.flat[0]).all():
            return _entries(self._pieces[sources.flat[0]], offsets)
        order = np.argsort(sources, axis=None, kind="stable")
        used, starts = np.unique(sources.ravel()[order], return_index=True)
        groups = [group.squeeze() for group in np.split(offsets.ravel()[order], starts[1:])]
        parts = [_entries(self._pieces[source], group) for source, group in zip(used, groups, strict=True)]
        return arrays.gather(arrays.flatten(parts), [np.argsort(order).reshape(sources.shape)])

    def prepare_to_write(self) -> None:
        if self.locked:
            refuse(self.locked)
        path = current_path.get()
        if path is not None and self in path.frozen:
            refuse("an array that a loop keeps under two names is written to; copy it first")
        if self.owner is not None and self.owner is not path:
            refuse(
                "a function given to a scan or a solver writes to an array from outside it; use a new array"
            )
        self.writes += 1

    def writable_data(self) -> Array:
        """The data, copied first unless they are known to be nobody else's."""
        assert self.data is not None
        self.prepare_to_write()
        if not self._owns_data:
            self.data, self._owns_data = self.data.copy("A"), True
        self._whole = None
        return self.data

    def write(self, positions: Array | None, entries: Node) -> None:
        """Assign to the entries at these positions, or to all."""
        self.prepare_to_write()
        if self.dtype not in (float, int, bool):
            refuse(f"a parameter is stored in an array of {self.dtype}; use float64")
        entries = ops.cast(entries, type(self.dtype.type().item()))
        shape = self.shape if positions is None else positions.shape
        if entries.ndim > len(shape):  # NumPy drops leading axes of length one
            entries = arrays.reshape(entries, entries.shape[entries.ndim - len(shape) :])
        entries = broadcast(entries, shape)
        if positions is None:
            self.reset(entries)
            return
        if not self._pieces:
            self._pieces = [self.whole()]
            self._source = np.zeros(self.positions.size, int)
            self._offset = np.arange(self.positions.size)
        self._source[positions] = len(self._pieces)
        self._offset[positions] = np.arange(entries.size).reshape(shape) if shape else 0
        self._pieces.append(entries)
        self._whole = self.data = None


def _entries(piece: Node, offsets: Array) -> Node:
    if not piece.shape:
        return broadcast(piece, offsets.shape)
    if piece.is_constant:
        return constant(piece.value.flat[offsets])
    return arrays.gather(piece, np.unravel_index(offsets, piece.shape), offsets.shape)
