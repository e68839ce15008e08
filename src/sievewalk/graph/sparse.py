"""The factors L D L' of a sparse symmetric matrix whose pattern is known: Davis (2006), "Direct Methods for Sparse
Linear Systems". L has a unit diagonal, so D is stored in its place, at the head of each column.

These ops serve proposals, not kernels. They have no derivatives, and a pivot that is not positive is made so.
"""

from typing import NamedTuple

from sievewalk.graph.node import Node, intern

PANEL = 4


class Pattern(NamedTuple):
    """Where L has entries, in constants. A panel is one column, or `PANEL` that have the same rows below them."""

    starts: Node  # of each column among the entries, and then their count
    rows: Node  # of each entry
    panels: Node  # for each: its first column, whether it is wide, and where its narrow and wide updates start and end
    # For each earlier panel that updates a later one: its first column, the rows from there to its end, and how far
    # from that end each of the later one's columns is among its rows, or else 0.
    updates: Node


def factorise(pattern: Pattern, entries: Node, multiplications: float) -> Node:
    """`entries` are the matrix's at the places of the pattern."""
    return intern("sparse_ldl", (*pattern, entries), entries.shape, float, multiplications)


def solve(pattern: Pattern, factor: Node, right: Node, *, transposed: bool = False) -> Node:
    """The x of L x = right, or of L' x = right."""
    return intern(
        "sparse_solve", (pattern.starts, pattern.rows, factor, right), right.shape, float, transposed
    )
