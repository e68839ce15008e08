"""What all stand-ins share: Python's operators and NumPy's protocols, which lead to the rules of `dispatch`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sievewalk.graph import Array
from sievewalk.trace.registry import RULES
from sievewalk.trace.session import refuse

BINARY: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
ONE_SIDED: dict[str, np.ufunc] = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
}  # fmt: skip


class StandIn:
    """Takes the place of a value during a trace."""

    __slots__ = ()
    __array_priority__ = __pandas_priority__ = 10_000

    @property
    def is_known(self) -> bool:
        """Whether the value is the same for all values of the parameters."""
        return False

    def real_value(self) -> Any:
        """What it stands for."""
        return self._on_this_path("used where only a fixed one can be compiled")

    def _on_this_path(self, purpose: str) -> Any:
        """A real value for one that is not known."""
        refuse(f"a value that depends on a parameter is {purpose}")

    def content(self) -> Any:
        """Its node, or the real value from which to make one."""
        return self.real_value()

    def example(self) -> Any:
        """A real object of the type that it stands for."""
        return self.real_value()

    def updated(self, result: Any) -> Any:
        """The outcome of an operator such as `+=`."""
        return result

    def own_rule(self, name: str) -> Callable[..., Any] | None:
        """The meaning of a NumPy function whose first argument this is, if it has one."""
        return None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return RULES["library call"](
            ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return RULES["library call"](function, *args, **kwargs)

    def _demanded(self, purpose: str) -> Any:
        return self.real_value() if self.is_known else self._on_this_path(purpose)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._demanded("passed to code that needs a real array"), dtype, copy=copy)

    def __float__(self) -> float:
        return float(self._demanded("passed to code that needs a real number"))

    def __int__(self) -> int:
        return int(self._demanded("passed to code that needs a real integer"))

    def __index__(self) -> int:
        return operator.index(self._demanded("used as a count, or as an index into a list or a fresh array"))

    def __hash__(self) -> int:
        return hash(self._demanded("used as a key"))

    def __format__(self, specification: str) -> str:
        return format(self.real_value(), specification) if self.is_known else repr(self)


def _define_operators() -> None:
    def forward(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
        real = getattr(operator, f"__{name}__")
        return lambda *operands: RULES["python operator"](real, ufunc, *operands)

    def reflected(method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda right, left: method(left, right)

    def in_place(name: str) -> Callable[..., Any]:
        return lambda target, other: target.updated(getattr(target, f"__{name}__")(other))

    for name, ufunc in (BINARY | ONE_SIDED).items():
        method = forward(name, ufunc)
        setattr(StandIn, f"__{name}__", method)
        if name in BINARY:
            setattr(StandIn, f"__r{name}__", reflected(method))
            setattr(StandIn, f"__i{name}__", in_place(name))


_define_operators()
