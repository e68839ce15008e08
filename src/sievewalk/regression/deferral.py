"""Imports `formulae` without the parts of SciPy that only its splines use, which take a third of a short run."""

import functools
import importlib
import sys
import threading
from types import ModuleType
from typing import Any

# The modules that `formulae` imports, and the functions that it takes from each by name.
_DEFERRED = {
    "scipy.interpolate": ["CubicSpline", "splev"],
    "scipy.sparse": [],
    "scipy.sparse.linalg": ["eigsh"],
}


class _StandIn(ModuleType):
    """Imports the real module when one of its names is used."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        vars(self).update({each: functools.partial(_call, name, each) for each in _DEFERRED[name]})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        _withdraw()
        return getattr(importlib.import_module(self.__name__), name)


def _call(module: str, function: str, /, *arguments: Any, **options: Any) -> Any:
    return getattr(importlib.import_module(module), function)(*arguments, **options)


def _withdraw() -> None:
    for name in _DEFERRED:
        if isinstance(sys.modules.get(name), _StandIn):
            del sys.modules[name]


def _import_formulae() -> None:
    importlib.import_module("pandas")  # first, so that nothing but `formulae` meets a stand-in
    if threading.active_count() == 1 and not _DEFERRED.keys() & sys.modules.keys():
        sys.modules.update({name: _StandIn(name) for name in _DEFERRED})
    try:
        importlib.import_module("formulae")
    finally:
        _withdraw()


_import_formulae()
