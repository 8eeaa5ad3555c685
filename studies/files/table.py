"""The one reader of tables of numbers, as people and spreadsheets save them.

It finds the separator, the decimal mark and the header, and skips titles, comments and empty rows.
A row that looks partly like data is never skipped: it is read, or reported with its line.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from idealobs.models._core.parameters import position
from idealobs.studies.files.rows import (
    MISSING,
    NUMBER,
    SAMPLE_ROWS,
    Row,
    check_comments,
    first_data_row,
    is_comment,
    read_rows,
    uncommented,
    usual_columns,
)

MAX_SPARE_COLUMNS = 50
LONGEST_NAME = 200
ROWS_AT_ONCE = 20_000
FEWEST_TO_TELL = 10  # rows, to tell a header of numbers from data
FRACTION = re.compile(r"[.,]\d|\de-", re.I)
GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234: a thousand and more, or one and a bit
FOOTER = re.compile(r"(grand )?(total|sum|mean|average):?", re.I)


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

    @cached_property
    def numeric(self) -> list[int]:
        """The columns that are neither purely text, such as notes or labels, nor wholly empty."""
        return [k for k, column in enumerate(self.cells.to_numpy().T) if _has_numbers(column)]

    @property
    def measured(self) -> list[int]:
        """`numeric`, without the unnamed column of row numbers that pandas and R put first."""
        first = self.cells.iloc[:, 0]
        counted = self.names[:1] == [""] and any(_counts_from(start, first) for start in (0, 1))
        return self.numeric[1:] if counted and len(self.numeric) > 1 else self.numeric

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

    def numbers(
        self, columns: Sequence[int], infinite: bool = False, missing: bool = False
    ) -> np.ndarray:
        """The chosen columns as numbers, of shape (row, column). With `missing`, a cell that is
        empty, NA, NaN or null gives NaN."""
        chosen = self.cells.iloc[:, list(columns)]
        cells = pd.Series(chosen.to_numpy().ravel(), dtype=object)
        joined = "".join(cells.tolist())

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
        if joined.isascii() and "_" not in joined:  # which Python would take in a number
            with suppress(ValueError):
                if np.isfinite(parsed := plain.to_numpy().astype(float)).all():
                    return parsed.reshape(chosen.shape)
        parsed = pd.to_numeric(plain, errors="coerce").to_numpy(float)
        valid = ~np.isnan(parsed) if infinite else np.isfinite(parsed)
        if missing:
            absent = ~valid
            absent[absent] = [bool(MISSING.fullmatch(cell)) for cell in cells[absent]]
            plain, valid = plain.mask(absent, "nan"), valid | absent
        if not valid.all():
            raise fault(
                int(valid.argmin()), "is not a number" if infinite else "is not a finite number"
            )
        return plain.to_numpy().astype(float).reshape(chosen.shape)


def read_table(
    path: Path, after: re.Pattern[str] | None = None, numbers_on_top: bool = False
) -> Table:
    """If a row is the marker `after`, the data starts below it. With `numbers_on_top`, a first row
    of numbers is kept with the data, even if it looks like a header."""
    separator, rows, regular = read_rows(path)
    marks = (
        k
        for k, (_, row) in enumerate(rows[:SAMPLE_ROWS], 1)
        if after and after.fullmatch(_text(row))
    )
    marker = next(marks, 0)
    start = marker + first_data_row(rows[marker:], usual := usual_columns(rows[marker:]))
    body = [row for row in rows[start:] if not is_comment(row[1])]
    if not (numbers_on_top or start) and _is_numbered_header(body):
        start, body = 1, body[1:]
    widths = Counter(len(row) for _, row in body) + Counter({regular.shape[1]: len(regular)})
    check_comments(rows[min(start, marker + 1) :], usual, typical := widths.most_common(1)[0][0])
    if (width := max(widths)) > typical + MAX_SPARE_COLUMNS:
        line = next(line for line, row in body if len(row) == width)
        raise ValueError(f"line {line} has {width} cells, far more than the other rows")
    if (width - MAX_SPARE_COLUMNS) * widths.total() > 2 * sum(k * n for k, n in widths.items()):
        raise ValueError(f"the rows have from {min(widths)} to {width} cells, which is no table")
    padded = [row + [""] * (width - len(row)) for _, row in body]
    cells = pd.DataFrame(padded, [line for line, _ in body], dtype=object)
    filled = {column for column, found in enumerate(zip(*padded, strict=True)) if any(found)}
    if len(regular):
        cells = pd.concat([cells, regular.reindex(columns=cells.columns, fill_value="")])
        filled |= {column for column in regular if any(regular[column].to_numpy())}
    if any(map(FOOTER.fullmatch, cells.iloc[-1])):
        raise ValueError(
            f"line {cells.index[-1]} looks like a summary of the rows above; remove it"
        )
    above = [
        bare
        for _, row in rows[marker:start]
        if len(bare := uncommented(row, separator)) == width or not is_comment(row)
    ]
    headers = [
        row for row in above if sum(map(bool, row)) >= max(len(filled) - 1, min(len(filled), 2))
    ]
    named = {column for column, name in enumerate(headers[-1] if headers else []) if name}
    used = sorted(filled | (named if named >= filled else set()))
    return Table(
        cells.reindex(columns=used, fill_value=""),
        [[row[k][:LONGEST_NAME] if k < len(row) else "" for k in used] for row in headers],
        separator,
        "\n".join(_text(row) for _, row in rows[:start]),
    )


def write_numbers(table: pd.DataFrame, file: TextIO) -> None:
    """As CSV, to ten digits, with NaN as an empty cell. pandas takes several times as long."""
    line = ",".join("%.10g" if kind.kind == "f" else "%s" for kind in table.dtypes) + "\n"
    file.write(",".join(table.columns) + "\n")
    for start in range(0, len(table), ROWS_AT_ONCE):
        cells = table.iloc[start : start + ROWS_AT_ONCE].to_numpy(object)
        file.write((line * len(cells) % tuple(cells.ravel().tolist())).replace("nan", ""))


def _counts_from(start: int, cells: Iterable[str]) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _is_numbered_header(rows: list[Row]) -> bool:
    """Whether the first row is pandas's `0,1,2`. Any other whole numbers that stand above nothing
    but fractions could be names, such as tube voltages, or data."""
    (line, first), below = rows[0], [row for _, row in rows[1:SAMPLE_ROWS]]
    names = first if first[0] else first[1:]
    if not (below and all(map(str.isdecimal, names))):
        return False
    counting = _counts_from(0, names)
    if counting and not first[0] and _counts_from(0, (row[0] for row in below)):
        return True
    fractions = [
        len(below) >= FEWEST_TO_TELL and all(map(FRACTION.search, column))
        for column in zip(*below, strict=False)
    ]
    if counting and len(names) > 1 and all(fractions):
        return True
    if any(fractions) if counting else all(fractions) and len(set(names)) == len(names) > 1:
        raise ValueError(
            f"line {line} has only whole numbers, unlike the rows below, and could be a header; "
            "name the columns with words or, if it is data, put such a header above it"
        )
    return False


def _has_numbers(column: np.ndarray) -> bool:
    sample = list(islice(filter(None, column), SAMPLE_ROWS))
    stated = [cell for cell in sample if not MISSING.fullmatch(cell)]
    return any(map(NUMBER.fullmatch, stated or sample))


def _text(row: list[str]) -> str:
    return " ".join(row).strip()
