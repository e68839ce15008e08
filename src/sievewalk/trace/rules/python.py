"""Python's built-in functions and its `math` module."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable
from types import GeneratorType
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, ops
from sievewalk.trace.complex_array import Complex
from sievewalk.trace.dispatch import call
from sievewalk.trace.registry import RULES, rule
from sievewalk.trace.selection import Selection
from sievewalk.trace.session import Path, current_path, raise_where
from sievewalk.trace.traced import StandIn, Traced, is_known, known, node_of, on_nodes, wrap
from sievewalk.trace.ufuncs import COMPOSITIONS

_SAME_NAME = """exp exp2 expm1 log1p log2 log10 sqrt cbrt sin cos tan sinh cosh tanh erf erfc gamma fabs fmod
    hypot copysign isfinite isinf isnan degrees radians"""
_MATH = {name: name for name in _SAME_NAME.split()} | {"pow": "power", "lgamma": "gammaln", "log": "log"}
_MATH |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")}


def _scalar(value: Any) -> Node:
    node = node_of(value)
    return arrays.reshape(node, ()) if node.shape else node


def _math(op: str, *args: Any) -> Any:
    nodes = [_scalar(each) for each in args]
    result = COMPOSITIONS[op](*nodes) if op in COMPOSITIONS else ops.apply(op, *nodes)
    if op.startswith("log") or op in ("sqrt", "arcsin", "arccos", "arccosh", "arctanh"):
        raise_where(lambda: ~ops.isfinite(result) & (nodes[0] < np.inf), ValueError("math domain error"))
    elif op in ("exp", "exp2", "expm1", "power", "sinh", "cosh", "gamma"):
        raise_where(
            lambda: (abs(result) >= np.inf) & ops.isfinite(nodes[0]), OverflowError("math range error")
        )
    return wrap(result)


for _name, _op in _MATH.items():
    rule(f"math.{_name}")(functools.partial(_math, _op))
for _ufunc in np.floor, np.ceil, np.trunc:
    rule(f"math.{_ufunc.__name__}")(functools.partial(lambda whole, x: whole(x).astype(int), _ufunc))
rule("math.log")(
    lambda x, base=None: _math("log", x) if base is None else _math("log", x) / _math("log", base)
)
rule("math.fsum")(lambda values: np.sum(wrap(node_of(values))))
rule("math.prod")(lambda values: call(np.prod, values))
rule("math.factorial")(lambda n: _math("gamma", n + 1))
rule("math.comb")(lambda n, k: RULES["scipy.special.comb"](n, k))
rule("builtins.float")(lambda x: wrap(ops.cast(_scalar(x), float)))
rule("builtins.int")(lambda x: wrap(ops.cast(_scalar(x), int)))


def _extreme(real: Callable[..., Any], beats: Callable[[Node, Node], Node], op: str) -> Callable[..., Any]:
    @on_nodes
    def better(best: Node, other: Node) -> Node:
        """Python keeps the first unless the second beats it, whichever is NaN."""
        if other.is_constant and not math.isnan(other.value.item()):
            return ops.apply(op, best, other)
        return ops.where(beats(other, best), other, best)

    def extreme(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and not options and _is_whole_array(args[0]) and node_of(args[0]).dtype is float:
            entries = node_of(args[0])
            return wrap(arrays.reduce(op, ops.where(ops.isnan(entries), entries[0], entries)))
        values = list(args[0] if len(args) == 1 else args)
        if options or is_known(values) or not all(isinstance(each, Traced | numbers.Real) for each in values):
            return real(values, **options)
        return functools.reduce(better, values)

    return extreme


def _is_whole_array(values: Any) -> bool:
    return isinstance(values, StandIn) and not values.is_known and getattr(values, "ndim", 0) == 1


def _sum(values: Iterable[Any], /, start: Any = 0) -> Any:
    path = current_path.get()
    if path is not None and isinstance(values, GeneratorType) and values.gi_frame is not None:
        items = path.building[values.gi_frame] = []  # so that its loop can be rolled, as a comprehension's is
        for each in values:
            items.append(each.copy() if isinstance(each, Traced) and each.shape else each)
        values = items
    if path is not None and type(values) is list and values and _is_row(values[-1], path):
        return start + np.sum(wrap(node_of(values)), axis=0)
    if not _is_whole_array(values):
        return sum(values, start)
    return start + (
        values.total() if isinstance(values, Selection | Complex) else np.sum(wrap(node_of(values)))
    )


def _is_row(value: Any, path: Path) -> bool:
    return isinstance(value, Traced) and not value.is_known and value.node in path.session.rows


def _logical(real: Callable[..., bool], reduce: Callable[..., Any]) -> Callable[..., Any]:
    def combined(values: Iterable[Any]) -> Any:
        if _is_whole_array(values):
            return call(reduce, values)
        unknown = []
        for each in values:
            if isinstance(each, Traced) and not each.is_known:
                unknown.append(each)
            elif bool(each) is (real is any):
                return real is any
        return call(reduce, unknown) if unknown else real is all

    return combined


def example(value: Any) -> Any:
    """A real object of the type that the value stands for."""
    return value.example() if isinstance(value, StandIn) else value


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Selection) else len(value)


BUILTINS: dict[str, Any] = {
    "max": _extreme(max, operator.gt, "maximum"),
    "min": _extreme(min, operator.lt, "minimum"),
    "sum": _sum,
    "any": _logical(any, np.any),
    "all": _logical(all, np.all),
    "len": _length,
    "divmod": lambda x, divisor: (x // divisor, x % divisor),
    "isinstance": lambda value, kinds: isinstance(example(value), known(kinds)),
    "issubclass": lambda kind, kinds: issubclass(known(kind), known(kinds)),
    "hasattr": lambda value, name: hasattr(example(value), name),
    "callable": lambda value: callable(example(value)),
}
