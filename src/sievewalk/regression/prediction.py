"""Draws of the response for new rows."""

import math
from typing import Any

import numpy as np
import pandas as pd

from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.regression import data as columns
from sievewalk.regression.design import Design, Grouping
from sievewalk.regression.families import find_family
from sievewalk.regression.formula import Formula
from sievewalk.results.fit import Fit

_MOST_PREDICTIONS = 10**8


def predict(
    fit: Fit, formula: Formula | None, data: Any, decimal: str | None, generator: np.random.Generator
) -> Fit:
    design = Design(formula or Formula.restore(fit.recipe["formula"]), fit.recipe["design"])
    _, family = find_family(*fit.recipe["family"])
    table = _new_rows(design, data, decimal, most=_MOST_PREDICTIONS // math.prod(fit.shape))
    eta = design.common.offset(table) + np.zeros((*fit.shape, 1))
    if design.common.labels:
        eta += _stacked(fit, design.common.labels) @ design.common.matrix(table).T
    for grouping in design.groupings:
        codes = grouping.codes(table)
        effects = _effects(fit, grouping, codes.max() + 1 - len(grouping.levels), generator)
        for number, column in enumerate(grouping.columns.matrix(table).T):
            eta += effects[:, :, codes, number] * column
    parameters = [fit[row][..., None] for row in design.name_parameters(family.parameters).values()]
    try:
        with np.errstate(over="ignore"):
            mean, response = family.predict(eta, generator, *parameters)
    except ValueError:
        row = table.index[eta.max(axis=(0, 1)).argmax()]
        raise ModelError(
            f"The count predicted for row {row} is too large to draw. Check its values."
        ) from None
    names = table.index.map(str).tolist()
    labels = dict.fromkeys(["mean", "response"], names) if len(set(names)) == len(names) else None
    return Fit({"mean": mean, "response": response}, labels=labels, details=fit.details, verdict=fit.verdict)


def _new_rows(design: Design, data: Any, decimal: str | None, most: int) -> pd.DataFrame:
    record = design.record
    if record["entangled"]:
        raise ModelError(
            f"{record['entangled'][0]} depends on other rows, so new rows cannot be coded as the fitted ones were. "
            "Compute it as a column of the data, and fit again."
        )
    wanted = set(record["predictors"])
    numbers = {name for name, levels in record["kinds"].items() if levels is None}
    table = columns.select(data, wanted, set(), wanted - numbers, decimal)
    if len(table) > most:
        raise ModelError(f"{len(table):,} rows of draws would fill the memory. Predict {most:,} at a time.")
    table = columns.complete(table, drop=False, remedy="Fill it in, or leave the row out.")
    return columns.typed_like(table, record["kinds"])


def _stacked(fit: Fit, names: list[str]) -> Array:
    return np.stack([fit[name] for name in names], axis=-1)


def _effects(fit: Fit, grouping: Grouping, unseen: int, generator: np.random.Generator) -> Array:
    """Those of the fitted groups and then of `unseen` others, as (chain, draw, group, effect)."""
    effects, width = _stacked(fit, grouping.effect_names), len(grouping.effects)
    if unseen <= 0:
        return effects
    correlation = np.zeros((*fit.shape, 1, 1)) + np.eye(width)
    for (i, j), name in grouping.correlation_names.items():
        correlation[..., i, j] = correlation[..., j, i] = fit[name]
    # Unlike a Cholesky factor, this root exists when rounding has left a correlation at 1.
    values, vectors = np.linalg.eigh(correlation)
    noise = generator.normal(size=(*fit.shape, unseen, width)) * np.sqrt(values.clip(0))[:, :, None]
    fresh = noise @ vectors.mT * _stacked(fit, grouping.deviation_names)[:, :, None]
    return np.concatenate([effects, fresh], axis=2)
