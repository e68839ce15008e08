"""The pattern of a Jacobian: Griewank and Walther (2008), "Evaluating Derivatives", section 8.

Unlike `dependence`, it follows sums of any length and the zeros in data, at the cost of sparse products.
"""

from typing import Any

import numpy as np

from sievewalk.graph.node import Array, Node, ancestry, dependents, without_repeats
from sievewalk.graph.values import is_elementwise

type Sparse = Any  # a `scipy.sparse` array of booleans
MOST_ENTRIES = 2 * 10**7  # of any one pattern
# A few sums of many entries, spread over all of them again, would fill the whole Jacobian.
_MOST_DENSE_ROWS, _SHORTEST_DENSE_ROW = 4, 32


class TooDenseError(Exception):
    """The matrix, or its factor, has too many entries to be of use."""


def jacobian_pattern(root: Node, variable: Node, *, spare_dense_rows: bool) -> tuple[Sparse, list[Node]]:
    """Which of the variable's entries each of the root's depends on, and the dense rows that this leaves out.

    Those are small nodes, taken as fixed. Only sums get a pattern of their own. Each other node is described by
    the entries of the latest sums that it reads, which keeps the terms of a matrix product from being spelt out.
    """
    from scipy import sparse

    ordered = ancestry([root], lambda node: node is variable)
    varying = dependents(
        (each for each in ordered if each.dtype is not bool or each.op == "loop"), [variable]
    )
    patterns = {variable: sparse.eye_array(variable.size, dtype=bool, format="csr")}
    reads: dict[Node, dict[Node, Sparse]] = {variable: dict(patterns)}
    dense_rows: dict[Node, None] = {}

    def pattern_of(links: dict[Node, Sparse], size: int) -> Sparse:
        empty = sparse.csr_array((size, variable.size), dtype=bool)
        return sum((_product(each, patterns[source]) for source, each in links.items()), empty)

    def is_dense_row(arg: Node, user: Node) -> bool:
        is_spread = user.op not in ("concatenate", "item") and arg.size <= _MOST_DENSE_ROWS < user.size
        return (
            spare_dense_rows
            and is_spread
            and (user.op != "scatter_add" or user.args[0].size > _MOST_DENSE_ROWS)
            and pattern_of(reads[arg], arg.size).nnz >= _SHORTEST_DENSE_ROW * arg.size
        )

    for node in ordered:
        if node is variable or node not in varying:
            continue
        links: dict[Node, Sparse] = {}
        for at, arg in enumerate(node.args):
            if arg in varying and is_dense_row(arg, node):
                dense_rows[arg] = None
            elif arg in varying:
                edge = _edge(node, at)
                for source, each in reads[arg].items():
                    links[source] = links[source] + edge(each) if source in links else edge(each)
        if node.op in ("reduce", "scatter_add") or sum(each.nnz for each in links.values()) > 8 * node.size:
            patterns[node] = pattern_of(links, node.size)
            links = {node: sparse.eye_array(node.size, dtype=bool, format="csr")}
        reads[node] = links
    return pattern_of(reads.get(root, {}), root.size), list(dense_rows)


def _numbers(node: Node) -> Array:
    return np.arange(node.size).reshape(node.shape)


def _edge(node: Node, position: int) -> Any:
    """The function from a pattern with a row for each entry of this argument to one for each of the node's."""
    from scipy import sparse

    arg, indices = node.args[position], node.args[1:]
    if max(node.size, arg.size) > MOST_ENTRIES:
        raise TooDenseError
    known = position == 0 and all(each.is_constant for each in indices)
    whole = arg.shape if node.op == "gather" else node.shape
    places = tuple(each.value.clip(0, size - 1) for each, size in zip(indices, whole, strict=False) if known)
    if node.op == "multiply" and node.args[1 - position].is_constant:
        factors = node.args[1 - position].value
        if not without_repeats(factors).all():
            targets, sources, used = np.broadcast_arrays(_numbers(node), _numbers(arg), factors != 0)
            links = used[used], (targets[used], sources[used])
            return sparse.csr_array(links, (node.size, arg.size)).__matmul__
    if is_elementwise(node) or node.op == "broadcast":
        if arg.size == node.size:
            return lambda pattern: pattern
        targets, sources = _numbers(node), _numbers(arg)
    elif node.op == "gather" and known:
        targets, sources = _numbers(node), _numbers(arg)[places]
    elif node.op == "scatter_add" and known:
        targets, sources = _numbers(node)[places], _numbers(arg)
    elif node.op == "reduce":
        targets, sources = np.expand_dims(_numbers(node), node.detail[1]), _numbers(arg)
    elif node.op == "concatenate":
        targets, sources = sum(each.size for each in node.args[:position]) + _numbers(arg), _numbers(arg)
    else:
        return lambda pattern: _filled(np.ones(node.size, bool), pattern.sum(axis=0) > 0)
    targets, sources = (each.ravel() for each in np.broadcast_arrays(targets, sources))
    return sparse.csr_array(
        (np.ones(len(targets), bool), (targets, sources)), (node.size, arg.size)
    ).__matmul__


def _product(first: Sparse, second: Sparse) -> Sparse:
    """If that would take long, the block that encloses it."""
    if np.diff(second.indptr)[first.indices].sum() <= MOST_ENTRIES:
        return first @ second
    return _filled(first.sum(axis=1) > 0, second.sum(axis=0) > 0)


def _filled(rows: Array, columns: Array) -> Sparse:
    from scipy import sparse

    if int(rows.sum()) * int(columns.sum()) > MOST_ENTRIES / 10:
        raise TooDenseError
    return sparse.csr_array(rows[:, None]) @ sparse.csr_array(columns[None])
