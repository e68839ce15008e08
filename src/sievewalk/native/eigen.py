"""Eigenvalues and vectors of a symmetric matrix, by Householder reduction and the implicit QL algorithm.

Martin, Reinsch and Wilkinson (1968), "Householder's tridiagonalization of a symmetric matrix"; Dubrulle, Martin and
Wilkinson (1968), "The implicit QL algorithm". Each lane works on its own unreduced block. Outside that its rotations
are the identity, so its results do not depend on the other lanes.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sievewalk.graph import Node, Operand, ops
from sievewalk.native.assembly import Cell, CodeBlock, Position, Value
from sievewalk.native.scope import Scope
from sievewalk.native.storage import Buffer
from sievewalk.native.triangular import span

_ROUNDOFF = 2.0**-53
_NEGLIGIBLE = 1e-140  # of an entry, when the largest is 1. Its square does not underflow.
_MOST_SWEEPS = 30  # for each eigenvalue; two are usual


def _reflection(last: Node, others: Node) -> list[Node]:
    """From a row's last entry and the others' sum of squares: what is left, the mirror's last entry, and its weight."""
    needed, length = others > _NEGLIGIBLE**2, ops.sqrt(last * last + others)
    left = ops.where(last < 0, length, -length)
    return [ops.where(needed, left, last), last - left, ops.where(needed, 1 / (left * (left - last)), 0.0)]


def _shifted(top: Node, second: Node, link: Node, bottom: Node) -> Node:
    """A block's last diagonal entry, less Wilkinson's shift."""
    ratio = (second - top) / (2 * link)
    root = ops.sqrt(ratio * ratio + 1)
    return bottom - top + link / (ratio + ops.where(ratio < 0, -root, root))


def _rotation(inside: Node, *numbers: Node) -> list[Node]:
    """One step of the chase: its cosine and sine, the new link and diagonal entry below, and the chase's state."""
    link, upper, lower, link_below, cosine, sine, owed, lead = numbers
    bulge, kept = sine * link, cosine * link
    length = ops.sqrt(bulge * bulge + lead * lead)
    turns = length > 0
    c, s = ops.where(turns, lead / length, 1.0), ops.where(turns, bulge / length, 0.0)
    mixed = (upper - (lower - owed)) * s + 2 * c * kept
    new = [c, s, length, lower - owed + s * mixed, c, s, s * mixed, c * mixed - kept]
    old: list[Operand] = [1.0, 0.0, link_below, lower, cosine, sine, owed, lead]
    return [ops.where(inside, *pair) for pair in zip(new, old, strict=True)]


class _Eigensolver:
    def __init__(self, scope: Scope, size: int) -> None:
        self.scope, self.code, self.size = scope, scope.code, size
        self.matrix, self.vectors = self.scratch(size, size), self.scratch(size, size)
        self.diagonal, self.links, self.weights, self.spare = (self.scratch(size) for _ in range(4))

    def scratch(self, *shape: int, dtype: type = float) -> Buffer:
        return self.scope.module.scratch(shape, dtype, self.scope.block)

    def span(
        self, block: CodeBlock, stop: Position, start: Position = 0
    ) -> Iterator[tuple[CodeBlock, Position]]:
        return span(self.code, block, start, stop)

    def plus(self, position: Position, offset: int, sign: int = 1) -> Position:
        return self.code.weighted_sum(offset, [sign], [position])

    def formula(self, function: Callable[..., Node], *values: Position) -> Value:
        return self.scope.inline(function, [self.code.value(each) for each in values])[0]

    def cell(self, block: CodeBlock, start: float | Value) -> Cell:
        value = start if isinstance(start, Value) else self.code.literal(start)
        cell = self.code.cell(value.dtype)
        cell.set(block, value)
        return cell

    def update(self, cell: Cell, block: CodeBlock, function: Callable[..., Node], *values: Position) -> None:
        cell.set(block, self.formula(function, cell.get(block), *values))

    def dot(self, block: CodeBlock, length: Position, *rows: tuple[Buffer, Sequence[Position]]) -> Value:
        total = self.cell(block, 0.0)
        for inner, at in self.span(block, length):
            factors = [buffer.get(inner, (*row, at)) for buffer, row in rows]
            total.set(inner, self.code.intrinsic("fmuladd", *factors, total.get(inner)))
        return total.get(block)

    def ranked(self, keys: Buffer) -> tuple[Buffer, Buffer]:
        """The rank of each key, and the key of each rank. Even with NaN, both stay within the array."""
        ranks, order = (self.scratch(self.size, dtype=int) for _ in range(2))
        self.scope.fill(order, lambda index: self.code.literal(0))
        for outer, one in self.span(self.scope.block, self.size):
            rank, own = self.cell(outer, 0), keys.get(outer, [one])
            for inner, other in self.span(outer, self.size):
                pair = keys.get(inner, [other]), own, other, one
                self.update(rank, inner, lambda n, a, b, i, j: n + ops.where(i < j, a <= b, a < b), *pair)
            ranks.set(outer, [one], rank.get(outer))
            order.set(outer, [rank.get(outer)], self.code.value(one))
        return ranks, order

    def load(self, source: Node) -> tuple[Value, Value, Buffer]:
        """Scale the matrix, and put its large diagonal entries last, which keeps the small eigenvalues of a graded one.

        Returns the scale, the size of a negligible link, and where each row went.
        """
        block, given = self.scope.block, self.vectors
        largest, least = self.cell(block, np.finfo(float).tiny.item()), self.cell(block, np.inf)
        for outer, row in self.span(block, self.size):
            for inner, column in self.span(outer, self.plus(row, 1)):
                entry = self.scope.entry(source, (row, column))
                given.set(inner, (row, column), entry)
                given.set(inner, (column, row), entry)
                self.update(largest, inner, lambda most, x: ops.maximum(most, abs(x)), entry)
            self.spare.set(outer, [row], self.formula(abs, given.get(outer, (row, row))))
            self.update(least, outer, ops.minimum, self.spare.get(outer, [row]))
        scale = self.formula(lambda x: ops.where(x < np.inf, x, np.nan), largest.get(block))
        ranks, order = self.ranked(self.spare)
        for outer, row in self.span(block, self.size):
            origin = order.get(outer, [row])
            for inner, column in self.span(outer, self.plus(row, 1)):
                entry = given.get(inner, (origin, order.get(inner, [column])))
                self.matrix.set(inner, (row, column), self.code.binary("fdiv", entry, scale))
        floor = self.formula(
            lambda x, y: self.size * _ROUNDOFF * x / y + _ROUNDOFF**3, least.get(block), scale
        )
        return scale, floor, ranks

    def tridiagonalise(self) -> None:
        """Each mirror is left in the row that it cleared."""
        code, matrix, image = self.code, self.matrix, self.spare
        for block, step in self.span(self.scope.block, self.size - 1):
            row = self.plus(step, self.size - 1, -1)
            last, mirror = self.plus(row, -1), (matrix, [row])
            link, end, weight = self.scope.inline(
                _reflection, [matrix.get(block, (row, last)), self.dot(block, last, mirror, mirror)]
            )
            self.links.set(block, [last], link)
            self.weights.set(block, [row], weight)
            matrix.set(block, (row, last), end)
            for outer, i in self.span(block, row):
                own = matrix.get(outer, (row, i))
                total = self.cell(outer, code.binary("fmul", matrix.get(outer, (i, i)), own))
                for inner, j in self.span(outer, i):
                    entry = matrix.get(inner, (i, j))
                    total.set(
                        inner, code.intrinsic("fmuladd", entry, matrix.get(inner, (row, j)), total.get(inner))
                    )
                    image.set(inner, [j], code.intrinsic("fmuladd", entry, own, image.get(inner, [j])))
                image.set(outer, [i], total.get(outer))
            along = self.dot(block, row, mirror, (image, []))
            for outer, i in self.span(block, row):
                own = matrix.get(outer, (row, i))
                pull = self.formula(
                    lambda p, v, w, k: w * (w * k / 2 * v - p), image.get(outer, [i]), own, weight, along
                )
                image.set(outer, [i], pull)
                for inner, j in self.span(outer, self.plus(i, 1)):
                    half = code.intrinsic("fmuladd", own, image.get(inner, [j]), matrix.get(inner, (i, j)))
                    matrix.set(
                        inner, (i, j), code.intrinsic("fmuladd", pull, matrix.get(inner, (row, j)), half)
                    )
        for block, row in self.span(self.scope.block, self.size):
            self.diagonal.set(block, [row], matrix.get(block, (row, row)))
        self.links.set(self.scope.block, [self.size - 1], code.literal(0.0))

    def multiply_mirrors(self) -> None:
        code, vectors = self.code, self.vectors
        self.scope.fill(
            vectors, lambda index: self.formula(lambda i, j: ops.cast(ops.equal(i, j), float), *index)
        )
        for block, row in self.span(self.scope.block, self.size, 2):
            weight = code.negative(self.weights.get(block, [row]))
            for outer, i in self.span(block, row):
                along = code.binary(
                    "fmul", weight, self.dot(outer, row, (vectors, [i]), (self.matrix, [row]))
                )
                for inner, j in self.span(outer, row):
                    terms = along, self.matrix.get(inner, (row, j)), vectors.get(inner, (i, j))
                    vectors.set(inner, (i, j), code.intrinsic("fmuladd", *terms))

    def first_block(self, block: CodeBlock, floor: Value) -> tuple[Value, Value]:
        """The first and last rows of each lane's first unreduced block. Both are the last row if it has none."""
        first, last, end = (self.cell(block, self.size - 1) for _ in range(3))

        def extended(first: Node, last: Node, end: Node, at: Node, *numbers: Node) -> list[Node]:
            link, upper, lower, floor = numbers
            holds = link * link > _ROUNDOFF**2 * abs(upper * lower) + floor * floor
            kept = ops.where(holds, link, 0.0)
            return [ops.where(holds, at, first), ops.where(holds, end, last), ops.where(holds, end, at), kept]

        for inner, step in self.span(block, self.size - 1):
            at = self.plus(step, self.size - 2, -1)
            numbers = [
                self.links.get(inner, [at]),
                *(self.diagonal.get(inner, [self.plus(at, k)]) for k in (0, 1)),
            ]
            state = [cell.get(inner) for cell in (first, last, end)]
            *state, link = self.scope.inline(extended, [*state, self.code.value(at), *numbers, floor])
            self.links.set(inner, [at], link)
            for cell, value in zip((first, last, end), state, strict=True):
                cell.set(inner, value)
        return first.get(block), last.get(block)

    def across_lanes(self, kind: str, value: Value) -> Value:
        return self.code.call(f"llvm.vector.reduce.{kind}.{self.code.suffix(int)}", int, True, value)

    def sweep(self, block: CodeBlock, floor: Value) -> None:
        code, diagonal, links = self.code, self.diagonal, self.links
        first, last = self.first_block(block, floor)
        busy = code.binary("icmp slt", first, last)
        code.leave_unless(block, code.any_lane(busy), block)
        second = self.formula(lambda at: ops.minimum(at + 1, self.size - 1), first)
        corner = [diagonal.get(block, [first]), diagonal.get(block, [second]), links.get(block, [first])]
        lead = self.formula(_shifted, *corner, diagonal.get(block, [last]))
        chase = [self.cell(block, start) for start in (1.0, 1.0, 0.0, lead)]
        stop = self.across_lanes("smax", code.select(busy, last, code.literal(0)))
        for outer, step in self.span(block, stop, self.across_lanes("smin", first)):
            below = code.weighted_sum(0, [1, 1, -1], [stop, self.across_lanes("smin", first), step])
            at = self.plus(below, -1)
            inside = self.formula(lambda i, low, high: (low <= i) & (i < high), at, first, last)
            numbers = [links.get(outer, [at]), diagonal.get(outer, [at]), diagonal.get(outer, [below])]
            numbers += [links.get(outer, [below]), *(cell.get(outer) for cell in chase)]
            cosine, sine, link, entry, *state = self.scope.inline(_rotation, [inside, *numbers])
            links.set(outer, [below], link)
            diagonal.set(outer, [below], entry)
            for cell, value in zip(chase, state, strict=True):
                cell.set(outer, value)
            for inner, column in self.span(outer, self.size):
                upper, lower = (self.vectors.get(inner, (row, column)) for row in (at, below))
                for row, own, factor, other in (
                    (at, upper, code.negative(sine), lower),
                    (below, lower, sine, upper),
                ):
                    turned = code.intrinsic("fmuladd", factor, other, code.binary("fmul", cosine, own))
                    self.vectors.set(inner, (row, column), turned)
        diagonal.set(block, [first], code.binary("fsub", corner[0], chase[2].get(block)))
        links.set(block, [first], chase[3].get(block))
        links.set(block, [last], code.literal(0.0))


def eigh(scope: Scope, node: Node) -> Buffer:
    result, size, code = scope.buffer(node), node.shape[1], scope.code
    with scope.module.temporary_scratch():
        solver = _Eigensolver(scope, size)
        scale, floor, places = solver.load(node.args[0])
        solver.tridiagonalise()
        solver.multiply_mirrors()
        with code.loop(scope.block, _MOST_SWEEPS * size) as (block, _):
            solver.sweep(block, floor)
        _, order = solver.ranked(solver.diagonal)
        zero = code.binary("fmul", scale, code.literal(0.0))  # passes on a NaN, and gives zeros one sign
        for outer, row in solver.span(scope.block, size):
            origin = order.get(outer, [row])
            result.set(outer, (size, row), code.binary("fmul", solver.diagonal.get(outer, [origin]), scale))
            for inner, column in solver.span(outer, size):
                entry = solver.vectors.get(inner, (origin, places.get(inner, [column])))
                result.set(inner, (row, column), code.binary("fadd", entry, zero))
    return result.settled(scope.block)
