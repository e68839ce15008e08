"""Loops with explicit carried state, and calls back into Python.

A state is a node, or nested tuples, lists and dicts of them. A step function is called once, to record
it. Whatever it computes that does not change from step to step is moved out of the loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sievewalk.graph import ops, trees
from sievewalk.graph.node import (
    Array,
    Node,
    Operand,
    Shape,
    ancestry,
    as_node,
    broadcast,
    dependents,
    intern,
    variable,
)
from sievewalk.graph.rewrite import item, substitute

_GUESSED_TURNS = 3


@dataclass(frozen=True)
class Body:
    """One step of a "loop" node, whose arguments are its limit, the initial state and the captured values."""

    counter: Node
    carried: tuple[Node, ...]
    captured: tuple[Node, ...]
    updates: tuple[Node, ...]
    outputs: tuple[Node, ...]  # stacked, one row a step
    length: int  # of the stacks
    masked: bool  # whether the first carried value says that the loop goes on
    turns: int  # that it is expected to take

    @property
    def results(self) -> tuple[Node, ...]:
        return self.updates + self.outputs

    @property
    def placeholders(self) -> tuple[Node, ...]:
        return (self.counter, *self.carried, *self.captured)

    def renamed(self, *, numbered: bool = False) -> Body:
        """The same body with placeholders that are new, or numbered so that equal loops become one node."""
        names = tuple(
            variable(each.shape, each.dtype, ("placeholder", number) if numbered else None)
            for number, each in enumerate(self.placeholders)
        )
        results = tuple(substitute(self.results, dict(zip(self.placeholders, names, strict=True))))
        count = len(self.carried)
        carried, captured = names[1 : count + 1], names[count + 1 :]
        return replace(
            self,
            counter=names[0],
            carried=carried,
            captured=captured,
            updates=results[:count],
            outputs=results[count:],
        )


@dataclass(frozen=True)
class Callback:
    """The detail of a "callback" node. `function` maps batches of inputs to batches of results."""

    function: Callable[..., Sequence[Array]]
    results: tuple[tuple[Shape, type], ...]


def scan[State, Output](
    step: Callable[[Node, State], tuple[State, Output]], state: State, length: int, limit: Node | None = None
) -> tuple[State, Output]:
    """Run `step(counter, state)` `length` times, and stack its outputs. Can be differentiated.

    `limit`, which must be the same for all chains, ends it early and leaves the later rows undefined.
    """
    return _loop(
        step, state, as_node(length) if limit is None else ops.minimum(limit, length), length, masked=False
    )


def repeat[State](step: Callable[[Node, State], State], state: State, times: Operand) -> State:
    """Run `step(counter, state)` a number of times that is the same for all chains."""
    limit = as_node(times)
    length = int(limit.value) if limit.is_constant else 0
    return _loop(lambda counter, old: (step(counter, old), None), state, limit, length, masked=False)[0]


def repeat_while[State](
    proceed: Callable[[State], Node],
    step: Callable[[Node, State], State],
    state: State,
    limit: Operand,
    turns: int = _GUESSED_TURNS,
) -> State:
    """Run `step(counter, state)` while `proceed(state)`, at most `limit` times, for each chain apart.

    With a constant limit it can be differentiated, which sets aside room for that many states. `turns` is how many
    to expect, for the count of its work.
    """

    def flagged(counter: Node, old: tuple[Node, State]) -> tuple[tuple[Node, State], None]:
        new = step(counter, old[1])
        return (proceed(new), new), None

    state = trees.refill(state, map(as_node, trees.leaves(state)))
    return scan_while(flagged, (proceed(state), state), limit, turns)[0][1]


def scan_while[State, Output](
    step: Callable[[Node, State], tuple[State, Output]], state: State, limit: Operand, turns: int
) -> tuple[State, Output]:
    """`scan` for as long as the state's first leaf is true. A chain's later rows are undefined."""
    most = as_node(limit)
    return _loop(step, state, most, int(most.value) if most.is_constant else 0, masked=True, turns=turns)


def when[State](condition: Node, step: Callable[[State], State], state: State) -> State:
    """`step(state)` where the condition holds, else the state. Skipped if no chain needs it."""

    def once(counter: Node, old: tuple[Node, State]) -> tuple[tuple[Node, State], None]:
        return (old[0], step(old[1])), None

    return _loop(once, (condition, state), as_node(1), 0, masked=True)[0][1]


def _loop[State](
    step: Callable[[Node, Any], tuple[Any, Any]],
    state: State,
    limit: Node,
    length: int,
    *,
    masked: bool,
    turns: int = 0,
) -> tuple[State, Any]:
    initial = [as_node(leaf) for leaf in trees.leaves(state)]
    for _ in range(len(initial) + 2):  # a state that starts as 0 may turn out to be a vector of floats
        counter, carried = variable((), int), [variable(each.shape, each.dtype) for each in initial]
        new_state, output = step(counter, trees.refill(state, carried))
        updates = [as_node(leaf) for leaf in trees.leaves(new_state, like=state)]
        widened = [_widened(first, update) for first, update in zip(initial, updates, strict=True)]
        if widened == initial:
            break
        initial = widened
    else:
        raise ValueError("A loop's state must keep its shape from step to step.")
    updates = [_widened(update, first) for first, update in zip(initial, updates, strict=True)]
    outputs = [as_node(leaf) for leaf in trees.leaves(output)]
    length = 0 if masked and not outputs else length
    captured = _invariants([*updates, *outputs], [counter, *carried])
    body = Body(
        counter,
        tuple(carried),
        tuple(captured),
        tuple(updates),
        tuple(outputs),
        length,
        masked,
        turns or length or _GUESSED_TURNS,
    )
    group = intern("loop", (limit, *initial, *captured), (), bool, body.renamed(numbered=True))
    count = len(carried)
    final = [
        first if update is old else item(group, number, old.shape, old.dtype)
        for number, (first, old, update) in enumerate(zip(initial, carried, updates, strict=True))
    ]
    stacks = [
        item(group, count + number, (length, *each.shape), each.dtype) for number, each in enumerate(outputs)
    ]
    return trees.refill(state, final), trees.refill(output, stacks)


def with_results(loop: Node, results: Sequence[Node]) -> Node:
    """The loop with other formulas for its updates and outputs, in terms of the same placeholders."""
    count = len(loop.detail.updates)
    body = replace(loop.detail, updates=tuple(results[:count]), outputs=tuple(results[count:]))
    return intern("loop", loop.args, loop.shape, loop.dtype, body)


def _widened(node: Node, other: Node) -> Node:
    return broadcast(
        ops.cast(node, ops.common_dtype(node, other)), np.broadcast_shapes(node.shape, other.shape)
    )


def _invariants(results: list[Node], placeholders: list[Node]) -> list[Node]:
    """The largest expressions that a body uses and that do not change from step to step."""
    changing = dependents(ancestry(results), placeholders)

    def stays_outside(node: Node) -> bool:
        # Constants, transposes and expansions cost nothing to repeat, and would cost memory to keep.
        expands = node.op in ("broadcast", "gather") and node.size >= node.args[0].size
        return not (node in changing or node.is_constant or expands)

    return [node for node in ancestry(results, stays_outside) if stays_outside(node)]


def callback(
    function: Callable[..., Sequence[Array]],
    inputs: Sequence[Node],
    results: Sequence[tuple[Shape, type]],
    enabled: Operand = True,
) -> list[Node]:
    """Call a pure Python function on the inputs of all enabled chains at once. The others get zeros.

    Each input and result has one more leading axis there, with a row for each of those chains.
    """
    group = intern("callback", (as_node(enabled), *inputs), (), bool, Callback(function, tuple(results)))
    return [item(group, number, shape, dtype) for number, (shape, dtype) in enumerate(results)]


def cumulative_sum(vector: Node) -> Node:
    """Running totals along the first axis."""

    def add(counter: Node, so_far: Node) -> tuple[Node, Node]:
        return (so_far + vector[counter],) * 2

    return scan(add, as_node(0), vector.shape[0])[1]
