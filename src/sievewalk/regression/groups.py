"""A group term's effects: normal across groups, with a full covariance.

The covariance's prior is a density for each standard deviation and a uniform one for the correlation matrix
(Barnard, McCulloch and Meng 2000). The effects are sampled as coefficients of orthogonal columns.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sievewalk.graph import Array
from sievewalk.regression.basis import Basis
from sievewalk.regression.design import Grouping
from sievewalk.regression.priors import Laws, Prior, half_normal
from sievewalk.supports import Covariance, Interval, Real, Support

_PRIOR_WIDTH = 2.5


class GroupEffects:
    """If `pooled`, the sampled effects include the common coefficients of their columns, as `mean`."""

    def __init__(
        self,
        grouping: Grouping,
        table: pd.DataFrame,
        given: Mapping[str, Prior],
        *,
        spread: float,
        unit: float,
        pooled: bool,
    ) -> None:
        self.grouping, self._codes, self._pooled = grouping, grouping.codes(table), pooled
        matrix, self._width = grouping.columns.matrix(table), len(grouping.effects)
        basis = Basis(matrix, grouping.effect_names)
        self._transform = unit * basis.coordinates(list(range(self._width)))
        self._design = matrix @ self._transform / unit
        self.priors = {
            name: given.get(name) or half_normal(_PRIOR_WIDTH * spread * reach)
            for name, reach in zip(grouping.deviation_names, basis.reach, strict=True)
        }
        self._effects = f"{'+'.join(grouping.effects)}|{grouping.name}"
        self._scale = f"{'sd' if self._width == 1 else 'cov'}({self._effects})"

    @property
    def supports(self) -> dict[str, Support]:
        count = len(self.grouping.levels)
        if self._width > 1:
            return {self._scale: Covariance(self._width), self._effects: Real((count, self._width))}
        (prior,), size = self.priors.values(), self._transform.item()
        return {self._scale: Interval(prior.low / size, prior.high / size), self._effects: Real(count)}

    def index(self, values: Mapping[str, Any], rows: Any) -> Any:
        effects = values[self._effects][self._codes[rows]]
        if self._width > 1:
            return np.sum(self._design[rows] * effects, axis=1)
        return effects if self.grouping.effects == ["1"] else self._design[rows, 0] * effects

    def log_prior(self, values: Mapping[str, Any], laws: Laws) -> Any:
        deviations = values[self._effects] - values["mean"] if self._pooled else values[self._effects]
        scale, count = values[self._scale], len(self.grouping.levels)
        if self._width == 1:
            (prior,) = self.priors.values()
            normal = -0.5 * np.sum((deviations / scale) ** 2) - count * np.log(scale)
            return normal + prior.log_density(self._transform.item() * scale, laws)
        factor = np.linalg.cholesky(scale)
        total = -0.5 * np.sum((deviations @ np.linalg.inv(factor).T) ** 2) - count * np.sum(
            np.log(np.diag(factor))
        )
        sds = np.sqrt(np.sum((self._transform @ factor) ** 2, axis=1))
        for number, prior in enumerate(self.priors.values()):
            # From k standard deviations and their correlations to a covariance, the Jacobian is prod(2 sd^k).
            total = total + prior.log_density(sds[number], laws) - self._width * np.log(sds[number])
        return total

    def report(self, draws: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
        """The standard deviations and correlations, and each group's departure from the common coefficients."""
        scale, effects, grouping = draws[self._scale], draws[self._effects], self.grouping
        if self._width == 1:
            scale, effects = scale[..., None, None] ** 2, effects[..., None]
        covariance = self._transform @ scale @ self._transform.T
        sds = np.sqrt(np.einsum("...ii->i...", covariance))
        scales = dict(zip(grouping.deviation_names, sds, strict=True))
        for (i, j), name in grouping.correlation_names.items():
            scales[name] = covariance[..., i, j] / (sds[i] * sds[j])
        deviations = effects - draws["mean"][:, :, None] if self._pooled else effects
        natural = np.tensordot(self._transform, deviations, (1, 3))
        return scales, dict(zip(grouping.effect_names, natural, strict=True))
