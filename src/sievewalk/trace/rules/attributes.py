"""The methods and attributes of an array, in terms of NumPy's functions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sievewalk.trace.complex_array import Complex
from sievewalk.trace.dispatch import call, run
from sievewalk.trace.registry import rule
from sievewalk.trace.session import guarded, refuse
from sievewalk.trace.traced import Traced

_SAME_AS_FUNCTIONS = """all any argmax argmin clip conj copy cumprod cumsum diagonal dot max mean min prod
    ravel repeat round searchsorted squeeze std sum swapaxes take trace var"""


def _packed(numbers: tuple[Any, ...]) -> Any:
    return numbers[0] if len(numbers) == 1 else numbers


def _as_list(array: Any) -> Any:
    return [_as_list(each) for each in array] if np.ndim(array) else array


def _flat(array: Traced | Complex) -> Any:
    if isinstance(array, Complex):
        return Complex(*map(_flat, array.parts))
    flat = array.rearranged(np.ravel)
    if not flat.is_view:
        flat.store.locked = "the .flat of an array that is not contiguous is written to"
    return flat


_METHODS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(call, getattr(np, name)) for name in _SAME_AS_FUNCTIONS.split()},
    "reshape": lambda array, *shape, **options: np.reshape(array, _packed(shape), **options),
    "transpose": lambda array, *axes: np.transpose(array, _packed(axes) if axes else None),
    "conjugate": np.conjugate,
    "nonzero": np.nonzero,
    "flatten": lambda array, order="C": np.ravel(array, order).copy(),
    "astype": lambda array, dtype, copy=True: call(np.array, array, dtype, copy=copy or None),
    "item": lambda array, *key: np.reshape(array, ())[()] if not key else np.ravel(array)[key],
    "tolist": _as_list,
    "fill": np.copyto,
    "sort": lambda array, axis=-1: np.copyto(array, np.sort(array, axis)),
}
_PROPERTIES: dict[str, Callable[[Traced], Any]] = {
    "T": np.transpose,
    "mT": lambda array: np.swapaxes(array, -1, -2),
    "real": lambda array: array,
    "imag": np.imag,
    "flat": _flat,
}


@rule("getattr")
def _attribute(array: Traced, name: str) -> Any:
    if name.startswith("_") or not (hasattr(np.ndarray, name) or (hasattr(float, name) and not array.shape)):
        raise AttributeError(f"An array has no attribute {name!r}.")
    if name in _PROPERTIES:
        return _PROPERTIES[name](array)
    if name in _METHODS and not (array.is_known and name in ("item", "tolist")):
        return functools.partial(guarded(_METHODS[name]), array)
    if not array.is_known or name in ("view", "put", "resize", "partition", "base", "data", "ctypes"):
        refuse(f"an array's .{name} cannot be compiled")
    return run(getattr, (array, name), {})
