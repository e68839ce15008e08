"""What a `for` loop runs over, as a function of the number of the turn."""

import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from sievewalk.graph import Node, trees
from sievewalk.trace.dispatch import adopt
from sievewalk.trace.foreign import Foreign
from sievewalk.trace.ranges import changes_by_turn, checked, require_between
from sievewalk.trace.session import Path, active_path, refuse
from sievewalk.trace.traced import Traced, node_of, wrap

_ITERATORS = tuple(type(way(each)) for way in (iter, reversed) for each in ([0], (0,), range(1)))


class Rows(NamedTuple):
    length: int
    row: Callable[[Node], Any]
    sources: tuple[Any, ...] = ()  # the lists that it reads beforehand


def rows_of(iterable: Any) -> Rows | None:
    """None for an iterable whose items are known only by running it. An iterator is not advanced."""
    kind = type(iterable)
    if kind is Foreign and hasattr(iterable.value, "to_numpy") and getattr(iterable.value, "ndim", 0) == 1:
        return Rows(len(iterable), lambda turn: _picked(list(iterable), turn))
    if kind in (range, list, tuple) or (kind is Traced and iterable.shape):
        return _part(iterable, None) if kind is not range or not iterable[2**62 :] else None
    if kind not in (zip, enumerate, map, *_ITERATORS):
        return None
    maker, args, *state = iterable.__reduce__()
    if kind in _ITERATORS:  # pickled as the whole sequence and a position
        if type(args[0]) not in (range, list, tuple, Traced) or not state:
            return None
        positions = range(state[0], -1, -1) if maker is reversed else range(state[0] or 0, len(args[0]))
        return _part(args[0], positions)
    if kind is map:
        return _mapped(*args) if len(args) == 2 else None
    parts = [rows_of(each) for each in (args if kind is zip else args[:1])]
    known = [each for each in parts if each is not None]
    if not known or len(known) < len(parts) or (any(state) and len({each.length for each in known}) > 1):
        return None
    length = min(each.length for each in known)
    if kind is enumerate:
        known.insert(0, _part(range(args[1], args[1] + length), None))
    sources = tuple(source for each in known for source in each.sources)
    return Rows(length, lambda turn: tuple(each.row(turn) for each in known), sources)


def _mapped(function: Any, inner: Any) -> Rows | None:
    """Arrays and Series are iterated through `map`."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, np.ndarray) and name == "item" and owner.dtype.kind in "biuf":
        function = Traced(owner).__getitem__
    elif not (function is adopt or (type(owner) is Traced and name == "__getitem__")):
        return None
    rows = rows_of(inner)
    return None if rows is None else rows._replace(row=lambda turn: function(rows.row(turn)))


def item_of(holder: Any, key: Any) -> Any:
    """`holder[key]`, where a list or pandas would ask for a real integer."""
    row, *column = key if type(key) is tuple and key else (key,)
    if type(row) is not Traced or row.shape or row.dtype.kind != "i" or not changes_by_turn([row.node]):
        return holder[key]
    if type(holder) in (list, tuple) and holder and row is key:
        return _picked(holder, checked(row.node, len(holder)))
    pandas, real = sys.modules.get("pandas"), holder.value if type(holder) is Foreign else None
    by_position = type(real).__name__ in ("_iLocIndexer", "_iAtIndexer")
    if by_position or type(real).__name__ in ("_LocIndexer", "_AtIndexer"):
        real = cast(Any, real).obj
        if real.ndim == 2 and column and type(column[0]) is (int if by_position else str):
            real = real.iloc[:, column.pop(0)] if by_position else real[column.pop(0)]
    if pandas and isinstance(real, pandas.Series) and not column:
        if by_position:
            return adopt(real.to_numpy())[row]
        if real.index.equals(pandas.RangeIndex(len(real))):
            require_between(row.node, 0, len(real) - 1)
            return adopt(real.to_numpy())[row]
    return holder[key]


def _part(sequence: Any, positions: range | None) -> Rows:
    chosen = range(len(sequence)) if positions is None else positions

    def row(turn: Node) -> Any:
        position = turn * chosen.step + chosen.start
        if type(sequence) is range:
            return wrap(position * sequence.step + sequence.start)
        return sequence[wrap(position)] if type(sequence) is Traced else _picked(sequence, position)

    return Rows(len(chosen), row, (sequence,) if type(sequence) in (list, tuple) else ())


def _picked(items: Sequence[Any], position: Node) -> Any:
    return copy_like(items[0], [each[position] for each in columns(items)])


def copy_like(item: Any, nodes: Sequence[Node]) -> Any:
    """What stands for an item of a list. It is a copy, so it must not be changed."""
    leaves = [_frozen(each) for each in nodes]
    copy = trees.refill(item, leaves)
    if not isinstance(copy, Traced):
        active_path().copies.append((copy, form_of(copy), leaves))
    return copy


def check_copies(path: Path) -> None:
    for copy, form, leaves in path.copies:
        if form_of(copy) != form or any(map(operator.is_not, trees.leaves(copy), leaves, strict=True)):
            refuse("a loop changes an item of a list; use an array")


def form_of(value: Any) -> Any:
    """The nesting of tuples, lists and dicts, with the shapes of the arrays in them. None for other objects."""
    if isinstance(value, Traced):
        return "array", value.shape
    if isinstance(value, numbers.Real) or type(value).__name__ == "bool":
        return "array", ()
    if type(value) not in (tuple, list, dict) and not hasattr(type(value), "_make"):
        return None
    parts = {key: form_of(each) for key, each in (value.items() if type(value) is dict else enumerate(value))}
    return None if None in parts.values() else (type(value), list(parts.items()))


def columns(items: Sequence[Any]) -> list[Node]:
    """Each leaf of the items, stacked. Their arrays may no longer be written to, as the stack would not follow."""
    form = form_of(items[0])
    if form is None or any(form_of(each) != form for each in items):
        refuse(
            "a loop runs over, or appends, things that are not all numbers or arrays of one shape;"
            " pad them to one length, or join them in one array"
        )
    leaves = [trees.leaves(item) for item in items]
    active_path().frozen.update(
        each.store.root for row in leaves for each in row if isinstance(each, Traced) and each.shape
    )
    return [node_of(column) for column in zip(*leaves, strict=True)]


def _frozen(node: Node) -> Any:
    value = wrap(node)
    if node.shape:
        active_path().frozen.add(value.store)
    return value
