"""A check of log likelihood ratios that needs no reference values."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import expit

from idealobs.observers.scores import labelled

AT_ONCE = 2**15


class Calibration(NamedTuple):
    slope: float
    slope_se: float
    intercept: float
    intercept_se: float


def calibration_slope(log_lr: ArrayLike | xr.Dataset, truth: ArrayLike) -> Calibration:
    """The logistic regression of the truth on the log LR, after allowing for the class sizes.

    A true log LR has slope 1 and intercept 0. That is necessary and not sufficient: the exact ratio
    of half the data passes too. All values are NaN if the classes do not overlap.

    Parameters
    ----------
    log_lr
        Each case's log likelihood ratio, or an observer's result.
    truth
        0 or 1 for each case: its class.
    """
    values, present = labelled(log_lr, truth)
    prior_odds = np.log(present.sum() / (~present).sum())
    if not (finite := np.isfinite(values)).all():
        values, present = values[finite], present[finite]
    lows, highs = (
        [extreme(values, where=side, initial=start) for side in (present, ~present)]
        for extreme, start in ((np.min, np.inf), (np.max, -np.inf))
    )
    fit, parts = np.zeros(2), [slice(k, k + AT_ONCE) for k in range(0, len(values), AT_ONCE)]
    for _ in range(100 if min(highs) > max(lows) else 0):
        information, score = np.zeros((2, 2)), np.zeros(2)
        for part in parts:
            design = np.stack([values[part], np.ones(len(values[part]))])
            chance = expit(fit @ design + prior_odds)
            information += (design * (chance * (1 - chance))) @ design.T
            score += design @ (present[part] - chance)
        covariance = np.linalg.pinv(information, rtol=0)
        step, se = covariance @ score, np.sqrt(np.diag(covariance))
        fit += step
        if (abs(step) < 1e-4 * se).all():
            return Calibration(*map(float, (fit[0], se[0], fit[1], se[1])))
    return Calibration(*[np.nan] * 4)
