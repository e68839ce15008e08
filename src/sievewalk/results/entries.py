"""A parameter's draws seen as scalar entries: their names, and their series."""

import difflib
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sievewalk.errors import ModelError

Array = NDArray[Any]
Draws = Mapping[str, Array]
Labels = Mapping[str, Sequence[str]]
Axes = Mapping[str, Sequence[Sequence[str] | None]]  # for each axis of a parameter, its labels if it has any

# Two megabytes of doubles: a block and its temporaries stay in the cache.
BLOCK_SIZE = 2**18
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")


class UnknownNameError(ModelError, KeyError):
    """A name that the fit does not hold."""

    # KeyError would print the message in quotes.
    __str__ = ModelError.__str__


def unknown_name(name: object, known: Collection[str]) -> UnknownNameError:
    nearest = list(known) if len(known) <= 8 else difflib.get_close_matches(str(name), known, 8, 0)
    return UnknownNameError(f"This fit has no {name!r}. Use one of its names: {', '.join(nearest)}.")


def printable(text: str) -> str:
    """Control characters as escapes, since a terminal would obey them and SVG forbids them."""
    return _CONTROLS.sub(lambda match: ascii(match.group())[1:-1], text)


def without_mathematics(markup: str) -> str:
    """HTML in which a notebook will not typeset what lies between two dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def is_discrete(values: Array) -> bool:
    return values.dtype.kind in "biu"


def flatten(values: Array) -> Array:
    """From (chain, draw, *shape) to (chain, draw, entry), in C order."""
    return values.reshape(*values.shape[:2], math.prod(values.shape[2:]))


def unknown_entries(values: Array) -> Array:
    """The numbers of a parameter's entries, less the ones on the diagonal of a correlation matrix."""
    shape = values.shape[2:]
    if (
        len(shape) > 1
        and shape[-1] == shape[-2] > 1
        and not is_discrete(values)
        and (values.diagonal(0, -2, -1) == 1).all()
    ):
        return np.flatnonzero(np.broadcast_to(~np.eye(shape[-1], dtype=bool), shape))
    return np.arange(math.prod(shape))


def entry_name(name: str, values: Array, labels: Labels, entry: int) -> str:
    """`sigma`, `beta[0]`, `cov[0,1]` or `beta[income]`."""
    if name in labels:
        return f"{name}[{labels[name][entry]}]"
    if values.ndim == 2:
        return name
    return f"{name}[{','.join(map(str, np.unravel_index(entry, values.shape[2:])))}]"


def entry_names(name: str, values: Array, labels: Labels) -> list[str]:
    return [entry_name(name, values, labels, entry) for entry in range(math.prod(values.shape[2:]))]


def series_blocks(draws: Array) -> Iterator[Array]:
    """Cut (chain, draw, entry) into float copies of shape (entry, chain, draw), a few entries at a time."""
    chains, length, entries = draws.shape
    step = max(1, BLOCK_SIZE // max(1, chains * length))
    for start in range(0, entries, step):
        yield np.array(draws[:, :, start : start + step].transpose(2, 0, 1), dtype=float, order="C")


def standardise(series: Array) -> tuple[Array, Array]:
    """Move each entry of (entry, chain, draw) into [-1, 1], so that its squares keep their digits.

    Returns the moved series and the unit of each entry. A constant entry becomes exactly zero.
    """
    moved = series - series[:, :1, :1]
    unit = np.maximum(moved.max(axis=(1, 2)), abs(moved.min(axis=(1, 2))))
    moved /= np.where(unit > 0, unit, 1)[:, None, None]
    return moved, unit
