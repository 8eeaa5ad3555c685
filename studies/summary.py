"""ROC statistics of a study's results."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.observers.auc import Difference, compare, detectability, interval, roc, tested
from idealobs.observers.calibration import calibration_slope
from idealobs.observers.mrmc import OneShot, one_shot


def summarise(results: xr.DataTree) -> pd.DataFrame:
    """A row for each system and observer.

    With several readers the AUC is their mean, and `auc_variance` is the one-shot estimate; where
    that is negative there is no standard error or interval. `over_tolerance` counts the ratings
    whose error is above the tolerance, and `auc_shift_bound` is the most that the AUC would move if
    each of them were wrong by twice its error.
    """
    data, rows = results.to_dataset(), []
    truth = data["truth"].values
    for index in range(data.sizes["result"]):
        result = data.isel(result=index)
        log_lr, error = result["log_lr"].values, result["error"].values
        if len(log_lr) > 1:
            auc, variance = one_shot(log_lr, truth)
        else:
            curve = roc(log_lr[0], truth)
            auc, variance = curve.auc, curve.se**2
        se = OneShot(auc, variance).se
        low, high = interval(auc, se, len(truth) // 2)
        calibration, over = calibration_slope(log_lr[0], truth), error > result["tolerance"].item()
        rows.append(
            {
                "system": result["system"].item(),
                "observer": result["observer"].item(),
                "auc": auc,
                "auc_se": se,
                "auc_variance": variance,
                "auc_low": low,
                "auc_high": high,
                "detectability": detectability(auc),
                "calibration_slope": calibration.slope,
                "calibration_slope_se": calibration.slope_se,
                "sees": result["sees"].item(),
                "method": result["method"].item(),
                "tolerance": result["tolerance"].item(),
                "median_error": np.median(error),
                "max_error": error.max(),
                "over_tolerance": over.sum(),
                "auc_shift_bound": _shift_bound(log_lr, np.where(over, error, 0), truth, auc),
            }
        )
    return pd.DataFrame(rows)


def _shift_bound(log_lr: np.ndarray, error: np.ndarray, truth: np.ndarray, auc: float) -> float:
    if not error.any():
        return 0.0
    push = 2 * np.minimum(error, 1e300) * (2 * truth - 1)
    moved = (np.clip(log_lr, -1e299, 1e299) + sign * push for sign in (1, -1))
    return max(abs(float(np.mean([roc(reader, truth).auc for reader in m])) - auc) for m in moved)


def differences(results: xr.DataTree, observer: str = "ideal") -> pd.DataFrame:
    """The paired test of every two systems under one observer, the better one first.

    It is DeLong's, or with several readers the one-shot method's. `p_holm` is corrected for the
    number of pairs by Holm's method.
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
    pairs = list(pairs)
    curves = {row: [roc(reader, truth) for reader in log_lr[row]] for row in set(np.ravel(pairs))}
    auc = {row: np.mean([curve.auc for curve in readers]) for row, readers in curves.items()}

    def test(a: int, b: int) -> Difference:
        if log_lr.shape[1] == 1:
            return compare(curves[a][0], curves[b][0])
        estimate = one_shot(log_lr[a], truth, minus=log_lr[b])
        return tested(estimate.value, estimate.se)

    ordered = [(a, b) if auc[a] >= auc[b] else (b, a) for a, b in pairs]
    ordered.sort(key=lambda pair: (-auc[pair[0]], -auc[pair[1]]))
    table = pd.DataFrame(
        [(str(names[a]), str(names[b]), *test(a, b)) for a, b in ordered],
        columns=["better", "worse", "difference", "se", "z", "p"],
    )
    ascending = table["p"].astype(float).sort_values()
    table["p_holm"] = (ascending * np.arange(len(table), 0, -1)).cummax().clip(upper=1)
    return table
