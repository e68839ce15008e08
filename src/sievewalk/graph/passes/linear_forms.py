"""Reads an array over the data as known columns times a few unknown features, where it is one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sievewalk.graph import arrays
from sievewalk.graph.node import Array, Node, Shape, ancestry, constant

MOST_COLUMNS = 2000
MOST_COPIED_ENTRIES = 2**24
UNIT = constant([1.0])
_ENTRIES_AT_ONCE = 2**17  # of the design matrix
_LINEAR = frozenset({"add", "subtract", "negative", "multiply", "divide", "broadcast"})


class Columns(NamedTuple):
    """weight[..., None] * design, with a column for each feature along the last axis."""

    weight: Array
    design: Array
    features: Node


@dataclass
class Form:
    """scale * (offset + the sum of columns times features). The scale's last axis has length one."""

    scale: Node
    offset: Array
    columns: list[Columns]

    @staticmethod
    def of(design: Array, features: Node) -> Form:
        return Form(UNIT, np.zeros(()), [Columns(np.ones(()), design, features)])

    def times(self, data: Array) -> Form:
        columns = [each._replace(weight=each.weight * data) for each in self.columns]
        return Form(self.scale, self.offset * data if self.offset.any() else self.offset, columns)

    def unscaled(self) -> Form:
        if self.scale is UNIT:
            return self
        columns = [each._replace(features=each.features * self.scale) for each in self.columns]
        if self.offset.any():
            columns.append(Columns(self.offset, np.ones(1), self.scale))
        return Form(UNIT, np.zeros(()), columns)

    def plus(self, other: Form) -> Form:
        left, right = (self, other) if self.scale is other.scale else (self.unscaled(), other.unscaled())
        return Form(left.scale, left.offset + right.offset, left.columns + right.columns)

    def taken(self, shape: Shape, places: tuple[Array, ...]) -> Form:
        """Some entries of a form of this shape."""

        def take(data: Array, *last: int) -> Array:
            return np.asarray(np.broadcast_to(data, (*shape, *last))[places])

        columns = [
            Columns(take(weight), take(design, features.shape[-1]), features)
            for weight, design, features in self.columns
        ]
        return Form(self.scale, take(self.offset), columns)

    @property
    def width(self) -> int:
        return sum(each.features.shape[-1] for each in self.columns)

    def blocks(self, shape: Shape) -> Iterator[Array]:
        """The columns and then the offset, some rows at a time."""
        step = max(_ENTRIES_AT_ONCE, 4 * self.width**2) // (math.prod(shape[1:]) * (self.width + 1)) + 1
        for start in range(0, shape[0], step):
            rows = slice(start, start + step)
            parts = [
                np.broadcast_to(weight, shape)[rows, ..., None]
                * np.broadcast_to(design, (*shape, features.shape[-1]))[rows]
                for weight, design, features in self.columns
            ]
            block = np.concatenate([*parts, np.broadcast_to(self.offset, shape)[rows, ..., None]], axis=-1)
            yield block.reshape(-1, self.width + 1)


def is_square(node: Node) -> bool:
    return node.op == "multiply" and node.args[0] is node.args[1]


def known_places(node: Node) -> tuple[Array, ...] | None:
    """The entries of its source that the node reads, if it is a gather whose indices are data."""
    if node.op != "gather" or not all(each.is_constant for each in node.args[1:]):
        return None
    pairs = zip(node.args[1:], node.args[0].shape, strict=True)
    return tuple(index.value.clip(0, length - 1) for index, length in pairs)


def contraction(node: Node) -> tuple[Array, Node] | None:
    """The data and the unknown, if the node is the sum of their product along what is made their last axis."""
    if node.op != "reduce" or node.detail[0] != "add" or len(node.detail[1]) > 1:
        return None
    product, axis = node.args[0], node.detail[1][0]
    for data, unknown in (product.args, product.args[::-1]) if product.op == "multiply" else ():
        padded = (1,) * (product.ndim - unknown.ndim) + unknown.shape
        if data.is_constant and padded[axis] > 1:
            moved = arrays.rearrange(
                arrays.reshape(unknown, padded), lambda each: np.moveaxis(each, axis, -1)
            )
            return np.moveaxis(np.broadcast_to(data.value, product.shape), axis, -1), moved
    return None


class Reader:
    """Finds forms whose features are the same for all `rows`."""

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def read(self, root: Node) -> Form | None:
        ordered = ancestry([root], self.is_leaf)
        last_use = {arg: node for node in ordered if not self.is_leaf(node) for arg in node.args}
        forms: dict[Node, Form] = {}
        for node in ordered:
            if node.is_constant:
                form: Form | None = Form(UNIT, np.asarray(node.value, float), [])
            elif self.is_leaf(node):
                form = self.leaf(node) if node.dtype is float else None
            else:
                form = self._combined(node, [forms[arg] for arg in node.args])
            if form is None or form.width > MOST_COLUMNS:
                return None
            forms[node] = form
            for arg in node.args:
                if last_use.get(arg) is node:
                    forms.pop(arg, None)
        return forms[root]

    def is_leaf(self, node: Node) -> bool:
        selects_rows = node.op == "gather" and node.args[0].size >= self.rows
        return node.size < self.rows or not (node.op in _LINEAR or selects_rows)

    def leaf(self, node: Node) -> Form | None:
        if node.size < self.rows:
            return self._selection(np.arange(node.size).reshape(node.shape), np.ones(1), node)
        if places := known_places(node):
            return self._selection(np.ravel_multi_index(places, node.args[0].shape), np.ones(1), node.args[0])
        if found := contraction(node):
            data, unknown = found
            choices = np.arange(unknown.size // data.shape[-1]).reshape(unknown.shape[:-1])
            return self._selection(choices, data, unknown)
        return None

    def _selection(self, choices: Array, data: Array, unknown: Node) -> Form | None:
        """Each row of the data multiplies one run of the unknown's entries."""
        runs = unknown.size // data.shape[-1]
        if runs == 1:
            return Form.of(data, arrays.ravel(unknown))
        # A dense factor of many sparse columns would cost more than the rows that it replaces.
        rows = math.prod(np.broadcast_shapes(choices.shape, data.shape[:-1]))
        if runs * unknown.size > self.rows or rows * unknown.size > MOST_COPIED_ENTRIES:
            return None
        chosen = (choices[..., None] == np.arange(runs))[..., None]
        design = chosen if data.ndim == 1 else chosen * data[..., None, :]
        return Form.of(design.reshape(*design.shape[:-2], -1), arrays.ravel(unknown))

    def scale(self, node: Node) -> Node | None:
        """The node as a form's scale, if it can be one."""
        return arrays.ravel(node) if node.size == 1 else None

    def _combined(self, node: Node, forms: list[Form]) -> Form | None:
        first, minus = forms[0], np.array(-1.0)
        if node.op == "gather":
            places = known_places(node)
            fits = node.size * first.width <= MOST_COPIED_ENTRIES
            return first.taken(node.args[0].shape, places) if places and fits else None
        if node.op in ("broadcast", "negative"):
            return first.times(minus) if node.op == "negative" else first
        if node.op in ("add", "subtract"):
            return first.plus(forms[1].times(minus) if node.op == "subtract" else forms[1])
        options = [(first, node.args[1])] + ([(forms[1], node.args[0])] if node.op == "multiply" else [])
        for form, other in sorted(options, key=lambda option: (not option[1].is_constant, option[1].size)):
            if other.is_constant:
                return form.times(other.value if node.op == "multiply" else 1 / other.value)
            if (scale := self.scale(other)) is not None:
                joined = form.scale * scale if node.op == "multiply" else form.scale / scale
                return Form(joined, form.offset, form.columns)
        return None
