"""Long tables take a quicker way through the reader, which must change nothing."""

import io

import numpy as np
import pandas as pd
import pytest

from idealobs.studies.files import rows
from idealobs.studies.files.table import read_table, write_numbers

COUNT = rows.HEAD_LINES + 60


def outcome(path):
    try:
        table = read_table(path)
        found = table.headers, table.cells.to_dict("split"), table.numeric
        return *found, table.numbers(table.numeric).tolist()
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize(
    ("separator", "ending", "line", "quick"),
    [
        (",", "\n", "7,8.5", True),
        (", ", "\r\n", "7 , 8.5", True),
        (";", "\r", "7;8,5", True),
        ("\t", "\n", "7\t", True),
        (" ", "\n", "7 −8", True),
        (",", "\n", "7,1_0", True),
        (",", "\n", "7,inf", True),
        (",", "\n", "Total,8", True),
        (",", "\n", ",", False),
        (",", "\n", "", False),
        (",", "\n", "#7,8", False),
        (",", "\n", '"7,5"', False),
        (",", "\n", "7,8,9", False),
        (" ", "\n", "7 ", False),
        (" ", "\n", "7 8\t9", False),
    ],
)
def test_a_long_table_reads_as_it_would_row_by_row(
    tmp_path, monkeypatch, separator, ending, line, quick
):
    lines = ["My counts", f"low{separator}high", *(f"{k}{separator}{3 * k}" for k in range(COUNT))]
    lines.insert(len(lines) if "Total" in line else -20, line)
    (path := tmp_path / "y.csv").write_text(ending.join([*lines, ""]), "utf-8", newline="")
    assert bool(len(rows.read_rows(path)[2])) == quick
    found = outcome(path)
    monkeypatch.setattr(rows, "HEAD_LINES", 10 * COUNT)
    assert found == outcome(path)


def test_numbers_are_written_as_pandas_writes_them():
    values = np.r_[np.nan, np.inf, -np.inf, 0, np.exp(np.linspace(-60, 60, 25_001)) * np.pi]
    table = pd.DataFrame({"a": values, "b": -values.astype("f4"), "c": np.arange(len(values))})
    write_numbers(table, file := io.StringIO())
    assert file.getvalue() == table.to_csv(index=False, float_format="%.10g", lineterminator="\n")
