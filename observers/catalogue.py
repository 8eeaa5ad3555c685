"""The observers by name, and the one table that matches a method to a task and system."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import xarray as xr
from numpy.typing import ArrayLike

from idealobs.inference.conjugate import closed_form, plain_mixture
from idealobs.inference.per_component import MAX_VARIABLES, TOLERANCE, component_laplace
from idealobs.models.entry import unknown
from idealobs.models.systems import System
from idealobs.models.task import Task
from idealobs.observers.intrinsic import intrinsic_log_lr
from idealobs.observers.sampled import algorithm_1, sampled_intrinsic_log_lr
from idealobs.observers.scores import scores


class Job(NamedTuple):
    """`data` holds objects for an observer that sees them, and otherwise measurements."""

    task: Task
    system: Any
    data: ArrayLike
    tolerance: float
    seed: int


class Need(NamedTuple):
    words: str
    met: Callable[[Task, Any], bool]


COMPONENTS = Need(
    "populations of normal components",
    lambda task, _: all(population.components() for population in task.populations),
)
NO_AMPLITUDE = Need(
    "a known or normal signal",
    lambda task, _: all((c := p.components()) and not c.amplitude for p in task.populations),
)
PLAIN = Need(
    "untruncated Gaussian mixtures under both hypotheses",
    lambda task, _: all(plain_mixture(population) for population in task.populations),
)
FEW_VARIABLES = Need(
    f"at most {MAX_VARIABLES} variables", lambda task, _: len(task.variables) <= MAX_VARIABLES
)
LINEAR = Need("a linear system", lambda _, system: system.linear_gaussian() is not None)
SIGNAL = Need("a background and a signal", lambda task, _: task.signal is not None)


@dataclass(frozen=True)
class Method:
    """`tolerance` is the default error in log LR, for a method that works until it meets one."""

    name: str
    needs: tuple[Need, ...]
    score: Callable[[Job], xr.Dataset]
    tolerance: float = TOLERANCE


@dataclass(frozen=True)
class Observer:
    """The first of its `methods` whose needs are met is the one used."""

    sees_objects: bool
    methods: tuple[Method, ...]


def _ratio(tree: xr.DataTree) -> xr.Dataset:
    return scores(tree["evidence"]["log_ratio"], tree["evidence"]["error"])


def _intrinsic(job: Job) -> xr.Dataset:
    return intrinsic_log_lr(job.task, job.data)


OBSERVERS = {
    "intrinsic": Observer(
        True,
        (
            Method("closed form", (NO_AMPLITUDE,), _intrinsic),
            Method("quadrature", (COMPONENTS,), _intrinsic),
        ),
    ),
    "ideal": Observer(
        False,
        (
            Method(
                "closed form",
                (PLAIN, LINEAR),
                lambda job: _ratio(closed_form(job.task, job.system, job.data)),
            ),
            Method(
                "per-component Laplace",
                (COMPONENTS, FEW_VARIABLES),
                lambda job: _ratio(
                    component_laplace(job.task, job.system, job.data, job.tolerance)
                ),
            ),
        ),
    ),
    "intrinsic-sampled": Observer(
        True,
        (
            Method(
                "equation 18",
                (SIGNAL,),
                lambda job: sampled_intrinsic_log_lr(job.task, job.data, seed=job.seed),
            ),
        ),
    ),
    "algorithm-1": Observer(
        False,
        (
            Method(
                "one Laplace fit, equation 19",
                (COMPONENTS,),
                lambda job: algorithm_1(job.task, job.system, job.data, seed=job.seed),
            ),
        ),
    ),
}


def observer_named(name: str) -> Observer:
    if name not in OBSERVERS:
        raise unknown("observer", name, OBSERVERS)
    return OBSERVERS[name]


def choose_method(name: str, task: Task, system: System | None) -> Method:
    observer = observer_named(name)
    if system is None and not observer.sees_objects:
        raise ValueError(f"the observer {name!r} needs a system")
    for method in observer.methods:
        if all(need.met(task, system) for need in method.needs):
            return method
    options = "; or ".join(" and ".join(need.words for need in m.needs) for m in observer.methods)
    raise ValueError(f"the observer {name!r} cannot do this task: it needs {options}")


def observe(
    name: str,
    task: Task,
    system: System | None,
    data: ArrayLike,
    tolerance: float | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """The named observer's `log_lr` and `error` for each case. `attrs` names the method."""
    method = choose_method(name, task, system)
    tolerance = method.tolerance if tolerance is None else tolerance
    result = method.score(Job(task, system, data, tolerance, seed))
    return result.assign_attrs(method=method.name, tolerance=tolerance)


def ideal_observer(
    task: Task, system: System, y: ArrayLike, tolerance: float | None = None
) -> xr.Dataset:
    """The extrinsic log LR, log pr(y | H1) / pr(y | H0), of each row of `y`."""
    return observe("ideal", task, system, y, tolerance)


def intrinsic_observer(task: Task, x: ArrayLike) -> xr.Dataset:
    """The intrinsic log LR, log p₁(x) / p₀(x), of each row of `x`: what no system can beat."""
    return observe("intrinsic", task, None, x)
