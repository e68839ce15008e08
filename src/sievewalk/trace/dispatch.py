"""Decides what a call to a library does: run for real on fixed values, follow a rule, or be refused."""

import enum
import functools
from collections.abc import Callable, Iterable, Iterator
from types import GenericAlias, ModuleType, NoneType, UnionType
from typing import Any

import numpy as np

from sievewalk.trace import ranges, traced, ufuncs
from sievewalk.trace.complex_array import Complex, from_data, is_complex
from sievewalk.trace.registry import ALWAYS, COMPLEX_RULES, NO_RULE, OPERAND_RULES, RULES, rule
from sievewalk.trace.session import count_operation, current_session, guarded, is_tried, refuse
from sievewalk.trace.stand_in import StandIn

# Values that need no screen.
ATOMS: tuple[type, ...] = (int, float, complex, str, bytes, range, slice, frozenset, NoneType)
ATOMS += (np.generic, np.dtype, enum.Enum, UnionType, GenericAlias, StandIn)
_PLAIN = frozenset({float, int, bool, np.float64, np.int64, np.bool_})
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)


def node_rule[Function: Callable[..., Any]](*names: str) -> Callable[[Function], Function]:
    """Register a function on nodes likewise. Its annotations matter: see `on_nodes`."""

    def register(function: Function) -> Function:
        converted = functools.cache(lambda: traced.on_nodes(function))  # reading signatures slows imports
        rule(*names)(lambda *args, **kwargs: converted()(*args, **kwargs))
        return function

    return register


def name_of(function: Any) -> str | None:
    """Some objects, such as `polars.col`, answer to every attribute."""
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else None


def _owner(function: Any) -> Any:
    """The object of which this is a method, counting `__call__`, or None for a plain function or a class."""
    owner = getattr(function, "__self__", None if name_of(function) else function)
    return None if isinstance(owner, ModuleType | type) else owner


def public_name(function: Any) -> str:
    """Such as "numpy.linalg.solve", whichever private module defines it, or "pandas.Series.map"."""
    name, owner = name_of(function) or "__call__", _owner(function)
    if owner is not None:
        return f"{type(owner).__module__.partition('.')[0]}.{type(owner).__name__}.{name}"
    module = getattr(function, "__module__", None) or ""
    return f"{module.split('._')[0].lstrip('_')}.{name}".lstrip(".")


@rule("python operator")
@guarded
def operate(real: Callable[..., Any], ufunc: np.ufunc, *operands: Any) -> Any:
    """One of Python's operators."""
    if traced.is_known(operands):
        return run(real, operands, {})
    if any(each is None or isinstance(each, str) for each in operands):
        return NotImplemented
    if ufunc in _DIVISIONS and is_tried() and _may_be_integer_zero(operands[1]):
        refuse("dividing by the integer 0 raises in Python but not in NumPy; test for it with `if`")
    return (
        RULES["complex operator"](ufunc, operands) if is_complex(operands) else elementwise(ufunc, operands)
    )


def _may_be_integer_zero(divisor: Any) -> bool:
    if not isinstance(divisor, traced.Traced) or divisor.shape or divisor.dtype.kind == "f":
        return False
    low, high = ranges.range_of(divisor.node)
    return low <= 0 <= high


@rule("library call")
@guarded
def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("out") is not None:
        return _call_into(function, args, kwargs)
    if isinstance(function, np.ufunc) and len(args) == function.nin + 1:
        return _call_into(function, args[:-1], kwargs | {"out": args[-1]})
    name = "" if isinstance(function, np.ufunc) else public_name(function)
    if name == "numpy.ufunc.at":
        return RULES[name](function.__self__, *args)
    first = args[0] if args else None
    if traced.is_known(args) and traced.is_known(kwargs):
        if name not in ALWAYS or not any(map(_may_hold_parameters, (*args, *kwargs.values()))):
            return run(function, args, kwargs)
    elif isinstance(first, StandIn) and (own := first.own_rule(name)):
        return own(*args[1:], **kwargs)
    if not name:
        if names_complex(kwargs.get("dtype")):
            args = (call(np.asarray, args[0], kwargs.pop("dtype")), *args[1:])
        if kwargs.pop("dtype", None) not in (None, float, np.float64) or kwargs.keys() - {"out"}:
            refuse(f"these options of {function.__name__} cannot be compiled")
        return elementwise(function, args)
    given = (*args, *kwargs.values())
    if name in COMPLEX_RULES and (is_complex(given) or any(map(names_complex, given))):
        return COMPLEX_RULES[name](function, *args, **kwargs)
    if name not in RULES:
        if all(traced.is_known(each) or _is_enumerated(each) for each in given):
            return run(function, args, kwargs)
        refuse(f"{name} {NO_RULE}")
    kwargs.pop("out", None)
    if _owner(function) is not None:
        args = (_owner(function), *args)
    result = RULES[name](*args, **kwargs)
    if name.endswith(("outer", "einsum", "tensordot", "kron")):
        current_session().paired.update(np.shape(result))
    return result


def _may_hold_parameters(value: Any) -> bool:
    """An array may be written to, and a function of the user's may use them."""
    return isinstance(value, traced.Traced | Complex) or (
        callable(value) and not isinstance(value, StandIn | type)
    )


def names_complex(value: Any) -> bool:
    """Whether an argument is a complex dtype."""
    if isinstance(value, StandIn) and not isinstance(value, traced.Traced | Complex) and value.is_known:
        value = value.example()
    if isinstance(value, str):
        return value.startswith("complex")
    return (isinstance(value, np.dtype) and value.kind == "c") or (
        isinstance(value, type) and issubclass(value, complex | np.complexfloating)
    )


def _is_enumerated(value: Any) -> bool:
    return isinstance(value, traced.Traced) and not value.shape and ranges.enumerated(value.node) is not None


def _call_into(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    out, wanted = kwargs.pop("out"), kwargs.pop("where", True)
    (target,) = out if isinstance(out, tuple) else (out,)
    if not isinstance(target, traced.Traced | Complex):
        refuse("a parameter is written into an array that a library made; write `a = a + b` for `a += b`")
    result = call(function, *args, **kwargs)
    return target.updated(result if wanted is True else np.where(wanted, result, target))


def run(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the real function, on arguments that do not depend on the parameters."""
    result = function(*traced.known(args), **traced.known(kwargs))
    if type(result) in _PLAIN:
        return result
    adopted = adopt(result)
    if not traced.is_known(adopted):
        refuse(f"{public_name(function)} is given a function that uses the parameters")
    for part in _arrays(adopted if isinstance(adopted, tuple | list) else [adopted]):
        data = part.store.data
        if data is not None and not data.flags.writeable:  # a view, which would not follow later writes
            for array in (part, *_arrays(args)):
                array.store.locked = f"an array is written to after {public_name(function)} made a view of it"
    return adopted


def _arrays(values: Iterable[Any]) -> Iterator[traced.Traced]:
    for value in values:
        for each in value.parts if isinstance(value, Complex) else [value]:
            if isinstance(each, traced.Traced) and each.shape:
                yield each


def adopt(value: Any) -> Any:
    """What the user's code gets for something that a library returned."""
    if isinstance(value, ATOMS):
        return value
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return traced.wrap(value) if value.ndim else value[()]
    if type(value) is np.ndarray and value.dtype.kind == "c":
        return from_data(value) if value.ndim else value[()]
    if type(value) in (list, tuple) or hasattr(type(value), "_make"):
        return getattr(value, "_make", type(value))([adopt(each) for each in value])
    if type(value) is dict:
        return {key: adopt(each) for key, each in value.items()}
    if isinstance(value, Iterator):  # such as the rows of a frame
        return map(adopt, value)
    return RULES["library object"](value)


def elementwise(ufunc: np.ufunc | ufuncs.Formula, operands: tuple[Any, ...]) -> Any:
    for operand in operands:
        if type(operand) is not traced.Traced and type(operand) not in _PLAIN:
            if is_complex(operands):
                return RULES["complex ufunc"](ufunc, operands)
            for special in OPERAND_RULES:
                if (result := special(ufunc, operand, operands)) is not NotImplemented:
                    return result
    count_operation()
    nodes = [traced.node_of(operand) for operand in operands]
    return traced.wrap(ufuncs.apply_ufunc(ufunc, *nodes))
