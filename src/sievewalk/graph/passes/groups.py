"""Sufficient statistics for each group: sums over rows whose unknowns are looked up by a known index.

sum((y - theta[group]) ** 2) becomes sum(count * (mean - theta) ** 2) plus a constant. With more columns,
each group's are orthogonalised by modified Gram-Schmidt, which is as accurate as the data (Bjorck 1967,
"Solving linear least squares problems by Gram-Schmidt orthogonalization").
"""

import math

import numpy as np

from sievewalk.graph import arrays, ops
from sievewalk.graph.node import Array, Node, Shape, ancestry, broadcast, constant
from sievewalk.graph.passes import cancellation
from sievewalk.graph.passes.linear_forms import (
    MOST_COPIED_ENTRIES,
    Form,
    Reader,
    contraction,
    is_square,
    known_places,
)
from sievewalk.graph.passes.statistics import CANCELLATION, collapse, one_signed
from sievewalk.graph.passes.terms import ONE, Guard, Sum, Term, split
from sievewalk.graph.rewrite import rebuild
from sievewalk.graph.values import is_elementwise

_FEWEST_ROWS = 32
_LEAST_SAVING = 3  # the factor by which the entries must become fewer


def by_groups(total: Node) -> Node:
    """An equal sum, with an entry for each group in place of each row wherever that can be done."""
    whole = split(total)
    with np.errstate(all="ignore"):
        terms = [new for term in whole.terms for new in _grouped(term) or [term]]
    if terms == whole.terms:
        return total
    return arrays.reshape(Sum(terms, [_grouped_guard(each) for each in whole.guards]).value, total.shape)


class _Groups(Reader):
    """Rows are in one group if they read the same unknowns. A feature may have a row for each group.

    A node is `level` if it is the same throughout each group.
    """

    def __init__(self, root: Node, shape: Shape) -> None:
        super().__init__(math.prod(shape))
        self.shape, self.count = shape, 0
        self.level: set[Node] = set()
        self._keys: list[Array] = []
        self._at_groups: dict[Node, Node] = {}
        if self.rows >= _FEWEST_ROWS and self._survey(root) and self._keys:
            self._label()

    def _is_end(self, node: Node) -> bool:
        return node.size < self.rows or not is_elementwise(node)

    def _survey(self, root: Node) -> bool:
        for node in ancestry([root], self._is_end):
            if not self._is_end(node):
                if self.level.issuperset(node.args):
                    self.level.add(node)
                elif super().is_leaf(node):  # a function of the data that is not linear
                    return False
            elif node.size == 1 or not node.is_constant or node.dtype is bool:
                found = contraction(node) if node.size == self.rows else None
                if not self._add_end(found[1][..., 0] if found else node):
                    return False
        return True

    def _add_end(self, node: Node) -> bool:
        if node.is_constant and node.size > 1:  # the condition of a `where`
            self._keys.append(node.value.astype(int))
        elif 1 < node.size < self.rows:
            self._keys.append(np.arange(node.size).reshape(node.shape))
        elif node.size > 1:
            places = known_places(node)
            if places is None:
                return False
            self._keys.append(np.ravel_multi_index(places, node.args[0].shape))
        self.level.add(node)
        return True

    def _label(self) -> None:
        self.labels: Array = np.zeros(self.rows, int)
        for key in self._keys:
            joined = self.labels * (key.max() + 1) + np.broadcast_to(key, self.shape).ravel()
            _, self._firsts, self.labels = np.unique(joined, return_index=True, return_inverse=True)
        self.count = len(self._firsts) if len(self._firsts) * _LEAST_SAVING <= self.rows else 0

    def at_groups(self, root: Node) -> Node:
        """A level node's entry for each group, or its only entry."""
        places, found = np.unravel_index(self._firsts, self.shape), self._at_groups
        for node in ancestry([root], lambda each: each in found or self._is_end(each)):
            if node in found:
                continue
            if node.size == 1:
                found[node] = arrays.reshape(node, ())
            elif self._is_end(node):
                found[node] = arrays.gather(broadcast(node, self.shape), places)
            else:
                found[node] = rebuild(node, [found[arg] for arg in node.args])
        return found[root]

    def sums(self, column: Array) -> Array:
        return np.bincount(self.labels, column)

    def is_leaf(self, node: Node) -> bool:
        return node in self.level or self._is_end(node)

    def scale(self, node: Node) -> Node | None:
        return self.at_groups(node)[..., None] if node in self.level else None

    def leaf(self, node: Node) -> Form | None:
        if node in self.level:
            return Form.of(np.ones(1), self.at_groups(node)[..., None])
        data, unknown = contraction(node) or (np.ones(1), node)
        if unknown.size == data.shape[-1]:
            return Form.of(data, arrays.ravel(unknown))
        # The groups were read from the unknown's first column, and must suit the others too.
        for place in (known_places(unknown) or ()) if unknown.size >= data.size else ():
            rows = np.broadcast_to(place, data.shape).reshape(self.rows, -1)
            if (rows != rows[self._firsts][self.labels]).any():
                return None
        places = np.unravel_index(self._firsts, self.shape)
        return Form.of(data, broadcast(unknown, (*self.shape, data.shape[-1]))[places])


def _grouped_guard(guard: Guard) -> Guard:
    groups = _Groups(guard.violated, guard.violated.shape)
    if groups.count and guard.violated in groups.level:
        return guard._replace(violated=groups.at_groups(guard.violated))
    return guard


def _grouped(term: Term) -> list[Term] | None:
    summand, shape = term.summand, term.entries.shape
    groups = _Groups(summand, shape)
    if not groups.count:
        return None
    outer = ONE
    while summand not in groups.level and summand.op in ("multiply", "divide"):  # as by a group's variance
        first, second = summand.args
        if second in groups.level:
            summand, outer = first, ops.apply(summand.op, outer, groups.at_groups(second))
        elif first in groups.level and summand.op == "multiply":
            summand, outer = second, outer * groups.at_groups(first)
        else:
            break
    if summand not in groups.level and cancellation.cancels(summand):
        return None
    squared = is_square(summand) and summand not in groups.level
    term = one_signed(term)
    form = groups.read(summand.args[0] if squared else summand)
    weight = np.broadcast_to(term.weight.value, shape).ravel()
    if form is None or groups.rows * (form.width + 1) > MOST_COPIED_ENTRIES or (squared and weight.min() < 0):
        return None
    columns = list(np.concatenate(list(form.blocks(shape))).T.copy())
    features = [each.features[..., at] for each in form.columns for at in range(each.features.shape[-1])]
    columns, features = _one_intercept(columns, features)
    scale = form.scale[..., 0]
    if squared:
        parts = _squares(groups, weight, columns, features, outer * ops.square(scale))
    else:
        parts = [
            Term(ONE, constant(groups.sums(weight * column)), outer * scale * feature)
            for column, feature in zip(columns, [*features, ONE], strict=True)
            if feature is not ONE or column.any()
        ]
    if not parts or not all(np.isfinite(each.weight.value).all() for each in parts):
        return None
    return [each._replace(factor=term.factor * each.factor) for each in parts]


def _one_intercept(columns: list[Array], features: list[Node]) -> tuple[list[Array], list[Node]]:
    """Crossed effects, as in a[row] + b[column], become one feature of each cell."""
    flat = [at for at, feature in enumerate(features) if feature.shape and np.ptp(columns[at]) == 0]
    if len(flat) < 2:
        return columns, features
    intercept = sum((columns[at][0] * features[at] for at in flat), constant(0.0))
    return (
        [np.ones_like(columns[0]), *(each for at, each in enumerate(columns) if at not in flat)],
        [intercept, *(each for at, each in enumerate(features) if at not in flat)],
    )


def _squares(
    groups: _Groups, weight: Array, columns: list[Array], features: list[Node], scale: Node
) -> list[Term] | None:
    """The terms of sum(weight * scale * (columns @ (features, 1)) ** 2)."""
    order = sorted(range(len(features)), key=lambda at: not features[at].shape)
    columns, features = [columns[at] for at in [*order, -1]], [features[at] for at in order]
    own = len(features) if scale.shape else sum(each.ndim for each in features)
    if own * groups.count * _LEAST_SAVING > groups.rows:
        return None
    terms = []
    for at, pivot in enumerate(columns[:own]):
        weighted = weight * pivot
        norms, residual = groups.sums(weighted * pivot), features[at]
        if (weighted[norms[groups.labels] < np.finfo(float).tiny] != 0).any():
            return None  # the squares underflow
        for column, feature in zip(columns[at + 1 :], [*features[at + 1 :], ONE], strict=True):
            slopes = []
            for _ in range(2):  # the second pass finds what rounding left of a large mean
                slopes.append(groups.sums(weighted * column) / np.where(norms > 0, norms, 1))
                column -= pivot * slopes[-1][groups.labels]
            if not np.isfinite(slopes).all():
                return None
            cancels = feature is ONE and column.std() < CANCELLATION * abs(slopes[0]).max()
            for slope in slopes if cancels else [slopes[0] + slopes[1]]:
                residual = residual + slope * feature
        terms.append(Term(ONE, constant(norms), scale * ops.square(residual)))
    if own == len(features):
        return [*terms, Term(ONE, constant(groups.sums(weight * columns[-1] ** 2)), scale)]
    residuals = np.column_stack(columns[own:-1]) @ arrays.stack(features[own:]) + columns[-1]
    within = Term(scale, constant(weight), ops.square(residuals))
    return [*terms, collapse(within) or within]
