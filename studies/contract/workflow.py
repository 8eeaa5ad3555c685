"""Takes one case of a task through PyMC's and ArviZ's usual steps, with a few draws each."""

import warnings
from collections.abc import Callable
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
from pytensor.compile import Mode
from pytensor.gradient import NullTypeGradError
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from idealobs.inference import laplace
from idealobs.models import System, Task, simulate
from idealobs.models._core.floats import in_float64
from idealobs.models._core.vectorize import one_draw
from idealobs.models.processing.system import before_processing

DRAWS = 4
MAX_LAPLACE = 256  # numbers; its Hessian is dense
UNCOMPILED = {"mode": Mode("py", RewriteDatabaseQuery(["fast_compile"]))}
QUICK = {"random_seed": 0, "compile_kwargs": UNCOMPILED}


@in_float64
@np.errstate(all="ignore")
def check_workflow(task: Task, system: System, clause: Callable[[str], Any]) -> None:
    with clause("it must build a model without data, and give prior predictive draws"):
        with pm.Model(model=None) as open_model:
            y = system.add(x := task.h1.add("x"))
            prior = pm.sample_prior_predictive(DRAWS, **QUICK)["prior"]
        if prior["x"].shape[2:] != task.h1.space.shape or np.isnan(prior["x"]).any():
            raise ValueError(f"x must be numbers of shape {task.h1.space.shape}")
    with clause("pm.do must be able to set its object"):
        chosen = prior["x"].values[0, 0]
        done = pm.do(open_model, {x: chosen})
        np.testing.assert_array_equal(one_draw(done["x"]), chosen)
        np.testing.assert_equal(one_draw(y).shape, task.bind(system).shape)
    if before_processing(system):
        return  # processed data have no density
    with clause("it must be simulated, and its data must have a density"):
        model = task.model(system, simulate(task, system, 1).y[1:], hypothesis=1)
        if not np.isfinite(model.compile_logp(**UNCOMPILED)(model.initial_point())):
            raise ValueError("the log density at the model's initial point is not finite")
    with clause("pm.sample must run on it, and ArviZ read the draws"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # so few draws cannot converge
        smooth = _has_gradient(model)
        idata = pm.sample(
            DRAWS,
            tune=DRAWS,
            chains=1,
            model=model,
            step=_step(model, smooth),
            quiet=True,
            compute_convergence_checks=False,
            **QUICK,
        )
        if not np.isfinite(
            az.summary(idata, model.free_RVs[0].name, kind="stats")["mean"].astype(float)
        ).all():
            raise ValueError("the draws are not finite")
    with clause("it must give posterior predictive draws"):
        again = pm.sample_posterior_predictive(idata, model, progressbar=False, **QUICK)
        if not all(np.isfinite(v).all() for v in again["posterior_predictive"].values()):
            raise ValueError("they are not finite")
    if smooth and sum(v.size for v in model.initial_point().values()) <= MAX_LAPLACE:
        with clause("laplace must find a mode, since it has gradients"):
            laplace(model, draws=1)


def _has_gradient(model: pm.Model) -> bool:
    try:
        return not model.discrete_value_vars and model.dlogp() is not None
    except (NullTypeGradError, NotImplementedError):
        return False


def _step(model: pm.Model, smooth: bool) -> Any:
    """Steps that take a few evaluations a draw, where PyMC's own choice could take thousands."""
    options = {"model": model, "compile_kwargs": UNCOMPILED}
    if smooth:
        return pm.NUTS(max_treedepth=2, early_max_treedepth=2, **options)
    return pm.Metropolis(model.value_vars, blocked=True, **options)
