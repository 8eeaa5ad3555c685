"""The dose at which one system has the ideal AUC of another."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtri

from idealobs.models._core.parameters import unknown
from idealobs.models.systems.base import System
from idealobs.observers.catalogue import choose_method
from idealobs.observers.statistics.ratio_roc import expected_auc
from idealobs.studies.areas import RATIOS, Area
from idealobs.studies.errors import place
from idealobs.studies.runner import Runner, runner
from idealobs.studies.study import USUAL_CASES, Study

WIDEST_FACTOR = 1024
GROUPS = 20  # of cases, whose spread gives the interval
FEWEST_CASES = 5 * GROUPS
REPORT_CASES, SLOW_REPORT_CASES = 2048, 256
RANKING_CASES = 250_000  # of a class, that say which system is to be matched
USUAL_SLOPE = 0.2  # of log d′ in log dose: a half if quantum noise is all, and less with anatomy
SLOPE_STEP = 0.15  # in log dose, as are the two below
FINE, ROUGH = 0.01, 0.05  # a last step of this size is taken without a trial
HIGHEST_AUC = 1 - 1e-6

type Rate = Callable[[System], np.ndarray]  # the ideal log LRs of both classes


class Match(NamedTuple):
    """A multiple of a system's dose, with a 95% interval. It is infinite if no dose up to 1,024
    times is enough, and 0 if a 1,024th still is."""

    factor: float
    low: float
    high: float


def matching_dose(study: Study, system: str, target: str, client: Any = None) -> Match:
    """The dose at which `system` has the ideal AUC that `target` has at its own.

    Parameters
    ----------
    study
        The study that has both systems.
    system
        The name of the system whose dose is changed.
    target
        The name of the system to match.
    client
        A Dask `Client` whose workers rate the cases, or a `Runner`. By default, this process does.
    """
    for name in system, target:
        if name not in study.systems:
            raise unknown("system", name, study.systems)
    if study.scanned:
        from idealobs.studies.scan.matching import matching_scan_dose

        study.check()
        found: Any = matching_scan_dose(study, system, target, runner(client))
        return found
    if study.cases < FEWEST_CASES:
        raise ValueError(f"matching a dose needs at least {FEWEST_CASES} cases in each class")
    study.check()
    with place(f"system {system!r}"):
        study.imaging[system].at_dose(1)  # a system without a dose fails here, before any work
    cases = min(study.cases, USUAL_CASES) if study.auc_se else study.cases
    rate = _rater(study, cases, "match", runner(client))
    if expected_auc(goal := rate(study.imaging[target])) > HIGHEST_AUC:
        raise ValueError(f"{target!r} has an AUC of 1, which gives nothing to match")
    imaging = study.imaging[system]
    return _match(goal, rate(imaging), imaging, rate, FINE)


def matches_to_best(study: Study, ratings: xr.Dataset, on: Runner) -> xr.Dataset | None:
    """For each other system that has a dose: `factor`, `low` and `high`, from the run's first
    cases. The attribute `best` names the system with the highest ideal AUC."""
    rows = {
        str(ratings["system"].values[k]): k for k in np.flatnonzero(ratings["observer"] == "ideal")
    }
    dosed = [name for name in rows if _has_dose(study.imaging[name])]
    if len(rows) < 2 or not dosed or study.cases < FEWEST_CASES:
        return None
    each = min(study.cases, RANKING_CASES)
    ranked = ratings.isel(case=np.r_[:each, study.cases : study.cases + each])
    areas = {name: Area.of(ranked, row) for name, row in rows.items()}
    best = max(areas, key=lambda name: areas[name].reported.value)
    if areas[best].basis != RATIOS or areas[best].reported.value > HIGHEST_AUC:
        return None
    slow = choose_method("ideal", study.task, study.imaging[best]).cases_at_once
    images = study.task.h0.space.field_of_view
    cases = min(study.cases, SLOW_REPORT_CASES if slow or images else REPORT_CASES)
    first = {k: area.log_lr[0].reshape(2, -1)[:, :cases].ravel() for k, area in areas.items()}
    rate = _rater(study, cases, "", on)
    found = {
        name: _match(first[best], first[name], study.imaging[name], rate, ROUGH)
        for name in dosed
        if name != best and areas[name].basis == RATIOS
    }
    columns = dict(zip(Match._fields, np.transpose(list(found.values())), strict=False))
    matched = {name: ("matched", values) for name, values in columns.items()}
    return xr.Dataset(matched, {"matched": list(found)}, {"best": best, "cases": cases}) or None


def _has_dose(system: System) -> bool:
    try:
        system.at_dose(1)
    except ValueError:
        return False
    return True


def _rater(study: Study, cases: int, purpose: str, on: Runner) -> Rate:
    task = replace(study.task, goal=None) if study.task.goal else study.task
    settings = {"dose": None, "auc_se": None, "readers": 1, "observers": ["ideal"], "cases": cases}

    def rate(system: System) -> np.ndarray:
        alone = study.changed(task=task, systems={"matched": system}, **settings)
        return on.rate(alone.in_passing(), [("matched", "ideal")], purpose)["log_lr"].values.ravel()

    return rate


def _strengths(log_lr: np.ndarray) -> np.ndarray:
    """log d′ over all the cases, and then over each group."""
    aucs = [expected_auc(group) for group in (log_lr, *(log_lr[k::GROUPS] for k in range(GROUPS)))]
    return np.log(ndtri(np.clip(aucs, 0.5 + 1e-12, 1 - 1e-15)))


def dose_root(lead: Callable[[float], float], within: float) -> tuple[float, float, float]:
    """By secants: the log dose at which a `lead` in log d′ is 0, its slope, and the last one tried.

    The root is infinite if it lies beyond the widest factor.
    """
    leads, last, slope, widest = {0.0: lead(0.0)}, 0.0, USUAL_SLOPE, np.log(WIDEST_FACTOR)
    while True:
        low = max((x for x in leads if leads[x] < 0), default=-np.inf)
        high = min((x for x in leads if leads[x] >= 0), default=np.inf)
        if low >= widest or high <= -widest:
            return np.inf if low > 0 else -np.inf, slope, last
        if others := [x for x in leads if abs(x - last) >= SLOPE_STEP / 2]:
            near = min(others, key=lambda x: abs(x - last))
            slope = max((leads[last] - leads[near]) / (last - near), 1e-9)
        root = last - leads[last] / slope
        if np.isfinite(high - low) and not low <= root <= high:
            root = (low + high) / 2
        if others and (abs(root - last) < within or high - low < within):
            return root, slope, last
        step = root - last if others else np.copysign(max(abs(root), SLOPE_STEP), root)
        last = float(np.clip(last + np.clip(step, -3, 3), -widest, widest))
        leads[last] = lead(last)


def _match(goal: np.ndarray, own: np.ndarray, system: System, rate: Rate, within: float) -> Match:
    """From the log LRs of the target, and of the system at its own dose."""
    aim = _strengths(goal)
    leads = cache(lambda x: _strengths(rate(system.at_dose(np.exp(x))) if x else own) - aim)
    root, slope, last = dose_root(lambda x: leads(x)[0], within)
    reach = 2.09 * leads(last)[1:].std(ddof=1) / np.sqrt(GROUPS) / slope  # Student's t
    return Match(*map(float, np.exp(root + np.fmin(reach, 50) * np.array([0, -1, 1]))))
