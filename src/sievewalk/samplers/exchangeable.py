"""Tests whether draws follow the full conditional that the kernel implies.

If x does, and a Metropolis step with a symmetric proposal leads from it to y, then (x, y) is as likely as
(y, x). So any score that changes sign when the two are swapped has mean zero: the exchangeable pairs of
Stein (1986), "Approximate Computation of Expectations". The step is only weighed, never taken.
"""

import math
from collections.abc import Callable

from sievewalk.graph import Node, arrays, constant, loops, ops
from sievewalk.samplers.base import Info
from sievewalk.samplers.chain import Chain
from sievewalk.target.block import Block

# Draws that are too wide flow uphill, and draws that are too low flow to the right.
_FLOWS = ("uphill", "rightward")
STATISTICS = (*_FLOWS, *(f"{flow} squared" for flow in _FLOWS))
# Sound draws pass six standard errors in under one run in 10^7. A flow of 0.01 is a shift of about 0.04 sd.
_MOST_ERRORS, _NEGLIGIBLE_FLOW = 6.0, 0.01


def probe(chain: Chain, block: Block, height: Node, spread: Callable[[], Node]) -> dict[str, Node]:
    """The statistics for the position, whose log density is `height`. `spread()` must not depend on its values."""
    here, root = block.read(chain.position), math.sqrt(block.width)
    period = 1 if block.work <= 1000 else 4  # of the sweeps that are probed, which must be a power of two

    def weigh_both_ways(*_: object) -> list[Node]:
        step = spread() / root
        direction = arrays.total(ops.cast(step > 0, float) - ops.cast(step < 0, float)) / root

        def add_one_way(counter: Node, flows: list[Node]) -> list[Node]:
            sign = 1 - 2 * counter
            rise = (block.log_density(block.write(chain.position, here + sign * step)) - height)[0]
            chance = ops.exp(ops.minimum(rise, 0.0))
            return [
                flow + ops.where(chance > 0, period / 2 * chance * ops.clip(score, -1.0, 1.0), 0.0)
                for flow, score in zip(flows, (rise, sign * direction), strict=True)
            ]

        return loops.repeat(add_one_way, zeros, 2)

    zeros = [constant(0.0) for _ in _FLOWS]
    flows = chain.repeat(weigh_both_ways, zeros, ops.cast(ops.equal(chain.sweep & (period - 1), 0), int))
    return dict(zip(STATISTICS, [*flows, *map(ops.square, flows)], strict=True))


def rejects(info: Info) -> bool:
    for name in _FLOWS:
        flow, error = abs(info[name].item()), math.sqrt(info[f"{name} squared"].item() / info["trials"])
        if flow > max(_MOST_ERRORS * error, _NEGLIGIBLE_FLOW):
            return True
    return False
