"""Looks for an improper full conditional, with the proof that guards independent draws."""

import numpy as np

from sievewalk.exact import require_proper
from sievewalk.graph import Array, Node, arrays, constant, variable
from sievewalk.graph.passes.work import work
from sievewalk.graph.rewrite import substitute
from sievewalk.kernel import Kernel
from sievewalk.steps.block import Block
from sievewalk.supports import Box, Integer, Interval

# The proof runs in Python. A dearer conditional is left to the run's check for drift.
_MOST_WORK = 1e5


def require_proper_conditionals(block: Block, draws: Array, turn: int) -> None:
    """Check some entries of the block's parameters, given the rest of one of the `draws` (chain, draw, free).

    The entry that has spread farthest is the likeliest to be improper. The first and the last take turns too.
    """
    posterior, kernel = block.posterior, block.posterior.kernel
    if not kernel.compiled:
        return
    values = posterior.values(posterior.unpack(constant(draws[turn % len(draws), -1])))
    spreads = np.ptp(draws, axis=(0, 1))
    for name in block.names:
        support, own = posterior.supports[name], posterior.numbers[name].ravel()
        if not isinstance(support, Box):
            continue
        entries = np.flatnonzero(posterior.mask(block.numbers)[own])
        for chosen in {entries[spreads[own[entries]].argmax()], entries[-(turn % 2)]}:
            _require_proper_entry(kernel, values, name, support, np.unravel_index(chosen, support.shape))


def _require_proper_entry(
    kernel: Kernel, values: dict[str, Node], name: str, support: Box, index: tuple[np.intp, ...]
) -> None:
    entry = variable((), support.dtype)
    given = values | {name: arrays.replace(values[name], index, entry)}
    (conditional,) = substitute([kernel.plain], {kernel.variables[each]: given[each] for each in given})
    if work([conditional]) <= _MOST_WORK:
        bounds = (Integer if support.dtype is int else Interval)(support.low[index], support.high[index])
        require_proper(conditional, entry, bounds, f"{name}[{', '.join(map(str, index))}]" if index else name)
