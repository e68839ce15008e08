"""Clones of a user's functions and of all that they can reach, in which libraries are behind stand-ins.

NumPy's protocols miss `math.log(p)`, `np.array([p, q])` and `data[p]`, so the names themselves are
substituted. The user's own objects are never written to.
"""

import abc
import builtins
import collections
import enum
import functools
import sys
import typing
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from sievewalk.trace.dispatch import ATOMS
from sievewalk.trace.foreign import Foreign, ForeignDataFrame, package_of, screen, statistics_stand_in
from sievewalk.trace.looping.hooks import hooked
from sievewalk.trace.protocols import is_array_library
from sievewalk.trace.rules.mapping import vectorize
from sievewalk.trace.rules.python import BUILTINS, example
from sievewalk.trace.session import Namespace, refuse
from sievewalk.trace.state import State
from sievewalk.trace.traced import Traced

# These work on stand-ins as they are.
_TRANSPARENT = {
    "sievewalk",
    "builtins",
    "operator",
    "_operator",
    "itertools",
    "functools",
    "_functools",
    "copy",
}
_TRANSPARENT |= {"collections", "typing", "dataclasses", "contextlib", "abc", "enum", "types", "numbers"}
_LIBRARIES = {"numpy", "scipy", "pandas", "sievewalk", *sys.stdlib_module_names}
_CONTAINERS = (dict, collections.OrderedDict, collections.defaultdict, list, tuple, set)
_PLAIN_BASES = (object, abc.ABC, typing.Generic, SimpleNamespace, *_CONTAINERS)
_MOST_DEFINITIONS = 5_000


def _home(value: Any) -> str:
    if isinstance(value, FunctionType):  # a decorator may have given it another's __module__
        return str(value.__globals__.get("__name__")).partition(".")[0]
    return package_of(value)


def _is_users(value: Any) -> bool:
    """Whether a function or class is to be cloned. That includes pure Python from any other package."""
    return _home(value) not in _LIBRARIES and not is_array_library(_home(value))


def _is_plain_class(kind: type) -> bool:
    """Whether a class is the user's, with all its workings in Python."""
    own = [each for each in kind.__mro__ if each not in _PLAIN_BASES]
    is_python = all(
        _is_users(each) and isinstance(vars(each).get("__new__"), staticmethod | type(None)) for each in own
    )
    return bool(own) and is_python and type(kind) in (type, abc.ABCMeta)


def _real_array(instance: Any, method: Any, *args: Any, **kwargs: Any) -> Any:
    return np.asarray(method(instance, *args, **kwargs))


class _Globals(Namespace):
    """Substitutes each global when it is first read."""

    def __init__(self, real: dict[str, Any], substitution: Substitution) -> None:
        super().__init__(
            {name: real[name] for name in ("__name__", "__package__", "__spec__") if name in real}
        )
        self["__builtins__"] = substitution.builtins
        self.real, self.substitution = real, substitution
        self.initial = substitution.state.watch_mapping(self, "global")

    def __missing__(self, name: str) -> Any:
        found = self.real[name]
        # Names that are not identifiers belong to tools, such as pytest's rewriting of `assert`.
        self[name] = self.initial[name] = self.substitution(found) if name.isidentifier() else found
        return self[name]


class _Module:
    attributes_read: Namespace | None = None

    def __init__(self, real: ModuleType, substitution: Substitution) -> None:
        read = Namespace()
        read.initial = read
        vars(self).update(_Module__real=real, _Module__substitution=substitution, attributes_read=read)

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = self.__substitution(getattr(self.__real, name))
        vars(self)["attributes_read"][name] = found
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        refuse(f"{name} is set on a module, so the function keeps state between calls", repeatable=False)


class Substitution:
    """Maps each of the user's objects to its clone. `state` watches those that can be changed."""

    def __init__(self) -> None:
        self.state = State()
        self._clones: dict[int, tuple[Any, Any]] = {}  # holds the original too, so that its id stays its own
        self._namespaces: dict[int, _Globals] = {}
        self._definitions = 0
        self.builtins = vars(builtins) | BUILTINS | {"__import__": self._import, "type": self._type}
        self.builtins |= {
            name: self(getattr(builtins, name)) for name in ("float", "int", "print", "open", "input")
        }

    def __call__(self, value: Any) -> Any:
        if isinstance(value, ATOMS):
            return value
        if id(value) not in self._clones:
            self._remember(value, self._clone(value))
        return self._clones[id(value)][1]

    def _remember(self, value: Any, clone: Any) -> Any:
        self._clones[id(value)] = (value, clone)
        return clone

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        return self(__import__(*args, **kwargs))

    def _type(self, *args: Any) -> Any:
        kind = type(example(args[0])) if len(args) == 1 else type(*args)
        return kind if _is_users(kind) else self(kind)

    def _clone(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biuf":
            return self.state.watch_array(Traced(np.asarray(value))) if value.ndim else value[()]
        if (distribution := statistics_stand_in(value)) is not None:
            return distribution
        if isinstance(value, ModuleType):
            return _Module(value, self)
        if value is np.vectorize:
            return vectorize
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType) and _is_users(value):
            return self._function(value)
        if isinstance(value, FunctionType) and value.__closure__ and _home(value) in _TRANSPARENT:
            return self._decorated(value)
        if type(value) in (*_CONTAINERS, SimpleNamespace) or _is_plain_class(type(value)):
            return self._instance(value)
        wrapped = self._wrapper(value)
        if wrapped is not None:
            return wrapped
        is_code = callable(value) and isinstance(getattr(value, "__self__", None), ModuleType | type | None)
        if package_of(value) == "sievewalk" or value is ... or type(value) is object:
            return value
        if package_of(value) in _TRANSPARENT and is_code:
            return Foreign(value) if value in (print, open, input) else self._builtin(value)
        screened = screen(value)
        if isinstance(screened, ForeignDataFrame):
            self.state.watch_mapping(screened.added, "column")
        return screened

    def _builtin(self, value: Any) -> Any:
        name = getattr(value, "__name__", "")
        return BUILTINS[name] if name in BUILTINS and value is getattr(builtins, name) else value

    def _wrapper(self, value: Any) -> Any:
        """The clone of something that only holds other functions, or None."""
        if (
            isinstance(value, MethodType)
            and isinstance(value.__func__, FunctionType)
            and _is_users(value.__func__)
        ):
            return MethodType(self(value.__func__), self(value.__self__))
        if type(getattr(value, "__self__", None)) in _CONTAINERS:
            return getattr(self(value.__self__), value.__name__)
        if isinstance(value, functools.partial):
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if isinstance(value, staticmethod | classmethod):
            return type(value)(self(value.__func__))
        if isinstance(value, property):
            return property(self(value.fget), self(value.fset))
        if isinstance(value, functools.cached_property):
            return property(
                lambda instance: (
                    vars(instance)[value.attrname]
                    if value.attrname in vars(instance)
                    else self(value.func)(instance)
                )
            )
        if isinstance(value, functools._lru_cache_wrapper):
            return self(value.__wrapped__)
        if isinstance(value, np.vectorize):
            return vectorize(
                self(value.pyfunc), value.otypes, excluded=value.excluded, signature=value.signature
            )
        return (
            self(value.py_func) if package_of(type(value)) == "numba" and hasattr(value, "py_func") else None
        )

    def _count_definition(self) -> None:
        self._definitions += 1
        if self._definitions > _MOST_DEFINITIONS:
            refuse(f"it reaches over {_MOST_DEFINITIONS:,} functions and classes")

    def _function(self, function: FunctionType) -> FunctionType:
        self._count_definition()
        real = function.__globals__
        key = id(real)
        if key not in self._namespaces:
            self._namespaces[key] = _Globals(real, self)
        old_cells = function.__closure__ or ()
        unseen = [
            (name, cell)
            for name, cell in zip(function.__code__.co_freevars, old_cells, strict=True)
            if id(cell) not in self._clones
        ]
        for _, cell in unseen:
            self._remember(cell, CellType())
        cells = tuple(self._clones[id(cell)][1] for cell in old_cells)
        clone = FunctionType(hooked(function.__code__), self._namespaces[key], function.__name__, None, cells)
        self._remember(function, clone)
        for name, cell in unseen:
            if cell != CellType():  # not empty
                self(cell).cell_contents = self(cell.cell_contents)
                self.state.watch_cell(self(cell), name)
        clone.__defaults__, clone.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        self._copy_attributes(vars(function), clone)
        return clone

    def _decorated(self, function: FunctionType) -> FunctionType:
        """A library's closure, which may hold functions of the user's."""
        clone = FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            tuple(CellType() for _ in function.__closure__ or ()),
        )
        clone.__kwdefaults__ = function.__kwdefaults__
        self._remember(function, clone)
        for new, old in zip(clone.__closure__ or (), function.__closure__ or (), strict=True):
            if old != CellType():
                new.cell_contents = (
                    self(old.cell_contents) if callable(old.cell_contents) else old.cell_contents
                )
        return clone

    def _class(self, kind: type) -> Any:
        if issubclass(kind, BaseException | enum.Enum) or (
            package_of(kind) in _TRANSPARENT and kind not in (float, int)
        ):
            return kind
        if not _is_plain_class(kind):
            return Foreign(kind)
        self._count_definition()
        bases = tuple(self(base) for base in kind.__bases__ if base not in (typing.Generic, abc.ABC))
        if id(kind) in self._clones:  # a base's methods led back here
            return self(kind)
        clone = self._remember(kind, type(kind.__name__, bases, {"__module__": kind.__module__}))
        for name, member in vars(kind).items():
            if name in _SHARED_MEMBERS or type(member).__name__ == "_tuplegetter":
                setattr(clone, name, member)
            elif name == "__array__":  # NumPy takes only a real array from it
                clone.__array__ = functools.partialmethod(_real_array, self(member))
            elif name not in _UNCOPIED_MEMBERS and not isinstance(member, MemberDescriptorType):
                setattr(clone, name, self(member))
        self.state.watch_class(clone)
        return clone

    def _instance(self, value: Any) -> Any:
        kind = self(type(value))
        if isinstance(value, tuple):
            return tuple.__new__(kind, map(self, value))
        base: Any = next(
            each
            for each in type(value).__mro__
            if each in _PLAIN_BASES and each not in (abc.ABC, typing.Generic)
        )
        clone = self._remember(value, base.__new__(kind))
        if isinstance(value, collections.defaultdict):
            clone.default_factory = self(value.default_factory)
        if isinstance(value, dict):
            for key, each in value.items():
                base.__setitem__(clone, key, self(each))
            self.state.watch_mapping(clone, "entry")
        elif isinstance(value, list | set):
            base.__init__(clone, map(self, value))
            self.state.watch_collection(clone)
        if hasattr(clone, "__dict__"):
            slots = (
                name
                for each in type(value).__mro__
                for name, member in vars(each).items()
                if isinstance(member, MemberDescriptorType) and name != "__dict__"
            )
            attributes = {name: getattr(value, name) for name in slots if hasattr(value, name)}
            self._copy_attributes(attributes | getattr(value, "__dict__", {}), clone)
        return clone

    def _copy_attributes(self, attributes: dict[str, Any], clone: Any) -> None:
        vars(clone).update({name: self(each) for name, each in attributes.items()})
        self.state.watch_mapping(vars(clone), "attribute")


_SHARED_MEMBERS = {"__dataclass_fields__", "__dataclass_params__", "__annotations__"}
_UNCOPIED_MEMBERS = {
    "__dict__",
    "__weakref__",
    "__slots__",
    "__init_subclass__",
    "__abstractmethods__",
    "_abc_impl",
}
