"""Rewrite differences such as `gammaln(a + 2) - gammaln(a)` as one slowly rising function, for bounds only.

Each log-gamma is so curved that their difference has useful bounds only on cells of width sqrt(a), which is
too many for a heavy tail.
"""

from collections import defaultdict

from sievewalk.graph import Node, constant, ops
from sievewalk.graph.node import ancestry
from sievewalk.graph.rewrite import rebuild

# The factor of each term in a sum of scalars. The constant term is that of `_ONE`.
type Combination = dict[Node, float]
_ONE = constant(1.0)
_LARGEST_OFFSET = 1e3  # of a pair's lesser argument: beyond this, rounding would need more slack


def _scaled_parts(node: Node) -> list[tuple[float, Node]]:
    """The node as a sum of multiples of its arguments, or nothing if it is not one."""
    if node.shape or node.op not in ("add", "subtract", "negative", "to_float", "multiply", "divide"):
        return []
    first, last = node.args[0], node.args[-1]
    if node.op in ("add", "subtract"):
        return [(1.0, first), (1.0 if node.op == "add" else -1.0, last)]
    if first is last:
        return [] if len(node.args) > 1 else [(-1.0 if node.op == "negative" else 1.0, first)]
    if last.is_constant and last.value != 0:
        return [(float(last.value if node.op == "multiply" else 1 / last.value), first)]
    return [(float(first.value), last)] if first.is_constant and node.op == "multiply" else []


def _combination(root: Node) -> Combination:
    factors: Combination = defaultdict(float, {root: 1.0})
    for node in reversed(ancestry([root], lambda each: not _scaled_parts(each))):
        parts = [(float(node.value), _ONE)] if node.is_constant and node is not _ONE else _scaled_parts(node)
        factor = factors.pop(node, 0.0) if parts else 0.0
        for scale, part in parts:
            factors[part] += factor * scale
    return factors


def _paired(node: Node) -> Node:
    terms = _combination(node)
    families: dict[tuple[tuple[Node, float], ...], list[tuple[float, Node]]] = defaultdict(list)
    for term in terms:
        if term.op == "gammaln":
            argument = _combination(term.args[0])
            offset = argument.pop(_ONE, 0.0)
            if len(argument) == 1:
                families[tuple(argument.items())].append((offset, term))
    for family in families.values():
        (least, base), *others = sorted(family, key=lambda pair: pair[0])
        for offset, term in others if abs(least) <= _LARGEST_OFFSET else ():
            if offset > least and sum(terms[each] for _, each in family if each in terms) == 0:
                factor = terms.pop(term)
                terms[base] += factor
                terms[ops.apply("log_rising", base.args[0], offset - least)] = factor
    if not any(term.op == "log_rising" for term in terms):
        return node
    paired = sum((factor * term for term, factor in terms.items() if factor), constant(0.0))
    return ops.apply("meet", paired, node)


def as_gamma_ratios(root: Node) -> Node:
    nodes = ancestry([root])
    if sum(node.op == "gammaln" and not node.shape for node in nodes) < 2:
        return root
    whole_sums = {root} | {arg for node in nodes if not _scaled_parts(node) for arg in node.args}
    new: dict[Node, Node] = {}
    for node in nodes:
        new[node] = rebuild(node, [new[arg] for arg in node.args])
        if node in whole_sums and node.dtype is float and _scaled_parts(new[node]):
            new[node] = _paired(new[node])
    return new[root]
