"""Sums, extremes, moments and running totals."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.graph import Node, arrays, loops, ops
from sievewalk.graph.arrays import Axes
from sievewalk.trace import ranges
from sievewalk.trace.dispatch import node_rule
from sievewalk.trace.registry import RULES, rule
from sievewalk.trace.rules.shapes import converted
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import node_of, wrap
from sievewalk.trace.ufuncs import apply_ufunc

_NEUTRAL = {
    "add": 0,
    "multiply": 1,
    "maximum": -np.inf,
    "minimum": np.inf,
    "bitwise_or": False,
    "bitwise_and": True,
}
_KINDS = {
    "sum": "add",
    "prod": "multiply",
    "max": "maximum",
    "amax": "maximum",
    "min": "minimum",
    "amin": "minimum",
}
_LARGEST_SORT = 64  # entries are ranked by comparing every pair
_MOST_UNROLLED = 8


def _reducer(kind: str, *, skips_nan: bool = False) -> Callable[..., Node]:
    def reduce(
        a: Node, axis: Axes = None, dtype: object = None, *, keepdims: bool = False, where: Node | None = None
    ) -> Node:
        terms = converted(a, bool if kind.startswith("bitwise") else dtype)
        if skips_nan:
            terms = ops.where(ops.isnan(terms), _NEUTRAL[kind], terms)
        if where is not None:
            terms = ops.where(where, terms, _NEUTRAL[kind])
        result = arrays.reduce(kind, terms, axis, keepdims=keepdims)
        if skips_nan and kind in ("maximum", "minimum"):
            return ops.where(
                arrays.reduce("bitwise_and", ops.isnan(a), axis, keepdims=keepdims), np.nan, result
            )
        return result

    return reduce


for _name, _kind in (_KINDS | {"any": "bitwise_or", "all": "bitwise_and"}).items():
    node_rule(f"numpy.{_name}")(_reducer(_kind))
for _name in "sum", "prod", "max", "min":
    node_rule(f"numpy.nan{_name}")(_reducer(_KINDS[_name], skips_nan=True))


@node_rule("numpy.count_nonzero")
def _count_nonzero(a: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return arrays.total(ops.cast(a, bool), axis, keepdims=keepdims)


@node_rule("numpy.mean")
def _mean(a: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    summed = arrays.total(a, axis, keepdims=keepdims)
    return summed / (a.size // summed.size)


@node_rule("numpy.nanmean")
def _nanmean(a: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    present = ~ops.isnan(a)
    return arrays.total(ops.where(present, a, 0), axis, keepdims=keepdims) / arrays.total(
        present, axis, keepdims=keepdims
    )


@node_rule("numpy.average")
def _average(a: Node, axis: int | None = None, weights: Node | None = None) -> Node:
    if weights is None:
        return _mean(a, axis)
    if weights.shape != a.shape:
        a, axis = arrays.rearrange(a, lambda array: np.moveaxis(array, axis or 0, -1)), -1
    return arrays.total(a * weights, axis) / arrays.total(weights, axis)


@node_rule("numpy.var")
def _variance(a: Node, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
    squares = arrays.total(ops.square(a - _mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return squares / max(a.size // squares.size - ddof, 0)


@node_rule("numpy.std")
def _deviation(a: Node, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
    return ops.sqrt(_variance(a, axis, ddof=ddof, keepdims=keepdims))


@node_rule("numpy.nanvar")
def _nanvar(a: Node, axis: Axes = None, *, ddof: float = 0) -> Node:
    gaps = ops.where(ops.isnan(a), 0.0, a - _nanmean(a, axis, keepdims=True))
    freedom = arrays.total(~ops.isnan(a), axis) - ddof
    return ops.where(freedom > 0, arrays.total(gaps * gaps, axis) / freedom, np.nan)


@node_rule("numpy.nanstd")
def _nanstd(a: Node, axis: Axes = None, *, ddof: float = 0) -> Node:
    return ops.sqrt(_nanvar(a, axis, ddof=ddof))


@node_rule("numpy.ptp")
def _range(a: Node, axis: Axes = None) -> Node:
    return arrays.reduce("maximum", a, axis) - arrays.reduce("minimum", a, axis)


@node_rule("scipy.special.logsumexp")
def _logsumexp(a: Node, axis: Axes = None, b: Node | None = None, keepdims: bool = False) -> Node:
    if b is None:
        return arrays.logsumexp(a, axis, keepdims=keepdims)
    a = ops.where(ops.equal(b, 0), -np.inf, a)
    shift = arrays.cancelling_shift(a, axis)
    summed = arrays.total(b * ops.exp(a - shift), axis, keepdims=keepdims)
    return ops.log(summed) + arrays.reshape(shift, summed.shape)


@node_rule("scipy.special.softmax")
def _softmax(x: Node, axis: Axes = None) -> Node:
    weights = ops.exp(x - arrays.cancelling_shift(x, axis))
    return weights / arrays.total(weights, axis, keepdims=True)


@node_rule("scipy.special.log_softmax")
def _log_softmax(x: Node, axis: Axes = None) -> Node:
    shifted = x - arrays.cancelling_shift(x, axis)
    return shifted - ops.log(arrays.total(ops.exp(shifted), axis, keepdims=True))


@rule("numpy.ufunc.reduce")
def _reduce(ufunc: np.ufunc, array: Any, axis: Axes = 0, **options: Any) -> Any:
    names = {kind: f"numpy.{name}" for name, kind in _KINDS.items()}
    names |= {"logical_or": "numpy.any", "logical_and": "numpy.all", "logaddexp": "scipy.special.logsumexp"}
    if ufunc.__name__ not in names:
        refuse(f"{ufunc.__name__}.reduce cannot be compiled")
    return RULES[names[ufunc.__name__]](array, axis, **options)


@rule("numpy.ufunc.outer")
def _outer(ufunc: np.ufunc, first: Any, second: Any) -> Any:
    left, right = node_of(first), node_of(second)
    return wrap(apply_ufunc(ufunc, arrays.reshape(left, left.shape + (1,) * right.ndim), right))


@node_rule("numpy.ufunc.accumulate")
def _accumulate(ufunc: np.ufunc, a: Node, axis: int | None = 0, dtype: object = None) -> Node:
    a = converted(a, dtype or (int if a.dtype is bool and ufunc in (np.add, np.multiply) else None))
    rows = arrays.ravel(a) if axis is None else arrays.rearrange(a, lambda array: np.moveaxis(array, axis, 0))

    def step(counter: Node, so_far: Node) -> tuple[Node, Node]:
        return (ops.where(counter > 0, apply_ufunc(ufunc, so_far, rows[counter]), so_far),) * 2

    if rows.shape[0] <= _MOST_UNROLLED:
        running = arrays.stack(list(itertools.accumulate(rows, functools.partial(apply_ufunc, ufunc))))
    elif ufunc is np.add:
        running = loops.cumulative_sum(rows)
    else:
        running = loops.scan(step, rows[0], rows.shape[0])[1]
    return arrays.rearrange(running, lambda array: np.moveaxis(array, 0, axis or 0))


rule("numpy.cumsum")(lambda a, axis=None, dtype=None: RULES["numpy.ufunc.accumulate"](np.add, a, axis, dtype))
rule("numpy.cumprod")(
    lambda a, axis=None, dtype=None: RULES["numpy.ufunc.accumulate"](np.multiply, a, axis, dtype)
)


def _position_of(kind: str) -> Callable[..., Node]:
    def position(a: Node, axis: int | None = None) -> Node:
        rows = (
            arrays.ravel(a)
            if axis is None
            else arrays.rearrange(a, lambda array: np.moveaxis(array, axis, -1))
        )
        found = ops.equal(rows, arrays.reduce(kind, rows, -1, keepdims=True)) | ops.isnan(rows)
        return arrays.reduce("minimum", ops.where(found, np.arange(rows.shape[-1]), rows.shape[-1] - 1), -1)

    return position


node_rule("numpy.argmax")(_position_of("maximum"))
node_rule("numpy.argmin")(_position_of("minimum"))


@node_rule("numpy.argsort")
def _argsort(a: Node, axis: int = -1) -> Node:
    if a.ndim != 1 or a.size > _LARGEST_SORT:
        refuse(f"only a vector of up to {_LARGEST_SORT} entries can be sorted in compiled code")
    places, keys = np.arange(a.size), ops.where(ops.isnan(a), np.inf, a)
    before = (keys < keys[:, None]) | (ops.equal(keys, keys[:, None]) & (places < places[:, None]))
    return arrays.total(ops.equal(arrays.total(before, 1), places[:, None]) * places, 1)


@node_rule("numpy.sort")
def _sort(a: Node, axis: int = -1) -> Node:
    return a[_argsort(a)]


@node_rule("numpy.median")
def _median(a: Node) -> Node:
    ordered = _sort(arrays.ravel(a))
    middle = (ordered[(a.size - 1) // 2] + ordered[a.size // 2]) / 2
    return ops.where(arrays.any_true(ops.isnan(a)), np.nan, middle)


@node_rule("numpy.quantile")
def _quantile(a: Node, q: ArrayLike) -> Node:
    ordered, place = _sort(arrays.ravel(a)), np.asarray(q) * (a.size - 1)
    if place.min() < 0 or place.max() > a.size - 1:
        raise ValueError("A quantile must lie between 0 and 1.")
    below, above = (ordered[whole(place).astype(int)] for whole in (np.floor, np.ceil))
    return ops.where(arrays.any_true(ops.isnan(a)), np.nan, below + (above - below) * (place % 1))


node_rule("numpy.percentile")(lambda a, q: _quantile(a, q.value / 100))


@node_rule("numpy.cov")
def _covariance(m: Node, y: Node | None = None, rowvar: bool = True, *, ddof: int = 1) -> Node:
    given = [each for each in (m, y) if each is not None]
    if not rowvar and any(each.ndim == 2 and each.shape[0] == 1 for each in given):
        refuse("np.cov of a single row with rowvar=False cannot be compiled")
    rows = arrays.combine([each if rowvar else arrays.transpose(each) for each in given], np.vstack)
    gaps = rows - _mean(rows, 1, keepdims=True)
    return arrays.rearrange(gaps @ arrays.transpose(gaps) / max(rows.shape[1] - ddof, 0), np.squeeze)


@node_rule("numpy.corrcoef")
def _correlation(x: Node, y: Node | None = None, rowvar: bool = True) -> Node:
    covariance = _covariance(x, y, rowvar)
    if not covariance.shape:
        return covariance / covariance
    deviations = ops.sqrt(arrays.diagonal(covariance))
    return ops.clip(covariance / deviations[:, None] / deviations, -1.0, 1.0)


@node_rule("numpy.bincount")
def _bincount(x: Node, weights: Node | None = None, minlength: int = 0) -> Node:
    if not x.is_constant and not minlength:
        refuse("np.bincount of a parameter needs minlength, the number of values that it can take")
    length = max(minlength, int(x.value.max()) + 1) if x.is_constant else minlength
    ranges.require_between(x, 0, length - 1)
    return arrays.scatter_add(1 if weights is None else ops.cast(weights, float), [x], (length,))
