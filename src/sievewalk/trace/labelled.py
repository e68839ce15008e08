"""A pandas Series or DataFrame whose values depend on the parameters.

pandas differs from NumPy in aligning labels and in skipping NaN. Operands whose labels differ are refused.
"""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, ops
from sievewalk.graph.node import ancestry, broadcast, compact
from sievewalk.trace import dispatch
from sievewalk.trace.registry import operand_rule
from sievewalk.trace.session import guarded, refuse
from sievewalk.trace.traced import StandIn, Traced, is_known, known, node_of, wrap

ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power,
    "dot": np.matmul, "abs": np.absolute, "subtract": np.subtract, "multiply": np.multiply,
}  # fmt: skip
_REDUCTIONS = ("sum", "prod", "mean", "max", "min", "any", "all")
# Short of an overflow or an exact 0/0, these give NaN only if they are given it.
_NEVER_NAN = {"variable", "add", "subtract", "multiply", "divide", "negative", "absolute", "exp", "expit"}
_NEVER_NAN |= {"gather", "broadcast", "concatenate", "reduce", "to_float", "logaddexp", "sin", "cos", "tanh"}


class Labelled(StandIn):
    """`axes` are the index, and the columns of a frame."""

    def __init__(self, node: Node, axes: Sequence[Any]) -> None:
        if node.shape != tuple(map(len, axes)):
            refuse(f"a pandas object of shape {tuple(map(len, axes))} meets an array of another")
        self._array, self.axes = Traced(node), list(axes)

    def content(self) -> Node:
        return self._array.node

    def example(self) -> Any:
        """The same labels, with each entry's number as its value."""
        pandas, numbers = sys.modules["pandas"], np.arange(self._array.size).reshape(self._array.shape)
        return (pandas.Series if len(self.axes) == 1 else pandas.DataFrame)(numbers, *self.axes)

    def updated(self, result: Any) -> Any:
        self._array = Traced(node_of(result))
        return self

    def own_rule(self, name: str) -> Callable[..., Any] | None:
        """NumPy hands these functions over to pandas' methods."""
        short = name.removeprefix("numpy.")
        if short in _REDUCTIONS:
            if len(self.axes) > 1:
                return lambda axis=None: self._reduce(short, axis if axis is not None else _no_axis())
            return functools.partial(self._reduce, short)
        if short in ("cumsum", "cumprod", "var", "std", "amax", "amin", "argmax", "argmin"):
            if _may_be_nan(self.content()) or len(self.axes) > 1:
                refuse(f"pandas skips NaN in {short}; use .to_numpy()")
            if short.startswith("cum"):
                return lambda: Labelled(node_of(getattr(self._array, short)()), self.axes)
        return None

    @guarded
    def _reduce(self, name: str, axis: Any = 0, skipna: bool = True) -> Any:
        axis, node = {"index": 0, "columns": 1}.get(axis, axis), self.content()
        if name in ("any", "all") or not skipna:
            result = node_of(getattr(np, name)(self._array, axis))
        else:
            result = reduced_skipping_nan(name, node, axis)
        return Labelled(result, [self.axes[1 - axis]]) if result.shape else wrap(result)

    @guarded
    def _moved(self, move: Callable[[Any], Any]) -> Any:
        numbers = move(self.example())
        picked = arrays.gather(arrays.ravel(self.content()), [np.asarray(numbers)])
        return Labelled(picked, numbers.axes) if picked.shape else wrap(picked)

    def __getitem__(self, key: Any) -> Any:
        if len(self.axes) == 1 and not is_known(key) and node_of(key).dtype is bool:
            _common_axes([self, key])
            selection = self._array[wrap(node_of(key))]
            selection.is_series = True
            return selection
        return self._moved(lambda numbers: numbers[known(key)])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self._array, name)
        if name in _REDUCTIONS:
            return functools.partial(self._reduce, name)
        if name in ARITHMETIC:
            return functools.partial(method, name, self)
        if name in ("var", "std"):
            return functools.partial(dispatch.call, getattr(np, name), self, ddof=1)
        if name == "clip":
            return lambda lower=None, upper=None: dispatch.call(np.clip, self, lower, upper)
        if name == "astype":
            return lambda dtype: Labelled(node_of(self._array.astype(dtype)), self.axes)
        if name == "cumsum":
            return self.own_rule(name)
        if name in ("values", "iloc", "to_numpy"):
            values = Traced(self.content())
            values.store.locked = "the values of a pandas object are written to; copy them first"
            if name == "iloc":
                return _Positions(self)
            return values if name == "values" else functools.partial(dispatch.call, np.asarray, values)
        if name in self.axes[-1] and not hasattr(type(self.example()), name):
            return self[name]
        return refuse(f"pandas' .{name} cannot be compiled; use .to_numpy()")

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._array if len(self.axes) == 1 else self.axes[1])

    def __setitem__(self, key: Any, value: Any) -> None:
        refuse("a pandas object is written to; use .to_numpy()")

    def __bool__(self) -> bool:
        refuse("a pandas object has no truth value")


class _Positions:
    def __init__(self, labelled: Labelled) -> None:
        self.labelled = labelled

    def __getitem__(self, key: Any) -> Any:
        return self.labelled._moved(lambda numbers: numbers.iloc[known(key)])


def _no_axis() -> int:
    refuse("name the axis when reducing a DataFrame, or use .to_numpy()")


def reduced_skipping_nan(name: str, node: Node, axis: Any, **options: Any) -> Node:
    if not _may_be_nan(node):
        return node_of(getattr(np, name)(Traced(node), axis, **options))
    if name == "sum" and not _may_be_nan(node, scalars=False):  # all entries are NaN, or none
        return ops.where(ops.isnan(summed := arrays.total(node, axis)), 0.0, summed)
    return node_of(getattr(np, f"nan{name}")(Traced(node), axis, **options))


def _may_be_nan(node: Node, *, scalars: bool = True) -> bool:
    """Without `scalars`, leaves out a NaN that comes from a scalar and so would reach every entry."""

    def is_left_out(each: Node) -> bool:
        return each.dtype is not float or (not scalars and not each.shape and not each.is_constant)

    return any(
        not np.isfinite(compact(each).value).all()
        if each.is_constant
        else each.op not in _NEVER_NAN or (not scalars and each.op == "concatenate")
        for each in ancestry([node], is_left_out)
        if not is_left_out(each)
    )


def _axes(operand: Any) -> list[Any] | None:
    value = operand.example() if isinstance(operand, StandIn) and operand.is_known else operand
    pandas = sys.modules["pandas"]
    return value.axes if isinstance(value, Labelled | pandas.Series | pandas.DataFrame) else None


def has_labels(operand: Any) -> bool:
    return "pandas" in sys.modules and _axes(operand) is not None


def _common_axes(operands: Sequence[Any]) -> list[Any]:
    found = [axes for axes in map(_axes, operands) if axes is not None]
    widest = max(found, key=len)
    for axes in found:
        _require_equal(axes, widest[-len(axes) :])
    return widest


def _require_equal(axes: Sequence[Any], others: Sequence[Any]) -> None:
    if not all(one.equals(other) for one, other in zip(axes, others, strict=True)):
        refuse("pandas would align objects whose labels differ; use .to_numpy() or .reindex()")


def apply(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """An operator or ufunc, of which some operand has labels."""
    if ufunc is np.matmul:
        left, right = (_axes(each) or [] for each in operands)
        if left and right:
            _require_equal(left[-1:], right[:1])
        product, axes = arrays.matmul(*map(node_of, operands)), left[:-1] + right[1:]
        if not product.shape or not (left[:-1] or right[1:]):
            return wrap(product)
        return Labelled(product, axes)
    axes = _common_axes(operands)
    return Labelled(
        node_of(dispatch.elementwise(ufunc, tuple(wrap(node_of(each)) for each in operands))), axes
    )


@operand_rule
def _on_labelled(ufunc: np.ufunc, operand: Any, operands: Sequence[Any]) -> Any:
    return apply(ufunc, operands) if has_labels(operand) else NotImplemented


def column(value: Any, index: Any) -> Any:
    """What a frame with this index holds after `frame[name] = value`."""
    if is_known(value):
        return dispatch.adopt(sys.modules["pandas"].DataFrame(index=index).assign(new=known(value))["new"])
    _require_equal(_axes(value) or [index], [index])
    return Labelled(broadcast(node_of(value), (len(index),)), [index])


@guarded
def method(name: str, *operands: Any) -> Any:
    """Such as `frame.mul(x)`."""
    return apply(ARITHMETIC[name], operands)
