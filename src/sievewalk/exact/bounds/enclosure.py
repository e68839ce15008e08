"""Walk a graph, carrying bounds in place of values."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sievewalk.exact.bounds.affine import AFFINE, mean_value, tightened
from sievewalk.exact.bounds.functions import FUNCTIONS, MONOTONE
from sievewalk.exact.bounds.structure import STRUCTURE, filled, moved, reduction
from sievewalk.graph import Array, Node, Shape, arrays, constant, intervals, ops, variable
from sievewalk.graph.intervals import NEVER, Bounds, Form, known, select, unbounded
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import NotDifferentiableError, partial_derivative
from sievewalk.graph.values import is_elementwise

RULES = {**intervals.ARITHMETIC, **FUNCTIONS}
# A loop that may still be going after this many steps is given no bounds.
_MOST_OPEN_STEPS = 1000
# NumPy's overhead for one op is worth about this many entries.
_OVERHEAD = 300
_CAN_UNDERFLOW = frozenset(
    {"multiply", "divide", "power", "exp", "exp2", "expit", "ndtr", "erfc", "beta", "k0", "k1", "exp1"}
    | {"gammainc", "gammaincc", "betainc", "betaincc", "stdtr"}
)
# These have no rule for negative arguments.
_PARTLY_KNOWN = frozenset({"betaln", "beta", "iv", "kv"})
_UNBOUNDED = frozenset({"callback", "eigh", "solve_symmetric"})

Watcher = Callable[[Node, Bounds], None]


class Enclosure:
    """Bounds on the outputs, given bounds on the inputs."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        nodes = ancestry(outputs, set(inputs).__contains__)
        self._constants = {node: known(node.value) for node in nodes if node.is_constant}
        self._steps = [node for node in nodes if not node.is_constant and node not in self.inputs]
        self._last_use = {arg: node for node in self._steps for arg in node.args if arg not in self.outputs}
        self._inner = {node: inner for node in self._steps if (inner := _inner_graph(node))}
        self.widest: int = max(
            [node.size for node in self._steps] + [each.widest for each in self._inner.values()] + [1]
        )
        self.unknown_ops: set[str] = {
            node.op
            for node in self._steps
            if node.op in _UNBOUNDED or (is_elementwise(node) and node.op not in (*RULES, "fma"))
        }.union(*(each.unknown_ops for each in self._inner.values()))
        # The entries computed for each box, and the overhead of one call in the same unit.
        self.cost, self.overhead = sum(node.size for node in self._steps) + 1, _OVERHEAD * len(self._steps)
        for node, inner in self._inner.items():
            repeats = max(1, node.detail.length) if node.op == "loop" else 1
            self.cost += repeats * inner.cost
            self.overhead += repeats * inner.overhead

    def __call__(self, *given: Bounds, watch: Watcher | None = None) -> list[Bounds]:
        values: dict[Node, Any] = {**self._constants, **dict(zip(self.inputs, given, strict=True))}
        with np.errstate(all="ignore"):
            for node in self._steps:
                args = [values[arg] for arg in node.args]
                if node.op == "loop":
                    values[node] = self._loop(node, args, watch)
                elif node.op == "callback":
                    values[node] = [unbounded()] * len(node.detail.results)
                else:
                    values[node] = _shaped(self._step(node, args, watch), node.shape, node.dtype)
                    if watch is not None:
                        watch(node, values[node])
                for arg in set(node.args):
                    if self._last_use.get(arg) is node:
                        del values[arg]
        return [values[node] for node in self.outputs]

    def _step(self, node: Node, args: list[Bounds], watch: Watcher | None) -> Bounds:
        if node in self._inner:
            return self._inner[node](*args, watch=watch)[0]
        if node.op in STRUCTURE:
            return STRUCTURE[node.op](node, *args)
        rule = logical if node.dtype is bool else elementwise
        return reduction(node, args[0], rule) if node.op == "reduce" else rule(node.op, *args)

    def _loop(self, node: Node, args: list[Bounds], watch: Watcher | None) -> list[Bounds]:
        body, count = node.detail, len(node.detail.carried)
        limit, carried, captured = args[0], args[1 : count + 1], args[count + 1 :]
        steps = min(limit.high.max(), body.length) if body.outputs else limit.high.max()
        rows: list[list[Bounds]] = []
        while len(rows) < steps:
            going = elementwise("less", known(len(rows)), limit)
            going = logical("bitwise_and", going, carried[0]) if body.masked else going
            if not going.high.any():
                break
            if len(rows) >= max(body.length, _MOST_OPEN_STEPS):
                carried = [elementwise("where", going, unbounded(), old) for old in carried]
                break
            results = self._inner[node](known(len(rows)), *carried, *captured, watch=watch)
            if not going.low.all():
                olds = carried + [known(0)] * len(body.outputs)
                results = [
                    elementwise("where", going, new, old) for new, old in zip(results, olds, strict=True)
                ]
            carried = [
                _shaped(x, like.shape, like.dtype) for x, like in zip(results, body.carried, strict=False)
            ]
            rows.append(results[count:])
        rows += [[known(0)] * len(body.outputs)] * (body.length - len(rows))
        return carried + [
            moved(lambda *each: np.stack(each), [row[at] for row in rows], [output.shape] * body.length)
            for at, output in enumerate(body.outputs)
        ]


def _shaped(x: Bounds, shape: Shape, dtype: type) -> Bounds:
    low, high = x.low, x.high
    if dtype is bool:
        low, high = np.maximum(low, 0.0), np.minimum(high, 1.0)
    if low.shape != high.shape:
        low, high = np.broadcast_arrays(low, high)
    full = filled(low, shape)
    nan = x.nan if dtype is float and x.nan is not NEVER and x.nan.any() else NEVER
    return Bounds(
        full, full if x.is_known else filled(high, shape), nan, x.whole or dtype is not float, x.form
    )


def logical(op: str, *args: Bounds) -> Bounds:
    """The bounds of an elementwise op whose result is true or false."""
    return (intervals.LOGIC.get(op) or RULES[op])(*args)


def elementwise(op: str, *args: Bounds) -> Bounds:
    if op == "fma":
        return elementwise("add", elementwise("multiply", *args[:2]), args[2])
    result = RULES.get(op, unbounded)(*args)
    if op in RULES and op not in intervals.ABSORB_NAN:
        for x in args:
            if x.nan is not NEVER:
                result = select(x.low > x.high, known(np.nan), result._replace(nan=result.nan | x.nan))
    if op in intervals.ROUND_TO_WHOLE or (op in intervals.KEEP_WHOLE and all(x.whole for x in args)):
        result = Bounds(np.ceil(result.low), np.floor(result.high), result.nan, whole=True)
    elif result.is_known:
        result = result._replace(high=result.high.copy())  # only data count as known
    form = _form(op, result, args) if any(x.form is not None for x in args) else None
    return result if form is None else tightened(result, form)


def _form(op: str, result: Bounds, args: Sequence[Bounds]) -> Form | None:
    form = AFFINE[op](*args) if op in AFFINE else None
    if form is not None or op not in MONOTONE:
        return form
    partials = _partials(op, tuple(not x.is_known for x in args))
    if partials is None:
        return None
    slopes = partials(*(x._replace(form=None) for x in (result, *args)))
    return mean_value(MONOTONE[op], result, args, slopes)


@functools.cache
def _partials(op: str, varying: tuple[bool, ...]) -> Enclosure | None:
    """Bounds on an op's partial derivatives, given those on its result and arguments."""
    args = [variable() for _ in varying]
    node = ops.apply(op, *args)
    try:
        partials = [
            partial_derivative(node, at) if moves else constant(0.0) for at, moves in enumerate(varying)
        ]
    except NotDifferentiableError:
        return None
    return _Elementwise([node, *args], partials)


class _Elementwise(Enclosure):
    """For a graph of scalars that is applied to every entry of arrays."""

    def __call__(self, *given: Bounds, watch: Watcher | None = None) -> list[Bounds]:
        values = {**self._constants, **dict(zip(self.inputs, given, strict=True))}
        for node in self._steps:
            rule = logical if node.dtype is bool else elementwise
            values[node] = rule(node.op, *(values[arg] for arg in node.args))
        return [values[node] for node in self.outputs]


def _inner_graph(node: Node) -> Enclosure | None:
    """A loop's body, or a matrix op spelled out a row or column at a time."""
    if node.op == "loop":
        return Enclosure(node.detail.placeholders, node.detail.results)
    if node.op not in ("cholesky", "solve_lower"):
        return None
    args = [variable(arg.shape) for arg in node.args]
    matrix, parts = args[0], list[Node]()
    if node.op == "cholesky":
        for at in range(node.shape[0]):
            rest = matrix[:, at] - sum((column * column[at] for column in parts), constant(0.0))
            parts.append(ops.where(np.arange(node.shape[0]) >= at, rest / ops.sqrt(rest[at]), 0.0))
        return Enclosure(args, [arrays.stack(parts, axis=1)])
    rest = args[1]
    for at in range(node.shape[0]):
        parts.append(rest[at] / matrix[at, at])
        rest = rest - matrix[:, at][:, None] * parts[-1]
    return Enclosure(args, [arrays.stack(parts)])


def lacks_rule(node: Node, result: Bounds) -> Array:
    """For each point, whether the node is unbounded there for want of a rule, and not through rounding."""
    open_loop = node.op == "item" and node.args[0].op == "loop" and node.args[0].detail.masked
    unknown = (result.low == -np.inf) & (result.high == np.inf) & (open_loop or node.op in _PARTLY_KNOWN)
    found: Array = unknown.reshape(-1, unknown.shape[-1]).any(0)
    return found


def leaves_range(node: Node, result: Bounds) -> Array:
    """For each box, whether some entry of the node is on the verge of overflow or of underflow."""
    size = intervals.absolute(result)
    least = 2.0**-1040 if node.op in ("multiply", "divide") else 1e-300  # routines may skip the subnormals
    overflows = (size.high == np.inf) & (size.low > 1e200) & (size.low < np.inf)
    underflows = (size.high > 0) & (size.high < least) & (node.op in _CAN_UNDERFLOW)
    found: Array = (overflows | underflows).reshape(-1, overflows.shape[-1]).any(0)
    return found
