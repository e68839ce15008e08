"""Sufficient statistics: sums over data of linear or squared-linear functions of a few parameters.

A sum of squares |A f + b|^2 equals |R (f, 1)|^2 for the triangular factor R of [A b]. That is as
accurate as the data, which the normal equations are not (Golub 1965, "Numerical methods for solving
linear least squares problems").
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sievewalk.graph import arrays, ops
from sievewalk.graph.node import Array, Node, Shape, ancestry
from sievewalk.graph.terms import ONE, Term

_FEWEST_ROWS = 8
_MOST_COLUMNS = 2000
_ENTRIES_AT_ONCE = 2**17  # of the design matrix, which is never held whole


class _Columns(NamedTuple):
    """weight[..., None] * design @ features, where the features are a short vector."""

    weight: Array
    design: Array
    features: Node


@dataclass
class _Form:
    """scale * (offset + the sum of the columns)."""

    scale: Node
    offset: Array
    columns: list[_Columns]

    def times(self, data: Array) -> "_Form":
        columns = [each._replace(weight=each.weight * data) for each in self.columns]
        return _Form(self.scale, self.offset * data if self.offset.any() else self.offset, columns)

    def unscaled(self) -> "_Form":
        if self.scale is ONE:
            return self
        columns = [each._replace(features=each.features * self.scale) for each in self.columns]
        if self.offset.any():
            columns.append(_Columns(self.offset, np.ones(1), arrays.ravel(self.scale)))
        return _Form(ONE, np.zeros(()), columns)

    def plus(self, other: "_Form") -> "_Form":
        left, right = (self, other) if self.scale is other.scale else (self.unscaled(), other.unscaled())
        return _Form(left.scale, left.offset + right.offset, left.columns + right.columns)

    @property
    def width(self) -> int:
        return sum(each.features.size for each in self.columns)

    def blocks(self, shape: Shape) -> Iterator[Array]:
        """The rows of [A b], some at a time."""
        step = max(_ENTRIES_AT_ONCE, 4 * self.width**2) // (math.prod(shape[1:]) * (self.width + 1)) + 1
        for start in range(0, shape[0], step):
            rows = slice(start, start + step)
            parts = [
                np.broadcast_to(weight, shape)[rows, ..., None]
                * np.broadcast_to(design, (*shape, features.size))[rows]
                for weight, design, features in self.columns
            ]
            block = np.concatenate([*parts, np.broadcast_to(self.offset, shape)[rows, ..., None]], axis=-1)
            yield block.reshape(-1, self.width + 1)


def collapse(term: Term) -> Term | None:
    """An equal term whose cost does not grow with the data, if there is one."""
    shape, summand, weight = term.entries.shape, term.summand, term.weight.value
    rows = math.prod(shape)
    squared = summand.op == "multiply" and summand.args[0] is summand.args[1] and bool((weight >= 0).all())
    if rows < _FEWEST_ROWS or summand.is_constant:
        return None
    form = _linear_form(summand.args[0] if squared else summand, rows)
    if form is None or form.width > min(rows // 2, _MOST_COLUMNS):
        return None
    form = form.times(np.sqrt(weight) if squared else weight)
    features = arrays.flatten([each.features for each in form.columns])
    if not squared:
        sums = np.sum([block.sum(axis=0) for block in form.blocks(shape)], axis=0)
        finite = np.isfinite(sums).all()
        return Term(term.factor * form.scale, ONE, sums[:-1] @ features + sums[-1]) if finite else None
    centre = np.zeros(form.width)
    factor = _triangular_factor(form, shape, centre)
    if not np.isfinite(factor).all():
        return None
    if abs(factor[-1, -1]) < 1e-3 * np.linalg.norm(
        factor[:, -1]
    ):  # the fit cancels digits: factor its residuals
        lengths = np.linalg.norm(factor[:, :-1], axis=0).clip(1e-300)
        centre = -np.linalg.lstsq(factor[:, :-1] / lengths, factor[:, -1], rcond=1e-6)[0] / lengths
        factor = _triangular_factor(form, shape, centre)
    return Term(
        term.factor, ONE, ops.square(form.scale * (factor[:, :-1] @ (features - centre) + factor[:, -1]))
    )


def _triangular_factor(form: _Form, shape: Shape, centre: Array) -> Array:
    factor: Array = np.zeros((0, form.width + 1))
    for block in form.blocks(shape):
        block[:, -1] += block[:, :-1] @ centre
        factor = np.linalg.qr(np.vstack([factor, block]), mode="r")
    return factor


def _linear_form(root: Node, rows: int) -> _Form | None:
    def is_leaf(node: Node) -> bool:
        return node.size < rows or node.op not in (
            "add",
            "subtract",
            "negative",
            "multiply",
            "divide",
            "broadcast",
        )

    ordered = ancestry([root], is_leaf)
    last_use = {arg: node for node in ordered if not is_leaf(node) for arg in node.args}
    forms: dict[Node, _Form] = {}
    with np.errstate(all="ignore"):
        for node in ordered:
            form = _leaf(node, rows) if is_leaf(node) else _combined(node, [forms[arg] for arg in node.args])
            if form is None or form.width > _MOST_COLUMNS:
                return None
            forms[node] = form
            for arg in node.args:
                if last_use.get(arg) is node:
                    forms.pop(arg, None)
    return forms[root]


def _leaf(node: Node, rows: int) -> _Form | None:
    if node.is_constant:
        return _Form(ONE, node.value, [])
    design, features = None, node
    if node.size < min(rows, _MOST_COLUMNS):
        design = np.eye(node.size).reshape(*node.shape, -1)
    elif node.op == "gather" and all(each.is_constant for each in node.args[1:]):
        features = node.args[0]
        if features.size**2 <= rows and features.size * node.size <= 2**24:
            flat = np.ravel_multi_index([each.value for each in node.args[1:]], features.shape, mode="clip")
            design = flat[..., None] == np.arange(features.size)
    elif node.op == "reduce" and node.detail == ("add", (node.ndim,)) and node.args[0].op == "multiply":
        for data, vector in (node.args[0].args, node.args[0].args[::-1]):
            if data.is_constant and data.shape == node.args[0].shape and vector.size == data.shape[-1]:
                design, features = (data.value, vector) if vector.shape[-1] == vector.size else (None, node)
    if design is None or features.dtype is not float:
        return None
    return _Form(ONE, np.zeros(()), [_Columns(np.ones(()), design, arrays.ravel(features))])


def _combined(node: Node, forms: list[_Form]) -> _Form | None:
    minus = np.array(-1.0)
    if node.op in ("broadcast", "negative"):
        return forms[0].times(minus) if node.op == "negative" else forms[0]
    if node.op in ("add", "subtract"):
        return forms[0].plus(forms[1].times(minus) if node.op == "subtract" else forms[1])
    options = [(forms[0], node.args[1])] + ([(forms[1], node.args[0])] if node.op == "multiply" else [])
    for form, other in sorted(options, key=lambda option: not option[1].is_constant):
        multiplier = other if node.op == "multiply" else 1 / other
        if other.is_constant:
            return form.times(multiplier.value)
        if other.size == 1:
            return _Form(form.scale * arrays.reshape(multiplier, ()), form.offset, form.columns)
    return None
