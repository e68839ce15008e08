"""Pieces of densities, each in the cheapest form that keeps SciPy's value."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from sievewalk.graph import Node, Operand, as_node, ops
from sievewalk.graph.node import broadcast
from sievewalk.graph.passes.identities import LARGEST, exponential, offset_of, positive_multiple

_PROBABILITIES = ("expit", "ndtr")


def floats(*operands: Operand) -> list[Node]:
    return [ops.cast(operand, float) for operand in operands]


def always(condition: Node) -> bool:
    return condition.is_constant and bool(condition.value.all())


def every(*conditions: Operand) -> Node:
    """All of the conditions, leaving out those that are known to hold."""
    open_ones = [each for each in map(as_node, conditions) if not always(each)]
    return functools.reduce(operator.and_, open_ones, as_node(True))


def guard(condition: Node, value: Node, otherwise: float) -> Node:
    """`where`, which vanishes if the data meet the condition."""
    if always(condition):
        return broadcast(value, np.broadcast_shapes(condition.shape, value.shape))
    return ops.where(condition, value, otherwise)


def positive(*parameters: Node) -> Node:
    return every(*(each > 0 for each in parameters))


def nonnegative(x: Node) -> Node:
    """Not tested if it holds by construction: a NaN then reaches the result through the formula."""
    return as_node(True) if x.op in ("exp", *_PROBABILITIES) else x >= 0


def probability(x: Node) -> Node:
    return as_node(True) if x.op in _PROBABILITIES else every(nonnegative(x), x <= 1)


def whole(x: Node) -> Node:
    return as_node(True) if x.op == "to_float" else ops.equal(ops.floor(x), x)


def _is_scaled_data(x: Node) -> bool:
    return x.op == "divide" and always(x.args[0] > 0)


def log(x: Node) -> Node:
    """Leaves the log of scaled data to be computed once."""
    return ops.log(x.args[0]) - log(x.args[1]) if _is_scaled_data(x) else ops.log(x)


def reciprocal(x: Node) -> Node:
    return x.args[1] * (1 / x.args[0]) if _is_scaled_data(x) else 1 / x


def power(x: Node, exponent: Node) -> Node:
    """For x >= 0 and an exponent that is not 0."""
    return ops.exp(exponent * log(x))


def weighted(weight: Node, logarithm: Node) -> Node:
    """The product, but 0 for a weight of 0 even if the logarithm is minus infinity."""
    if always(~ops.equal(weight, 0.0)) or always(ops.isfinite(logarithm)):
        return weight * logarithm
    if always(whole(weight)) and weight.is_constant:
        # Still a plain product with the data, so that their sum can be taken first. Twice a whole number
        # times the largest float overflows unless that number is 0.
        return (2 * weight) * ops.maximum(logarithm / 2, -LARGEST)
    return ops.where(ops.equal(weight, 0.0), 0.0, weight * logarithm)


def _times_logarithm(x: Node, logarithm: Callable[[Node], Node], y: Node, root: float) -> Node:
    if x.size == 1 < y.size and not y.is_constant:  # still a multiple of a sum of logs
        return x * logarithm(ops.where(ops.equal(x, 0.0), root, y))
    return weighted(x, logarithm(y))


def xlogy(x: Node, y: Node) -> Node:
    if _is_scaled_data(y):
        scale = y.args[1]
        return x * ops.log(y.args[0]) - (x * ops.log(scale) if exponential(scale) else xlogy(x, scale))
    if x.is_constant and (found := positive_multiple(y)):  # such as an exposure times a group's rate
        return x * ops.log(found[0]) + xlogy(x, found[1])
    if x.is_constant and y.op == "exp" and (found := offset_of(y.args[0])):
        return x * found[0] + weighted(x, found[1])
    return _times_logarithm(x, log, y, 1.0)


def xlog1py(x: Node, y: Node) -> Node:
    return _times_logarithm(x, ops.log1p, y, 0.0)


def log_difference(larger: Node, smaller: Node) -> Node:
    """Of two numbers that are given by their logs."""
    return larger + ops.log(-ops.expm1(smaller - larger))


def betaln(a: Operand, b: Operand) -> Node:
    return ops.apply("betaln", a, b)


def log_choose(n: Node, k: Node) -> Node:
    return -ops.log1p(n) - betaln(n - k + 1, k + 1)


def finite_df(df: Node) -> Node:
    """Degrees of freedom at which Student's t is the normal to the last digit, in place of more."""
    return ops.where(df > 1e100, 1e100, df)
