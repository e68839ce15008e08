"""Numbers as they are written in tables, with a decimal point or comma and with separators between thousands."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from sievewalk.errors import ModelError

_SPACERS = " '\u2019\u00a0\u2009\u202f"
_OTHER = {".": ",", ",": "."}


def _pattern(decimal: str) -> re.Pattern[str]:
    mark, spacer = re.escape(decimal), f"[{_OTHER[decimal]}{_SPACERS}]"
    # Groups of three, or of two and a last three as in India.
    grouped = rf"[1-9]\d{{0,2}}(?:{spacer}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    return re.compile(rf"[-+\u2212]?(?:(?:{grouped}|\d+)(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_PATTERNS = {decimal: _pattern(decimal) for decimal in _OTHER}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _PATTERNS.values())


def evident_decimal(cells: Iterable[str]) -> str | None:
    """The mark under which more of the cells are numbers. 1,5 tells, but 1,500 and 15 do not."""
    lead = sum(bool(_PATTERNS["."].fullmatch(cell)) - bool(_PATTERNS[","].fullmatch(cell)) for cell in cells)
    return None if lead == 0 else "." if lead > 0 else ","


def as_numbers(name: str, column: pd.Series, decimal: str | None) -> pd.Series:
    """A column of text as numbers, if that is what it holds."""
    cells = column.dropna().unique()
    if not any(is_number(cell) for cell in cells[:100]):
        return column
    decimal = decimal or evident_decimal(cells)
    pattern = _PATTERNS[decimal or "."]
    if strays := [cell for cell in cells if not pattern.fullmatch(cell)]:
        if not all(map(is_number, strays)):
            return _readable_part(column, cells, decimal or ".")
        raise ModelError(
            f"{name} is {strays[0]!r} in row {(column == strays[0]).idxmax()}, but the other numbers have "
            f"{decimal or '.'!r} as their decimal mark. Write them all in one way."
        )
    if decimal is None and (unsure := [cell for cell in cells if "." in cell or "," in cell]):
        raise ModelError(
            f"{name} is {unsure[0]!r} in row {(column == unsure[0]).idxmax()}, which could have a decimal mark or "
            "a separator of thousands. Say which is the decimal mark, with decimal=',' or '.' (--decimal)."
        )
    return pd.to_numeric(_readable_part(column, cells, decimal or "."))


def as_labels(column: pd.Series) -> pd.Series:
    """Numbers, so that 2 sorts before 10, unless that would respell a code such as 007 or 1.10."""
    cells = pd.Series(column.dropna().unique())
    numbers = pd.to_numeric(cells, errors="coerce")
    plain = numbers.map(level_name).tolist() == [cell.removesuffix(".0") for cell in cells]
    return pd.to_numeric(column) if plain and not (numbers.abs() > 2**53).any() else column


def level_name(value: object) -> str:
    """The same for 1990 and 1990.0, as new rows may have either."""
    return str(int(value) if isinstance(value, float | np.floating) and float(value).is_integer() else value)


def _readable_part(column: pd.Series, cells: Iterable[str], decimal: str) -> pd.Series:
    """Numbers in Python's spelling, so that a complaint about the column names a cell that really is text."""
    plain = str.maketrans(decimal + "\u2212", ".-", _OTHER[decimal] + _SPACERS)
    return column.map(
        {cell: cell.translate(plain) if _PATTERNS[decimal].fullmatch(cell) else cell for cell in cells}
    )
