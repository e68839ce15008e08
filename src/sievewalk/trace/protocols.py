"""Recognises other libraries' arrays and tables by the protocols through which they hand over their data."""

import functools
import site
import sys
from typing import Any

import numpy as np

_PROTOCOLS = ("__array__", "__array_interface__", "__array_namespace__")


def has_protocol(kind: type) -> bool:
    """Those of NumPy, SciPy and pandas do not count, as they have rules of their own."""
    is_ours = kind.__module__.partition(".")[0] in ("numpy", "scipy", "pandas", "sievewalk")
    return (
        not is_ours and not issubclass(kind, np.ndarray) and any(hasattr(kind, name) for name in _PROTOCOLS)
    )


@functools.cache
def is_array_library(package: str) -> bool:
    """Whether a package is installed, and offers a class of arrays at its top level."""
    module = sys.modules.get(package)
    file = getattr(module, "__file__", None) or ""
    return file.startswith((*site.getsitepackages(), site.getusersitepackages())) and any(
        isinstance(each, type) and each.__module__.partition(".")[0] == package and has_protocol(each)
        for each in list(vars(module).values())
    )


def is_library_array(value: Any) -> bool:
    return has_protocol(type(value))
