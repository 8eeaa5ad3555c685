"""A check of log likelihood ratios that needs no reference values."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import expit

from idealobs.observers.scores import labelled


class Calibration(NamedTuple):
    slope: float
    slope_se: float
    intercept: float
    intercept_se: float


def calibration_slope(log_lr: ArrayLike | xr.Dataset, truth: ArrayLike) -> Calibration:
    """The logistic regression of the truth on the log LR, after allowing for the class sizes.

    A true log LR has slope 1 and intercept 0. That is necessary and not sufficient: the exact ratio
    of half the data passes too. All values are NaN if the classes do not overlap.
    """
    values, present = labelled(log_lr, truth)
    prior_odds = np.log(present.sum() / (~present).sum())
    finite = np.isfinite(values)
    values, present = values[finite], present[finite]
    absent_values, present_values = values[~present], values[present]
    overlap = min(len(absent_values), len(present_values)) and (
        absent_values.max() > present_values.min() and present_values.max() > absent_values.min()
    )
    design, fit = np.stack([values, np.ones(len(values))]), np.zeros(2)
    for _ in range(100 if overlap else 0):
        chance = expit(fit @ design + prior_odds)
        covariance = np.linalg.pinv((design * (chance * (1 - chance))) @ design.T, rtol=0)
        step, se = covariance @ (design @ (present - chance)), np.sqrt(np.diag(covariance))
        fit += step
        if (abs(step) < 1e-4 * se).all():
            return Calibration(*map(float, (fit[0], se[0], fit[1], se[1])))
    return Calibration(*[np.nan] * 4)
