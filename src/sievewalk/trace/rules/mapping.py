"""Functions that apply a function of the user's, or a table, to the parts of an array."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from sievewalk.graph import arrays
from sievewalk.trace.dispatch import call
from sievewalk.trace.labelled import Labelled, has_labels
from sievewalk.trace.registry import rule
from sievewalk.trace.rules.shapes import as_array
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import StandIn, known, node_of, wrap


def vectorize(pyfunc: Callable[..., Any], otypes: Any = None, **options: Any) -> Callable[..., Any]:
    """As `np.vectorize`, which takes the type of all its results from the first."""

    def entry_by_entry(*args: Any) -> Any:
        if any(options.values()):
            refuse("these options of np.vectorize cannot be compiled")
        spread = call(np.broadcast_arrays, *(np.atleast_1d(wrap(node_of(each))) for each in args))
        results = [pyfunc(*entries) for entries in zip(*map(np.ravel, spread), strict=True)]
        joined = call(np.array, results, otypes[0] if otypes else node_of(results[0]).dtype)
        return joined.reshape(np.broadcast_shapes(*(node_of(each).shape for each in args)))

    return entry_by_entry


@rule("numpy.apply_along_axis", always=True)
def _apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = call(np.moveaxis, as_array(arr), axis, -1)
    results = [func1d(row, *args, **kwargs) for row in rows.reshape(-1, rows.shape[-1])]
    first, start = node_of(results[0]), axis % rows.ndim
    joined = call(np.array, results, first.dtype).reshape(rows.shape[:-1] + first.shape)
    return np.moveaxis(joined, range(-first.ndim, 0), range(start, start + first.ndim))


@rule("numpy.piecewise", always=True)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    points = np.atleast_1d(as_array(x))
    masks = list(np.reshape(as_array(condlist), (-1, *points.shape)))
    if len(funclist) == len(masks) + 1:
        masks.append(~call(np.any, masks, axis=0))
    result = np.zeros_like(points)
    for mask, piece in zip(masks, funclist, strict=True):
        is_function = callable(piece.example() if isinstance(piece, StandIn) else piece)
        result[mask] = piece(points[mask], *args, **kwargs) if is_function else piece
    return result.reshape(as_array(x).shape)


@rule("pandas.Series", "pandas.core.series.Series")
def _series(data: Any, index: Any = None) -> Any:
    if isinstance(data, dict) or has_labels(data):
        refuse("a Series of parameters can be made only from an array or a list")
    values = node_of(data)
    return Labelled(values, sys.modules["pandas"].Series(np.zeros(values.shape), known(index)).axes)


@rule("pandas.Series.map")
def _map(series: Any, table: dict[Any, Any]) -> Any:
    numbers = series.astype(object).map({key: number for number, key in enumerate(table)})
    values = node_of([*table.values(), np.nan])
    return Labelled(arrays.gather(values, [numbers.fillna(len(table)).to_numpy(int)]), series.axes)
