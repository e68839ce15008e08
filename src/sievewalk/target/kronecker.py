"""A normal matrix of coefficients whose precision is one Kronecker product or the sum of two, as in a VAR.

If the factors on one side are fixed, such as X'X and a prior precision, one basis makes both diagonal (Golub and Van
Loan 2013, section 8.7). In it the rows are independent, and their precisions lie on one line. So a few rows' precisions
give them all, and nothing as large as the whole precision is ever formed.
"""

import numpy as np

from sievewalk.graph import Array, Node, arrays, variable
from sievewalk.graph.linear_algebra import over_stack
from sievewalk.graph.partial import along
from sievewalk.graph.random import Stream
from sievewalk.graph.values import evaluate
from sievewalk.target.block import Block
from sievewalk.target.families import Conditional, slope_at
from sievewalk.target.survey import Mode
from sievewalk.target.target import Position


def has_two_factors(block: Block, rows: int, mode: Mode, points: list[Array]) -> bool:
    """A test that takes two gradients at each point, where the basis takes three for each row.

    If the precision is A x P + B x Q, its product with any u v' has columns in the span of Au and Bu.
    """
    rng, target, widths = np.random.default_rng(0), block.target, mode.widths[block.numbers].reshape(rows, -1)
    slope, products = block.gradient(target.free, block.read(target.free)), []
    direction = widths[:, :1] * rng.normal(size=(rows, 1))
    for point in points:
        moved = point.copy()
        moved[block.numbers[0]] += (
            direction * widths[0] / widths[0, 0] * rng.normal(size=len(widths.T))
        ).ravel()
        before, after = (evaluate([slope], target.given(each))[0] for each in (point, moved))
        product = (after - before).reshape(widths.shape) * widths[:, :1] * widths[0] / widths[0, 0]
        products.append(product / np.linalg.norm(product))
    sizes = np.linalg.svdvals(np.nan_to_num(np.hstack(products)))
    return bool((sizes[2:] < 1e-5).all())


class Kronecker(Conditional):
    """The block lists a matrix of `rows`, which is origin + basis @ standard. Raises LinAlgError if it is improper.

    The other parameters differ between the mode and the `other` point, which tells the two factors apart.
    """

    def __init__(self, block: Block, rows: int, mode: Mode, other: Array) -> None:
        super().__init__(block)
        self.origin, widths = (each[block.numbers].reshape(rows, -1) for each in (mode.centre, mode.widths))
        self.units, columns = widths[0] / widths[0, 0], widths.shape[1]
        self.family = "matrix normal" if columns > 1 else "normal"
        basis = np.diag(widths[:, 0])
        for _ in range(2):  # the second time mends the rounding of an ill-conditioned design
            basis = basis @ np.linalg.inv(np.linalg.cholesky(self._first_column(mode.centre, basis))).T
        places, rotation = np.linalg.eigh(self._first_column(other, basis))
        self.basis = basis @ rotation

        def slope(standard: Array) -> Node:
            probe = self.origin + self.basis @ standard * self.units
            return arrays.matmul(self.basis.T, slope_at(block, probe) * self.units)

        # In each probe, each row steps along one column. Two rows fix that column of every row's precision.
        chosen = np.arange(-(-2 * columns // rows) * rows).reshape(-1, rows) % columns
        linear = slope(0 * self.origin)
        seen = arrays.concatenate([linear - slope(np.eye(columns)[each]) for each in chosen])
        line = np.column_stack([np.ones(rows), places - places.mean()])
        weights = np.linalg.pinv(
            np.eye(columns)[chosen.ravel()].T[..., None] * np.tile(line, (len(chosen), 1)), 1e-7
        )
        level, tilt = (weights[:, at] @ seen for at in range(2))
        self.natural = [linear, level + line[:, 1, None, None] * tilt]

    def _first_column(self, point: Array, basis: Array) -> Array:
        """The precision of the first column, in this basis."""
        values, first = variable(self.block.shape), np.eye(1, len(self.units))
        slope = along(
            self.block.gradient(self.block.target.free, values), values, self.block.target.given(point)
        )
        base, *moved = (
            slope((self.origin + step[:, None] * first).reshape(values.shape)).reshape(self.origin.shape)[
                :, 0
            ]
            for step in [0 * basis[0], *basis.T]
        )
        found = (base - np.array(moved)) @ basis
        return np.asarray((found + found.T) / 2)

    def draw(self, position: Position, stream: Stream) -> Node:
        def row(linear: Node, precision: Node, noise: Node) -> Node:
            factor = arrays.cholesky(precision)
            return arrays.solve_upper(arrays.transpose(factor), arrays.solve_lower(factor, linear) + noise)

        linear, precision = self._natural(position)
        standard = over_stack(row, linear[..., None], precision, stream.normal((*linear.shape, 1)))[..., 0]
        return arrays.reshape(self.origin + self.basis @ standard * self.units, self.block.shape)

    def log_density(self, position: Position) -> Node:
        linear, precision = self._natural(position)
        offset = arrays.reshape(self.block.read(position), self.origin.shape) - self.origin
        standard = np.linalg.inv(self.basis) @ (offset / self.units)
        return arrays.total(standard * (linear - arrays.total(precision * standard[:, None], -1) / 2))[None]
