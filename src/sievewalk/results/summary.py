"""The table of a fit, and how it prints."""

import math
import shutil
from collections.abc import Mapping

import numpy as np
import pandas as pd

from sievewalk.results.circles import Circle, Circles, mean_direction, spread, unrolled
from sievewalk.results.density import find_mode
from sievewalk.results.entries import (
    Array,
    Draws,
    Labels,
    entry_names,
    flatten,
    is_discrete,
    printable,
    series_blocks,
    standardise,
    without_mathematics,
)
from sievewalk.results.mixing import FEWEST_DRAWS, effective_size, measure_mixing, split_chains

# These come first, so that a narrow terminal wraps the rest below them.
MAIN_COLUMNS = ["mean", "sd", "q2.5", "q97.5", "mcse", "ess_bulk", "ess_tail", "r_hat"]
COLUMNS = [*MAIN_COLUMNS, "var", "min", "q25", "median", "q75", "max", "mode"]
QUANTILES = {"min": 0, "q2.5": 0.025, "q25": 0.25, "median": 0.5, "q75": 0.75, "q97.5": 0.975, "max": 1}


class Summary(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame of full-precision floats that prints only the digits which the draws can support."""

    def formatted(self) -> pd.DataFrame:
        """The same table as text."""
        rows = [_format_row(row) for row in self.to_dict("records")]
        return pd.DataFrame(rows, index=[printable(str(name)) for name in self.index], columns=self.columns)

    def __repr__(self) -> str:
        width = shutil.get_terminal_size(fallback=(160, 24)).columns
        return str(self.formatted().to_string(max_rows=pd.get_option("display.max_rows"), line_width=width))

    def _repr_html_(self) -> str:
        return without_mathematics(
            self.formatted().to_html(max_rows=pd.get_option("display.max_rows"), border=0)
        )


def summarise(draws: Draws, labels: Labels, circles: Circles, independent: bool) -> Summary:
    rows = [row for name, values in draws.items() for row in entry_names(name, values, labels)]
    blocks = [
        _describe(series, is_discrete(values), circles.get(name), independent)
        for name, values in draws.items()
        for series in series_blocks(flatten(values))
    ]
    return Summary(np.concatenate(blocks), index=rows, columns=COLUMNS)


def _describe(series: Array, discrete: bool, circle: Circle | None, independent: bool) -> Array:
    """A row for each entry of (entry, chain, draw). What the draws cannot give is NaN."""
    entries, chains, length = series.shape
    table = np.full((entries, len(COLUMNS)), np.nan)
    finite = np.isfinite(series).all(axis=(1, 2))
    if not series[finite].size:
        return table
    series = unrolled(series[finite], circle) if circle else series[finite]
    count = chains * length
    ordered = np.sort(series.reshape(-1, count), axis=1)
    scaled, unit = standardise(series)

    columns = {name: _quantile(ordered, level) for name, level in QUANTILES.items()}
    columns["mean"] = (
        mean_direction(series, circle) if circle else series[:, 0, 0] + unit * scaled.mean(axis=(1, 2))
    )
    columns["mode"] = np.array([find_mode(values, discrete) for values in ordered])
    if count > 1:
        sd = error = unit * scaled.std(axis=(1, 2), ddof=1)
        if circle:
            sd, scaled = spread(series, circle)
            error = scaled.std(axis=(1, 2), ddof=1)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            columns.update(sd=sd, var=sd**2)
            if independent:
                size = np.full(len(series), count)
                columns.update(
                    mcse=error / math.sqrt(count), ess_bulk=size, ess_tail=size, r_hat=size / count
                )
            elif length >= FEWEST_DRAWS:
                columns["mcse"] = error / np.sqrt(effective_size(split_chains(scaled)))
                columns.update(measure_mixing(series)._asdict())
    for name, values in columns.items():
        table[finite, COLUMNS.index(name)] = values
    return table


def _quantile(ordered: Array, level: float) -> Array:
    """NumPy's default quantile, read off draws that are already sorted."""
    place = level * (ordered.shape[1] - 1)
    below, above = ordered[:, math.floor(place)], ordered[:, math.ceil(place)]
    return np.asarray(below + (place % 1) * (above - below))


def _format_row(row: Mapping[str, object]) -> list[str]:
    # The last digit shown is the first that is in doubt, but a tenth of the sd always shows.
    error, sd = row.get("mcse"), row.get("sd")
    doubts = [error, sd / 10 if isinstance(sd, float) else None]
    doubt = min((value for value in doubts if isinstance(value, float) and 0 < value < math.inf), default=0)
    return [_format_cell(column, value, doubt) for column, value in row.items()]


def _format_cell(column: str, value: object, doubt: float) -> str:
    if not isinstance(value, float) or not math.isfinite(value):
        return str(value)
    if column in ("ess_bulk", "ess_tail"):
        return f"{value:.0f}"
    if column == "r_hat":
        return f"{value:.3f}"
    if column in ("mcse", "var") and value:
        return _round_to(value, _exponent(value) - (1 if column == "mcse" else 2))
    if doubt and column in ("mean", "sd", "mode", *QUANTILES):
        return _round_to(value, _exponent(doubt))
    return f"{value:.15g}"


def _round_to(value: float, place: int) -> str:
    """Write `value` down to the digit worth 10 ** place, with an exponent if that saves many zeros."""
    if abs(value) < 10.0**place / 2:
        return f"{0:.{-place}f}" if -6 <= place < 0 else "0"
    digits = min(_exponent(value) - place, 16)
    if place > 3 or _exponent(value) > 15 or (place < -6 and _exponent(value) < -4):
        return f"{value:.{max(digits, 0)}e}"
    return f"{round(value, -place):.{max(-place, 0)}f}"


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))
