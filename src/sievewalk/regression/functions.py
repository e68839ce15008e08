"""The functions that a formula may call, and what a file can hold of them: names and numbers, never code."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.regression.transforms import CONTRASTS, FACTORS, PLAIN, STATEFUL

BUILT_IN: dict[str, Any] = {**PLAIN, **STATEFUL, **FACTORS, **CONTRASTS}
CONSTANTS = {"pi": np.pi, "np.pi": np.pi, **CONTRASTS}
# As R and Stata spell them.
_ALIASES = {"ln": np.log, "ifelse": np.where}
_PURE = ("where", "clip", "round", "mean", "median", "std", "var", "min", "max", "sum", "quantile")
# All that the formula of a loaded fit may call. The rest of NumPy can read and write files.
_PORTABLE = (
    {name: each for name, each in vars(np).items() if isinstance(each, np.ufunc) or name in _PURE}
    | _ALIASES
    | BUILT_IN
)


def find(name: str, caller: Mapping[str, Any]) -> Any:
    """A built-in function, or else the caller's, or else NumPy's."""
    first, *rest = name.split(".")
    for source in (BUILT_IN, caller, {"np": np, **_ALIASES}, vars(np)):
        function = source.get(first)
        for part in rest:
            function = getattr(function, part, None)
        if callable(function):
            return function
    raise ModelError(f"The formula calls {name}(), which is not defined. Use NumPy's names, such as log().")


def not_portable(functions: Mapping[str, Any]) -> list[str]:
    return [name for name, each in functions.items() if each is not _PORTABLE.get(name.removeprefix("np."))]


def is_constant(value: object) -> bool:
    """A cut-off, or a list of knots or levels. Arrays are left out: data must come from the table."""
    return np.isscalar(value) or isinstance(value, list | tuple)


def pack(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the constants or fitted transforms that JSON can hold."""
    packed = {}
    for name, value in values.items():
        with contextlib.suppress(TypeError):
            packed[name] = _pack(value)
    return packed


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return _pack(value.item())
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [_pack(each) for each in value]
    if isinstance(value, np.ndarray):
        return {"array": _pack(value.tolist())}
    if isinstance(value, dict):
        return {"items": _pack(list(value.items()))}
    raise TypeError(value)


def unpack(items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    return {name: _unpack(value) for name, value in items}


def _unpack(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return np.array(value["array"]) if "array" in value else unpack(value["items"])
