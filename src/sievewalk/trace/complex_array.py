"""The stand-in for a complex array or scalar. It holds two real ones, so the graph knows only real numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sievewalk.graph import Node, Shape, ops
from sievewalk.graph.node import broadcast, common_shape
from sievewalk.trace.pairs import Pair
from sievewalk.trace.registry import RULES
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import StandIn, Traced, is_known, known, node_of, wrap


class Complex(StandIn):
    """Views, writes, labels and masks are those of its `parts`, the real and the imaginary.

    `is_builtin` marks Python's `complex`, whose arithmetic with a real number differs from NumPy's.
    """

    __slots__ = ("is_builtin", "parts")

    def __init__(self, real: Any, imag: Any, *, is_builtin: bool = False) -> None:
        self.parts, self.is_builtin = (real, imag), is_builtin

    @property
    def real(self) -> Any:
        return self.parts[0]

    @real.setter
    def real(self, value: Any) -> None:
        self.parts[0][...] = value

    @property
    def imag(self) -> Any:
        return self.parts[1]

    @imag.setter
    def imag(self, value: Any) -> None:
        self.parts[1][...] = value

    @property
    def is_known(self) -> bool:
        return is_known(self.parts)

    def real_value(self) -> Any:
        if not self.is_known:
            return super().real_value()
        value = np.array(known(self.real), self.dtype)
        value.imag = known(self.imag)
        value.flags.writeable = False
        return value[()]

    def content(self) -> Any:
        refuse("a complex value is used where only a real one can be compiled; take its .real, .imag or abs")

    def example(self) -> Any:
        return 0j if self.is_builtin else np.zeros(0, self.dtype) if self.ndim else self.dtype.type()

    def updated(self, result: Any) -> Any:
        if not (isinstance(self.real, Traced) and self.ndim):
            return result
        self[...] = result
        return self

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(self.real.dtype, np.complex64)

    @property
    def shape(self) -> Shape:
        return tuple(self.real.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return self.real.size

    def total(self) -> Any:
        return np.sum(self)

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Iterator[Any]:
        return map(joined, *self.parts, strict=True)

    def __bool__(self) -> bool:
        return bool(np.not_equal(self, 0))

    def __getitem__(self, key: Any) -> Any:
        return joined(*(part[key] for part in self.parts))

    def __setitem__(self, key: Any, value: Any) -> None:
        for part, new in zip(self.parts, parts_of(value), strict=True):
            part[key] = new

    def __getattr__(self, name: str) -> Any:
        if name in ("values", "to_numpy") and not isinstance(self.real, Traced):  # of a labelled array
            found = [getattr(part, name) for part in self.parts]
            return joined(*found) if name == "values" else lambda: joined(*(each() for each in found))
        return RULES["getattr"](self, name)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return repr(self.real_value()) if self.is_known else f"<traced complex{list(self.shape)}>"


def joined(real: Any, imag: Any) -> Any:
    """What the user's code gets for two parts of one shape."""
    if isinstance(real, StandIn) or isinstance(imag, StandIn):
        return Complex(real, imag)
    return np.complex128(real, imag)


def from_data(data: np.ndarray[Any, Any]) -> Complex:
    parts = np.array(data.real), np.array(data.imag)
    for part in parts:
        part.flags.writeable = data.flags.writeable
    return Complex(*map(Traced, parts))


def from_pair(pair: Pair, shape: Shape = ()) -> Any:
    shape = common_shape(shape, pair.real.shape, pair.imag.shape)
    return joined(*(wrap(broadcast(part, shape)) for part in (pair.real, pair.imag)))


def is_complex(value: Any) -> bool:
    """Whether a value is complex, or a list or tuple holds one that is."""
    if isinstance(value, list | tuple):
        return any(map(is_complex, value))
    if isinstance(value, Traced | Node):
        return False
    if isinstance(value, Complex):
        return True
    if isinstance(value, StandIn):
        value = value.example() if value.is_known else None
    dtype = getattr(value, "dtype", None)
    return isinstance(value, complex) or (isinstance(dtype, np.dtype) and dtype.kind == "c")


def parts_of(value: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of any number or array, or of each in nested lists."""
    if isinstance(value, Complex):
        return value.parts
    if isinstance(value, list | tuple):
        split = [parts_of(each) for each in value]
        return [real for real, _ in split], [imag for _, imag in split]
    if is_complex(value):
        data = np.asarray(known(value))
        if not isinstance(value, StandIn):
            return wrap(data.real[()]), wrap(data.imag[()])
        blank = np.absolute(value) * 0  # keeps the labels of a library's array
        return blank + data.real, blank + data.imag
    shape = getattr(value, "shape", ())
    return value, wrap(broadcast(0.0, shape)) if is_known(shape) else 0.0


def pair_of(value: Any) -> Pair:
    return Pair(*(ops.cast(node_of(part), float) for part in parts_of(value)))
