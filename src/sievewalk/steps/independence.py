"""Independence Metropolis from a mixture of t densities, one for each mode: Tierney (1994), section 2.3.3.

A small share of the proposals is Cauchy, which keeps the importance weights bounded (Hesterberg 1995), and
another is a random walk, which reaches what the fit has missed.
"""

import math

import numpy as np

from sievewalk.distributions import variates
from sievewalk.graph import Array, Node, arrays, ops
from sievewalk.steps.base import Move, Nodes, Rates, Step
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.geometry import WIDEST_DENSE, Survey, stretch
from sievewalk.steps.posterior import Posterior

_CAUCHY_SHARE, _WALK_SHARE, _LEAST_WEIGHT = 0.04, 0.06, 0.01
_WALK_SCALE = 1.7  # over sqrt(d); less than the usual 2.38, as it is not tuned
_GOOD_ACCEPTANCE, _MANY_DRAWS = 0.72, 3000
_MOST_COMPONENTS, _WORK_OF_A_MIXTURE, _DEGREES_OF_A_PIECE = 6, 2000, 6.0
_DEGREES = 2.0 ** np.arange(0, 12.5, 0.5)


class Independence(Step):
    """Propose without regard to the present value, from t densities that are fitted in warm-up."""

    def moves(self, posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
        return [FittedIndependence(Block(posterior, numbers[None]), survey)]


def _log_t_constant(degrees: float, width: int) -> float:
    return (
        math.lgamma((degrees + width) / 2)
        - math.lgamma(degrees / 2)
        - width / 2 * math.log(math.pi * degrees)
    )


class FittedIndependence(Move):
    """For a block of one unit."""

    method = "independence Metropolis"

    def __init__(self, block: Block, survey: Survey, *, splitting: bool = False) -> None:
        super().__init__(block)
        self.components = [
            mode.ellipsoid(block.numbers, dense=block.width <= WIDEST_DENSE) for mode in survey.modes
        ]
        masses = np.array([mode.log_mass for mode in survey.modes])
        self.degrees = 10.0 + 2 * block.width
        self.modes = len(self.components)
        # Room for splitting one mode into several components, where evaluating them is cheap beside the kernel.
        splitting |= block.work > _WORK_OF_A_MIXTURE
        self.room = max(self.modes, _MOST_COMPONENTS if splitting and block.width <= 20 else 1)
        self._acceptance: list[float] = []
        self._publish(np.exp(masses - masses.max()))

    def _publish(self, masses: Array) -> None:
        weights, width = masses / masses.sum() + _LEAST_WEIGHT, self.block.width
        weights /= weights.sum()
        self.log_heights = np.log(weights) - width * np.concatenate(
            [each.log_size for each in self.components]
        )
        constants = [_log_t_constant(self.degrees, width), _log_t_constant(1, width)]
        settings = {
            "centres": np.concatenate([each.centre for each in self.components]),
            "factors": np.concatenate([each.factor for each in self.components]),
            "inverses": np.concatenate([each.inverse for each in self.components]),
            "thresholds": np.cumsum(weights) - weights,
            "log_heights": self.log_heights[:, None] + constants + np.log([1 - _CAUCHY_SHARE, _CAUCHY_SHARE]),
            "degrees": np.array([self.degrees, 1.0]),
        }
        spare = self.room - len(weights)
        for name, fill in {
            "centres": 0,
            "factors": 0,
            "inverses": 0,
            "thresholds": 2,
            "log_heights": -np.inf,
        }.items():
            settings[name] = np.concatenate(
                [settings[name], np.full((spare, *settings[name].shape[1:]), fill)]
            )
        self.settings = {name: values[None] for name, values in settings.items()}

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        stream, here, width = chain.stream, block.read(chain.position), block.width
        centres, degrees = settings["centres"][0], settings["degrees"][0]

        def log_proposal(point: Node) -> Node:
            distances = arrays.total(ops.square(stretch(settings["inverses"][0], point - centres)), -1)
            falls = 0.5 * (degrees + width) * ops.log(1 + distances[:, None] * (1 / degrees))
            return arrays.logsumexp(settings["log_heights"][0] - falls)

        chosen = ops.where(stream.uniform() < _CAUCHY_SHARE, degrees[1], degrees[0])
        variate = stream.normal(block.shape) * ops.sqrt(chosen / variates.chi_square(stream, chosen))
        walking = stream.uniform() < _WALK_SHARE
        offsets = stretch(settings["factors"][0], variate)
        options = ops.where(walking, here + _WALK_SCALE / math.sqrt(width) * offsets, centres + offsets)
        new = options[arrays.total(stream.uniform() > settings["thresholds"][0, 1:])][None]
        accepted, _ = chain.metropolis(
            block, new, ops.where(walking, 0.0, log_proposal(here) - log_proposal(new))
        )
        return {"accepted": accepted}

    def adjust(self, rates: Rates) -> None:
        self._acceptance.append(rates["accepted"].mean())

    def learn(self, draws: Array) -> None:
        """A poor fit needs many draws to show its faults, and gets more components as they allow."""
        own, width = draws.reshape(-1, draws.shape[2])[:, self.block.numbers], self.block.width
        poor = bool(self._acceptance) and np.mean(self._acceptance) < _GOOD_ACCEPTANCE
        distinct = 1 + int((own[1:, 0, 0] != own[:-1, 0, 0]).sum())
        wanted = min(self.room, distinct // (20 + 6 * width + width**2)) if poor else 0
        self.content, self._acceptance = not poor or len(own) >= _MANY_DRAWS, []
        own = own[:: 1 + len(own) // max(_MANY_DRAWS, 20 * width**2)]
        shares = self._improve(own)
        while len(self.components) < wanted:
            self._split(own, shares)
            for _ in range(3):
                shares = self._improve(own)
        self._improve(own)

    def _improve(self, draws: Array) -> Array:
        """One round of the EM algorithm of Peel and McLachlan (2000). Returns each component's share of each draw."""
        width = self.block.width
        with np.errstate(over="ignore"):
            distances = np.array([(each.whiten(draws)[0] ** 2).sum(axis=1) for each in self.components]).clip(
                max=1e300
            )
        logs = self.log_heights[:, None] - (self.degrees + width) / 2 * np.log1p(distances / self.degrees)
        shares: Array = np.exp(logs - np.logaddexp.reduce(logs))
        if len(self.components) > self.modes:  # the pieces of a skewed mode must also cover its tails
            self.degrees = min(self.degrees, _DEGREES_OF_A_PIECE)
        else:
            self.degrees = _fitted_degrees(
                np.take_along_axis(distances, shares.argmax(axis=0)[None], 0)[0], width
            )
        weights = shares * (self.degrees + width) / (self.degrees + distances)
        self.components = [
            each.refit(draws, weight[None]) if share.sum() > 16 else each
            for each, share, weight in zip(self.components, shares, weights, strict=True)
        ]
        self._publish(shares.sum(axis=1))
        return shares

    def _split(self, draws: Array, shares: Array) -> None:
        """Add a component over the draws that the heaviest one explains worst: those far out along its skew."""
        parent = int(shares.sum(axis=1).argmax())
        white = self.components[parent].whiten(draws)[0].clip(-8, 8)
        skew = shares[parent] * (white**2).sum(axis=1) @ white
        along = white @ skew
        far = shares[parent] * (
            along > np.quantile(along, 0.7, weights=shares[parent], method="inverted_cdf")
        )
        self.components.append(self.components[parent].refit(draws, far[None] + 1e-9))
        self._publish(np.append(shares.sum(axis=1), far.sum()))

    def remarks(self, rates: Rates) -> list[str]:
        count = len(self.components)
        return [
            f"{'a fitted t' if count == 1 else f'a mixture of {count} ts'} with {self.degrees:.0f} degrees of freedom"
        ]

    @property
    def work(self) -> float:
        return super().work + 3 * self.settings["factors"].size + 200 * (1 + self.room)


def _fitted_degrees(distances: Array, width: int) -> float:
    """The most likely degrees of freedom for these squared distances, each with the scale that suits it.

    Matching the mean log distance picks that scale, and is safe however heavy the tails are.
    """
    some = distances[:: 1 + len(distances) // 2000].clip(min=1e-300)
    degrees = _DEGREES[30 + 8 * width >= _DEGREES][:, None]
    # The digamma function, by a central difference, gives the mean log of an F variate.
    digamma = np.vectorize(lambda x: (math.lgamma(x + 1e-4) - math.lgamma(x - 1e-4)) / 2e-4)
    log_scales = np.log(some).mean() - digamma(width / 2) + digamma(degrees / 2) - np.log(degrees)
    falls = (degrees + width) / 2 * np.logaddexp(
        0, np.log(some / degrees) - log_scales
    ) + width / 2 * log_scales
    likelihoods = [_log_t_constant(each, width) for each in degrees[:, 0]] - falls.mean(axis=1)
    return float(degrees[np.argmax(likelihoods), 0])
