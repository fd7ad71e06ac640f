import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorloupe.report.spreadsheet import inert, tab_separated, write_csv

ROWS = st.lists(st.lists(st.text('a=,"\t\r\né', min_size=1), min_size=1), min_size=1)


@pytest.mark.parametrize("text", ["=1+1", " =A1", "+A1", "-1+A1", "@SUM(1)", "\t=1"])
def test_a_formula_is_marked_as_text(text):
    assert inert(text) == f"'{text}"


@pytest.mark.parametrize("text", ["-1", "-1.5e-08", "-Inf", "-1.0+2.0j", "a=b", "<img src=x>", ""])
def test_numbers_and_plain_text_stay_as_they_are(text):
    assert inert(text) == text


@given(ROWS)
def test_no_text_breaks_out_of_its_cell(tmp_path_factory, rows):
    expected = [[inert(text) for text in row] for row in rows]
    assert list(csv.reader(io.StringIO(tab_separated(rows), newline=""), "excel-tab")) == expected
    path = tmp_path_factory.getbasetemp() / "table.csv"
    write_csv(path, rows)
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == expected
