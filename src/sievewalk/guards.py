"""Reads bounds on the parameters from the guards in a kernel."""

import numpy as np

from sievewalk.graph import Array, Node
from sievewalk.graph.passes.preimages import finite_box
from sievewalk.kernel import Kernel
from sievewalk.supports import LARGEST_INTEGER, Box, Integer, Interval, Support
from sievewalk.trace import UntraceableError
from sievewalk.trace.outline import outline
from sievewalk.trace.recording import record_in
from sievewalk.trace.session import Session


def tightened(kernel: Kernel) -> dict[str, Support]:
    """A narrower support for each parameter whose guards give zero density outside one."""
    boxes = {name: each for name, each in kernel.supports.items() if isinstance(each, Interval | Integer)}
    root = guarded(kernel)
    if root is None:
        return {}
    positive = [
        kernel.variables[name]
        for name, each in boxes.items()
        if each.extent[0] > 0 or (each.extent[0] == 0 and each.dtype is float)
    ]
    bounds = finite_box(root, positive) or {}
    found = {
        name: _narrowed(each, *bounds[kernel.variables[name]])
        for name, each in boxes.items()
        if kernel.variables[name] in bounds
    }
    return {name: each for name, each in found.items() if each is not None}


def guarded(kernel: Kernel) -> Node | None:
    """The kernel or, if it runs as Python, an outline that has its guards."""
    if kernel.compiled:
        return kernel.stable
    if not kernel.has_branches:
        return None
    session = Session(ranges={kernel.variables[name]: each.extent for name, each in kernel.supports.items()})
    try:
        root: Node = record_in(session, kernel.function, (), kernel.variables, outline)
    except UntraceableError:  # it keeps state
        return None
    return root if isinstance(root, Node) else None


def _narrowed(support: Box, low: Array, high: Array) -> Support | None:
    """None if nothing is gained, or if no room is left, which the search for a start will report."""
    whole = isinstance(support, Integer)
    far = LARGEST_INTEGER if whole else np.finfo(float).max
    low, high = (np.ceil(low), np.floor(high)) if whole else (low, high)
    low = np.maximum(support.low, np.where(abs(low) < far, low, -np.inf)) + 0.0  # no negative zero
    high = np.minimum(support.high, np.where(abs(high) < far, high, np.inf)) + 0.0
    has_room = np.all(low <= high if whole else np.nextafter(low, np.inf) < high)
    if not has_room or (np.all(low == support.low) and np.all(high == support.high)):
        return None
    return (Integer if whole else Interval)(low, high, support.shape, labels=support.axes or support.labels)
