"""Looks for an improper full conditional, with the proof that guards independent draws."""

import numpy as np

from sievewalk.exact import require_proper
from sievewalk.graph import Array, arrays, constant, variable
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.work import work
from sievewalk.steps.block import Block
from sievewalk.supports import Box, Integer, Interval

# The proof runs in Python. A dearer conditional is left to the run's check for drift.
_MOST_WORK = 1e5


def require_proper_conditionals(block: Block, point: Array, turn: int) -> None:
    """Check one entry of each of the block's parameters, another at each `turn`, given the rest of a point."""
    posterior, kernel = block.posterior, block.posterior.kernel
    if not kernel.compiled:
        return
    values = posterior.values(posterior.unpack(constant(point)))
    for name in block.names:
        support = posterior.supports[name]
        if not isinstance(support, Box):
            continue
        entries = np.flatnonzero(posterior.mask(block.numbers)[posterior.numbers[name]])
        index = np.unravel_index(entries[-(turn % 2)], support.shape)
        entry = variable((), support.dtype)
        given = values | {name: arrays.replace(values[name], index, entry)}
        (conditional,) = substitute([kernel.plain], {kernel.variables[each]: given[each] for each in given})
        if work([conditional]) <= _MOST_WORK:
            bounds = (Integer if support.dtype is int else Interval)(support.low[index], support.high[index])
            require_proper(
                conditional, entry, bounds, f"{name}[{', '.join(map(str, index))}]" if index else name
            )
