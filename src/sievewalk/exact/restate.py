"""Restate a kernel, with the same values up to rounding, in forms that have tighter bounds."""

import numpy as np

from sievewalk.exact.flat_kernel import FlatKernel
from sievewalk.exact.gamma_ratios import as_gamma_ratios
from sievewalk.exact.quadratics import as_squares
from sievewalk.exact.region import LARGEST
from sievewalk.graph import Node, arrays, ops, variable
from sievewalk.graph.passes.logarithms import peak_of_shifted_sum
from sievewalk.graph.passes.optimise import optimise
from sievewalk.graph.rewrite import rebuild, rewrite, substitute

# From here on a distribution function is short of 1 by less than the least double.
_SATURATED = 750.0
_MODEST_EXPONENT = 600.0
_SIGMOIDS = frozenset({"expit", "ndtr", "erf", "tanh"})


def _logistic_argument(node: Node) -> Node | None:
    if node.op == "expit":
        return node.args[0]
    if node.op == "divide" and node.args[0].is_filled_with(1) and node.args[1].op == "add":
        for one, other in (node.args[1].args, node.args[1].args[::-1]):
            if one.is_filled_with(1) and other.op == "exp":
                return -other.args[0]
    return None


def _optimised(kernel: Node) -> Node:
    """With `logaddexp(0, x)` kept whole, by hiding its constant: its faster form has kinks."""
    hidden: dict[Node, Node] = {}

    def hide_constant(node: Node) -> Node:
        if node.op != "logaddexp":
            return node
        args = [hidden.setdefault(arg, variable(arg.shape)) if arg.is_constant else arg for arg in node.args]
        return rebuild(node, args)

    optimised = optimise(rewrite([kernel], hide_constant)[0])
    return substitute([optimised], {name: value for value, name in hidden.items()})[0]


def _saturating(node: Node) -> Node:
    """With room for rounding, log(1 - p) would never fall below -33, and a far tail would never end."""
    argument = node.args[0] if node.op in _SIGMOIDS else _logistic_argument(node)
    return node if argument is None else ops.where(argument > _SATURATED, 1.0, node)


def _is_shift(node: Node) -> bool:
    """Whether it is an `arrays.cancelling_shift`: the maximum that keeps a `logsumexp` from overflowing."""
    return node.op == "where" and node.detail == "cancels"


def _unmoved(node: Node) -> Node:
    while node.op in ("broadcast", "gather"):
        node = node.args[0]
    return node


def _shifted_below_zero(node: Node) -> Node:
    """Intervals forget that no entry exceeds the maximum, and would let the exponentials overflow."""
    if node.op != "subtract":
        return node
    source, shift = node.args[0], _unmoved(node.args[1])
    if not _is_shift(shift) or source not in _unmoved(shift.args[1]).args:
        return node
    return ops.minimum(node, ops.where(arrays.any_true(source > LARGEST), np.inf, 0.0))


def _unshifted(node: Node) -> Node:
    """A `logsumexp` without its shift, wherever none is needed: a maximum has no plane to bound it by."""
    if node.op != "add" or node.args[0].op != "log" or not _is_shift(shift := _unmoved(node.args[1])):
        return node
    peak = peak_of_shifted_sum(node.args[0].args[0])
    if (
        peak is None
        or peak is not _unmoved(shift.args[1])
        or node.args[1] is not arrays.reshape(shift, peak.shape)
    ):
        return node
    direct = ops.log(arrays.total(ops.exp(peak.args[0]), peak.detail[1]))
    return ops.where(abs(peak) < _MODEST_EXPONENT, direct, node)


def _at_least_one(node: Node) -> Node:
    """They also forget that some entry equals the maximum, and would let the sum fall to zero."""
    peak = peak_of_shifted_sum(node)
    return node if peak is None else ops.maximum(node, ops.where(peak > -np.inf, 1.0, 0.0))


def _unbroken_shift(node: Node) -> Node:
    """Any finite shift cancels, so a maximum of -inf need not jump to 0."""
    if not _is_shift(node):
        return node
    return ops.where(node.args[1] < np.inf, ops.maximum(node.args[1], -LARGEST), 0.0)


def restated_entries(target: FlatKernel) -> Node:
    """Sums keep their terms, which can then cancel a proposal's."""
    node = target.restricted(_optimised(rewrite([target.kernel.stable], _unshifted)[0]))
    for rule in (_at_least_one, _shifted_below_zero, _unbroken_shift, _saturating):
        (node,) = rewrite([node], rule)
    return node


def restated(target: FlatKernel) -> Node:
    return as_gamma_ratios(as_squares(restated_entries(target), target.inputs))
