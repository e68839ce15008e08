"""Functions of complex arrays, in terms of the same functions of real ones."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sievewalk.graph import Node, loops
from sievewalk.trace import pairs
from sievewalk.trace.complex_array import Complex, from_pair, is_complex, joined, pair_of, parts_of
from sievewalk.trace.dispatch import call, names_complex
from sievewalk.trace.pairs import Pair
from sievewalk.trace.registry import COMPLEX_RULES
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import known, node_of

# Functions that treat real and imaginary parts alike, by the positions of the arguments that hold them.
_PART_BY_PART = {
    (0,): """reshape ravel transpose squeeze expand_dims swapaxes moveaxis flip flipud fliplr diagonal
        broadcast_to atleast_1d atleast_2d matrix_transpose repeat tile roll delete concatenate stack vstack
        hstack column_stack dstack block diag diagflat tril triu take take_along_axis copy split array_split
        sum mean average cumsum trace diff gradient trapezoid round around pad fft.fftshift fft.ifftshift
        zeros_like empty_like""",
    (0, 1): "append full_like fill_diagonal copyto",
    (1,): "full",
    (1, 2): "where select",
    (2,): "interp",
    (0, 2): "insert",
}
_OPTIONS_WITH_PARTS = {
    "fill_value",
    "values",
    "prepend",
    "append",
    "constant_values",
    "default",
    "left",
    "right",
}
_MULTILINEAR = "dot inner outer kron tensordot einsum convolve cross"
_LARGEST_DETERMINANT = 8  # its elimination is unrolled


def _complex_rule[Function: Callable[..., Any]](*names: str) -> Callable[[Function], Function]:
    """Register a rule for complex arguments. It gets the library's function before them."""

    def register(function: Function) -> Function:
        COMPLEX_RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _part_by_part(positions: Sequence[int], function: Any, *args: Any, **kwargs: Any) -> Any:
    def taken(value: Any, part: int, *, has_parts: bool) -> Any:
        return parts_of(value)[part] if has_parts else float if names_complex(value) else value

    if is_complex([each for at, each in enumerate(args) if at not in positions]):
        refuse(f"{function.__name__} cannot be compiled with complex values in these arguments")
    real, imag = (
        call(
            function,
            *(taken(each, part, has_parts=at in positions) for at, each in enumerate(args)),
            **{
                name: taken(each, part, has_parts=name in _OPTIONS_WITH_PARTS)
                for name, each in kwargs.items()
            },
        )
        for part in (0, 1)
    )
    if real is None or isinstance(real, list | tuple):
        return real and type(real)(map(joined, real, imag, strict=True))
    return joined(*(each if each.dtype.kind == "f" else each.astype(float) for each in (real, imag)))


for _positions, _names in _PART_BY_PART.items():
    _complex_rule(*(f"numpy.{name}" for name in _names.split()))(functools.partial(_part_by_part, _positions))
_complex_rule("scipy.integrate.trapezoid", "scipy.integrate.simpson", "scipy.integrate.cumulative_trapezoid")(
    functools.partial(_part_by_part, (0,))
)
_complex_rule("scipy.fft.fftshift", "scipy.fft.ifftshift")(functools.partial(_part_by_part, (0,)))
_complex_rule("numpy.real")(lambda _, val: parts_of(val)[0])
_complex_rule("numpy.imag")(lambda _, val: parts_of(val)[1])
_complex_rule("numpy.shape", "numpy.ndim", "numpy.size", "numpy.isscalar", "numpy.iterable")(
    lambda function, a, *args: call(function, parts_of(a)[0], *args)
)
_complex_rule("numpy.iscomplexobj", "numpy.isrealobj")(lambda function, x: function(0j))
_complex_rule("numpy.iscomplex")(lambda _, x: parts_of(x)[1] != 0)
_complex_rule("numpy.isreal")(lambda _, x: parts_of(x)[1] == 0)
_complex_rule("numpy.ones_like")(lambda _, a, *args, **kwargs: call(np.full_like, a, 1, *args, **kwargs))


@_complex_rule("numpy.array", "numpy.asarray", "numpy.asanyarray", "numpy.ascontiguousarray", "numpy.astype")
def _array(function: Any, value: Any, dtype: Any = None, **options: Any) -> Any:
    if dtype is not None and np.dtype(known(dtype)) != complex:
        refuse(f"a complex value is converted to {np.dtype(known(dtype))}; use complex, or take its .real")
    source = value if isinstance(value, Complex) else from_pair(pair_of(value))
    return _part_by_part((0,), function, source, float, **options)


@_complex_rule("numpy.RClass.__getitem__", "numpy.CClass.__getitem__")
def _index_trick(function: Any, key: Any) -> Any:
    pieces = [np.r_[known(each)] if isinstance(each, slice) else each for each in key]
    return joined(*(call(function, tuple(part)) for part in parts_of(pieces)))


@_complex_rule("numpy.ufunc.outer")
def _outer(function: Any, first: Any, second: Any) -> Any:
    spread = call(np.asarray, first)[(..., *[None] * call(np.ndim, second))]
    return call(function.__self__, spread, second)


@_complex_rule("scipy.signal.convolve", "scipy.signal.fftconvolve", "scipy.signal.oaconvolve")
@_complex_rule("matmul", *(f"numpy.{name}" for name in _MULTILINEAR.split()))
def _multilinear(function: Any, *args: Any, **kwargs: Any) -> Any:
    at = next((at for at, each in enumerate(args) if is_complex(each)), None)
    if at is None:
        return call(function, *args, **kwargs)
    real, imag = (
        _multilinear(function, *args[:at], part, *args[at + 1 :], **kwargs) for part in parts_of(args[at])
    )
    return joined(real.real - imag.imag, real.imag + imag.real) if is_complex(real) else joined(real, imag)


_complex_rule("vecdot", "numpy.vdot")(lambda function, a, b: _multilinear(function, call(np.conjugate, a), b))


@_complex_rule("numpy.polyval")
def _polyval(function: Any, p: Any, x: Any) -> Any:
    x = call(np.asarray, x)
    return functools.reduce(lambda value, coefficient: value * x + coefficient, p, call(np.zeros_like, x))


_complex_rule("numpy.polynomial.polynomial.polyval")(lambda function, x, c: _polyval(function, c[::-1], x))
_complex_rule("numpy.linalg.norm", "scipy.linalg.norm")(
    lambda function, x, *args, **kwargs: call(function, call(np.absolute, x), *args, **kwargs)
)
_complex_rule("numpy.var")(
    lambda _, a, *args, **kwargs: sum(call(np.var, x, *args, **kwargs) for x in parts_of(a))
)
_complex_rule("numpy.std")(lambda _, *args, **kwargs: np.sqrt(call(np.var, *args, **kwargs)))


@_complex_rule("numpy.cumprod")
def _cumprod(function: Any, a: Any, axis: int | None = None) -> Any:
    rows = pair_of(np.ravel(a) if axis is None else call(np.moveaxis, a, axis, 0))

    def step(counter: Node, so_far: tuple[Node, Node]) -> tuple[tuple[Node, Node], tuple[Node, Node]]:
        product = Pair(*so_far) * rows.map(lambda part: part[counter])
        return (product.real, product.imag), (product.real, product.imag)

    ones = np.ones(rows.real.shape[1:])
    running = loops.scan(step, (node_of(ones), node_of(0 * ones)), rows.real.shape[0])[1]
    return np.moveaxis(from_pair(Pair(*running)), 0, axis or 0)


@_complex_rule("numpy.prod")
def _prod(function: Any, a: Any, axis: int | None = None) -> Any:
    """By halves, in few operations on whole arrays."""
    rows = call(np.ravel, a) if axis is None else call(np.moveaxis, a, axis, 0)
    odd: list[Any] = []
    while len(rows) > 1:
        half = len(rows) // 2
        rows, odd = rows[:half] * rows[half : 2 * half], [*odd, *rows[2 * half :]]
    return functools.reduce(np.multiply, odd, rows[0].copy())


def _as_real_matrix(a: Any) -> Any:
    """The real matrix that acts on stacked real and imaginary parts as the complex one does."""
    real, imag = from_pair(pair_of(a)).parts
    return call(np.block, [[real, -imag], [imag, real]])


@_complex_rule("numpy.linalg.inv", "scipy.linalg.inv", "numpy.linalg.matrix_power", "scipy.linalg.expm")
def _matrix_function(function: Any, a: Any, *args: Any) -> Any:
    result = call(function, _as_real_matrix(a), *args)
    size = result.shape[-1] // 2
    return joined(result[..., :size, :size], result[..., size:, :size])


@_complex_rule("numpy.linalg.solve", "scipy.linalg.solve")
def _solve(function: Any, a: Any, b: Any) -> Any:
    right = from_pair(pair_of(b))
    axis = max(-2, -right.ndim)
    solution = call(function, _as_real_matrix(a), call(np.concatenate, right.parts, axis))
    return joined(*call(np.split, solution, 2, axis))


@_complex_rule("numpy.linalg.det", "scipy.linalg.det")
def _det(function: Any, a: Any) -> Any:
    """Gaussian elimination with partial pivoting, on all the matrices of a stack at once."""
    matrix = pair_of(a)
    *_, size, width = matrix.real.shape
    if size != width or size > _LARGEST_DETERMINANT:
        refuse(f"a complex determinant compiles for square matrices of up to {_LARGEST_DETERMINANT} rows")
    rows = [[_entry(matrix, row, column) for column in range(size)] for row in range(size)]
    product = pairs.ONE
    while len(rows) > 2:
        top, *rows = rows
        for at, row in enumerate(rows):
            swap = abs(top[0]) < abs(row[0])  # negating one of the two rows keeps the determinant
            rows[at] = [pairs.where(swap, -upper, lower) for upper, lower in zip(top, row, strict=True)]
            top = [pairs.where(swap, lower, upper) for upper, lower in zip(top, row, strict=True)]
        product, inverse = product * top[0], pairs.ONE / pairs.where(top[0].is_zero, pairs.ONE, top[0])
        rows = [[x - row[0] * inverse * y for x, y in zip(row[1:], top[1:], strict=True)] for row in rows]
    last = rows[0][0] * rows[1][1] - rows[0][1] * rows[1][0] if size > 1 else rows[0][0]
    return from_pair(product * last)


def _entry(matrix: Pair, row: int, column: int) -> Pair:
    return matrix.map(lambda part: part[..., row, column])


@_complex_rule("numpy.linalg.slogdet")
def _slogdet(function: Any, a: Any) -> Any:
    determinant = _det(function, a)
    return type(function(np.eye(1)))(np.sign(determinant), np.log(abs(determinant)))
