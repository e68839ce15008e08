"""Library functions that are linear in one vector. Their matrix is found by calling them on unit vectors."""

import importlib
from functools import partial
from typing import Any

import numpy as np

from sievewalk.graph import Array, Node, arrays, loops, ops
from sievewalk.trace.dispatch import node_rule
from sievewalk.trace.registry import rule
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import is_known, known, node_of, wrap

_LONGEST = 2_000
# Each function, and the positions of the arguments in which it is linear while the others are fixed.
_LINEAR_IN = {
    "numpy.gradient": (0,),
    "numpy.ediff1d": (0,),
    "numpy.correlate": (0, 1),
    "numpy.cross": (0, 1),
    "numpy.polynomial.legendre.legval": (1,),
    "numpy.polynomial.chebyshev.chebval": (1,),
    "scipy.integrate.simpson": (0,),
    "scipy.ndimage.gaussian_filter1d": (0,),
}


def _sparse_product(rows: Array, columns: Array, entries: Array, vector: Node, length: int) -> Node:
    if not entries.size:
        return arrays.scatter_add(0.0, [0], (length,))
    return arrays.scatter_add(entries * vector[columns], [rows], (length,))


def _linear(name: str, *args: Any, **kwargs: Any) -> Any:
    module, _, short = name.rpartition(".")
    function = getattr(importlib.import_module(module), short)
    unknown = [position for position, each in enumerate(args) if not is_known(each)]
    if len(unknown) != 1 or unknown[0] not in _LINEAR_IN[name] or not is_known(kwargs):
        refuse(f"{name} compiles only where it is linear in one positional argument")
    vector, before, after = (
        node_of(args[unknown[0]]),
        known(args[: unknown[0]]),
        known(args[unknown[0] + 1 :]),
    )
    if vector.ndim != 1 or vector.size > _LONGEST:
        refuse(f"{name} compiles only for a vector of up to {_LONGEST:,} entries")
    offset = np.asarray(function(*before, np.zeros(vector.size), *after, **known(kwargs)))
    images = [function(*before, unit, *after, **known(kwargs)) for unit in np.eye(vector.size)]
    matrix = np.reshape(images - offset, (vector.size, -1)).T
    rows, columns = np.nonzero(matrix)
    if 2 * len(rows) > matrix.size:
        return wrap(arrays.reshape(matrix @ vector, offset.shape) + offset)
    product = _sparse_product(rows, columns, matrix[rows, columns], vector, offset.size)
    return wrap(arrays.reshape(product, offset.shape) + offset)


for _name in _LINEAR_IN:
    rule(_name)(partial(_linear, _name))


@rule(
    "sparse product",
    *(f"scipy.{form}_{kind}.dot" for form in ("csr", "csc", "coo") for kind in ("array", "matrix")),
)
def _sparse_times(matrix: Any, operand: Any) -> Any:
    listed, vector = matrix.tocoo(), node_of(operand)
    if vector.shape != matrix.shape[1:]:
        refuse("a sparse matrix compiles only in a product with a vector")
    return wrap(_sparse_product(listed.row, listed.col, listed.data, vector, matrix.shape[0]))


@node_rule("scipy.signal.lfilter")
def _lfilter(b: Node, a: Node, x: Node) -> Node:
    """The transposed direct form II, as in SciPy's description of `lfilter`."""
    if x.ndim != 1:
        refuse("only the lfilter of a vector can be compiled")
    length = max(a.size, b.size, 2)
    forward, backward = (arrays.flatten([each, np.zeros(length - each.size)]) for each in (b, a))
    forward, backward = forward / backward[0], backward / backward[0]

    def step(counter: Node, delays: list[Node]) -> tuple[list[Node], Node]:
        output = delays[0] + forward[0] * x[counter]
        later = enumerate([*delays[1:], ops.cast(0, float)], 1)
        return [delay + forward[lag] * x[counter] - backward[lag] * output for lag, delay in later], output

    return loops.scan(step, [ops.cast(0, float)] * (length - 1), x.size)[1]
