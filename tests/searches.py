"""Searches for wrong likelihood ratios: the product against a grid, on random studies."""

import numpy as np
import pandas as pd
import spectral_grid
from random_models import random_model
from random_studies import hostile_study

from idealobs.inference import component_laplace
from idealobs.models import simulate
from idealobs.observers import ideal_observer


def compared(seed, chosen, found, error, expected):
    gap = abs(found[chosen] - expected)
    table = {"case": chosen, "expected": expected, "gap": gap, "error": error[chosen]}
    return pd.DataFrame(table).assign(seed=seed, wrong=~(gap <= 2 * error[chosen] + 0.01))


def spectral_gaps(seed):
    """Of 80 cases: the hardest, the least sure of the quick ones, the rarest, and three others."""
    task, system, cases = hostile_study(seed)
    found = component_laplace(task, system, cases.y)["evidence"]
    effort, error, density = (found[name].values for name in ("effort", "error", "log_density"))
    hardest = np.argmax(effort + error), np.argmax(error * (effort == 0)), density.argmin()
    chosen = np.unique([*hardest, 0, 40, 41])
    expected = [spectral_grid.log_lr(task, system, y) for y in cases.y[chosen]]
    return compared(seed, chosen, found["log_ratio"].values, error, expected)


def model_gaps(seed):
    """Of 80 cases: the three rarest, the three largest ratios, and six others."""
    task, system, log_lr = random_model(seed)
    y = simulate(task, system, 40, seed).y
    found = ideal_observer(task, system, y)
    ratios, error = found["log_lr"].values, found["error"].values
    extreme = np.argsort(found["log_density"].values)[:3], np.argsort(-abs(ratios))[:3]
    chosen = np.unique(np.r_[*extreme, 37:43])
    expected = log_lr(y[chosen])
    if (apart := abs(expected - ratios[chosen]) > error[chosen] + 0.01).any():
        expected[apart] = log_lr(y[chosen[apart]], 3)  # far out, the first grid may be too coarse
    return compared(seed, chosen, ratios, error, expected)
