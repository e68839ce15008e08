"""Independence Metropolis from a mixture of t densities, at least one for each mode: Tierney (1994), section 2.3.3.

A small share of the proposals is Cauchy, which keeps the importance weights bounded (Hesterberg 1995). Another
is a random walk, which reaches what the fit has missed, and takes over where the fit is poor.
"""

import math
from typing import Any

import numpy as np

from sievewalk.distributions import variates
from sievewalk.graph import Array, Node, arrays, constant, loops, ops
from sievewalk.steps.base import Move, Nodes, Rates, Step
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.geometry import WIDEST_DENSE, Survey, step_correction, stretch
from sievewalk.steps.mixture import Mixture, log_t_constant
from sievewalk.steps.posterior import Posterior
from sievewalk.steps.proposal import given_independence

# Each share, against the acceptance rate of the independent proposals.
_WALK_SHARE = (0.01, 0.1, 0.5, 0.8), (0.9, 0.3, 0.06, 0.02)
_CAUCHY_SHARE = (0.5, 0.85), (0.08, 0.02)
# A poor or patchwork fit, as to a curved ridge, can leave part of it unseen while the chains seem to mix.
_CREDIT, _CREDIT_FOR_PIECES = ((0.5, 0.7), (0.02, 1.0)), ((2, 5), (1.0, 0.05))
_WALK_ACCEPTANCE, _FEWEST_WALKS = 0.3, 12
# A fit that is not good needs many draws to show its faults.
_GOOD_ACCEPTANCE, _MANY_DRAWS, _MUCH_WORK = 0.7, 3000, 1e8
_MOST_COMPONENTS, _WIDEST_MIXTURE = 8, 20
_SCALARS = ("cauchy share", "walk share", "stride", "components")
_BY_COMPONENT = ("centres", "factors", "inverses", "thresholds", "log_heights")


class Independence(Step):
    """Propose without regard to the present value.

    Args:
        names: The parameters. By default, the continuous ones that no other step names.
        proposal: A SciPy distribution on the natural scale, or a function of other parameters that returns one.
            By default, t densities are fitted in warm-up.
    """

    def __init__(self, *names: str, proposal: Any = None) -> None:
        super().__init__(*names)
        self.proposal = proposal

    def moves(self, posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
        if self.proposal is None:
            return [FittedIndependence(Block(posterior, numbers[None]), survey)]
        names = self.names or posterior.names_of(numbers)
        return given_independence(self.proposal, names, posterior, numbers, survey)


class FittedIndependence(Move):
    """For a block of one unit.

    A single t proposes only on the other side of its centre from the present value, which makes means more
    precise. That condition is symmetric, so it leaves the Hastings term as it was.
    """

    method = "independence Metropolis"
    tallies = ("accepted", "walks", "accepted walks")

    def __init__(self, block: Block, survey: Survey, *, leading: bool = False) -> None:
        super().__init__(block)
        self.leading = leading  # whether the plan relies on it to explore
        shapes = [mode.ellipsoid(block.numbers, dense=block.width <= WIDEST_DENSE) for mode in survey.modes]
        masses = np.array([mode.log_mass for mode in survey.modes])
        self.mixture = Mixture(shapes, np.exp(masses - masses.max()), 10.0 + 2 * block.width, len(shapes))
        self.room = max(len(shapes), _MOST_COMPONENTS if block.width <= _WIDEST_MIXTURE else 1)
        self.acceptance, self.stride = 0.5, 2 / math.sqrt(block.width)
        self._walks = np.zeros(2)  # tried and accepted, since the stride last changed
        # A kernel in Python is spared the wildest points, where solvers stall and its rounding cannot be watched.
        self._wildest = 1.0 if block.posterior.kernel.compiled else 4.0
        self._trials = 0.0  # in this window
        self._publish()

    def _publish(self) -> None:
        mixture, weights = self.mixture, self.mixture.weights
        cauchy, degrees = np.interp(self.acceptance, *_CAUCHY_SHARE), [mixture.degrees, self._wildest]
        constants = [log_t_constant(each, mixture.width) for each in degrees] + np.log([1 - cauchy, cauchy])
        shapes = [(each.centre, each.factor, each.inverse) for each in mixture.components]
        tables = [*map(np.concatenate, zip(*shapes, strict=True)), np.cumsum(weights) - weights]
        for name, table in zip(
            _BY_COMPONENT, [*tables, mixture.log_heights[:, None] + constants], strict=True
        ):
            self.settings[name] = np.resize(
                table, (1, self.room, *table.shape[1:])
            )  # spare rows are not read
        walk = np.interp(self.acceptance, *_WALK_SHARE)
        self.settings["degrees"] = np.array([degrees])
        for name, value in zip(_SCALARS, (cauchy, walk, self.stride, len(weights)), strict=True):
            self.settings[name] = np.full(1, value, float)

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        stream, here, width = chain.stream, block.read(chain.position)[0], block.width
        centres, factors, inverses, thresholds, log_heights = (settings[name][0] for name in _BY_COMPONENT)
        cauchy_share, walk_share, stride, count = (settings[name][0] for name in _SCALARS)
        degrees = settings["degrees"][0]

        def whiten(number: Node, point: Node) -> Node:
            return stretch(inverses[number], point - centres[number])

        def add_density(number: Node, white: Node, log_sum: Node) -> Node:
            falls = 0.5 * (degrees + width) * ops.log(1 + arrays.total(white * white) * (1 / degrees))
            return arrays.logsumexp(arrays.flatten([log_sum, log_heights[number] - falls]))

        chosen = ops.where(stream.uniform() < cauchy_share, degrees[1], degrees[0])
        variate = stream.normal((width,)) * ops.sqrt(chosen / variates.chi_square(stream, chosen))
        walking, lot = stream.uniform() < walk_share, stream.uniform()

        def propose(number: Node, so_far: tuple[Node, Node]) -> tuple[Node, Node]:
            white = whiten(number, here)
            mirrored = (count < 2) & (arrays.total(white * variate) > 0)
            length = ops.where(walking, stride, ops.where(mirrored, -1.0, 1.0))
            own = ops.where(walking, here, centres[number]) + length * stretch(factors[number], variate)
            return ops.where(lot > thresholds[number], own, so_far[0]), add_density(number, white, so_far[1])

        components, nothing = ops.cast(count, int), constant(-np.inf)
        new, back = loops.repeat(propose, (here, nothing), components)
        forth = loops.repeat(
            lambda at, log_sum: add_density(at, whiten(at, new), log_sum), nothing, components
        )
        accepted, _ = chain.metropolis(block, new[None], ops.where(walking, 0.0, back - forth))
        return {"accepted": accepted, "walks": walking, "accepted walks": accepted & walking}

    def adjust(self, rates: Rates) -> None:
        accepted, walks, walked = (float(rates[name][0]) for name in self.tallies)
        if walks < 1:
            self.acceptance += ((accepted - walked) / (1 - walks) - self.acceptance) / 2
        self._trials += float(rates["trials"])
        self._walks += rates["trials"] * np.array([walks, walked])
        if self._walks[0] >= _FEWEST_WALKS:
            factor = step_correction(self._walks[1] / self._walks[0], _WALK_ACCEPTANCE) ** 0.7
            self.stride, self._walks = float(np.clip(self.stride * factor, 1e-150, 1e150)), np.zeros(2)
        self._publish()

    def learn(self, draws: Array) -> None:
        own, width, poor = self.block.among(draws), self.block.width, self.acceptance < _GOOD_ACCEPTANCE
        needed = max(np.clip(3 * width**2, _MANY_DRAWS, 4 * _MANY_DRAWS), _MUCH_WORK / self.work)
        self.content, self._trials = bool(not poor or self._trials >= needed), 0.0
        if self.leading:
            pieces = len(self.mixture.components) - self.mixture.modes
            self.credit = min(np.interp(self.acceptance, *_CREDIT), np.interp(pieces, *_CREDIT_FOR_PIECES))
        distinct = 1 + int((own[1:, 0, 0] != own[:-1, 0, 0]).sum())
        if distinct < 10 * width:
            return
        own, old = own[:: 1 + len(own) // max(_MANY_DRAWS, 20 * width**2)], self.mixture
        self.mixture = old.improved(own, 2)
        if poor:
            self.mixture = self.mixture.grown(own, min(self.room, distinct // (20 + 6 * width + width**2)))
        growth = math.exp(self.mixture.components[0].log_size[0] - old.components[0].log_size[0])
        self.stride = min(self.stride / growth, 4.0)
        self._publish()

    def remarks(self, rates: Rates) -> list[str]:
        count, walks = len(self.mixture.components), float(rates["walks"][0])
        shape = "a fitted t" if count == 1 else f"a mixture of {count} ts"
        return [
            f"{shape} with {self.mixture.degrees:.0f} degrees of freedom",
            f"{walks:.0%} random-walk steps",
        ]

    @property
    def work(self) -> float:
        return super().work + 300 + sum(400 + 6 * each.factor.size for each in self.mixture.components)
