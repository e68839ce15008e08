"""Indexing by the counter of a rolled loop, where Python's integer would have given a view."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops
from sievewalk.graph.node import ancestry, broadcast
from sievewalk.graph.passes.filling import put
from sievewalk.trace import ranges
from sievewalk.trace.looping.plans import Abandoned, Mode
from sievewalk.trace.registry import rule
from sievewalk.trace.session import Path, count_operation, refuse
from sievewalk.trace.storage import Store
from sievewalk.trace.traced import Traced, is_boolean, is_known


def write_at(store: Store, indices: Sequence[Node], entries: Node) -> None:
    if isinstance(store, Window):
        write_at(store.parent, [arrays.gather(each, indices) for each in store.indices], entries)
    else:
        store.write(None, put(store.whole(), indices, entries))


class Window(Store):
    """Some entries of another store, at positions that depend on the turn. It holds nothing itself."""

    def __init__(self, parent: Store, indices: list[Node]) -> None:
        self.parent, self.indices, self.shape = parent, indices, indices[0].shape
        self.data, self.dtype, self.locked = None, parent.dtype, None

    @property
    def root(self) -> Store:
        return self.parent.root

    @property
    def is_patched(self) -> bool:
        return False

    def whole(self) -> Node:
        return arrays.gather(self.parent.whole(), self.indices, self.shape)

    def write(self, positions: Array | None, entries: Node) -> None:
        indices = self.indices
        if positions is not None:
            if len(np.unique(positions)) < positions.size:
                refuse("a loop writes twice to one entry in one assignment")
            indices = [
                arrays.gather(each, np.unravel_index(positions, self.shape), positions.shape)
                for each in indices
            ]
        extra = entries.ndim - indices[0].ndim  # NumPy drops leading axes of length one
        write_at(
            self.parent, indices, arrays.reshape(entries, entries.shape[extra:]) if extra > 0 else entries
        )


def _offset(node: Node) -> tuple[Node, int]:
    """The node as another plus a number."""
    if node.op in ("add", "subtract") and node.args[1].is_constant:
        base, offset = _offset(node.args[0])
        return base, offset + int(node.args[1].value) * (1 if node.op == "add" else -1)
    if node.op == "add" and node.args[0].is_constant:
        return _offset(node.args[1] + node.args[0])
    return node, 0


def _window(store: Store, coordinates: list[Array], key: Sequence[Any]) -> Window | None:
    """The entries that integers and slices pick, if their number is fixed. An unknown integer is a node.

    `coordinates` gives the position in the store of each entry of the array that is indexed.
    """
    shape, axis = coordinates[0].shape, 0
    widths = [arrays.axes_taken(part) for part in key]
    fixed, starts = list(key), {}
    for position, part in enumerate(key):
        if isinstance(part, Node):
            fixed[position], starts[axis] = 0, ranges.checked(part, shape[axis])
        elif isinstance(part, slice) and any(
            isinstance(each, Node) for each in (part.start, part.stop, part.step)
        ):
            if not (isinstance(part.start, Node) and isinstance(part.stop, Node)) or part.step is not None:
                return None
            (base, start), (other, stop) = _offset(part.start), _offset(part.stop)
            if base is not other or stop <= start:
                return None
            if ranges.range_of(part.start)[0] < 0 or ranges.range_of(part.stop)[1] > shape[axis]:
                return None  # it would be shorter in some turns
            fixed[position], starts[axis] = slice(stop - start), part.start
        axis += len(shape) - sum(widths) if part is Ellipsis else widths[position]
    count_operation()
    own = arrays.coordinates(shape)
    picked = [constant(each[tuple(fixed)]) + starts.get(axis, 0) for axis, each in enumerate(own)]
    indices = [_composed(each, picked) for each in coordinates]
    return Window(store, [broadcast(ops.cast(each, int), picked[0].shape) for each in indices])


def _composed(coordinate: Array, picked: list[Node]) -> Node:
    """`coordinate[*picked]`, without a table if the array that is indexed has not been rearranged along it."""
    for axis, each in enumerate(picked):
        is_flat = [
            stride == 0 or length == 1
            for stride, length in zip(coordinate.strides, coordinate.shape, strict=True)
        ]
        if all(is_flat[:axis] + is_flat[axis + 1 :]):
            line = np.moveaxis(coordinate, axis, -1)[(0,) * (coordinate.ndim - 1)]
            return each if np.array_equal(line, np.arange(len(line))) else arrays.gather(line, [each])
    return arrays.gather(coordinate, picked)


def _prefer_unrolled(path: Path, selectors: list[Node]) -> None:
    """Unrolled, `y[group == j]` or `y[:t]` has a known length, and costs no more than that."""
    used = ancestry(selectors)
    for turn in path.turns.values():
        if turn.counter in used and turn.plan.mode is not Mode.FORCED:
            turn.plan.mode, path.is_revised = Mode.DECLINED, True
            raise Abandoned


@rule("window")
def _window_of(array: Traced, key: Any, path: Path) -> Window | None:
    """What the key picks while a loop is being rolled, if it has unknown integers and makes a view."""
    if not array.size or not array.shape or is_known(key):
        return None
    given = key if isinstance(key, tuple) else [key]
    parts, found = [_basic(part) for part in given], None
    if not any(part is NotImplemented for part in parts):
        found = _window(
            array.store, [array.locate(each) for each in arrays.coordinates(array.store.shape)], parts
        )
    for part in given if found is None else ():
        ends = [part.start, part.stop] if isinstance(part, slice) else [part] * is_boolean(part)
        _prefer_unrolled(path, [each.node for each in ends if isinstance(each, Traced)])
    return found


def _basic(part: Any) -> Any:
    """A part of a key, with nodes for unknown integers. NotImplemented unless it is one that makes a view."""
    if isinstance(part, slice):
        ends = [_basic(each) for each in (part.start, part.stop, part.step)]
        return NotImplemented if any(each is NotImplemented for each in ends) else slice(*ends)
    if isinstance(part, Traced) and not part.shape and part.dtype.kind == "i":
        return int(part) if part.is_known else part.node
    is_integer = isinstance(part, int | np.integer) and not isinstance(part, bool)
    return part if is_integer or part is None or part is ... else NotImplemented
