"""From terms and a table to arrays: the response, the design matrices and the groups."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulae.terms import Model as Terms
from formulae.transforms import Proportion

from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.regression.data import require, whole_if_possible
from sievewalk.regression.formula import Formula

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
        values = formula.evaluate(component, table)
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


class Columns:
    """Terms coded on the fitted table, and ready to code new rows in the same way."""

    def __init__(self, terms: list[Any], formula: Formula, table: pd.DataFrame) -> None:
        self._formula, model = formula, Terms(*copy.deepcopy(terms))
        with _evaluating(formula):
            model.set_types(table, formula.environment)
            _require_room(model.common_terms, formula, table)
            model.eval(table, formula.environment)
        self._terms = [term for term in model.common_terms if term.kind != "offset"]
        self._offsets = [term for term in model.common_terms if term.kind == "offset"]
        self.terms = {term.name: term.labels for term in self._terms}
        self.labels: list[str] = [label for term in self._terms for label in term.labels]
        if repeated := [label for label in set(self.labels) if self.labels.count(label) > 1]:
            raise ModelError(f"Two coefficients would be named {repeated[0]}. Rename a column.")

    def matrix(self, table: pd.DataFrame, *, new: bool = False) -> Array:
        return self._stack(self._terms, table, new)

    def offset(self, table: pd.DataFrame, *, new: bool = False) -> Array:
        return np.asarray(self._stack(self._offsets, table, new).sum(axis=1))

    def _stack(self, terms: list[Any], table: pd.DataFrame, new: bool) -> Array:
        labels = [label for term in terms for label in term.labels]
        matrix, start = np.empty((len(table), len(labels)), order="F"), 0
        with _evaluating(self._formula):
            for term in terms:
                values, width = np.asarray(term.eval_new_data(table) if new else term.data), len(term.labels)
                matrix[:, start : start + width] = values.reshape(len(table), width)
                start += width
        for label, column in zip(labels, matrix.T, strict=True):
            require(np.isfinite(column), column, table, label, _FINITE)
        return matrix


def _require_room(terms: list[Any], formula: Formula, table: pd.DataFrame) -> None:
    """Count levels before any indicators are built, as a column of names would fill the memory with them."""
    for term in terms:
        width = 1
        for component in getattr(term, "components", []):
            if component.kind == "categoric":
                levels = pd.Series(formula.evaluate(component, table)).unique()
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


class Grouping:
    """A group term: the columns whose coefficients vary, and the group of each row."""

    def __init__(self, effects: list[Any], factor: Any, formula: Formula, table: pd.DataFrame) -> None:
        self._factor, self._formula, self.name = factor, formula, str(factor.name)
        self.columns = Columns(effects, formula, table)
        self.codes, levels = self._keys(table).factorize(sort=True)
        self.levels = [":".join(map(str, level)) for level in levels]
        if len(self.levels) < 2:
            raise ModelError(f"{self.name} has only one level, {self.levels[0]}. Leave its group term out.")
        if self.columns.offset(table).any():
            raise ModelError(f"An offset cannot vary by {self.name}. Move it out of the group term.")
        self.effects = ["1" if label == "Intercept" else label for label in self.columns.labels]

    def _keys(self, table: pd.DataFrame) -> pd.MultiIndex:
        with _evaluating(self._formula):
            parts = [pd.Series(self._formula.evaluate(each, table)) for each in self._factor.components]
            return pd.MultiIndex.from_arrays([whole_if_possible(part) for part in parts])

    def new_codes(self, table: pd.DataFrame) -> Array:
        """Groups that were not fitted are numbered after those that were."""
        numbers = {level: number for number, level in enumerate(self.levels)}
        return np.array(
            [numbers.setdefault(":".join(map(str, key)), len(numbers)) for key in self._keys(table)]
        )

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

    def __init__(self, formula: Formula, table: pd.DataFrame) -> None:
        self.formula, self.common = formula, Columns(formula.common, formula, table)
        self.groupings = [Grouping(effects, factor, formula, table) for effects, factor in formula.groups]
        if not self.common.labels and not self.groupings:
            raise ModelError(f"The formula {formula.text!r} has no coefficient to estimate. Add a term.")
        names = [name for grouping in self.groupings for name in grouping.effect_names]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ModelError(
                f"The formula has the effect ({repeated[0]}) twice. For a slope alone, write (0 + x | group)."
            )
        self.dtypes = {name: table[name].dtype for name in table if name in formula.predictors}

    def name_parameters(self, parameters: tuple[str, ...]) -> dict[str, str]:
        """The row for each of a family's parameters: `sigma`, or `sigma_` if a column has that name."""
        rows = {}
        for parameter in parameters:
            rows[parameter] = parameter
            while rows[parameter] in self.common.labels:
                rows[parameter] += "_"
        return rows
