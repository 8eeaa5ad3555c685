"""One study at every point of a grid of numbers, on common random numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from idealobs.models._core.parts import Memo, described, is_ours, own_parts
from idealobs.studies.areas import Area
from idealobs.studies.chunks import Work, columns
from idealobs.studies.errors import explain
from idealobs.studies.fingerprints import digest, fingerprint
from idealobs.studies.precision import FIRST_CASES, to_precision
from idealobs.studies.refits import Watched, exact_rows, refit_aucs
from idealobs.studies.results import CHAINS, descriptions, stamped, with_bounds
from idealobs.studies.runner import Runner, runner
from idealobs.studies.scan.results import sweep_scans
from idealobs.studies.study import MAX_SCORES, Pair, Study
from idealobs.studies.summary import COLUMNS, auc_columns

MAX_POINTS = 10_000
PILOT_SHARE = 0.2  # of the points, at the most
REFITTED = 4  # of the highest results
RESERVED = {
    *("result", "reader", "case", "log_lr", "error", "truth", "utility", "joint_rating", "refused"),
    *("exact", "group"),
    *("dose", "population", "exposure", "sample", "quantity", "candidate", "row_mm", "column_mm"),
    *COLUMNS,
}

type Place = tuple[int, int]  # a result and a point


@dataclass(frozen=True, eq=False)
class Sweep:
    """A study at every point of a grid.

    Let `build` reuse one `Task` if the task does not change: then the objects are drawn once, and
    an observer that the numbers do not affect is scored once.

    Parameters
    ----------
    build
        The function that gives the study at a point, as `build(**point)`.
    axes
        The values of each number, by name, in the unit that `build` takes.
    """

    build: Callable[..., Study]
    axes: Mapping[str, Sequence[float]]

    def __post_init__(self) -> None:
        for name, values in self.axes.items():
            check_name(name)
            if not 0 < len(set(values)) == len(values):
                raise ValueError(f"{name} needs at least one value, and none twice")
        if not 0 < prod(self.shape) * bool(self.axes) <= MAX_POINTS:
            raise ValueError(f"a sweep needs from 1 to {MAX_POINTS:,} points")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @cached_property
    def studies(self) -> list[Study | str]:
        """The study at each point, or why there is none."""
        studies: list[Study | str] = []
        for values in product(*self.axes.values()):
            try:
                study = self.build(**dict(zip(self.axes, values, strict=True)))
                study.check()
            except ValueError as error:
                studies.append(explain(error))
                continue
            if (total := study.scores * prod(self.shape)) > MAX_SCORES:
                raise ValueError(
                    f"the sweep asks for {total:,} scores; the limit is {MAX_SCORES:,}"
                )
            studies.append(study)
        return studies

    @cached_property
    def first(self) -> Study:
        """The first point that can be run."""
        studies = [study for study in self.studies if isinstance(study, Study)]
        if not studies:
            raise ValueError(self.studies[0])
        if len({(s.cases, s.auc_se, s.readers, *s.pairs) for s in studies}) > 1:
            raise ValueError("every point needs the same cases, readers, systems and observers")
        return studies[0]

    @property
    def fingerprint(self) -> str:
        axes = {name: list(map(float, values)) for name, values in self.axes.items()}
        memo: Memo = {}
        points = [s if isinstance(s, str) else fingerprint(s, memo) for s in self.studies]
        return digest(axes, points)

    def run(self, client: Any = None) -> xr.DataTree:
        """`run_study`'s variables with a dimension for each axis, and `auc`, `auc_se`, `auc_low`
        and `auc_high`. A point that cannot be run has NaN, and its reason in `refused`."""
        first, on = self.first, runner(client)
        if first.scanned:
            axes = {name: list(values) for name, values in self.axes.items()}
            results: Any = sweep_scans(self.studies, axes, on)
            results.attrs["fingerprint"] = self.fingerprint
            return results
        points = len(self.studies)
        own = points / (first.task.refit_count + points)
        if first.auc_se:
            most = first.most_cases(points)
            pilot = self._pilot_cases(first.auc_se, most, on.part(0, 0))
            results = to_precision(first.auc_se, most, self._rate_size, on.part(0, own), pilot)
            first = first.of_size(results.sizes["case"] // 2)
        else:
            results = self._rate(on.part(0, own))
        root = stamped(results, first).assign_attrs(fingerprint=self.fingerprint)
        aucs = results["auc"].values.reshape(len(first.pairs), points)
        refits = refit_aucs(self._highest(aucs, set(self._plan()[1].values())), on.part(own, 1))
        groups = {"/": root, **descriptions(first), "refits": refits}
        return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})

    def _pilot_cases(self, auc_se: float, most: int, on: Runner) -> int:
        """What the grid's corners need, so that a large grid is seldom rated more than once."""
        ends = {name: sorted({min(values), max(values)}) for name, values in self.axes.items()}
        corners = replace(self, axes=ends)
        if PILOT_SHARE * len(self.studies) < prod(corners.shape):
            return FIRST_CASES
        if not any(isinstance(study, Study) for study in corners.studies):
            return FIRST_CASES
        return to_precision(auc_se, most, corners._rate_size, on).sizes["case"] // 2

    def _rate_size(self, cases: int, on: Runner) -> xr.Dataset:
        return replace(self, build=lambda **point: self.build(**point).of_size(cases))._rate(on)

    def _rate(self, on: Runner) -> xr.Dataset:
        first = self.first
        head = len(first.pairs), len(self.studies)
        arrays: dict[str, np.ndarray] = {
            k: np.full((*head, first.readers, 2 * first.cases), np.nan, t)
            for k, t in columns(first).items()
        }
        arrays |= {
            name: np.full(head, np.nan) for name in ("cramer_rao_sd", "tolerance", *COLUMNS[2:7])
        }
        works, sources = self._plan()
        for number, rated in on.rate_all([work for work, _, _ in works]):
            work, rows, point = works[number]
            rated = with_bounds(work.study, rated)
            if number == 0:  # it has every pair
                labels = rated.drop_dims(CHAINS, errors="ignore")
            for name in *columns(first), "cramer_rao_sd", "tolerance":
                arrays[name][rows, point] = rated[name]
            for own, row in enumerate(rows):
                found = auc_columns(Area.of(rated, own))
                for name in COLUMNS[2:7]:
                    arrays[name][row, point] = found[name]
        for place, source in sources.items():
            for array in arrays.values():
                array[place] = array[source]

        def on_grid(array: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
            dims = ("result", *self.axes, "reader", "case")[: array.ndim + len(self.axes) - 1]
            return dims, array.reshape(len(array), *self.shape, *array.shape[2:])

        refused = np.reshape([s if isinstance(s, str) else "" for s in self.studies], self.shape)
        results = labels.assign(
            {k: (*on_grid(v), labels[k].attrs if k in labels else {}) for k, v in arrays.items()}
        )
        results = results.assign(refused=(tuple(self.axes), refused))
        return results.assign_coords({name: list(v) for name, v in self.axes.items()})

    def _highest(self, auc: np.ndarray, places: set[Place]) -> list[Watched]:
        """The best results of the exact observers: the systems', if there are any."""
        exact, points = exact_rows(self.first), list(product(*self.axes.values()))
        rows = [row for row in exact if self.first.pairs[row][0]] or exact
        ranked = sorted((p for p in places if p[0] in rows), key=lambda p: (-auc[p], p))
        return [
            Watched(study, [row], ", ".join(map("{} = {:g}".format, self.axes, points[point])))
            for row, point in ranked[:REFITTED]
            if isinstance(study := self.studies[point], Study)
        ]

    def _plan(self) -> tuple[list[tuple[Work, list[int], int]], dict[Place, Place]]:
        """Each work with its rows and its point, and for every result the place where it is
        rated."""
        works, sources, firsts = [], {}, {}  # type: ignore[var-annotated]
        for point, study in enumerate(self.studies):
            if isinstance(study, Study):
                keys = [_identity(study, pair) for pair in study.pairs]
                if rows := [row for row, key in enumerate(keys) if key not in firsts]:
                    pairs = tuple(study.pairs[k] for k in rows)
                    works.append((Work(study.in_passing(), pairs), rows, point))
                for row, key in enumerate(keys):
                    sources[row, point] = firsts.setdefault(key, (row, point))
        return works, sources


def check_name(name: str) -> None:
    if not (name.isidentifier() and name.isascii()):
        raise ValueError(f"{name!r} cannot name a varied number: use letters, digits and _")
    if name in RESERVED:
        raise ValueError(f"the results already use the name {name!r}; try '{name}_value'")


def _identity(study: Study, pair: Pair) -> tuple[Any, ...]:
    """Equal at two points only if the pair's ratings are."""
    system, observer = pair
    settings = study.seed, study.tolerance, study.chosen[observer]
    stated = *settings, study.systems.get(system), study.dose if system else None
    own = [part for _, part in own_parts(stated)] + [study] * (not is_ours(type(study)))
    return study.task, observer, described((settings, study.imaging.get(system))), *map(id, own)
