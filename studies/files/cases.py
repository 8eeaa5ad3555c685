"""Tables of measurements or objects to score."""

import re
from pathlib import Path

import numpy as np
import xarray as xr

from idealobs.models.entry import unknown
from idealobs.models.systems import BadValue, System
from idealobs.observers.catalogue import choose_method, observe, observer_named
from idealobs.studies.errors import place
from idealobs.studies.files.table import LIMIT_MB, Table, read_table
from idealobs.studies.files.text import check_size
from idealobs.studies.study import Study


def score_file(
    study: Study, path: Path, observer: str, system: str | None = None, objects: bool = False
) -> xr.Dataset:
    """Score a file's rows: measurements in column order, or objects by their columns' names."""
    sees_objects = observer_named(observer).sees_objects
    if objects and not sees_objects:
        raise ValueError(f"the observer {observer!r} scores measurements; leave out --intrinsic")
    if system is not None and sees_objects:
        raise ValueError(f"the observer {observer!r} scores objects; leave out --system")
    chosen = None if sees_objects else _system(study, system)
    choose_method(observer, study.task, chosen)

    def score(data: np.ndarray) -> xr.Dataset:
        return observe(observer, study.task, chosen, data, study.tolerance, study.seed)

    with place(path):
        if path.suffix.casefold() == ".npy":
            check_size(path, LIMIT_MB)
            return score(_array(path))
        table = read_table(path)
        columns = table.columns(study.task.variables) if sees_objects else _in_order(table)
        try:
            return score(table.numbers(columns))
        except BadValue as bad:
            line, column = table.cells.index[bad.case], table.cells.columns[columns[bad.column]]
            raise ValueError(f"line {line}, column {column + 1}: {bad.problem}") from bad


def _in_order(table: Table) -> list[int]:
    """Measurements are matched by position, so a header that numbers them otherwise is an error."""
    names = [table.names[column] for column in table.numeric if table.names]
    numbered = [re.fullmatch(r"(?:y|exposure|bin)[ _]?(\d)", name, re.I) for name in names]
    numbers = [match[1] for match in numbered if match]
    if numbers != sorted(numbers):
        raise ValueError(f"the columns ({', '.join(names)}) must be in the order of the system's")
    return table.numeric


def _system(study: Study, name: str | None) -> System:
    if name is None and len(study.systems) > 1:
        raise ValueError(f"choose a system with --system: {', '.join(study.systems)}")
    if name is not None and name not in study.systems:
        raise unknown("system", name, study.systems)
    return study.systems[name or next(iter(study.systems))]


def _array(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.kind not in "iuf":
        raise ValueError(f"the array holds {array.dtype}, not real numbers")
    return array
