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

    def __init__(self, block: Block, survey: Survey) -> None:
        super().__init__(block)
        self.components = [
            mode.ellipsoid(block.numbers, dense=block.width <= WIDEST_DENSE) for mode in survey.modes
        ]
        masses = np.array([mode.log_mass for mode in survey.modes])
        self.degrees = 10.0 + 2 * block.width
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

    def learn(self, draws: Array) -> None:
        """Two rounds of the EM algorithm of Peel and McLachlan (2000)."""
        own, width = draws.reshape(-1, draws.shape[2])[:, self.block.numbers], self.block.width
        for _ in range(2):
            with np.errstate(over="ignore"):
                distances = np.array(
                    [(each.whiten(own)[0] ** 2).sum(axis=1) for each in self.components]
                ).clip(max=1e300)
            logs = self.log_heights[:, None] - (self.degrees + width) / 2 * np.log1p(distances / self.degrees)
            shares = np.exp(logs - np.logaddexp.reduce(logs))
            self.degrees = _fitted_degrees(
                np.take_along_axis(distances, shares.argmax(axis=0)[None], 0)[0], width
            )
            weights = shares * (self.degrees + width) / (self.degrees + distances)
            self.components = [
                each.refit(own, weight[None]) if share.sum() > 16 else each
                for each, share, weight in zip(self.components, shares, weights, strict=True)
            ]
            self._publish(shares.sum(axis=1))

    def remarks(self, rates: Rates) -> list[str]:
        count = len(self.components)
        return [
            f"{'a fitted t' if count == 1 else f'a mixture of {count} ts'} with {self.degrees:.0f} degrees of freedom"
        ]

    @property
    def work(self) -> float:
        return super().work + 3 * self.settings["factors"].size + 200 * (1 + len(self.components))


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
