"""The ops that are a few machine instructions, and calls to scalar libraries for those that are not."""

import ctypes
import functools
import re
from collections.abc import Callable

from sievewalk.errors import ModelError
from sievewalk.native.assembly import Function, Value

Rule = Callable[..., Value]


def _binary(for_floats: str, otherwise: str) -> Rule:
    return lambda code, a, b: code.binary(for_floats if a.dtype is float else otherwise, a, b)


def _intrinsic(name: str) -> Rule:
    return lambda code, *values: code.intrinsic(name, *values)


def _conversion(opcode: str, dtype: type) -> Rule:
    return lambda code, x: code.convert(opcode, x, dtype)


def _extreme(comparison: str, for_integers: str) -> Rule:
    def rule(code: Function, a: Value, b: Value) -> Value:
        if a.dtype is not float:
            return code.intrinsic(for_integers, a, b)
        a, b = (b, a) if b.is_literal else (a, b)
        # This select is one instruction and passes on a NaN in b. The second folds away if a is a literal.
        chosen = code.select(code.binary(comparison, a, b), a, b)
        return code.select(code.binary("fcmp uno", a, a), a, chosen)

    return rule


def _shift(opcode: str) -> Rule:
    """As in NumPy, a count outside 0 to 63 shifts every bit out. LLVM leaves that undefined."""

    def rule(code: Function, bits: Value, count: Value) -> Value:
        shifted = code.binary(opcode, bits, count)
        if count.is_literal and 0 <= int(count.text) < 64:
            return shifted
        return code.select(code.binary("icmp ult", count, code.literal(64)), shifted, code.literal(0))

    return rule


def _absolute(code: Function, x: Value) -> Value:
    return code.intrinsic("fabs", x) if x.dtype is float else code.intrinsic("smax", x, code.negative(x))


def _to_int(code: Function, x: Value) -> Value:
    whole = code.call(
        f"llvm.fptosi.sat.{code.suffix(int, x.uniform)}.{code.suffix(float, x.uniform)}", int, x.uniform, x
    )
    return code.intrinsic("smax", code.intrinsic("smin", whole, code.literal(2**62)), code.literal(-(2**62)))


INSTRUCTIONS: dict[str, Rule] = {
    "held": lambda code, value: value,
    "add": _binary("fadd", "add"),
    "subtract": _binary("fsub", "sub"),
    "multiply": _binary("fmul", "mul"),
    "divide": _binary("fdiv", ""),
    "less": _binary("fcmp olt", "icmp slt"),
    "less_equal": _binary("fcmp ole", "icmp sle"),
    "equal": _binary("fcmp oeq", "icmp eq"),
    "bitwise_and": _binary("", "and"),
    "bitwise_or": _binary("", "or"),
    "bitwise_xor": _binary("", "xor"),
    "left_shift": _shift("shl"),
    "right_shift": _shift("lshr"),
    "maximum": _extreme("fcmp ogt", "smax"),
    "minimum": _extreme("fcmp olt", "smin"),
    "negative": Function.negative,
    "absolute": _absolute,
    "sqrt": _intrinsic("sqrt"),
    "floor": _intrinsic("floor"),
    "fma": _intrinsic("fmuladd"),
    "where": Function.select,
    "to_float": _conversion("sitofp", float),
    "to_int": _to_int,
    "float_bits": _conversion("bitcast", int),
    "bits_float": _conversion("bitcast", float),
}

_SAME_IN_C = """cbrt ceil copysign cos cosh exp exp2 expm1 fmod hypot log log10 log1p log2 nextafter rint
    sin sinh tan tanh trunc"""
_C_NAMES = {name: name for name in _SAME_IN_C.split()} | {"power": "pow"}
_C_NAMES |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}


@functools.cache
def _scipy_address(op: str, arity: int) -> int:
    """The all-double version of a function in `scipy.special.cython_special`."""
    from scipy.special import cython_special

    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_of = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    signature = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    for name, capsule in cython_special.__pyx_capi__.items():
        if re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{op}", name) and name_of(capsule) == signature:
            return int(pointer_of(capsule, signature))
    raise ModelError(f"There is no native code for {op} with {arity} arguments.")


def lane_by_lane(code: Function, op: str, *arguments: Value) -> Value:
    """Call the C library's or SciPy's scalar function once for each lane."""
    vector, result = code.type_name(float), "poison"
    for lane in range(code.lanes):
        scalars = [
            code.pure(f"extractelement {code.typed(each)}, i32 {lane}", float, True) for each in arguments
        ]
        if op in _C_NAMES:
            value = code.call(_C_NAMES[op], float, True, *scalars)
        else:
            address = f"inttoptr (i64 {_scipy_address(op, len(arguments))} to ptr)"
            value = code.pure(
                f"call double {address}({', '.join(map(code.typed, scalars))}, i32 0)", float, True
            )
        result = code.pure(
            f"insertelement {vector} {result}, {code.typed(value)}, i32 {lane}", float, False
        ).text
    return Value(result, float, False, code.root)
