"""The one reader of tables of numbers, as people and spreadsheets save them.

It finds the separator, the decimal mark and the header, and skips titles, comments and empty rows.
A row that looks partly like data is never skipped: it is read, or reported with its line.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from idealobs.models.entry import position
from idealobs.studies.files.text import check_size, read_text

LIMIT_MB = 200
SAMPLE_ROWS = 500
MAX_SPARE_COLUMNS = 50
SEPARATORS = (";", "\t", "|", " ", ",")  # in order of preference, where two fit equally well
# While the layout is found, missing values, spreadsheet errors and numbers with thousands marks
# count as numbers too.
NUMBER = re.compile(
    r"[-+−]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)|n/?a|null|#(n/a|[a-z/0]+[!?])"
    r"|[-+−]?\d{1,3}(\.\d{3})+(,\d+)?|[-+−]?\d{1,3}(,\d{3})+(\.\d+)?"
    r"|[-+−]?\d{1,3}([ '’\xa0\u202f]\d{3})+([.,]\d+)?",
    re.I,
)
SPLIT_NUMBERS = re.compile(r"[-+−\d.,eE ]*\d([;\t|][-+−\d.,eE ]*\d)+")
SPACED = re.compile(r"\t\d{1,3} \d{3}\b|\d \d{3}([.,]\d+)?\t")  # 1 234 between tabs
GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234: a thousand and more, or one and a bit
SERIAL = re.compile(r"#\d+")  # an ID, not a comment
FOOTER = re.compile(r"(grand )?(total|sum|mean|average):?", re.I)

type Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """`cells` is text, indexed by line number. `headers` are rows that name its columns, and
    `preamble` is all the text above the data."""

    cells: pd.DataFrame
    headers: list[list[str]]
    separator: str
    preamble: str

    @property
    def names(self) -> list[str]:
        return self.headers[-1] if self.headers else []

    @property
    def numeric(self) -> list[int]:
        """The columns that are not purely text, such as notes or labels."""
        sample = self.cells.head(SAMPLE_ROWS)
        return [
            index
            for index, column in enumerate(sample)
            if not any(sample[column]) or any(map(NUMBER.fullmatch, sample[column]))
        ]

    def columns(self, names: Sequence[str]) -> list[int]:
        """Where the named columns are, whatever their letter case."""
        for header in self.headers[:-1]:  # the last may be a row of units
            if {name.casefold() for name in names} <= {name.casefold() for name in header}:
                return [position(name, header, "the columns") for name in names]
        return [position(name, self.names, "the named columns") for name in names]

    def named_by(self, is_name: Callable[[str], object]) -> "Table":
        """Without the header rows, such as units, below the last that has an expected name."""
        rows = (k for k, row in enumerate(self.headers, 1) if any(map(is_name, filter(None, row))))
        return replace(self, headers=self.headers[: max(rows, default=None)])

    def rows(self, chosen: slice | np.ndarray) -> "Table":
        return replace(self, cells=self.cells.iloc[chosen])

    def with_header(self) -> "Table":
        """Where a header is expected, a first row like `truth, 1, 2` is one."""
        first = list(self.cells.iloc[0])
        new = (
            not NUMBER.fullmatch(cell) and cell not in set(self.cells[column].iloc[1:])
            for column, cell in zip(self.cells, first, strict=True)
            if cell and self.cells[column].iloc[1:].head(SAMPLE_ROWS).duplicated().any()
        )
        return (
            self
            if self.headers or not any(new)
            else replace(self.rows(slice(1, None)), headers=[first])
        )

    def labels(self, column: int, allow_empty: bool = False) -> pd.Series:
        """A column as text, indexed by line."""
        cells = self.cells.iloc[:, column]
        if not allow_empty and (empty := cells == "").any():
            raise ValueError(f"line {empty.idxmax()}, column {cells.name + 1}: the cell is empty")
        return cells

    def numbers(self, columns: Sequence[int], infinite: bool = False) -> np.ndarray:
        """The chosen columns as numbers, of shape (row, column)."""
        chosen = self.cells.iloc[:, list(columns)]
        cells = pd.Series(chosen.to_numpy().ravel(), dtype=object)
        joined = "".join(cells)

        def fault(index: int, problem: str) -> ValueError:
            row, column = divmod(index, chosen.shape[1])
            cell = repr(cells[index][:40]) if cells[index] else "an empty cell"
            return ValueError(
                f"line {chosen.index[row]}, column {chosen.columns[column] + 1}: {cell} {problem}"
            )

        if "," in joined or ("." in joined and self.separator == ";"):
            marked = cells[cells.str.contains("," if "," in joined else ".", regex=False)]
            both = "," in joined and "." in joined
            if both or marked.str.fullmatch(GROUPED).all():
                beside = f", beside {next(c for c in cells if '.' in c)[:40]!r}" if both else ""
                raise fault(
                    marked.index[0],
                    f"has a mark that could be a decimal or a thousands separator{beside}; save "
                    "the "
                    "numbers with commas between them, decimal points and no thousands separators",
                )
        plain = cells
        if "," in joined or "−" in joined:
            plain = cells.str.translate(str.maketrans(",−", ".-"))
        parsed = pd.to_numeric(plain, errors="coerce").to_numpy(float)
        valid = ~np.isnan(parsed) if infinite else np.isfinite(parsed)
        if not valid.all():
            raise fault(
                int(valid.argmin()), "is not a number" if infinite else "is not a finite number"
            )
        return plain.to_numpy().astype(float).reshape(chosen.shape)


def read_table(path: Path, after: re.Pattern[str] | None = None) -> Table:
    """If a row is the marker `after`, the data starts below it."""
    if path.suffix.casefold() == ".xlsx":
        separator, rows = ",", _workbook_rows(path)
    else:
        text = read_text(path, LIMIT_MB)
        separator = max(SEPARATORS, key=lambda separator: _numbers_seen(text, separator))
        rows = list(_text_rows(text, separator))
    marks = (
        k
        for k, (_, row) in enumerate(rows[:SAMPLE_ROWS], 1)
        if after and after.fullmatch(_text(row))
    )
    marker = next(marks, 0)
    start = marker + _first_data_row(rows[marker:], usual := _usual(rows[marker:]))
    body = [row for row in rows[start:] if not _is_comment(row[1])]
    widths = Counter(len(row) for _, row in body)
    _check_comments(rows[min(start, marker + 1) :], usual, typical := widths.most_common(1)[0][0])
    if (width := max(widths)) > typical + MAX_SPARE_COLUMNS:
        line = next(line for line, row in body if len(row) == width)
        raise ValueError(f"line {line} has {width} cells, far more than the other rows")
    padded = [row + [""] * (width - len(row)) for _, row in body]
    cells = pd.DataFrame(padded, [line for line, _ in body], dtype=object)
    filled = {column for column in cells if any(cells[column])}
    if any(map(FOOTER.fullmatch, body[-1][1])):
        raise ValueError(f"line {body[-1][0]} looks like a summary of the rows above; remove it")
    above = [
        bare
        for _, row in rows[marker:start]
        if len(bare := _uncommented(row, separator)) == width or not _is_comment(row)
    ]
    headers = [
        row for row in above if sum(map(bool, row)) >= max(len(filled) - 1, min(len(filled), 2))
    ]
    named = {column for column, name in enumerate(headers[-1] if headers else []) if name}
    used = sorted(filled | (named if named >= filled else set()))
    return Table(
        cells.reindex(columns=used, fill_value=""),
        [[header[column] if column < len(header) else "" for column in used] for header in headers],
        separator,
        "\n".join(_text(row) for _, row in rows[:start]),
    )


def _text(row: list[str]) -> str:
    return " ".join(row).strip()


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


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not (NUMBER.fullmatch(row[0]) or SERIAL.fullmatch(row[0]))


def _check_comments(rows: list[Row], usual: frozenset[int], width: int) -> None:
    """Refuse a row that could as well be a labelled case as one that was commented out."""
    for line, row in rows:
        if row[0].startswith("#") and (
            SERIAL.fullmatch(row[0])
            if 0 in usual
            else _is_comment(row) and len(row) == width and _numeric(["", *row[1:]]) >= usual
        ):
            raise ValueError(
                f"line {line} starts with #, but looks like data; remove the row, or the #"
            )


def _uncommented(row: list[str], separator: str) -> list[str]:
    """NumPy writes its header as a comment."""
    return row[1:] if (row[0], separator) == ("#", " ") else [row[0].lstrip("# "), *row[1:]]


def _numeric(row: list[str]) -> frozenset[int]:
    if _is_comment(row):
        return frozenset()
    return frozenset(column for column, cell in enumerate(row) if NUMBER.fullmatch(cell))


def _numbers_seen(text: str, separator: str) -> int:
    """How many numbers the last rows of a sample have; a title's numbers do not count."""
    sample = list(islice(_text_rows(text[:1_000_000], separator), SAMPLE_ROWS))
    rows = [row for _, row in sample[len(sample) // 2 :]]
    # Decimal commas can pass for separators, but then the true one is left inside a cell.
    return sum(len(_numeric(row)) for row in rows if not any(map(SPLIT_NUMBERS.fullmatch, row)))


def _usual(rows: list[Row]) -> frozenset[int]:
    """The columns in which most rows have their numbers."""
    counts = Counter(filter(None, (_numeric(row) for _, row in rows[:SAMPLE_ROWS][::-1])))
    if not counts:
        raise ValueError(
            "there are no rows of numbers (without units or spaces in them, or a # in front)"
        )
    return counts.most_common(1)[0][0]


def _first_data_row(rows: list[Row], usual: frozenset[int]) -> int:
    """The first row with numbers where most rows have them, or a damaged row just above it."""
    start = next(index for index, (_, row) in enumerate(rows) if _numeric(row) >= usual)
    while start and _numeric(rows[start - 1][1]):
        start -= 1
    return start
