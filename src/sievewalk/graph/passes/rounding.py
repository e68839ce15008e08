"""How far rounding alone can move a value."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sievewalk.graph.node import Array, Node, ancestry
from sievewalk.graph.passes.terms import Term
from sievewalk.graph.values import compute, evaluate

_REPEATS = 6
_NEAR_OVERFLOW = 1e300
_UNIT_ROUNDOFF = 2.0**-53
_SMALLEST = 5e-324
_EXACT = {"variable", "broadcast", "gather", "concatenate", "where", "negative", "absolute", "floor", "rint"}
_EXACT |= {"to_float", "maximum", "minimum", "constant"}


def disturbed_values(root: Node, given: Mapping[Node, Array], precision: float) -> Array:
    """The scalar root's value under several random roundings, each of this relative size.

    Vignes (1993), "A stochastic arithmetic for reliable scientific computation".
    """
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
                    if node.op == "betaln":  # SciPy's is a difference of log-gammas, which may be far larger
                        total = sum(known[each] for each in node.args)
                        value = value + precision * noise * np.nan_to_num(total * np.log(total))
            known[node] = value
        outcomes.append(known[root])
    return np.array(outcomes, float)


def first_overflow(root: Node, before: Mapping[Node, Array], after: Mapping[Node, Array]) -> str | None:
    """The first op with an entry that is close to the largest double at one point, and infinite at the other."""
    nodes = [node for node in ancestry([root]) if node.dtype is float and not node.is_constant]
    for node, first, second in zip(nodes, evaluate(nodes, before), evaluate(nodes, after), strict=True):
        if (np.isfinite(first) & (abs(first) > _NEAR_OVERFLOW) & np.isinf(second)).any():
            return node.op
    return None


def log_gamma_errors(terms: Sequence[Term]) -> list[Node]:
    """For each log-gamma in the terms, the error in their sum if all its entries were as large as each one.

    Such functions are huge where the density is ordinary, as in a negative binomial that is nearly Poisson, and
    cancel to noise. Each use of one entry repeats its error, and different entries' errors add in quadrature
    (Higham 2002, "Accuracy and Stability of Numerical Algorithms", sections 2.8 and 3.3).
    """
    uses: dict[Node, float] = {}
    weights: dict[Node, float] = {}  # the most that a node's entries count for in all, in any one term
    for factor, weight, summand in terms:
        size = math.prod(np.broadcast_shapes(weight.shape, summand.shape))
        total = (
            float(abs(weight.value).mean()) * size * (abs(float(factor.value)) if factor.is_constant else 1)
        )
        for node in (factor, summand):
            weights[node] = max(weights.get(node, 0.0), total)
    for node in reversed(ancestry(weights)):
        for arg in node.args:
            weights[arg] = max(weights.get(arg, 0.0), weights[node])
        if node.op in ("gammaln", "betaln"):
            uses[node] = max(weights[node] / node.size, 1.0) * math.sqrt(node.size)
    return [abs(node) * (_UNIT_ROUNDOFF * count) for node, count in uses.items()]
