"""What a `for` loop runs over, as a function of the number of the turn."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from sievewalk.graph import Node, trees
from sievewalk.trace.dispatch import adopt
from sievewalk.trace.foreign import Foreign
from sievewalk.trace.session import active_path, refuse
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
    if function is adopt and type(inner) is map:
        read, positions = cast(Any, inner).__reduce__()[1][:2]
        if getattr(read, "__name__", "") == "item":
            return (
                _mapped(Traced(node_of(read.__self__)).__getitem__, positions)
                if read.__self__.dtype.kind in "biuf"
                else None
            )
    if getattr(function, "__func__", None) is Traced.__getitem__ and (rows := rows_of(inner)):
        return rows._replace(row=lambda turn: function(rows.row(turn)))
    return None


def _part(sequence: Any, positions: range | None) -> Rows:
    chosen = range(len(sequence)) if positions is None else positions

    def row(turn: Node) -> Any:
        position = turn * chosen.step + chosen.start
        if type(sequence) is range:
            return wrap(position * sequence.step + sequence.start)
        return sequence[wrap(position)] if type(sequence) is Traced else _picked(sequence, position)

    return Rows(len(chosen), row, (sequence,) if type(sequence) in (list, tuple) else ())


def _picked(items: Sequence[Any], position: Node) -> Any:
    return trees.refill(items[0], [frozen(each[position]) for each in columns(items)])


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
        refuse("a loop runs over, or appends, things that are not all numbers or arrays of one shape")
    leaves = [trees.leaves(item) for item in items]
    active_path().frozen.update(
        each.store.root for row in leaves for each in row if isinstance(each, Traced) and each.shape
    )
    return [node_of(column) for column in zip(*leaves, strict=True)]


def frozen(node: Node) -> Any:
    """A copy of what may have other names in Python, through which a write would show."""
    value = wrap(node)
    if node.shape:
        active_path().frozen.add(value.store)
    return value
