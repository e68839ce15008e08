"""Operators and ufuncs on complex values, the built-in `complex`, and `cmath`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, ops
from sievewalk.graph.node import broadcast, common_shape
from sievewalk.trace import pairs
from sievewalk.trace.complex_array import Complex, from_pair, is_complex, joined, pair_of, parts_of
from sievewalk.trace.dispatch import elementwise
from sievewalk.trace.foreign import Foreign
from sievewalk.trace.pairs import Pair
from sievewalk.trace.registry import COMPLEX_RULES, rule
from sievewalk.trace.rules.python import BUILTINS
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import Traced


class _Part:
    """One part of a complex function, as a real ufunc of its operands' parts. So it keeps labels and masks."""

    def __init__(self, function: Callable[..., Pair | Node], name: str) -> None:
        self.function, self.__name__ = function, name

    def on_nodes(self, *nodes: Node) -> Node:
        parts = [ops.cast(each, float) for each in nodes]
        result = self.function(*map(Pair, parts[::2], parts[1::2], strict=True))
        node = getattr(result, self.__name__) if isinstance(result, Pair) else result
        return broadcast(node, common_shape(*(each.shape for each in nodes)))


def _applied(function: Callable[..., Pair | Node], operands: Sequence[Any]) -> Any:
    parts = tuple(part for each in operands for part in parts_of(each))
    is_pair = isinstance(function(*[pairs.ONE] * len(operands)), Pair)
    function = functools.cache(function)
    real = elementwise(_Part(function, "real"), parts)
    return joined(real, elementwise(_Part(function, "imag"), parts)) if is_pair else real


@rule("complex ufunc")
def _ufunc(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    name = ufunc.__name__
    if name in COMPLEX_RULES:
        return COMPLEX_RULES[name](ufunc, *operands)
    if name not in pairs.FUNCTIONS:
        refuse(f"{name} of a complex value cannot be compiled; write it in real and imaginary parts")
    return _applied(pairs.FUNCTIONS[name], operands)


@rule("complex operator")
def _operator(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """Python's `complex` does not give a real operand an imaginary 0, which shows on branch cuts."""
    first, last = operands[0], operands[-1]
    if ufunc is np.power and isinstance(first, Complex) and first.ndim and type(last) is int and last == -1:
        return _ufunc(np.reciprocal, [first])  # as NumPy's arrays do
    takes_last = _is_builtin(last) or isinstance(last, float | int) or _is_float(last)
    if not (_is_builtin(first) or type(first) in (float, int)) or not takes_last:
        return _ufunc(ufunc, operands)
    mixed = _MIXED.get((ufunc, is_complex(first), is_complex(last)))
    return _as_builtin(_applied(mixed, operands) if mixed else _ufunc(ufunc, operands))


def _is_builtin(value: Any) -> bool:
    return type(value) is complex or (isinstance(value, Complex) and value.is_builtin)


def _is_float(value: Any) -> bool:
    return isinstance(value, Traced) and not value.shape and value.dtype == float


def _as_builtin(value: Any) -> Any:
    return Complex(*value.parts, is_builtin=True) if isinstance(value, Complex) else value


# By the operator, and whether each operand is complex.
_MIXED: dict[tuple[np.ufunc, bool, bool], Callable[[Pair, Pair], Pair]] = {
    (np.add, True, False): lambda z, x: Pair(z.real + x.real, z.imag),
    (np.add, False, True): lambda x, z: Pair(x.real + z.real, z.imag),
    (np.subtract, False, True): lambda x, z: Pair(x.real - z.real, -z.imag),
    (np.multiply, True, False): lambda z, x: Pair(z.real * x.real, z.imag * x.real),
    (np.multiply, False, True): lambda x, z: Pair(x.real * z.real, x.real * z.imag),
    (np.divide, True, False): lambda z, x: Pair(z.real / x.real, z.imag / x.real),
    (np.divide, False, True): lambda x, z: x.conjugate / z,
}


def _scalar(value: Any) -> Pair:
    return pair_of(value).map(lambda part: arrays.reshape(part, ()))


@rule("builtins.complex")
def _complex(real: Any = 0.0, imag: Any = None) -> Any:
    if imag is not None and is_complex((real, imag)):
        return _complex(real + 1j * imag)
    z = _scalar(real)
    return _as_builtin(from_pair(z if imag is None else Pair(z.real, _scalar(imag).real)))


BUILTINS["complex"] = Foreign(complex)
rule("numpy.complex128")(
    lambda x, imag=None: joined(*_complex(x, imag).parts) if imag is not None else _copy(x)
)


def _copy(value: Any) -> Any:
    return from_pair(pair_of(value))


@rule("numpy.angle")
def _angle(z: Any, deg: bool = False) -> Any:
    radians = _applied(pairs.angle, [z])
    return np.degrees(radians) if deg else radians


def _cmath(name: str, z: Any) -> Any:
    return _as_builtin(_applied(pairs.FUNCTIONS[name], [from_pair(_scalar(z))]))


for _name in "exp log10 sqrt sin cos tan sinh cosh tanh isnan isinf isfinite".split():  # noqa: SIM905
    rule(f"cmath.{_name}")(functools.partial(_cmath, _name))
for _name in "sin", "cos", "tan", "sinh", "cosh", "tanh":
    rule(f"cmath.a{_name}")(functools.partial(_cmath, f"arc{_name}"))
rule("cmath.log")(
    lambda z, base=None: _cmath("log", z) if base is None else _cmath("log", z) / _cmath("log", base)
)
rule("cmath.phase")(_angle)
rule("cmath.polar")(lambda z: (abs(z), _angle(z)))
rule("cmath.rect")(lambda r, phi: _complex(r * np.cos(phi), r * np.sin(phi)))

# These give a real result if they can. Here it is always complex, with the same value.
for _name in "sqrt", "log", "log2", "log10", "power", "arcsin", "arccos", "arctanh":
    rule(f"numpy.lib.scimath.{_name}")(
        functools.partial(lambda name, *operands: _applied(pairs.FUNCTIONS[name], operands), _name)
    )
