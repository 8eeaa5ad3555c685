"""Xu and Noo's Monte Carlo estimators as they published them: equation 18, and Algorithm 1."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from idealobs.inference.engine import CHAINS
from idealobs.inference.laplace_approx import laplace
from idealobs.models._core.checks import checked_rows
from idealobs.models.systems.base import System
from idealobs.models.task import MEASURED, Task
from idealobs.observers import needs
from idealobs.observers.base import OBJECTS, Observer, Scorer
from idealobs.observers.ideal.from_draws import extrinsic_log_lr, mean_ratio, shifted_ratios
from idealobs.observers.ideal.intrinsic import refuse_impossible
from idealobs.observers.sources import Simulation

CASES_AT_ONCE = 2048


def sampled_intrinsic_log_lr(
    task: Task, x: ArrayLike, signal_draws: int = 1000, seed: int = 0
) -> xr.Dataset:
    """Equation 18: the mean of p₀(x − u) / p₀(x) over signals u, with its `error`.

    Parameters
    ----------
    task
        A background with a density, and a signal.
    x
        A row for each object, with a column for each of the task's variables.
    signal_draws
        The number of random signals for each object.
    seed
        Of those signals.
    """
    x = checked_rows(x, task.variables)

    def score(x: np.ndarray) -> xr.Dataset:
        return mean_ratio(shifted_ratios(task, x[:, None], signal_draws, seed)[1][:, None])

    result = _in_parts(score, x)
    refuse_impossible(task, x, np.isnan(result["log_lr"].values))
    return result


def algorithm_1(
    task: Task,
    system: System,
    y: ArrayLike,
    draws: int = 200,
    signal_draws: int = 100,
    seed: int = 0,
) -> xr.Dataset:
    """The published estimator: one Laplace fit to the H0 posterior, then equation 19.

    One normal does not describe the posterior under a mixture prior, and `error` leaves that out.

    Parameters
    ----------
    task
        The two populations.
    system
        The imaging system.
    y
        The measurements, with a row for each case.
    draws
        The number of draws from each case's Laplace fit.
    signal_draws
        The number of random signals for each case.
    seed
        Of those draws and signals.
    """
    y = task.bind(system).checked(y)
    model = task.model(system, y[0])

    def score(y: np.ndarray) -> xr.Dataset:
        idata = laplace(model, {MEASURED: y}, -(-draws // CHAINS), seed)
        if not idata["fit"]["converged"].all():
            raise ValueError("Algorithm 1 found no posterior mode for some cases; use `ideal`")
        return extrinsic_log_lr(task, idata, signal_draws if task.signal else None, seed)

    return _in_parts(score, y)


def _in_parts(score: Callable[[np.ndarray], xr.Dataset], data: np.ndarray) -> xr.Dataset:
    parts = [score(data[i : i + CASES_AT_ONCE]) for i in range(0, len(data), CASES_AT_ONCE)]
    return xr.concat(parts, "case").assign_coords(case=np.arange(len(data)))


class IntrinsicSampled(Observer):
    """Sees the object itself, and estimates the intrinsic ratio from 1,000 random signals."""

    sees, method, random = OBJECTS, "equation 18", True
    needs = needs.COMPONENTS, needs.SIGNAL, needs.NO_AGENTS

    def fit(self, source: Simulation) -> Scorer:
        return lambda cases: sampled_intrinsic_log_lr(source.task, cases.data, seed=cases.seed)


class Algorithm1(Observer):
    """Is Xu and Noo's published estimator. It fits one normal to the posterior, and under a mixture
    its error can be far larger than it states."""

    method, random = "one Laplace fit, equation 19", True
    needs = needs.COMPONENTS, needs.NO_AGENTS, needs.MONOTONE

    def fit(self, source: Simulation) -> Scorer:
        return lambda cases: algorithm_1(source.task, source.system, cases.data, seed=cases.seed)
