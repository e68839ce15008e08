"""A table as people save it gives the clean table's values, or a message that names the cause."""

import gzip
import unicodedata

import pandas as pd
import pytest

import sievewalk as sw
from sievewalk.regression.data import select, typed

CLEAN = pd.DataFrame(
    {
        "Région": ["Zürich", "Nord, Est", "São Paulo"] * 4,
        "âge": range(20, 32),
        "wage": [1234.5 + 111.25 * row for row in range(12)],
    }
)
CSV = CLEAN.to_csv(index=False)
HEADER, *ROWS = CSV.splitlines(keepends=True)


def saved(wage=None, **options):
    return CLEAN.assign(wage=CLEAN.wage.map(wage) if wage else CLEAN.wage).to_csv(index=False, **options)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, wanted=tuple(CLEAN), labels=(), decimal=None):
        (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return typed(select(tmp_path / "table.csv", set(wanted), set(), set(labels), decimal), set(labels))

    return write_and_read


SAME = {
    "clean": CSV,
    "BOM": CSV.encode("utf-8-sig"),
    "Windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CSV.replace("\n", "\r"),
    "Unicode text": saved(sep="\t").encode("utf-16"),
    "separate accents": unicodedata.normalize("NFD", CSV),
    "decimal comma": saved(sep=";", decimal=","),
    "quoted decimal comma": saved(decimal=","),
    "thousands commas": saved("{:,}".format),
    "thousands points": saved(lambda wage: f"{wage:_}".replace(".", ",").replace("_", "."), sep=";"),
    "thousands spaces": saved(lambda wage: f"{wage:_}".replace(".", ",").replace("_", "\u00a0"), sep=";"),
    "spaces": saved(sep=" "),
    "R with row names": CLEAN.set_axis(map(str, range(1, 13))).to_csv(sep=" ", index_label=False, quoting=2),
    "pandas with index": CLEAN.to_csv(),
    "title": "Mean wage by âge and Région\n\n" + CSV,
    "padded title": "Table 1,,\n,,\n" + CSV,
    "separator line": "sep=;\n" + saved(sep=";"),
    "empty rows": HEADER + "\n".join(ROWS) + "  \n,,\n",
    "trailing separator": CSV.replace("\n", ",\n"),
    "padded cells": saved(sep="|").replace("|", " ; "),
    "capitals": HEADER.upper() + "".join(ROWS),
}


@pytest.mark.parametrize("form", SAME)
def test_same_values(read, form):
    pd.testing.assert_frame_equal(read(SAME[form]).reset_index(drop=True), typed(CLEAN, set()))


REFUSED = {
    "empty": ("", "no rows of data"),
    "header only": (HEADER, "no rows of data"),
    "compressed": (gzip.compress(CSV.encode()), "not a text table"),
    "zero byte": (CSV + "".join(ROWS) * 9 + "Bern,1,1\x002\n", "not a text table"),
    "note": (CSV + "Source: a survey\n", "Row 14 .* has 1 cell"),
    "short row": (CSV.replace("Zürich,23,", "Zürich,"), "Row 5 .* has 2 cells"),
    "late long row": (CSV + "".join(ROWS) * 20 + "Bern,1,2,5\n", "Row 254 .* has 4 cells"),
    "unquoted decimal comma": (CSV.replace(".", ","), "Row 2 .* has 4 cells"),
    "open quote": (CSV + 'Bern,1,"2\n', "quotes"),
    "spreadsheet error": (CSV.replace("1345.75", "#DIV/0!"), "wage is '#DIV/0!' in row 3"),
    "currency": (saved("${}".format), r"wage is '\$1234.5' in row 2"),
    "units": (HEADER + "name,years,EUR\n" + "".join(ROWS), "âge is 'years' in row 2"),
    "two marks": (saved(sep=";").replace("1345.75", "1345,75"), "'1345,75' in row 3.*decimal mark"),
    "labelled mean": (CSV + "Average,25.5,1846.375\n", "Row 14 .* labelled 'Average'"),
    "total above a note": (CSV + f"All,,{CLEAN.wage.sum()}\nSource: a survey,,\n", "Row 14 .* the sum"),
    "total on top": (HEADER + f"All,25,{CLEAN.wage.sum()}\n" + "".join(ROWS), "Row 2 .* the sum"),
    "subtotal": (CSV.replace("Zürich,23", "Subtotal A,23"), "Row 5 .* labelled 'Subtotal A'"),
    "ditto marks": (HEADER + 'Bern,1,2\n",2,3\n",3,5\nBasel,4,4\n', "quote in row 3"),
    "unquoted spaces": ("âge wage Région\n1 2.5 New York\n2 3.5 Sri Lanka\n", "Row 2 .* has 4 cells"),
    "unit": (saved("{} EUR".format), "wage is '1234.5 EUR' in row 2"),
    "currency code": (saved("USD {}".format), "wage is 'USD 1234.5' in row 2"),
    "thousands": (saved("{}k".format), "wage is '1234.5k' in row 2"),
    "attached unit": (saved("{}kg".format), "wage is '1234.5kg' in row 2"),
    "coded answers": (HEADER + "a,0,1\nb,1,2\n" * 3 + "a,?,1\na,dk,1\na,no,1\n", r"âge is '\?' in row 8"),
    "point in a date": ("Région;âge;wage;month\na;1;1.500;01.2020\nb;2;900;02.2020\n", "--decimal"),
    "letter case": (CSV.replace("Zürich,23", "zürich,23"), "'Zürich' in row 2, but 'zürich' in row 5"),
    "full stop": (CSV.replace("Zürich,23", "Zürich.,23"), "Spell them alike"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_refused(read, form):
    content, cause = REFUSED[form]
    with pytest.raises(sw.ModelError, match=cause):
        read(content)


@pytest.mark.parametrize("separator", ";\t")
def test_an_ambiguous_mark_is_asked_for(read, separator):
    content = "a;b\n950;1\n1.050;2\n".replace(";", separator)
    with pytest.raises(sw.ModelError, match=r"'1\.050' in row 3.*--decimal"):
        read(content, "a")
    assert read(content, "a", decimal=",").a.tolist() == [950, 1050]
    assert read(content, "a", decimal=".").a.tolist() == [950, 1.05]


@pytest.mark.parametrize(
    "cells, levels",
    [("10 2 3.0", [10, 2, 3]), ("007 7 8", ["007", "7", "8"]), ("1.1 1.10 2", ["1.1", "1.10", "2"])],
)
def test_codes_keep_their_spelling(read, cells, levels):
    content = "code,y\n" + "".join(f"{cell},1\n" for cell in cells.split())
    assert read(content, ["code"], labels=["code"]).code.tolist() == levels


def test_levels_may_differ_by_case_on_request(read):
    assert read("gene,y\nAA,1\nAa,2\n", ["gene"], labels=["gene"]).gene.tolist() == ["AA", "Aa"]


def test_a_note_may_span_lines(read):
    assert read('note,y\n"late, again\nand ill",1\nnone,2\n', "y").y.tolist() == [1, 2]


def test_letter_case_counts_where_both_exist(read):
    assert read("Y,y\n1,2\n3,4\n", "y").y.tolist() == [2, 4]


@pytest.mark.parametrize("mark", ["", "NA", ".", "#N/A"])
def test_a_missing_value_is_named_by_its_line(tmp_path, mark):
    (tmp_path / "table.csv").write_text("Title\n\n" + CSV.replace("1345.75", mark), encoding="utf-8")
    with pytest.raises(sw.ModelError, match="wage is missing in row 5"):
        sw.regress("wage ~ âge", tmp_path / "table.csv")
