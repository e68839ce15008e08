"""Independence Metropolis from a mixture of t densities, at least one for each mode: Tierney (1994), section 2.3.3.

A small share of the proposals is Cauchy, which keeps the importance weights bounded (Hesterberg 1995). Another
is a random walk, which reaches what the fit has missed, and takes over where the fit is poor.
"""

import math
from typing import Any

import numpy as np

from sievewalk.distributions import variates
from sievewalk.graph import Array, Node, arrays, ops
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
_WALK_ACCEPTANCE, _FEWEST_WALKS = 0.3, 12
# A fit that is not good needs many draws to show its faults.
_GOOD_ACCEPTANCE, _MANY_DRAWS, _MUCH_WORK = 0.7, 3000, 1e8
_MOST_COMPONENTS, _WIDEST_MIXTURE, _WORK_OF_A_MIXTURE = 6, 20, 2000
_FILLS = {"centres": 0, "factors": 0, "inverses": 0, "thresholds": 2, "log_heights": -np.inf}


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

    def __init__(self, block: Block, survey: Survey, *, splitting: bool = False) -> None:
        super().__init__(block)
        shapes = [mode.ellipsoid(block.numbers, dense=block.width <= WIDEST_DENSE) for mode in survey.modes]
        masses = np.array([mode.log_mass for mode in survey.modes])
        self.mixture = Mixture(shapes, np.exp(masses - masses.max()), 10.0 + 2 * block.width, len(shapes))
        # Room for splitting one mode into several components, where evaluating them is cheap beside the kernel.
        splitting |= block.work > _WORK_OF_A_MIXTURE
        self.room = max(len(shapes), _MOST_COMPONENTS if splitting and block.width <= _WIDEST_MIXTURE else 1)
        self.acceptance, self.stride = 0.5, 2 / math.sqrt(block.width)
        self._walks = np.zeros(2)  # tried and accepted, since the stride last changed
        self._trials = 0.0  # in this window
        self._publish()

    def _publish(self) -> None:
        mixture, weights = self.mixture, self.mixture.weights
        cauchy, degrees = np.interp(self.acceptance, *_CAUCHY_SHARE), [mixture.degrees, 1.0]
        constants = [log_t_constant(each, mixture.width) for each in degrees] + np.log([1 - cauchy, cauchy])
        by_component = {
            "centres": np.concatenate([each.centre for each in mixture.components]),
            "factors": np.concatenate([each.factor for each in mixture.components]),
            "inverses": np.concatenate([each.inverse for each in mixture.components]),
            "thresholds": np.cumsum(weights) - weights,
            "log_heights": mixture.log_heights[:, None] + constants,
        }
        for name, values in by_component.items():
            spare = np.full((self.room - len(weights), *values.shape[1:]), _FILLS[name])
            self.settings[name] = np.concatenate([values, spare])[None]
        walk = np.interp(self.acceptance, *_WALK_SHARE)
        self.settings["degrees"] = np.array([degrees])
        self.settings["mix"] = np.array([[cauchy, walk, self.stride, len(weights)]])

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        stream, here, width = chain.stream, block.read(chain.position), block.width
        centres, degrees = settings["centres"][0], settings["degrees"][0]
        cauchy_share, walk_share, stride, components = settings["mix"][0]

        def whiten(point: Node) -> Node:
            return stretch(settings["inverses"][0], point - centres)

        def log_proposal(white: Node) -> Node:
            distances = arrays.total(white * white, -1)[:, None]
            falls = 0.5 * (degrees + width) * ops.log(1 + distances * (1 / degrees))
            return arrays.logsumexp(settings["log_heights"][0] - falls)

        chosen = ops.where(stream.uniform() < cauchy_share, degrees[1], degrees[0])
        variate = stream.normal(block.shape) * ops.sqrt(chosen / variates.chi_square(stream, chosen))
        walking, white = stream.uniform() < walk_share, whiten(here)
        mirrored = (components < 2) & (arrays.total(white[0] * variate[0]) > 0)
        length = ops.where(walking, stride, ops.where(mirrored, -1.0, 1.0))
        options = ops.where(walking, here, centres) + length * stretch(settings["factors"][0], variate)
        new = options[arrays.total(stream.uniform() > settings["thresholds"][0, 1:])][None]
        log_hastings = ops.where(walking, 0.0, log_proposal(white) - log_proposal(whiten(new)))
        accepted, _ = chain.metropolis(block, new, log_hastings)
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
        self.content, self._trials = not poor or self._trials >= max(_MANY_DRAWS, _MUCH_WORK / self.work), 0.0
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
        return super().work + 3 * self.settings["factors"].size + 200 * (1 + self.room)
