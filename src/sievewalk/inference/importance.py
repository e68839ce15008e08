"""Tries whether a mixture of ts covers the whole target, by adaptive importance sampling.

It is fitted to its own weighted draws: Cappé, Douc, Guillin, Marin and Robert (2008). A good acceptance rate can hide
a missed tail, so it is judged by the Pareto tail of the weights. An independence chain stays at a point for about as
many sweeps as that point's weight is times the mean.
"""

import numpy as np

from sievewalk.graph import Array
from sievewalk.numerics.mixture import Mixture
from sievewalk.numerics.pareto import pareto_tail
from sievewalk.runtime.evaluator import Evaluator

# It passes if the heaviest weight to expect in a run of usual length is at most so many times the mean.
_USUAL_DRAWS, _HEAVIEST = 30_000, 25
_WORK_OF_A_ROUND = 3e9


def covering_mixture(
    evaluator: Evaluator, mixture: Mixture, rng: np.random.Generator
) -> tuple[Mixture, Array] | None:
    """The fitted mixture, and draws from it that have been resampled by their weights."""
    width, mixture = mixture.width, mixture.trusted()  # as its tails are about to be checked
    affordable = _WORK_OF_A_ROUND / evaluator.target.work * evaluator.target.kernel.compiled
    most = int(np.clip(affordable, 768 + 4 * width, 4096))
    for count in (256, most // 2, most, most):
        draws = mixture.draw(rng, count)
        heights = evaluator.values(draws[:, 0])
        logs = heights - mixture.log_density(draws)
        if not np.isfinite(logs.max()):
            return None
        weights = np.exp(logs - logs.max())
        weights /= weights.mean()
        efficiency, heaviest = 1 / np.mean(weights**2), pareto_tail(weights, _USUAL_DRAWS)[1]
        # Systematic resampling keeps the copies of a draw together, so that they are not taken for agreement.
        tempered = np.cumsum(np.minimum(weights, np.sqrt(count)))  # Ionides (2008)
        resampled = draws[
            np.searchsorted(tempered, (np.arange(count) + rng.uniform()) * (tempered[-1] / count))
        ]
        if efficiency < 0.03:
            return None
        mixture = mixture.refit(resampled, 0).widened(draws, heights, weights)
        if count > 256 and heaviest < _HEAVIEST and (count == most or efficiency > 0.9):
            return mixture, rng.permutation(resampled[:, 0])
    return None
