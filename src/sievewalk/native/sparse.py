"""Emitters for the ops of `graph/sparse.py`. All lanes share the pattern, so each index is read once for them all."""

from collections.abc import Callable

from sievewalk.graph import Node, ops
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


def _subtract(scope: Scope, block: CodeBlock, target: Buffer, at: Position, *factors: Value) -> None:
    negative = scope.code.negative(factors[0])
    target.set(block, [at], scope.code.intrinsic("fmuladd", negative, factors[1], target.get(block, [at])))


def factorise(scope: Scope, node: Node) -> Buffer:
    """Left-looking: each column is spread over a dense vector, and the earlier ones are subtracted from it."""
    code, factor, (starts, rows, columns, row_starts, by_rows, matrix) = (
        scope.code,
        scope.buffer(node),
        node.args,
    )
    row_of, size = scope.storage(rows), starts.size - 1
    with scope.module.temporary_scratch():
        dense = scope.module.scratch((size,), float, scope.block)
        for outer, column in span(code, scope.block, 0, size):
            first, stop = _range(scope, starts, column)
            for block, at in span(code, outer, first, stop):
                dense.set(block, [row_of.read([at])], scope.entry(matrix, [at]))
            diagonal = dense.get(outer, [column])
            for middle, number in span(code, outer, *_range(scope, row_starts, column)):
                place = scope.storage(by_rows).read([number])
                head, end = _range(scope, starts, scope.storage(columns).read([place]))
                weight = code.binary("fmul", factor.get(middle, [place]), factor.get(middle, [head]))
                for block, at in span(code, middle, place, end):
                    _subtract(scope, block, dense, row_of.read([at]), weight, factor.get(block, [at]))
            (pivot,) = scope.inline(_positive, [dense.get(outer, [column]), diagonal])
            factor.set(outer, [first], pivot)
            scale = code.binary("fdiv", code.literal(1.0), pivot)
            for block, at in span(code, outer, code.weighted_sum(1, [1], [first]), stop):
                factor.set(block, [at], code.binary("fmul", dense.get(block, [row_of.read([at])]), scale))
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
                _subtract(scope, block, solution, row, own, entry)
        if transposed:
            solution.set(outer, [column], total.get(outer))
    return solution.settled(scope.block)


EMITTERS: dict[str, Callable[[Scope, Node], Buffer]] = {"sparse_ldl": factorise, "sparse_solve": solve}
