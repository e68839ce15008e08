"""A centre and a covariance, and their estimate from draws."""

from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Array, Node, arrays

WIDEST_DENSE = 1000  # beyond this many coordinates, a factor is diagonal
_FOLDS = 4  # runs of draws, whose disagreement measures the noise. Each needs as many draws.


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

    def refit(self, draws: Array, weights: Array | None = None) -> Ellipsoid:
        """Move towards the moments of the draws, (draw, unit, k), as far as their noise justifies.

        The noise is the disagreement among four runs of the draws, and the shrinkage is that of Schäfer
        and Strimmer (2005), towards the present ellipsoid. `weights` (unit, draw) scale each draw's
        influence.
        """
        count = len(draws) // _FOLDS * _FOLDS
        if count < _FOLDS**2:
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
            shift = mean * _signal_share(mean[usable], weighted.mean(axis=2)[usable])
            relative = variances[usable] / (2 * scales[usable, None] ** 2)
            factor = scales ** _signal_share(np.log(scales[usable]), relative)
            if self.is_dense:
                products = weighted.transpose(0, 1, 3, 2) @ moved / moved.shape[2]
                off_diagonal = (
                    products / (scales[:, :, None] * scales[:, None])[:, None] * (1 - np.eye(scales.shape[1]))
                )
                off_diagonal[~usable] = 0
                share = min(_signal_share(off_diagonal.mean(axis=1), off_diagonal), 1 - 1e-9)
                correlation = share * off_diagonal.mean(axis=1) + np.eye(scales.shape[1])
                factor = self.factor @ (factor[..., None] * np.linalg.cholesky(correlation))
                shift = (self.factor @ shift[..., None])[..., 0]
            else:
                factor, shift = self.factor * factor, self.factor * shift
        usable &= np.isfinite(factor).reshape(len(factor), -1).all(axis=1)
        factor[~usable] = self.factor[~usable]
        return Ellipsoid(self.centre + np.where(usable[:, None], shift, 0), factor)


def _signal_share(estimate: Array, by_fold: Array) -> float:
    """The share of an estimate's distance from zero that is not noise."""
    signal = float((estimate**2).sum())
    return max(0.0, 1 - float(by_fold.var(axis=1, ddof=1).sum()) / _FOLDS / signal) if signal > 0 else 0.0


def inverse_factor(precision: Array) -> Array:
    """The lower Cholesky factor of the inverse, found without it, as rounding may leave that indefinite."""
    upper = np.linalg.cholesky(precision[..., ::-1, ::-1])[..., ::-1, ::-1]
    return np.linalg.inv(upper).swapaxes(-1, -2)


def times_factor(factor: Node, vectors: Node, *, transposed: bool = False) -> Node:
    """Each unit's factor times its vector."""
    if factor.ndim == vectors.ndim:
        return factor * vectors
    matrices = arrays.rearrange(factor, lambda array: array.swapaxes(-1, -2)) if transposed else factor
    return arrays.total(matrices * vectors[..., None, :], -1)
