"""A kernel seen as a function of scalar coordinates, each between two bounds."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, arrays, ops, variable
from sievewalk.graph.rewrite import substitute
from sievewalk.kernel import Kernel
from sievewalk.supports import Box, Ordered, Simplex, Support


def coordinate_bounds(support: Support) -> tuple[Array, Array] | None:
    """The bounds of a box around the support's free entries, if it has such entries."""
    if isinstance(support, Box):
        return support.low.ravel(), support.high.ravel()
    if support.batch:
        return None
    count = math.prod(support.free_shape)
    if isinstance(support, Simplex):
        return np.zeros(count), np.ones(count)
    if isinstance(support, Ordered):
        return np.full(count, support.low), np.full(count, np.inf)
    return None


def describe(names: Sequence[str], point: Array) -> str:
    shown = [f"{name} = {value:.10g}" for name, value in zip(names[:8], np.ravel(point), strict=False)]
    return ", ".join(shown + ["..."] * (len(names) > len(shown)))


def entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}[{','.join(map(str, at))}]" if at else name for at in np.ndindex(shape)]


class FlatKernel:
    """Points are rows of floats, with a column for each of `inputs`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.names: list[str] = []
        self.inputs: list[Node] = []
        self._columns: dict[str, slice] = {}
        self._values: dict[Node, Node] = {}
        self._conditions: list[Node] = []
        limits = []
        for name, support in kernel.supports.items():
            bounds = coordinate_bounds(support)
            if bounds is None:
                raise ModelError(f"No envelope can be built on {name}'s support ({support}). Use sw.sample.")
            entries = [variable((), support.dtype) for _ in bounds[0]]
            self._columns[name] = slice(len(self.inputs), len(self.inputs) + len(entries))
            self.names += entry_names(name, support.shape)[: len(entries)]
            self.inputs += entries
            limits.append(bounds)
            if isinstance(support, Simplex):
                entries = [*entries, 1 - sum(entries[1:], entries[0])]
                self._conditions.append(entries[-1] > 0)
            elif isinstance(support, Ordered):
                self._conditions += [first < second for first, second in itertools.pairwise(entries)]
            self._values[kernel.variables[name]] = arrays.reshape(arrays.flatten(entries), support.shape)
        self.low, self.high = (np.concatenate(each) for each in zip(*limits, strict=True))
        self.whole = np.array([each.dtype is int for each in self.inputs])
        self.dtype = int if self.whole.all() else float

    @property
    def dimension(self) -> int:
        return len(self.inputs)

    def flattened(self, node: Node) -> Node:
        """A function of the kernel's variables, as one of `inputs`."""
        return substitute([node], self._values)[0]

    def restricted(self, log_density: Node) -> Node:
        """Flattened, and -inf in the part of the box that is outside the support."""
        node = self.flattened(log_density)
        for condition in self._conditions:
            node = ops.where(condition, node, -np.inf)
        return node

    def values(self, points: Array) -> dict[str, Array]:
        """Each parameter's values at the points, in its own shape and type."""
        found: dict[str, Array] = {}
        for name, support in self.kernel.supports.items():
            entries = points[:, self._columns[name]]
            if isinstance(support, Simplex):
                entries = np.column_stack([entries, 1 - entries.cumsum(1)[:, -1]])
            found[name] = np.ascontiguousarray(entries, support.dtype).reshape(len(points), *support.shape)
        return found

    def contains(self, points: Array) -> Array:
        strictly = (points > self.low) & (points < self.high)
        inside: Array = (strictly | (self.whole & (points >= self.low) & (points <= self.high))).all(1)
        for name, support in self.kernel.supports.items():
            if isinstance(support, Simplex):
                inside &= points[:, self._columns[name]].cumsum(1)[:, -1] < 1
            elif isinstance(support, Ordered):
                inside &= (np.diff(points[:, self._columns[name]]) > 0).all(1)
        return inside

    def evaluate(self, points: Array) -> Array:
        """The compiled kernel, with -inf for NaN and outside the support."""
        inside, found = self.contains(points), np.full(len(points), -np.inf)
        if inside.any():
            found[inside] = np.fmax(self.kernel.evaluate(self.values(points[inside])), -np.inf)
        return found

    def verify(self, points: Array) -> None:
        """Raise unless the compiled kernel agrees with the user's function there, and is not +inf."""
        inside = points[self.contains(points)]
        if len(inside):
            self.kernel.verify(self.values(inside))

    def describe(self, point: Array) -> str:
        return describe(self.names, point)
