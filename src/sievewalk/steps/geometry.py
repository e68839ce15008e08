"""The shape of the posterior, as first surveyed and as learnt from warm-up draws."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from sievewalk.graph import Array, Node, arrays

WIDEST_DENSE = 1000  # beyond this many coordinates, a factor is diagonal
_FOLDS = 4
_FEWEST_DRAWS = 16
_RATES = np.linspace(0.002, 0.998, 250)
_QUANTILES = np.array([-NormalDist().inv_cdf(rate / 2) for rate in _RATES])


@dataclass
class Ellipsoid:
    """For each unit, a centre and a lower Cholesky factor (unit, k, k), or only its diagonal (unit, k)."""

    centre: Array
    factor: Array

    @property
    def is_dense(self) -> bool:
        return self.factor.ndim == 3

    @property
    def log_size(self) -> Array:
        """The log of the geometric mean of the axes."""
        diagonal = np.diagonal(self.factor, axis1=1, axis2=2) if self.is_dense else self.factor
        return np.asarray(np.log(diagonal).mean(axis=1))

    @property
    def inverse(self) -> Array:
        if not self.is_dense:
            return 1 / self.factor
        lengths = np.abs(self.factor).max(axis=2)  # taken out first, as they may differ by many orders
        return np.asarray(np.tril(np.linalg.inv(self.factor / lengths[..., None])) / lengths[:, None])

    def whiten(self, draws: Array) -> Array:
        """From (draw, unit, k) to (unit, draw, k), in units of the ellipsoid."""
        moved = (draws - self.centre).transpose(1, 0, 2)
        return np.asarray(
            moved @ self.inverse.transpose(0, 2, 1) if self.is_dense else moved * self.inverse[:, None]
        )

    def refit(self, draws: Array, weights: Array | None = None) -> "Ellipsoid":
        """Move towards the moments of the draws, (draw, unit, k), as far as their noise justifies.

        The noise is the disagreement among four runs of the draws, and the shrinkage is that of Schäfer
        and Strimmer (2005), towards the present ellipsoid. `weights` (unit, draw) scale each draw's
        influence.
        """
        count = len(draws) // _FOLDS * _FOLDS
        if count < _FEWEST_DRAWS:
            return self
        with np.errstate(all="ignore"):
            white = self.whiten(draws[-count:])
            weights = np.ones(white.shape[:2]) if weights is None else weights[:, -count:]
            weights = (weights / weights.mean(axis=1, keepdims=True))[..., None]
            mean = (weights * white).mean(axis=1)
            moved = (white - mean[:, None]).reshape(len(white), _FOLDS, -1, white.shape[2])
            weighted = moved * weights.reshape(*moved.shape[:3], 1)
            variances = (weighted * moved).mean(axis=2)
            scales = np.sqrt(variances.mean(axis=1))
            usable = np.isfinite(scales).all(axis=1) & (np.ptp(white, axis=1) > 0).all(axis=1)
            scales[~usable] = 1
            shift = mean * _trust(mean[usable], weighted.mean(axis=2)[usable])
            relative = variances[usable] / (2 * scales[usable, None] ** 2)
            factor = scales ** _trust(np.log(scales[usable]), relative)
            if self.is_dense:
                products = weighted.transpose(0, 1, 3, 2) @ moved / moved.shape[2]
                off_diagonal = (
                    products / (scales[:, :, None] * scales[:, None])[:, None] * (1 - np.eye(scales.shape[1]))
                )
                off_diagonal[~usable] = 0
                trust = min(_trust(off_diagonal.mean(axis=1), off_diagonal), 1 - 1e-9)
                correlation = trust * off_diagonal.mean(axis=1) + np.eye(scales.shape[1])
                factor = self.factor @ (factor[..., None] * np.linalg.cholesky(correlation))
                shift = (self.factor @ shift[..., None])[..., 0]
            else:
                factor, shift = self.factor * factor, self.factor * shift
        usable &= np.isfinite(factor).reshape(len(factor), -1).all(axis=1)
        factor[~usable] = self.factor[~usable]
        return Ellipsoid(self.centre + np.where(usable[:, None], shift, 0), factor)


def _trust(estimate: Array, by_fold: Array) -> float:
    """The share of an estimate's distance from zero that is not noise."""
    signal = float((estimate**2).sum())
    return max(0.0, 1 - float(by_fold.var(axis=1, ddof=1).sum()) / _FOLDS / signal) if signal > 0 else 0.0


def inverse_factor(precision: Array) -> Array:
    """The lower Cholesky factor of the inverse, found without it, as rounding may leave that indefinite."""
    upper = np.linalg.cholesky(precision[..., ::-1, ::-1])[..., ::-1, ::-1]
    return np.linalg.inv(upper).swapaxes(-1, -2)


def stretch(factor: Node, vectors: Node, *, transposed: bool = False) -> Node:
    """Each unit's factor times its vector."""
    if factor.ndim == vectors.ndim:
        return factor * vectors
    matrices = arrays.rearrange(factor, lambda array: array.swapaxes(-1, -2)) if transposed else factor
    return arrays.total(matrices * vectors[..., None, :], -1)


def step_correction(acceptance: Array | float, target: float) -> Array:
    """The factor on a random walk's scale that would bring its acceptance rate to the target.

    The rate is about 2 Phi(-c scale): Roberts, Gelman and Gilks (1997). When all or nothing is accepted
    the scale may be off by any amount, so the factor is large.
    """
    factor = np.interp(target, _RATES, _QUANTILES) / np.interp(acceptance, _RATES, _QUANTILES)
    return np.where(acceptance == 0, 0.1, factor.clip(max=10))


@dataclass
class Mode:
    """A peak. `scales` are each coordinate's width with the others fixed, and `precision` is in those units.

    There is no precision if the peak is not smooth, or too large to differentiate twice. If it is the peak
    of a marginal density, the precision is of the `covered` coordinates alone.
    """

    centre: Array
    scales: Array
    precision: Array | None
    log_mass: float
    covered: Array | None = None

    @property
    def is_smooth(self) -> bool:
        """Whether it has a Laplace approximation in all the coordinates."""
        return self.precision is not None and self.covered is None

    def ellipsoid(self, numbers: Array, *, dense: bool) -> Ellipsoid:
        """The Laplace approximation for each row of coordinates, given all the others."""
        scales, width = self.scales[numbers], numbers.shape[1]
        if self.precision is None or (self.covered is not None and not np.isin(numbers, self.covered).all()):
            return Ellipsoid(
                self.centre[numbers], scales[..., None] * np.eye(width) if dense and width > 1 else scales
            )
        places = numbers if self.covered is None else np.searchsorted(self.covered, numbers)
        factor = scales[..., None] * inverse_factor(self.precision[places[:, :, None], places[:, None, :]])
        return Ellipsoid(
            self.centre[numbers], factor if dense and width > 1 else np.linalg.norm(factor, axis=2)
        )


@dataclass
class Survey:
    """What is known before any chain moves: the modes, heaviest first, and each chain's start."""

    modes: list[Mode]
    starts: Array
