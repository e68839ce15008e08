"""Rewrites a kernel so that rounding does not turn an ordinary density into zero, infinity or NaN."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sievewalk.graph import loops, ops
from sievewalk.graph.calls import is_call
from sievewalk.graph.node import Array, Node, ancestry, broadcast, constant
from sievewalk.graph.passes.logarithms import Logarithms, Ranges
from sievewalk.graph.passes.probabilities import as_logistic, moved
from sievewalk.graph.passes.terms import is_logistic_rest
from sievewalk.graph.rewrite import rebuild
from sievewalk.graph.values import is_elementwise

Addend = tuple[Array, Node]  # data times an unknown
_DEEPEST = 5  # of the sums and multiples that are looked through


def stabilise(kernel: Node, ranges: Ranges | None = None) -> Node:
    """The same function in exact arithmetic, but for 0 * log(0), which is 0.

    `ranges` has the bounds of variables, within which it must be so.
    """
    return stable_forms([kernel], ranges or {})[kernel]


def stable_forms(roots: Sequence[Node], ranges: Ranges) -> dict[Node, Node]:
    """What `stabilise` makes of each node that the roots use."""
    logarithms, new = Logarithms(ranges), dict[Node, Node]()
    for old in ancestry(roots):
        node = rebuild(old, [new[arg] for arg in old.args])
        if node.op in ("log", "log1p"):
            node = (logarithms.log if node.op == "log" else logarithms.log1p)(node.args[0])
        elif node.op == "loop" and not is_call(node):  # a subroutine is made stable once, when it is recorded
            inner = stable_forms(node.detail.results, {})
            node = loops.with_results(node, [inner[each] for each in node.detail.results])
        elif node.op == "divide" and node.args[0].op in ("exp", "power"):
            node = as_logistic(node)
        elif old.op == node.op == "multiply":
            for weight, logarithm in (old.args, old.args[::-1]):
                if logarithm.op in ("log", "log1p") and _has_zeros(weight) and _may_vanish(new[logarithm]):
                    node = _weighted(new[weight], new[logarithm])
        elif node.op in ("add", "subtract") and node.dtype is float:
            node = _log_chances(node)
        new[old] = node if node.op == "loop" else broadcast(node, old.shape)
    return new


def _has_zeros(weight: Node) -> bool:
    """Whether it is data with zeros, or is made of integers such as latent labels."""
    if weight.is_constant:
        return not weight.value.all()
    return any(each.op in ("to_float", "where") for each in (weight, *weight.args))


def _may_vanish(logarithm: Node) -> bool:
    """Whether it may be minus infinity inside the supports, which leave out their ends."""
    for node in ancestry([logarithm], lambda each: not (each.op in ("add", "subtract") or moved(each))):
        if node.is_constant and (node.value == -np.inf).any():
            return True
        if node.op in ("log", "log1p") and not _is_parameter(node.args[0]) and not is_logistic_rest(node):
            return True
    return False


def _is_parameter(node: Node, depth: int = _DEEPEST) -> bool:
    """Or its complement, or a product of such and data without zeros."""
    if node.is_constant:
        return bool(node.value.all())
    if node.op in ("broadcast", "gather", "negative"):
        parts = node.args[:1]
    elif node.op in ("multiply", "divide"):
        parts = node.args
    else:
        parts = node.args[1:] if node.op == "subtract" and node.args[0].is_filled_with(1) else ()
    if not parts or not depth:
        return node.op == "variable"
    return all(_is_parameter(each, depth - 1) for each in parts)


def _weighted(weight: Node, logarithm: Node) -> Node:
    """The product, with 0 * log(0) as 0. The log of a negative number stays NaN."""
    absent = ops.equal(weight, 0.0)
    if logarithm.op not in ("log", "log1p"):
        return weight * ops.where(absent & ops.equal(logarithm, -np.inf), 0.0, logarithm)
    x, root = logarithm.args[0], 0.0 if logarithm.op == "log" else -1.0
    return weight * ops.apply(logarithm.op, ops.where(absent & (x >= root), root + 1, x))


def _addends(node: Node, weight: Array, wanted: Node | None, depth: int = _DEEPEST) -> Iterator[Addend]:
    """Multiples whose sum is the weight times the node. The wanted node is left whole."""
    first, last = (
        (node.args[0], node.args[-1]) if depth and node.args and node is not wanted else (None, None)
    )
    if first is None or last is None:
        yield weight, node
    elif node.op == "negative":
        yield from _addends(first, -weight, wanted, depth - 1)
    elif node.op in ("add", "subtract"):
        yield from _addends(first, weight, wanted, depth - 1)
        yield from _addends(last, weight if node.op == "add" else -weight, wanted, depth - 1)
    elif node.op == "multiply" and (first.is_constant or last.is_constant):
        data, unknown = (first, last) if first.is_constant else (last, first)
        yield from _addends(unknown, weight * data.value, wanted, depth - 1)
    else:
        yield weight, node


def _log_odds(node: Node) -> Node | None:
    """The t of log(1 + exp(t))."""
    for zero, odds in (node.args, node.args[::-1]) if node.op == "logaddexp" else ():
        if zero.is_filled_with(0):
            return odds
    return None


def _is_near(node: Node, depth: int = 3) -> bool:
    """A quick test for a log chance among the addends."""
    if node.op in ("logaddexp", "log_ndtr"):
        return True
    linear = depth and node.op in ("add", "subtract", "negative", "multiply")
    return bool(linear) and any(_is_near(each, depth - 1) for each in node.args)


def _log_chances(node: Node) -> Node:
    """y t - n log(1 + exp(t)) as y log(p) + (n - y) log(1 - p), whose terms have one sign and cannot cancel."""
    if not _is_near(node):
        return node
    addends = list(_addends(node, np.ones(()), None))
    for chance in dict.fromkeys(each for _, each in addends):
        if chance.op == "log_ndtr":
            pair = (chance, ops.log_ndtr(-chance.args[0]))
            weights = [_weight_of(each, addends) for each in pair]
            if weights[1].any() and (merged := _either(chance.args[0], weights, ops.log_ndtr)) is not None:
                return merged + _sum_without(pair, addends)
        elif (odds := _log_odds(chance)) is not None and (found := _binomial(node, chance, odds)) is not None:
            return found
    return node


def _binomial(node: Node, chance: Node, odds: Node) -> Node | None:
    sign, index = (-1.0, odds.args[0]) if odds.op == "negative" else (1.0, odds)
    views = [(index, constant(0.0))]
    if index.op == "add":  # an offset that the user left out of the linear part
        views += [(rest, data) for rest, data in (index.args, index.args[::-1]) if data.is_constant]
    for linear, offset in views:
        addends, mirror = list(_addends(node, np.ones(()), linear)), ops.logaddexp(0.0, -odds)
        own, slope, mirrored = (_weight_of(each, addends) for each in (chance, linear, mirror))
        weights = [sign * slope - mirrored, -own - sign * slope]  # of log(p) and log(1 - p)
        if (
            not own.any()
            or (weights[0] * weights[1] < 0).any()
            or not np.isfinite(slope * offset.value).all()
        ):
            continue
        both = _either(odds, weights[::-1], _log_failure) if slope.any() or mirrored.any() else None
        if both is None and slope.any():
            parts = zip(weights, (odds, -odds), strict=True)
            both = sum((each * ops.log_expit(t) for each, t in parts if each.any()), constant(0.0))
        if both is not None:
            rest = _sum_without((chance, linear, mirror), addends)
            return both + (rest if offset.is_filled_with(0) else rest - slope * offset.value)
    return None


def _log_failure(t: Node) -> Node:
    """log(1 - expit(t)), which needs no change of sign in each row, as log_expit(t) does."""
    return -ops.logaddexp(0.0, t)


def _either(t: Node, weights: list[Array], log_chance: Callable[[Node], Node]) -> Node | None:
    """One function for each row in place of two, if each row is a success or a failure and has its own t."""
    if max(each.size for each in weights) != t.size or np.broadcast(*weights).shape != t.shape:
        return None
    region = ancestry([t], lambda each: each.size < t.size or not is_elementwise(each))
    by_row = any(each.size == t.size and each.op in ("constant", "reduce") for each in region)
    if not by_row or (weights[0] * weights[1]).any():
        return None
    return _data(weights[0] + weights[1]) * log_chance(_data(np.where(weights[0] != 0, 1.0, -1.0)) * t)


def _data(values: Array) -> Node:
    return constant(values.flat[0] if values.min() == values.max() else values)


def _weight_of(node: Node, addends: list[Addend]) -> Array:
    return np.asarray(sum((weight for weight, each in addends if each is node), 0.0))


def _sum_without(nodes: tuple[Node, ...], addends: list[Addend]) -> Node:
    return sum((constant(weight) * each for weight, each in addends if each not in nodes), constant(0.0))
