"""`x[mask]` and `x[:k]` when the mask or k depends on a parameter, so that the length is not known."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, ops
from sievewalk.trace import dispatch, ranges
from sievewalk.trace.registry import operand_rule
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import StandIn, node_of, wrap

_LIMITS = "a selection whose length depends on a parameter can only be summed or assigned; use np.where"


class Selection(StandIn):
    """All the entries, and a mask of those that count. The others are carried along and then ignored.

    If it `is_series`, it came from pandas, whose reductions skip NaN.
    """

    ndim, is_series = 1, False

    def __init__(self, values: Node, mask: Node) -> None:
        self.values, self.mask = values, mask

    def real_value(self) -> Any:
        refuse(_LIMITS)

    def content(self) -> Node:
        mask = None if self.is_series else ranges.enumerated(self.mask)
        return refuse(_LIMITS) if mask is None else self.values[mask]

    def example(self) -> Any:
        return np.zeros(0, self.values.dtype)

    @property
    def size(self) -> Any:
        return wrap(arrays.total(self.mask))

    @property
    def shape(self) -> tuple[Any]:
        return (self.size,)

    def alongside(self, function: Callable[..., Any], operands: Sequence[Any]) -> Selection:
        """Apply an elementwise function to scalars and to selections by the same mask."""

        def whole(operand: Any) -> Any:
            if isinstance(operand, Selection) and operand.mask is self.mask:
                return wrap(operand.values)
            return refuse(_LIMITS) if node_of(operand).size != 1 else operand

        values = node_of(function(*map(whole, operands)))
        return Selection(values, self.mask) if values.shape == self.values.shape else refuse(_LIMITS)

    def total(self) -> Any:
        """The sum that skips nothing."""
        return np.sum(Selection(self.values, self.mask))

    def own_rule(self, name: str) -> Callable[..., Any] | None:
        short = name.removeprefix("numpy.")
        counted = self.mask & ~ops.isnan(self.values) if self.is_series else self.mask
        if short == "mean":
            return lambda: np.sum(self) / wrap(arrays.total(counted))
        if short in ("sum", "prod", "any", "all", "max", "min"):
            return functools.partial(
                dispatch.call, getattr(np, short), wrap(self.values), where=wrap(counted)
            )
        if short == "dot":
            return self.__matmul__
        return None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.own_rule(name) or refuse(_LIMITS)

    def __bool__(self, *key: Any) -> bool:
        refuse(_LIMITS)

    __len__ = __iter__ = __getitem__ = __setitem__ = __bool__

    def __matmul__(self, other: Any) -> Any:
        return (self * other).total()


@operand_rule
def _on_selection(ufunc: np.ufunc, operand: Any, operands: Sequence[Any]) -> Any:
    if not isinstance(operand, Selection):
        return NotImplemented
    result = operand.alongside(functools.partial(dispatch.call, ufunc), operands)
    result.is_series = any(isinstance(each, Selection) and each.is_series for each in operands)
    return result
