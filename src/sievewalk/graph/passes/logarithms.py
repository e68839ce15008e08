"""Takes the logarithm of a formula without forming the formula, where that could round to 0, 1 or infinity."""

import math
from collections.abc import Container, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from sievewalk.graph import arrays, ops
from sievewalk.graph.node import Node, ancestry, constant
from sievewalk.graph.passes.identities import scaled_data
from sievewalk.graph.passes.linear_forms import is_square
from sievewalk.graph.passes.probabilities import LOG_CDF, canonical, cdf_argument, moved, moving
from sievewalk.graph.rewrite import rebuild

Ranges = Mapping[Node, tuple[float, float]]

_ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide", "negative", "power", "sqrt"})
_UNSIGNED = frozenset({"exp", "absolute", "sqrt", "cosh", "i0", "gammainc", "gammaincc", "stdtr", *LOG_CDF})
_MANY_FACTORS = 16  # of ordinary size, whose product may leave the doubles
# Sums of products of sums, deeper than this, are a recursion such as a filter's, which rescales itself.
_DEEPEST_SUMS = 3
_NEGLIGIBLE = -40.0  # the log of a number that vanishes beside 1
_FAR_TAIL = -1e150  # stands for minus infinity, at which the slope of log_ndtr is not finite


class Sign(IntEnum):
    """What it means if a node's logarithm is NaN."""

    NONNEGATIVE = 0
    UNKNOWN = 1  # that the node is negative
    MIXED = 2  # only that some part of it is


class Facts(NamedTuple):
    sign: Sign
    fragile: bool = False  # whether it may round to 0 or infinity where its logarithm is ordinary
    factors: int = 1
    sums: int = 0  # how deeply they are nested


def log_one_minus_exp(x: Node) -> Node:
    """Accurate even where the result is tiny (Maechler 2012, "Accurately computing log(1 - exp(-|a|))")."""
    return ops.where(x < -math.log(2), ops.log1p(-ops.exp(x)), ops.log(-ops.expm1(x)))


def _log_rest(x: Node) -> Node:
    """log(1 - exp(x)). For x = -exp(t), as in a complementary log-log link, it tends to t."""
    usual = ops.log(-ops.expm1(x))
    if x.op != "negative" or x.args[0].op != "exp":
        return usual
    t = x.args[0].args[0]
    return ops.where(t < _NEGLIGIBLE, t, usual)


def _log_gamma(node: Node) -> Node:
    """Of the gamma function, which changes sign at each pole, or of the beta function, a ratio of three."""
    arguments = node.args if node.op == "gamma" else (*node.args, node.args[0] + node.args[1])
    pairs = sum((ops.floor(ops.minimum(each, 0.0)) / 2 for each in arguments), constant(0.0))
    return ops.where(ops.equal(ops.floor(pairs), pairs), ops.apply(f"{node.op}ln", *node.args), np.nan)


def _log_cdf_difference(family: str, high: Node, low: Node) -> Node:
    if family == "expit":
        return ops.log_expit(high) + ops.log_expit(-low) + ops.log(-ops.expm1(low - high))
    # By symmetry the interval can be put on the left, where the distribution function keeps its digits.
    upper = ops.log_ndtr(ops.minimum(high, -low))
    lower = ops.log_ndtr(ops.maximum(ops.minimum(low, -high), _FAR_TAIL))
    return upper + ops.log(-ops.expm1(lower - upper))


def _cdf_difference(node: Node) -> tuple[str, Node, Node] | None:
    for family in LOG_CDF if node.op == "subtract" else ():
        high, low = (cdf_argument(each, family) for each in node.args)
        if high is not None and low is not None:
            return family, high, low
    return None


def peak_of_shifted_sum(node: Node) -> Node | None:
    """The largest exponent, if the node is a sum of exponentials from whose exponents that has been taken."""
    if node.op != "reduce" or node.detail[0] != "add":
        return None
    source = node.args[0]
    if source.op != "exp" or source.args[0].op != "subtract":
        return None
    exponents, peak = source.args[0].args
    while peak.op in ("broadcast", "gather", "where"):
        peak = peak.args[peak.op == "where"]
    own = peak.op == "reduce" and peak.args[0] is exponents and peak.detail == ("maximum", node.detail[1])
    return peak if own else None


def _parts(node: Node) -> tuple[Node, ...]:
    """The arguments from whose logarithms the node's may follow."""
    if node.dtype is not float:
        return ()
    if node.op == "power" or (node.op == "reduce" and node.detail[0] in ("add", "multiply")):
        return node.args[:1]
    return node.args if node.op in _ARITHMETIC else moved(node)


def _walk(root: Node, done: Container[Node] = ()) -> list[Node]:
    """The root and its parts, and theirs, each after its own."""
    ordered = ancestry([root], lambda node: node in done or not _parts(node))
    wanted = {root}
    for node in reversed(ordered):
        if node in wanted and node not in done:
            wanted.update(_parts(node))
    return [node for node in ordered if node in wanted and node not in done]


class Logarithms:
    """Remembers what it has found, so that the logs of one graph share their work."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._canonical: dict[Node, Node] = {}
        self._facts: dict[Node, Facts] = {}
        self._logs: dict[Node, Node] = {}

    def log(self, x: Node) -> Node:
        """log(x). That of a negative number stays NaN."""
        tidy = self._tidied(x)
        facts = self._facts_of(tidy)
        if facts.sums > _DEEPEST_SUMS:
            return ops.log(x)
        found = self._log(tidy)
        mixed = facts.fragile and facts.sign is Sign.MIXED
        return ops.where(ops.isnan(found), ops.log(x), found) if mixed else found

    def log1p(self, x: Node) -> Node:
        """log1p(x), in those forms only that keep the digits of a tiny result."""
        written, small = ops.log1p(x), self._tidied(x)
        whole = canonical(1 + small)
        if whole.op not in ("add", "subtract"):
            exact = all(each.op in ("exp", "constant", *LOG_CDF) or moved(each) for each in _walk(whole))
            return self.log(whole) if exact else written
        negated = small.op == "negative"
        size = small.args[0] if negated else small
        facts = self._facts_of(size)
        if not facts.fragile or facts.sign or facts.sums:
            return written
        if negated:
            return log_one_minus_exp(size.args[0]) if size.op == "exp" else written
        return ops.logaddexp(0.0, self._log(size))

    def _tidied(self, root: Node) -> Node:
        new = self._canonical
        for node in _walk(root, new):
            new[node] = canonical(rebuild(node, [new.get(each, each) for each in node.args]))
        return new[root]

    def _facts_of(self, root: Node) -> Facts:
        for node in _walk(root, self._facts):
            facts = self._learn(node, [self._facts[each] for each in _parts(node)])
            # The logarithm of a sturdy node is taken as it is.
            self._facts[node] = (
                facts if facts.fragile else facts._replace(sign=min(facts.sign, Sign.UNKNOWN), sums=0)
            )
        return self._facts[root]

    def _is_chance(self, node: Node) -> bool:
        """Whether it is known to lie between 0 and 1."""
        while node.op in ("broadcast", "gather"):
            node = node.args[0]
        if node.op == "exp" and node.args[0].op == "negative":
            return not self._facts_of(node.args[0].args[0]).sign
        low, high = self._ranges.get(node, (-np.inf, np.inf))
        return node.op in LOG_CDF or (low >= 0 and high <= 1)

    def _learn(self, node: Node, parts: list[Facts]) -> Facts:
        if not parts:
            if node.is_constant:
                return Facts(Sign(int((node.value < 0).any())), factors=0)
            unsigned = node.op in _UNSIGNED or self._ranges.get(node, (-1, 1))[0] >= 0
            return Facts(Sign(not unsigned), node.op in ("exp", "cosh", "gamma", "beta", *LOG_CDF))
        signs, first = [each.sign for each in parts], parts[0]
        fragile, sums = any(each.fragile for each in parts), max(each.sums for each in parts)
        combined = Sign.MIXED if any(signs) else Sign.NONNEGATIVE
        if moved(node):
            return Facts(max(signs), fragile, max(each.factors for each in parts), sums)
        if node.op == "sqrt":
            return first if fragile else Facts(Sign.NONNEGATIVE)
        if is_square(node) and first.sign:
            return Facts(Sign.NONNEGATIVE)
        if node.op in ("multiply", "divide"):
            factors = min(sum(each.factors for each in parts), _MANY_FACTORS)
            # A scale such as exp(log_sigma) is no reason to take the log of each row's other factors.
            least = 2 if any(x.is_constant for x in node.args) else node.size
            pairs = zip(node.args, parts, strict=True)
            wide = any(own.fragile and x.size >= min(least, node.size) for x, own in pairs)
            fragile = wide or factors == _MANY_FACTORS
            return Facts(combined if all(signs) else max(signs), fragile, factors, sums)
        if node.op == "power":
            exponent = node.args[1]
            modest = exponent.is_constant and abs(exponent.value).max() < _MANY_FACTORS
            return Facts(combined, fragile or not modest or not first.sign, first.factors, sums)
        if node.op == "reduce" and node.detail[0] == "multiply":
            return Facts(combined, True, sums=sums)
        if node.op == "reduce":
            return Facts(combined, fragile and peak_of_shifted_sum(node) is None, sums=sums + 1)
        if node.op == "add":
            nested = max(own.sums + (x.op != "add") for x, own in zip(node.args, parts, strict=True))
            return Facts(combined, fragile, sums=nested)
        if _cdf_difference(node):
            return Facts(Sign.UNKNOWN, True)
        if node.op == "subtract":
            from_one = node.args[0].is_filled_with(1)
            sign = Sign(not (from_one and self._is_chance(node.args[1])))
            plain = not any(signs) and not sums
            return Facts(sign, plain and parts[1].fragile and (from_one or first.fragile), sums=1)
        return Facts(Sign.UNKNOWN)

    def _opens(self, node: Node) -> bool:
        """Whether to work from the logs of its parts. A sturdy product is opened if its logs cost nothing a row."""
        facts = self._facts[node]
        if facts.fragile or facts.sign or node.op not in ("multiply", "divide", "sqrt"):
            return facts.fragile
        unsigned = not any(self._facts[each].sign for each in _parts(node))
        return unsigned and scaled_data(node) is not None

    def _log(self, root: Node) -> Node:
        if not self._facts_of(root).fragile:
            return ops.log(root)
        pending = [root]
        while pending:
            node = pending[-1]
            opens = self._opens(node)
            needed = _parts(node) if opens and not _cdf_difference(node) else ()
            if missing := [each for each in needed if each not in self._logs]:
                pending += missing
            elif pending.pop() not in self._logs:
                logs = [self._logs[each] for each in needed]
                self._logs[node] = self._combine(node, logs) if opens else ops.log(node)
        return self._logs[root]

    def _combine(self, node: Node, logs: list[Node]) -> Node:
        if node.op == "exp":
            return node.args[0]
        if node.op == "cosh":
            return ops.logaddexp(node.args[0], -node.args[0]) - math.log(2)
        if node.op in LOG_CDF:
            return LOG_CDF[node.op](node.args[0])
        if node.op in ("gamma", "beta"):
            return _log_gamma(node)
        if found := _cdf_difference(node):
            return _log_cdf_difference(*found)
        if moved(node):
            return moving(node, logs)
        if node.op == "multiply":
            return self._factor(node.args[0], logs[0]) + self._factor(node.args[1], logs[1])
        if node.op == "divide":
            return self._factor(node.args[0], logs[0]) + self._factor(node.args[1], -logs[1])
        first, last = logs[0], logs[-1]
        if node.op == "reduce":
            kind, axes = node.detail
            return arrays.logsumexp(first, axes) if kind == "add" else arrays.total(first, axes)
        if node.op == "power":
            return ops.where(ops.equal(node.args[1], 0.0), 0.0, node.args[1] * first)
        if node.op == "subtract":
            return first + _log_rest(last - first)
        if node.op == "add":
            return ops.logaddexp(*((last, first) if last.is_constant else logs))
        return first / 2

    def _factor(self, node: Node, term: Node) -> Node:
        """A factor's term in the log of a product. If it has overflowed, the product is unknown, as inf * 0 is."""
        if self._opens(node) or node.op in ("constant", "variable") or moved(node):
            return term
        collapses = node.size > 1 and scaled_data(node)  # which a test of each row would prevent
        return term if collapses else ops.where(ops.equal(term, np.inf), np.nan, term)
