"""The search for the system with the best ideal observer, within bounds and the dose budget."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy
import xarray as xr
from scipy.optimize import NonlinearConstraint, minimize

from idealobs.models._core.parts import described
from idealobs.models._core.random_streams import stream
from idealobs.observers.statistics.ratio_roc import expected_auc
from idealobs.studies.errors import place
from idealobs.studies.fingerprints import code_marks, digest
from idealobs.studies.results import run_study
from idealobs.studies.runner import Runner, runner
from idealobs.studies.scan.variations import quick_merit
from idealobs.studies.study import Study
from idealobs.studies.sweep import check_name

MAX_NUMBERS = 12
CASES = 5000  # a class, at most, for each trial
RAY_TOLERANCE = 0.1  # in a trial's log LRs: their errors average out of its AUC
TRIALS_PER_NUMBER = 40
RESOLUTION = 0.002  # of each range: where the search stops
NEAR = 0.01  # of a range, or of the tube's limit: an optimum this close is on it
LOAD_MARGIN = 0.998


class Range(NamedTuple):
    start: float
    low: float
    high: float


class _Trial(NamedTuple):
    merit: float  # an area, or a scan's d′
    load: float  # the largest fraction of the tube's limit; NaN if the system is impossible


@dataclass(frozen=True, eq=False)
class Search:
    """The search for the system with the best ideal observer.

    The numbers must change one system and nothing else. A quasi-random scan picks where SciPy's
    COBYQA starts. Every trial has the same random numbers and is judged by `expected_auc`, so the
    objective is smooth. If the task has a goal, that is its LROC or EROC area. A scanner is judged
    by its d′, from the quick route.

    Parameters
    ----------
    build
        The function that gives the study at a point, as `build(**point)`.
    ranges
        Each number's (start, low, high), by name, in the unit that `build` takes.
    worst_size
        For scans: whether d′ is that of the worst class of patient size, and not the population's.
    """

    build: Callable[..., Study]
    ranges: Mapping[str, tuple[float, float, float]]
    worst_size: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(self.ranges) <= MAX_NUMBERS:
            raise ValueError(
                f"a search needs from 1 to {MAX_NUMBERS} numbers to vary, each written like "
                "kvp = { start = 120, from = 80, to = 140 }"
            )
        for name, (start, low, high) in self.ranges.items():
            check_name(name)
            if not (low <= start <= high and low < high):
                raise ValueError(f"{name}: the start must lie within a range that rises")

    @cached_property
    def first(self) -> Study:
        return self.build(**{name: start for name, (start, _, _) in self.ranges.items()})

    @cached_property
    def nudged(self) -> dict[str, Study]:
        """The study with each number moved a little from its start."""
        starts, studies = {name: start for name, (start, _, _) in self.ranges.items()}, {}
        for name, (start, low, high) in self.ranges.items():
            nudged = start + (high - low) * (1e-3 if start < (low + high) / 2 else -1e-3)
            with place(f"{name} must be able to take any value in its range, but at {nudged:g}"):
                studies[name] = self.build(**starts | {name: nudged})
        return studies

    @cached_property
    def system(self) -> str:
        """The name of the system that the numbers change."""
        (rest, before), changed = _outline(self.first), set()
        for name, (others, after) in zip(
            self.nudged, map(_outline, self.nudged.values()), strict=True
        ):
            if others != rest:
                raise ValueError(f"only a system can be optimised, and {name} is not part of one")
            changed |= {k for k, system in after.items() if system != before[k]}
        if len(changed) != 1:
            raise ValueError(f"the numbers must change one system, and change {len(changed)}")
        return changed.pop()

    @property
    def fingerprint(self) -> str:
        ends = {name: list(map(float, values)) for name, values in self.ranges.items()}
        nudged = [described(study.systems[self.system]) for study in self.nudged.values()]
        return digest(self.first.fingerprint, self.system, nudged, ends, self.worst_size)

    def comparison(self, best: Mapping[str, float]) -> Study:
        """The study of two systems, `start` and `best`."""
        start, found = (study.systems[self.system] for study in (self.first, self.build(**best)))
        observers = dict.fromkeys([*self.first.observers, "ideal"])
        return self.first.changed(systems={"start": start, "best": found}, observers=[*observers])

    def run(self, client: Any = None) -> xr.DataTree:
        """`run_study` of the `comparison`, on cases that the search never saw. The group `search`
        has each number's `start`, `best` and whether that is `on_bound`, and every trial."""
        self.first.changed(observers=["ideal"]).check()
        self.first.check()
        if self.worst_size and not self.first.scanned:
            raise ValueError("only a study of scans has a worst patient size")
        trials = self._trials(runner(client).part(0, 0.9))
        best = max((point for point in trials if trials[point].load <= 1), key=trials.__getitem__)
        results = run_study(
            self.comparison(dict(zip(self.ranges, best, strict=True))), runner(client).part(0.9, 1)
        )
        start, low, high = np.array(list(self.ranges.values()), float).T
        merit, load = np.array(list(trials.values())).T
        columns = {"start": start, "low": low, "high": high, "best": np.array(best)}
        columns["on_bound"] = np.minimum(best - low, high - best) <= NEAR * (high - low)
        measure = "detectability" if self.first.scanned else "auc"
        results["search"] = xr.Dataset(
            {name: ("number", values) for name, values in columns.items()}
            | {"tried": (("trial", "number"), list(trials))}
            | {
                f"trial_{measure}": ("trial", np.where(np.isnan(load), np.nan, merit)),
                "allowed": ("trial", load <= 1),
            },
            {"number": list(self.ranges)},
            {
                "at_tube_limit": int(trials[best].load > 1 - NEAR),
                "worst_size": int(self.worst_size),
            },
        )
        results.attrs["fingerprint"] = self.fingerprint
        return results

    def _trials(self, on: Runner) -> dict[tuple[float, ...], _Trial]:
        start, low, high = np.array(list(self.ranges.values()), float).T
        decimals = (3 - np.floor(np.log10(high - low))).astype(int)  # as best.toml will state them
        trials = {tuple(start.tolist()): self._try(start, on.part(0, 0))}
        scan = scipy.stats.qmc.Sobol(len(start), rng=stream(self.first.seed, "scan")).random_base2(
            int(np.ceil(np.log2(6 * len(start))))
        )
        budget = TRIALS_PER_NUMBER * len(start)

        def trial(unit: np.ndarray) -> _Trial:
            rounded = np.clip(list(map(round, low + (high - low) * unit, decimals)), low, high)
            if (point := tuple(rounded.tolist())) not in trials:
                done = min(len(trials) / (len(scan) + budget), 1)
                trials[point] = self._try(rounded, on.part(done, done))
            return trials[point]

        units = [(start - low) / (high - low), *scan]
        allowed = [unit for unit in units if trial(unit).load <= 1] or units
        minimize(
            lambda unit: self._loss(trial(unit).merit),
            max(allowed, key=trial),
            method="COBYQA",
            bounds=[(0, 1)] * len(start),
            constraints=NonlinearConstraint(
                lambda unit: np.log(np.nan_to_num(trial(unit).load) + 1e-3),
                -np.inf,
                np.log(LOAD_MARGIN),
            ),
            options={"maxfev": budget, "initial_tr_radius": 0.2, "final_tr_radius": RESOLUTION},
        )
        return trials

    def _loss(self, merit: float) -> float:
        if self.first.scanned:
            return -100 * np.log(max(merit, 1e-9))
        return 100 * np.log(max(1 - merit, 1e-15))

    def _try(self, point: np.ndarray, on: Runner) -> _Trial:
        name = self.system
        try:
            study = self.build(**dict(zip(self.ranges, point.tolist(), strict=True)))
        except ValueError:  # such as thresholds that have crossed
            return _Trial(0 if self.first.task.goal or self.first.scanned else 0.5, np.nan)
        if study.scanned:
            return _Trial(quick_merit(study, name, self.worst_size, on), study.tube_load(name))
        system, cases = study.imaging[name], min(study.cases, CASES)
        alone = self.first.changed(
            systems={name: system.smoothed()}, dose=None, cases=cases, readers=1
        )
        if alone.rays and not (alone.tolerance or alone.task.goal):
            alone = alone.changed(tolerance=RAY_TOLERANCE)
        rated = on.rate(alone.in_passing(), [(name, "ideal")], "search")
        ratings = (rated[k].values.ravel() for k in ("log_lr", "joint_rating") if k in rated)
        return _Trial(expected_auc(*ratings), study.tube_load(name))


def _outline(study: Study) -> tuple[Any, dict[str, Any]]:
    """All but the systems, and each of them. A number may reach a user's code through a closure."""
    rest = [
        getattr(study, key) for key in type(study).model_fields if key not in ("systems", "name")
    ]
    systems = {
        name: (described(study.systems[name]), code_marks(bound))
        for name, bound in study.imaging.items()
    }
    return (described(rest), code_marks(rest), list(systems)), systems
