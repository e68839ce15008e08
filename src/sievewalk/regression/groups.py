"""A group term's effects: normal across groups, with a full covariance.

The covariance's prior is a density for each standard deviation and a uniform one for the correlation matrix
(Barnard, McCulloch and Meng 2000). The effects are sampled as coefficients of orthogonal columns.

By default that prior is of the intercept at the columns' means. At x = 0, far from data such as years, the
intercept is tied to the slope, and a prior that did not expect so would pull the slopes' spread to zero.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sievewalk.graph import Array
from sievewalk.regression.basis import Basis
from sievewalk.regression.design import Grouping
from sievewalk.regression.priors import Laws, Prior, half_normal
from sievewalk.supports import Interval, Real, Support

_PRIOR_WIDTH = 2.5
# Above this F statistic, a group's own rows hold about 95% of what is known of its effect.
_DISTINCT = 20


def are_distinct(grouping: Grouping, table: pd.DataFrame, residuals: Array) -> bool:
    """Whether the data tell the groups well apart, by an analysis of variance along any one column.

    Such effects are best sampled with their mean included, and others as departures from it
    (Papaspiliopoulos, Roberts and Sköld 2007). The posterior is the same.
    """
    codes, matrix, count = grouping.codes(table), grouping.columns.matrix(table), len(grouping.levels)
    columns = matrix @ Basis(matrix, grouping.effect_names).coordinates(list(range(matrix.shape[1])))
    between = max(
        np.sum(np.bincount(codes, column * residuals) ** 2 / np.bincount(codes, column**2).clip(1e-12))
        for column in columns.T
    )
    within = residuals @ residuals - between
    return bool(between / count > _DISTINCT * within / max(1, len(codes) - count))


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
        names = grouping.deviation_names
        self._transform = unit * Basis(matrix, grouping.effect_names).coordinates(list(range(self._width)))
        self._design = matrix @ self._transform / unit

        self._centred = self._width > 1 and grouping.effects[0] == "1" and names[0] not in given
        self._centring = np.eye(self._width)
        if self._centred:
            self._centring[0] = matrix.mean(axis=0)
        # From the sampled effects to those that the prior speaks of, each in units of its size.
        to_prior = self._centring @ self._transform
        self._sizes = np.hypot.reduce(to_prior, axis=1)
        self._to_prior = to_prior / self._sizes[:, None]
        self._priors = [
            given.get(name) or half_normal(_PRIOR_WIDTH * spread * size / unit)
            for name, size in zip(names, self._sizes, strict=True)
        ]
        self._effects = f"{'+'.join(grouping.effects)}|{grouping.name}"
        self._sds, self._partial = names, f"cor({self._effects})"

    @property
    def priors(self) -> dict[str, str]:
        """As text, by row."""
        texts = {name: prior.text for name, prior in zip(self._sds, self._priors, strict=True)}
        texts |= dict.fromkeys(self.grouping.correlation_names.values(), "uniform correlation matrix")
        if self._centred:
            crossed = [name for (first, _), name in self.grouping.correlation_names.items() if first == 0]
            for name in [self._sds[0], *crossed]:
                texts[name] += f" at the mean of {', '.join(self.grouping.effects[1:])}"
        return texts

    @property
    def supports(self) -> dict[str, Support]:
        count, width = len(self.grouping.levels), self._width
        scales: dict[str, Support] = {
            name: Interval(prior.low / size, prior.high / size)
            for name, prior, size in zip(self._sds, self._priors, self._sizes, strict=True)
        }
        if width == 1:
            return scales | {self._effects: Real(count)}
        partial = Interval(-1, 1, width * (width - 1) // 2)
        return scales | {self._partial: partial, self._effects: Real((count, width))}

    def index(self, values: Mapping[str, Any], rows: Any) -> Any:
        effects = values[self._effects][self._codes[rows]]
        if self._width > 1:
            return np.sum(self._design[rows] * effects, axis=1)
        return effects if self.grouping.effects == ["1"] else self._design[rows, 0] * effects

    def log_prior(self, values: Mapping[str, Any], laws: Laws) -> Any:
        deviations = values[self._effects] - values["mean"] if self._pooled else values[self._effects]
        total, count = 0.0, len(self.grouping.levels)
        for name, prior, size in zip(self._sds, self._priors, self._sizes, strict=True):
            total = total + prior.log_density(size * values[name], laws)
        if self._width > 1:
            # These partial correlations make the matrix uniform (Lewandowski, Kurowicka and Joe 2009).
            powers = (self._width - 2 - np.tril_indices(self._width, -1)[1]) / 2
            total = total + np.sum(powers * np.log1p(-(values[self._partial] ** 2)))
        standard: list[Any] = []
        for weights, (*others, own) in zip(self._to_prior, self._factor(values), strict=True):
            effect = deviations if self._width == 1 else np.sum(deviations * weights, axis=1)
            standard.append((effect - sum(a * b for a, b in zip(others, standard, strict=True))) / own)
            total = total - 0.5 * np.sum(standard[-1] ** 2) - count * np.log(own)
        return total

    def _factor(self, values: Mapping[str, Any]) -> list[list[Any]]:
        """The rows of the covariance's Cholesky factor, up to the diagonal, for one draw or for many."""
        rows = []
        for number, name in enumerate(self._sds):
            row, unexplained = [], values[name]
            for column in range(number):
                partial = values[self._partial][..., number * (number - 1) // 2 + column]
                row.append(unexplained * partial)
                unexplained = unexplained * np.sqrt(1 - partial**2)
            rows.append([*row, unexplained])
        return rows

    def report(self, draws: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
        """The standard deviations and correlations, and each group's departure from the common coefficients."""
        effects = draws[self._effects][..., None] if self._width == 1 else draws[self._effects]
        factor = np.zeros((*effects.shape[:2], self._width, self._width))
        for number, row in enumerate(self._factor(draws)):
            factor[:, :, number, : number + 1] = np.stack(row, axis=-1)
        factor = (np.linalg.inv(self._centring) * self._sizes) @ factor
        covariance = factor @ factor.mT
        sds = np.sqrt(np.einsum("...ii->i...", covariance))
        scales = dict(zip(self._sds, sds, strict=True))
        for (i, j), name in self.grouping.correlation_names.items():
            scales[name] = covariance[..., i, j] / (sds[i] * sds[j])
        deviations = effects - draws["mean"][:, :, None] if self._pooled else effects
        natural = np.tensordot(self._transform, deviations, (1, 3))
        return scales, dict(zip(self.grouping.effect_names, natural, strict=True))
