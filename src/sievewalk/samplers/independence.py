"""Proposals from a mixture of t densities, with at least one for each mode.

A fresh draw and a jump are reversible for the mixture, so their Hastings term is its density at the old value over
that at the new.
"""

import numpy as np

from sievewalk.distributions import variates
from sievewalk.graph import Array, Node, arrays, constant, loops, ops
from sievewalk.numerics.ellipsoid import times_factor
from sievewalk.numerics.mixture import Mixture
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
    numbers = {
        "degrees": mixture.both_degrees,
        "components": len(shapes),
        "defensive share": mixture.defensive_share,
    }
    return padded | {name: np.array([each], float) for name, each in numbers.items()}


class _Components:
    def __init__(self, tuning: Nodes) -> None:
        self.tuning, self.degrees = tuning, tuning["degrees"][0]
        self.count = ops.cast(tuning["components"][0], int)

    def falls(self, white: Node) -> Node:
        """From the peak of a component's main part, and of its defensive one, to a point in its standard units."""
        return (
            0.5 * (self.degrees + white.size) * ops.log(1 + arrays.total(white * white) * (1 / self.degrees))
        )

    def locate(self, point: Node, lot: Node | None = None) -> tuple[Node, Node, Node]:
        """The log density, and the point in the standard units of one component, with a lot that picks that one.

        Given a uniform `lot`, it is chosen in proportion to its density there. Otherwise it is the last.
        """
        tuning = self.tuning

        def add(number: Node, so_far: list[Node]) -> list[Node]:
            log_sum, chosen, ticket, rest = so_far
            white = times_factor(tuning["inverses"][0, number], point - tuning["centres"][0, number])
            total = arrays.logsumexp(
                arrays.flatten([log_sum, tuning["log heights"][0, number] - self.falls(white)])
            )
            if lot is None:
                return [total, white, ticket, rest]
            chance = ops.exp(
                log_sum - total
            )  # of keeping the earlier choice. What is left of the lot is uniform.
            kept, own = rest < chance, tuning["thresholds"][0, number]
            rest = ops.where(kept, rest / chance, (rest - chance) / (1 - chance))
            return [total, ops.where(kept, chosen, white), ops.where(kept, ticket, own), rest]

        start = [constant(-np.inf), point, constant(0.0), constant(0.0) if lot is None else lot]
        log_density, white, ticket, _ = loops.repeat(add, start, self.count)
        return log_density, white, ticket

    def place(self, white: Node, lot: Node) -> Node:
        """The point with these standard values in a component that is chosen by its weight."""

        def try_component(number: Node, point: Node) -> Node:
            own = self.tuning["centres"][0, number] + times_factor(self.tuning["factors"][0, number], white)
            return ops.where(lot >= self.tuning["thresholds"][0, number], own, point)

        return loops.repeat(try_component, white, self.count)


class Independent(Proposal):
    """A fresh draw: Tierney (1994), section 2.3.3.

    A single t proposes only on the other side of its centre from the present value, which makes means more
    precise. That condition is symmetric, so it leaves the Hastings term as it was.
    """

    name, method = "independent", "independence Metropolis"

    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        stream, mixture = chain.stream, _Components(tuning)
        back, white, _ = mixture.locate(block.read(chain.position)[0])
        degrees = ops.where(
            stream.uniform() < tuning["defensive share"][0], mixture.degrees[1], mixture.degrees[0]
        )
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
        back, white, _ = mixture.locate(block.read(chain.position)[0], chain.stream.uniform())
        new = mixture.place(white, chain.stream.uniform())
        return new[None], back - mixture.locate(new)[0]


class LocalWalk(Independent):
    """A random walk in the shape of the component that the chain is in: Bai, Craiu and Di Narzo (2011).

    The lengths of its steps vary widely, so that it can also move where no component fits.
    """

    name, method = "walk", "random walk"

    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        stream, mixture = chain.stream, _Components(tuning)
        back, white, ticket = mixture.locate(block.read(chain.position)[0], stream.uniform())
        moved = white + tuning["step size"][0] * stream.exponential() * stream.normal(white.shape)
        new = mixture.place(moved, ticket)
        # The components differ only in height, so any one's gives the change in the chosen one's density.
        before, after = (
            arrays.logsumexp(tuning["log heights"][0, 0] - mixture.falls(each)) for each in (white, moved)
        )
        return new[None], (after - mixture.locate(new)[0]) - (before - back)


class OneCoordinate(Independent):
    """Draws one coordinate afresh from a Cauchy, and keeps the others.

    Where the tails run along the axes, a joint draw that is far out in one coordinate is too far out in the rest.
    """

    name, method = "coordinate", "draws of one coordinate"

    def propose(self, chain: Chain, block: Block, tuning: Nodes) -> tuple[Node, Node]:
        stream, here, centre = chain.stream, block.read(chain.position)[0], tuning["centres"][0, 0]
        factor, chosen = tuning["factors"][0, 0], ops.floor(block.width * stream.uniform())
        scales = ops.sqrt(arrays.total(factor * factor, -1)) if factor.ndim == 2 else factor
        rise, run = stream.normal((2,))
        drawn, old = ops.equal(np.arange(block.width), chosen), (here - centre) / scales
        old_square = arrays.total(ops.where(drawn, old * old, 0.0))
        new = ops.where(drawn, centre + scales * (rise / run), here)
        return new[None], ops.log((1 + ops.square(rise / run)) / (1 + old_square))
