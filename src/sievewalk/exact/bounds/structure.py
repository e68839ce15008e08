"""Bounds through the ops that move or combine entries."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from sievewalk.exact.bounds.affine import ROUNDING, form_of, make_form, tightened
from sievewalk.graph import Array, Node, Shape
from sievewalk.graph.intervals import (
    EPSILON,
    NEVER,
    Bounds,
    Form,
    outward,
    select,
    settled_sum,
    unbounded,
)


def filled(array: Array, shape: Shape) -> Array:
    """With every one of the node's axes at its full length."""
    if array.ndim >= 2 and array.shape[:-2] == shape:
        return array
    return np.broadcast_to(array, shape + (array.shape[-2:] or (1, 1)))


def moved(move: Callable[..., Array], pieces: Sequence[Bounds], shapes: Sequence[Shape]) -> Bounds:
    """Apply a function that only moves entries about to each array of the bounds."""

    def apply(arrays: Sequence[Array]) -> Array:
        full = [filled(array, shape) for array, shape in zip(arrays, shapes, strict=True)]
        last = np.broadcast_shapes(*(array.shape[-2:] for array in full))
        return move(*(np.broadcast_to(array, array.shape[:-2] + last) for array in full))

    low = apply([x.low for x in pieces])
    high = low if all(x.is_known for x in pieces) else apply([x.high for x in pieces])
    nan = NEVER if all(x.nan is NEVER for x in pieces) else apply([x.nan for x in pieces])
    form = None
    if any(x.form is not None for x in pieces):
        form = Form(*map(apply, zip(*map(form_of, pieces), strict=True)))
    return Bounds(low, high, nan, all(x.whole for x in pieces), form)


def _concatenate(node: Node, *pieces: Bounds) -> Bounds:
    def join(*arrays: Array) -> Array:
        return np.concatenate([array.reshape(-1, *array.shape[-2:]) for array in arrays])

    return moved(join, pieces, [arg.shape for arg in node.args])


def _positions(indices: Sequence[Bounds], shape: Shape) -> tuple[list[Array], Array]:
    """The clamped indices, and where any of them may have more than one value."""
    pairs = [
        np.clip((np.ceil(x.low), np.floor(x.high)), 0, length - 1).astype(int)
        for x, length in zip(indices, shape, strict=True)
    ]
    return [low for low, _ in pairs], reduce(np.logical_or, [low != high for low, high in pairs], NEVER)


def _gather(node: Node, source: Bounds, *indices: Bounds) -> Bounds:
    shape = node.args[0].shape
    positions, unsure = _positions(indices, shape)
    if all(index.is_known for index in indices):
        return moved(lambda array: array[tuple(each[..., 0, 0] for each in positions)], [source], [shape])

    def pick(array: Array) -> Array:
        picked: Array = array[(*positions, np.arange(array.shape[-2])[:, None], np.arange(array.shape[-1]))]
        return picked

    exact = moved(pick, [source], [shape])
    if not unsure.any():
        return exact._replace(high=exact.high.copy()) if exact.is_known else exact
    axes = tuple(range(len(shape)))
    anywhere = Bounds(
        source.low.min(axes), source.high.max(axes), np.asarray(filled(source.nan, shape).any(axes))
    )
    result = select(unsure, anywhere, exact)._replace(whole=source.whole)
    if exact.form is None:
        return result
    doubt = np.where(unsure, np.inf, 0.0)
    return tightened(result, make_form(exact.form.centre, exact.form.slopes, exact.form.radius + doubt))


def _sum(x: Bounds, shape: Shape, count: int, total: Callable[[Array], Array], slack: float = 0.0) -> Bounds:
    """Holds the sum in any order, with or without fused multiply-adds (Higham 2002, section 4.2)."""

    def summed(array: Array) -> Array:
        return total(filled(array, shape))

    def opposed() -> Array:
        rises, falls = summed(np.maximum(wide.high, 0.0)), summed(np.minimum(wide.low, 0.0))
        return np.asarray((rises == np.inf) & (falls == -np.inf))

    wide = outward(x.low, x.high, error=(count + 1) * EPSILON)
    low, high, nan = settled_sum(summed(wide.low) - slack, summed(wide.high) + slack, opposed)[:3]
    if x.nan is not NEVER:
        empty = summed(1.0 * (x.low > x.high)) > 0
        low, high = np.where(empty, np.inf, low), np.where(empty, -np.inf, high)
        nan = nan | (summed(1.0 * x.nan) > 0)
    result = Bounds(np.ceil(low), np.floor(high), nan, True) if x.whole else Bounds(low, high, nan)
    if x.form is None:
        return result
    radius = x.form.radius + (abs(x.form.centre) + x.form.reach) * ((count + 1) * 2 * EPSILON + ROUNDING)
    return tightened(result, make_form(summed(x.form.centre), summed(x.form.slopes), summed(radius) + slack))


def _scatter_add(node: Node, values: Bounds, *indices: Bounds) -> Bounds:
    shape = node.args[0].shape
    positions, unsure = _positions(indices, node.shape)
    boxes = max(each.shape[-1] for each in (values.low, values.high, *positions))

    def total(array: Array) -> Array:
        sums = np.zeros((*node.shape, array.shape[-2], boxes))
        *places, entries = np.broadcast_arrays(
            *positions, np.arange(array.shape[-2])[:, None], np.arange(boxes), array
        )
        np.add.at(sums, tuple(places), entries)
        return sums

    result = _sum(values, shape, math.prod(shape), total)
    if not unsure.any():
        return result
    return select(np.asarray(filled(unsure, shape).any(tuple(range(len(shape))))), unbounded(), result)


def reduction(node: Node, x: Bounds, elementwise: Callable[..., Bounds]) -> Bounds:
    """`elementwise(op, *bounds)` gives the bounds of one elementwise op."""
    (kind, axes), shape = node.detail, node.args[0].shape
    count = math.prod(shape[axis] for axis in axes)
    if kind == "add":
        return _sum(x, shape, count, lambda array: array.sum(axes))
    if kind == "add_logs":  # compiled as the log of a product, in which each factor adds one rounding
        logs = elementwise("log", x)._replace(whole=False)
        return _sum(logs, shape, count, lambda array: array.sum(axes), slack=2 * count * EPSILON)

    def in_rows(array: Array) -> Array:
        return np.moveaxis(array, axes, range(len(axes))).reshape(count, *node.shape, *array.shape[-2:])

    rows, left_over = moved(in_rows, [x], [shape]), []
    while count > 1:
        half, stacked = count // 2, [(count, *node.shape)]
        first, second, last = (
            moved(lambda array, key=key: array[key], [rows], stacked)
            for key in (slice(half), slice(half, 2 * half), -1)
        )
        left_over += [last] * (count % 2)
        rows, count = elementwise(kind, first, second), half
    result = moved(lambda array: array[0], [rows], [(1, *node.shape)])
    result = reduce(lambda a, b: elementwise(kind, a, b), left_over, result)
    if kind != "multiply" or result.whole:
        return result
    # The compiled product is rounded in another order.
    return outward(*result[:3], error=(node.args[0].size + 1) * EPSILON)


STRUCTURE: dict[str, Callable[..., Bounds]] = {
    "broadcast": lambda node, x: x,
    "gather": _gather,
    "scatter_add": _scatter_add,
    "concatenate": _concatenate,
    "item": lambda node, results: results[node.detail],
}
