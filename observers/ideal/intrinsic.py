"""The intrinsic likelihood ratio p₁(x) / p₀(x), which sees the object itself."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from idealobs.inference.mixture.density import has_density, population_density
from idealobs.inference.mixture.evidence import TOLERANCE
from idealobs.models._core.checks import checked_rows, refuse
from idealobs.models.objects.components import Components
from idealobs.models.task import Task
from idealobs.observers.base import OBJECTS, ByMethods, Method, Need, Scorer
from idealobs.observers.scores import scores
from idealobs.observers.sources import Simulation

NEEDS = {
    "presence of the agent": Need.of_model(
        "a signal with a material that the background lacks", lambda task, _: task.agents
    ),
    "closed form": Need.of_model(
        "normal components with a known or normal signal",
        lambda t, _: all((c := p.structure(Components)) and not c.amplitude for p in t.populations),
    ),
    "quadrature": Need.of_model(
        "populations with a density", lambda task, _: all(map(has_density, task.populations))
    ),
}


class Intrinsic(ByMethods):
    """Sees the object itself, without noise. Its AUC is the ceiling for every system."""

    sees, exact = OBJECTS, True

    @property
    def methods(self) -> tuple[Method, ...]:
        return tuple(Method(name, (need,), self.fit, TOLERANCE) for name, need in NEEDS.items())

    def fit(self, source: Simulation) -> Scorer:
        score = intrinsic_scorer(source.task)
        return lambda cases: score(cases.data)


def intrinsic_scorer(task: Task) -> Callable[[np.ndarray], xr.Dataset]:
    """In closed form, or by quadrature over the amplitude of a signal that has none."""
    densities = [] if task.agents else [population_density(p) for p in task.populations]

    def score(x: np.ndarray) -> xr.Dataset:
        if task.agents:  # no H0 object has any, and every H1 object has some
            present = x[:, -len(task.agents) :].any(1)
            return scores(np.where(present, np.inf, -np.inf), np.zeros(len(x)))
        (log_p0, error0), (log_p1, error1) = (density(x) for density in densities)
        refuse_impossible(task, x, (log_p0 == -np.inf) & (log_p1 == -np.inf))
        return scores(log_p1 - log_p0, error0 + error1)

    return score


def intrinsic_log_lr(task: Task, x: ArrayLike) -> xr.Dataset:
    return intrinsic_scorer(task)(checked_rows(x, task.variables))


def refuse_impossible(task: Task, x: np.ndarray, impossible: np.ndarray) -> None:
    parts = task.h0.structure(Components)
    column = np.arange(x.shape[1]) == (parts.bounded if parts else 0)
    refuse(x, impossible[:, None] & column, "is outside both populations, so it has no ratio")
