"""From terms and a table to arrays: the response, the design matrices and the groups.

`code_design` decides how each term is coded, and writes that down as a record that JSON can hold. Fitted rows,
new rows and the new rows of a loaded fit are then all coded from that record.
"""

import copy
import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulae.terms import Model as Terms
from formulae.transforms import Proportion
from formulae.utils import get_interaction_matrix

from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.regression.data import kinds, level_codes, require, whole_if_possible
from sievewalk.regression.formula import Formula
from sievewalk.regression.numerals import level_name

_MOST_LEVELS, _MOST_CELLS = 2000, 2**28
_FINITE = "Correct the data, or change the term so that it is finite in every row."


@contextmanager
def _evaluating(formula: Formula) -> Iterator[None]:
    """Terms call the user's functions on the user's data, so any exception is the user's to mend."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"Cannot compute the terms of {formula.text!r}: {str(error).rstrip('.')}. "
            "Check that each suits the values in its columns."
        ) from error


class Response(NamedTuple):
    """`success` is the level that counts as 1, if the column held two categories."""

    name: str
    values: Array
    trials: Array | None = None
    success: str | None = None


def read_response(formula: Formula, table: pd.DataFrame) -> Response:
    (component,) = formula.response.components
    name, success = str(component.name), getattr(component, "reference", None)
    with _evaluating(formula):
        values = formula.evaluate(name, table)
        if isinstance(values, Proportion):
            trials = np.broadcast_to(np.asarray(values.trials, float), len(table))
            return Response(name, np.asarray(values.successes, float), trials)
        column = pd.Series(values, table.index)
    if success is None and column.dtype.kind in "biuf":
        require(np.isfinite(column.to_numpy(float)), column, table, name, _FINITE)
        return Response(name, column.to_numpy(float))
    labels = whole_if_possible(column).astype("category").cat.rename_categories(str)
    levels = list(labels.cat.categories)
    if (success is None and len(levels) != 2) or (success is not None and success not in levels):
        raise ModelError(
            f"The response {name} has the categories {', '.join(levels[:6])}{', ...' * (len(levels) > 6)}. Give "
            f"numbers, or for logit and probit name the level that counts as 1, as in {name}['{levels[-1]}']."
        )
    success = levels[1] if success is None else success
    return Response(name, (labels == success).to_numpy(float), success=success)


def code_design(formula: Formula, table: pd.DataFrame) -> dict[str, Any]:
    predictors = [name for name in table if name in formula.predictors]
    return {
        "common": _code_terms(formula.common, formula, table),
        "groups": [_code_group(effects, factor, formula, table) for effects, factor in formula.groups],
        "predictors": predictors,
        "kinds": kinds(table[[name for name in predictors if name not in formula.uses.labels]]),
        "entangled": [name for name in formula.predictor_parts if _needs_other_rows(name, formula, table)],
    }


def _code_terms(terms: list[Any], formula: Formula, table: pd.DataFrame) -> dict[str, Any]:
    model = Terms(*copy.deepcopy(terms))
    with _evaluating(formula):
        model.set_types(table, formula.environment)
        _require_room(model.common_terms, formula, table)
        model.eval(table, formula.environment)
    coded = [
        {
            "name": term.name,
            "labels": term.labels,
            "parts": list(map(_code_part, getattr(term, "components", []))),
        }
        for term in model.common_terms
        if term.kind != "offset"
    ]
    return {"terms": coded, "offsets": [term.name for term in model.common_terms if term.kind == "offset"]}


def _code_part(component: Any) -> dict[str, Any]:
    if component.kind != "categoric":
        return {"name": component.name}
    contrast = component.contrast_matrix.matrix
    return {
        "name": component.name,
        "levels": [level_name(level) for level in component.levels],
        "width": contrast.shape[1],
        "nonzero": [each.tolist() for each in (*contrast.nonzero(), contrast[contrast != 0])],
    }


def _code_group(effects: list[Any], factor: Any, formula: Formula, table: pd.DataFrame) -> dict[str, Any]:
    name, parts = str(factor.name), [str(component.name) for component in factor.components]
    columns, (_, levels) = _code_terms(effects, formula, table), _groups(parts, formula, table)
    if len(levels) < 2:
        raise ModelError(f"{name} has only one level, {levels[0]}. Leave its group term out.")
    if columns["offsets"]:
        raise ModelError(f"An offset cannot vary by {name}. Move it out of the group term.")
    return {"name": name, "parts": parts, "levels": levels, "columns": columns}


def _groups(parts: list[str], formula: Formula, table: pd.DataFrame) -> tuple[Array, list[str]]:
    with _evaluating(formula):
        keys = pd.MultiIndex.from_arrays([pd.Series(formula.evaluate(name, table)) for name in parts])
        codes, levels = keys.factorize(sort=True)
    return codes, [":".join(map(level_name, level)) for level in levels]


def _needs_other_rows(name: str, formula: Formula, table: pd.DataFrame) -> bool:
    """A lag or a running sum has other values when the same rows come alone."""
    if name in formula.uses.variables:
        return False
    some = np.linspace(len(table) - 1, 0, 3).astype(int)
    try:
        with _evaluating(formula):
            whole, alone = (np.asarray(formula.evaluate(name, rows)) for rows in (table, table.iloc[some]))
            whole = whole[some] if whole.ndim else whole
            if whole.dtype.kind != "f":
                return not np.array_equal(whole, alone)
            return not np.allclose(whole, alone, 0, 1e-9 * np.abs(whole).max())
    except ModelError:
        return True


def _require_room(terms: list[Any], formula: Formula, table: pd.DataFrame) -> None:
    """Count levels before any indicators are built, as a column of names would fill the memory with them."""
    for term in terms:
        width = 1
        for component in getattr(term, "components", []):
            if component.kind == "categoric":
                levels = pd.Series(formula.evaluate(component.name, table)).unique()
                if len(levels) == 1:
                    raise ModelError(
                        f"{component.name} has only one level, {levels[0]}. Leave it out of the formula."
                    )
                width *= len(levels)
        if width > max(1, min(len(table) - 1, _MOST_LEVELS, _MOST_CELLS // len(table))):
            raise ModelError(
                f"{term.name} has {width:,} levels in {len(table):,} rows: too many for a coefficient each. "
                f"Convert it to numbers, or use a group term, (1 | {term.name})."
            )


class Columns:
    """Coded terms. `terms` gives the labels of each term's columns."""

    def __init__(self, formula: Formula, record: Mapping[str, Any]) -> None:
        self._formula, self._record = formula, record
        self.terms: dict[str, list[str]] = {term["name"]: term["labels"] for term in record["terms"]}
        self.labels: list[str] = [label for term in record["terms"] for label in term["labels"]]
        if repeated := [label for label in set(self.labels) if self.labels.count(label) > 1]:
            raise ModelError(f"Two coefficients would be named {repeated[0]}. Rename a column.")

    def matrix(self, table: pd.DataFrame) -> Array:
        matrix, start = np.ones((len(table), len(self.labels)), order="F"), 0
        with _evaluating(self._formula):
            for term in self._record["terms"]:
                end = start + len(term["labels"])
                if parts := [self._part(part, table) for part in term["parts"]]:
                    matrix[:, start:end] = functools.reduce(get_interaction_matrix, parts)
                start = end
        for label, column in zip(self.labels, matrix.T, strict=True):
            require(np.isfinite(column), column, table, label, _FINITE)
        return matrix

    def _part(self, part: Mapping[str, Any], table: pd.DataFrame) -> Array:
        values = self._formula.evaluate(part["name"], table)
        if "levels" not in part:
            return np.asarray(values, float).reshape(len(table), -1)
        contrast = np.zeros((len(part["levels"]), part["width"]))
        rows, columns, entries = part["nonzero"]
        contrast[rows, columns] = entries
        return np.asarray(contrast[level_codes(values, part["levels"], table, part["name"])])

    def offset(self, table: pd.DataFrame) -> Array:
        total = np.zeros(len(table))
        for name in self._record["offsets"]:
            with _evaluating(self._formula):
                total += self._formula.evaluate(name, table)
            require(np.isfinite(total), total, table, name, _FINITE)
        return total


class Grouping:
    """A group term: the columns whose coefficients vary, and the names of the groups."""

    def __init__(self, formula: Formula, record: Mapping[str, Any]) -> None:
        self._formula, self._parts = formula, record["parts"]
        self.name, self.levels, self.columns = (
            record["name"],
            record["levels"],
            Columns(formula, record["columns"]),
        )
        self.effects = ["1" if label == "Intercept" else label for label in self.columns.labels]

    def codes(self, table: pd.DataFrame) -> Array:
        """The group of each row. Those that were not fitted are numbered after those that were."""
        numbers = {level: number for number, level in enumerate(self.levels)}
        codes, levels = _groups(self._parts, self._formula, table)
        return np.array([numbers.setdefault(level, len(numbers)) for level in levels]).take(codes)

    @property
    def effect_names(self) -> list[str]:
        return [f"{effect}|{self.name}" for effect in self.effects]

    @property
    def deviation_names(self) -> list[str]:
        return [f"sd({name})" for name in self.effect_names]

    @property
    def correlation_names(self) -> dict[tuple[int, int], str]:
        effects = list(enumerate(self.effects))
        return {(i, j): f"cor({a},{b}|{self.name})" for i, a in effects for j, b in effects if i < j}


class Design:
    """The right-hand side of a formula, coded on a table."""

    def __init__(self, formula: Formula, record: Mapping[str, Any]) -> None:
        self.formula, self.record, self.common = formula, record, Columns(formula, record["common"])
        self.groupings = [Grouping(formula, group) for group in record["groups"]]
        if not self.common.labels and not self.groupings:
            raise ModelError(f"The formula {formula.text!r} has no coefficient to estimate. Add a term.")
        names = [name for grouping in self.groupings for name in grouping.effect_names]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ModelError(
                f"The formula has the effect ({repeated[0]}) twice. For a slope alone, write (0 + x | group)."
            )

    def name_parameters(self, parameters: tuple[str, ...]) -> dict[str, str]:
        """The row for each of a family's parameters: `sigma`, or `sigma_` if a column has that name."""
        rows = {}
        for parameter in parameters:
            rows[parameter] = parameter
            while rows[parameter] in self.common.labels:
                rows[parameter] += "_"
        return rows
