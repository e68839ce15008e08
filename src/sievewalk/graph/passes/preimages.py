"""Bounds on the variables that follow from bounds on a node.

The backward pass of HC4 (Benhamou, Goualard, Granvilliers and Puget 1999, "Revising hull and box consistency"),
with the hull of the boxes where there are alternatives. Booleans count as 0 and 1, so that `and` is a minimum.
"""

from collections.abc import Callable, Collection, Generator, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from sievewalk.graph import ops
from sievewalk.graph.node import Array, Node, Shape, ancestry, dependents, without_repeats
from sievewalk.graph.passes.linear_forms import is_square, known_places

type Box = dict[Node, tuple[Array, Array]] | None  # closed bounds on some variables; None is empty
type Search = Generator["Demand", Box, Box]

_LARGEST = float(np.finfo(float).max)  # as a bound, it only rules out an infinity
_SLACK = 4 * float(np.finfo(float).eps)  # covers the rounding of a function and of its inverse
_DEMANDS_A_NODE = 16  # keeps the work linear in the graph
_EXTREMES = {"minimum": 1, "bitwise_and": 1, "maximum": -1, "bitwise_or": -1}
_MOVES = frozenset({"broadcast", "gather", "to_float"})
_FINITE = _MOVES | {"concatenate", "negative", "absolute", "add", "subtract", "multiply", *_EXTREMES}
_INVERSES: dict[str, Callable[[Array], Array]] = {
    "exp": lambda bound: np.log(np.maximum(bound, 0)),
    "log": np.exp,
    "sqrt": lambda bound: np.square(np.maximum(bound, 0)),
}


class Demand(NamedTuple):
    """Each entry lies between its bounds, or else is NaN if `or_nan`. Two infinite bounds ask nothing."""

    node: Node
    low: Any = -np.inf
    high: Any = np.inf
    or_nan: bool = False

    def on(self, node: Node, chosen: Any = True) -> Demand:
        """The same of another node, for the chosen entries."""
        return Demand(
            node, np.where(chosen, self.low, -np.inf), np.where(chosen, self.high, np.inf), self.or_nan
        )

    def negated(self, node: Node) -> Demand:
        return Demand(node, -self.high, -self.low, self.or_nan)

    def only_finite(self, node: Node) -> Demand:
        """What is asked of an addend, when the others are unknown."""
        low = np.where(self.low > -np.inf, -_LARGEST, -np.inf)
        return Demand(node, low, np.where(self.high < np.inf, _LARGEST, np.inf))

    def through(self, node: Node, inverse: Callable[[Array], Array]) -> Demand:
        """What is asked of the argument of an increasing function."""

        def outward(bound: Array, side: int) -> Array:
            found = inverse(bound + side * _SLACK * abs(bound))
            found = np.where(np.isfinite(found), found + side * _SLACK * abs(found), side * np.inf)
            return np.where(abs(bound) < _LARGEST, found, side * abs(bound))

        return Demand(node, outward(self.low, -1), outward(self.high, 1), self.or_nan)

    @property
    def asked(self) -> Any:
        return (self.low > -np.inf) | (self.high < np.inf)

    def fails(self, values: Array) -> Any:
        outside = (values < self.low) | (values > self.high)
        return outside if self.or_nan else outside | (np.isnan(values) & self.asked)


def _truth(node: Node, truth: bool, chosen: Any = True) -> Demand:
    return (Demand(node, low=1.0) if truth else Demand(node, high=0.0)).on(node, chosen)


def _fitted(bound: Any, shape: Shape, tightest: np.ufunc) -> Array:
    """An entry that is broadcast must meet the bounds of all its copies."""
    array = np.asarray(bound, float)
    extra = array.ndim - len(shape)
    axes = tuple(axis for axis in range(array.ndim) if axis < extra or shape[axis - extra] == 1)
    array = np.asarray(tightest.reduce(array, axes, keepdims=True))
    return array.reshape(array.shape[max(extra, 0) :])


def _all(*demands: Demand) -> Search:
    box: dict[Node, tuple[Array, Array]] = {}
    for demand in demands:
        if (found := (yield demand)) is None:
            return None
        for node, (low, high) in found.items():
            old = box.get(node, (low, high))
            box[node] = np.maximum(old[0], low), np.minimum(old[1], high)
    return None if any((low > high).any() for low, high in box.values()) else box


def _hull(first: Box, second: Box) -> Box:
    if first is None or second is None:
        return second if first is None else first
    return {
        node: (np.minimum(low, second[node][0]), np.maximum(high, second[node][1]))
        for node, (low, high) in first.items()
        if node in second
    }


def finite_box(root: Node, positive: Collection[Node] = ()) -> Box:
    """A box outside which the root's guards make it -inf or NaN. The `positive` variables are taken to be so."""
    ordered = ancestry([root])
    if not any(node.op in ops.COMPARISONS for node in ordered):
        return {}
    with np.errstate(all="ignore"):
        return _Solver(ordered, positive).solve(Demand(root, -_LARGEST))


class _Solver:
    def __init__(self, ordered: list[Node], positive: Collection[Node]) -> None:
        self.positive, self.budget = positive, _DEMANDS_A_NODE * len(ordered)
        tests = [node for node in ordered if node.op in ops.COMPARISONS]
        infinities = [node for node in ordered if node.is_filled_with(np.inf) or node.is_filled_with(-np.inf)]
        self.guarded = dependents(ordered, tests + infinities)
        self.finite = _finite(ancestry(tests))

    def solve(self, first: Demand) -> Box:
        """Runs the searches on a stack of its own, as a graph may be deeper than Python's."""
        known: dict[Hashable, Box] = {}
        stack: list[tuple[Hashable, Search]] = [(None, _all(first))]
        box: Box = None
        while stack:
            try:
                node, low, high, or_nan = stack[-1][1].send(box)
            except StopIteration as finished:
                box = known[stack.pop()[0]] = finished.value
                continue
            low, high = _fitted(low, node.shape, np.maximum), _fitted(high, node.shape, np.minimum)
            or_nan = or_nan and node.dtype is float and node not in self.finite
            key = (node, or_nan, low.shape, high.shape, low.tobytes(), high.tobytes())
            if key in known or len(known) > self.budget:
                box = known.get(key, {})
            else:
                stack.append((key, self._search(Demand(node, low, high, or_nan))))
                box = None
        return box

    def _is_positive(self, node: Node) -> bool:
        while node.op in _MOVES:
            node = node.args[0]
        return node in self.positive or node.op == "exp"

    def _plainer(self, condition: Node, chosen: Node, otherwise: Node) -> Node | None:
        """Python's `min` and `max` are traced as choices, which differ from NumPy's only at NaN."""
        if chosen not in self.finite or otherwise not in self.finite:
            return None
        if condition.op == "less" and set(condition.args) == {chosen, otherwise}:
            extreme = (ops.minimum if condition.args[0] is chosen else ops.maximum)(chosen, otherwise)
            self.finite.add(extreme)
            return extreme
        return otherwise if condition is ops.isnan(otherwise) else None

    def _search(self, demand: Demand) -> Search:
        node, low, high, _ = demand
        if not demand.asked.any():
            return {}
        if node.is_constant:
            return None if demand.fails(without_repeats(node.value)).any() else {}
        if node not in self.guarded and low.max() <= -_LARGEST and high.min() >= _LARGEST:
            return {}
        if node.op == "variable":
            return {node: (low, high)}
        if node.op == "where" and (plainer := self._plainer(*node.args)) is not None:
            return (yield demand.on(plainer))
        if choice := _as_choice(node):
            return (yield from _choose(demand, *choice))
        if node.op in _EXTREMES and (node.dtype is bool or not node.op.startswith("bitwise")):
            return (yield from _extreme(demand))
        if node.op == "equal" and node.args[0] is node.args[1]:
            return None if node.args[0] in self.finite and (high < 1).any() else {}
        return (yield from _all(*self._consequences(demand)))

    def _consequences(self, demand: Demand) -> Iterable[Demand]:
        node, low, high, or_nan = demand
        first, last = node.args[0], node.args[-1]
        if node.op in ops.COMPARISONS:
            return _compared(demand)
        if node.op in ("broadcast", "to_float"):
            return [demand.on(first)]
        if node.op in ("gather", "concatenate", "reduce"):
            return _spread(demand)
        if node.op == "negative":
            return [demand.negated(first)]
        if node.op == "bitwise_xor" and node.dtype is bool and last.is_filled_with(True):
            return [Demand(first, 1 - high, 1 - low)]
        if node.op == "absolute":
            return [Demand(first, -high, high, or_nan)]
        if is_square(node):
            size = demand.through(first, np.sqrt).high
            return [Demand(first, -size, size, or_nan)]
        if node.op in _INVERSES:
            if or_nan and node.op != "exp" and not self._is_positive(first):  # negative numbers pass
                demand = demand._replace(low=np.asarray(-np.inf))
            found = demand.through(first, _INVERSES[node.op])
            # An infinity that goes into one of these need not come out, nor one that comes out have gone in.
            return [_without_finiteness(found)]
        if node.op == "divide" and first.is_constant and self._is_positive(last):
            inverse = Demand(
                last, 1 / np.where(high > 0, high, -0.0), 1 / np.where(low > 0, low, 0.0), or_nan
            )
            bounded = (first.value > 0) & np.isfinite(first.value)
            inverse = inverse._replace(low=np.where(high < _LARGEST, inverse.low, -np.inf))
            return [inverse.through(last, lambda bound: bound * first.value).on(last, bounded)]
        return _arithmetic(demand) if node.op in ("add", "subtract", "multiply", "divide") else []


def _finite(ordered: list[Node]) -> set[Node]:
    """Nodes that are neither NaN nor infinite, short of overflow."""
    found: set[Node] = set()
    for node in ordered:
        if node.is_constant:
            data = without_repeats(node.value)
            finite = not data.size or bool(np.isfinite([data.min(), data.max()]).all())
        elif node.op == "where":
            finite = found.issuperset(node.args[1:])
        elif node.op == "divide":
            finite = (
                found.issuperset(node.args) and node.args[1].is_constant and bool(node.args[1].value.all())
            )
        else:
            kind = node.detail[0] if node.op == "reduce" else node.op
            finite = node.op == "variable" or (kind in _FINITE and found.issuperset(node.args))
        if finite:
            found.add(node)
    return found


def _without_finiteness(demand: Demand) -> Demand:
    low = np.where(demand.low > -_LARGEST, demand.low, -np.inf)
    return demand._replace(low=low, high=np.where(demand.high < _LARGEST, demand.high, np.inf))


def _as_choice(node: Node) -> tuple[Node, ...] | None:
    """The arguments of a `where`, or of (c & a) | (~c & b), which is how a trace joins nested guards."""
    if node.op == "bitwise_or" and node.dtype is bool and all(arg.op == "bitwise_and" for arg in node.args):
        (condition, chosen), (opposite, otherwise) = (arg.args for arg in node.args)
        return (condition, chosen, otherwise) if opposite is ~condition else None
    return node.args if node.op == "where" else None


def _choose(demand: Demand, condition: Node, chosen: Node, otherwise: Node) -> Search:
    if condition.is_constant:
        return (yield from _all(demand.on(chosen, condition.value), demand.on(otherwise, ~condition.value)))
    if condition.size == 1:
        first = yield from _all(_truth(condition, True), demand.on(chosen))
        return _hull(first, (yield from _all(_truth(condition, False), demand.on(otherwise))))
    for truth, rest, fill in [(True, chosen, otherwise), (False, otherwise, chosen)]:
        if fill.is_constant:
            forced = demand.fails(fill.value)
            if not forced.any() and rest.is_constant:
                continue
            return (yield from _all(_truth(condition, truth, forced), demand.on(rest, forced)))
    return {}


def _extreme(demand: Demand) -> Search:
    """A bound on one side holds for both arguments, and that on the other for at least one."""
    node = demand.node
    floor, ceiling = demand._replace(high=np.inf), demand._replace(low=-np.inf)
    both, either = (floor, ceiling) if _EXTREMES[node.op] > 0 else (ceiling, floor)
    if demand.or_nan:
        return {}
    shared = [both.on(arg) for arg in node.args]
    for data, other in (node.args, node.args[::-1]):
        if data.is_constant:
            return (yield from _all(*shared, either.on(other, either.fails(data.value))))
    if node.size > 1 or not np.any(either.asked):
        return (yield from _all(*shared))
    first = yield from _all(*shared, either.on(node.args[0]))
    return _hull(first, (yield from _all(*shared, either.on(node.args[1]))))


def _compared(demand: Demand) -> Iterable[Demand]:
    node, holds, fails = demand.node, demand.low > 0, demand.high < 1
    for at, (unknown, data) in enumerate((node.args, node.args[::-1])):
        if not data.is_constant:
            continue
        limit = np.asarray(data.value, float)
        usable = ~np.isnan(limit)
        # The limit itself matters only if it can carry mass.
        atom = np.isinf(limit) | (unknown.dtype is int or unknown.op == "to_float")
        below, above = (np.where(atom, np.nextafter(limit, end), limit) for end in (-np.inf, np.inf))
        if node.op == "equal":
            yield Demand(unknown, limit, limit).on(unknown, holds & usable)
            low, high = np.where(limit == -np.inf, above, -np.inf), np.where(limit == np.inf, below, np.inf)
            yield Demand(unknown, low, high, True).on(unknown, fails)
            continue
        strict = (node.op == "less") != bool(at)  # whether the limit goes with the values above it
        under, over = (
            Demand(unknown, high=below if strict else limit),
            Demand(unknown, limit if strict else above),
        )
        yield (over if at else under).on(unknown, holds & usable)
        yield (under if at else over)._replace(or_nan=True).on(unknown, fails & usable)


def _spread(demand: Demand) -> Iterable[Demand]:
    """For ops that move or combine entries."""
    node, source = demand.node, demand.node.args[0]
    low, high = np.broadcast_to(demand.low, node.shape), np.broadcast_to(demand.high, node.shape)
    if node.op == "concatenate":
        start = 0
        for piece in node.args:
            own = (each[start : start + piece.size].reshape(piece.shape) for each in (low, high))
            yield Demand(piece, next(own), next(own), demand.or_nan)
            start += piece.size
    elif places := known_places(node):
        least, most = np.full(source.shape, -np.inf), np.full(source.shape, np.inf)
        places = tuple(np.broadcast_to(each, node.shape) for each in places)
        np.maximum.at(least, places, low)
        np.minimum.at(most, places, high)
        yield Demand(source, least, most, demand.or_nan)
    elif node.op == "reduce" and not demand.or_nan:
        kind, axes = node.detail
        each = Demand(source, np.expand_dims(low, axes), np.expand_dims(high, axes))
        if kind == "add" and node.dtype is float:
            yield each.only_finite(source)
        elif kind in _EXTREMES and (node.dtype is bool or not kind.startswith("bitwise")):
            yield each._replace(high=np.inf) if _EXTREMES[kind] > 0 else each._replace(low=-np.inf)


def _arithmetic(demand: Demand) -> Iterable[Demand]:
    op, (first, last) = demand.node.op, demand.node.args
    adding = op in ("add", "subtract")
    if not last.is_constant and (not first.is_constant or op == "divide"):
        if adding and not demand.or_nan:
            yield demand.only_finite(first)
            yield (demand if op == "add" else demand.negated(last)).only_finite(last)
        return
    unknown, known = (first, last) if last.is_constant else (last, first)
    data = np.asarray(known.value, float)
    if adding:
        shift = -data if op == "subtract" and known is last else data
        if not demand.or_nan:
            yield (demand if shift is data else demand.negated(known)).only_finite(known)
        found = demand.through(unknown, lambda bound: bound - shift).on(unknown, np.isfinite(data))
        yield found.negated(unknown) if op == "subtract" and known is first else found
        return
    scale = np.divide if op == "multiply" else np.multiply
    found = demand.through(unknown, lambda bound: scale(bound, abs(data)))
    yield found.on(unknown, np.isfinite(data) & (data > 0))
    yield found.negated(unknown).on(unknown, np.isfinite(data) & (data < 0))
