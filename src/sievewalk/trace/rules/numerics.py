"""Choices, differences, integrals, and the special functions that are not ufuncs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, constant, loops, ops
from sievewalk.graph.node import broadcast
from sievewalk.trace import ranges
from sievewalk.trace.dispatch import call, node_rule
from sievewalk.trace.registry import rule
from sievewalk.trace.selection import Selection
from sievewalk.trace.session import count_operation, refuse
from sievewalk.trace.traced import node_of, wrap


@rule("numpy.where", "numpy.nonzero")
def _where(condition: Any, *choices: Any) -> Any:
    mask = ops.cast(node_of(condition), bool)
    if choices:
        count_operation()
        return wrap(ops.where(mask, *map(node_of, choices)))
    if mask.ndim != 1:
        refuse("np.where with one argument compiles only for a vector; give it three")
    return (Selection(constant(np.arange(mask.size)), mask),)


rule("numpy.flatnonzero")(lambda a: _where(np.ravel(a))[0])


@node_rule("numpy.select")
def _select(condlist: Sequence[Node], choicelist: Sequence[Node], default: Node | int = 0) -> Any:
    chosen = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        chosen = ops.where(condition, choice, chosen)
    return chosen


@node_rule("numpy.choose")
def _choose(a: Node, choices: Sequence[Node]) -> Any:
    ranges.require_between(a, 0, len(choices) - 1)
    return _select([ops.equal(a, number) for number in range(len(choices))], choices, choices[0])


@rule("numpy.clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for bound, ufunc in (a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum):
        a = a if bound is None else call(ufunc, a, bound)
    return a


@node_rule("numpy.round", "numpy.around")
def _round(a: Node, decimals: int = 0) -> Node:
    scale = 10.0 ** abs(decimals)
    rounded = ops.apply("rint", a * scale) / scale if decimals >= 0 else ops.apply("rint", a / scale) * scale
    return ops.cast(rounded, a.dtype)


@node_rule("numpy.nan_to_num")
def _nan_to_num(
    x: Node, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Node:
    largest = np.finfo(float).max
    finite = ops.where(
        ops.equal(x, np.inf), largest if posinf is None else posinf, ops.where(ops.isnan(x), nan, x)
    )
    return ops.where(ops.equal(x, -np.inf), -largest if neginf is None else neginf, finite)


@node_rule("numpy.isclose")
def _isclose(a: Node, b: Node, rtol: float = 1e-5, atol: float = 1e-8) -> Node:
    return ((abs(a - b) <= atol + rtol * abs(b)) & ops.isfinite(b)) | ops.equal(a, b)


rule("numpy.allclose")(lambda *args, **kwargs: np.all(call(np.isclose, *args, **kwargs)))
node_rule("numpy.array_equal")(
    lambda a, b: arrays.all_true(ops.equal(a, b)) if a.shape == b.shape else constant(False)
)
node_rule("numpy.i0")(lambda x: ops.apply("i0", x))
node_rule("numpy.isposinf")(lambda x: ops.equal(x, np.inf))
node_rule("numpy.isneginf")(lambda x: ops.equal(x, -np.inf))


@node_rule("numpy.sinc")
def _sinc(x: Node) -> Node:
    return ops.where(ops.equal(x, 0), 1.0, ops.apply("sin", math.pi * x) / (math.pi * x))


def _neighbours(a: Node, axis: int) -> tuple[Node, Node]:
    leading = (slice(None),) * (axis % a.ndim)
    return a[(*leading, slice(None, -1))], a[(*leading, slice(1, None))]


@node_rule("numpy.diff")
def _diff(
    a: Node, n: int = 1, axis: int = -1, prepend: Node | None = None, append: Node | None = None
) -> Node:
    if prepend is not None or append is not None:
        edge = tuple(1 if each == axis % a.ndim else length for each, length in enumerate(a.shape))
        pieces = [
            each if each.ndim else broadcast(each, edge) for each in (prepend, a, append) if each is not None
        ]
        a = arrays.concatenate(pieces, axis)
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later ^ earlier if a.dtype is bool else later - earlier
    return a


@node_rule("numpy.unwrap")
def _unwrap(p: Node, discont: float | None = None, axis: int = -1, *, period: float = math.tau) -> Any:
    steps = _diff(p, axis=axis, prepend=p[(*(slice(None),) * (axis % p.ndim), slice(1))])
    whole = -ops.floor(0.5 - abs(steps) / period) * period  # a step of half a period is kept
    jumps = ops.where(abs(steps) < (discont or 0), 0.0, ops.where(steps < 0, -whole, whole))
    return wrap(p) - np.cumsum(wrap(jumps), axis)


def _trapezia(y: Node, x: Node | None, dx: Node | float, axis: int) -> Node:
    if x is not None and x.ndim == 1:
        x = x[(slice(None),) + (None,) * (y.ndim - 1 - axis % y.ndim)]
    earlier, later = _neighbours(y, axis)
    return (dx if x is None else _diff(x, axis=axis % y.ndim - y.ndim)) * (later + earlier) / 2


@node_rule("numpy.trapezoid", "numpy.trapz", "scipy.integrate.trapezoid")
def _trapezoid(y: Node, x: Node | None = None, dx: Node | float = 1.0, axis: int = -1) -> Node:
    return arrays.total(_trapezia(y, x, dx, axis), axis)


@node_rule("scipy.integrate.cumulative_trapezoid")
def _cumulative_trapezoid(
    y: Node, x: Node | None = None, dx: Node | float = 1.0, *, initial: int | None = None
) -> Any:
    if y.ndim != 1:
        refuse("only the cumulative_trapezoid of a vector can be compiled")
    running = loops.cumulative_sum(_trapezia(y, x, dx, -1))
    return running if initial is None else arrays.flatten([initial, running])


@node_rule("numpy.linspace")
def _linspace(start: Node, stop: Node, num: int = 50, endpoint: bool = True) -> Node:
    counts = np.arange(num).reshape((num,) + (1,) * max(start.ndim, stop.ndim))
    points = counts * ((stop - start) / max(num - endpoint, 1)) + start
    return ops.where(counts == num - 1, stop, points) if endpoint and num > 1 else points


@node_rule("numpy.convolve")
def _convolve(a: Node, v: Node, mode: str = "full") -> Node:
    long, short = (a, v) if a.size >= v.size else (v, a)
    skipped = {"full": 0, "same": (short.size - 1) // 2, "valid": short.size - 1}[mode]
    length = {"full": long.size + short.size - 1, "same": long.size, "valid": long.size - short.size + 1}[
        mode
    ]
    places = np.arange(skipped, skipped + length)[:, None] - np.arange(short.size)
    inside = (places >= 0) & (places < long.size)
    return arrays.total(ops.where(inside, long[np.where(inside, places, 0)] * short, 0), 1)


@node_rule("scipy.special.multigammaln")
def _multigammaln(a: Node, d: int) -> Node:
    terms = arrays.total(ops.gammaln(a[..., None] - np.arange(d) / 2), -1)
    return ops.where(a > (d - 1) / 2, terms + d * (d - 1) / 4 * math.log(math.pi), np.nan)


@node_rule("scipy.special.factorial")
def _factorial(n: Node) -> Node:
    return ops.where(n < 0, 0.0, ops.apply("gamma", n + 1))


@node_rule("scipy.special.comb")
def _comb(N: Node, k: Node) -> Node:
    return ops.where((k <= N) & (N >= 0) & (k >= 0), ops.apply("binom", N, k), 0.0)


@node_rule("scipy.special.softplus")
def _softplus(x: Node) -> Node:
    return ops.logaddexp(0.0, x)
