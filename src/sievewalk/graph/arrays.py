"""Ops that move or combine entries. Slicing, transposing and reshaping are all the one op `gather`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from sievewalk.graph import ops
from sievewalk.graph.node import (
    Array,
    Node,
    Operand,
    Shape,
    as_node,
    broadcast,
    common_shape,
    compact,
    constant,
    without_repeats,
)
from sievewalk.graph.values import fold

type Axes = int | Sequence[int] | None


def coordinates(shape: Shape) -> list[Array]:
    """For each axis, every entry's position along it."""
    return [np.broadcast_to(axis, shape) for axis in np.indices(shape, sparse=True)]


def whole_axis(index: Node, length: int, ndim: int) -> int | None:
    """The axis, of `ndim`, along which the index counts from 0 to `length`, if that is all it does."""
    if index.is_constant and index.size == length > 1 and length in index.shape:
        counts = np.array_equal(index.value.ravel(), np.arange(length))
        return index.shape.index(length) + ndim - index.ndim if counts else None
    return None


def _shortened(index: Operand) -> Node:
    """The index without the axes along which it does not change."""
    node = compact(ops.cast(index, int))
    if not node.is_constant or not node.shape:
        return node
    data = node.value
    for axis in range(data.ndim):
        first = data.take([0], axis)
        if data.shape[axis] > 1 and (data == first).all():
            data = first
    return constant(data.reshape(()) if data.size == 1 else data)


def gather(operand: Operand, indices: Sequence[Operand], shape: Shape | None = None) -> Node:
    """`operand[*indices]`, broadcast to `shape`: one index array an axis, clamped to that axis."""
    source = as_node(operand)
    if shape is None:
        shape = common_shape(*(as_node(index).shape for index in indices))
    if 0 in shape:
        return constant(np.empty(shape, source.dtype))
    source = compact(source)
    kept = zip(indices[len(indices) - source.ndim :], source.shape, strict=True)
    positions = [_shortened(index if length > 1 else 0) for index, length in kept]
    core = common_shape(*(position.shape for position in positions))
    core = (1,) * (len(shape) - len(core)) + core if core else core
    if all(
        length == 1 or whole_axis(position, length, len(core)) == axis + len(core) - source.ndim
        for axis, (position, length) in enumerate(zip(positions, source.shape, strict=True))
    ) and source.ndim <= len(shape):
        return broadcast(source, shape)
    if source.op == "gather" and all(map(_is_in_range, positions, source.shape, strict=True)):
        inner = [gather(broadcast(index, source.shape), positions) for index in source.args[1:]]
        return gather(source.args[0], inner, shape)
    if source.op == "concatenate" and positions[0].is_constant:
        flat = positions[0].value
        start, lowest, highest = 0, flat.min(), flat.max()
        for piece in source.args:
            if start <= lowest and highest < start + piece.size:
                return gather(piece, np.unravel_index(flat - start, piece.shape) if piece.ndim else (), shape)
            start += piece.size
    core = common_shape(*(position.shape for position in positions))
    return broadcast(fold("gather", (source, *positions), core, source.dtype), shape)


def _is_in_range(index: Node, length: int) -> bool:
    return not index.is_constant or bool(index.value.min() >= 0 and index.value.max() < length)


def rearrange(operand: Operand, move: Callable[[Array], Any]) -> Node:
    """Apply any NumPy function that only moves entries about, by watching it move their coordinates."""
    source = as_node(operand)
    moved = [np.asarray(move(axis)) for axis in coordinates(source.shape) or [np.zeros((), int)]]
    return gather(source, [without_repeats(axis) for axis in moved], moved[0].shape)


def reshape(operand: Operand, shape: Shape) -> Node:
    source = as_node(operand)
    return source if source.shape == shape else rearrange(source, lambda array: array.reshape(shape))


def ravel(operand: Operand) -> Node:
    return reshape(operand, (as_node(operand).size,))


def transpose(operand: Operand, axes: Sequence[int] | None = None) -> Node:
    return rearrange(operand, lambda array: array.transpose(axes))


def index(source: Node, key: Any) -> Node:
    """`source[key]` as in NumPy. A node in the key is clamped to its axis, not wrapped if negative."""
    parts = list(key) if isinstance(key, tuple) else [key]
    parts = [part.value if isinstance(part, Node) and part.is_constant else part for part in parts]
    if len(parts) == source.ndim and all(map(_is_one_integer, parts)):
        pairs = zip(parts, source.shape, strict=True)
        return gather(source, [range(size)[part] if type(part) is int else part for part, size in pairs], ())
    # Let NumPy place each unknown index, by putting the numbers of its entries in its stead.
    widths = [axes_taken(part) for part in parts]
    lengths, unknown, axis = list(source.shape), {}, 0
    for position, part in enumerate(parts):
        if isinstance(part, Node):
            if part.dtype is not int or axis >= source.ndim:
                raise IndexError(
                    "An index that depends on a parameter must be an integer, on an existing axis."
                )
            unknown[axis], lengths[axis] = part, part.size
            parts[position] = np.arange(part.size).reshape(part.shape)
        axis += source.ndim - sum(widths) if part is Ellipsis else widths[position]
    moved = [np.asarray(each[tuple(parts)]) for each in coordinates(tuple(lengths)) or [np.zeros((), int)]]
    indices: list[Operand] = [without_repeats(each) for each in moved]
    for axis, part in unknown.items():
        indices[axis] = gather(ravel(part), [indices[axis]])
    return gather(source, indices, moved[0].shape)


def _is_one_integer(part: Any) -> bool:
    return type(part) is int or (isinstance(part, Node) and part.dtype is int and not part.shape)


def axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return np.ndim(part) if not isinstance(part, Node | slice) and np.asarray(part).dtype == bool else 1


def flatten(pieces: Sequence[Operand]) -> Node:
    """All the pieces' entries, end to end."""
    nodes = [as_node(piece) for piece in pieces]
    dtype = ops.common_dtype(*nodes)
    filled = tuple(ops.cast(node, dtype) for node in nodes if node.size)
    if len(filled) == 1:
        return ravel(filled[0])
    return fold("concatenate", filled, (sum(node.size for node in filled),), dtype)


def combine(pieces: Sequence[Operand], join: Callable[[list[Array]], Any]) -> Node:
    """Apply any NumPy function that only lays arrays side by side, such as `np.vstack`."""
    nodes = [as_node(piece) for piece in pieces]
    ends = np.cumsum([node.size for node in nodes])
    numbers = [
        np.arange(end - node.size, end).reshape(node.shape) for end, node in zip(ends, nodes, strict=True)
    ]
    return gather(flatten(nodes), [np.asarray(join(numbers))])


def stack(pieces: Sequence[Operand], axis: int = 0) -> Node:
    return combine(pieces, lambda arrays: np.stack(arrays, axis))


def concatenate(pieces: Sequence[Operand], axis: int = 0) -> Node:
    return combine(pieces, lambda arrays: np.concatenate(arrays, axis))


def replace(source: Node, key: Any, entries: Operand) -> Node:
    """A copy of the source after `source[key] = entries`, for a key that is known."""
    new = ops.cast(entries, source.dtype)
    numbers = np.full(source.shape, -1)
    numbers[key] = np.arange(new.size).reshape(new.shape)
    written = numbers >= 0
    if not written.any():
        return source
    moved = gather(ravel(new), [np.where(written, numbers, numbers.max())])
    return moved if written.all() else ops.where(written, moved, source)


def scatter_add(operand: Operand, indices: Sequence[Operand], shape: Shape) -> Node:
    """Zeros of `shape`, to which each entry is added at its index. The transpose of `gather`."""
    values = as_node(operand)
    domain = common_shape(values.shape, *(as_node(each).shape for each in indices))
    values = broadcast(ops.cast(values, float if values.dtype is float else int), domain)
    if not values.size:
        return broadcast(values.dtype(), shape)
    positions = [_shortened(each) for each in indices]
    axes = [
        whole_axis(each, length, len(domain))
        for each, length in zip(positions, shape, strict=True)
        if length > 1
    ]
    kept = [axis for axis in axes if axis is not None]
    if len(set(kept)) == len(axes):  # a sum over the other axes needs no writes at scattered places
        kind, summand = ("add_logs", values.args[0]) if values.op == "log" else ("add", values)
        summed = reduce(kind, summand, [axis for axis in range(len(domain)) if axis not in kept])
        return reshape(transpose(summed, np.argsort(np.argsort(kept)).tolist()), shape)
    return fold("scatter_add", (values, *positions), shape, values.dtype)


def reduce(kind: str, operand: Operand, axis: Axes = None, *, keepdims: bool = False) -> Node:
    """Combine entries by "add", "multiply", "maximum", "minimum", "bitwise_or" or "bitwise_and".

    The kind "add_logs" is the sum of the entries' logs.
    """
    source = as_node(operand)
    if kind == "add_logs" or (source.dtype is bool and not kind.startswith("bitwise")):
        source = ops.cast(source, float if kind == "add_logs" else int)
    if not source.shape and axis is None:
        return ops.log(source) if kind == "add_logs" else source
    axes = normalize_axis_tuple(range(source.ndim) if axis is None else axis, source.ndim)
    kept = tuple(1 if each in axes else length for each, length in enumerate(source.shape))
    shape = kept if keepdims else tuple(length for each, length in enumerate(kept) if each not in axes)
    if kind != "multiply" and source.size:
        core = compact(source)
        core = reshape(core, (1,) * (source.ndim - core.ndim) + core.shape) if core.ndim else core
        if core.size < source.size:
            lengths = core.shape or (1,) * source.ndim
            repeats = math.prod(source.shape[each] for each in axes if lengths[each] == 1)
            once = reduce(kind, core, axes if core.ndim else None, keepdims=True)
            return reshape(broadcast(once * repeats if kind.startswith("add") else once, kept), shape)
    if all(source.shape[each] == 1 for each in axes):
        return reshape(ops.log(source) if kind == "add_logs" else source, shape)
    remaining = tuple(length for each, length in enumerate(kept) if each not in axes)
    return reshape(fold("reduce", (source,), remaining, source.dtype, (kind, tuple(sorted(axes)))), shape)


def total(operand: Operand, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return reduce("add", operand, axis, keepdims=keepdims)


def any_true(operand: Operand, axis: Axes = None) -> Node:
    return reduce("bitwise_or", ops.cast(operand, bool), axis)


def all_true(operand: Operand, axis: Axes = None) -> Node:
    return reduce("bitwise_and", ops.cast(operand, bool), axis)


def cancelling_shift(source: Node, axis: Axes) -> Node:
    """What to subtract before exponentials, in a formula whose value it does not change.

    Gradients treat it as a constant.
    """
    peak = reduce("maximum", ops.cast(source, float), axis, keepdims=True)
    return ops.apply("where", ops.isfinite(peak), peak, 0.0, detail="cancels")


def logsumexp(operand: Operand, axis: Axes = None, *, keepdims: bool = False) -> Node:
    source = ops.cast(operand, float)
    shift = cancelling_shift(source, axis)
    summed = total(ops.exp(source - shift), axis, keepdims=keepdims)
    return ops.log(summed) + reshape(shift, summed.shape)


def matmul(first: Operand, second: Operand) -> Node:
    left, right = as_node(first), as_node(second)
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[max(-2, -right.ndim)]:
        raise ValueError(f"matmul: shapes {left.shape} and {right.shape} do not match")
    if left.is_constant and right.is_constant:
        return constant(left.value @ right.value)
    if right.ndim == 1:
        return total(left * right, -1)
    if left.ndim == 1:
        return total(left[:, None] * right, -2)
    return total(left[..., None] * right[..., None, :, :], -2)


def cholesky(matrix: Node) -> Node:
    """The lower factor of one matrix, read from its lower triangle. Has NaN unless positive definite."""
    return fold("cholesky", (ops.cast(matrix, float),), matrix.shape, float)


def solve_lower(lower: Operand, right: Operand) -> Node:
    """The x of `lower @ x == right`, for a vector or a matrix. The upper triangle is not read."""
    columns = ops.cast(right, float)
    if columns.ndim == 1:
        return solve_lower(lower, columns[:, None])[:, 0]
    return fold("solve_lower", (ops.cast(lower, float), columns), columns.shape, float)


def solve_upper(upper: Operand, right: Operand) -> Node:
    return solve_lower(as_node(upper)[::-1, ::-1], as_node(right)[::-1])[::-1]


def solve_symmetric(lower: Node, right: Node) -> Node:
    """The symmetric x for which `x @ lower` and `right` have the same lower triangle."""
    return fold("solve_symmetric", (lower, right), lower.shape, float)


def eigh(matrix: Node) -> Node:
    """From one matrix's lower triangle: a row for each eigenvector, of either sign, then the rising eigenvalues."""
    size = matrix.shape[0]
    if size == 1:
        return concatenate([np.ones((1, 1)), matrix])
    return fold("eigh", (ops.cast(matrix, float),), (size + 1, size), float)


def diagonal(matrix: Node) -> Node:
    return rearrange(matrix, lambda array: array.diagonal(axis1=-2, axis2=-1))
