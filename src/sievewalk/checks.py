"""Common mistakes in a kernel, each with a message that says what to do."""

import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, constant
from sievewalk.graph.node import ancestry, compact, dependents
from sievewalk.graph.passes.eigenvectors import decomposes, depends_on_signs
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.values import evaluate, is_elementwise
from sievewalk.supports import Support
from sievewalk.trace.session import Session, UntraceableError

RETURNS_NONE = "The kernel returns None. End every branch with `return`; return -np.inf for zero density."
MOST_COORDINATES = 2_000_000
_PROBES = 8


def check_names(function: Callable[..., Any], names: Collection[str]) -> None:
    if not callable(function):
        raise ModelError(
            f"The kernel must be a function, not a {type(function).__name__}. Pass it without calling it."
        )
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except TypeError, ValueError:  # some built-in functions have none
        return
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError as error:
        raise ModelError(
            f"The kernel takes ({', '.join(signature.parameters)}), but the model names ({', '.join(names)}):"
            f" {error}. Give each parameter a support under its own name; bind data with functools.partial."
        ) from None


def check_size(supports: Mapping[str, Support]) -> None:
    """Even tracing takes memory for each entry."""
    sizes = {name: math.prod(each.free_shape) for name, each in supports.items()}
    if (size := sum(sizes.values())) > MOST_COORDINATES:
        raise ModelError(
            f"The model has {size:,} free parameters, and the limit is {MOST_COORDINATES:,}. "
            f"Make {max(sizes, key=sizes.__getitem__)} smaller, or integrate it out."
        )


def check_is_one_number(result: Any) -> None:
    if result is None:
        raise ModelError(RETURNS_NONE)
    if isinstance(result, tuple):
        raise ModelError(
            f"The kernel returns a tuple of {len(result)}, not one number. Return the log density alone."
        )
    shape = result.shape if isinstance(result, Node) else np.shape(result)
    if any(length != 1 for length in shape):
        raise ModelError(
            f"The kernel returns an array of shape {shape}, not one number (a scalar)."
            " Add up the log densities with np.sum."
        )


def as_number(result: Any) -> float:
    if isinstance(result, float):
        return result
    check_is_one_number(result)
    if np.asarray(result).dtype.kind not in "biuf":
        raise ModelError(f"The kernel returns {result!r}, which is not a real number.")
    return float(np.asarray(result).item())


def check_broadcasting(kernel: Node, session: Session) -> None:
    """Refuse a column that meets a vector of its own length, if the n x n result is only summed whole."""
    if not session.squares:
        return
    ordered = ancestry([kernel])
    for node in ordered:
        length = node.shape[0] if node.ndim == 2 else 0
        if length < 2 or length in session.paired or not is_elementwise(node):
            continue
        operands = {each.shape: each for each in node.args if each.shape}
        if operands.keys() != {(length, 1), (length,)} or operands[length, 1][:, 0] is operands[(length,)]:
            continue
        using = dependents(ordered, [node])
        squares = [each for each in ordered if each in using and each.shape == node.shape]
        users = [each for each in ordered if not set(squares).isdisjoint(each.args)]
        meets_a_table = any(
            arg.shape == node.shape and arg.is_constant for each in users for arg in each.args
        )
        if not meets_a_table and all(is_elementwise(each) or not each.shape for each in users):
            line = next((session.squares[each] for each in squares if each in session.squares), session.where)
            raise ModelError(
                f"{line}: a column of shape ({length}, 1) and a vector of shape ({length},) broadcast to"
                f" ({length}, {length}), which pairs every row with every other. Flatten the column with"
                " .ravel(). If all pairs are meant, write x[:, None] inside the kernel."
            )


def _probes(variables: Mapping[str, Node], supports: Mapping[str, Support]) -> Iterator[dict[Node, Array]]:
    rng = np.random.default_rng(0)
    for _ in range(_PROBES):
        point = {
            variables[name]: each.constrain(constant(rng.normal(size=each.free_shape))).value
            for name, each in supports.items()
        }
        yield dict(zip(point, evaluate(list(point.values()), {}), strict=True))


def check_eigenvector_signs(
    kernel: Node, variables: Mapping[str, Node], supports: Mapping[str, Support], session: Session
) -> None:
    """Leave a kernel to LAPACK if it depends on how that chooses signs."""
    if depends_on_signs(kernel, _probes(variables, supports)):
        line = next((line for node, line in session.squares.items() if decomposes(node)), session.where)
        raise UntraceableError(
            f"{line}: the result depends on the arbitrary signs of eigenvectors or singular vectors;"
            " use a Cholesky factor, or fix the signs, as in Q * np.sign(Q[0])"
        )


def check_data(kernel: Node, variables: Mapping[str, Node], supports: Mapping[str, Support]) -> None:
    """Refuse NaN in the data if that is what makes the kernel NaN: masked gaps are fine."""
    gaps = {
        arg: constant(np.nan_to_num(arg.value, nan=1.0))
        for node in ancestry([kernel])
        for arg in node.args
        if arg.is_constant
        and arg.dtype is float
        and (node.op != "where" or compact(arg).size > 1)
        and _has_nan(arg)
    }
    if not gaps:
        return
    mended, helps = substitute([kernel], gaps)[0], False
    for point in _probes(variables, supports):
        with_gaps, without = evaluate([kernel, mended], point)
        if np.isfinite(with_gaps):
            return
        helps |= bool(np.isfinite(without))
    if helps:
        largest = max(gaps, key=lambda each: each.size)
        count = (
            f" ({np.isnan(largest.value).sum()} in an array of shape {largest.shape})"
            if largest.shape
            else ""
        )
        raise ModelError(
            f"The kernel's data contain NaN{count}, which makes it NaN everywhere."
            " Drop or fill the missing values, or skip them with np.nansum."
        )


def _has_nan(data: Node) -> bool:
    return bool(data.size and np.isnan(data.value.min()))
