"""How far rounding alone can move a value, by stochastic arithmetic.

Vignes (1993), "A stochastic arithmetic for reliable scientific computation": evaluate a few times with the
last digit of every intermediate result disturbed, and see how much the outcome varies.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sievewalk.graph.node import Array, Node, ancestry
from sievewalk.graph.values import compute

_REPEATS = 6
_SMALLEST = 5e-324
_EXACT = {"variable", "broadcast", "gather", "concatenate", "where", "negative", "absolute", "floor", "rint"}
_EXACT |= {"to_float", "maximum", "minimum", "constant"}


def disturbed_values(root: Node, given: Mapping[Node, Array], precision: float) -> Array:
    """The scalar root's value under several random roundings, each of this relative size."""
    ordered, rng, outcomes = ancestry([root]), np.random.default_rng(0), []
    for _ in range(_REPEATS):
        known: dict[Node, Any] = {}
        for node in ordered:
            value = (
                np.asarray(given[node])
                if node in given
                else compute(node, [known[each] for each in node.args])
            )
            if node.dtype is float and node.op not in _EXACT:
                noise = rng.uniform(-2, 2, node.shape)
                with np.errstate(all="ignore"):
                    value = np.where(value == 0, 0.0, value * (1 + precision * noise) + _SMALLEST * noise)
            known[node] = value
        outcomes.append(known[root])
    return np.array(outcomes, float)
