"""The linear systems of a stiff step, whose matrix is I - h J / count for each count of substeps.

Derivatives hold the matrix fixed. It is banded if some order of the states makes it so, as for a grid in one dimension
or a stack of subjects. Its cost then grows only as the number of states.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, Node, arrays, calls, constant, linear_algebra, loops, ops, variable
from sievewalk.graph.node import broadcast
from sievewalk.graph.passes.derivatives import NotDifferentiableError, pull_back
from sievewalk.graph.passes.sparsity import TooDenseError, jacobian_pattern
from sievewalk.graph.rewrite import substitute

_WIDEST_REACH, _FEWEST_BANDED = 8, 9


class Band(NamedTuple):
    order: Array  # of the states
    reach: int  # on each side of the diagonal


class Linearised(NamedTuple):
    solve: Callable[[Node, Node], Node]  # of the count less one, and the right-hand side
    rate: Node  # a norm of the Jacobian, with each state in its own scale


def band_of(slope: Node, y: Node) -> Band | None:
    """By the ordering of Cuthill and McKee (1969), if that makes it narrow."""
    if y.size < _FEWEST_BANDED:
        return None
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    try:
        pattern = jacobian_pattern(slope, y, spare_dense_rows=False)[0]
    except TooDenseError:
        return None
    order = reverse_cuthill_mckee((pattern + pattern.T).tocsr(), symmetric_mode=True).astype(int)
    rows, columns = np.argsort(order)[np.array(pattern.nonzero(), int)]
    reach = int(abs(rows - columns).max(initial=1))
    return Band(order, reach) if reach <= min(_WIDEST_REACH, y.size / 4) else None


def _summed_rows(slope: Callable[[Node], Node], y: Node, groups: Array) -> Node:
    """For each group, the sum of its rows of the Jacobian, with zeros for what is unknown or infinite."""
    at, seed, count = variable(y.shape), variable(y.shape), int(groups.max()) + 1
    try:
        row = pull_back([(slope(at), seed)], [at])
    except NotDifferentiableError:
        return broadcast(0.0, (count, y.size))

    def one(number: Node, _: None) -> tuple[None, Node]:
        return None, substitute(row, {at: y, seed: ops.cast(ops.equal(groups, number), float)})[0]

    matrix = loops.scan(one, None, count)[1]
    return ops.held(ops.where(ops.isfinite(matrix), matrix, 0.0))


def dense(slope: Callable[[Node], Node], y: Node, h: Node, scales: Node, counts: int) -> Linearised:
    jacobian = _summed_rows(slope, y, np.arange(y.size))
    inverses = _for_each_count(_inverse, jacobian.shape, counts)(ops.held(h) * jacobian)
    return Linearised(
        lambda at, right: inverses[at] @ right, arrays.reduce("maximum", abs(jacobian) @ scales / scales)
    )


def banded(
    band: Band, slope: Callable[[Node], Node], y: Node, h: Node, scales: Node, counts: int
) -> Linearised:
    """Rows that share no column are found together: Curtis, Powell and Reid (1974)."""
    (order, reach), rows = band, np.arange(y.size)[:, None]
    width, places = 2 * reach + 1, np.argsort(order)
    near = rows + np.arange(width) - reach
    columns = order[near.clip(0, y.size - 1)]
    entries = _summed_rows(slope, y, places % width)[rows % width, columns]
    entries = ops.where((near >= 0) & (near < y.size), entries, 0.0)
    factors = _for_each_count(_band_factors, entries.shape, counts)(ops.held(h) * entries)

    def solve(at: Node, right: Node) -> Node:
        def sweep(vector: Node, *, upwards: bool) -> Node:
            def entry(counter: Node, latest: list[Node]) -> tuple[list[Node], Node]:
                row = y.size - 1 - counter if upwards else counter
                total = vector[row]
                for far, each in enumerate(latest):
                    total -= factors[at, row, width - 1 - far if upwards else far] * each
                total = total * factors[at, row, reach] if upwards else total
                return [*latest[1:], total], total

            return loops.scan(entry, [constant(0.0)] * reach, y.size)[1]

        return sweep(sweep(right[order], upwards=False), upwards=True)[y.size - 1 - places]

    return Linearised(
        solve, arrays.reduce("maximum", arrays.total(abs(entries) * scales[columns], 1) / scales[order])
    )


@functools.lru_cache(maxsize=16)
def _for_each_count(
    factorise: Callable[[Node], Node], shape: tuple[int, ...], counts: int
) -> Callable[..., Node]:
    def stack(matrix: Node) -> Node:
        return loops.scan(lambda at, _: (None, factorise(matrix * (1 / (at + 1)))), None, counts)[1]

    return calls.subroutine(stack, variable(shape))


def _inverse(matrix: Node) -> Node:
    return linear_algebra.inv(np.eye(matrix.shape[0]) - matrix)


def _band_factors(entries: Node) -> Node:
    """Of I less the band: each row's multipliers, the reciprocal of its pivot, and the rest of the upper factor.

    No rows are swapped. A small pivot makes the step fail, and a shorter step has a matrix nearer to I.
    """
    size, width = entries.shape
    reach = width // 2

    def eliminate(at: Node, above: list[list[Node]]) -> tuple[list[list[Node]], Node]:
        row = [float(column == reach) - entries[at, column] for column in range(width)]
        for column, (reciprocal, *upper) in enumerate(above):
            row[column] *= reciprocal
            for later, each in enumerate(upper, column + 1):
                row[later] -= row[column] * each
        row[reach] = 1 / row[reach]
        return [*above[1:], row[reach:]], arrays.stack(row)

    return loops.scan(eliminate, [[constant(0.0)] * (reach + 1)] * reach, size)[1]
