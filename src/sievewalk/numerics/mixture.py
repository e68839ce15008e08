"""A mixture of t densities, fitted to draws by the EM algorithm of Peel and McLachlan (2000).

A small share of each component is Cauchy, which keeps importance weights bounded (Hesterberg 1995).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from sievewalk.graph import Array
from sievewalk.numerics.ellipsoid import Ellipsoid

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
    defensive_degrees: float
    defensive_share: float

    @staticmethod
    def at_modes(shapes: list[Ellipsoid], masses: Array, *, tamed: bool) -> Mixture:
        """A `tamed` one spares a kernel in Python the wildest points, where solvers stall.

        Its defensive part is a t that is nearer the bulk, and so can have a far larger share at little cost.
        """
        defence = (4.0, 0.25) if tamed else (1.0, 0.08)
        return Mixture(shapes, masses, 10.0 + 2 * shapes[0].centre.size, len(shapes), *defence)

    def trusted(self) -> Mixture:
        """With fewer Cauchy draws, for a fit whose tails importance sampling checks."""
        return replace(self, defensive_share=0.03) if self.defensive_degrees == 1 else self

    @property
    def width(self) -> int:
        return int(self.components[0].centre.shape[1])

    @property
    def weights(self) -> Array:
        """No component is starved, so that a mode whose mass was misjudged is still visited."""
        return np.asarray(
            (1 - self.defensive_share) * self.masses / self.masses.sum()
            + self.defensive_share / len(self.masses)
        )

    @property
    def both_degrees(self) -> Array:
        return np.array([self.degrees, self.defensive_degrees])

    @property
    def log_heights(self) -> Array:
        """For each component, the weighted density at its centre: of its main part, and of its defensive one."""
        sizes = np.concatenate([each.log_size for each in self.components])
        constants = [log_t_constant(each, self.width) for each in self.both_degrees]
        shares = np.outer(self.weights, [1 - self.defensive_share, self.defensive_share])
        return np.asarray(np.log(shares) + constants - self.width * sizes[:, None])

    def _measure(self, draws: Array) -> tuple[Array, Array]:
        """For each component and draw, the squared distance and the log of the weighted density."""
        with np.errstate(over="ignore"):
            whites = (each.whiten(draws)[0] for each in self.components)
            distances = np.array([np.einsum("ij,ij->i", each, each) for each in whites]).clip(1e-300, 1e300)
        main, defensive = (
            heights[:, None] - (degrees + self.width) / 2 * np.log1p(distances / degrees)
            for heights, degrees in zip(self.log_heights.T, self.both_degrees, strict=True)
        )
        return distances, np.logaddexp(main, defensive)

    def log_density(self, draws: Array) -> Array:
        return np.asarray(np.logaddexp.reduce(self._measure(draws)[1]))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        degrees = self.both_degrees[(rng.uniform(size=(count, 1)) < self.defensive_share).astype(int)]
        draws = rng.normal(size=(count, self.width)) * np.sqrt(degrees / rng.chisquare(degrees))
        chosen = rng.choice(len(self.components), count, p=self.weights)
        for number, each in enumerate(self.components):
            own, factor = draws[chosen == number], each.factor[0]
            draws[chosen == number] = each.centre + (own @ factor.T if each.is_dense else own * factor)
        return np.asarray(draws[:, None])

    def refit(self, draws: Array, most: int) -> Mixture:
        """With up to `most` components, as far as the distinct draws can support them."""
        distinct, width = 1 + int((draws[1:, 0, 0] != draws[:-1, 0, 0]).sum()), self.width
        if distinct < 4 * width:
            return self
        draws = draws[:: 1 + len(draws) // max(4096, 20 * width**2)]
        return self._improved(draws, 2)._grown(draws, min(most, distinct // (20 + 6 * width + width**2)))

    def widened(self, draws: Array, log_target: Array, weights: Array) -> Mixture:
        """With the tails and size that give the target's own draws the least mean square weight.

        The likeliest fit serves the bulk, but a chain sticks wherever the tails are too light.
        """
        heavy = np.argsort(weights)[::-1]
        some = np.concatenate([heavy[:128], heavy[128::8]])
        logs = np.log(weights[some] * np.where(np.arange(len(some)) < 128, 1, 8)) + 2 * log_target[some]
        trials = [
            replace(
                self,
                degrees=degrees,
                components=[replace(each, factor=size * each.factor) for each in self.components],
            )
            for degrees in {max(self.degrees / 3**power, min(self.degrees, 3)) for power in range(3)}
            for size in (1, 1 + 0.2 / math.sqrt(self.width))
        ]
        return min(trials, key=lambda each: np.logaddexp.reduce(logs - 2 * each.log_density(draws[some])))

    def _score(self, draws: Array) -> float:
        return float(self.log_density(draws).mean())

    def _improved(self, draws: Array, rounds: int = 1) -> Mixture:
        distances, logs = self._measure(draws)
        shares = np.exp(logs - np.logaddexp.reduce(logs))
        # Tails stay heavier than they seem: the more so with few draws, and for components that overlap. Those are
        # pieces of one curved mode, and must also cover its ends.
        separate = shares.max(axis=0).mean() > 0.98
        most = 2 + 1.5 * self.width + separate * (4 + self.width) * len(draws) / 500
        nearest = np.take_along_axis(distances, shares.argmax(axis=0)[None], 0)[0]
        degrees = _fitted_degrees(nearest, self.width, most)
        weights = shares * (degrees + self.width) / (degrees + distances)
        components = [
            each.refit(draws, weight[None]) if share.sum() > 16 + self.width else each
            for each, share, weight in zip(self.components, shares, weights, strict=True)
        ]
        new = replace(self, components=components, masses=shares.sum(axis=1), degrees=degrees)
        return new._improved(draws, rounds - 1) if rounds > 1 else new

    def _grown(self, draws: Array, most: int) -> Mixture:
        """With up to `most` components, so long as more of them predict a third of the draws better."""
        if most <= len(self.components):
            return self
        seen, unseen = np.split(draws, [2 * len(draws) // 3])
        best = latest = self
        score = self._score(unseen)
        while len(latest.components) < min(most, len(best.components) + 2):
            latest = latest._split(seen)._improved(seen, 4)
            if (found := latest._score(unseen)) > score + _WORTHWHILE_GAIN:
                best, score = latest, found
        return best

    def _split(self, draws: Array) -> Mixture:
        """Add a component over the draws that the heaviest one explains worst: those far out along its skew."""
        logs = self._measure(draws)[1]
        shares = np.exp(logs - np.logaddexp.reduce(logs))
        heaviest = int(shares.sum(axis=1).argmax())
        parent, own = self.components[heaviest], shares[heaviest]
        white = parent.whiten(draws)[0].clip(-8, 8)
        along = white @ (own * (white**2).sum(axis=1) @ white)
        far = own * (along > np.quantile(along, 0.7, weights=own, method="inverted_cdf"))
        components = [*self.components, parent.refit(draws, far[None] + 1e-9)]
        return replace(self, components=components, masses=np.append(shares.sum(axis=1), far.sum()))


def _fitted_degrees(distances: Array, width: int, most: float) -> float:
    """The most likely degrees of freedom for these squared distances, each with the scale that suits it.

    Matching the mean log distance picks that scale, and is safe however heavy the tails are.
    """
    some, degrees = distances[:: 1 + len(distances) // 1000], 2 ** np.arange(0, np.log2(most), 0.5)[:, None]
    # The digamma function, by a central difference, gives the mean log of an F variate.
    digamma = np.vectorize(lambda x: (math.lgamma(x + 1e-4) - math.lgamma(x - 1e-4)) / 2e-4)
    log_scales = np.log(some).mean() - digamma(width / 2) + digamma(degrees / 2) - np.log(degrees)
    falls = (degrees + width) / 2 * np.logaddexp(0, np.log(some / degrees) - log_scales)
    constants = [log_t_constant(each, width) for each in degrees[:, 0]]
    return float(degrees[np.argmax(constants - (falls + width / 2 * log_scales).mean(axis=1)), 0])
