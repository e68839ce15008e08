"""Emitters for the ops of `graph/sparse.py`. All lanes share the pattern, so each index is read once for them all."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from sievewalk.graph import Node, ops
from sievewalk.graph.sparse import PANEL
from sievewalk.graph.values import LEAST_PIVOT
from sievewalk.native.assembly import CodeBlock, Position, Value
from sievewalk.native.scope import Scope
from sievewalk.native.storage import Buffer
from sievewalk.native.triangular import span


def _positive(pivot: Node, diagonal: Node) -> Node:
    size = ops.maximum(abs(pivot), LEAST_PIVOT * abs(diagonal))
    return ops.where(size > 0, size, 1.0)


def _range(scope: Scope, starts: Node, at: Position) -> tuple[Value, Value]:
    table = scope.storage(starts)
    return table.read([at]), table.read([scope.code.weighted_sum(1, [1], [at])])


class _Factorisation:
    """Left-looking: each panel is spread over dense columns, and the earlier ones are subtracted from it."""

    def __init__(self, scope: Scope, node: Node, factor: Buffer) -> None:
        self.scope, self.code, self.factor, self.matrix = scope, scope.code, factor, node.args[-1]
        self.starts, self.rows, self.panels, self.updates = map(scope.storage, node.args[:-1])
        # An array for each column of a panel keeps a narrow one's rows close together.
        self.dense = [scope.module.scratch((node.args[0].size,), float, scope.block) for _ in range(PANEL)]

    def _plus(self, position: Position, offset: int) -> Position:
        return self.code.weighted_sum(offset, [1], [position])

    def _bounds(self, first: Position, width: int) -> list[Value]:
        return [self.starts.read([self._plus(first, at)]) for at in range(width + 1)]

    def _subtract(self, block: CodeBlock, column: int, row: Value, pairs: Iterable[Sequence[Value]]) -> None:
        total = self.dense[column].get(block, [row])
        for weight, entry in pairs:
            total = self.code.intrinsic("fmuladd", self.code.negative(weight), entry, total)
        self.dense[column].set(block, [row], total)

    def panel(self, outer: CodeBlock, number: Position, first: Position, width: int) -> None:
        code, factor, bounds = self.code, self.factor, self._bounds(first, width)
        for column in range(width):
            for block, at in span(code, outer, bounds[column], bounds[column + 1]):
                self.dense[column].set(block, [self.rows.read([at])], self.scope.entry(self.matrix, [at]))
        diagonal = [self.dense[column].get(outer, [self._plus(first, column)]) for column in range(width)]
        for at, source_width in enumerate((1, PANEL), 2):
            start, stop = (self.panels.read([number, at + end]) for end in (0, 1))
            for block, update in span(code, outer, start, stop):
                self._update(block, update, source_width, width)
        for column in range(width):
            own = [self.dense[column].get(outer, [self._plus(first, row)]) for row in range(column, width)]
            (pivot,) = self.scope.inline(_positive, [own[0], diagonal[column]])
            factor.set(outer, [bounds[column]], pivot)
            scale = code.binary("fdiv", code.literal(1.0), pivot)
            for block, place in span(code, outer, self._plus(bounds[column], 1), bounds[column + 1]):
                row = self.rows.read([place])
                factor.set(
                    block, [place], entry := code.binary("fmul", self.dense[column].get(block, [row]), scale)
                )
                for later, weight in enumerate(own[1:], column + 1):
                    self._subtract(block, later, row, [(weight, entry)])

    def _update(self, outer: CodeBlock, update: Position, source_width: int, width: int) -> None:
        code, factor = self.code, self.factor
        source, length, *distances = (self.updates.read([update, at]) for at in range(2 + width))
        bounds = self._bounds(source, source_width)

        def weight(head: Value, end: Value, distance: Value) -> Value:
            place = code.weighted_sum(0, [1, -1], [end, distance])
            found = code.binary("fmul", factor.get(outer, [place]), factor.get(outer, [head]))
            present = code.binary("icmp sgt", distance, code.literal(0))
            return code.select(present, found, code.literal(0.0)) if width > 1 else found

        weights = [[weight(*pair, each) for pair in itertools.pairwise(bounds)] for each in distances]
        for block, turn in span(code, outer, 0, length):
            places = [code.weighted_sum(0, [1, -1, 1], [end, length, turn]) for end in bounds[1:]]
            entries = [factor.get(block, [place]) for place in places]
            for column, own in enumerate(weights):
                self._subtract(block, column, self.rows.read(places[:1]), zip(own, entries, strict=True))


def factorise(scope: Scope, node: Node) -> Buffer:
    factor, kinds = scope.buffer(node), np.unique(node.args[2].value[:, 1]).tolist()
    with scope.module.temporary_scratch():
        work = _Factorisation(scope, node, factor)
        for outer, number in span(scope.code, scope.block, 0, node.args[2].shape[0]):
            first, wide = (work.panels.read([number, at]) for at in (0, 1))
            for kind in kinds:  # a loop of one turn or none is a branch
                for block, _ in span(scope.code, outer, *((0, wide) if kind else (wide, 1))):
                    work.panel(block, number, first, PANEL if kind else 1)
    return factor.settled(scope.block)


def solve(scope: Scope, node: Node) -> Buffer:
    code, solution, (starts, rows, factor, right) = scope.code, scope.buffer(node), node.args
    transposed, entries = node.detail, scope.storage(factor)
    scope.fill(solution, lambda index: scope.entry(right, index))
    for outer, turn in span(code, scope.block, 0, node.size):
        column = code.weighted_sum(node.size - 1, [-1], [turn]) if transposed else turn
        (first, stop), total = _range(scope, starts, column), code.cell(float)
        total.set(outer, own := solution.get(outer, [column]))
        for block, at in span(code, outer, code.weighted_sum(1, [1], [first]), stop):
            row, entry = scope.storage(rows).read([at]), entries.read([at])
            if transposed:
                product = code.negative(entry), solution.get(block, [row])
                total.set(block, code.intrinsic("fmuladd", *product, total.get(block)))
            else:
                solution.set(
                    block,
                    [row],
                    code.intrinsic("fmuladd", code.negative(own), entry, solution.get(block, [row])),
                )
        if transposed:
            solution.set(outer, [column], total.get(outer))
    return solution.settled(scope.block)


EMITTERS: dict[str, Callable[[Scope, Node], Buffer]] = {"sparse_ldl": factorise, "sparse_solve": solve}
