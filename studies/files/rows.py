"""A file's rows of cells, and which of them are comments or data, for the table reader."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import pandas as pd

from idealobs.studies.files.damage import reading
from idealobs.studies.files.text import check_size, read_text

LIMIT_MB = 200
SAMPLE_ROWS = 500
HEAD_LINES = 4 * SAMPLE_ROWS  # the layout is found within these
SEPARATORS = (";", "\t", "|", " ", ",")  # in order of preference, where two fit equally well
# While the layout is found, missing values, spreadsheet errors and numbers with thousands marks
# count as numbers too.
NUMBER = re.compile(
    r"[-+−]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)|n/?a|null|#(n/a|[a-z/0]+[!?])"
    r"|[-+−]?\d{1,3}(\.\d{3})+(,\d+)?|[-+−]?\d{1,3}(,\d{3})+(\.\d+)?"
    r"|[-+−]?\d{1,3}([ '’\xa0\u202f]\d{3})+([.,]\d+)?",
    re.I,
)
MISSING = re.compile(r"|n/?a|#n/a|[-+]?nan|null", re.I)
SPLIT_NUMBERS = re.compile(r"[-+−\d.,eE ]*\d([;\t|][-+−\d.,eE ]*\d)+")
SPACED = re.compile(r"\t\d{1,3} \d{3}\b|\d \d{3}([.,]\d+)?\t")  # 1 234 between tabs
SERIAL = re.compile(r"#\d+")  # an ID, not a comment

type Row = tuple[int, list[str]]  # its line, and its cells


def read_rows(path: Path) -> tuple[str, list[Row], pd.DataFrame]:
    """The separator, and the rows that are not empty. Where all of a long file's later rows are
    regular, they come by themselves, as cells indexed by line, which is many times quicker."""
    if path.suffix.casefold() == ".xlsx":
        return ",", _workbook_rows(path), pd.DataFrame()
    text = read_text(path, LIMIT_MB)
    samples = {s: _sample(text, s) for s in SEPARATORS}
    if _is_tabbed(samples["\t"]):
        del samples[" "]
    separator = max(samples, key=lambda separator: _fit(samples[separator], separator))
    lines = io.StringIO(text, newline=None)
    head = [*islice(lines, HEAD_LINES)]
    if (rest := lines.read().rstrip("\n")) and (cells := _regular(head[-1] + rest, separator)).size:
        rows = list(_text_rows("".join(head), separator))
        if len(rows) > 3 * SAMPLE_ROWS and rows[-1] == (HEAD_LINES, list(cells[0])):
            index = np.arange(len(cells)) + HEAD_LINES
            return separator, rows, pd.DataFrame(cells[1:], index[1:], dtype=object, copy=False)
    return separator, list(_text_rows(text, separator)), pd.DataFrame()


def _regular(text: str, separator: str) -> np.ndarray:
    """The cells (row, column), if the lines have equally many, none starts with an empty one, and
    there are no quotes or comments. Otherwise, none."""
    marks = '"#' + "\t" * (separator == " ")
    widths = set(map(str.count, text.split("\n"), repeat(separator)))
    if len(widths) > 1 or any(mark in text for mark in marks):
        return np.empty(0)
    cells = text.replace("\n", separator).split(separator)
    table = np.fromiter(map(str.strip, cells), object, len(cells)).reshape(-1, widths.pop() + 1)
    return table if all(table.flat if separator == " " else table[:, 0]) else np.empty(0)


def _text_rows(text: str, separator: str) -> Iterator[Row]:
    lines = (
        line.replace("\t", " ").strip() if separator == " " and not SPACED.search(line) else line
        for line in io.StringIO(text, newline=None)
    )
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from error


def _workbook_rows(path: Path) -> list[Row]:
    from openpyxl import load_workbook

    check_size(path, LIMIT_MB // 4)
    sheets = {}
    with reading("an Excel workbook", "openpyxl"):
        workbook = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # some programs record them wrongly
            cells = (
                ["" if cell is None else str(cell).strip() for cell in row] for row in sheet.values
            )
            if rows := [(line, row) for line, row in enumerate(cells, 1) if any(row)]:
                sheets[sheet.title] = rows
    if len(sheets) != 1:
        raise ValueError(f"the workbook must have one sheet with data, and has {list(sheets)}")
    return sheets.popitem()[1]


def is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not (NUMBER.fullmatch(row[0]) or SERIAL.fullmatch(row[0]))


def check_comments(rows: list[Row], usual: frozenset[int], width: int) -> None:
    """Refuse a row that could as well be a labelled case as one that was commented out."""
    for line, row in rows:
        if row[0].startswith("#") and (
            SERIAL.fullmatch(row[0])
            if 0 in usual
            else is_comment(row) and len(row) == width and _numeric(["", *row[1:]]) >= usual
        ):
            raise ValueError(
                f"line {line} starts with #, but looks like data; remove the row, or the #"
            )


def uncommented(row: list[str], separator: str) -> list[str]:
    """NumPy writes its header as a comment."""
    return row[1:] if (row[0], separator) == ("#", " ") else [row[0].lstrip("# "), *row[1:]]


def _numeric(row: list[str]) -> frozenset[int]:
    if is_comment(row):
        return frozenset()
    return frozenset(column for column, cell in enumerate(row) if NUMBER.fullmatch(cell))


def _sample(text: str, separator: str) -> list[list[str]]:
    return [row for _, row in islice(_text_rows(text[:1_000_000], separator), SAMPLE_ROWS)]


def _is_tabbed(sample: list[list[str]]) -> bool:
    """Whether tabs stand between all the cells, so that any space is part of a label."""
    return all(
        len(row) > 1 and not any(" " in c and all(map(NUMBER.fullmatch, c.split())) for c in row)
        for row in sample[len(sample) // 2 :]
    )


def _fit(sample: list[list[str]], separator: str) -> tuple[int, int, bool]:
    """How many numbers the last rows have, first in the rows where no other separator is left
    over; a title's numbers do not count. Only a header says how to split `reader 1,5`."""
    # Decimal commas can pass for separators, but then the true one is left inside a cell.
    rows = [r for r in sample[len(sample) // 2 :] if not any(map(SPLIT_NUMBERS.fullmatch, r))]
    clean = [row for row in rows if not any(_left_over(cell, separator) for cell in row)]
    strict, loose = (sum(len(_numeric(row)) for row in part) for part in (clean, rows))
    headers = (row for row in sample if len(row) == len(sample[-1]) > 1 and not _numeric(row))
    return strict, loose, separator not in " ," or any(headers)


def _left_over(cell: str, separator: str) -> bool:
    """Blanks also pad other separators, as in `20, 1.5`, and stand inside labels."""
    if separator == " " and " " not in cell and not NUMBER.fullmatch(cell):
        return any(mark in cell for mark in ",;|")
    return separator.isspace() and cell != cell.strip(",;|")


def usual_columns(rows: list[Row]) -> frozenset[int]:
    """The columns in which most rows have their numbers."""
    counts = Counter(filter(None, (_numeric(row) for _, row in rows[:SAMPLE_ROWS][::-1])))
    if not counts:
        raise ValueError(
            "there are no rows of numbers (without units or spaces in them, or a # in front)"
        )
    return counts.most_common(1)[0][0]


def first_data_row(rows: list[Row], usual: frozenset[int]) -> int:
    """The first row with numbers where most rows have them, or a damaged row just above it."""
    start = next(index for index, (_, row) in enumerate(rows) if _numeric(row) >= usual)
    below = {cell for _, row in rows[start : start + SAMPLE_ROWS] for cell in enumerate(row)}

    def lacks_only_numbers(row: list[str]) -> bool:
        cells = [(column, cell) for column, cell in enumerate(row) if cell]
        return not any(column in usual for column, _ in cells) and not below.isdisjoint(cells)

    while start and (_numeric(row := rows[start - 1][1]) or lacks_only_numbers(row)):
        start -= 1
    return start
