"""The summary as text for people, spreadsheets and programs."""

import csv
import json
import math
import shutil
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from sievewalk.results.summary import Summary

# A spreadsheet would run a cell that starts with one of these.
_FORMULA_SIGNS = ("=", "+", "-", "@")


def write_summary(summary: Summary, form: str, output: TextIO) -> None:
    if form == "table":
        width = shutil.get_terminal_size().columns if output.isatty() else None
        print(summary.formatted().to_string(line_width=width), file=output)
    elif form == "csv":
        print(",".join(["parameter", *summary.columns]), file=output)
        writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        for name, *values in summary.itertuples(name=None):
            writer.writerow([f"'{name}" if name.lstrip().startswith(_FORMULA_SIGNS) else name, *values])
    else:
        rows = {
            name: {column: value if math.isfinite(value) else None for column, value in row.items()}
            for name, row in summary.iterrows()
        }
        print(json.dumps(rows, indent=2), file=output)
