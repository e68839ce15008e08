"""Packs the user's function for another process: one of a slow kernel's own, or an executor's."""

import contextlib
import sys
import sysconfig
from types import ModuleType

from sievewalk import forks

_registry_lock = forks.new_lock()


def _is_users(module: ModuleType) -> bool:
    """Whether a module is the user's own script, rather than something installed."""
    path = vars(module).get("__file__") or ""
    installed = path.startswith(sysconfig.get_path("stdlib")) or "-packages" in path
    return path.endswith(".py") and not installed and not module.__name__.startswith("sievewalk")


def pickled(function: object) -> bytes:
    """With the user's modules by value if possible: a fresh import would lose changes to their data."""
    import cloudpickle

    with _registry_lock:
        known = cloudpickle.list_registry_pickle_by_value()
        modules = [
            module
            for name, module in list(sys.modules.items())
            if type(module) is ModuleType
            and module.__name__ == name
            and name not in known
            and _is_users(module)
        ]
        try:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
            with contextlib.suppress(Exception):  # such as a handle to a C library
                return bytes(cloudpickle.dumps(function))
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
    return bytes(cloudpickle.dumps(function))
