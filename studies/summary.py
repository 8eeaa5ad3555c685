"""ROC statistics of a study's results."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.observers.auc import Roc, detectability, roc, standard_error
from idealobs.observers.calibration import calibration_slope
from idealobs.observers.estimate import Estimate
from idealobs.observers.influence import Reading
from idealobs.observers.mrmc import one_shot_test
from idealobs.observers.reader_study import ReaderStudy

COLUMNS = (
    *("system", "observer", "auc", "auc_se", "auc_variance", "auc_low", "auc_high"),
    *("detectability", "cramer_rao_sd", "calibration_slope", "calibration_slope_se", "sees"),
    *("method", "tolerance", "median_error", "max_error", "over_tolerance", "auc_shift_bound"),
)


def swept(results: xr.DataTree) -> list[str]:
    """The names of a sweep's axes."""
    return [str(dim) for dim in results.to_dataset()["log_lr"].dims[1:-2]]


def summarise(results: xr.DataTree) -> pd.DataFrame:
    """A row for each system and observer, and for each point of a sweep that could be run.

    With several readers the AUC is their mean, and `auc_variance` is the one-shot estimate, or
    Obuchowski and Rockette's where that is not positive. `over_tolerance` counts the ratings whose
    error is above the tolerance, and `auc_shift_bound` is the most that the AUC would move if each
    of them were wrong by twice its error.
    """
    data, axes, rows = results.to_dataset(), swept(results), []
    truth, log_lrs, errors = (data[name].values for name in ("truth", "log_lr", "error"))
    labels = {k: data[k].values for k in ("system", "observer", "sees", "method")}
    bounds = data.get("cramer_rao_sd", xr.DataArray(np.full(log_lrs.shape[:-2], np.nan)))
    curve = data["utility"].attrs["curve"] if "utility" in data else None
    areas = [f"{curve}_area{end}" for end in ("", "_se", "_low", "_high")] if curve else []
    for index in np.ndindex(log_lrs.shape[:-2]):
        log_lr, error = log_lrs[index], errors[index]
        if np.isnan(log_lr).all():
            continue
        row = {key: values[index[0]] for key, values in labels.items()}
        row |= {name: data[name].values[k] for name, k in zip(axes, index[1:], strict=True)}
        row["tolerance"] = data["tolerance"].values[index]
        row |= auc_estimate(log_lr, truth)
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
            "auc_shift_bound": _shift_bound(log_lr, np.where(over, error, 0), truth, row["auc"]),
        }
        if curve and (readers := joint_curves(data, index)):
            area = pooled(readers)
            row |= dict(zip(areas, (area.auc, area.se, *area.interval()), strict=True))
        rows.append(row)
    summary = pd.DataFrame(rows, columns=[*COLUMNS[:2], *axes, *COLUMNS[2:7], *areas, *COLUMNS[7:]])
    summary.attrs = {"swept": axes, "curve": curve, "cramer_rao_of": bounds.attrs.get("of")}
    return summary


def joint_curves(data: xr.Dataset, index: Any) -> list[Roc]:
    """Each reader's EROC or LROC curve, for a result that has estimates."""
    ratings, utility = (data[name].values[index] for name in ("joint_rating", "utility"))
    if np.isnan(ratings).any():
        return []
    return [roc(r, data["truth"].values, u) for r, u in zip(ratings, utility, strict=True)]


def pooled(readers: list[Roc]) -> Roc:
    """The readers' mean area. Its error covers the cases, and not the choice of readers."""
    absent, present = (np.mean([curve.placements[k] for curve in readers], 0) for k in (0, 1))
    se = standard_error(absent, present)
    return replace(readers[0], auc=float(present.mean()), se=se, placements=(absent, present))


def auc_estimate(log_lr: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """From ratings of shape (reader, case)."""
    if len(log_lr) > 1:
        auc = one_shot_test(log_lr, truth)
    else:
        curve = roc(log_lr[0], truth)
        auc = Estimate(curve.auc, curve.se**2)
    values = auc.value, auc.se, auc.variance, *auc.auc_interval(len(truth) // 2)
    return dict(zip(COLUMNS[2:7], values, strict=True))


def _shift_bound(log_lr: np.ndarray, error: np.ndarray, truth: np.ndarray, auc: float) -> float:
    if not error.any():
        return 0.0
    push = 2 * np.minimum(error, 1e30) * (2 * truth - 1)
    moved = (np.clip(log_lr, -1e299, 1e299) + sign * push for sign in (1, -1))
    return max(abs(float(np.mean([roc(reader, truth).auc for reader in m])) - auc) for m in moved)


def differences(results: xr.DataTree, observer: str = "ideal") -> pd.DataFrame:
    """The paired test of every two systems under one observer, the better one first.

    It is DeLong's, or with several readers Obuchowski and Rockette's, and `z` is then Student's t.
    `low` and `high` bound the difference's 95% interval. `p_holm` is corrected for the number of
    pairs by Holm's method.
    """
    data = results.to_dataset()
    return _tests(data, "system", combinations(np.flatnonzero(data["observer"] == observer), 2))


def observer_differences(
    results: xr.DataTree, system: str, observer: str = "ideal"
) -> pd.DataFrame:
    """The same for one observer against each of the others, on one system."""
    data = results.to_dataset()
    own, named = data["system"].values == system, data["observer"].values == observer
    pairs = [(a, b) for a in np.flatnonzero(own & named) for b in np.flatnonzero(own & ~named)]
    return _tests(data, "observer", pairs)


def _tests(data: xr.Dataset, label: str, pairs: Iterable[tuple[Any, Any]]) -> pd.DataFrame:
    log_lr, truth, names = data["log_lr"].values, data["truth"].values, data[label].values
    pairs, tests = list(pairs), []
    if rows := sorted(set(np.ravel(pairs))):
        readers = (
            (Reading.of(log_lr[row, reader], truth == 1) for row in rows)
            for reader in range(log_lr.shape[1])
        )
        study = ReaderStudy.from_readings(readers, len(rows), "delong")
        auc = dict(zip(rows, study.aucs.mean(1), strict=True))
        ordered = [(a, b) if auc[a] >= auc[b] else (b, a) for a, b in pairs]
        for a, b in sorted(ordered, key=lambda pair: (-auc[pair[0]], -auc[pair[1]])):
            test = study.difference(rows.index(a), rows.index(b))
            numbers = test.value, test.se, test.t, test.p, *test.interval()
            tests.append((str(names[a]), str(names[b]), *numbers))
    columns = ["better", "worse", "difference", "se", "z", "p", "low", "high"]
    table = pd.DataFrame(tests, columns=columns)
    ascending = table["p"].astype(float).sort_values()
    table["p_holm"] = (ascending * np.arange(len(table), 0, -1)).cummax().clip(upper=1)
    return table
