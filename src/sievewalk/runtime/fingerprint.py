"""What makes two calls of `sample` the same run."""

import contextlib
import functools
import hashlib
import numbers
import zlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from sievewalk.graph import Array, Node
from sievewalk.graph.flat import flatten
from sievewalk.native import machine
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.supports import Support
from sievewalk.target.target import Target

_PROBED_STARTS, _PROBED_SPREADS = 4, (1, 3, -10)
_SAMPLED_ENTRIES = 4096


@functools.cache
def release() -> str:
    from importlib import metadata

    try:
        return f"sievewalk {metadata.version('sievewalk')}"
    except metadata.PackageNotFoundError:
        return "sievewalk from source"


def origin() -> str:
    """All that can change the rounding, and so the draws."""
    return f"{release()} with NumPy {np.__version__} on {machine.host().name}"


def identity(target: Target, options: Mapping[str, object]) -> dict[str, str]:
    """A digest of each thing that must not change, by the name that a refusal gives it."""
    kernel = target.kernel
    parts = {"parameters": list(kernel.supports.items()), **options}
    digests = {name: hashlib.sha256(repr(_plain(each)).encode()).hexdigest() for name, each in parts.items()}
    return digests | {"kernel or data": graph_digest([*kernel.variables.values(), kernel.plain])}


def graph_digest(roots: Sequence[Node]) -> str:
    return flatten(roots)[0].digest


def _plain(value: object) -> object:
    """Functions and proposals are left out: they show in the graph of a sweep, or in what it does."""
    if isinstance(value, Support) or hasattr(value, "moves"):  # a step
        return type(value).__name__, _plain(vars(value))
    if isinstance(value, Mapping):
        return sorted((str(name), _plain(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, numbers.Real):
        return float(value)
    if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biuf":
        return array.shape, zlib.crc32(array.astype(float).tobytes())
    return value if isinstance(value, str) else None


def heights(evaluator: Evaluator, starts: Array) -> Array:
    """An uncompiled kernel's values around the starts and far out, since its graph says nothing of it."""
    values = np.full((len(_PROBED_SPREADS), len(starts[:_PROBED_STARTS])), np.nan)
    if not evaluator.target.kernel.compiled:
        centre = starts.mean(axis=0)
        for row, spread in zip(values, _PROBED_SPREADS, strict=True):
            with contextlib.suppress(Exception):  # the run itself may never go there
                row[:] = evaluator.unchecked_values(centre + spread * (starts[:_PROBED_STARTS] - centre))
    return values


def glance(arrays: Iterable[Array]) -> int:
    """A quick checksum, from evenly spaced entries of any large array."""
    checksum = 0
    for each in map(np.asarray, arrays):
        checksum = zlib.crc32(each.flat[:: 1 + each.size // _SAMPLED_ENTRIES].data, checksum)
    return checksum
