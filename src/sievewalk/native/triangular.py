"""Cholesky's factor and forward substitution: Golub and Van Loan (2013), "Matrix Computations", 4.2 and 3.1.

A large matrix is taken in panels, and what earlier panels contribute is subtracted in tiles that share their
loads. Each entry's sum keeps its order, so results do not depend on the size of a tile.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sievewalk.graph import Node
from sievewalk.native.assembly import CodeBlock, Function, Position, Value
from sievewalk.native.scope import Scope
from sievewalk.native.storage import Buffer, Storage

_PANEL, _SMALLEST_IN_PANELS = 4, 16
# Reads the factor that belongs to one row or column and one term of the sum.
type _Factor = Callable[[CodeBlock, Position, Position], Value]


def span(
    code: Function, block: CodeBlock, start: Position, stop: Position, step: int = 1
) -> Iterator[tuple[CodeBlock, Position]]:
    """The body of a loop over `range(start, stop, step)`, and its position."""
    count = code.weighted_sum(step - 1, [1, -1], [stop, start])
    if step > 1:
        count = count // step if isinstance(count, int) else code.binary("sdiv", count, code.literal(step))
    if count != 0:
        with code.loop(block, count) as (inner, counter):
            yield inner, code.weighted_sum(0, [1, step], [start, counter])


def _ahead(code: Function, start: Position, offset: int, most: int) -> Position:
    moved = code.weighted_sum(offset, [1], [start])
    return min(moved, most) if isinstance(moved, int) else code.intrinsic("smin", moved, code.literal(most))


@dataclass
class _Elimination:
    """Subtracts sums of `left(row, term) * right(column, term)` from the target's entries."""

    code: Function
    target: Buffer
    left: _Factor
    right: _Factor

    def remainders(
        self, block: CodeBlock, rows: Sequence[Position], columns: Sequence[Position], *terms: Position
    ) -> list[Value]:
        """For each row and column, over the range of terms."""
        code, places = self.code, list(itertools.product(rows, columns))
        totals = [code.cell(float) for _ in places]
        for total, place in zip(totals, places, strict=True):
            total.set(block, self.target.get(block, place))
        for inner, term in span(code, block, terms[0], terms[1]):
            lefts = [code.negative(self.left(inner, row, term)) for row in rows]
            rights = [self.right(inner, column, term) for column in columns]
            for total, factors in zip(totals, itertools.product(lefts, rights), strict=True):
                total.set(inner, code.intrinsic("fmuladd", *factors, total.get(inner)))
        return [total.get(block) for total in totals]

    def tile(
        self, block: CodeBlock, corner: Sequence[Position], shape: Sequence[int], *terms: Position
    ) -> None:
        """Subtract a range of terms. Beyond the edge, a tile repeats the last row or column, to no harm."""
        rows, columns = (
            [_ahead(self.code, start, offset, length - 1) for offset in range(min(count, length))]
            for start, count, length in zip(corner, shape, self.target.shape, strict=True)
        )
        found = self.remainders(block, rows, columns, *terms)
        for place, value in zip(itertools.product(rows, columns), found, strict=True):
            self.target.set(block, place, value)


def _panels(
    scope: Scope, size: int, *, backwards: bool = False
) -> Iterator[tuple[CodeBlock, Position, Position]]:
    """Each panel's start and stop."""
    if size < _SMALLEST_IN_PANELS:
        yield scope.block, 0, size
        return
    for block, done in span(scope.code, scope.block, 0, size, _PANEL):
        start = scope.code.weighted_sum((size - 1) // _PANEL * _PANEL, [-1], [done]) if backwards else done
        yield block, start, _ahead(scope.code, start, _PANEL, size)


def cholesky(scope: Scope, node: Node) -> Buffer:
    """The matrix need not be stored, and then only its lower triangle is computed."""
    code, factor, size = scope.code, scope.buffer(node), node.shape[0]
    height = max(2, scope.module.tile_height // 2)

    def read(block: CodeBlock, row: Position, column: Position) -> Value:
        return factor.get(block, (row, column))

    def beyond(position: Position) -> Position:
        return code.weighted_sum(1, [1], [position])

    for outer, row in span(code, scope.block, 0, size):
        for inner, column in span(code, outer, 0, beyond(row)):
            factor.set(inner, (row, column), scope.entry(node.args[0], (row, column)))
    elimination = _Elimination(code, factor, read, read)
    for panel, start, stop in _panels(scope, size):
        for block, row in span(code, panel, start, size, height) if start != 0 else ():
            elimination.tile(block, (row, start), (height, _PANEL), 0, start)
        for outer, column in span(code, panel, start, stop):
            (pivot,) = elimination.remainders(outer, [column], [column], start, column)
            scale = code.binary("fdiv", code.literal(1.0), code.intrinsic("sqrt", pivot))
            factor.set(outer, (column, column), code.binary("fmul", pivot, scale))
            for inner, row in span(code, outer, beyond(column), size):
                (rest,) = elimination.remainders(inner, [row], [column], start, column)
                factor.set(inner, (row, column), code.binary("fmul", rest, scale))
                factor.set(inner, (column, row), code.literal(0.0))
    return factor.settled(scope.block)


def solve_lower(scope: Scope, node: Node) -> Buffer:
    code, solution, (size, columns) = scope.code, scope.buffer(node), node.shape
    lower: Storage = scope.storage(node.args[0])
    width = max(2, scope.module.tile_height // 2)
    elimination = _Elimination(
        code,
        solution,
        lambda block, row, term: lower.read((row, term)),
        lambda block, column, term: solution.get(block, (term, column)),
    )
    for block, index in scope.visit(scope.block, node.shape):
        solution.set(block, index, scope.entry(node.args[1], index))
    for panel, start, stop in _panels(scope, size):
        for block, column in span(code, panel, 0, columns, width) if start != 0 else ():
            elimination.tile(block, (start, column), (_PANEL, width), 0, start)
        for outer, row in span(code, panel, start, stop):
            for inner, column in span(code, outer, 0, columns):
                (rest,) = elimination.remainders(inner, [row], [column], start, row)
                solution.set(inner, (row, column), code.binary("fdiv", rest, lower.read((row, row))))
    return solution.settled(scope.block)


def solve_symmetric(scope: Scope, node: Node) -> Buffer:
    """From the last column to the first, at twice the cost of a factorisation."""
    code, solution, size = scope.code, scope.buffer(node), node.shape[0]
    lower, height = scope.storage(node.args[0]), max(2, scope.module.tile_height // 2)
    elimination = _Elimination(
        code,
        solution,
        lambda block, row, term: solution.get(block, (row, term)),
        lambda block, column, term: lower.read((term, column)),
    )

    def backwards(block: CodeBlock, start: Position, stop: Position) -> Iterator[tuple[CodeBlock, Position]]:
        for inner, step in span(code, block, start, stop):
            yield inner, code.weighted_sum(-1, [1, 1, -1], [start, stop, step])

    def finish(block: CodeBlock, row: Position, column: Position, stop: Position) -> None:
        (rest,) = elimination.remainders(block, [row], [column], code.weighted_sum(1, [1], [column]), stop)
        entry = code.binary(
            "fmul", rest, code.binary("fdiv", code.literal(1.0), lower.read((column, column)))
        )
        solution.set(block, (row, column), entry)
        solution.set(block, (column, row), entry)

    for outer, row in span(code, scope.block, 0, size):
        for inner, column in span(code, outer, 0, code.weighted_sum(1, [1], [row])):
            solution.set(inner, (row, column), scope.entry(node.args[1], (row, column)))
    for panel, start, stop in _panels(scope, size, backwards=True):
        if stop != size:
            for block, row in span(code, panel, stop, size, height):
                elimination.tile(block, (row, start), (height, _PANEL), stop, size)
            for outer, column in backwards(panel, start, stop):
                for inner, row in span(code, outer, stop, size):
                    finish(inner, row, column, stop)
            for block, row in span(code, panel, start, stop):
                elimination.tile(block, (row, start), (1, _PANEL), stop, size)
        for outer, column in backwards(panel, start, stop):
            for inner, row in backwards(outer, column, stop):
                finish(inner, row, column, stop)
    return solution.settled(scope.block)


EMITTERS: dict[str, Callable[[Scope, Node], Buffer]] = {
    each.__name__: each for each in (cholesky, solve_lower, solve_symmetric)
}
