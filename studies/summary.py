"""ROC statistics of a study's results."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.observers.base import BACKGROUND, OBJECTS
from idealobs.observers.statistics.calibration import calibration_slope
from idealobs.observers.statistics.roc import detectability, roc
from idealobs.studies.areas import Area, Comparison
from idealobs.studies.scan.summary import scan_differences, summarise_scans

COLUMNS = (
    *("system", "observer", "auc", "auc_se", "auc_variance", "auc_low", "auc_high"),
    *("auc_counted", "auc_counted_se", "auc_basis"),
    *("detectability", "cramer_rao_sd", "calibration_slope", "calibration_slope_se", "sees"),
    *("method", "tolerance", "median_error", "max_error", "over_tolerance", "auc_shift_bound"),
)
AREA_COLUMNS = ("", "_se", "_low", "_high", "_counted", "_counted_se", "_basis")


def of_scans(results: xr.DataTree) -> bool:
    """Whether they are d′ at sites, and not ratings of cases."""
    return "site" in results.dims and "log_lr" not in results


def swept(results: xr.DataTree) -> list[str]:
    """The names of a sweep's axes."""
    return [str(dim) for dim in results.to_dataset()["log_lr"].dims[1:-2]]


def summarise(results: xr.DataTree) -> pd.DataFrame:
    """A row for each system and observer, and for each point of a sweep that could be run.

    `auc_basis` says whether `auc` comes from an exact observer's ratios, or is `auc_counted`. With
    several readers it is their mean. `over_tolerance` counts the ratings whose
    error is above the tolerance, and `auc_shift_bound` is the most that the AUC would move if each
    of them were wrong by twice its error.

    Parameters
    ----------
    results
        What `run_study` or `read_results` gave.
    """
    if of_scans(results):
        return summarise_scans(results)
    return summary_with(results, {})


def summary_with(results: xr.DataTree, kept: dict[int, Area]) -> pd.DataFrame:
    """`summarise`, using the `kept` areas of some of a run's results."""
    data, axes, rows = results.to_dataset(), swept(results), []
    truth, log_lrs, errors = (data[name].values for name in ("truth", "log_lr", "error"))
    labels = {k: data[k].values for k in ("system", "observer", "sees", "method")}
    bounds = data.get("cramer_rao_sd", xr.DataArray(np.full(log_lrs.shape[:-2], np.nan)))
    curve = data["utility"].attrs["curve"] if "utility" in data else None
    areas = [f"{curve}_area{end}" for end in AREA_COLUMNS] if curve else []
    for index in np.ndindex(log_lrs.shape[:-2]):
        log_lr, error = log_lrs[index], errors[index]
        if np.isnan(log_lr).all():
            continue
        row = {key: values[index[0]] for key, values in labels.items()}
        row |= {name: data[name].values[k] for name, k in zip(axes, index[1:], strict=True)}
        row["tolerance"] = data["tolerance"].values[index]
        row |= auc_columns(kept.get(index[0]) or Area.of(data, index))
        calibration, over = (
            calibration_slope(log_lr[0], truth),
            error > np.float32(row["tolerance"]),
        )
        row |= {
            "detectability": detectability(row["auc"]),
            "cramer_rao_sd": bounds.values[index],
            "calibration_slope": calibration.slope,
            "calibration_slope_se": calibration.slope_se,
            "median_error": np.median(error),
            "max_error": error.max(),
            "over_tolerance": over.sum(),
            "auc_shift_bound": _shift_bound(
                log_lr, np.where(over, error, 0), truth, row["auc_counted"]
            ),
        }
        if area := Area.joint(data, index):
            row |= area.columns(f"{curve}_area")
        rows.append(row)
    summary = pd.DataFrame(
        rows, columns=[*COLUMNS[:2], *axes, *COLUMNS[2:10], *areas, *COLUMNS[10:]]
    )
    summary.attrs = {"swept": axes, "curve": curve, "cramer_rao_of": bounds.attrs.get("of")}
    summary.attrs["object_unit"] = "mm × g/ml" if "dose" in results.children else "its own unit"
    names, exact = labels["observer"], data["exact"].values if "exact" in data else 1
    certain = [np.isinf(ratings).all() for ratings in log_lrs]
    summary.attrs["certain"] = names[certain & (labels["sees"] == OBJECTS)].tolist()
    summary.attrs["ceilings"] = names[(labels["sees"] == BACKGROUND) & (exact == 1)].tolist()
    return summary


def auc_columns(area: Area) -> dict[str, Any]:
    return area.columns("auc") | {"auc_variance": area.reported.variance}


def _shift_bound(log_lr: np.ndarray, error: np.ndarray, truth: np.ndarray, auc: float) -> float:
    if not error.any():
        return 0.0
    push = 2 * np.minimum(error, 1e30) * (2 * truth - 1)
    moved = (np.clip(log_lr, -1e299, 1e299) + sign * push for sign in (1, -1))
    return max(abs(float(np.mean([roc(reader, truth).auc for reader in m])) - auc) for m in moved)


def differences(results: xr.DataTree, observer: str = "ideal") -> pd.DataFrame:
    """The paired test of every two systems under one observer, the better one first.

    Its `basis` is the ratios if both areas come from them, and otherwise DeLong's counts. With
    several readers it is Obuchowski and Rockette's, and `z` is then Student's t.
    `low` and `high` bound the difference's 95% interval. `p_holm` is corrected for the number of
    pairs by Holm's method. Scanners are compared by the `ratio` of their d′ instead.

    Parameters
    ----------
    results
        What `run_study` or `read_results` gave.
    observer
        The name of the observer.
    """
    if of_scans(results):
        return scan_differences(results, observer)
    return system_tests(results, observer_areas(results, observer))


def observer_areas(results: xr.DataTree, observer: str) -> dict[int, Area]:
    data = results.to_dataset()
    return {
        row: Area.of(data, row) for row in np.flatnonzero(data["observer"] == observer).tolist()
    }


def system_tests(results: xr.DataTree, areas: dict[int, Area]) -> pd.DataFrame:
    return _tests(results.to_dataset()["system"].values, areas, combinations(areas, 2))


def observer_differences(
    results: xr.DataTree, system: str, observer: str = "ideal"
) -> pd.DataFrame:
    """The paired tests of one observer against each of the others, as in `differences`.

    Parameters
    ----------
    results
        What `run_study` or `read_results` gave.
    system
        The name of the system.
    observer
        The name of that one observer.
    """
    if of_scans(results):
        raise ValueError("the observers of a scan are not tested against each other")
    data = results.to_dataset()
    own, named = data["system"].values == system, data["observer"].values == observer
    pairs = [(a, b) for a in np.flatnonzero(own & named) for b in np.flatnonzero(own & ~named)]
    areas = {row: Area.of(data, row) for row in sorted(set(np.ravel(pairs)))}
    return _tests(data["observer"].values, areas, pairs)


def _tests(
    names: np.ndarray, areas: dict[int, Area], pairs: Iterable[tuple[Any, Any]]
) -> pd.DataFrame:
    pairs, paired, tests = list(pairs), Comparison(areas), []
    auc = {row: paired.value(row) for row in set(np.ravel(pairs))}
    ordered = [(a, b) if paired.difference(a, b).value >= 0 else (b, a) for a, b in pairs]
    for a, b in sorted(ordered, key=lambda pair: (-auc[pair[0]], -auc[pair[1]])):
        test = paired.difference(a, b)
        numbers = test.value, test.se, test.t, test.p, *test.interval()
        tests.append((str(names[a]), str(names[b]), *numbers, paired.basis(a, b)))
    columns = ["better", "worse", "difference", "se", "z", "p", "low", "high", "basis"]
    table = pd.DataFrame(tests, columns=columns)
    ascending = table["p"].astype(float).sort_values()
    table["p_holm"] = (ascending * np.arange(len(table), 0, -1)).cummax().clip(upper=1)
    return table
