"""Proposals from a mixture of t densities, with at least one for each mode.

Each is reversible for the mixture, so its Hastings term is the mixture's density at the old value over that at the new.
"""

import numpy as np

from sievewalk.distributions import variates
from sievewalk.graph import Array, Node, arrays, constant, loops, ops
from sievewalk.numerics.ellipsoid import times_factor
from sievewalk.numerics.mixture import DEFENSIVE_SHARE, Mixture
from sievewalk.samplers.base import Nodes, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.metropolis import Proposal
from sievewalk.target.block import Block


def mixture_tuning(mixture: Mixture, room: int) -> dict[str, Array]:
    """For a block of one unit. The tables have `room` rows, so that components can be added without compiling."""
    shapes, weights = mixture.components, mixture.weights
    tables = {
        "centres": np.concatenate([each.centre for each in shapes]),
        "factors": np.concatenate([each.factor for each in shapes]),
        "inverses": np.concatenate([each.inverse for each in shapes]),
        "thresholds": np.cumsum(weights) - weights,
        "log heights": mixture.log_heights,
    }
    padded = {name: np.resize(table, (1, room, *table.shape[1:])) for name, table in tables.items()}
    return padded | {"degrees": mixture.both_degrees[None], "components": np.full(1, float(len(shapes)))}


class _Components:
    def __init__(self, tuning: Nodes) -> None:
        self.tuning, self.degrees = tuning, tuning["degrees"][0]
        self.count = ops.cast(tuning["components"][0], int)

    def locate(self, point: Node, lot: Node | None = None) -> tuple[Node, Node]:
        """The log density, and the point in the standard units of one component.

        Given a uniform `lot`, that is chosen in proportion to its density there. Otherwise it is the last.
        """
        tuning, degrees = self.tuning, self.degrees

        def add(number: Node, so_far: tuple[Node, Node, Node]) -> tuple[Node, Node, Node]:
            log_sum, chosen, rest = so_far
            white = times_factor(tuning["inverses"][0, number], point - tuning["centres"][0, number])
            falls = 0.5 * (degrees + point.size) * ops.log(1 + arrays.total(white * white) * (1 / degrees))
            total = arrays.logsumexp(arrays.flatten([log_sum, tuning["log heights"][0, number] - falls]))
            if lot is None:
                return total, white, rest
            kept = ops.exp(log_sum - total)  # what is left of the lot is uniform again
            return (
                total,
                ops.where(rest < kept, chosen, white),
                ops.where(rest < kept, rest / kept, (rest - kept) / (1 - kept)),
            )

        return loops.repeat(
            add, (constant(-np.inf), point, constant(0.0) if lot is None else lot), self.count
        )[:2]

    def place(self, white: Node, lot: Node) -> Node:
        """The point with these standard values in a component that is chosen by its weight."""

        def try_component(number: Node, point: Node) -> Node:
            own = self.tuning["centres"][0, number] + times_factor(self.tuning["factors"][0, number], white)
            return ops.where(lot > self.tuning["thresholds"][0, number], own, point)

        return loops.repeat(try_component, white, self.count)


class Independent(Proposal):
    """A fresh draw: Tierney (1994), section 2.3.3.

    A single t proposes only on the other side of its centre from the present value, which makes means more
    precise. That condition is symmetric, so it leaves the Hastings term as it was.
    """

    name, method = "independent", "independence Metropolis"

    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        stream, mixture = chain.stream, _Components(tuning)
        back, white = mixture.locate(block.read(chain.position)[0])
        degrees = ops.where(stream.uniform() < DEFENSIVE_SHARE, mixture.degrees[1], mixture.degrees[0])
        normal, length = stream.normal(white.shape), ops.sqrt(degrees / variates.chi_square(stream, degrees))
        mirrored = (mixture.count < 2) & (arrays.total(white * normal) > 0)
        new = mixture.place(ops.where(mirrored, -length, length) * normal, stream.uniform())
        return new[None], back - mixture.locate(new)[0]

    def work(self, tuning: Tuning) -> float:
        return 300 + float(tuning["components"][0]) * (400 + 3 * int(tuning["factors"][0, 0].size))

    def remarks(self, tuning: Tuning) -> list[str]:
        count = int(tuning["components"][0])
        shape = "a fitted t" if count == 1 else f"a mixture of {count} ts"
        return [f"{shape} with {tuning['degrees'][0, 0]:.0f} degrees of freedom"]


class Jump(Independent):
    """To the corresponding point of another mode: Pompe, Holmes and Łatuszyński (2020).

    The modes need only be alike, not normal, so it works in dimensions where a fresh draw is never accepted.
    """

    name, method = "jump", "jumps between modes"

    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        mixture = _Components(tuning)
        back, white = mixture.locate(block.read(chain.position)[0], chain.stream.uniform())
        new = mixture.place(white, chain.stream.uniform())
        return new[None], back - mixture.locate(new)[0]
