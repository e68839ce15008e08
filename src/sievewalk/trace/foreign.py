"""Functions and objects from libraries, behind a screen that no traced value passes."""

import contextlib
import inspect
import sys
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from sievewalk.trace import dispatch, labelled, library_array
from sievewalk.trace.dispatch import adopt, name_of
from sievewalk.trace.protocols import has_protocol, is_array_library, is_library_array
from sievewalk.trace.registry import RULES, operand_rule, rule
from sievewalk.trace.session import guarded, refuse
from sievewalk.trace.traced import StandIn, is_known, known

# Given the same arguments, these packages' functions give the same result, and do nothing else.
_PURE = {"numpy", "scipy", "pandas", "math", "cmath", "statistics", "fractions", "decimal", "re", "datetime"}
_RANDOM_MODULES = ("numpy.random", "scipy.stats._qmc", "random", "_random", "secrets")
_UNREPEATABLE = {"rvs", "sample", "resample", "shuffle", "now", "today"}
_SEEDED = {"default_rng", "RandomState"}


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0]


def module_of(value: Any) -> str:
    """Where a function or a class was defined; for a method or another object, where its class was."""
    if isinstance(value, np.ufunc):
        return "numpy"
    owner = getattr(value, "__self__", None) if callable(value) and not isinstance(value, type) else None
    if owner is not None and not isinstance(owner, type(sys)):
        return module_of(owner)
    own = getattr(value, "__module__", None) if callable(value) else None
    return own if isinstance(own, str) else type(value).__module__


def _handles_arrays(package: str, owner: Any, name: str) -> bool:
    """Whether this is another library's array, or one of its functions that draws no random numbers."""
    return (is_library_array(owner) or is_array_library(package)) and ".rand" not in name


class Foreign(StandIn):
    """A library's function, class or object. It gets real values, and what it returns is screened too."""

    __slots__ = ("is_private", "value")

    def __init__(self, value: Any, *, is_private: bool = False) -> None:
        self.value = value
        self.is_private = is_private  # made during this run of the function, so it cannot carry state over

    @property
    def is_known(self) -> bool:
        return True

    def example(self) -> Any:
        return self.value

    def real_value(self) -> Any:
        """The value, if using it once is as good as using it at every call."""
        value = self.value
        if isinstance(value, np.ufunc) or any(value is kind for kind in (float, int, complex, type)):
            return value
        module, name = module_of(value), name_of(value) or type(value).__name__
        if (module.startswith(_RANDOM_MODULES) and not self.is_private) or name in _UNREPEATABLE:
            refuse(f"{name} gives another value at each call", repeatable=False)
        package, owner = module.partition(".")[0], getattr(value, "__self__", value)
        if (
            package not in _PURE
            and not self.is_private
            and not _handles_arrays(package, owner, f"{module}.{name}")
        ):
            refuse(f"{module}.{name} cannot be compiled")
        return value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = name_of(self.value)
        if name in _SEEDED and args and type(args[0]) is int:
            return Foreign(self.value(*args), is_private=True)
        if name in ("errstate", "seterr", "simplefilter", "filterwarnings") and any(
            each in ("raise", "error") for each in (*args, *kwargs.values()) if isinstance(each, str)
        ):
            refuse("compiled code cannot turn floating-point warnings into exceptions")
        if (
            package_of(self.value) in ("logging", "warnings", "_warnings", "_py_warnings")
            and name != "catch_warnings"
        ):
            return Foreign(self.value(*args)) if name == "getLogger" else None
        if name == "catch_warnings":
            return contextlib.nullcontext([])
        function = self.real_value()
        if (
            kwargs.get("inplace")
            or kwargs.get("in_place")
            or (name in ("pop", "insert", "update") and package_of(function) == "pandas")
        ):
            refuse("a pandas object is changed in place")
        owner = getattr(function, "__self__", None)
        if name in labelled.ARITHMETIC and not kwargs and labelled.has_labels(owner) and not is_known(args):
            return labelled.method(name, owner, *args)
        if isinstance(function, type) and has_protocol(function) and not is_known(args[:1]):
            return library_array.made(function, *args, **kwargs)
        if is_library_array(owner) and not is_known((args, kwargs)):
            return getattr(library_array.of_data(owner), function.__name__)(*args, **kwargs)
        args = tuple(list(each) if isinstance(each, GeneratorType | map) else each for each in args)
        return dispatch.call(function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and isinstance(self.value, type):  # lets NumPy take the stand-in for `float`
            return np.dtype(self.value)
        if name.startswith("__") and name != "__name__":
            raise AttributeError(name)
        found = getattr(self.value, name)
        return Foreign(found, is_private=True) if self.is_private and callable(found) else adopt(found)

    @guarded
    def __getitem__(self, key: Any) -> Any:
        if is_known(key):
            return adopt(self.real_value()[known(key)])
        if is_library_array(self.value):
            return library_array.of_data(self.value)[key]
        return dispatch.call(self.real_value().__getitem__, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        refuse(f"a {type(self.value).__name__} is written to; keep the result in a variable of its own")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("value", "is_private", "added"):
            refuse(f"an attribute of a {type(self.value).__name__} is set")
        object.__setattr__(self, name, value)

    def __iter__(self) -> Iterator[Any]:
        return map(adopt, self.real_value())

    def __next__(self) -> Any:
        refuse("an iterator keeps state between calls", repeatable=False)

    def __len__(self) -> int:
        return len(self.real_value())

    def __bool__(self) -> bool:
        return bool(self.value)

    def __contains__(self, item: Any) -> bool:
        return known(item) in self.real_value()

    def __enter__(self) -> Any:
        if not isinstance(self.value, np.errstate):
            refuse(f"`with` a {type(self.value).__name__} cannot be compiled")

    def __exit__(self, *exception: Any) -> None:
        return None

    def __repr__(self) -> str:
        return repr(self.value)


class ForeignDataFrame(Foreign):
    """A DataFrame. Columns that are assigned to it are kept aside, where only their names reach them."""

    __slots__ = ("added",)

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.added: dict[str, Any] = {}

    def real_value(self) -> Any:
        if self.added:
            refuse("a DataFrame is used whole after a column was assigned; take its columns by name")
        return self.value

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self.added[key] if key in self.added else adopt(self.value[key])
        return super().__getitem__(key)

    @guarded
    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, str):
            refuse("only whole columns of a DataFrame can be assigned")
        self.added[key] = labelled.column(value, self.value.index)

    def assign(self, **columns: Any) -> Any:
        if not self.added and is_known(columns) and not any(map(inspect.isfunction, columns.values())):
            return dispatch.run(self.value.assign, (), columns)
        wider = ForeignDataFrame(self.value)
        wider.added.update(self.added)
        for name, column in columns.items():
            wider[name] = column(wider) if inspect.isfunction(column) else column
        return wider

    def __getattr__(self, name: str) -> Any:
        if not hasattr(type(self.value), name) and (name in self.added or name in self.value.columns):
            return self[name]
        self.real_value()
        return super().__getattr__(name)

    def __len__(self) -> int:
        return len(self.value)


@operand_rule
def _sparse_product(ufunc: np.ufunc, operand: Any, operands: tuple[Any, ...]) -> Any:
    if not (ufunc is np.matmul and isinstance(operand, Foreign) and hasattr(operand.value, "tocoo")):
        return NotImplemented
    matrix, vector = (operand, operands[1]) if operand is operands[0] else (operand.T, operands[0])
    return RULES["sparse product"](known(matrix), vector)


def screen(value: Any) -> Any:
    if type(value) in (np.ndarray, np.memmap) and value.dtype.kind == "c":
        data = adopt(np.asarray(value))
        for part in data.parts if value.ndim else ():
            part.store.locked = "a complex array from outside the function is written to; make it inside"
        return data
    is_frame = "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)
    return ForeignDataFrame(value) if is_frame else Foreign(value)


@rule("library object")
def _stand_in_for(value: Any) -> Any:
    distribution = statistics_stand_in(value)
    return screen(value) if distribution is None else distribution


def statistics_stand_in(value: Any) -> Any:
    if "scipy.stats" not in sys.modules:
        return None
    from sievewalk.trace import statistics

    return statistics.stand_in(value)
