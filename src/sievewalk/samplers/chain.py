"""A chain's state while one sweep is being recorded, and the one rule for accepting a proposal."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sievewalk.graph import Node, Operand, arrays, constant, loops, ops
from sievewalk.graph.random import Stream
from sievewalk.target.block import Block
from sievewalk.target.target import Position, Target

CROWD = 32  # of units that move at once, and so wait for the slowest
_PATIENT_EVERY = 8  # a power of two


class Chain:
    """Samplers read and replace `position`, and draw from `stream`. `sweep` counts sweeps, alike in all chains.

    A density is remembered together with the very nodes of its position, so it cannot go stale.
    """

    def __init__(self, target: Target, position: Position, stream: Stream, sweep: Node) -> None:
        self.target, self.position, self.stream, self.sweep = target, dict(position), stream, sweep
        self.nan_count = constant(0.0)
        self._known: dict[tuple[Node, ...], Node] = {}
        self._names: dict[Node, list[str]] = {}

    def _key(self, part: Node, position: Position) -> tuple[Node, ...]:
        if part not in self._names:
            self._names[part] = self.target.names_in(part)
        return (part, *(position[name] for name in self._names[part]))

    def remember(self, parts: Iterable[Node], values: Iterable[Node]) -> None:
        for part, value in zip(parts, values, strict=True):
            self._known[self._key(part, self.position)] = value

    def recall(self, parts: Sequence[Node]) -> list[Node]:
        """The values of expressions in the free variables, at the present position."""
        missing = [part for part in parts if self._key(part, self.position) not in self._known]
        self.remember(missing, self.target.at(missing, self.position))
        return [self._known[self._key(part, self.position)] for part in parts]

    def log_density(self, block: Block) -> Node:
        """Each unit's conditional log density at the present position."""
        return block.add_up(self.recall(block.parts))

    def try_values(self, block: Block, values: Node) -> Node:
        """Each unit's conditional log density at other values. NaN is counted, and becomes zero density."""
        found = block.log_density(block.write(self.position, values))
        self.nan_count = self.nan_count + arrays.total(ops.cast(ops.isnan(found), float))
        return ops.where(ops.isnan(found), -math.inf, found)

    def repeat[State](
        self,
        step: Callable[[Node, State], State],
        state: State,
        times: Operand,
        proceed: Callable[[State], Node] | None = None,
    ) -> State:
        """Loop a step that draws and tries values but does not move, stopping early unless `proceed(state)`."""

        def counted(counter: Node, old: tuple[State, Node]) -> tuple[State, Node]:
            self.nan_count = old[1]
            return step(counter, old[0]), self.nan_count

        both = (state, self.nan_count)
        state, self.nan_count = (
            self.stream.repeat_while(lambda old: proceed(old[0]), counted, both, times)
            if proceed
            else self.stream.repeat(counted, both, times)
        )
        return state

    def waits_for(self, unfinished: Node) -> Node:
        """Whether a search should go on. In most sweeps a crowd leaves its last few, to keep the cost linear."""
        stragglers = ops.where(self.sweep & (_PATIENT_EVERY - 1), unfinished.size // CROWD, 0)
        return arrays.total(unfinished) > stragglers

    def metropolis(self, block: Block, values: Node, log_hastings: Operand = 0.0) -> Node:
        """Accept or reject each unit's proposed values, and return which were accepted: Hastings (1970).

        `log_hastings` is log q(old | new) - log q(new | old), in free coordinates.
        """
        proposal = block.write(self.position, values)
        return self.accept(block, proposal, self.target.at(block.parts, proposal), log_hastings)

    def accept(self, block: Block, proposal: Position, parts: Sequence[Node], log_hastings: Operand) -> Node:
        """The same for a whole position, at which the block's parts of the density are known."""
        old, proposed = self.recall(block.parts), block.add_up(parts)
        log_ratio = proposed - self.log_density(block) + log_hastings
        accepted = ops.log(self.stream.uniform(block.shape[:1])) < log_ratio  # false if NaN
        self.nan_count = self.nan_count + arrays.total(ops.cast(ops.isnan(proposed), float))
        kept = block.by_products
        pairs = zip([*parts, *self.target.at(kept, proposal)], [*old, *self.recall(kept)], strict=True)
        self.position = block.choose(accepted, proposal, self.position)
        taken = accepted[0] if accepted.size == 1 else accepted
        self.remember([*block.parts, *kept], [ops.where(taken, *pair) for pair in pairs])
        return accepted

    def scan[Output](
        self, step: Callable[[Node], Output], length: int, names: Sequence[str], parts: Sequence[Node]
    ) -> Output:
        """Run `step(turn)` in a loop that changes only these parameters, and keeps these densities up to date."""

        def state() -> Any:
            return (
                [self.position[name] for name in names],
                self.stream.words,
                self.nan_count,
                self.recall(parts),
            )

        def restore(saved: Any) -> None:
            moved, self.stream.words, self.nan_count, values = saved
            self.position = self.position | dict(zip(names, moved, strict=True))
            self.remember(parts, values)

        def turn(counter: Node, saved: Any) -> tuple[Any, Output]:
            restore(saved)
            output = step(counter)
            return state(), output

        final, outputs = loops.scan(turn, state(), length)
        restore(final)
        return outputs
