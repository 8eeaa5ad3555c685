"""Files of measurements or objects to score."""

import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import xarray as xr

from idealobs.models._core.checks import BadValue, checked_rows
from idealobs.models._core.parameters import unknown
from idealobs.models.space import QUANTITIES
from idealobs.observers.base import BACKGROUND, OBJECTS, Observer
from idealobs.observers.catalogue import choose_method, fitting_method
from idealobs.observers.fit_checks.plausibility import Impossible, Plausibility, Rate
from idealobs.observers.sources import Simulation
from idealobs.studies.chunks import chunk_size
from idealobs.studies.errors import place
from idealobs.studies.files.arrays import is_npy, map_array
from idealobs.studies.files.table import Table, read_table
from idealobs.studies.study import Study
from idealobs.studies.training import trained_file, with_training

FIRST_CASES = 64


def score_file(
    study: Study,
    path: Path,
    observer: str,
    system: str | None = None,
    objects: bool = False,
    progress: Callable[[float], object] = lambda done: None,
    trained: Path | None = None,
) -> xr.Dataset:
    """Score a file's cases: measurements in column order, or objects by their columns' names.

    The whole file's numbers are checked before any is scored. A case that the system cannot have
    produced is an error too. `trained` is a run's folder, or the file of one of its observers.
    """
    sees = (own := study.observer_for(observer)).sees
    if objects and sees != OBJECTS:
        raise ValueError(f"the observer {observer!r} scores measurements; leave out --intrinsic")
    if system is not None and sees == OBJECTS:
        raise ValueError(f"the observer {observer!r} scores objects; leave out --system")
    if sees == BACKGROUND:
        raise ValueError(
            f"the observer {observer!r} needs the true background, which only `run` has"
        )
    source = study.source("" if sees == OBJECTS else _system(study, system))
    choose_method(own, study.task, source.system)
    if trained:
        if not own.saved:
            raise ValueError(f"the observer {observer!r} is never saved; leave out --trained")
        with place(trained := trained_file(trained, (_system(study, system), observer))):
            with_training(own, contents := trained.read_bytes()).check(source)
    names = study.task.variables if sees == OBJECTS else None
    check = partial(checked_rows, columns=names) if names else source.system.checked

    with place(path):
        table = None if is_npy(path) else read_table(path)
        columns = [] if table is None else table.columns(names) if names else _in_order(table)
        in_pairs = not names and source.system.is_complex
        data = map_array(path, in_pairs) if table is None else table.numbers(columns)
        if data.shape == source.shape[: -1 if np.iscomplexobj(data) else None]:
            data, table = data[None], None
        chunk = chunk_size(data.shape[1:]) if data.ndim > 1 and data.size else max(len(data), 1)

    def each_chunk[Result](work: Callable[[np.ndarray], Result], show: bool) -> list[Result]:
        """The first chunk is short, so that a file that is wrong throughout fails at once."""
        results, starts = [], sorted({0, *range(min(FIRST_CASES, chunk), len(data), chunk)})
        with place(path):
            for start, stop in pairwise([*starts, len(data)]):
                try:
                    results.append(work(data[start:stop]))
                except BadValue as bad:
                    where = _where(bad.index, start, table, columns)
                    raise ValueError(f"{where}: {bad.problem}") from bad
                except Impossible as found:
                    raise ValueError(_impossible(found, start, table, stop < len(data))) from found
                if show:
                    progress(stop / len(data))
        return results

    each_chunk(lambda part: len(check(part)), show=False)
    rate = study.prepared(observer, source, trained=contents if trained else None)
    if sees != OBJECTS and not study.scanned:  # a scan's observers make their own check
        rate = _only_if_possible(study, source, own, rate)
    parts = each_chunk(lambda part: rate(part).drop_dims("point", errors="ignore"), show=True)
    return xr.concat(parts, "case").drop_vars("log_density", errors="ignore")


def _only_if_possible(study: Study, source: Simulation, observer: Observer, rate: Rate) -> Rate:
    exact = None
    if study.task.h0.space.kind == QUANTITIES and fitting_method(
        "ideal", study.task, source.system
    ):
        exact = rate if observer.exact else study.prepared("ideal", source)
    plausibility = Plausibility(study.task, source.system, exact)

    def checked(data: np.ndarray) -> xr.Dataset:
        scores = plausibility.check(data := source.system.checked(data))
        return scores if scores is not None and exact is rate else rate(data)

    return checked


def _impossible(found: Impossible, start: int, table: Table | None, more: bool) -> str:
    def name(case: int) -> str:
        row = f"row {start + case + 1}"
        return row if table is None else f"{row} (line {table.cells.index[start + case]})"

    named = "; ".join(f"{name(case)}, where {cause}" for case, cause in found.causes.items())
    others = found.count - len(found.causes)
    rest = f"; and {'at least ' * more}{others:,} more" if others else ""
    return f"the study's patients and system cannot have produced {named}{rest}"


def _where(index: tuple[int, ...], start: int, table: Table | None, columns: list[int]) -> str:
    case, *within = index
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
