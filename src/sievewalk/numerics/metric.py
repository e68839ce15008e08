"""Metrics that are diagonal plus low rank, fitted to draws and scores: Seyboldt, Carlson and Carpenter (2026).

The Fisher divergence from a normal is least where the whitened draws and the whitened scores have the same covariance.
For a normal target that gives the covariance exactly, even from chains that have not mixed.

Draws and scores have the shape (draw, unit, width).
"""

from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Array

_WIDEST_RATIO = 1e10  # of variances, beyond which the kinetic energy would lose its digits


@dataclass(frozen=True)
class Metric:
    """For each unit, the covariance S (I + U' (variances - 1) U) S. U's orthonormal rows are the `directions`."""

    scales: Array
    directions: Array
    variances: Array

    @staticmethod
    def diagonal(scales: Array) -> Metric:
        return Metric(scales, np.zeros((len(scales), 0, scales.shape[1])), np.ones((len(scales), 0)))

    @staticmethod
    def from_factor(factor: Array, gradient_work: float) -> Metric:
        """Of a normal with this Cholesky factor, or with these standard deviations."""
        if factor.ndim == 2:
            return Metric.diagonal(factor)
        sds = np.linalg.norm(factor, axis=2)
        scales = sds / np.sqrt(np.linalg.norm(np.linalg.inv(factor / sds[..., None]), axis=1))
        vectors, lengths, _ = np.linalg.svd(factor / scales[..., None])
        return _pruned(scales, vectors.mT, lengths**2, gradient_work)

    def _power(self, vectors: Array, exponent: float) -> Array:
        """Applies a power of the low-rank part to (unit, draw, width)."""
        along = vectors @ self.directions.mT
        return np.asarray(vectors + (along * (self.variances[:, None] ** exponent - 1)) @ self.directions)

    def whiten(self, draws: Array) -> Array:
        return self._power((draws / self.scales).swapaxes(0, 1), -0.5)

    def whiten_scores(self, scores: Array) -> Array:
        return self._power((scores * self.scales).swapaxes(0, 1), 0.5)

    def stiffness(self, scores: Array) -> Array:
        """The typical frequency of a path, to which the step size is inversely proportional."""
        return np.asarray(np.sqrt(self.whiten_scores(scores).var(axis=1).mean(axis=1)))

    def divergence(self, draws: Array, scores: Array) -> float:
        """It rises with the Fisher divergence, and does not depend on the overall scale."""
        return float(np.log(self.whiten(draws).var(axis=1).mean(axis=1) * self.stiffness(scores) ** 2).sum())


def room(units: int, width: int) -> int:
    """The highest rank, which keeps the directions within a few megabytes."""
    return max(1, min(width, 2**19 // (units * width)))


@np.errstate(all="ignore")
def fisher_metric(old: Metric, draws: Array, scores: Array, gradient_work: float, budget: float) -> Metric:
    """The new metric, or the old one if that fits better. The linear algebra keeps within a budget of work.

    Directions come from half of the draws and their variances from the rest, so those that are noise get a variance
    near one (Lam 2016, "Nonparametric eigenvalue-regularized precision or covariance matrix estimator").
    """
    draws, scores, half = draws - draws.mean(axis=0), scores - scores.mean(axis=0), len(draws) // 2
    scales = np.sqrt(draws.std(axis=0) / scores.std(axis=0))
    scales = np.where(scales == np.inf, draws.std(axis=0), scales)  # on a flat or straight stretch
    if half < 8 or not np.all((scales > 0) & (scales < np.inf)):
        return old
    x, g, width = (draws / scales).swapaxes(0, 1), (scores * scales).swapaxes(0, 1), draws.shape[2]
    count = half
    while count > 16 and (span := min(width, 2 * count)) ** 2 * (120 * span + 10 * width) > budget / 4 + 3e8:
        count //= 2
    some = np.linspace(0, half - 1, count).astype(int)
    directions = _directions(x[:, some], g[:, some])
    variances = (x[:, half:] @ directions.mT).std(axis=1) / (g[:, half:] @ directions.mT).std(axis=1)
    clear = np.isfinite(variances) & (abs(np.log(variances)) > 4 / np.sqrt(half))  # beyond its own noise
    new = _pruned(scales, directions, np.where(clear, variances, 1), gradient_work)
    return (
        old
        if old.divergence(draws[half:], scores[half:]) < new.divergence(draws[half:], scores[half:])
        else new
    )


def _directions(x: Array, g: Array) -> Array:
    """The eigenvectors of the geometric mean of cov(x) and the inverse of cov(g), within their span."""
    count, width = x.shape[1:]
    basis = np.linalg.qr(np.hstack([x, g]).mT)[0] if width > 2 * count else np.eye(width)
    ridge = np.eye(basis.shape[-1]) * (1e-5 if width >= count else 1 / _WIDEST_RATIO)
    spread, curvature = (each.mT @ each / count + ridge for each in (x @ basis, g @ basis))
    values, vectors = np.linalg.eigh(curvature)
    roots = np.sqrt(values.clip(1 / _WIDEST_RATIO))[:, None]
    values, inner = np.linalg.eigh((vectors * roots).mT @ spread @ (vectors * roots))
    factor = (vectors / roots) @ (inner * values.clip(1 / _WIDEST_RATIO)[:, None] ** 0.25)
    return np.asarray((basis @ np.linalg.eigh(factor @ factor.mT)[1]).mT)


def _pruned(scales: Array, directions: Array, variances: Array, gradient_work: float) -> Metric:
    """With the directions that save more steps than they cost.

    A path takes steps in proportion to the condition number of Langmore, Dikovsky, Geraedts, Norgaard and Von Behren
    (2019), "A condition number for Hamiltonian Monte Carlo".
    """
    (units, width), variances = scales.shape, variances.clip(1 / _WIDEST_RATIO, _WIDEST_RATIO)
    order = np.argsort(-abs(np.log(variances)), axis=1)
    left = np.hstack([np.take_along_axis(variances, order, 1), np.ones((units, 1))])[:, ::-1]
    ranks = np.arange(left.shape[1])
    longest = np.maximum.accumulate(left, axis=1)[:, ::-1]
    frequencies = width + np.cumsum(left**-2 - 1, axis=1)[:, ::-1]
    costs = np.median(np.sqrt(longest) * frequencies**0.25, axis=0) * (
        gradient_work + 3 * ranks * scales.size
    )
    kept = order[:, : np.argmin(costs[: room(units, width) + 1])]
    return Metric(
        scales, np.take_along_axis(directions, kept[..., None], 1), np.take_along_axis(variances, kept, 1)
    )


@np.errstate(all="ignore")
def principal_axis(metric: Metric, draws: Array, scores: Array) -> tuple[Array, Array, Array]:
    """The longest axis of the whitened draws, as weights on the coordinates, by power iteration on half of them.

    Also the sd of the other half along it, and the width that their scores imply there.
    """
    (first, second), (_, slopes) = (
        np.array_split(each, 2, axis=1)
        for each in (metric.whiten(draws - draws.mean(axis=0)), metric.whiten_scores(scores))
    )
    axis = np.ones((len(first), first.shape[2], 1))
    for _ in range(12):
        axis = first.mT @ (first @ axis)
        axis = np.nan_to_num(axis / np.linalg.norm(axis, axis=1, keepdims=True))
    spread = np.sqrt(((second @ axis) ** 2).sum(axis=(1, 2)) / second.shape[1])
    width = 1 / np.sqrt(((slopes @ axis) ** 2).sum(axis=(1, 2)) / second.shape[1])
    return metric._power(axis.mT, -0.5)[:, 0] / metric.scales, np.nan_to_num(spread), np.fmin(width, spread)
