"""Elementwise ops. They broadcast and promote as NumPy does, and simplify only where the value is kept."""

import functools
from collections.abc import Callable

import numpy as np

from sievewalk.graph.node import Node, Operand, as_node, broadcast, common_shape, compact, constant
from sievewalk.graph.values import fold

COMPARISONS = frozenset({"less", "less_equal", "equal"})
BITWISE = frozenset({"bitwise_and", "bitwise_or", "bitwise_xor"})
# These keep integers as integers. Any op that is not listed here takes and gives floats.
INTEGRAL = frozenset({"add", "subtract", "multiply", "negative", "absolute", "minimum", "maximum"})
_SIGNATURES: dict[str, tuple[type, type]] = {
    "left_shift": (int, int),
    "right_shift": (int, int),
    "bits_float": (int, float),
    "float_bits": (float, int),
}
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "bitwise_or": 0, "bitwise_xor": 0}
_COMMUTATIVE = BITWISE | {"add", "multiply"}
# Whole powers up to this become products, which are within a few ulps of `pow`.
_LARGEST_MULTIPLIED_POWER = 8


def common_dtype(*nodes: Node) -> type:
    return _promoted(*(node.dtype for node in nodes))


def _promoted(*present: type) -> type:
    return float if float in present else int if int in present else bool


def apply(op: str, *operands: Operand, detail: str | None = None) -> Node:
    """The elementwise op named after a NumPy or scipy.special ufunc, such as "exp" or "gammaln".

    `detail="lanewise"` asks for the C library's or SciPy's own routine, where there is also a vector one.
    """
    nodes = [as_node(operand) for operand in operands]
    shape = common_shape(*[node.shape for node in nodes])
    *takes, gives = _dtypes(op, *[node.dtype for node in nodes])
    args = tuple(map(cast, map(compact, nodes), takes, strict=True))
    simpler = _simplified(op, args)
    if simpler is None:
        core = common_shape(*[arg.shape for arg in args]) if shape else shape
        simpler = fold(op, args, core, gives, detail)
    return broadcast(simpler, shape)


@functools.cache
def _dtypes(op: str, *given: type) -> list[type]:
    """The types that the op's arguments are cast to, then that of its result."""
    if op == "where":
        return [bool, *[_promoted(*given[1:])] * 3]
    common = _promoted(*given)
    if op in BITWISE:
        if common is float:
            raise TypeError(f"{op} takes integers or booleans, not floats.")
        takes = gives = common
    elif op in INTEGRAL or op in COMPARISONS:
        takes = float if common is float else int
        gives = bool if op in COMPARISONS else takes
    else:
        takes, gives = _SIGNATURES.get(op, (float, float))
    return [*[takes] * len(given), gives]


def _simplified(op: str, args: tuple[Node, ...]) -> Node | None:
    first, last = args[0], args[-1]
    if op in _NEUTRAL:
        if last.is_filled_with(_NEUTRAL[op]):
            return first
        if op in _COMMUTATIVE and first.is_filled_with(_NEUTRAL[op]):
            return last
    if op in ("bitwise_and", "bitwise_or") and first.dtype is bool:
        for known, other in (args, args[::-1]):
            if known is other or known.is_filled_with(op == "bitwise_and"):
                return other
            if known.is_filled_with(op == "bitwise_or"):
                return known
    if op == "bitwise_xor" and first.op == op and first.args[1] is last:
        return first.args[0]
    if op == "negative" and first.op == op:
        return first.args[0]
    if op == "where":
        if args[1] is last or first.is_filled_with(False):
            return last
        if first.is_filled_with(True):
            return args[1]
    if op == "power" and last.is_constant and last.size == 1 and not first.is_constant:
        return _constant_power(first, last.value.item())
    return None


def _constant_power(base: Node, exponent: float) -> Node | None:
    if abs(exponent) > _LARGEST_MULTIPLIED_POWER or not (exponent.is_integer() or abs(exponent) == 0.5):
        return None
    if exponent < 0:
        return 1 / base**-exponent
    if exponent <= 1:
        return {0: constant(1.0), 0.5: sqrt(base), 1: base}[exponent]
    even = square(base ** (exponent // 2))
    return even * base if exponent % 2 else even


def cast(operand: Operand, dtype: type) -> Node:
    """As `astype`. Floats too large for an integer saturate, and NaN becomes 0."""
    node = as_node(operand)
    if node.dtype is dtype:
        return node
    if dtype is bool:
        return ~equal(node, 0)
    core = compact(node)
    if node.dtype is bool:
        return where(node, dtype(1), dtype(0))
    return broadcast(fold("to_float" if dtype is float else "to_int", (core,), core.shape, dtype), node.shape)


def _unary(op: str) -> Callable[[Operand], Node]:
    return lambda x: apply(op, x)


def _binary(op: str) -> Callable[[Operand, Operand], Node]:
    return lambda left, right: apply(op, left, right)


sqrt, floor = _unary("sqrt"), _unary("floor")
exp, expm1, log, log1p = _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p")
expit, gammaln = _unary("expit"), _unary("gammaln")
ndtr, log_ndtr, ndtri = _unary("ndtr"), _unary("log_ndtr"), _unary("ndtri")
float_bits, bits_float = _unary("float_bits"), _unary("bits_float")
equal, logaddexp = _binary("equal"), _binary("logaddexp")
minimum, maximum = _binary("minimum"), _binary("maximum")  # NaN if either is NaN


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Node:
    return apply("where", condition, chosen, otherwise)


def held(x: Operand) -> Node:
    """The same value, which derivatives treat as a constant."""
    return apply("held", x)


def fma(left: Operand, right: Operand, addend: Operand) -> Node:
    """left * right + addend, rounded once on processors that can and twice on others."""
    return apply("fma", left, right, addend)


def square(x: Operand) -> Node:
    return apply("multiply", x, x)


def clip(x: Operand, low: Operand, high: Operand) -> Node:
    return minimum(maximum(x, low), high)


def isnan(x: Operand) -> Node:
    return ~equal(x, x)


def isfinite(x: Operand) -> Node:
    return apply("absolute", x) < np.inf


def log_expit(x: Operand) -> Node:
    return -logaddexp(0.0, apply("negative", x))
