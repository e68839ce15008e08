"""An order of elimination that keeps a Cholesky factor sparse, and the pattern of that factor."""

from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, constant
from sievewalk.graph.passes.sparsity import MOST_ENTRIES, Sparse, TooDenseError
from sievewalk.graph.sparse import PANEL, Pattern

_MOST_MULTIPLICATIONS = 2e9


class Elimination(NamedTuple):
    order: Array  # the coordinates, as they are eliminated
    pattern: Pattern
    columns: Array  # of each entry
    multiplications: float

    def places(self, rows: Array, columns: Array) -> Array:
        """Where the factor keeps these entries of the matrix."""
        size, rank = len(self.order), np.argsort(self.order)
        low, high = np.sort([rank[rows], rank[columns]], axis=0)
        codes = self.columns * size + self.pattern.rows.value
        return np.asarray(np.searchsorted(codes, low * size + high))


def eliminate(rows: Array, columns: Array, size: int) -> Elimination:
    """For a symmetric matrix with entries at these places. Raises TooDenseError."""
    from scipy import sparse
    from scipy.sparse import csgraph

    links = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (size, size))
    links = (links + links.T).astype(bool).astype(float)
    order = _minimum_degree(links)
    row_of, column_of = _filled_in(sparse.triu(links[order][:, order], 1, format="csr"))
    # With each subtree of the elimination tree together, the columns that one needs are still in the cache.
    heads = np.flatnonzero(row_of == column_of)
    parents = np.where(np.diff(heads, append=len(row_of)) > 1, np.append(row_of, 0)[heads + 1], size)
    tree = sparse.csr_array((np.ones(size), (parents, np.arange(size))), (size + 1, size + 1))
    postorder = csgraph.depth_first_order(tree, size, return_predecessors=False)[:0:-1]
    rank = np.argsort(postorder)
    column_of, row_of = np.divmod(np.sort(rank[column_of] * size + rank[row_of]), size)
    starts = np.searchsorted(column_of, np.arange(size + 1))
    pattern = Pattern(*map(constant, (starts, row_of, *_panels(starts, row_of, column_of))))
    return Elimination(order[postorder], pattern, column_of, float(np.sum(np.diff(starts) ** 2) / 2))


def _panels(starts: Array, row_of: Array, column_of: Array) -> tuple[Array, Array]:
    """The tables of `Pattern`, from supernodes: Ng and Peyton (1993)."""
    counts, columns = np.diff(starts), np.arange(len(starts) - 1)
    continues = (counts[:-1] == counts[1:] + 1) & (row_of[starts[:-2] + 1] == columns[1:])
    supernode = np.cumsum(np.append(False, ~continues))
    place = columns - np.searchsorted(supernode, supernode)
    wide = place < np.bincount(supernode)[supernode] // PANEL * PANEL
    leads = ~wide | (place % PANEL == 0)
    panel_of, firsts = np.cumsum(leads) - 1, columns[leads]
    below = np.flatnonzero(np.append(leads[1:], True)[column_of] & (row_of > column_of))
    source, target = column_of[below], panel_of[row_of[below]]
    codes, some, update = np.unique(
        (2 * target + wide[source]) * len(columns) + source, return_index=True, return_inverse=True
    )
    updates = np.zeros((len(codes) + 1, 2 + PANEL), int)
    updates[update, 2 + row_of[below] - firsts[target]] = starts[source + 1] - below
    updates[:-1, 0], updates[:, 1] = firsts[panel_of[source[some]]], updates[:, 2:].max(axis=1)
    ranges = np.searchsorted(codes // len(columns), 2 * np.arange(len(firsts))[:, None] + np.arange(3))
    return np.column_stack([firsts, wide[firsts], ranges]), updates


def _filled_in(upper: Sparse) -> tuple[Array, Array]:
    """The factor's rows and columns. A column holds what its children do: Davis (2006), section 4.1."""
    starts, later = upper.indptr.tolist(), upper.indices.tolist()
    inherited: dict[int, set[int]] = {}
    rows: list[int] = []
    counts, multiplications = [], 0
    for column in range(upper.shape[0]):
        below = inherited.pop(column, set())
        below.update(later[starts[column] : starts[column + 1]], [column])
        rows += (ordered := sorted(below))
        counts.append(len(ordered))
        multiplications += len(ordered) ** 2 // 2
        if multiplications > _MOST_MULTIPLICATIONS or len(rows) > MOST_ENTRIES:
            raise TooDenseError
        below.remove(column)
        if below and inherited.setdefault(ordered[1], below) is not below:
            inherited[ordered[1]] |= below
    return np.array(rows), np.repeat(np.arange(len(counts)), counts)


def _minimum_degree(links: Sparse) -> Array:
    """SuperLU's multiple minimum degree (Liu 1985). Dense rows would slow it, and go last, as in AMD."""
    from scipy import sparse
    from scipy.sparse import linalg

    degrees = links.sum(axis=1)
    few = np.flatnonzero(degrees <= 10 * np.sqrt(len(degrees)))
    if not len(few):
        return np.arange(len(degrees))
    dominant = sparse.csc_array(links[few][:, few] + sparse.diags_array(2 * degrees[few] + 1))
    # The order is only to be had with a factor. An incomplete one that drops everything costs nothing.
    found = linalg.spilu(dominant, 1, 1, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True})
    return np.concatenate([few[np.argsort(found.perm_c)], np.setdiff1d(np.arange(len(degrees)), few)])
