"""The tail of importance weights: Vehtari, Simpson, Gelman, Yao and Gabry (2024)."""

import numpy as np

from sievewalk.graph import Array


def pareto_tail(weights: Array, rarity: float) -> tuple[float, float]:
    """The shape k of the weights' tail, and the weight that one draw in `rarity` would exceed.

    The generalised Pareto distribution is fitted by the posterior mean of Zhang and Stephens (2009).
    """
    count = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    cut, *largest = np.sort(weights)[-count - 1 :]
    excess = np.array(largest) - cut
    if not excess[count // 4] > 0:
        return 0.0, float(largest[-1])
    points = 30 + int(np.sqrt(count))
    thetas = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * excess[count // 4])
    shapes = np.log1p(-thetas[:, None] * excess).mean(axis=1)
    log_likelihoods = count * (np.log(-thetas / shapes) - shapes - 1)
    theta = np.average(thetas, weights=np.exp(log_likelihoods - log_likelihoods.max()))
    shape = np.log1p(-theta * excess).mean()
    return float(shape), float(cut - np.expm1(shape * np.log(rarity * count / len(weights))) / theta)
