"""The node type. Equal expressions are one object, so identity finds common subexpressions."""

import functools
import hashlib
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sievewalk import forks

type Array = NDArray[Any]
type Shape = tuple[int, ...]
type Operand = "Node | ArrayLike"

# Larger data are referred to where they lie, so that a big data set is not held twice.
COPY_LIMIT_BYTES = 2**23
_DTYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float}
_interned: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
_interning = forks.new_lock()  # or two threads could each make their own node of one expression
common_shape: Callable[..., Shape] = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


class Node:
    """An array-valued expression of fixed shape, whose `dtype` is float, int or bool (64 bits).

    `detail` is whatever the op needs besides `args`. Operators follow NumPy, except that `==` is
    identity (use `ops.equal`) and `>>` shifts in zeros.
    """

    __slots__ = ("__weakref__", "_fill", "args", "detail", "dtype", "op", "shape", "size")
    __array_ufunc__ = None  # makes `array + node` defer to the node

    def __init__(self, op: str, args: tuple[Node, ...], shape: Shape, dtype: type, detail: Any) -> None:
        self.op, self.args, self.shape, self.dtype, self.detail = op, args, shape, dtype, detail
        self.size: int = math.prod(shape)
        self._fill = detail.item(0) if op == "constant" and self.size and not any(detail.strides) else None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def value(self) -> Array:
        """A constant's data."""
        if not self.is_constant:
            raise TypeError(f"{self} is not a constant")
        data: Array = self.detail
        return data

    def is_filled_with(self, number: float) -> bool:
        return self._fill == number

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype.__name__}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("A node has no truth value: use ops.where or loops.when.")

    def __iter__(self) -> Iterator[Node]:
        return (self[position] for position in range(self.shape[0]))

    def __getitem__(self, key: Any) -> Node:
        return arrays.index(self, key)

    def __matmul__(self, other: Operand) -> Node:
        return arrays.matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Node:
        return arrays.matmul(other, self)

    def __neg__(self) -> Node:
        return ops.apply("negative", self)

    def __abs__(self) -> Node:
        return ops.apply("absolute", self)

    def __invert__(self) -> Node:
        return ops.apply("bitwise_xor", self, True if self.dtype is bool else -1)

    @staticmethod
    def _operator(op: str, *, swapped: bool = False) -> Callable[[Node, Operand], Node]:
        return lambda left, right: ops.apply(op, right, left) if swapped else ops.apply(op, left, right)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")


def intern(op: str, args: tuple[Node, ...], shape: Shape, dtype: type, detail: Hashable = None) -> Node:
    """The one node with these fields, as they are. Constructors call this after simplifying."""
    key = (op, args, shape, dtype, detail)
    found = _interned.get(key)
    if found is None:
        with _interning:
            found = _interned.setdefault(key, Node(*key))
    return found


def variable(shape: Shape = (), dtype: type = float, name: Hashable = None) -> Node:
    """An unknown. Without a name it differs from every other."""
    return intern("variable", (), shape, dtype, object() if name is None else name)


def constant(value: ArrayLike) -> Node:
    """Data. Axes of stride zero stay so, and take no memory."""
    if isinstance(value, float | int):
        return _number(value, math.copysign(1, value))
    return _data(np.asarray(value))


@functools.lru_cache(maxsize=1024, typed=True)
def _number(value: float, sign: float) -> Node:
    """The sign keeps 0.0 and -0.0 apart in the cache."""
    return _data(np.asarray(value))


def _data(data: Array) -> Node:
    dtype = _DTYPES.get(data.dtype.kind)
    if dtype is None:
        raise TypeError(f"Expected real numbers, not {data.dtype}.")
    core: Array = np.asarray(without_repeats(data), dtype=dtype)
    borrowed = core.nbytes > COPY_LIMIT_BYTES and core.flags.aligned
    if core.nbytes <= 1024:
        content = core.tobytes()
    else:
        ordered = core.T if borrowed and core.flags.f_contiguous else np.ascontiguousarray(core)
        content = hashlib.sha256(ordered.data).digest()
    key = (data.shape, core.shape, dtype, content, borrowed and (core.ctypes.data, core.strides))
    found = _interned.get(key)
    if found is None:
        kept = core if borrowed else core.copy()
        kept = (
            np.broadcast_to(kept.reshape(()) if kept.size == 1 else kept, data.shape) if data.ndim else kept
        )
        with _interning:
            found = _interned.setdefault(key, Node("constant", (), data.shape, dtype, kept))
    return found


def as_node(value: Operand) -> Node:
    return value if isinstance(value, Node) else constant(value)


def without_repeats(data: Array) -> Array:
    """A view with one entry along each axis of stride zero."""
    if 0 not in data.strides:
        return data
    return data[tuple(slice(None) if stride else slice(1) for stride in data.strides)]


def broadcast(value: Operand, shape: Shape) -> Node:
    node = as_node(value)
    if node.shape == shape:
        return node
    if node.is_constant:
        return constant(np.broadcast_to(node.value, shape))
    if common_shape(node.shape, shape) != shape:
        raise ValueError(f"Cannot broadcast shape {node.shape} to {shape}.")
    if 0 in shape:
        return constant(np.empty(shape, node.dtype))
    return intern("broadcast", (compact(node),), shape, node.dtype)


def compact(node: Node) -> Node:
    """The smallest known node that broadcasts to this one."""
    if node.op == "broadcast":
        return node.args[0]
    if node.op == "constant" and node.size > 1 and 0 in node.detail.strides:
        core = without_repeats(node.detail)
        return constant(core.reshape(()) if core.size == 1 else core)
    return node


def ancestry(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The roots and all that they use, each after its arguments. Does not look behind `stop` nodes."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    pending: list[Node | None] = [*reversed(list(roots))]
    while pending:
        node = pending.pop()
        if node is None:  # marks the end of the arguments of the last node on the path
            ordered.append(path.pop())
        elif node not in seen:
            seen.add(node)
            path.append(node)
            pending.append(None)
            if stop is None or not stop(node):
                pending += node.args[::-1]
    return ordered


def dependents(ordered: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and those nodes of an `ancestry` that use them."""
    found = set(sources)
    for node in ordered:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


# The operators above are spelled in terms of modules that themselves need `Node`.
from sievewalk.graph import arrays, ops  # noqa: E402
