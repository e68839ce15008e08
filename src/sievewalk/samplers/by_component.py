"""Tailored proposals for units whose prior is a mixture, so that a unit can cross to another component.

The old value is ascribed to a component at random, and put in its standard units. The new one is restored from those of
a component that is drawn by weight. This is the mode jumping of Tjelmeland and Hegstad (2001).
"""

import functools
import itertools

from sievewalk.graph import Node, ops
from sievewalk.graph.trees import leaves, refill
from sievewalk.numerics.algebra import Vector
from sievewalk.samplers.base import Nodes
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.tailored import Tailored
from sievewalk.target.block import Block
from sievewalk.target.components import ComponentNormals

# No component's weight is less than this times the largest, as Laplace's method may be far out.
_LEAST_WEIGHT = 0.01


class ByComponent(Tailored):
    method = "Metropolis with t proposals tailored to each component of the prior"

    def __init__(self, components: ComponentNormals) -> None:
        super().__init__(components)  # type: ignore[arg-type]  # it has all that is used of one normal
        self.components = components

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        components, position, rows = self.components, chain.position, self.components.algebra
        log_weights, log_volumes = (
            chain.target.at(each, position) for each in (components.log_weights, components.log_volumes)
        )
        weights = _relative(
            [ops.where(ops.isfinite(each), each, -1e300) for each in log_weights], _LEAST_WEIGHT
        )

        def ascribe(standards: list[Vector]) -> tuple[list[Node], list[Node]]:
            """Each component's share, and the log of its chance over that of its being proposed, in its own units."""
            logs = [
                ops.log(weight) - volume - rows.dot(each, each) / 2
                for weight, volume, each in zip(weights, log_volumes, standards, strict=True)
            ]
            shares = _relative(logs, 0)
            whole = functools.reduce(ops.maximum, logs) + ops.log(sum(shares))
            return shares, [-rows.dot(each, each) / 2 - whole for each in standards]

        standards = [each.standardise(position) for each in components.normals]
        shares, backs = ascribe(standards)
        old, back = _pick(
            chain.stream.uniform(block.shape[:1]), shares, list(zip(standards, backs, strict=True))
        )
        new, log_hastings = self._propose(chain, old)
        choice = chain.stream.uniform(block.shape[:1])
        values = rows.join(
            _pick(choice, weights, [rows.split(each.restore(position, new)) for each in components.normals])
        )
        moved = block.write(position, values)
        forth = _pick(choice, weights, ascribe([each.standardise(moved) for each in components.normals])[1])
        return {"accepted": chain.metropolis(block, values, log_hastings + forth - back)}


def _relative(logs: list[Node], least: float) -> list[Node]:
    top = functools.reduce(ops.maximum, logs)
    return [ops.exp(each - top) + least for each in logs]


def _pick[State](uniform: Node, weights: list[Node], options: list[State]) -> State:
    """For each unit, one of the options, which are alike in form."""
    *running, total = itertools.accumulate(weights)
    chosen = options[0]
    for passed, option in zip(running, options[1:], strict=True):
        pairs = zip(leaves(option), leaves(chosen), strict=True)
        chosen = refill(chosen, [ops.where(uniform * total > passed, *pair) for pair in pairs])
    return chosen
