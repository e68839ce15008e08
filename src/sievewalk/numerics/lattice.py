"""Whole-number solutions of linear equations."""

from typing import Any

import numpy as np

from sievewalk.graph import Array

_MOST_NODES = 10_000  # of branch and bound


def basis(matrix: Array) -> Array:
    """Rows whose whole combinations are all the whole solutions of matrix @ x = 0.

    By Euclid's algorithm on the columns: Cohen (1993), "A Course in Computational Algebraic Number Theory", 2.4.3.
    """
    vectors = np.eye(matrix.shape[1], dtype=int)
    for row in matrix.astype(int):
        sums = vectors[:, row != 0] @ row[row != 0]
        while len(live := np.flatnonzero(sums)) > 1:
            pivot = live[np.lexsort([abs(vectors[live]).sum(axis=1), abs(sums[live])])[0]]
            others = live[live != pivot]
            multiples = np.round(sums[others] / sums[pivot]).astype(int)
            vectors[others] -= multiples[:, None] * vectors[pivot]
            sums[others] -= multiples * sums[pivot]
        vectors = np.delete(vectors, live, axis=0)
    return vectors


def short_vectors(vectors: Array, most: int) -> Array:
    """These, and sums and differences that are no longer than their parts, up to sign.

    From a basis for one sum, that gives each transfer between two entries. For a table it gives each swap in a
    rectangle, which are the Markov basis of Diaconis and Sturmfels (1998).
    """
    rng, count, misses = np.random.default_rng(0), len(vectors), 0
    pool = np.vstack([vectors, np.zeros((max(0, most - count), vectors.shape[1]), int)])
    seen = {(sign * each).tobytes() for each in vectors for sign in (1, -1)}
    while count < len(pool) and misses < 50 + 2 * count:
        first = pool[rng.integers(count)]
        shared = np.flatnonzero(first)[rng.integers(np.count_nonzero(first))]
        second = pool[(found := np.flatnonzero(pool[:count, shared]))[rng.integers(len(found))]]
        new, misses = first - np.sign(first[shared] * second[shared]) * second, misses + 1
        if 0 < abs(new).sum() <= max(abs(first).sum(), abs(second).sum()) and new.tobytes() not in seen:
            seen |= {new.tobytes(), (-new).tobytes()}
            pool[count], count, misses = new, count + 1, 0
    return pool[:count]


def nearest_solution(matrix: Any, low: Array, high: Array, bounds: Array, point: Array) -> Array | None:
    """Whole x within the bounds, with low <= matrix @ x <= high, near the point in the sum of distances."""
    from scipy import optimize, sparse

    # The unknowns are the distances above and below the point.
    point = np.clip(np.round(point), *bounds)
    there = matrix @ point
    found = optimize.milp(
        np.ones(2 * len(point)),
        integrality=1,
        bounds=optimize.Bounds(0, np.concatenate([bounds[1] - point, point - bounds[0]])),
        constraints=optimize.LinearConstraint(sparse.hstack([matrix, -matrix]), low - there, high - there),
        options={"node_limit": _MOST_NODES, "mip_rel_gap": 0.5},
    )
    return None if found.x is None else np.asarray(point + np.subtract(*np.round(found.x).reshape(2, -1)))
