"""A regression's fit, which can predict for new rows."""

import math
from typing import Any

import numpy as np
import pandas as pd

from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.regression import data as columns
from sievewalk.regression.design import Design, Grouping
from sievewalk.regression.families import Family
from sievewalk.results.fit import Fit, Seed, generator_from

_MOST_PREDICTIONS = 10**8


class RegressionFit(Fit):
    """A `Fit` whose names are the formula's terms."""

    def __init__(self, draws: dict[str, Array], design: Design, family: Family, **options: Any) -> None:
        super().__init__(draws, **options)
        self._design, self._family = design, family

    def predict(self, data: Any, *, rng: Seed = None, decimal: str | None = None) -> Fit:
        """A Fit with two entries for each row of `data`: its expected response `mean`, and a new `response`.

        A group that was not fitted gets new effects, drawn from the population of groups.
        """
        design, generator = self._design, generator_from(rng)
        table = self._rows(data, decimal)
        eta = design.common.offset(table, new=True) + np.zeros((*self.shape, 1))
        if design.common.labels:
            eta += self._stacked(design.common.labels) @ design.common.matrix(table, new=True).T
        for grouping in design.groupings:
            effects = self._effects(grouping, grouping.new_codes(table), generator)
            eta += np.sum(effects * grouping.columns.matrix(table, new=True), axis=-1)
        parameters = [
            self[row][..., None] for row in design.name_parameters(self._family.parameters).values()
        ]
        try:
            with np.errstate(over="ignore"):
                mean, response = self._family.predict(eta, generator, *parameters)
        except ValueError:
            row = table.index[eta.max(axis=(0, 1)).argmax()]
            raise ModelError(
                f"The count predicted for row {row} is too large to draw. Check its values."
            ) from None
        names = table.index.map(str).tolist()
        labels = dict.fromkeys(["mean", "response"], names) if len(set(names)) == len(names) else None
        return Fit(
            {"mean": mean, "response": response}, labels=labels, details=self.details, verdict=self.verdict
        )

    def _rows(self, data: Any, decimal: str | None) -> pd.DataFrame:
        formula, dtypes = self._design.formula, self._design.dtypes
        table = columns.select(data, set(dtypes), formula, decimal)
        if len(table) > (most := _MOST_PREDICTIONS // math.prod(self.shape)):
            raise ModelError(
                f"{len(table):,} rows of draws would fill the memory. Predict {most:,} at a time."
            )
        table = columns.complete(table, drop=False, remedy="Fill it in, or leave the row out.")
        return columns.typed_like(table, dtypes, formula)

    def _stacked(self, names: list[str]) -> Array:
        return np.stack([self[name] for name in names], axis=-1)

    def _effects(self, grouping: Grouping, codes: Array, generator: np.random.Generator) -> Array:
        """Shape (chain, draw, row, effect)."""
        effects, unseen = self._stacked(grouping.effect_names), codes.max() + 1 - len(grouping.levels)
        if unseen > 0:
            width = len(grouping.effects)
            correlation = np.zeros((*self.shape, 1, 1)) + np.eye(width)
            for (i, j), name in grouping.correlation_names.items():
                correlation[..., i, j] = correlation[..., j, i] = self[name]
            # Unlike a Cholesky factor, this root exists when rounding has left a correlation at 1.
            values, vectors = np.linalg.eigh(correlation)
            noise = generator.normal(size=(*self.shape, unseen, width)) * np.sqrt(values.clip(0))[:, :, None]
            fresh = noise @ vectors.mT * self._stacked(grouping.deviation_names)[:, :, None]
            effects = np.concatenate([effects, fresh], axis=2)
        return np.asarray(effects[:, :, codes])
