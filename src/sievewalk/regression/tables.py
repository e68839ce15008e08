"""Text tables as people save them. The header is found by the names that the formula needs."""

import csv
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd

from sievewalk.errors import ModelError
from sievewalk.regression.numerals import as_labels, as_numbers, evident_decimal, is_number

_SEPARATORS = "\t;,| "
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_ROWS_SEARCHED, _ROWS_SAMPLED = 50, 150
# Among fewer rows, the last may equal the sum of the others by chance.
_FEWEST_SUMMED = 8
_MISSING = ["", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
_TOTAL = re.compile(r"(grand |sub)?totals?:?|(sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_SUBTOTAL = re.compile(r"\s*(sub-?total|zwischensumme|sous-total)\b", re.IGNORECASE)


class _Text(NamedTuple):
    """Held as UTF-8, since a stream of `str` takes four bytes a character."""

    content: bytes

    def open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content), "utf-8")

    def rows(self, separator: str) -> Iterator[list[str]]:
        lines = (line.replace("\t", " ").strip() for line in self.open()) if separator == " " else self.open()
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)


class _Layout(NamedTuple):
    """`start` rows come before the data. `sample` holds the first that are not empty."""

    separator: str
    start: int
    header: list[str]
    sample: list[list[str]]


def read_table(
    path: str | os.PathLike[str], wanted: set[str], labels: set[str], decimal: str | None
) -> pd.DataFrame:
    """The table, indexed by row as a spreadsheet would number it.

    Only the `wanted` columns, in any letter case, are converted with care. Those in `labels` hold names or codes.
    """
    if decimal not in (None, ".", ","):
        raise ModelError(f"decimal must be '.' or ',', not {decimal!r}.")
    text = _read_text(path)
    layouts = [layout for separator in _SEPARATORS for layout in _layouts(text, separator)]
    if not layouts:
        raise ModelError(f"{path} has no rows of data, or an unclosed quote. Give a header above some rows.")
    layout = _with_row_names(max(layouts, key=lambda layout: _merit(layout, wanted)), text)
    measured = _places(layout, wanted - labels)
    named = _places(layout, labels) - measured
    decimal = decimal or _decimal(layout, measured)
    try:
        table = _read_rows(text, layout, decimal, named, path)
    except (csv.Error, pd.errors.ParserError) as error:
        raise ModelError(
            f"Cannot read {path}: {str(error).strip()}. Check its quotes, or save it anew."
        ) from None
    for place in sorted(measured | named):
        if (column := table[place].infer_objects()).dtype.kind not in "biuf":
            cells = column.astype(str).str.strip()
            cells = cells.mask(column.isna() | cells.isin(_MISSING))
            column = as_labels(cells) if place in named else as_numbers(layout.header[place], cells, decimal)
        table[place] = column
    _refuse_total(table, measured, path)
    _refuse_subtotals(table, path)
    return table.set_axis(layout.header, axis=1)


def _read_text(path: str | os.PathLike[str]) -> _Text:
    try:
        content = Path(path).expanduser().read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot open {path}: {getattr(error, 'strerror', error)}. Check the path."
        ) from None
    text = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if text is None or "\0" in str(text):
        raise ModelError(f"{path} is not a text table. Save it as CSV in UTF-8, or read it with pandas.")
    # Some systems store an accent apart from its letter, where a keyboard types them as one.
    return _Text(unicodedata.normalize("NFC", str(text)).encode())


def _places(layout: _Layout, names: set[str]) -> set[int]:
    """Where the header has these names. Letter case counts only for a name that it has exactly."""
    loose = {name.casefold() for name in names.difference(layout.header)}
    return {place for place, name in enumerate(layout.header) if name in names or name.casefold() in loose}


def _layouts(text: _Text, separator: str) -> Iterator[_Layout]:
    """One for each row that could be the header."""
    rows: list[tuple[int, list[str]]] = []
    try:
        filled = ((number, row) for number, row in enumerate(text.rows(separator), 1) if "".join(row).strip())
        for number, row in itertools.islice(filled, _ROWS_SAMPLED):
            rows.append((number, [cell.strip() for cell in row]))
    except csv.Error:  # under a wrong separator, a stray quote can swallow the file
        pass
    for place, (number, header) in enumerate(rows[:-1][:_ROWS_SEARCHED], 1):
        yield _Layout(separator, number, header, [row for _, row in rows[place:]])


def _merit(layout: _Layout, wanted: set[str]) -> tuple[int, bool, bool, bool, bool]:
    """A header has the wanted names, and lies above rows of its own width. Ties go to the first."""
    header, sample = layout.header, layout.sample
    fits = sum(0 <= len(row) - len(header) <= 1 for row in sample) > len(sample) / 2
    exact = sum(len(row) == len(header) for row in sample) > len(sample) / 2
    names = [name for name in header if name]
    worded = len(names) > 1 and not all(map(is_number, names))
    return (
        len({header[place] for place in _places(layout, wanted)}),
        fits and worded,
        any(map(is_number, sample[0])),
        exact,
        fits,
    )


def _with_row_names(layout: _Layout, text: _Text) -> _Layout:
    """R writes no heading above its row names. Another number there may as well be part of a split cell."""
    first = layout.sample[0][0]
    if not all(len(row) == len(layout.header) + 1 for row in layout.sample) or not any(
        row[-1] for row in layout.sample
    ):
        return layout
    quoted = any(
        line.startswith(f'"{first}"')
        for line in itertools.islice(text.open(), layout.start, layout.start + 5)
    )
    plausible = quoted or (layout.separator in "\t " and (first in ("0", "1") or not is_number(first)))
    if layout.separator == " " and not quoted and all(map(_may_be_split, layout.sample)):
        return layout
    distinct = len({row[0] for row in layout.sample}) == len(layout.sample)
    return layout._replace(header=["", *layout.header]) if plausible and distinct else layout


def _may_be_split(row: list[str]) -> bool:
    """Two words side by side, after the first cell, may be one name such as New Zealand."""
    return any(not is_number(left) and not is_number(right) for left, right in itertools.pairwise(row[1:]))


def _decimal(layout: _Layout, measured: set[int]) -> str | None:
    """None if the first rows leave it open. Spreadsheets that write 1.500 for 1500 use semicolons or tabs."""
    needed = [cell for row in layout.sample for place, cell in enumerate(row) if place in measured]
    others = evident_decimal(cell for row in layout.sample for cell in row)
    # Between semicolons, a point in another column may well belong to a date or a code, such as 01.2020.
    evident = evident_decimal(needed) or (None if (layout.separator, others) == (";", ".") else others)
    if evident is None and layout.separator not in ";\t" and not any("," in cell for cell in needed):
        return "." if any("." in cell for cell in needed) else None
    return evident


def _read_rows(
    text: _Text, layout: _Layout, decimal: str | None, named: set[int], path: object
) -> pd.DataFrame:
    width, stream, separator = len(layout.header), text.open(), layout.separator
    # The csv module counts the rows to skip, as it did when it found the header.
    list(itertools.islice(csv.reader(stream, delimiter=separator, skipinitialspace=True), layout.start))
    try:
        table = pd.read_csv(
            stream,
            sep=r"\s+" if separator == " " else separator,
            # Room for the surplus cells of any sampled row, which pandas would otherwise take for an index.
            names=range(max(width, *map(len, layout.sample))),
            dtype=dict.fromkeys(named, str),
            decimal=decimal or "\0",
            na_values=_MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError:
        _refuse_ragged(text, layout, path)
        raise
    table.index = pd.RangeIndex(layout.start + 1, layout.start + 1 + len(table))
    if b'"' in text.content and sum(1 for _ in text.open()) > layout.start + len(table):
        _refuse_swallowed(text, layout, path)
    table = table.dropna(how="all")
    if table.iloc[:, width:].notna().any(axis=None) or table[width - 1].isna().any():
        _refuse_ragged(text, layout, path)
    return table.iloc[:, :width]


def _refuse_total(table: pd.DataFrame, measured: set[int], path: object) -> None:
    """The first or last row with numbers is no observation if its label says so, or if it sums the others."""
    numbers = table[sorted(measured)].select_dtypes("number").dropna(how="all")
    if not len(numbers):
        return
    for end, rest in [(-1, slice(-1)), (0, slice(1, None))]:
        row, values, others = numbers.index[end], numbers.iloc[end], numbers.iloc[rest]
        advice = "so it is no observation. Delete it."
        for place, cell in table.loc[row].items():
            if isinstance(cell, str) and _TOTAL.fullmatch(cell.strip()) and (table[place] == cell).sum() == 1:
                raise ModelError(f"Row {row} of {path} is labelled {cell!r}, {advice}")
        sizes = others.abs()
        telling = ((sizes > 0).sum() >= _FEWEST_SUMMED) & (values.abs() > sizes.max())
        if (telling & np.isclose(values, others.sum(), 1e-4, 0)).any():
            raise ModelError(f"Row {row} of {path} is the sum of the other rows, {advice}")


def _refuse_subtotals(table: pd.DataFrame, path: object) -> None:
    """Anywhere else, a bare "Total" may be a category or a firm, but "Subtotal" is not."""
    for _, column in table.select_dtypes(["object", "string"]).items():
        if labels := [cell for cell in column.dropna().unique().tolist() if _SUBTOTAL.match(str(cell))]:
            raise ModelError(
                f"Row {(column == labels[0]).idxmax()} of {path} is labelled {labels[0]!r}, so it is no "
                "observation. Delete it, and any like it."
            )


def _refuse_swallowed(text: _Text, layout: _Layout, path: object) -> None:
    """Two stray quotes in a column, such as ditto marks, make one cell of the whole rows between them."""
    for number, row in itertools.islice(enumerate(text.rows(layout.separator), 1), layout.start, None):
        for cell in row:
            if "\n" in cell:
                lines = [line.split(layout.separator) for line in cell.split("\n")]
                whole = sum(map(len, lines)) - 1 == (len(lines) - 1) * len(row)
                if whole and any(is_number(part.strip()) for line in lines for part in line):
                    raise ModelError(
                        f"A quote in row {number} of {path} is closed only on a later line, which makes one "
                        f"cell of {cell[:60]!r}. Remove the stray quotes."
                    )


def _refuse_ragged(text: _Text, layout: _Layout, path: object) -> None:
    """In a row with too few or too many cells, there is no telling which column each belongs to."""
    width = len(layout.header)
    least = max(number for number, name in enumerate(layout.header, 1) if name)
    for number, row in itertools.islice(enumerate(text.rows(layout.separator), 1), layout.start, None):
        if "".join(row).strip() and (len(row) < least or "".join(row[width:]).strip()):
            raise ModelError(
                f"Row {number} of {path} has {len(row)} cell{'s' * (len(row) > 1)}, but the header in row "
                f"{layout.start} has {width}: {layout.separator.join(row)[:60]!r}. Delete a note, write NA for a "
                "missing value, and put quotes around a cell that contains the separator."
            )
