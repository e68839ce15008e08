"""Finds whether a value depends on the signs of eigenvectors, which each eigensolver chooses in its own way."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from sievewalk.graph import loops
from sievewalk.graph.node import Array, Node, ancestry
from sievewalk.graph.rewrite import rewrite
from sievewalk.graph.values import evaluate

_TRIALS = 8


def decomposes(node: Node) -> bool:
    """Whether the node is an eigendecomposition, or a loop that has one."""
    return node.op == "eigh" or (node.op == "loop" and any(map(decomposes, ancestry(node.detail.results))))


def _with_random_signs(roots: Sequence[Node], rng: np.random.Generator) -> list[Node]:
    def changed(node: Node) -> Node:
        if node.op == "eigh":
            return node * np.append(rng.choice([-1.0, 1.0], node.shape[1]), 1.0)[:, None]
        if decomposes(node):
            return loops.with_results(node, _with_random_signs(node.detail.results, rng))
        return node

    return rewrite(roots, changed)


def depends_on_signs(root: Node, points: Iterable[Mapping[Node, Array]]) -> bool:
    """Judged at the first of the points where the scalar root is finite."""
    rng = np.random.default_rng(0)
    for point in points if any(map(decomposes, ancestry([root]))) else ():
        if np.isfinite(value := evaluate([root], point)[0]):
            others = evaluate([_with_random_signs([root], rng)[0] for _ in range(_TRIALS)], point)
            return not np.allclose(others, value, rtol=1e-9)
    return False
