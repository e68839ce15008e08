"""`scan`: a recursion that compiles to a loop, where a Python loop would unroll."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Node, loops, trees
from sievewalk.trace.paths import explore
from sievewalk.trace.recording import definition
from sievewalk.trace.session import (
    NO_FAULT,
    Session,
    UntraceableError,
    active_path,
    current_path,
    guarded,
    refuse,
)
from sievewalk.trace.traced import Traced, node_of, wrap


def scan(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any) -> tuple[Any, Any]:
    """Run `carry, output = step(carry, x)` for each row x of `xs`.

    Returns the last carry, and the outputs stacked.
    `carry`, `xs` and `output` may each be a tuple or dict of arrays, and `output` may be None. The carry must
    keep its shape. Inside a kernel this takes the same time to compile at any length. Elsewhere it is a loop.
    """
    path = current_path.get()
    if path is not None:
        return _traced(path.session, step, carry, xs)
    xs = _mapped(np.asarray, xs)
    carry, outputs = _mapped(lambda leaf: np.array(leaf)[()], carry), []
    for row in range(_length(xs)):
        carry, output = _pair(step(carry, trees.refill(xs, [each[row] for each in trees.leaves(xs)])))
        carry = _mapped(lambda leaf: np.array(leaf)[()], carry)
        outputs.append(trees.leaves(_mapped(np.array, output)))
    return carry, trees.refill(_mapped(id, output), map(np.array, zip(*outputs, strict=True)))


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The function applied to each array of nested tuples and dicts. A list is an array."""
    if isinstance(tree, dict):
        return {key: _mapped(function, branch) for key, branch in tree.items()}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([_mapped(function, branch) for branch in tree])
    return None if tree is None else function(tree)


def _length(xs: Any) -> int:
    lengths = {each.shape[0] if each.shape else 0 for each in trees.leaves(xs)}
    if len(lengths) != 1 or 0 in lengths:
        raise ModelError(
            "scan needs xs to be arrays of one length, with at least one row, such as np.arange(n)."
        )
    return int(lengths.pop())


def _pair(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise ModelError("The step of a scan must return (carry, output). The output may be None.")
    return result


@guarded
def _traced(session: Session, step: Callable[[Any, Any], Any], carry: Any, xs: Any) -> tuple[Any, Any]:
    rows, where = _mapped(node_of, xs), definition(step)

    def merged(counter: Node, both: tuple[Any, Node]) -> Any:
        (state, earlier_fault), form = both, None
        session.ranges[counter] = (0, _length(rows) - 1)
        session.placeholders.update([counter, *trees.leaves(state)])

        def run() -> list[Node]:
            nonlocal form
            form = _mapped(
                node_of, _pair(step(_mapped(Traced, state), _mapped(lambda each: wrap(each[counter]), rows)))
            )
            return [*trees.leaves(form), active_path().fault]

        try:
            nodes, again = (explore(run, session, where, is_density=False) for _ in range(2))
        except UntraceableError as error:
            session.failure = session.failure or error
            raise
        if nodes != again:
            refuse("the step of a scan keeps state outside its carry", where=where)
        new: Any = trees.refill(form, nodes)
        return (new[0], earlier_fault | nodes[-1]), new[1]

    (last, fault), outputs = loops.scan(merged, (_mapped(node_of, carry), NO_FAULT), _length(rows))
    active_path().fault |= fault
    return _mapped(wrap, last), _mapped(wrap, outputs)
