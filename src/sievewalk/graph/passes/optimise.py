"""Rewrites that make a log-kernel cheaper, and change its value only by rounding."""

from collections.abc import Sequence

import numpy as np

from sievewalk.graph import arrays, ops
from sievewalk.graph.node import Node, ancestry
from sievewalk.graph.passes.groups import by_groups
from sievewalk.graph.passes.identities import cheaper, without_scale
from sievewalk.graph.passes.statistics import collapse
from sievewalk.graph.passes.terms import ONE, Sum, Term, is_logistic_rest, split
from sievewalk.graph.rewrite import rebuild, rewrite

_FEWEST_ENTRIES = 8
# log(1 + u) in place of log1p(u) errs by 1e-16 a row, which is nothing in a log density unless scaled up.
_LARGEST_HARMLESS_FACTOR = 100
_DISCONTINUOUS = ops.COMPARISONS | {"floor", "ceil", "rint", "trunc", "fmod", "to_int", "loop"}


def optimise(kernel: Node) -> Node:
    whole = split(simplify(kernel))
    return Sum([Term(ONE, ONE, value) for value in term_values(whole.terms)], whole.guards).value


def simplify(kernel: Node) -> Node:
    """Cheaper entries for large arrays, and sums over groups in place of rows. Terms stay apart."""
    return simple_forms(kernel)[kernel]


def simple_forms(kernel: Node) -> dict[Node, Node]:
    """What `simplify` makes of each node of the kernel."""
    ordered = ancestry([kernel])
    jumps = {node for node in ordered if node.op in _DISCONTINUOUS}
    exact = set(ancestry(jumps - _harmless_tests(kernel, ordered)))
    new: dict[Node, Node] = {}
    for node in ordered:
        new[node] = rebuild(node, [new[arg] for arg in node.args])
        if node not in exact and _is_total(new[node]):
            new[node] = by_groups(new[node])
        elif node not in exact and node.size >= _FEWEST_ENTRIES:
            new[node] = cheaper(new[node])
        elif new[node].op in ("less", "less_equal") and node.size >= _FEWEST_ENTRIES:
            new[node] = without_scale(new[node])
    return new


def _harmless_tests(kernel: Node, ordered: Sequence[Node]) -> set[Node]:
    """Tests of finiteness that cannot turn a rounding error into a jump of the kernel."""
    tests = [node.args[0] for node in ordered if node.op == "where" and node.detail]  # see `cancelling_shift`
    if any(node.op in ops.COMPARISONS and node.size == 1 and _tests_finiteness(node) for node in ordered):
        tests += [guard.violated for guard in split(kernel).guards if guard.implied]
    return set(ancestry(tests, lambda node: node.op in ops.COMPARISONS))


def _tests_finiteness(comparison: Node) -> bool:
    first, second = comparison.args
    return first is second or second.is_filled_with(np.inf) or second.is_filled_with(-np.inf)


def _is_total(node: Node) -> bool:
    return node.op == "reduce" and node.detail[0] == "add" and node.size == 1 and node.dtype is float


def term_values(terms: Sequence[Term]) -> list[Node]:
    """Each term's value, with sums over data collapsed, or their logs taken as the log of a product."""
    improved = [_improved(term, outermost=True) for term in terms]
    inner = iter(
        rewrite(
            [node for parts in improved for part in parts for node in (part.factor, part.summand)], _inner_sum
        )
    )
    return [
        Sum([Term(next(inner), part.weight, next(inner)) for part in parts]).unguarded for parts in improved
    ]


def _inner_sum(node: Node) -> Node:
    if not _is_total(node):
        return node
    parts = split(node)
    terms = [new for term in parts.terms for new in _improved(term, outermost=False)]
    return node if terms == parts.terms else arrays.reshape(Sum(terms, parts.guards).value, node.shape)


def _improved(term: Term, *, outermost: bool) -> list[Term]:
    factor, weight, summand = term
    if summand.size < _FEWEST_ENTRIES:
        return [term]
    if collapsed := collapse(term):
        return [collapsed]
    if not np.isin(weight.value, (0, 1)).all():
        return [term]
    harmless = outermost and factor.is_constant and abs(factor.value) <= _LARGEST_HARMLESS_FACTOR
    if is_logistic_rest(summand) and harmless:
        return _improved(Term(factor, weight, ops.log1p(ops.exp(summand.args[1]))), outermost=True)
    if summand.op == "logaddexp" and harmless and any(_is_finite_constant(arg) for arg in summand.args):
        first, second = summand.args
        # At a tie, the derivatives of `maximum` and `abs` take the same side, so their sum is right.
        larger = Term(factor, weight, ops.maximum(first, second))
        rest = ops.logaddexp(0.0, -abs(first - second))
        return [larger, *_improved(Term(factor, weight, rest), outermost=True)]
    if summand.op == "log" or (summand.op == "log1p" and harmless):
        factors = summand.args[0] if summand.op == "log" else 1 + summand.args[0]
        unweighted = ops.where(factors > 0, 1.0, np.nan)  # as 0 * log(0) is NaN
        return [Term(factor, ONE, arrays.reduce("add_logs", ops.where(weight > 0, factors, unweighted)))]
    return [term]


def _is_finite_constant(node: Node) -> bool:
    return node.is_constant and bool(np.isfinite(node.value).all())
