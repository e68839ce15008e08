"""Text tables as people save them. The header is found by the names that the formula needs."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import pandas as pd

from sievewalk.errors import ModelError
from sievewalk.regression.numerals import as_numbers, evident_decimal, is_number

_SEPARATORS = "\t;,| "
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_ROWS_SEARCHED, _ROWS_SAMPLED = 50, 150
_MISSING = ["", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
_TOTAL = re.compile(r"(grand |sub)?totals?:?|(sum|summe|gesamt|average|mean):?", re.IGNORECASE)


class _Text(NamedTuple):
    content: bytes
    encoding: str

    def open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content), self.encoding)

    def rows(self, separator: str) -> Iterator[list[str]]:
        lines = (line.replace("\t", " ").strip() for line in self.open()) if separator == " " else self.open()
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)


class _Layout(NamedTuple):
    """`start` rows come before the data. `sample` holds the first that are not empty."""

    separator: str
    start: int
    header: list[str]
    sample: list[list[str]]


def read_table(path: str | os.PathLike[str], wanted: set[str], decimal: str | None = None) -> pd.DataFrame:
    """The table, indexed by row as a spreadsheet would number it. Only `wanted` columns are converted with care."""
    if decimal not in (None, ".", ","):
        raise ModelError(f"decimal must be '.' or ',', not {decimal!r}.")
    text = _read_text(path)
    try:
        layouts = [layout for separator in _SEPARATORS for layout in _layouts(text, separator)]
        if not layouts:
            raise ModelError(f"{path} has no rows of data. Give a table with a header above its rows.")
        layout = _with_row_names(max(layouts, key=lambda layout: _merit(layout, wanted)), text)
        decimal = decimal or _decimal(layout, wanted)
        table = _read_rows(text, layout, decimal, path)
    except (csv.Error, UnicodeError, pd.errors.ParserError) as error:
        _refuse_ragged(text, layout, path) if isinstance(error, pd.errors.ParserError) else None
        raise ModelError(
            f"Cannot read {path}: {str(error).strip()}. Check its quotes, or save it anew."
        ) from None
    for number, name in enumerate(layout.header):
        if name in wanted and (column := table[number].infer_objects()).dtype.kind not in "biuf":
            cells = column.astype(str).str.strip()
            table[number] = as_numbers(name, cells.mask(column.isna() | cells.isin(_MISSING)), decimal)
    return table.set_axis(layout.header, axis=1)


def _read_text(path: str | os.PathLike[str]) -> _Text:
    try:
        content = Path(path).expanduser().read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot open {path}: {getattr(error, 'strerror', error)}. Check the path."
        ) from None
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if match is None or (match.encoding in ("utf_8", "cp1252") and b"\0" in content[:1000]):
        raise ModelError(f"{path} is not a text table. Save it as CSV in UTF-8, or read it with pandas.")
    return _Text(content, "utf_8_sig" if match.encoding == "utf_8" else match.encoding)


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
    return len(wanted.intersection(header)), fits and worded, any(map(is_number, sample[0])), exact, fits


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
    distinct = len({row[0] for row in layout.sample}) == len(layout.sample)
    return layout._replace(header=["", *layout.header]) if plausible and distinct else layout


def _decimal(layout: _Layout, wanted: set[str]) -> str | None:
    """None if the first rows leave it open. Without semicolons or such commas, 1.500 is one and a half."""
    named = [(name, cell) for row in layout.sample for name, cell in zip(layout.header, row, strict=False)]
    needed = [cell for name, cell in named if name in wanted]
    evident = evident_decimal(needed) or evident_decimal(cell for _, cell in named)
    if evident is None and layout.separator != ";" and not any("," in cell for cell in needed):
        return "." if any("." in cell for cell in needed) else None
    return evident


def _read_rows(text: _Text, layout: _Layout, decimal: str | None, path: object) -> pd.DataFrame:
    width, stream = len(layout.header), text.open()
    # The csv module counts the rows to skip, as it did when it found the header.
    separator = layout.separator
    list(itertools.islice(csv.reader(stream, delimiter=separator, skipinitialspace=True), layout.start))
    table = pd.read_csv(
        stream,
        sep=r"\s+" if separator == " " else separator,
        # Room for the surplus cells of any sampled row, which pandas would otherwise take for an index.
        names=range(max(width, *map(len, layout.sample))),
        decimal=decimal or "\0",
        na_values=_MISSING,
        keep_default_na=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    table.index = pd.RangeIndex(layout.start + 1, layout.start + 1 + len(table))
    table = table.dropna(how="all")
    if table.iloc[:, width:].notna().any(axis=None) or table[width - 1].isna().any():
        _refuse_ragged(text, layout, path)
    for cell in table.iloc[-1] if len(table) else []:
        if (
            isinstance(cell, str)
            and _TOTAL.fullmatch(cell.strip())
            and (table == cell).sum(axis=None).sum() == 1
        ):
            raise ModelError(
                f"Row {table.index[-1]} of {path} is labelled {cell!r}, so it is no observation. Delete it."
            )
    return table.iloc[:, :width]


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
