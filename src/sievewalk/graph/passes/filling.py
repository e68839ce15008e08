"""Takes out of a loop's state an array of which each turn writes a few entries, such as h[t] = f(h[t - 1]).

Where the positions depend on the counter alone, it can be worked out which write each read sees (Feautrier 1991,
"Dataflow analysis of array and scalar references"). The loop then carries only the last few writes, and the array is
put together afterwards, so that the value and the gradient take time linear in the length.
"""

from collections.abc import Callable, Sequence

import numpy as np

from sievewalk.graph import arrays, ops
from sievewalk.graph.node import Array, Node, Shape, ancestry, broadcast, common_shape, constant, variable
from sievewalk.graph.passes.fission import Recurrence
from sievewalk.graph.passes.tabulate import TooManyValuesError, tabulate
from sievewalk.graph.rewrite import rebuild, substitute

MOST_WRITES = 100  # in one turn
_MOST_POSITIONS = 2**23  # of one read or write, over all turns


def put(array: Node, indices: Sequence[Node], entries: Node) -> Node:
    """The array after `array[*indices] = entries`, where no position comes twice."""
    shape = common_shape(*(each.shape for each in indices))
    values = broadcast(ops.cast(entries, array.dtype), shape)
    written = arrays.scatter_add(broadcast(1, shape), indices, array.shape) > 0
    return ops.where(written, ops.cast(arrays.scatter_add(values, indices, array.shape), array.dtype), array)


def _scatter_of(node: Node) -> Node | None:
    """If the node was made by `put`, its scatter of the entries."""
    if node.op != "where" or node.args[0].op != "less" or not node.args[0].args[0].is_filled_with(0):
        return None
    counts, scatter = node.args[0].args[1], node.args[1]
    is_put = counts.op == scatter.op == "scatter_add" and counts.args[1:] == scatter.args[1:]
    return scatter if is_put and counts.args[0].is_filled_with(1) and scatter.shape == node.shape else None


class _Irregular(Exception):
    """The array must be carried whole."""


def without_filled_arrays(
    loop: Recurrence,
) -> tuple[Recurrence, list[Node], Callable[[list[Node]], dict[Node, Node]]]:
    """A loop without such arrays, its outputs, and what makes the arrays from the outputs of all turns."""
    filled: list[_Filled] = []
    outputs: list[Node] = []
    for array in list(loop.updates):
        try:
            found = _Filled(loop, array, outputs)
        except _Irregular, TooManyValuesError:
            continue
        loop, outputs = found.loop, found.outputs
        filled.append(found)
    return (
        loop,
        outputs,
        lambda stacks: {each.array: each.last(stack) for each, stack in zip(filled, stacks, strict=True)},
    )


def _by_turn(table: Array, counter: Node, matters: Array | None = None) -> Node:
    """This turn's part of a table whose last axis is the turns."""
    matters = np.ones(table.shape, bool) if matters is None else matters
    first = np.take_along_axis(table, matters.argmax(-1)[..., None], -1)
    return constant(first[..., 0]) if ((table == first) | ~matters).all() else constant(table)[..., counter]


def _latest(keys: Array, bounds: Array) -> Array:
    """For each bound, the position of the greatest key that does not exceed it, or else of the least."""
    order = np.argsort(keys, axis=None, kind="stable")
    found: Array = order[np.maximum(np.searchsorted(keys.ravel()[order], bounds, "right") - 1, 0)]
    return found


class _Filled:
    """A version is the array at some point of a turn. A table has the flat positions of a read or write, by turn."""

    def __init__(self, loop: Recurrence, array: Node, outputs: list[Node]) -> None:
        self.array, self._counter, self._turns = array, loop.counter, np.arange(loop.length)
        self._first = loop.initial[array]
        self._versions, self._tables = {array}, dict[Node, Array]()
        self._new: dict[Node, Node] = {}
        self._reads: dict[tuple[Node, Node], Node] = {}
        self._earlier: dict[Node, Array] = {}  # placeholders for what is read from before this turn
        others = {old: new for old, new in loop.updates.items() if old is not array}
        for node in ancestry([*loop.updates.values(), *outputs]):
            self._rewrite(node)
        roots = [*others.values(), *outputs]
        if (
            not self._tables
            or loop.updates[array] not in self._versions
            or self._versions.intersection(roots)
        ):
            raise _Irregular
        tables = [each.value for each in dict.fromkeys(map(constant, self._tables.values()))]
        written = arrays.flatten([self._read(loop.updates[array], each) for each in tables])
        self._positions = np.concatenate([each.reshape(-1, loop.length) for each in tables])
        sources = {each: self._writers(table, self._turns - 1) for each, table in self._earlier.items()}
        lags = [(self._turns - turns)[seen].max(initial=1) for seen, _, turns in sources.values()]
        recent = variable((max(lags, default=1) * written.size,), array.dtype)
        if recent.size > max(array.size // 2, written.size):
            raise _Irregular
        formulas = {}
        for each, (seen, slots, turns) in sources.items():
            places = _by_turn(
                np.where(seen, (self._turns - turns - 1) * written.size + slots, 0), loop.counter, seen
            )
            indices = [
                _by_turn(axis, loop.counter, ~seen)
                for axis in np.unravel_index(self._earlier[each], array.shape)
            ]
            before = arrays.gather(self._first, indices, each.shape)
            formulas[each] = ops.where(
                _by_turn(seen, loop.counter), arrays.gather(recent, [places], each.shape), before
            )
        *roots, written = substitute([*(self._new[each] for each in roots), written], formulas)
        updates = dict(zip(others, roots, strict=False)) | {
            recent: arrays.flatten([written, recent[: -written.size]])
        }
        self.loop = loop._replace(
            initial={**loop.initial, recent: broadcast(array.dtype(), recent.shape)}, updates=updates
        )
        self.outputs = [*roots[len(others) :], written]

    def _rewrite(self, node: Node) -> None:
        if self._versions.isdisjoint(node.args):
            self._new[node] = rebuild(node, [self._new[arg] for arg in node.args])
        elif node.op == "gather" and self._versions.isdisjoint(node.args[1:]):
            self._new[node] = self._read(node.args[0], self._table(node.args[1:], node.shape))
        elif (scatter := _scatter_of(node)) is not None and len(self._tables) < MOST_WRITES:
            self._tables[node] = self._table(scatter.args[1:], scatter.args[0].shape)
            self._versions.add(node)
        elif node.op == "where" and not node.args[0].shape and self._versions.issuperset(node.args[1:]):
            self._versions.add(node)
        else:
            raise _Irregular

    def _table(self, indices: Sequence[Node], shape: Shape) -> Array:
        if np.prod(shape) * len(self._turns) > _MOST_POSITIONS:
            raise _Irregular
        axes = tabulate(indices, {self._counter: constant(self._turns)})
        if not all(each.is_constant for each in axes):
            raise _Irregular
        flat = np.ravel_multi_index([each.value for each in axes], self.array.shape, mode="clip")
        return np.broadcast_to(flat, (*shape, len(self._turns)))

    def _read(self, version: Node, table: Array) -> Node:
        key = version, constant(table)
        if key not in self._reads:
            self._reads[key] = broadcast(self._look_up(version, table), table.shape[:-1])
        return self._reads[key]

    def _look_up(self, version: Node, table: Array) -> Node:
        if version is self.array:
            placeholder = variable(table.shape[:-1], version.dtype)
            self._earlier[placeholder] = table
            return placeholder
        if version not in self._tables:
            return ops.where(
                self._new[version.args[0]], *(self._read(each, table) for each in version.args[1:])
            )
        keys, wanted = (each * len(self._turns) + self._turns for each in (self._tables[version], table))
        found = _latest(keys, wanted)
        hits = keys.ravel()[found] == wanted
        if not hits.any():
            return self._read(version.args[2], table)
        entries = arrays.ravel(self._new[version.args[1].args[0]])
        value = arrays.gather(entries, [_by_turn(found // len(self._turns), self._counter, hits)])
        return (
            value
            if hits.all()
            else ops.where(_by_turn(hits, self._counter), value, self._read(version.args[2], table))
        )

    def _writers(self, positions: Array, until: Array | int) -> tuple[Array, Array, Array]:
        """Whether each position has been written by the end of that turn, and by which write of which turn."""
        count = len(self._turns)
        slots, turns = np.divmod(
            _latest(self._positions * count + self._turns, positions * count + until), count
        )
        return (self._positions[slots, turns] == positions) & (turns <= until), slots, turns

    def last(self, stack: Node) -> Node:
        """The array after the loop, given what each turn wrote."""
        positions = np.arange(self.array.size).reshape(self.array.shape)
        seen, slots, turns = self._writers(positions, len(self._turns) - 1)
        return ops.where(seen, arrays.gather(stack, [slots, turns], self.array.shape), self._first)
