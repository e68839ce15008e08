"""The columns that a formula reads: present, complete, and of the type that the user meant."""

import difflib
import os
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.regression.numerals import level_name
from sievewalk.regression.tables import read_table

# A number as people write it, with a sign, currency, unit or separators.
_NUMBER_LIKE = (
    r"(?:(?:USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|Rs\.?) ?|US\$|R\$)?"
    r"[^\w]{0,3}\d[\d\s.,'\u2019]*(?:[eE][-+]?\d+)?(?: [A-Za-z]{1,3}|[kKM]|bn|[kmc][gml]|[^\w]{0,3})"
)


def select(
    data: Any, wanted: set[str], optional: set[str], labels: set[str], decimal: str | None
) -> pd.DataFrame:
    """The `wanted` columns of a table or file, of which the `optional` may be absent."""
    is_file = isinstance(data, str | os.PathLike)
    table = read_table(data, wanted, labels, decimal) if is_file else _as_frame(data)
    if keys := [name for name in table.index.names if name in wanted and name not in table]:
        table = table.assign(**{name: table.index.get_level_values(name) for name in keys})  # as in a panel
    names = [str(name) for name in table.columns]
    for name in sorted(wanted - optional - set(names)):
        alike = [each for each in names if each.casefold() == name.casefold() and each not in wanted]
        if len(alike) != 1:
            nearest = names if len(names) <= 20 else difflib.get_close_matches(name, names, 8, 0)
            quoted = [
                each if each.replace(".", "_").isidentifier() else f"`{each}`" for each in nearest if each
            ]
            raise ModelError(f"The data have no column {name}. Use one of theirs: {', '.join(quoted)}.")
        names[names.index(alike[0])] = name
    for name in sorted(wanted):
        if names.count(name) > 1:
            raise ModelError(f"The data have {names.count(name)} columns named {name}. Rename all but one.")
    if not len(table):
        raise ModelError("The data have no rows. Give a table with a row for each observation.")
    return table.set_axis(names, axis=1)[[name for name in names if name in wanted]]


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series | Mapping) and all(np.isscalar(value) for _, value in data.items()):
        return pd.DataFrame([dict(data)])  # one row
    try:
        return pd.DataFrame({name: data[name] for name in data.columns} if hasattr(data, "columns") else data)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"data must be a DataFrame, a dict of equally long columns or the path of a table ({error})."
        ) from None


def complete(table: pd.DataFrame, *, drop: bool, remedy: str) -> pd.DataFrame:
    missing = table.isna()
    incomplete = missing.any(axis=1).to_numpy()
    if not incomplete.any():
        return table
    if drop and not incomplete.all():
        return table[~incomplete]
    first, others = int(incomplete.argmax()), int(incomplete.sum()) - 1
    more = f", and {others:,} more row{'s have' if others > 1 else ' has'} a missing value" if others else ""
    advice = "No row is complete, so leave a column out of the formula." if drop else remedy
    raise ModelError(f"{missing.iloc[first].idxmax()} is missing in row {table.index[first]}{more}. {advice}")


def require(valid: Array, values: Any, table: pd.DataFrame, name: str, rule: str) -> None:
    """Refuse the first row that is not `valid`."""
    if not valid.all():
        first = int(np.argmin(valid))
        value = np.asarray(values)[first]
        shown = repr(str(value)) if isinstance(value, str) else f"{value:.15g}"
        raise ModelError(f"{name} is {shown} in row {table.index[first]}. {rule}")


def typed(table: pd.DataFrame, labels: set[str]) -> pd.DataFrame:
    """Numbers as doubles, since powers and products of integers overflow, and the rest as categories."""
    columns = {}
    for name, column in table.infer_objects().items():
        as_labels = name in labels
        if column.dtype.kind in "mMc" and not as_labels:
            raise ModelError(
                f"{name} holds {column.dtype} values. Convert them to real numbers, or write C({name})."
            )
        if column.dtype.kind in "biuf":
            columns[name] = whole_if_possible(column) if as_labels else column.astype(float)
            continue
        if not isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(str) if column.dtype == object else column
            if not as_labels:
                _refuse_spoilt_numbers(name, column, table)
                _refuse_respelt(name, column)
        columns[name] = column.astype("category").cat.remove_unused_categories().cat.as_ordered()
    return pd.DataFrame(columns, table.index, copy=False)


def kinds(table: pd.DataFrame) -> dict[str, list[Any] | None]:
    """The levels of each typed column, as JSON can hold them. Numbers have none."""
    return {
        name: [
            each if isinstance(each, int | float) else str(each) for each in column.cat.categories.tolist()
        ]
        if isinstance(column.dtype, pd.CategoricalDtype)
        else None
        for name, column in table.items()
    }


def typed_like(table: pd.DataFrame, fitted: Mapping[str, list[Any] | None]) -> pd.DataFrame:
    """New rows, with the `kinds` of the fitted columns."""
    columns = dict(table.infer_objects().items())
    for name, levels in fitted.items():
        column = columns[name]
        if levels is None:
            cells = column if column.dtype.kind in "biuf" else column.map(str)
            columns[name] = pd.to_numeric(cells, errors="coerce").astype(float)
            require(columns[name].notna().to_numpy(), cells, table, name, "The fit had numbers there.")
        else:
            codes = level_codes(column, [level_name(level) for level in levels], table, name)
            columns[name] = pd.Categorical.from_codes(codes, levels, ordered=True)
    return pd.DataFrame(columns, table.index)


def level_codes(values: Any, levels: list[str], table: pd.DataFrame, name: str) -> Array:
    """The place of each value among the `levels`."""
    codes, seen = pd.Series(values).factorize(use_na_sentinel=False)
    names = np.array([level_name(each) for each in seen], object)
    places: Array = pd.Index(levels).get_indexer(names)[codes]
    rule = f"The fit has no such level. Use one of {', '.join(levels[:20])}."
    require(places >= 0, names[codes], table, name, rule)
    return places


def whole_if_possible(column: pd.Series) -> pd.Series:
    """So that a level is named 1990, not 1990.0."""
    whole = column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53)).all()
    return column.astype(int) if whole else column


def _refuse_spoilt_numbers(name: str, column: pd.Series, table: pd.DataFrame) -> None:
    """One stray cell makes a column of numbers into text, which would be fitted as a factor."""
    counts = column.value_counts()
    levels = counts.index.astype(str).str.strip()
    numeric = levels.str.fullmatch(_NUMBER_LIKE)
    share = max(numeric.mean(), counts[numeric].sum() / len(column))
    if share < 0.5 or levels.str.fullmatch(r"\d+|\d+-\d+|\d+\+").all():
        return
    advice = f"or write C({name}) if it holds categories."
    readable = pd.to_numeric(column, errors="coerce").notna().to_numpy()
    require(readable, column, table, name, f"That is not a number. Correct it, {advice}")
    raise ModelError(f"{name} holds numbers as text. Convert it with pandas.to_numeric, {advice}")


def _refuse_respelt(name: str, column: pd.Series) -> None:
    """Male, male and "Male." would each get a coefficient."""
    spellings: dict[str, str] = {}
    for level in map(str, column.unique()):
        plain = " ".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".")
        if (first := spellings.setdefault(plain, level)) != level:
            rows = [(column == each).idxmax() for each in (first, level)]
            raise ModelError(
                f"{name} is {first!r} in row {rows[0]}, but {level!r} in row {rows[1]}. "
                f"Spell them alike, or write C({name}) if they are different categories."
            )
