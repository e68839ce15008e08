"""Functions that make arrays, or only move their entries about."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, ops, trees
from sievewalk.graph.node import broadcast
from sievewalk.trace import ranges
from sievewalk.trace.dispatch import node_rule
from sievewalk.trace.registry import rule
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import Traced, known, node_of, wrap

_VIEWS = """reshape ravel transpose squeeze expand_dims swapaxes moveaxis flip flipud fliplr diagonal
    broadcast_to atleast_1d atleast_2d matrix_transpose"""
_COPIES = "repeat tile roll delete"
_JOINS = "concatenate stack vstack hstack column_stack dstack"
_FILLED_WITH_ZEROS = "diag diagflat tril triu"


def as_array(value: Any) -> Traced:
    return value if isinstance(value, Traced) else Traced(node_of(value))


def converted(node: Node, dtype: Any) -> Node:
    if dtype is None:
        return node
    wanted = np.dtype(dtype)
    if wanted not in (float, int, bool):
        refuse(f"a parameter is converted to {wanted}; use float64")
    return ops.cast(node, type(wanted.type().item()))


def _rearrange(function: Callable[..., Any], array: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = known(args), known(kwargs)
    by_layout = any(each in ("K", "A") for each in (*args, *kwargs.values()) if isinstance(each, str))
    if by_layout and as_array(array).ndim > 1:
        refuse("an order that depends on the layout in memory cannot be compiled; use 'C' or 'F'")
    return as_array(array).rearranged(lambda each: function(each, *args, **kwargs))


def _join(function: Callable[..., Any], pieces: Any, *args: Any, **kwargs: Any) -> Any:
    nodes = [node_of(piece) for piece in pieces]
    return wrap(arrays.combine(nodes, lambda numbers: function(numbers, *known(args), **known(kwargs))))


def _among_zeros(function: Callable[..., Any], array: Any, *args: Any, **kwargs: Any) -> Any:
    source = node_of(array)
    numbers = function(np.arange(1, source.size + 1).reshape(source.shape), *known(args), **known(kwargs))
    moved = arrays.gather(arrays.ravel(source), [np.maximum(numbers - 1, 0)])
    return wrap(moved if numbers.all() else ops.where(numbers > 0, moved, source.dtype()))


for _names, _rule in (
    (_VIEWS, _rearrange),
    (_COPIES, _rearrange),
    (_JOINS, _join),
    (_FILLED_WITH_ZEROS, _among_zeros),
):
    for _name in _names.split():
        rule(f"numpy.{_name}", always=_names is _VIEWS)(functools.partial(_rule, getattr(np, _name)))


@rule("numpy.array", always=True)
def _array(
    value: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = None, ndmin: int = 0
) -> Any:
    dtype = known(dtype)
    if (
        isinstance(value, Traced)
        and not copy
        and value.ndim >= ndmin
        and (dtype is None or value.dtype == dtype)
    ):
        return value
    if isinstance(value, Traced) and value.is_known:
        return wrap(np.array(known(value), dtype, order=order, ndmin=ndmin))
    node = converted(node_of(value), dtype)
    return wrap(arrays.reshape(node, (1,) * (ndmin - node.ndim) + node.shape) if ndmin > node.ndim else node)


@rule("numpy.asarray", "numpy.asanyarray", "numpy.ascontiguousarray", always=True)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Any:
    return _array(a, dtype, copy=copy, order=order)


rule("numpy.copy")(lambda a, order=None: _array(a))
rule("numpy.astype")(_array)
rule("numpy.real", always=True)(lambda value: value)
rule("numpy.float64")(lambda value: _asarray(value, float))
rule("numpy.int64")(lambda value: _asarray(value, int))
rule("numpy.bool")(lambda value: _asarray(value, bool))
rule("numpy.fromiter")(lambda values, dtype, count=-1: _array(list(values), dtype))
rule("numpy.shape")(lambda a: as_array(a).shape)
rule("numpy.ndim")(lambda a: as_array(a).ndim)
rule("numpy.size")(lambda a, axis=None: as_array(a).size if axis is None else as_array(a).shape[axis])
rule("numpy.isscalar")(lambda value: isinstance(value, Traced) and not value.shape)
rule("numpy.iterable")(lambda value: bool(as_array(value).shape))
rule("numpy.diag_indices_from")(lambda arr: wrap(np.diag_indices(len(arr), arr.ndim)))
rule("numpy.tril_indices_from")(lambda arr, k=0: wrap(np.tril_indices(len(arr), k, arr.shape[1])))
rule("numpy.triu_indices_from")(lambda arr, k=0: wrap(np.triu_indices(len(arr), k, arr.shape[1])))
rule("numpy.iscomplexobj")(lambda value: False)
rule("numpy.isrealobj")(lambda value: True)


@rule("numpy.full")
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return wrap(broadcast(converted(node_of(fill_value), known(dtype)), np.broadcast_shapes(known(shape))))


@rule("numpy.full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    like = as_array(a)
    return _full(like.shape if shape is None else shape, fill_value, like.dtype if dtype is None else dtype)


rule("numpy.zeros_like", "numpy.empty_like")(
    lambda a, dtype=None, **options: _full_like(a, 0, dtype, **options)
)
rule("numpy.imag", always=True)(lambda value: _full_like(value, 0))
rule("numpy.ones_like")(lambda a, dtype=None, **options: _full_like(a, 1, dtype, **options))


@rule("numpy.split", "numpy.array_split", always=True)
def _split(array: Any, sections: Any, axis: int = 0) -> list[Any]:
    source, cuts = as_array(array), known(sections)
    count = len(np.array_split(np.broadcast_to(0, source.shape), cuts, axis))
    return [source.rearranged(functools.partial(_part, cuts, axis, number)) for number in range(count)]


def _part(cuts: Any, axis: int, number: int, whole: Any) -> Any:
    return np.array_split(whole, cuts, axis)[number]


@node_rule("numpy.append")
def _append(arr: Node, values: Node, axis: int | None = None) -> Node:
    return arrays.combine([arr, values], lambda numbers: np.append(numbers[0], numbers[1], axis))


@node_rule("numpy.insert")
def _insert(arr: Node, obj: object, values: Node, axis: int | None = None) -> Node:
    where: Any = obj
    pieces = [arr, ops.cast(values, arr.dtype)]
    return arrays.combine(pieces, lambda numbers: np.insert(numbers[0], where, numbers[1], axis))


@node_rule("numpy.broadcast_arrays")
def _broadcast_arrays(*args: Node) -> tuple[Node, ...]:
    shape = np.broadcast_shapes(*(each.shape for each in args))
    return tuple(broadcast(each, shape) for each in args)


@node_rule("numpy.meshgrid")
def _meshgrid(*xi: Node, indexing: str = "xy") -> tuple[Node, ...]:
    order: Any = indexing
    grids = np.meshgrid(*(np.arange(each.size) for each in xi), indexing=order, copy=False)
    return tuple(arrays.ravel(each)[grid] for each, grid in zip(xi, grids, strict=True))


@node_rule("numpy.take_along_axis")
def _take_along_axis(arr: Node, indices: Node, axis: int = -1) -> Node:
    key: list[Any] = list(np.indices(arr.shape, sparse=True))
    key[axis] = ranges.checked(indices, arr.shape[axis])
    return arrays.gather(arr, key)


@node_rule("numpy.pad")
def _pad(array: Node, pad_width: Any, mode: Any = "constant", *, constant_values: Node | int = 0) -> Node:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return arrays.rearrange(array, lambda each: np.pad(each, pad_width, mode))
    if mode != "constant":
        refuse(f"np.pad in mode {mode!r} cannot be compiled")
    pieces = [array, ops.cast(constant_values, array.dtype)]
    return arrays.combine(pieces, lambda numbers: np.pad(numbers[0], pad_width, constant_values=numbers[1]))


@node_rule("scipy.linalg.block_diag")
def _block_diag(*arrs: Node) -> Node:
    from scipy.linalg import block_diag

    return arrays.combine([0, *arrs], lambda numbers: block_diag(*numbers[1:]))


@rule("numpy.block")
def _block(rows: Sequence[Any]) -> Any:
    pieces = trees.leaves(rows)
    return wrap(
        arrays.combine([*map(node_of, pieces)], lambda numbers: np.block(trees.refill(rows, numbers)))
    )


@rule("numpy.RClass.__getitem__", "numpy.CClass.__getitem__")
def _index_trick(maker: Any, key: Any) -> Any:
    """`np.r_[...]` and `np.c_[...]`."""
    pieces = [np.r_[known(each)] if isinstance(each, slice) else each for each in key]
    return wrap(arrays.combine([*map(node_of, pieces)], lambda numbers: maker[tuple(numbers)]))
