"""Recognises a logistic or normal distribution function however it is spelled, and the complement of a chance."""

import math
from collections.abc import Callable

import numpy as np

from sievewalk.graph import ops
from sievewalk.graph.node import Node, broadcast, constant
from sievewalk.graph.rewrite import rebuild

# The symmetric distribution functions, each with its logarithm.
LOG_CDF: dict[str, Callable[[Node], Node]] = {"expit": ops.log_expit, "ndtr": ops.log_ndtr}
# op(x) = offset + slope * other(scale * x)
_RELATIVES = {
    "erf": (-1.0, 2.0, "ndtr", math.sqrt(2)),
    "erfc": (0.0, 2.0, "ndtr", -math.sqrt(2)),
    "tanh": (-1.0, 2.0, "expit", 2.0),
    "expm1": (-1.0, 1.0, "exp", 1.0),
}
_OTHER_TAIL = {
    "gammainc": "gammaincc",
    "gammaincc": "gammainc",
    "betainc": "betaincc",
    "betaincc": "betainc",
}
_DEEPEST = 8  # of the steps that are looked through


def moved(node: Node) -> tuple[Node, ...]:
    """The arguments whose entries the node only copies or chooses between."""
    if node.op in ("broadcast", "gather"):
        return node.args[:1]
    if node.op == "where":
        return () if node.detail else node.args[1:]
    return node.args if node.op == "concatenate" else ()


def moving(node: Node, sources: list[Node]) -> Node:
    """The same copy or choice, of other entries."""
    if node.op == "where":
        return broadcast(ops.where(node.args[0], *sources), node.shape)
    return rebuild(node, [*sources, *node.args[len(sources) :]])


def _number(node: Node) -> float | None:
    return float(node.value.item()) if node.is_constant and not node.shape else None


def _affine(node: Node, depth: int = _DEEPEST) -> tuple[float, float, Node]:
    """Two numbers and a core, such that the node is offset + slope * core."""
    if node.op in _RELATIVES:
        offset, slope, other, scale = _RELATIVES[node.op]
        return offset, slope, ops.apply(other, scale * node.args[0])
    if depth and node.op == "negative":
        offset, slope, core = _affine(node.args[0], depth - 1)
        return -offset, -slope, core
    for at in (0, 1) if depth and node.op in ("add", "subtract", "multiply", "divide") else ():
        number = _number(node.args[at])
        if number and math.isfinite(number) and (at or node.op != "divide"):
            offset, slope, core = _affine(node.args[1 - at], depth - 1)
            if node.op == "add":
                return offset + number, slope, core
            if node.op == "subtract":
                return (offset - number, slope, core) if at else (number - offset, -slope, core)
            scale = number if node.op == "multiply" else 1 / number
            return offset * scale, slope * scale, core
    return 0.0, 1.0, node


def _exponent(node: Node) -> Node | None:
    """The t of a node that is exp(t), or a power of a fixed base such as the 10 of Elo ratings."""
    if node.op == "power" and 0 < (base := _number(node.args[0]) or 0) < math.inf:
        return math.log(base) * node.args[1]
    return node.args[0] if node.op == "exp" else None


def as_logistic(node: Node) -> Node:
    """1 / (1 + exp(-t)), exp(t) / (1 + exp(t)) and exp(s + t) / (exp(s + t) + exp(s)) as expit(t)."""
    if node.op != "divide":
        return node
    above, below = node.args
    offset, slope, odds = _affine(below)
    if offset == slope == 1 and (t := _exponent(odds)) is not None:
        if above is odds:
            return ops.expit(t)
        if above.is_constant:
            return above * ops.expit(-t)
    for own, other in (below.args, below.args[::-1]) if below.op == "add" else ():
        if own is above and (t := _exponent(own)) is not None and (s := _exponent(other)) is not None:
            return ops.expit(t - s)
    return node


def complement(node: Node, depth: int = _DEEPEST) -> Node | None:
    """1 - node, if that can be had without a subtraction."""
    offset, slope, core = _affine(node)
    if offset == 1 and slope < 0:
        return -slope * core
    if node.is_constant:
        return 1 - node
    if node.op in LOG_CDF:
        return ops.apply(node.op, -node.args[0])
    if node.op in _OTHER_TAIL:
        return ops.apply(_OTHER_TAIL[node.op], *node.args)
    if node.op == "stdtr":
        return ops.apply("stdtr", node.args[0], -node.args[1])
    sources = [complement(each, depth - 1) for each in moved(node)] if depth else []
    if all(each is None or each.is_constant for each in sources):
        return None
    pairs = zip(moved(node), sources, strict=True)
    return canonical(moving(node, [1 - old if new is None else new for old, new in pairs]))


def cdf_argument(node: Node, family: str, depth: int = _DEEPEST) -> Node | None:
    """The t of a node that is family(t). The 0 and 1 that pad a table of chances are at infinite t."""
    if node.op == family:
        return node.args[0]
    if node.is_constant:
        ends = (node.value == 0) | (node.value == 1) | np.isnan(node.value)
        return (node - 0.5) * constant(np.inf) if ends.all() else None
    sources = []
    for each in moved(node) if depth else ():
        if (source := cdf_argument(each, family, depth - 1)) is None:
            return None
        sources.append(source)
    if node.op == "where" and sources and node.args[0] is ~(sources[0] >= np.inf):
        return sources[0] if sources[1].is_filled_with(np.inf) else None  # scipy.stats tests the upper end
    return moving(node, sources) if sources else None


def _cdf_from_log(x: Node) -> Node | None:
    """exp(x), if x is the log of a distribution function. A lognormal's and a log-logistic's are traced so."""
    if x.op == "log_ndtr":
        return ops.apply("ndtr", x.args[0])
    if x.op == "negative" and x.args[0].op == "logaddexp" and x.args[0].args[0].is_filled_with(0):
        return ops.expit(-x.args[0].args[1])
    return None


def _is_exponential(node: Node, depth: int = _DEEPEST) -> bool:
    """Whether each entry is an exponential or a constant."""
    sources = moved(node) if depth else ()
    if not sources:
        return node.op in ("exp", "constant")
    return all(_is_exponential(each, depth - 1) for each in sources)


def canonical(node: Node) -> Node:
    """An equal node, with `expit` or `ndtr` for their other spellings. Its arguments must be canonical already."""
    if node.op == "exp" and (cdf := _cdf_from_log(node.args[0])) is not None:
        return broadcast(cdf, node.shape)
    if node.op == "where":
        for family in LOG_CDF:
            argument = cdf_argument(node, family)
            if argument is not None and any(each.size == node.size for each in moved(node)):
                return broadcast(ops.apply(family, argument), node.shape)
    if node.op == "subtract" and not any(each.is_constant for each in node.args):
        # (1 - exp(a)) - (1 - exp(b)), as for a time that is known to lie in an interval
        first, last = map(complement, node.args)
        if first is not None and last is not None and _is_exponential(first) and _is_exponential(last):
            return last - first
    offset, slope, core = _affine(as_logistic(node))
    if offset == 0 and slope > 0 and (core.op in LOG_CDF or slope == 1):
        return slope * core
    if offset == -slope > 0 and not core.is_constant and (other := complement(core)) is not None:
        return offset * other
    if offset == 1 and slope == -1:
        return 1 - core
    return node
