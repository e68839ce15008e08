"""From terms and a table to arrays: the response, the design matrices and the groups.

`code_design` decides how each term is coded, and writes that down as a record that JSON can hold. Fitted rows,
new rows and the new rows of a loaded fit are then all coded from that record.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.regression.data import kinds, level_codes, require, whole_if_possible
from sievewalk.regression.formula import Formula
from sievewalk.regression.numerals import level_name
from sievewalk.regression.syntax import Node
from sievewalk.regression.terms import Term, expand, with_contrasts
from sievewalk.regression.transforms import Categories, Proportion, Sum, Treatment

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
    name, success = formula.response.name, formula.response.value if formula.response.kind == "[" else None
    with _evaluating(formula):
        values = formula.evaluate(name, table)
        if isinstance(values, Proportion):
            counts, trials, _ = np.broadcast_arrays(values.successes, values.trials, np.zeros(len(table)))
            valid = (counts % 1 == 0) & (trials % 1 == 0) & (counts <= trials)
            require(valid, counts, table, name, "It needs whole numbers, and no more successes than trials.")
            return Response(name, counts.astype(float), trials.astype(float))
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
    with formula.reading():
        common, pipes = expand(formula.right)
        groups = [group for pipe in pipes for group in _group_terms(pipe)]
        if (formula.response.name,) in common:
            raise ValueError(f"{formula.response.name} is on both sides")
    return {
        "common": _code_terms(common, formula, table),
        "groups": [_code_group(effects, factor, formula, table) for effects, factor in groups],
        "predictors": predictors,
        "kinds": kinds(table[[name for name in predictors if name not in formula.uses.labels]]),
        "entangled": [name for name in formula.predictor_parts if _needs_other_rows(name, formula, table)],
    }


def _group_terms(pipe: Node) -> list[tuple[list[Term], Term]]:
    (effects, inner), (factors, outer) = expand(pipe.children[0]), expand(pipe.children[1], intercept=False)
    if inner or outer or not effects or not factors or () in factors:
        raise ValueError("a group term needs effects before its one | and a column after it")
    return [(effects, factor) for factor in factors]


def _code_terms(terms: list[Term], formula: Formula, table: pd.DataFrame) -> dict[str, Any]:
    nodes, coded = formula.uses.parts, []
    offsets = [name for term in terms for name in term if nodes[name].value == "offset"]
    terms = [term for term in terms if not set(term) & set(offsets)]
    with _evaluating(formula):
        parts = {name: _Part(name, formula, table) for name in dict.fromkeys(itertools.chain(*terms))}
        for term in terms:
            # Before any indicators are built, as a column of names would fill the memory with them.
            name, width = ":".join(term), math.prod(len(parts[each].levels) or 1 for each in term)
            if width > max(1, min(len(table) - 1, _MOST_LEVELS, _MOST_CELLS // len(table))):
                raise ModelError(
                    f"{name} has {width:,} levels in {len(table):,} rows: too many for a coefficient each. "
                    f"Convert it to numbers, or use a group term, (1 | {name})."
                )
        for block in with_contrasts(terms, {name: bool(part.levels) for name, part in parts.items()}):
            codings = [parts[name].code(reduced=reduced) for name, reduced in block.items()]
            labels = [":".join(each) or "Intercept" for each in itertools.product(*(a for a, _ in codings))]
            records = [record for _, record in codings]
            coded.append({"name": ":".join(block) or "Intercept", "labels": labels, "parts": records})
    return {"terms": coded, "offsets": offsets}


class _Part:
    """A column or call in a term. Numbers have no `levels`."""

    def __init__(self, name: str, formula: Formula, table: pd.DataFrame) -> None:
        values = formula.compute(formula.uses.parts[name], table)
        self.name = name
        self.levels: list[Any] = []
        if not isinstance(values, Categories):
            if np.shape(values)[:1] != (len(table),):
                raise ValueError(f"{name} does not give one value for each row")
            self._width = math.prod(np.shape(values)[1:])
            if (values if hasattr(values, "dtype") else np.asarray(values)).dtype.kind in "biuf":
                return
            values = Categories(values)
        self._contrast = values.contrast() if callable(values.contrast) else values.contrast
        if not isinstance(self._contrast, Treatment | Sum):
            raise ValueError(f"the contrast in {name} must be Treatment or Sum")
        seen = pd.Categorical(pd.Series(values.data).unique()).remove_unused_categories().categories.tolist()
        self.levels = seen if values.levels is None else list(values.levels)
        if len(seen) == 1:
            raise ModelError(f"{name} has only one level, {seen[0]}. Leave it out of the formula.")
        if set(self.levels) != set(seen) or not {*vars(self._contrast).values()} <= {None, *seen}:
            raise ModelError(
                f"The levels of {name} must be those of the data: {', '.join(map(repr, seen[:20]))}."
            )

    def code(self, *, reduced: bool) -> tuple[list[str], dict[str, Any]]:
        """The labels of its columns, and its record."""
        name, levels = self.name, self.levels
        if not levels:
            return [f"{name}[{n}]" for n in range(self._width)] if self._width > 1 else [name], {"name": name}
        matrix, labels, sums = np.eye(len(levels)), list(levels), isinstance(self._contrast, Sum)
        if reduced or sums:
            (level,) = vars(self._contrast).values()
            place = -sums if level is None else levels.index(level)
            matrix = np.delete(matrix, place, axis=1)
            matrix[place] = -sums
            del labels[place]
        if sums and not reduced:
            matrix, labels = np.insert(matrix, 0, 1, axis=1), ["mean", *labels]
        nonzero = [each.tolist() for each in (*matrix.nonzero(), matrix[matrix != 0])]
        record = {
            "name": name,
            "levels": list(map(level_name, levels)),
            "width": len(labels),
            "nonzero": nonzero,
        }
        return [f"{name}[{label}]" for label in labels], record


def _code_group(effects: list[Term], factor: Term, formula: Formula, table: pd.DataFrame) -> dict[str, Any]:
    name, parts = ":".join(factor), list(factor)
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


def _products(left: Array, right: Array) -> Array:
    return np.asarray(left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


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
                    matrix[:, start:end] = functools.reduce(_products, parts)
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
                total += np.asarray(self._formula.evaluate(name, table))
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
