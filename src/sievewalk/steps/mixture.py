"""A mixture of t densities, fitted to warm-up draws by the EM algorithm of Peel and McLachlan (2000)."""

import math
from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Array
from sievewalk.steps.geometry import Ellipsoid

_LEAST_WEIGHT, _FEWEST_DRAWS = 0.01, 16
_DEGREES = 2.0 ** np.arange(0, 12.5, 0.5)
_ROUNDS_AFTER_A_SPLIT = 4
_WORTHWHILE_GAIN = 0.01  # in the mean log density of draws that the fit has not seen


def log_t_constant(degrees: float, width: int) -> float:
    gammas = math.lgamma((degrees + width) / 2) - math.lgamma(degrees / 2)
    return gammas - width / 2 * math.log(math.pi * degrees)


@dataclass(frozen=True)
class Mixture:
    """The first `modes` components came from the survey, and any others are pieces of those.

    Draws have the shape (draw, 1, width).
    """

    components: list[Ellipsoid]
    masses: Array
    degrees: float
    modes: int

    @property
    def width(self) -> int:
        return int(self.components[0].centre.shape[1])

    @property
    def weights(self) -> Array:
        """No component is starved, so that a mode whose mass was misjudged is still visited."""
        weights = self.masses / self.masses.sum() + _LEAST_WEIGHT
        return np.asarray(weights / weights.sum())

    @property
    def log_heights(self) -> Array:
        sizes = np.concatenate([each.log_size for each in self.components])
        return np.asarray(np.log(self.weights) - self.width * sizes)

    def _measure(self, draws: Array) -> tuple[Array, Array]:
        """For each component and draw, the squared distance and the log of the weighted density."""
        with np.errstate(over="ignore"):
            distances = np.array([(each.whiten(draws)[0] ** 2).sum(axis=1) for each in self.components])
        distances = distances.clip(1e-300, 1e300)
        falls = (self.degrees + self.width) / 2 * np.log1p(distances / self.degrees)
        return distances, self.log_heights[:, None] + log_t_constant(self.degrees, self.width) - falls

    def _score(self, draws: Array) -> float:
        return float(np.logaddexp.reduce(self._measure(draws)[1]).mean())

    def improved(self, draws: Array, rounds: int = 1) -> "Mixture":
        distances, logs = self._measure(draws)
        shares = np.exp(logs - np.logaddexp.reduce(logs))
        # Tails stay heavier than they seem, and more so for the pieces of a mode, which must also cover its ends.
        most = 2 + 1.5 * self.width if len(self.components) > self.modes else 30 + 8 * self.width
        nearest = np.take_along_axis(distances, shares.argmax(axis=0)[None], 0)[0]
        degrees = _fitted_degrees(nearest, self.width, most)
        weights = shares * (degrees + self.width) / (degrees + distances)
        components = [
            each.refit(draws, weight[None]) if share.sum() > _FEWEST_DRAWS else each
            for each, share, weight in zip(self.components, shares, weights, strict=True)
        ]
        new = Mixture(components, shares.sum(axis=1), degrees, self.modes)
        return new.improved(draws, rounds - 1) if rounds > 1 else new

    def grown(self, draws: Array, most: int) -> "Mixture":
        """With up to `most` components, so long as more of them predict a third of the draws better."""
        seen, unseen = np.split(draws, [2 * len(draws) // 3])
        best = latest = self
        score = self._score(unseen)
        while len(latest.components) < min(most, len(best.components) + 2):
            latest = latest._split(seen).improved(seen, _ROUNDS_AFTER_A_SPLIT)
            if (found := latest._score(unseen)) > score + _WORTHWHILE_GAIN:
                best, score = latest, found
        return best

    def _split(self, draws: Array) -> "Mixture":
        """Add a component over the draws that the heaviest one explains worst: those far out along its skew."""
        logs = self._measure(draws)[1]
        shares = np.exp(logs - np.logaddexp.reduce(logs))
        heaviest = int(shares.sum(axis=1).argmax())
        parent, own = self.components[heaviest], shares[heaviest]
        white = parent.whiten(draws)[0].clip(-8, 8)
        along = white @ (own * (white**2).sum(axis=1) @ white)
        far = own * (along > np.quantile(along, 0.7, weights=own, method="inverted_cdf"))
        components = [*self.components, parent.refit(draws, far[None] + 1e-9)]
        return Mixture(components, np.append(shares.sum(axis=1), far.sum()), self.degrees, self.modes)


def _fitted_degrees(distances: Array, width: int, most: float) -> float:
    """The most likely degrees of freedom for these squared distances, each with the scale that suits it.

    Matching the mean log distance picks that scale, and is safe however heavy the tails are.
    """
    some, degrees = distances[:: 1 + len(distances) // 1000], _DEGREES[most >= _DEGREES][:, None]
    # The digamma function, by a central difference, gives the mean log of an F variate.
    digamma = np.vectorize(lambda x: (math.lgamma(x + 1e-4) - math.lgamma(x - 1e-4)) / 2e-4)
    log_scales = np.log(some).mean() - digamma(width / 2) + digamma(degrees / 2) - np.log(degrees)
    falls = (degrees + width) / 2 * np.logaddexp(0, np.log(some / degrees) - log_scales)
    constants = [log_t_constant(each, width) for each in degrees[:, 0]]
    return float(degrees[np.argmax(constants - (falls + width / 2 * log_scales).mean(axis=1)), 0])
