"""Independent priors as functions of standard normal numbers, so that one rule serves them all."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
from scipy.interpolate import CubicSpline
from scipy.special import ndtri_exp

from idealobs.models._core.floats import in_float64
from idealobs.models._core.parts import priors_in
from idealobs.models._core.prior_graphs import drawn, in_model, random_sources
from idealobs.models._core.priors import Prior
from idealobs.models._core.random_streams import NUMPY
from idealobs.models._core.vectorize import row_function
from idealobs.models.systems.base import System
from idealobs.models.task import Task

MAX_SOURCES = 2
REACH = np.sinh(np.linspace(-7, 7, 20_001))  # in interquartile ranges from the median


def few_sources(task: Task, system: System) -> bool:
    """Whether the priors come from one or two independent, continuous numbers."""
    sources = {rv for prior in priors_in((task, system)) for rv in random_sources(prior.variable)}
    plain = (not rv.ndim and "float" in rv.dtype and random_sources(rv) == {rv} for rv in sources)
    return 0 < len(sources) <= MAX_SOURCES and all(plain)


class NormalScores:
    """A score u stands for the value below which its variable's prior has the mass Φ(u). `names`
    are the variables', as in `task.model`."""

    @in_float64
    def __init__(self, task: Task, system: System) -> None:
        self.priors = priors_in((task, system))
        with pm.Model(model=None) as model:
            parts = (task.h0, task.signal or task.h1, system)
            for part, name in zip(
                parts, ("x", "x_signal" if task.signal else "x", "y"), strict=True
            ):
                part.in_graph(name)
            tensors = [in_model(prior, "parameter") for prior in self.priors]
        self.names = [rv.name for rv in model.free_RVs]
        self._quantiles = [_quantile(model, rv) for rv in model.free_RVs]
        outputs = model.replace_rvs_by_values([*model.free_RVs, *tensors])
        self._values = pytensor.function(model.value_vars, outputs, mode=NUMPY)

    def __call__(self, scores: Any) -> tuple[dict[str, float], dict[Prior, Any]]:
        """Each variable's value, and each uncertain parameter's."""
        free = (quantile(u) for quantile, u in zip(self._quantiles, scores, strict=True))
        values, count = [value[()] for value in map(np.array, self._values(*free))], len(self.names)
        named = dict(zip(self.names, values[:count], strict=True))
        return named, dict(zip(self.priors, values[count:], strict=True))


def _quantile(model: pm.Model, rv: Any) -> CubicSpline:
    """From a score to the variable in PyMC's unconstrained space, by summing its density."""
    transform = model.rvs_to_transforms[rv]
    draws = drawn(transform.forward(rv, *rv.owner.inputs) if transform else rv)
    low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75])
    edges = middle + (high - low) * REACH
    log_p = row_function([model.rvs_to_values[rv]], model.logp([rv]))((edges[1:] + edges[:-1]) / 2)
    log_mass = np.where(log_p < np.inf, log_p, -np.inf) + np.log(np.diff(edges))
    below, above = (np.logaddexp.accumulate(log_mass[::way])[::way] for way in (1, -1))
    below, above = below[:-1] - below[-1], above[1:] - below[-1]
    scores = np.where(below < above, ndtri_exp(below), -ndtri_exp(above.clip(None, 0)))
    scores, kept = np.unique(scores, return_index=True)
    return CubicSpline(scores[inside := abs(scores) < 12], edges[1:-1][kept[inside]])
