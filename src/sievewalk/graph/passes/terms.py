"""Splits a log-kernel into a sum of terms, and the guards that make it zero density."""

import math
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sievewalk.graph import arrays, ops
from sievewalk.graph.node import Node, Shape, ancestry, compact, constant
from sievewalk.graph.passes.cancellation import is_offset, regrouped

ONE = constant(1.0)


class Term(NamedTuple):
    """factor * sum(weight * summand). The factor is a scalar, and the weight is constant."""

    factor: Node
    weight: Node
    summand: Node

    @property
    def entries(self) -> Node:
        return self.weight * self.summand

    @property
    def value(self) -> Node:
        return self.factor * arrays.total(self.entries)


class Guard(NamedTuple):
    """The kernel is `fill` (-inf or NaN) if any entry is `violated`. If `implied`, the terms say so too."""

    violated: Node
    fill: float
    implied: bool = False


@dataclass
class Sum:
    terms: list[Term] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)

    @property
    def unguarded(self) -> Node:
        return sum((term.value for term in self.terms), constant(0.0))

    @property
    def value(self) -> Node:
        result = self.unguarded
        for guard in reversed(self.guards):
            result = ops.where(arrays.any_true(guard.violated), guard.fill, result)
        return result


def split(kernel: Node) -> Sum:
    """The terms of the sum of the node's entries."""
    return _Splitter(kernel, ()).result


def split_by_source(kernel: Node, marked: Container[Node], extra: Node) -> tuple[Sum, list[Node | None]]:
    """The split of a scalar kernel plus `extra`, and the source of each term.

    That is `extra`, or else the outermost marked node that the term is an addend of. It may be None.
    """
    splitter = _Splitter(kernel, marked, extra)
    return splitter.result, splitter.sources


class _Part(NamedTuple):
    """factor * sum(weight * node), where the sum runs over `domain`."""

    node: Node
    factor: Node
    weight: Node
    domain: Shape


class _Splitter:
    def __init__(self, kernel: Node, marked: Container[Node], *extras: Node) -> None:
        self.result = Sum()
        self.sources: list[Node | None] = []
        self.widest: dict[Node, int] = {}
        for node in ancestry([kernel, *extras]):
            own = node.size if node.op not in ("variable", "constant") else 1
            self.widest[node] = max([own, *(self.widest[arg] for arg in node.args)])
        self.opened: Counter[tuple[Node, Node]] = Counter()
        self.added: set[Node] = set()
        self.logistic: dict[Node, int] = {}
        pending: list[tuple[_Part, Node | None]] = [
            (_Part(each, ONE, ONE, ()), each) for each in extras if not each.is_filled_with(0)
        ]
        pending.append((_Part(ops.cast(kernel, float), ONE, ONE, kernel.shape), None))
        while pending:
            part, source = pending.pop()
            if source is None and part.node in marked:
                source = part.node
            if _is_positive(part):
                self.added.add(part.node)
            # Opening a node only a few times keeps a shared recursion from being expanded along every path.
            self.opened[part.node, part.weight] += 1
            pieces = self._open(part) if self.opened[part.node, part.weight] <= 3 else None
            if pieces is None:
                self._keep(part, source)
            else:
                pending += [(piece, source) for piece in reversed(pieces)]
        self.result.guards = [guard._replace(implied=self._is_implied(guard)) for guard in self.result.guards]

    def _keep(self, part: _Part, source: Node | None) -> None:
        weight, summand = compact(part.weight), compact(part.node)
        if weight.size > 1:  # data that multiply one parameter add up beforehand
            summed = [
                axis for axis in range(-weight.ndim, 0) if axis < -summand.ndim or summand.shape[axis] == 1
            ]
            repeats = math.prod(part.domain) // (weight * summand).size
            weight = arrays.total(weight, summed, keepdims=True)
        else:
            repeats = math.prod(part.domain) // summand.size
        factor = part.factor * repeats
        if weight.size == 1:
            factor, weight = factor * arrays.reshape(weight, ()), ONE
        terms, term = self.result.terms, Term(factor, weight, summand)
        if is_logistic_rest(summand) and factor.is_constant:
            at = self.logistic.setdefault(summand, len(terms))
            if at < len(terms):  # successes and failures share it
                weights = (terms[at].factor * terms[at].weight + factor * weight).value
                alike = weights.min() == weights.max()
                terms[at] = (
                    Term(constant(weights.max()), ONE, summand)
                    if alike
                    else Term(ONE, constant(weights), summand)
                )
                if self.sources[at] is not source:
                    self.sources[at] = None
                return
        terms.append(term)
        self.sources.append(source)

    def _open(self, part: _Part) -> list[_Part] | None:
        node, factor, weight, domain = part
        if node.dtype is not float or not node.args:
            return None
        first, last = node.args[0], node.args[-1]
        if node.op in ("broadcast", "negative"):
            return [_Part(first, -factor if node.op == "negative" else factor, weight, domain)]
        if node.op in ("add", "subtract"):
            if any(arg.is_constant for arg in node.args) and node.size == 1 and self._width(node) == 1:
                return None  # x - 1e9 is exact, and its pieces times a factor would not be
            if node.size > 1 and (is_offset(first) or is_offset(last)):
                return None
            if node.size > 1 and (apart := regrouped(node)) is not None:
                return [part._replace(node=each) for each in apart] or None
            signed = -factor if node.op == "subtract" else factor
            return [part._replace(node=first), _Part(last, signed, weight, domain)]
        if node.op in ("multiply", "divide"):
            return self._open_product(part)
        if node.op == "where":
            return self._open_guard(part)
        if weight is ONE and (node.op == "concatenate" or _only_sums_or_reorders(node)):
            repeated = factor * (math.prod(domain) // node.size)
            pieces = node.args if node.op == "concatenate" else [first]
            return [_Part(piece, repeated, ONE, piece.shape) for piece in pieces]
        return None

    def _width(self, node: Node) -> int:
        return self.widest.get(node, node.size)

    def _open_product(self, part: _Part) -> list[_Part] | None:
        first, last = part.node.args
        dividing = part.node.op == "divide"
        if first is last:
            return None
        for inner, outer in [(first, last)] if dividing else [(first, last), (last, first)]:
            multiplier = 1 / outer if dividing else outer
            if outer.is_constant and not np.isfinite(multiplier.value).all():
                return None
            if outer.is_constant and outer.size > 1:
                return [part._replace(node=inner, weight=part.weight * multiplier)]
            if outer.size == 1 and (
                outer.is_constant or inner.size > 1 or self._width(inner) > self._width(outer)
            ):
                return [part._replace(node=inner, factor=part.factor * arrays.reshape(multiplier, ()))]
        for scaled, other in [] if dividing else [(first, last), (last, first)]:
            if scaled.op == "negative" and scaled.args[0] is other:
                return [part._replace(node=-(other * other))]
            if scaled.op in ("multiply", "divide") and scaled.args[0] is other:  # (r / s) * r
                return [part._replace(node=ops.apply(scaled.op, other * other, scaled.args[1]))]
            if scaled.op == "multiply" and scaled.args[1] is other:  # (w * r) * r
                return [part._replace(node=scaled.args[0] * (other * other))]
        return None

    def _open_guard(self, part: _Part) -> list[_Part] | None:
        condition, chosen, otherwise = part.node.args
        for violated, fill, rest in [(condition, chosen, otherwise), (~condition, otherwise, chosen)]:
            if fill.is_constant and fill.size == 1:
                number = fill.value.item()
                if math.isnan(number) or (number == -math.inf and _is_positive(part)):
                    self.result.guards += [Guard(each, number) for each in alternatives(violated)]
                    return [part._replace(node=rest)]
        return None

    def _is_implied(self, guard: Guard) -> bool:
        """Whether the guard only tests that a part of the sum is finite."""
        tested = [node for node in ancestry([guard.violated], self.added.__contains__) if node in self.added]
        return any(
            guard.violated
            in (~ops.isfinite(node), ops.isnan(node), ops.equal(node, -np.inf), ops.equal(abs(node), np.inf))
            for node in tested
        )


def is_logistic_rest(node: Node) -> bool:
    """Whether the node is logaddexp(0, -abs(x)), which is never infinite."""
    if node.op != "logaddexp" or not node.args[0].is_filled_with(0):
        return False
    return node.args[1].op == "negative" and node.args[1].args[0].op == "absolute"


def _is_positive(part: _Part) -> bool:
    return part.factor.is_constant and bool(part.factor.value > 0 and (compact(part.weight).value > 0).all())


def _only_sums_or_reorders(node: Node) -> bool:
    if node.op == "reduce":
        return bool(node.detail[0] == "add")
    if (
        node.op != "gather"
        or node.size != node.args[0].size
        or not all(each.is_constant for each in node.args[1:])
    ):
        return False
    flat = np.ravel_multi_index([each.value for each in node.args[1:]], node.args[0].shape, mode="clip")
    return bool((np.bincount(np.ravel(flat), minlength=node.size) == 1).all())


def alternatives(violated: Node) -> Iterable[Node]:
    """Smaller conditions, such that the whole is true somewhere exactly if one of them is."""
    pending, seen = [violated], set()
    while pending:
        node = compact(pending.pop())
        negated = node.op == "bitwise_xor" and node.args[1].is_filled_with(True)
        core, joiner = (node.args[0], "bitwise_and") if negated else (node, "bitwise_or")
        if node in seen or node.is_filled_with(False):
            continue
        seen.add(node)
        if core.op == joiner or (core.op == "reduce" and core.detail[0] == joiner):
            pending += [~arg if negated else arg for arg in core.args]
        else:
            yield node
