"""Reading and writing `array[key]`, where the key too may depend on the parameters."""

from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, constant, ops
from sievewalk.trace import ranges, traced
from sievewalk.trace.registry import rule
from sievewalk.trace.selection import Selection
from sievewalk.trace.session import count_operation, guarded, refuse


@rule("getitem")
@guarded
def read(array: traced.Traced, key: Any) -> Any:
    if type(key) is int and array.ndim == 1 and not array.is_view:
        return _entry(array, key)
    if traced.is_known(key):
        fixed = _fixed(key)
        return array.rearranged(lambda whole: whole[fixed])
    key = key[0] if isinstance(key, tuple) and len(key) == 1 else key
    if isinstance(key, Selection) and key.values.dtype is int and array.ndim == 1:
        ranges.require_between(key.values, -len(array), len(array) - 1, key.mask)
        return Selection(array.node[ranges.from_start(key.values, len(array))], key.mask)
    mask = _mask(key, array)
    if mask is not None:
        return Selection(array.node, mask)
    if _has_masked_axis(key):
        return _masked_axis(array, key)
    count_operation()
    return traced.wrap(arrays.index(array.node, _with_nodes(key, array.shape)))


def _entry(vector: traced.Traced, position: int) -> Any:
    """The commonest read in a Python loop, by the shortest way."""
    store = vector.store
    if store.data is not None:
        return store.data[position]
    count_operation()
    return traced.wrap(store.read(store.positions[position]) if store.is_patched else store.whole()[position])


@rule("setitem")
@guarded
def write(array: traced.Traced, key: Any, value: Any) -> None:
    store = array.store
    if not traced.is_known(key):
        write(array, ..., traced.wrap(_after_writing(array, key, value)))
    elif store.data is not None and traced.is_known(value):
        array.locate(store.writable_data())[_fixed(key)] = traced.known(value)
    else:
        count_operation()
        everything = not array.is_view and (key is ... or (isinstance(key, slice) and key == slice(None)))
        positions = None if everything else np.asarray(array.locate(store.positions)[_fixed(key)])
        store.write(positions, traced.node_of(value))


def _fixed(key: Any) -> Any:
    """A key that no later write can change."""
    if isinstance(key, tuple):
        return tuple(map(_fixed, key))
    return np.asarray(key) if isinstance(key, traced.StandIn) else traced.known(key)


def _mask(key: Any, array: traced.Traced) -> Node | None:
    """The entries that a boolean key or a slice picks, when their number depends on the parameters."""
    key = key[0] if isinstance(key, tuple) and len(key) == 1 else key
    if isinstance(key, Selection) and array.ndim == 1 and key.values is constant(np.arange(len(array))):
        return key.mask  # from np.where(mask)
    if array.ndim > 1 and isinstance(key, slice | Selection):
        return None
    if isinstance(key, slice):
        if key.step is not None:
            refuse("only a plain slice, with no step, may have an end that depends on a parameter")
        places, length = np.arange(len(array)), len(array)
        start = 0 if key.start is None else ranges.from_start(_integer(traced.node_of(key.start)), length)
        stop = length if key.stop is None else ranges.from_start(_integer(traced.node_of(key.stop)), length)
        return (constant(places) >= start) & (constant(places) < stop)
    if isinstance(key, tuple) or (mask := traced.node_of(key)).dtype is not bool:
        return None
    return mask if mask.shape == array.shape else None


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _picks_some(part: Any) -> bool:
    """Whether this part of a key picks a number of entries that depends on the parameters."""
    return not traced.is_known(part) and (
        isinstance(part, slice | Selection) or traced.node_of(part).dtype is bool
    )


def _has_masked_axis(key: Any) -> bool:
    return any(map(_picks_some, _parts(key)))


def _unmasked(key: Any, shape: tuple[int, ...]) -> tuple[tuple[Any, ...], dict[int, Node]]:
    """The key with whole axes in place of its masks, and the mask of each such axis, counted from the end."""
    parts = [part if _picks_some(part) else _fixed(part) for part in _parts(key)]
    widths = [1 if _picks_some(part) else arrays.axes_taken(part) for part in parts]
    masks, axis = {}, -len(shape)
    mask: Node | None
    for position, part in enumerate(parts):
        if _picks_some(part):
            places = np.arange(shape[axis])
            if isinstance(part, Selection) and part.values.is_constant and part.values.size == places.size:
                parts[position], mask = part.values.value, part.mask  # from np.flatnonzero or np.ix_
            else:
                parts[position] = slice(None) if isinstance(part, slice) else places
                mask = _mask(part, traced.Traced(places))
            if mask is None or mask.shape != places.shape:
                refuse(
                    "a mask that depends on a parameter must fit its array or one axis of it; use np.where"
                )
            masks[axis] = mask
        axis += len(shape) - sum(widths) if part is Ellipsis else widths[position]
    return tuple(parts), masks


@rule("masked axis")
@guarded
def _masked_axis(array: traced.Traced | Selection, key: Any) -> Selection:
    values = array.values if isinstance(array, Selection) else array.node
    whole, masks = _unmasked(key, values.shape)
    source = array if isinstance(array, Selection) else Selection(values, next(iter(masks.values())), ())
    if any(mask is not source.mask or axis in source.axes for axis, mask in masks.items()):
        refuse("an array can be cut by only one mask that depends on a parameter; use np.where")
    count_operation()
    return source.moved(lambda each: each[whole], masks)


@rule("numpy.ix_")
def _ix(*args: Any) -> tuple[Any, ...]:
    places = [np.flatnonzero(each) if each.dtype == bool else each for each in args]
    return tuple(
        each[(None,) * at + (slice(None),) + (None,) * (len(args) - 1 - at)] for at, each in enumerate(places)
    )


def _integer(index: Node) -> Node:
    if index.dtype is not int:
        refuse("an index that depends on a parameter must be an integer")
    return index


def _with_nodes(key: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    parts = [
        _fixed(part) if traced.is_known(part) else traced.node_of(part)
        for part in (key if isinstance(key, tuple) else [key])
    ]
    widths, axis = [arrays.axes_taken(part) for part in parts], 0
    for position, part in enumerate(parts):
        if isinstance(part, Node):
            parts[position] = ranges.checked(_integer(part), shape[axis])
        axis += len(shape) - sum(widths) if part is Ellipsis else widths[position]
    return tuple(parts)


def _after_writing(array: traced.Traced, key: Any, value: Any) -> Node:
    old, mask = array.node, _mask(key, array)
    if mask is None and _has_masked_axis(key):
        chosen = _masked_axis(array, key)
        new = ops.where(chosen.counted(), traced.node_of(chosen.whole(value)), chosen.values)
        return arrays.replace(old, _unmasked(key, array.shape)[0], new)
    if mask is None:
        numbers = constant(np.arange(array.size).reshape(array.shape))
        position = arrays.index(numbers, _with_nodes(key, array.shape))
        if position.size != 1:
            refuse("only one entry at a time can be written at an index that depends on a parameter")
        mask = ops.equal(numbers, arrays.reshape(position, ()))
    if isinstance(value, Selection) and value.mask is mask:
        return ops.where(mask, value.values, old)
    return ops.where(mask, arrays.reshape(traced.node_of(value), ()), old)


@rule("numpy.take")
def _take(a: Any, indices: Any, axis: int | None = None) -> Any:
    source = traced.Traced(traced.node_of(a))
    if axis is None:
        return np.ravel(source)[indices]
    return source[(slice(None),) * (axis % source.ndim) + (indices,)]


@rule("numpy.fill_diagonal", always=True)
def _fill_diagonal(a: traced.Traced, val: Any) -> None:
    a[(np.arange(min(a.shape)),) * a.ndim] = val


@rule("numpy.copyto", always=True)
def _copy_to(dst: traced.Traced, src: Any) -> None:
    dst[...] = src


@rule("numpy.ufunc.at")
def _at(ufunc: np.ufunc, target: traced.Traced, key: Any, values: Any) -> None:
    if ufunc is not np.add:
        refuse(f"{ufunc.__name__}.at cannot be compiled")
    numbers = constant(np.arange(target.size).reshape(target.shape))
    positions = arrays.index(numbers, _with_nodes(key, target.shape))
    sums = arrays.scatter_add(traced.node_of(values), [positions], (target.size,))
    target[...] = traced.wrap(target.node + arrays.reshape(sums, target.shape))
