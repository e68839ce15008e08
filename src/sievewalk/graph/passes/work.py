"""A count of the arithmetic in a graph. Plans are chosen by it, so that they never depend on the clock."""

import functools
from collections.abc import Sequence

from sievewalk.graph import ops
from sievewalk.graph.calls import is_call
from sievewalk.graph.loops import Body
from sievewalk.graph.node import Node, ancestry

# In multiplications. Any other elementwise op is a polynomial or a library call.
_FUNCTION, _CALLBACK = 25, 50_000
_FREE = dict.fromkeys(["constant", "variable", "broadcast", "gather", "item", "held"], 0)
_SIMPLE = dict.fromkeys(
    [*ops.COMPARISONS, *ops.BITWISE, *ops.INTEGRAL, "where", "fma", "floor", "concatenate"], 1
)
_EACH_ENTRY = _FREE | _SIMPLE | {"divide": 8, "sqrt": 8, "logaddexp": 2 * _FUNCTION}


def work(roots: Sequence[Node]) -> float:
    return sum(map(_own_work, ancestry(roots)))


def _work_of_loop(body: Body) -> float:
    return float(body.turns or 1) * (1 + work(body.results))


_work_of_call = functools.lru_cache(maxsize=64)(_work_of_loop)


def _own_work(node: Node) -> float:
    if node.op == "loop":
        return _work_of_call(node.detail) if is_call(node) else _work_of_loop(node.detail)
    if node.op == "callback":
        return _CALLBACK
    if node.op in ("reduce", "scatter_add"):
        return node.args[0].size * (1 if node.op == "reduce" else 4)
    if node.op in ("cholesky", "solve_lower", "solve_symmetric"):
        return node.size * (node.shape[0] / 2 + 4)
    if node.op == "eigh":
        return node.size * (6 * node.shape[1] + 80)
    if node.op == "sparse_ldl":  # indexing costs more than the arithmetic
        return float(2 * node.detail + 30 * node.size)
    if node.op == "sparse_solve":
        return 4 * node.args[2].size + 8 * node.size
    return node.size * _EACH_ENTRY.get(node.op, _FUNCTION)
