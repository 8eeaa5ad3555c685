"""PyMC's own samplers on one case of a task. They take seconds a case: use them as a check."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from idealobs.inference.engine import CHAINS
from idealobs.inference.laplace_approx import laplace
from idealobs.models._core.floats import in_float64
from idealobs.models.systems.base import System
from idealobs.models.task import Task


@in_float64
def nuts(
    task: Task, system: System, y: ArrayLike, hypothesis: int = 0, seed: int = 0, **options: Any
) -> xr.DataTree:
    """`pm.sample` on pr(x | y, H).

    A material decomposition is a narrow tilted ridge, on which PyMC's diagonal mass matrix needs
    hundreds of steps a draw. So the chains start from a Laplace fit, and take its covariance.

    Parameters
    ----------
    task
        The two populations.
    system
        The system that images them.
    y
        The measurements of one case.
    hypothesis
        0 or 1: the class whose posterior is drawn from.
    seed
        The seed of the draws.
    options
        Further keywords of `pm.sample`.
    """
    model = task.model(system, y, hypothesis)
    start = laplace(model, draws=1, seed=seed)
    step = pm.NUTS(
        model=model, scaling=np.asarray(start["fit"]["covariance"]), is_cov=True, target_accept=0.9
    )
    chains = options.pop("chains", CHAINS)
    initvals = [
        {
            rv.name: np.asarray(start["posterior"][rv.name])[chain % CHAINS, 0]
            for rv in model.free_RVs
        }
        for chain in range(chains)
    ]
    settings = {"step": step, "initvals": initvals, "chains": chains, "cores": 1} | options
    return pm.sample(model=model, random_seed=seed, **settings)


@in_float64
def smc(
    task: Task, system: System, y: ArrayLike, hypothesis: int = 0, seed: int = 0, **options: Any
) -> xr.DataTree:
    """`pm.sample_smc` on pr(x | y, H). It starts from the prior, so it finds every mode.

    Parameters
    ----------
    task
        The two populations.
    system
        The system that images them.
    y
        The measurements of one case.
    hypothesis
        0 or 1: the class whose posterior is drawn from.
    seed
        The seed of the draws.
    options
        Further keywords of `pm.sample_smc`.
    """
    settings = {"chains": CHAINS, "cores": 1} | options
    return pm.sample_smc(model=task.model(system, y, hypothesis), random_seed=seed, **settings)
