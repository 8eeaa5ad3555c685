"""ROC statistics of a study's results."""

from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.observers.auc import compare, roc
from idealobs.observers.calibration import calibration_slope


def summarise(results: xr.DataTree) -> pd.DataFrame:
    """A row for each system and observer.

    `over_tolerance` counts the cases whose error is above the tolerance. `auc_shift_bound` is the
    most that the AUC would move if each of them were wrong by twice its error.
    """
    data, rows = results.to_dataset(), []
    truth = data["truth"].values
    for index in range(data.sizes["result"]):
        result = data.isel(result=index)
        log_lr, error = result["log_lr"].values, result["error"].values
        curve, calibration = roc(log_lr, truth), calibration_slope(log_lr, truth)
        over = ~(error <= result["tolerance"].item())
        low, high = curve.interval()
        rows.append(
            {
                "system": result["system"].item(),
                "observer": result["observer"].item(),
                "auc": curve.auc,
                "auc_se": curve.se,
                "auc_low": low,
                "auc_high": high,
                "detectability": curve.detectability,
                "calibration_slope": calibration.slope,
                "calibration_slope_se": calibration.slope_se,
                "method": result["method"].item(),
                "tolerance": result["tolerance"].item(),
                "median_error": np.median(error),
                "max_error": error.max(),
                "over_tolerance": over.sum(),
                "auc_shift_bound": _shift_bound(log_lr, np.where(over, error, 0), truth, curve.auc),
            }
        )
    return pd.DataFrame(rows)


def _shift_bound(log_lr: np.ndarray, error: np.ndarray, truth: np.ndarray, auc: float) -> float:
    if not error.any():
        return 0.0
    push = 2 * np.minimum(error, 1e300) * (2 * truth - 1)
    return max(
        abs(roc(np.nan_to_num(log_lr) / 2 + sign * push / 2, truth).auc - auc) for sign in (1, -1)
    )


def differences(results: xr.DataTree, observer: str = "ideal") -> pd.DataFrame:
    """DeLong's paired test of every two systems, the better one first.

    `p_holm` is corrected for the number of pairs by Holm's method.
    """
    data = results.to_dataset()
    curves = {
        data["system"].values[row]: roc(data["log_lr"].values[row], data["truth"].values)
        for row in np.flatnonzero(data["observer"].values == observer)
    }
    ranked = sorted(curves, key=lambda name: -curves[name].auc)
    table = pd.DataFrame(
        [(str(a), str(b), *compare(curves[a], curves[b])) for a, b in combinations(ranked, 2)],
        columns=["better", "worse", "difference", "se", "z", "p"],
    )
    ascending = table["p"].astype(float).sort_values()
    table["p_holm"] = (ascending * np.arange(len(table), 0, -1)).cummax().clip(upper=1)
    return table
