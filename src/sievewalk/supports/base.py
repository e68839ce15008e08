"""What every support has: a shape, labels, and a map from free coordinates."""

import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sievewalk.errors import ModelError
from sievewalk.graph import Node, Shape

ShapeLike = int | Sequence[int]
Labels = Iterable[object] | None
type Names = tuple[str, ...]


class Constrained(NamedTuple):
    """A value, and an array whose sum is the log Jacobian. `inside` is false if rounding reached a bound."""

    value: Node
    log_jacobian: Node
    inside: Node


class Support(ABC):
    """A value is a `batch` of members, such as numbers or simplexes, each with free coordinates of its own.

    `labels` has one label for each entry. If they were given by axis, `axes` has those of each axis, or None.
    """

    dtype: type = float
    extent = (-math.inf, math.inf)  # bounds on all the entries

    def __init__(self, shape: ShapeLike, labels: Labels, member: Shape = ()) -> None:
        self.batch = checked_shape(shape)
        self.shape = self.free_shape = self.batch + member
        self.labels: Names | None = None
        self.axes: tuple[Names | None, ...] | None = None
        if labels is None:
            return
        given = list(labels) if _is_list(labels) else []
        self.axes = _by_axis(given, self.batch, member)
        if self.axes:
            names = (each or map(str, range(size)) for each, size in zip(self.axes, self.shape, strict=True))
            self.labels = tuple(map(", ".join, itertools.product(*names)))
        else:
            self.labels = tuple(map(str, given))
        if not len(set(self.labels)) == len(self.labels) == math.prod(self.shape):
            count, each = (member[0], "row" if member[1:] else "entry") if member else (0, "entry")
            other = f", or a list for each axis of the shape {self.shape}" * (len(self.shape) > 1)
            raise ModelError(
                f"Give a list of {count or math.prod(self.shape)} different labels, one for each {each}{other}, "
                f"not {labels!r}."
            )

    @property
    def width(self) -> int:
        """The free coordinates of each member."""
        return math.prod(self.free_shape[len(self.batch) :])

    @abstractmethod
    def constrain(self, free: Node) -> Constrained: ...

    @abstractmethod
    def unconstrain(self, value: Node) -> Node: ...

    @abstractmethod
    def contains(self, value: Node) -> Node:
        """An array that is all true if the value is in the support."""

    def shortcuts(self, value: Node, free: Node) -> dict[Node, Node]:
        """Functions of the value that follow more directly from the free coordinates."""
        return {}


def checked_shape(shape: ShapeLike) -> Shape:
    try:
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        lengths = (0,)
    if min(lengths, default=1) < 1:
        raise ModelError(f"A shape must be a positive integer or a tuple of them, not {shape!r}.")
    return lengths


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _by_axis(given: list[Any], batch: Shape, member: Shape) -> tuple[Names | None, ...] | None:
    """None unless the labels fit the axes. A plain list names a member's entries, and rows name columns too."""
    shape = batch + member
    readings = [[*[None] * len(batch), given]] if member else []
    if given and all(each is None or _is_list(each) for each in given):
        readings.insert(0, given)
    for reading in readings:
        axes = [None if each is None else tuple(map(str, each)) for each in reading]
        axes += axes[-1:] * (len(member) == 2 and len(axes) == len(shape) - 1)
        if len(axes) == len(shape) and all(
            each is None or len(each) == size for each, size in zip(axes, shape, strict=True)
        ):
            return tuple(axes)
    return None
