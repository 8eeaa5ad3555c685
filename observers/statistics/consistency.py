"""Park and Clarkson's checks that ratings behave as log likelihood ratios must.

Their first two, a chain's draws and its running estimate, are `Trace.history`. The rest need only
the ratings. Their moments are ruled by a few extreme cases, so at a high AUC even exact ratios
seem to fail them; `calibration_slope` is the steadier check.
"""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax

from idealobs.observers.scores import labelled

POINTS = 100


def consistency_checks(log_lr: ArrayLike | xr.Dataset, truth: ArrayLike) -> xr.Dataset:
    """For a true ratio Λ:

    - `m0` (beta), the mean of Λ^β under H0, is convex and is 1 at β = 0 and at β = 1.
    - `moment_gap` (cases), ⟨Λ⟩₁ − var₀(Λ) over the first so many cases of each class, tends to 1.
    - The AUC lies from `auc_lower` to `auc_upper`, which follow from `g0` = −4 ln M₀(½).

    Parameters
    ----------
    log_lr
        Each case's log likelihood ratio, or an observer's result.
    truth
        0 or 1 for each case: its class.
    """
    values, present = labelled(log_lr, truth)
    absent_values, present_values = (np.clip(values[k], -1e4, 1e4) for k in (~present, present))
    beta = np.linspace(0, 1, 21)
    log_m0 = np.array([logsumexp(b * absent_values) for b in beta]) - np.log(len(absent_values))
    # G(β − ½) = ln M₀(β) / (β (β − 1)), so G(0) − G″(0) / 8 is half the variance tilted by Λ^½.
    tilt = softmax(absent_values / 2)
    g0, tilted_variance = -4 * log_m0[10], tilt @ (absent_values - tilt @ absent_values) ** 2

    cases = np.linspace(2, min(len(absent_values), len(present_values)), POINTS).astype(int)
    with np.errstate(over="ignore", invalid="ignore"):
        mean0, square0, mean1 = (
            np.exp(logs).cumsum()[cases - 1] / cases
            for logs in (absent_values, 2 * absent_values, present_values)
        )
        checks = {
            "m0": ("beta", np.exp(log_m0)),
            "moment_gap": ("cases", mean1 - (square0 - mean0**2) * cases / (cases - 1)),
            "g0": g0,
            "auc_lower": 1 - np.exp(-g0 / 2) / 2,
            "auc_upper": 1 - np.exp(-g0 / 2 - np.sqrt(tilted_variance / 2)) / 2,
        }
    return xr.Dataset(checks, {"beta": beta, "cases": cases})
