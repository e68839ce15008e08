"""A sparse Hessian from a few products with it: Curtis, Powell and Reid (1974).

Rows that share no column are probed together. A row that meets most others is probed alone, and gives its column
too: Powell and Toint (1979).
"""

from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, loops, ops
from sievewalk.graph.node import variable
from sievewalk.graph.passes.derivatives import gradient, pull_back
from sievewalk.graph.passes.sparsity import Sparse, jacobian_pattern
from sievewalk.graph.rewrite import substitute


class Hessian(NamedTuple):
    """The entries of one triangle. The true Hessian differs from them only along the gradients of `dense_rows`."""

    rows: Array
    columns: Array
    entries: Node
    dense_rows: list[Node]


def sparse_hessian(cost: Node, values: Node, *, spare_dense_rows: bool) -> Hessian:
    from scipy import sparse

    (slope,) = gradient(cost, [values])
    pattern, dense_rows = jacobian_pattern(slope, values, spare_dense_rows=spare_dense_rows)
    pattern = pattern + pattern.T
    colours, alone = _colours(pattern)
    rows, columns = sparse.tril(pattern).tocoo().coords
    rows, columns = np.where(alone[columns], (columns, rows), (rows, columns))
    fixed = {each: variable(each.shape) for each in dense_rows}
    (slope,) = substitute([slope], fixed)

    def probe(colour: Node, _: None) -> tuple[None, Node]:
        direction = ops.cast(ops.equal(colours.reshape(values.shape), colour), float)
        (product,) = pull_back([(slope, direction)], [values])
        return None, arrays.ravel(substitute([product], {new: old for old, new in fixed.items()})[0])

    count = int(colours.max()) + 1
    products = loops.scan(probe, None, count)[1] if count > 1 else probe(constant(0), None)[1][None]
    return Hessian(rows, columns, products[colours[rows], columns], dense_rows)


def _colours(pattern: Sparse) -> tuple[Array, Array]:
    """The probe of each row, by greedy colouring, and whether it has that to itself."""
    degrees = np.diff(pattern.indptr)

    def least_colours(alone: Array) -> int:
        return int(alone.sum() + ((pattern @ (1.0 * ~alone)) * ~alone).max())

    cuts = np.unique(np.sort(degrees)[::-1][np.geomspace(1, len(degrees), 64).astype(int) - 1])
    alone = min((degrees > cut for cut in [*cuts[::-1], 0]), key=least_colours)
    rest = pattern[~alone][:, ~alone]
    conflicts, found = rest @ rest, [0] * rest.shape[0]
    starts, others = conflicts.indptr.tolist(), conflicts.indices.tolist()
    for row in np.flatnonzero(np.diff(conflicts.indptr) > 1).tolist():
        taken = {found[other] for other in others[starts[row] : starts[row + 1]] if other < row}
        while found[row] in taken:
            found[row] += 1
    colours = np.cumsum(alone) + max(found, default=-1)
    colours[~alone] = found
    return colours, alone
