"""A file's rows of cells, and which of them are comments or data, for the table reader."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

from idealobs.studies.files.text import check_size, read_text

LIMIT_MB = 200
SAMPLE_ROWS = 500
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


def read_rows(path: Path) -> tuple[str, list[Row]]:
    """The separator, and the rows that are not empty."""
    if path.suffix.casefold() == ".xlsx":
        return ",", _workbook_rows(path)
    text = read_text(path, LIMIT_MB)
    separator = max(SEPARATORS, key=lambda separator: _numbers_seen(text, separator))
    return separator, list(_text_rows(text, separator))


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
    try:
        workbook = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (BadZipFile, KeyError) as error:
        raise ValueError("this is not an Excel workbook") from error
    sheets = {}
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


def _numbers_seen(text: str, separator: str) -> tuple[int, int, int]:
    """How many numbers the last rows of a sample have, first in the rows where no other separator
    is left over; a title's numbers do not count. Then, how many rows are of one width."""
    sample = list(islice(_text_rows(text[:1_000_000], separator), SAMPLE_ROWS))
    rows = [row for _, row in sample[len(sample) // 2 :]]
    # Decimal commas can pass for separators, but then the true one is left inside a cell.
    rows = [row for row in rows if not any(map(SPLIT_NUMBERS.fullmatch, row))]
    clean = [row for row in rows if not any(_left_over(cell, separator) for cell in row)]
    strict, loose = (sum(len(_numeric(row)) for row in part) for part in (clean, rows))
    widths = Counter(len(row) for _, row in sample if len(row) > 1)
    return strict, loose, max(widths.values(), default=0)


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
