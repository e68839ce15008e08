"""The stand-in for a NumPy array or scalar, and the conversions between it and nodes."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sievewalk.graph import Array, Node, Shape, arrays, constant
from sievewalk.graph.node import intern
from sievewalk.trace import ranges
from sievewalk.trace.registry import RULES
from sievewalk.trace.session import (
    count_operation,
    current_path,
    current_session,
    decide,
    guarded,
    refuse,
    users_line,
)
from sievewalk.trace.stand_in import BINARY
from sievewalk.trace.stand_in import StandIn as StandIn
from sievewalk.trace.storage import Store

Move = Callable[[Array], Any]


class Traced(StandIn):
    """An array that can be written to and has views, as NumPy's does, or a scalar that cannot.

    It may hold plain data, which then behave as they would in NumPy until a parameter is written there.
    """

    __slots__ = ("_move", "_scalar", "_store", "shape")

    def __init__(self, content: Node | Array) -> None:
        self.shape: Shape = content.shape
        self._scalar = content if isinstance(content, Node) and not content.shape else None
        self._move: Move | None = None  # takes the whole store to this view of it
        if self._scalar is None:
            self._store = Store(content)

    @property
    def store(self) -> Store:
        if self._scalar is not None:
            refuse("a scalar is written to in place")
        return self._store

    @property
    def node(self) -> Node:
        """The present value."""
        if self._scalar is not None:
            return self._scalar
        if self._move is None:
            return self._store.whole()
        return self.moved(lambda array: array)

    def content(self) -> Node:
        return self.node

    def example(self) -> Any:
        self.doubt("a loop asks for the type of an integer")
        return np.zeros(0, self.dtype) if self.shape else self.dtype.type()

    @property
    def is_view(self) -> bool:
        return self._move is not None

    def locate(self, array: Array) -> Any:
        """This view, taken of an array that has the shape of the whole store."""
        return array if self._move is None else self._move(array)

    def moved(self, move: Move) -> Node:
        """The present value, after a NumPy function that only moves entries about."""
        if self._scalar is not None:
            return arrays.rearrange(self._scalar, move)
        store = self._store
        if store.data is not None:
            return constant(move(self.locate(store.data)))
        if store.is_patched:
            return store.read(np.asarray(move(self.locate(store.positions))))
        return arrays.rearrange(store.whole(), lambda array: move(self.locate(array)))

    def rearranged(self, move: Move) -> Any:
        """The result of such a function, which shares this array's memory wherever NumPy's would."""
        if self._scalar is None:
            store = self._store
            template = store.positions if store.data is None else store.data
            result = move(self.locate(template))
            if self.ndim == 1 and np.ndim(result) > 1:
                current_session().paired.add(len(self))
            if isinstance(result, np.ndarray) and result.ndim and np.may_share_memory(result, template):
                view = object.__new__(Traced)
                view.shape, view._scalar, view._store = result.shape, None, store
                view._move = move if self._move is None else lambda array: move(self.locate(array))
                return view
            if store.data is not None:
                return wrap(result)
        count_operation()
        return wrap(self.moved(move))

    def updated(self, result: Any) -> Any:
        if self._scalar is not None:
            return result
        self[...] = result
        return self

    @property
    def is_known(self) -> bool:
        return self._store.data is not None if self._scalar is None else self._scalar.is_constant

    def real_value(self) -> Any:
        if not self.is_known:
            return super().real_value()
        if self._scalar is not None:
            return self._scalar.value[()]
        assert self._store.data is not None
        view = self.locate(self._store.data).view()
        view.flags.writeable = False
        return view

    def _on_this_path(self, purpose: str) -> Any:
        found = None if self._scalar is None else ranges.enumerated(self._scalar)
        return super()._on_this_path(purpose) if found is None else found[()]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._store.dtype if self._scalar is None else np.dtype(self._scalar.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape)) if not self.shape else self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    @guarded
    def __bool__(self) -> bool:
        return (
            bool(self.real_value())
            if self.is_known
            else decide(arrays.reshape(self.node, ()) if self.shape else self.node)
        )

    def __getitem__(self, key: Any) -> Any:
        part = self._window(key)
        if part is None:
            return RULES["getitem"](self, key)
        if not part.shape:
            return wrap(part.whole())
        view = object.__new__(Traced)
        view.shape, view._scalar, view._store, view._move = part.shape, None, part, None
        return view

    def __setitem__(self, key: Any, value: Any) -> None:
        part = self._window(key)
        if part is None:
            RULES["setitem"](self, key, value)
        else:
            part.write(None, node_of(value))

    def _window(self, key: Any) -> Any:
        path = None if type(key) is int else current_path.get()
        return RULES["window"](self, key, path) if path is not None and path.turns else None

    def __getattr__(self, name: str) -> Any:
        return RULES["getattr"](self, name)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __round__(self, digits: int | None = None) -> Any:
        return np.rint(self).astype(int) if digits is None else np.round(self, digits)

    def doubt(self, cause: str) -> None:
        """Note a use in which a NumPy scalar differs from the Python integer that a rolled loop may have had."""
        path = current_path.get()
        if path is not None and path.turns and self._scalar is not None and self._scalar.dtype is not float:
            path.doubt = cause

    def __repr__(self) -> str:
        self.doubt("a loop turns an integer into text")
        return repr(self.real_value()) if self.is_known else f"<traced {self.dtype}{list(self.shape)}>"


def is_boolean(value: Any) -> bool:
    return isinstance(value, bool | np.bool_) or (isinstance(value, Traced) and value.dtype.kind == "b")


def _on_floats(op: str, general: Callable[[Any, Any], Any], *, swapped: bool) -> Callable[[Traced, Any], Any]:
    """An operator with a short cut for float scalars that leave nothing to simplify, as in a Python loop."""

    def method(self: Traced, other: Any) -> Any:
        left, kind = self._scalar, type(other)
        if kind is Traced:
            right = other._scalar
        else:
            right = _number(other) if kind in (float, np.float64, int) and other not in (0, 1) else None
        if left is None or right is None or not left.dtype is right.dtype is float or left.is_constant:
            if op == "add" and is_boolean(self) and is_boolean(other):
                self.doubt("a loop adds two truth values; convert one with int")
            return general(self, other)
        count_operation()
        return Traced(intern(op, (right, left) if swapped else (left, right), (), float))

    return method


_number = functools.lru_cache(maxsize=256)(lambda value: constant(float(value)))
for _name in "add", "sub", "mul", "truediv":
    for _method in f"__{_name}__", f"__r{_name}__":
        _general, _op = getattr(StandIn, _method), BINARY[_name].__name__
        setattr(Traced, _method, _on_floats(_op, _general, swapped=_method.startswith("__r")))


def is_known(value: Any) -> bool:
    """Whether a value, and all that it contains, is free of the parameters."""
    if isinstance(value, StandIn):
        return value.is_known
    if isinstance(value, list | tuple):
        return all(map(is_known, value))
    if isinstance(value, slice):
        return is_known((value.start, value.stop, value.step))
    return is_known(list(value.values())) if isinstance(value, dict) else not isinstance(value, Node)


def known(value: Any) -> Any:
    """The value with real objects for its stand-ins. Refuses if it depends on a parameter."""
    if isinstance(value, StandIn):
        return value.real_value()
    if isinstance(value, slice):
        return slice(*known((value.start, value.stop, value.step)))
    if type(value) in (list, tuple):
        return type(value)(map(known, value))
    return {key: known(each) for key, each in value.items()} if type(value) is dict else value


def node_of(value: Any) -> Node:
    """The node for a traced value, a number, an array, a pandas object, or nested lists of these."""
    if isinstance(value, StandIn):
        return node_of(value.content())
    if isinstance(value, Node):
        return value
    if isinstance(value, list | tuple):
        return constant(known(list(value))) if is_known(value) else _stacked([*map(node_of, value)])
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and not isinstance(value, np.memmap):
        refuse(f"a {type(value).__name__} has arithmetic of its own; use a plain array")
    if type(value) is int and abs(value) >= 2**63:
        return constant(float(value))
    return constant(value)


def _stacked(nodes: list[Node]) -> Node:
    """The entries that a rolled loop appended to a list are taken together from where they lie."""
    rows = current_session().rows
    if not rows or rows.keys().isdisjoint(nodes):
        return arrays.stack(nodes)
    parts = []
    for source, group in itertools.groupby(nodes, lambda node: rows.get(node, (None,))[0]):
        run = list(group)
        parts.append(
            arrays.stack(run) if source is None else source[np.array([rows[each][1] for each in run])]
        )
    return arrays.concatenate(parts)


def wrap(value: Any) -> Any:
    """What the user's code gets for a node, for an array that a library made, or for tuples of them."""
    if isinstance(value, Node):
        if len(value.shape) == 2 and value.shape[0] == value.shape[1]:
            current_session().squares.setdefault(value, users_line())
        return value.value[()] if value.op == "constant" and not value.shape else Traced(value)
    if type(value) is np.ndarray:
        return Traced(value) if value.dtype.kind in "biuf" and value.ndim else value
    if isinstance(value, tuple) or type(value) is list:
        return getattr(value, "_make", type(value))([wrap(each) for each in value])
    return value


def _converter(parameter: inspect.Parameter) -> Callable[[Any], Any]:
    annotation = str(parameter.annotation)
    if parameter.annotation is Any or annotation == "Any":
        return lambda value: known(value) if is_known(value) else node_of(value)
    if (
        parameter.annotation is not parameter.empty
        and "Node" not in annotation
        and "Operand" not in annotation
    ):
        return known
    if annotation.startswith(("list[", "Sequence[", "collections.abc.Sequence[")):
        return lambda values: [node_of(each) for each in values]
    return lambda value: value if value is None or isinstance(value, str) else node_of(value)


def on_nodes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function on nodes into one on traced values, numbers, arrays, lists and pandas objects.

    An argument becomes a node if its parameter is annotated with `Node` or `Operand`, or not at all, and a
    list of nodes under `Sequence[Node]`. Under `Any` it becomes one only if it depends on a parameter.
    Under any other annotation, such as `axis: int`, it must not. None and strings stay as they are.
    """
    parameters = inspect.signature(function).parameters.values()
    named = {each.name: _converter(each) for each in parameters}
    ordered = [named[each.name] for each in parameters if each.kind <= each.VAR_POSITIONAL]
    others = next((named[each.name] for each in parameters if each.kind is each.VAR_KEYWORD), known)

    @guarded
    @functools.wraps(function)
    def converted(*args: Any, **kwargs: Any) -> Any:
        count_operation()
        nodes = [ordered[min(position, len(ordered) - 1)](each) for position, each in enumerate(args)]
        return wrap(
            function(*nodes, **{name: named.get(name, others)(each) for name, each in kwargs.items()})
        )

    return converted
