"""Products, norms, and the small linear algebra of `numpy.linalg` and `scipy.linalg`."""

import functools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, linear_algebra, matrix_functions, ops
from sievewalk.graph.arrays import Axes
from sievewalk.graph.linear_algebra import flipped, over_stack
from sievewalk.trace.dispatch import call, node_rule
from sievewalk.trace.registry import rule
from sievewalk.trace.session import raise_where, refuse
from sievewalk.trace.traced import node_of, wrap

# How each combines the singular values, or else the sums of the entries' sizes along an axis.
_MATRIX_NORMS: dict[object, tuple[str, int | None]] = {
    "nuc": ("add", None),
    2: ("maximum", None),
    -2: ("minimum", None),
    1: ("maximum", 0),
    math.inf: ("maximum", 1),
}


def _contract(labelled: Sequence[tuple[Node, Sequence[Any]]], kept: Sequence[Any]) -> Node:
    """Multiply arrays whose axes carry labels, in order, and sum over each label once it is spent."""
    order = list(dict.fromkeys([*kept, *(label for _, labels in labelled for label in labels)]))
    product: Node | None = None
    for position, (node, labels) in enumerate(labelled):
        lengths = dict(zip(labels, node.shape, strict=True))
        grid = np.indices([lengths.get(label, 1) for label in order], sparse=True)
        shape = tuple(lengths.get(label, 1) for label in order)
        aligned = arrays.gather(node, [grid[order.index(label)] for label in labels], shape)
        product = aligned if product is None else product * aligned
        needed = {*kept, *(label for _, later in labelled[position + 1 :] for label in later)}
        product = arrays.total(
            product, [order.index(each) for each in order if each not in needed], keepdims=True
        )
    assert product is not None
    return arrays.reshape(product, product.shape[: len(kept)])


@node_rule("numpy.einsum")
def _einsum(subscripts: str, *operands: Node, optimize: object = False) -> Node:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    hidden = [
        node.ndim - len(term) + 3 if "..." in term else 0 for node, term in zip(operands, terms, strict=True)
    ]
    leading = spare[: max(hidden)]
    if not arrow:
        output = "..." + "".join(
            sorted(each for each in inputs if each.isalpha() and inputs.count(each) == 1)
        )
    terms = [
        term.replace("...", leading[len(leading) - count :])
        for term, count in zip(terms, hidden, strict=True)
    ]
    return _contract(list(zip(operands, terms, strict=True)), output.replace("...", leading))


@node_rule("numpy.tensordot")
def _tensordot(a: Node, b: Node, axes: int | Sequence[Axes] = 2) -> Node:
    pairs: Any = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for one, other in zip(*map(np.atleast_1d, pairs), strict=True):
        if a.shape[one] != b.shape[other]:
            raise ValueError(f"shapes {a.shape} and {b.shape} do not match")
        right[other] = left[one]
    return _contract(
        [(a, left), (b, right)], [each for each in left + right if (left + right).count(each) == 1]
    )


@node_rule("numpy.dot")
def _dot(a: Node, b: Node) -> Node:
    if not a.ndim or not b.ndim:
        return a * b
    return arrays.matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@node_rule("numpy.inner")
def _inner(a: Node, b: Node) -> Node:
    return _dot(a, b) if b.ndim <= 1 or not a.ndim else _tensordot(a, b, (-1, -1))


node_rule("numpy.vdot")(lambda a, b: arrays.matmul(arrays.ravel(a), arrays.ravel(b)))
node_rule("numpy.outer")(lambda a, b: arrays.ravel(a)[:, None] * arrays.ravel(b))
rule("numpy.linalg.multi_dot")(lambda matrices: functools.reduce(functools.partial(call, np.dot), matrices))
rule("numpy.trace")(lambda a, *args, **kwargs: np.sum(call(np.diagonal, a, *args, **kwargs), axis=-1))


@node_rule("numpy.kron")
def _kron(a: Node, b: Node) -> Node:
    left = arrays.combine([a], lambda numbers: np.kron(numbers[0], np.ones(b.shape, int)))
    return left * arrays.combine([b], lambda numbers: np.kron(np.ones(a.shape, int), numbers[0]))


@node_rule("numpy.linalg.matrix_power")
def _matrix_power(a: Node, n: int) -> Node:
    if n <= 0:
        return (
            _matrix_power(linear_algebra.inv(a), -n)
            if n
            else ops.where(np.ones(a.shape), np.eye(a.shape[-1]), 0)
        )
    if n == 1:
        return a
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@node_rule("numpy.linalg.norm", "scipy.linalg.norm")
def _norm(x: Node, ord: object = None, axis: Axes = None, keepdims: bool = False) -> Node:
    x = ops.cast(x, float)
    is_vector = isinstance(axis, int) or (axis is None and x.ndim == 1)
    if ord is None or ord == (2 if is_vector else "fro"):
        return ops.sqrt(arrays.total(x * x, axis, keepdims=keepdims))
    if x.ndim == 2 and axis is None and not keepdims and ord in _MATRIX_NORMS:
        kind, sizes = _MATRIX_NORMS[ord]
        return arrays.reduce(
            kind, matrix_functions.svd(x)[1] if sizes is None else arrays.total(abs(x), sizes)
        )
    if not is_vector or not isinstance(ord, int | float) or ord == 0:
        refuse(f"the norm of order {ord} cannot be compiled")
    if math.isinf(ord):
        return arrays.reduce("maximum" if ord > 0 else "minimum", abs(x), axis, keepdims=keepdims)
    return arrays.total(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def checked(result: Node, problem: str) -> Node:
    raise_where(lambda: ~arrays.all_true(ops.isfinite(result)), np.linalg.LinAlgError(problem))
    return result


def lower_factor(matrix: Node, *, lower: bool) -> Node:
    """The lower factor, read from the lower or the upper triangle."""
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(f"cholesky takes square matrices, not shape {matrix.shape}")
    factor = over_stack(arrays.cholesky, matrix if lower else flipped(matrix))
    return checked(factor, "Matrix is not positive definite")


@node_rule("scipy.linalg.cholesky")
def _cholesky(a: Node, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Node:
    factor = lower_factor(a, lower=lower)
    return factor if lower else flipped(factor)


@node_rule("numpy.linalg.cholesky")
def _numpy_cholesky(a: Node, *, upper: bool = False) -> Node:
    return _cholesky(a, not upper)


@node_rule("scipy.linalg.cho_factor")
def _cho_factor(a: Node, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _cholesky(a, lower), lower  # SciPy leaves the other triangle undefined


@node_rule("scipy.linalg.solve_triangular")
def _solve_triangular(
    a: Node, b: Node, trans: object = 0, lower: bool = False, unit_diagonal: bool = False, **hints: bool
) -> Node:
    if a.ndim != 2 or b.ndim > 2 or a.shape != b.shape[:1] * 2:
        raise ValueError(f"solve_triangular: shapes {a.shape} and {b.shape} do not match")
    if unit_diagonal:
        a = ops.where(np.eye(a.shape[0], dtype=bool), 1.0, a)
    if trans not in (0, "N"):
        a, lower = flipped(a), not lower
    return arrays.solve_lower(a, b) if lower else arrays.solve_upper(a, b)


@rule("scipy.linalg.cho_solve")
def _cho_solve(c_and_lower: tuple[Any, bool], b: Any, **hints: bool) -> Any:
    factor, lower = node_of(c_and_lower[0]), bool(c_and_lower[1])
    halfway = _solve_triangular(factor, node_of(b), int(not lower), lower)
    return wrap(_solve_triangular(factor, halfway, int(lower), lower))


@node_rule("numpy.linalg.solve", "scipy.linalg.solve")
def _solve(
    a: Node, b: Node, *, lower: bool = False, assume_a: str | None = None, check_finite: bool = True
) -> Node:
    if assume_a in ("pos", "positive definite", "sym", "symmetric"):  # SciPy then reads one triangle
        a = ops.where(np.tri(a.shape[-1], dtype=bool) == lower, a, flipped(a))
    elif assume_a not in (None, "gen", "general"):
        refuse(f"solve with assume_a={assume_a!r} cannot be compiled")
    return checked(linear_algebra.solve(a, b), "Singular matrix")


@node_rule("numpy.linalg.inv", "scipy.linalg.inv")
def _inv(a: Node, *, check_finite: bool = True) -> Node:
    return checked(linear_algebra.inv(a), "Singular matrix")


node_rule("numpy.linalg.det", "scipy.linalg.det")(linear_algebra.det)


@node_rule("numpy.linalg.slogdet")
def _slogdet(a: Node) -> Any:
    result: Any = type(np.linalg.slogdet(np.eye(1)))
    return result(*linear_algebra.slogdet(a))


@node_rule("scipy.spatial.distance.cdist")
def _cdist(XA: Node, XB: Node, metric: str = "euclidean") -> Node:
    if metric not in ("euclidean", "sqeuclidean", "cityblock") or XA.shape[1:] != XB.shape[1:]:
        refuse(f"cdist with the metric {metric!r} cannot be compiled")
    gaps = XA[:, None] - XB
    summed = arrays.total(abs(gaps) if metric == "cityblock" else gaps * gaps, 2)
    return ops.sqrt(summed) if metric == "euclidean" else summed


@node_rule("scipy.linalg.toeplitz")
def _toeplitz(c: Node) -> Node:
    places = np.arange(c.size)
    return c[abs(places[:, None] - places)]
