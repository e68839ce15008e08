"""`x[mask]`, `x[:, mask]` and `x[:k]` when the mask or k depends on a parameter, so that a length is not known."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from sievewalk.graph import Array, Node, arrays, constant, ops
from sievewalk.graph.arrays import Axes
from sievewalk.graph.node import common_shape
from sievewalk.trace import dispatch, ranges
from sievewalk.trace.registry import RULES, operand_rule
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import StandIn, known, node_of, wrap

_LIMITS = "a selection whose length depends on a parameter can only be summed or assigned; use np.where"
_OF_SQUARES = ("linalg.solve", "linalg.inv", "linalg.det", "linalg.slogdet", "linalg.cholesky")


class Selection(StandIn):
    """All the entries, and a mask of those that count. The others are carried along and then ignored.

    A mask that is a vector lies along each of `axes`, which count back from -1. Any other has the shape of the
    values, and makes a vector of them. If it `is_series`, it came from pandas, whose reductions skip NaN.
    """

    is_series = False

    def __init__(self, values: Node, mask: Node, axes: Iterable[int] = (-1,)) -> None:
        self.values, self.mask, self.axes = values, mask, frozenset(axes)

    def real_value(self) -> Any:
        refuse(_LIMITS)

    def content(self) -> Node:
        mask = None if self.is_series else ranges.enumerated(self.mask)
        if mask is None:
            refuse(_LIMITS)
        keys = ((..., mask, *[slice(None)] * (-1 - axis)) for axis in self.axes)
        return functools.reduce(arrays.index, keys, self.values)

    def example(self) -> Any:
        return np.zeros(0, self.dtype)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.values.dtype)

    @property
    def ndim(self) -> int:
        return self.values.ndim - self.mask.ndim + 1

    @property
    def shape(self) -> tuple[Any, ...]:
        count = wrap(arrays.total(self.mask))
        return tuple(count if axis in self.axes else self.values.shape[axis] for axis in range(-self.ndim, 0))

    @property
    def size(self) -> Any:
        return functools.reduce(np.multiply, self.shape)

    def counted(self, axes: Iterable[int] | None = None) -> Node:
        """The mask, laid along these axes of the values, or along all that it selects from."""
        laid = (
            self.mask[(..., *[None] * (-1 - axis))] for axis in sorted(self.axes if axes is None else axes)
        )
        return functools.reduce(Node.__and__, laid, constant(True))

    def whole(self, operand: Any) -> Any:
        """All the entries of a selection by the same mask, or an operand that is the same for each entry."""
        is_alike = isinstance(operand, Selection) and operand.mask is self.mask
        node = operand.values if is_alike else node_of(operand)
        spread = range(-node.ndim, 0) if self.mask.ndim > 1 else self.axes
        if (not is_alike or self.mask.ndim == 1) and any(
            axis >= -node.ndim and node.shape[axis] != 1 and not (is_alike and axis in operand.axes)
            for axis in spread
        ):
            refuse(_LIMITS)
        return wrap(node) if is_alike else operand

    def alongside(self, function: Callable[..., Any], operands: Sequence[Any]) -> Selection:
        """Apply an elementwise function to selections by the same mask, and to what broadcasts against them."""
        alike = [each for each in operands if isinstance(each, Selection) and each.mask is self.mask]
        result = Selection(self.values, self.mask, [axis for each in alike for axis in each.axes])
        wholes = [result.whole(each) for each in operands]
        result.values = node_of(function(*wholes))
        is_elementwise = result.values.shape == common_shape(*(node_of(each).shape for each in wholes))
        return result if is_elementwise else refuse(_LIMITS)

    def moved(self, move: Callable[[Array], Any], axes: Iterable[int] = ()) -> Selection:
        """After a function that only moves entries, and keeps whole the masked axes and these others."""
        if self.mask.ndim > 1:
            refuse(_LIMITS)
        places = arrays.coordinates(self.values.shape)
        landed = [_axis_that_counts(move(places[axis]), self.mask.size) for axis in {*self.axes, *axes}]
        return Selection(arrays.rearrange(self.values, move), self.mask, landed)

    def total(self) -> Any:
        """The sum that skips nothing."""
        return np.sum(Selection(self.values, self.mask, self.axes))

    def _reduced(self, name: str, axis: Axes = None) -> Any:
        axes, ndim = known(axis), self.values.ndim
        over = range(ndim) if axes is None or self.ndim == 1 else normalize_axis_tuple(axes, ndim)
        kept = [each - ndim for each in range(ndim) if each not in over]
        counted = self.counted(self.axes.difference(kept))
        counted = counted & ~ops.isnan(self.values) if self.is_series else counted
        along = tuple(over) if kept else None
        reduce = functools.partial(RULES["numpy.sum" if name == "mean" else f"numpy.{name}"], axis=along)
        result = reduce(self.values, where=counted)
        if name == "mean":
            result = result / reduce(np.ones(self.values.shape, int), where=counted)
        left = [at - len(kept) for at, each in enumerate(kept) if each in self.axes]
        return Selection(node_of(result), self.mask, left) if left else result

    def _as_square(self, name: str, *right: Any) -> Any:
        """The rows and columns that do not count are made those of the identity, which changes no result."""
        if self.axes != {-2, -1} or not all(
            isinstance(each, Selection) and each.mask is self.mask and each.axes == {-each.ndim}
            for each in right
        ):
            return RULES[name](self, *right)
        filled = ops.where(self.counted(), self.values, np.eye(self.mask.size))
        result = RULES[name](wrap(filled), *(wrap(each.zeroed()) for each in right))
        if name.endswith("det"):
            return result
        return Selection(node_of(result), self.mask, (*right, self)[0].axes)

    def zeroed(self) -> Node:
        return ops.where(self.counted(), self.values, self.values.dtype())

    def own_rule(self, name: str) -> Callable[..., Any] | None:
        short = name.removeprefix("numpy.")
        if short in ("sum", "mean", "prod", "any", "all", "max", "min"):
            return functools.partial(self._reduced, short)
        if short in ("transpose", "diagonal") or (short == "diag" and self.ndim == 2):
            return lambda: self.moved(getattr(np, short))
        if short in _OF_SQUARES:
            return functools.partial(self._as_square, name)
        return self.__matmul__ if short == "dot" else None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("T", "real"):
            return np.transpose(self) if name == "T" and self.ndim > 1 else self
        return self.own_rule(name) or refuse(_LIMITS)

    def __getitem__(self, key: Any) -> Any:
        return RULES["masked axis"](self, key)

    def __bool__(self, *key: Any) -> bool:
        refuse(_LIMITS)

    __len__ = __iter__ = __setitem__ = __bool__


def _axis_that_counts(places: Any, length: int) -> int:
    """The one axis along which these numbers run from 0 to the length."""
    found = [
        axis
        for axis in range(-np.ndim(places), 0)
        if places.shape[axis] == length and (np.moveaxis(places, axis, -1) == np.arange(length)).all()
    ]
    return found[0] if len(found) == 1 else refuse(_LIMITS)


def _product(first: Selection, left: Any, right: Any) -> Any:
    """`left @ right`, in which what does not count is made 0."""
    sides = [
        each if isinstance(each, Selection) else Selection(node_of(each), first.mask, ())
        for each in (left, right)
    ]
    if sides[0].ndim == sides[1].ndim == 1:
        return (left * right).total()
    a, b = sides
    if (
        a.mask is not b.mask
        or a.mask.ndim > 1
        or max(a.ndim, b.ndim) > 2
        or (-1 in a.axes) != (-b.ndim in b.axes)
    ):
        return wrap(arrays.matmul(node_of(left), node_of(right)))
    factors = [a.zeroed(), b.zeroed()]
    for at, side in enumerate(sides):
        if side.values.is_constant and np.isfinite(side.values.value).all():  # the other's zeros are enough
            factors[at] = side.values
            break
    axes = [-b.ndim] * (-2 in a.axes) + [-1] * (b.ndim == 2 and -1 in b.axes)
    product = arrays.matmul(*factors)
    return Selection(product, first.mask, axes) if axes else wrap(product)


@operand_rule
def _on_selection(ufunc: np.ufunc, operand: Any, operands: Sequence[Any]) -> Any:
    if not isinstance(operand, Selection):
        return NotImplemented
    if ufunc is np.matmul:
        return _product(operand, *operands)
    result = operand.alongside(lambda *whole: dispatch.elementwise(ufunc, whole), operands)
    result.is_series = any(isinstance(each, Selection) and each.is_series for each in operands)
    return result
