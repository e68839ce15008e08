"""A regression as a `Model` in well-conditioned coordinates, and the way back to the data's units."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.model import Model
from sievewalk.regression.basis import Basis
from sievewalk.regression.coefficients import Coefficients, is_bounded
from sievewalk.regression.design import Design, Response
from sievewalk.regression.families import Family
from sievewalk.regression.groups import GroupEffects, are_distinct
from sievewalk.regression.priors import Laws, Prior, chosen, family_default
from sievewalk.supports import Interval

# Residuals this small, relative to the terms that produced them, are rounding errors.
_ROUNDING = 1e-14
# The plan and a checkpoint show the sampled coordinates, which must not pass for values in the data's units.
_PREFIX = "scaled_"


class RegressionPosterior:
    """`priors` holds each row's prior as text."""

    def __init__(
        self, design: Design, family: Family, response: Response, table: pd.DataFrame, priors: Any
    ) -> None:
        common, self._names = design.common, design.name_parameters(family.parameters)
        given = _given_priors(design, list(self._names.values()), priors)
        self._laws = tuple(({} if priors is None else priors).values())
        matrix, offset = common.matrix(table), common.offset(table)
        target = family.linearised(response) - offset
        basis = Basis(matrix, common.labels, target)
        fitted = matrix @ basis.estimate
        unit = _residual_scale(target, fitted, basis, design, response) if "sigma" in self._names else 1.0
        level = float(target.mean()) if "Intercept" in common.labels else 0.0
        spread = family.spread(target - level, response)

        free = {label for label in common.labels if label not in given or not is_bounded(given[label])}
        able = [grouping for grouping in design.groupings if free.issuperset(grouping.columns.labels)]
        able = [grouping for grouping in able if are_distinct(grouping, table, (target - fitted) / unit)]
        host = max(able, key=lambda grouping: len(grouping.levels), default=None)
        pooled = host.columns.labels if host else []
        self.coefficients = Coefficients(basis, common.labels, given, pooled, unit)
        self._groups = [
            GroupEffects(grouping, table, given, spread=spread, unit=unit, pooled=grouping is host)
            for grouping in design.groupings
        ]
        self._matrix = matrix @ (self.coefficients.transform[:, len(pooled) :] / unit)
        self._likelihood = family.likelihood(response, offset + fitted, unit)
        self._units = {name: unit if name == "sigma" else 1.0 for name in self._names}
        self._family_priors = {
            name: given.get(row) or family_default(name, spread) for name, row in self._names.items()
        }

        self.priors = self.coefficients.set_defaults(level, spread)
        self.priors |= {self._names[name]: prior.text for name, prior in self._family_priors.items()}
        for group in self._groups:
            self.priors |= group.priors

    @property
    def model(self) -> Model:
        supports = dict(self.coefficients.supports)
        for name, prior in self._family_priors.items():
            supports[name] = Interval(prior.low / self._units[name], prior.high / self._units[name])
        for group in self._groups:
            supports |= group.supports
        kernel = functools.partial(self._log_density, self._laws)
        return Model(kernel, **{_PREFIX + name: support for name, support in supports.items()})

    def _log_density(self, laws: Laws, /, **scaled: Any) -> Any:
        values = _unprefixed(scaled)

        def index(rows: Any = slice(None)) -> Any:
            parts = [group.index(values, rows) for group in self._groups]
            if self._matrix.size:
                own = {name: values[name] for name in self.coefficients.supports if name != "mean"}
                parts.append(self._matrix[rows] @ np.concatenate(list(own.values())))
            return sum(parts[1:], parts[0])

        total = self._likelihood(index, *(values[name] for name in self._names))
        for name, prior in self._family_priors.items():
            total = total + prior.log_density(self._units[name] * values[name], laws)
        if self.coefficients.labels:
            total = total + self.coefficients.log_prior(values, laws)
        return total + sum(group.log_prior(values, laws) for group in self._groups)

    def report(self, draws: Mapping[str, Array]) -> dict[str, Array]:
        """The draws under the formula's names, in the data's units. The groups' many effects come last."""
        draws = _unprefixed(draws)
        reported = self.coefficients.report(draws) if self.coefficients.labels else {}
        reported |= {row: self._units[name] * draws[name] for name, row in self._names.items()}
        parts = [group.report(draws) for group in self._groups]
        for each in [scales for scales, _ in parts] + [effects for _, effects in parts]:
            reported |= each
        return reported


def _unprefixed(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(_PREFIX): value for name, value in values.items()}


def _given_priors(design: Design, parameters: list[str], priors: object) -> dict[str, Prior]:
    positive = parameters + [name for grouping in design.groupings for name in grouping.deviation_names]
    rows = design.common.terms | {name: [name] for name in design.common.labels + positive}
    return chosen({} if priors is None else priors, rows, positive)


def _residual_scale(target: Array, fitted: Array, basis: Basis, design: Design, response: Response) -> float:
    """Refuses the data that leave sigma with nothing to measure."""
    if not np.abs(target).max() < 1e100 or 0 < np.abs(target).max() < 1e-100:
        raise ModelError(f"The values of {response.name} are too extreme to square. Change its units.")
    scale = math.sqrt(np.mean((target - fitted) ** 2))
    if scale <= _ROUNDING * (np.abs(basis.estimate) @ basis.sizes):
        cause = "is the same in every row" if np.ptp(target) == 0 else "is an exact function of the terms"
        raise ModelError(f"{response.name} {cause}, so sigma would be 0. Check the formula and the data.")
    for grouping in design.groupings:
        if len(grouping.levels) == len(target):
            raise ModelError(
                f"Each level of {grouping.name} has one row, so its effects cannot be told from the errors. "
                "Leave its group term out."
            )
    return scale
