"""The Cramér-Rao bound: what a system's noise allows when nothing is known of the population."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from idealobs.models._core.checks import checked_rows
from idealobs.models.measuring import Measurer
from idealobs.models.simulation import BLOCK, Simulator
from idealobs.models.space import QUANTITIES, QUANTITY
from idealobs.models.systems.base import System
from idealobs.models.task import Task

STEP = 1e-3  # of each variable's SD, for central differences
SINGULAR = 1e-13


def cramer_rao(task: Task, system: System, x: ArrayLike | None = None) -> xr.DataArray:
    """The least SD of an unbiased estimate of each variable, in its own unit, with all the others
    unknown.

    It is infinite where the measurements cannot separate a variable from the others, and NaN unless
    the noise is normal, Poisson or a detector's. The attribute `target` names the variable that
    differs most between classes.

    Parameters
    ----------
    task
        A task on a few named quantities.
    system
        The imaging system.
    x
        The object at which it is taken; by default, the median of H0 in each variable.
    """
    if task.h0.space.kind != QUANTITIES:
        raise ValueError(f"the Cramér-Rao bound is for objects that are {QUANTITIES}")
    simulator = Simulator(task, [], 0, "bound")
    h0, h1 = (simulator.draw(truth, 0, BLOCK).x for truth in (0, 1))
    scale = np.r_[h0, h1].std(0) + 1e-300
    at = np.median(h0, 0) if x is None else checked_rows(x, task.variables)[0]
    sd, measurer = np.full(len(at), np.nan), Measurer(task, system)
    if measurer.law:
        steps = STEP * np.diag(scale)
        values = measurer.whitened(np.r_[at + steps, at - steps], at)
        sd = scale * _least_sd(np.subtract(*np.split(values, 2)) / (2 * STEP))
    named = task.signal.adds_to if task.signal else ()
    shift = abs(h1.mean(0) - h0.mean(0)) / scale
    shift += 1e9 * np.isin([v.casefold() for v in task.variables], [n.casefold() for n in named])
    target = task.variables[shift.argmax()]
    return xr.DataArray(sd, {QUANTITY: list(task.variables)}, attrs={"target": target})


def _least_sd(scores: np.ndarray) -> np.ndarray:
    """With Fisher's matrix = scores · scoresᵀ: one over what each row has that the others lack."""
    sd = []
    for k, row in enumerate(scores):
        others = np.delete(scores, k, 0).T
        own = row - others @ np.linalg.lstsq(others, row)[0]
        sd.append((own @ own) ** -0.5 if own @ own > SINGULAR * (row @ row) else np.inf)
    return np.array(sd)
