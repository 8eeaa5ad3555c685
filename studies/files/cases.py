"""Files of measurements or objects to score."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from idealobs.models.checks import BadValue, checked_rows
from idealobs.models.entry import unknown
from idealobs.observers.catalogue import choose_method, observer_named
from idealobs.observers.methods import BACKGROUND, OBJECTS
from idealobs.studies.chunks import chunk_size
from idealobs.studies.errors import place
from idealobs.studies.files.arrays import is_npy, map_array
from idealobs.studies.files.table import Table, read_table
from idealobs.studies.study import Study


def score_file(
    study: Study,
    path: Path,
    observer: str,
    system: str | None = None,
    objects: bool = False,
    progress: Callable[[float], object] = lambda done: None,
) -> xr.Dataset:
    """Score a file's cases: measurements in column order, or objects by their columns' names.

    The whole file is checked before any of it is scored.
    """
    sees = observer_named(observer).sees
    if objects and sees != OBJECTS:
        raise ValueError(f"the observer {observer!r} scores measurements; leave out --intrinsic")
    if system is not None and sees == OBJECTS:
        raise ValueError(f"the observer {observer!r} scores objects; leave out --system")
    if sees == BACKGROUND:
        raise ValueError(
            f"the observer {observer!r} needs the true background, which only `run` has"
        )
    setup = study.setup("" if sees == OBJECTS else _system(study, system))
    choose_method(observer, study.task, setup.system)
    names = study.task.variables if sees == OBJECTS else None
    check = partial(checked_rows, columns=names) if names else setup.system.checked

    with place(path):
        table = None if is_npy(path) else read_table(path)
        columns = [] if table is None else table.columns(names) if names else _in_order(table)
        data = map_array(path) if table is None else table.numbers(columns)
        if data.shape == ((len(names),) if names else setup.system.shape):
            data, table = data[None], None
        chunk = chunk_size(data.shape[1:]) if data.ndim > 1 and data.size else max(len(data), 1)

    def each_chunk[Result](work: Callable[[np.ndarray], Result], show: bool) -> list[Result]:
        results = []
        with place(path):
            for start in range(0, max(len(data), 1), chunk):
                try:
                    results.append(work(data[start : start + chunk]))
                except BadValue as bad:
                    raise ValueError(
                        f"{_where(bad, start, table, columns)}: {bad.problem}"
                    ) from bad
                if show:
                    progress(min((start + chunk) / len(data), 1))
        return results

    each_chunk(lambda part: len(check(part)), show=False)
    rate = study.prepared(observer, setup)
    return xr.concat(
        each_chunk(lambda part: rate(part).drop_dims("point", errors="ignore"), show=True), "case"
    )


def _where(bad: BadValue, start: int, table: Table | None, columns: list[int]) -> str:
    case, *within = bad.index
    if table is None or len(within) != 1:
        return f"at index {[start + case, *within]}"
    line, column = table.cells.index[start + case], table.cells.columns[columns[within[0]]]
    return f"line {line}, column {column + 1}"


def _in_order(table: Table) -> list[int]:
    """Measurements are matched by position, so a header that numbers them otherwise is an error."""
    names = [table.names[column] for column in table.numeric if table.names]
    numbered = [re.fullmatch(r"(?:y|exposure|bin)[ _]?(\d+)", name, re.I) for name in names]
    numbers = [int(match[1]) for match in numbered if match]
    if numbers != sorted(numbers) and max(numbers) <= len(names):  # larger ones are voltages
        raise ValueError(f"the columns ({', '.join(names)}) must be in the order of the system's")
    return table.numeric


def _system(study: Study, name: str | None) -> str:
    if name is None and len(study.systems) != 1:
        raise ValueError(
            f"choose a system with --system: {', '.join(study.systems) or 'there is none'}"
        )
    if name is not None and name not in study.systems:
        raise unknown("system", name, study.systems)
    return name or next(iter(study.systems))
