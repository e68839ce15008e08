"""The signs that the entries of a node can have, in exact arithmetic and leaving NaN aside."""

from collections.abc import Collection

from sievewalk.graph.node import Node, ancestry, without_repeats
from sievewalk.graph.passes.linear_forms import is_square
from sievewalk.graph.passes.probabilities import moved

Signs = frozenset[int]
POSITIVE, NONNEGATIVE, NONPOSITIVE = frozenset({1}), frozenset({0, 1}), frozenset({-1, 0})
ANY = NONNEGATIVE | NONPOSITIVE
_FIXED = dict.fromkeys(["exp", "expit", "ndtr", "cosh"], POSITIVE) | {"log_ndtr": frozenset({-1})}


class SignsOf:
    """Looks no further than it must, so that data are read only if their signs matter."""

    def __init__(self, positive: Collection[Node] = ()) -> None:
        self._known: dict[Node, Signs] = dict.fromkeys(positive, POSITIVE)

    def __call__(self, root: Node) -> Signs:
        known = self._known
        for node in ancestry([root], lambda each: each in known or each.op in _FIXED):
            if node not in known and (node is root or not node.is_constant):
                known[node] = self._of(node)
        return known[root]

    def _of(self, node: Node) -> Signs:
        if node.is_constant:
            data = without_repeats(node.value)
            low, high = (data.min(), data.max()) if data.size else (0, 0)
            absent = {-1: low >= 0, 0: low > 0 or high < 0, 1: high <= 0}
            return frozenset(sign for sign in ANY if not absent[sign])
        if node.op in _FIXED or not node.args:
            return _FIXED.get(node.op, ANY)
        if sources := moved(node):
            return frozenset().union(*map(self, sources))
        if node.op in ("absolute", "sqrt") or is_square(node):
            return NONNEGATIVE if 0 in self._known.get(node.args[0], ANY) else POSITIVE
        kind = node.detail[0] if node.op == "reduce" else node.op
        if kind in ("add", "subtract", "multiply", "divide") and ANY in map(self._known.get, node.args):
            return ANY
        if kind in ("to_float", "expm1", "log1p", "negative"):
            return frozenset(-each if kind == "negative" else each for each in self(node.args[0]))
        if kind == "power":
            return self(node.args[0]) | POSITIVE if self(node.args[0]) <= NONNEGATIVE else ANY
        if kind not in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "logaddexp"):
            return ANY
        pairs = [(a, b) for a in self(node.args[0]) for b in self(node.args[-1])]
        if kind in ("multiply", "divide"):
            return ANY if kind == "divide" and 0 in self(node.args[1]) else frozenset(a * b for a, b in pairs)
        if kind in ("maximum", "minimum"):
            return frozenset(map(max if kind == "maximum" else min, pairs))
        if kind == "logaddexp":
            return POSITIVE if min(map(max, pairs)) >= 0 else ANY
        pairs = [(a, -b if kind == "subtract" else b) for a, b in pairs]
        return ANY if any(a * b < 0 for a, b in pairs) else frozenset(a or b for a, b in pairs)
