"""Proves a log-kernel concave.

The composition rules are those of Grant, Boyd and Ye (2006), "Disciplined convex programming", applied from the
root down. Each node gets bounds on the root's slope in each of its entries. A convex op must then have no positive
slope, and a concave op no negative one. Slopes add up before they are judged, so terms that cancel do no harm.
A constraint g >= 0 gives g any slope from 0 up, as a Lagrange multiplier would, which holds g to be concave.
"""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from sievewalk.graph import ops
from sievewalk.graph.node import (
    Array,
    Node,
    ancestry,
    constant,
)
from sievewalk.graph.passes.degrees import degrees
from sievewalk.graph.passes.idealise import Idealised, as_multiple, non_finite
from sievewalk.graph.passes.linear_forms import contraction, is_square, known_places
from sievewalk.graph.passes.logarithms import Ranges
from sievewalk.graph.passes.signs import ANY, NONNEGATIVE, NONPOSITIVE, POSITIVE, Signs, SignsOf
from sievewalk.graph.passes.slopes import ROUNDING, Slope
from sievewalk.graph.passes.stability import stabilise
from sievewalk.graph.passes.terms import alternatives

_ZERO = constant(0.0)
_CONVEX, _CONCAVE = 1, -1
# Functions that rise with each argument, on the whole line.
_RISING = dict.fromkeys(["exp", "expm1", "logaddexp", "maximum"], _CONVEX)
_RISING |= dict.fromkeys(["log_ndtr", "minimum"], _CONCAVE)


class _Unproved(Exception):
    pass


def _require(condition: Any) -> None:
    if not np.all(condition):
        raise _Unproved


def _bend(slope: Slope, curvature: int) -> None:
    _require(slope.high <= 0 if curvature == _CONVEX else slope.low >= 0)


_ONE = Slope(*[np.ones(())] * 2)
_MULTIPLIER = _ONE.times_any(POSITIVE)


def is_concave(root: Node, variables: Collection[Node], ranges: Ranges | None = None) -> bool:
    """True only if the sum of the root's entries is concave on a convex set, and -inf or NaN outside it.

    `ranges` has bounds on the entries of some variables, ends excluded, within which it must be so.
    """
    if any(each.dtype is not float for each in variables):
        return False
    signs = SignsOf([node for node, (low, _) in (ranges or {}).items() if low >= 0 and node.dtype is float])
    with np.errstate(all="ignore"):
        try:
            _Proof(stabilise(root, ranges), set(variables), signs).run()
        except _Unproved:
            return False
    return True


def _kink(first: Node, second: Node = _ZERO) -> Hashable:
    """A name for abs(first - second), however it is spelled."""
    first, second = (second, first) if first.is_filled_with(0) else (first, second)
    if second.is_filled_with(0) and first.op in ("negative", "subtract"):
        return _kink(*first.args)
    return frozenset([first, _ZERO if second.is_filled_with(0) else second])


class _Proof:
    def __init__(self, root: Node, variables: set[Node], signs: SignsOf) -> None:
        self.signs = signs
        ideal = Idealised(root, variables, signs)
        self.root, self.partial, self.guarded = ideal.root, ideal.partial, ideal.guarded
        self.ordered = ancestry([self.root])
        self.degrees = degrees(self.ordered, variables)
        self.slopes: dict[Node, Slope] = {}
        self.log_slopes: dict[Node, Slope] = {}  # in the log of the node
        self.kinks: dict[Hashable, Slope] = {}

    def run(self) -> None:
        self._give(self.root, self.root, _ONE)
        for node in reversed(self.ordered):
            if node in self.log_slopes:
                self._log(node, self.log_slopes.pop(node))
            if node in self.slopes:
                self._value(node, self.slopes.pop(node))
        for slope in self.kinks.values():
            _bend(slope, _CONVEX)

    def _give(self, parent: Node, node: Node, slope: Slope, *, log: bool = False) -> None:
        """Add a slope that has the parent's shape. The data of affine nodes are never read."""
        if self.degrees[node] > (0 if log else 1):
            table, slope = self.log_slopes if log else self.slopes, slope.summed(parent.shape, node.shape)
            table[node] = table[node].plus(slope) if node in table else slope

    def _curve(self, node: Node, slope: Slope, curvature: int, rise: Signs, *args: Node) -> None:
        """A function whose slope in each of these arguments has the signs `rise`."""
        _bend(slope, curvature)
        for arg in args:
            _require(arg not in self.guarded)
            self._give(node, arg, slope.times_any(rise))

    def _confine(self, node: Node) -> None:
        """The kernel is defined only where the node is above some level."""
        self._give(node, node, _MULTIPLIER)

    def _add_kink(self, node: Node, name: Hashable, slope: Slope) -> None:
        key = name, node.shape
        self.kinks[key] = self.kinks[key].plus(slope) if key in self.kinks else slope

    def _move(self, node: Node, slope: Slope, *, log: bool) -> bool:
        """Pass the slope through an op that only copies entries, if it is one."""
        source = node.args[0] if node.args else node
        if node.op == "broadcast":
            self._give(node, source, slope, log=log)
        elif (places := known_places(node)) is not None:
            flat = np.broadcast_to(np.ravel_multi_index(places, source.shape), node.shape).ravel()

            def scattered(bound: Array) -> Array:
                weights = np.broadcast_to(bound, node.shape).ravel()
                return np.bincount(flat, weights, source.size).reshape(source.shape)

            self._give(source, source, slope.map(scattered), log=log)
        elif node.op == "concatenate":
            ends = np.cumsum([piece.size for piece in node.args])[:-1]
            bounds = slope.map(lambda bound: np.split(np.broadcast_to(bound, node.shape), ends))
            for piece, low, high in zip(node.args, *bounds, strict=True):
                own = Slope(low, high).map(lambda bound, shape=piece.shape: bound.reshape(shape))
                self._give(piece, piece, own, log=log)
        elif node.op == "where":
            self._where(node, slope, log=log)
        else:
            return False
        return True

    def _where(self, node: Node, slope: Slope, *, log: bool) -> None:
        condition, chosen, otherwise = node.args
        if condition.is_constant:
            self._give(node, chosen, slope.times(condition.value), log=log)
            self._give(node, otherwise, slope.times(~condition.value), log=log)
            return
        for violated, fill, rest in [(condition, chosen, otherwise), (~condition, otherwise, chosen)]:
            number = -np.inf if log and fill.is_filled_with(0) else non_finite(fill)
            if number is not None:
                _require(not fill.is_filled_with(0) or slope.low > 0)
                if not np.isnan(number):
                    _bend(slope, _CONVEX if number > 0 else _CONCAVE)
                for each in alternatives(violated):
                    self._exclude(each)
                self._give(node, rest, slope, log=log)
                return
        # 0 * log(0) is made 0 by a choice in the rows of no weight. See `stability._weighted`.
        _require(condition.op == "bitwise_and" and condition.args[0].is_constant and chosen.is_constant)
        rows, test = condition.args[0].value, condition.args[1]
        _require(otherwise in test.args and otherwise not in self.guarded)
        _require(~rows | ((slope.low == 0) & (slope.high == 0)))
        self._give(node, otherwise, slope, log=log)

    def _exclude(self, violated: Node) -> None:
        """What is left must be convex."""
        holds = violated.op == "bitwise_xor" and violated.args[1].is_filled_with(True)
        test = violated.args[0] if holds else violated
        if not self.degrees[test]:
            return
        _require(test.op in ops.COMPARISONS)
        _require(holds or self.partial.isdisjoint(test.args))  # or NaN would pass
        first, last = test.args
        if first.op == "absolute" and last.is_filled_with(np.inf) and (test.op == "less") == holds:
            _require(test.op != "less_equal")
            self._confine(first.args[0])
        elif test.op == "equal":
            _require(first is last if holds else last.is_filled_with(-np.inf))
            self._confine(first)
        else:
            lower, upper = (first, last) if holds else (last, first)
            self._confine(upper)
            self._give(lower, lower, _MULTIPLIER.times(-1.0))

    def _value(self, node: Node, slope: Slope) -> None:
        if self._move(node, slope, log=False):
            return
        op, first, last = node.op, node.args[0], node.args[-1]
        affine = all(self.degrees[arg] <= 1 for arg in node.args)
        if op in ("add", "subtract", "negative"):
            for at, arg in enumerate(node.args, 1):
                self._give(node, arg, slope.times(-1.0) if op != "add" and at == len(node.args) else slope)
        elif op in ("multiply", "divide"):
            self._product(node, slope)
        elif op == "reduce":
            self._reduction(node, slope)
        elif op == "scatter_add" and all(each.is_constant for each in node.args[1:]):
            pairs = zip(node.args[1:], node.shape, strict=True)
            places = tuple(index.value.clip(0, length - 1) for index, length in pairs)
            self._give(first, first, slope.map(lambda bound: np.broadcast_to(bound, node.shape)[places]))
        elif op == "log":
            self._give(node, first, slope, log=True)
        elif op == "absolute" and affine:
            self._add_kink(node, _kink(first), slope)
        elif op in ("maximum", "minimum") and affine:  # (a + b +- abs(a - b)) / 2
            self._add_kink(node, _kink(first, last), slope.times(0.5 * _RISING[op]))
        elif op == "logaddexp" and first.is_filled_with(0) and self._logistic_rest(node, last, slope):
            return
        elif op in _RISING:
            self._curve(node, slope, _RISING[op], POSITIVE, *node.args)
        elif op in ("absolute", "cosh"):
            self._curve(node, slope, _CONVEX, self.signs(first), first)
        elif op == "gammaln":
            _require(self.signs(first) == POSITIVE)
            self._curve(node, slope, _CONVEX, ANY, first)
        elif op == "sqrt" and first.op == "reduce" and first.detail[0] == "add" and is_square(first.args[0]):
            entries = first.args[0].args[0]  # of a norm
            self._curve(entries, slope.spread(first), _CONVEX, self.signs(entries), entries)
        elif op == "power" and first.is_constant:
            _require(first.value > 0)
            self._curve(node, slope, _CONVEX, self.signs(ops.log(first)), last)
        else:
            _require(op == "sqrt" or (op == "power" and last.is_constant and last.size == 1))
            self._power(node, slope, first, 0.5 if op == "sqrt" else last.value.item())

    def _power(self, node: Node, slope: Slope, base: Node, exponent: float) -> None:
        signs = self.signs(base)
        if 0 < exponent < 1:
            self._curve(node, slope, _CONCAVE, POSITIVE, base)
            if not signs <= NONNEGATIVE:
                self._confine(base)
        else:
            _require(signs <= (NONNEGATIVE if exponent > 0 else POSITIVE))
            self._curve(node, slope, _CONVEX, POSITIVE if exponent > 0 else NONPOSITIVE, base)

    def _logistic_rest(self, node: Node, exponent: Node, slope: Slope) -> bool:
        """log(1 + exp(+-abs(t))) is the convex logaddexp(t / 2, -t / 2), +- abs(t) / 2."""
        sign, size = (-1, exponent.args[0]) if exponent.op == "negative" else (1, exponent)
        if size.op != "absolute" or self.degrees[size.args[0]] > 1:
            return False
        _bend(slope, _CONVEX)
        self._add_kink(size, _kink(size.args[0]), slope.summed(node.shape, size.shape).times(sign / 2))
        return True

    def _product(self, node: Node, slope: Slope) -> None:
        first, last = node.args
        if last.is_constant or (first.is_constant and node.op == "multiply"):
            unknown, data = (first, last.value) if last.is_constant else (last, first.value)
            factor = data if node.op == "multiply" else 1 / data
            _require(np.isfinite(factor))
            self._give(node, unknown, slope.times(factor))
            return
        (left, core), (right, other) = as_multiple(first), as_multiple(last)
        if node.op == "multiply" and core is other:
            self._curve(node, slope.times(left * right), _CONVEX, self.signs(core), core)
            return
        # A product of positive factors is the exponential of the sum of their logs.
        data, factors = (first.value, [last]) if first.is_constant else (left, [core, last])
        _require(all(self.signs(each) == POSITIVE and each not in self.guarded for each in factors))
        slope = slope.times(data)
        _bend(slope, _CONVEX)
        for at, each in enumerate(factors, 1):
            is_divisor = node.op == "divide" and at == len(factors)
            self._give(node, each, slope.times_any(NONPOSITIVE if is_divisor else POSITIVE), log=True)

    def _reduction(self, node: Node, slope: Slope) -> None:
        kind, source = node.detail[0], node.args[0]
        if kind in ("maximum", "minimum"):
            self._curve(source, slope.spread(node), _RISING[kind], POSITIVE, source)
        elif kind == "add" and (sign := self._definite(source)):
            _bend(slope.times(sign), _CONVEX)
        else:
            _require(kind in ("add", "add_logs"))
            self._give(source, source, slope.spread(node), log=kind == "add_logs")

    def _definite(self, product: Node) -> int:
        """1 or -1 if the entries add up to r' A r, for an affine r and a semidefinite A of that sign. Else 0."""
        if product.op != "multiply" or product.ndim != 1 or self.degrees[product] != 2:
            return 0
        for image, vector in (product.args, product.args[::-1]):
            (outer, image), (own, vector) = as_multiple(image), as_multiple(vector)
            found = contraction(image) if image.shape == vector.shape == product.shape else None
            if found is None or found[0].shape != (vector.size,) * 2 or found[1].size != vector.size:
                continue
            inner, core = as_multiple(found[1][(0,) * (found[1].ndim - 1)])
            if core is vector:
                matrix = np.reshape(outer * own, (-1, 1)) * found[0] * inner
                _require(np.isfinite(matrix))
                units = np.sqrt(abs(matrix.diagonal()))
                units[units == 0] = 1
                values = np.linalg.eigvalsh((matrix + matrix.T) / units / units[:, None])
                noise = ROUNDING * abs(values).max()  # a singular penalty matrix has zeros
                return 1 if values[0] >= -noise else -1 if values[-1] <= noise else 0
        return 0

    def _log(self, node: Node, slope: Slope) -> None:
        """As `_value`, for the log of the node."""
        if self.degrees[node] > 1 and self._move(node, slope, log=True):
            return
        op, args = node.op, node.args
        summing = op == "add" or (op == "reduce" and node.detail[0] == "add")
        if op == "exp":
            self._give(node, args[0], slope)
        elif op in ("expit", "ndtr"):
            self._curve(node, slope, _CONCAVE, POSITIVE, args[0])
        elif op in ("multiply", "divide") and self.degrees[node] > 1 and POSITIVE in map(self.signs, args):
            self._give(node, args[0], slope, log=True)
            self._give(node, args[1], slope if op == "multiply" else slope.times(-1.0), log=True)
        elif summing and (slope.low < 0).any():
            _require(all(self.signs(arg) <= NONNEGATIVE and arg not in self.guarded for arg in args))
            self._log_sum(node, slope)
        else:
            self._curve(node, slope, _CONCAVE, POSITIVE, node)
            if self.signs(node) != POSITIVE:
                self._confine(node)

    def _log_sum(self, node: Node, slope: Slope) -> None:
        """A sum of log-convex terms is log-convex."""
        _bend(slope, _CONVEX)
        first, last = node.args[0], node.args[-1]
        if node.op == "add":
            if not (
                first.is_filled_with(1)
                and last.op == "exp"
                and self._logistic_rest(node, last.args[0], slope)
            ):
                for arg in node.args:
                    self._give(node, arg, slope.times_any(POSITIVE), log=True)
            return
        each = slope.spread(node)
        if first.op == "exp" and first.args[0].op == "subtract":
            exponents, shift = first.args[0].args
            lengths = (1,) * (first.ndim - shift.ndim) + shift.shape
            if all(lengths[axis] == 1 for axis in node.detail[1]):  # it comes out of the sum, and may cancel
                self._give(first, shift, each.times(-node.size / first.size))
                self._give(first, exponents, each.times_any(POSITIVE))
                return
        self._give(first, first, each.times_any(POSITIVE), log=True)
