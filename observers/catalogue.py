"""The observers by name, and the one table that matches a method to a task and system."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from idealobs.models._core.checks import checked_rows
from idealobs.models._core.floats import in_float64
from idealobs.models._core.parameters import unknown
from idealobs.models._core.parts import renewed
from idealobs.models.custom.declarations import as_in_graph
from idealobs.models.systems.base import System
from idealobs.models.task import Task
from idealobs.observers.ideal.bke import bke_observer, bke_search
from idealobs.observers.ideal.methods import OBJECT_METHODS, OBJECT_OBSERVERS
from idealobs.observers.image_observers import IMAGE_METHODS, IMAGE_OBSERVERS
from idealobs.observers.linear.channels import MatrixChannels
from idealobs.observers.methods import (
    BACKGROUND,
    DATA,
    EXPLICIT,
    KNOWN_SIGNAL,
    NOISE_LAW,
    OBJECTS,
    SPOT,
    Method,
    Observer,
    Reading,
    Scorer,
    Setup,
)


def _bke(observer: Callable[..., Any], setup: Setup) -> Scorer:
    score = observer(setup.task, setup.system)
    return lambda cases: score(cases.data, cases.background)


OBSERVERS = {
    "ideal": Observer(
        DATA,
        "makes the best possible use of a system's measurements, so its AUC measures the "
        "information that the system keeps.",
        (*IMAGE_METHODS, *OBJECT_METHODS),
        exact=True,
    ),
    "bke": Observer(
        BACKGROUND,
        "knows each case's background exactly. It is a ceiling that no real observer reaches.",
        (
            Method("closed form", (KNOWN_SIGNAL, EXPLICIT), partial(_bke, bke_observer)),
            Method("closed form for each spot", (SPOT, NOISE_LAW), partial(_bke, bke_search)),
        ),
        exact=True,
    ),
    **OBJECT_OBSERVERS,
    **IMAGE_OBSERVERS,
}


def observer_named(name: str) -> Observer:
    if name not in OBSERVERS:
        raise unknown("observer", name, OBSERVERS)
    return OBSERVERS[name]


def fitting_methods(name: str, task: Task, system: System | None) -> list[Method]:
    methods, (task, system) = observer_named(name).methods, as_in_graph(task, system)
    return [method for method in methods if all(need.met(task, system) for need in method.needs)]


def choose_method(name: str, task: Task, system: System | None) -> Method:
    observer = observer_named(name)
    if system is None and observer.sees != OBJECTS:
        raise ValueError(f"the observer {name!r} needs a system")
    if methods := fitting_methods(name, task, system):
        if system:
            system.check_flux(task.h0)
        return methods[0]
    task, system = as_in_graph(task, system)
    lacking = (next(n.words for n in m.needs if not n.met(task, system)) for m in observer.methods)
    options = "; ".join(dict.fromkeys(lacking))
    others = ", ".join(fitting_observers(task, system)) or "none"
    raise ValueError(
        f"the observer {name!r} cannot do this task: each of its methods lacks something: "
        f"{options}. These can: {others}"
    )


def fitting_observers(task: Task, system: System | None) -> list[str]:
    usable = (name for name, observer in OBSERVERS.items() if system or observer.sees == OBJECTS)
    return [name for name in usable if fitting_methods(name, task, system)]


@in_float64
def prepare(name: str, setup: Setup, tolerance: float | None = None) -> Callable[..., xr.Dataset]:
    """The named observer, trained and ready: `rate(data, background=None, reader=0)`.

    The result has `log_lr` and `error` for each case, and its `attrs` name the method. If the task
    has a goal and the observer can estimate, there are also the `estimate` and its `joint_rating`.
    """
    from idealobs.observers.fit_checks.held_out import (
        require_good_fit,  # it prepares observers itself
    )

    sees, method = observer_named(name).sees, choose_method(name, setup.task, setup.system)
    require_good_fit(name, setup)
    limit = method.limit(tolerance)
    task, system = as_in_graph(setup.task, setup.system)
    if not (task is setup.task and system is setup.system):
        setup = replace(setup, task=task, system=system)
    score = method.prepare(setup)
    decide = task.goal and task.goal.decider(task.signal_support(), task.signal_variables)

    @in_float64
    def rate(data: ArrayLike, background: ArrayLike | None = None, reader: int = 0) -> xr.Dataset:
        data = (
            checked_rows(data, setup.task.variables)
            if sees == OBJECTS
            else setup.system.checked(data)
        )
        if sees != BACKGROUND:
            background = None
        else:
            background = np.asarray(() if background is None else background, float)
            last = task.h0.space.variables or range((task.h0.space.field_of_view or [0])[-1])
            if background.shape[:1] + background.shape[-1:] != (len(data), len(last)):
                raise ValueError(
                    f"the observer {name!r} needs each case's true background, as the objects in "
                    "`cases.background`"
                )
        result = score(Reading(data, background, limit, setup.seed + (reader << 63)))
        if decide and "chance" in result:
            estimate, worth = decide(result["chance"].values)
            result["estimate"] = ("case", "number"), estimate
            result["joint_rating"] = result["log_lr"] + np.log(worth + 1e-300)
        return result.drop_dims("candidate", errors="ignore").assign_attrs(
            method=method.name, tolerance=limit, sees=sees
        )

    return rate


def observe(
    name: str,
    task: Task,
    system: System | None,
    data: ArrayLike,
    background: ArrayLike | None = None,
    tolerance: float | None = None,
    **settings: Any,
) -> xr.Dataset:
    """Rate cases by the named observer. `settings` are `seed`, `channels` and `training`."""
    if isinstance(settings.get("channels"), np.ndarray):
        settings["channels"] = MatrixChannels(matrix=settings["channels"])
    task, system = renewed((task, system), {})
    setup = Setup(task, system and task.bind(system), **settings)
    return prepare(name, setup, tolerance)(data, background)


def ideal_observer(
    task: Task, system: System, y: ArrayLike, tolerance: float | None = None, seed: int = 0
) -> xr.Dataset:
    """The extrinsic log LR, log pr(y | H1) / pr(y | H0), of each case in `y`."""
    return observe("ideal", task, system, y, tolerance=tolerance, seed=seed)


def intrinsic_observer(task: Task, x: ArrayLike) -> xr.Dataset:
    """The intrinsic log LR, log p₁(x) / p₀(x), of each row of `x`: what no system can beat."""
    return observe("intrinsic", task, None, x)
