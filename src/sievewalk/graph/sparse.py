"""The factors L D L' of a sparse symmetric matrix whose pattern is known: Davis (2006), "Direct Methods for Sparse
Linear Systems". L has a unit diagonal, so D is stored in its place, at the head of each column.

These ops serve proposals, not kernels. They have no derivatives, and a pivot that is not positive is made so.
"""

from typing import NamedTuple

from sievewalk.graph.node import Node, intern


class Pattern(NamedTuple):
    """Where L has entries. All are constants."""

    starts: Node  # of each column among the entries, and then their count
    rows: Node  # of each entry
    columns: Node
    row_starts: Node  # of each row in `by_rows`, and then their count
    by_rows: Node  # the entries left of the diagonal, a row at a time


def factorise(pattern: Pattern, entries: Node, multiplications: float) -> Node:
    """`entries` are the matrix's at the places of the pattern."""
    return intern("sparse_ldl", (*pattern, entries), entries.shape, float, multiplications)


def solve(pattern: Pattern, factor: Node, right: Node, *, transposed: bool = False) -> Node:
    """The x of L x = right, or of L' x = right."""
    return intern(
        "sparse_solve", (pattern.starts, pattern.rows, factor, right), right.shape, float, transposed
    )
