"""The observers by name, and the one table that matches a method to a task and system."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from idealobs.models.checks import checked_rows
from idealobs.models.entry import unknown
from idealobs.models.systems import System
from idealobs.models.task import Task
from idealobs.observers.channels import MatrixChannels
from idealobs.observers.image_observers import IMAGE_METHODS, IMAGE_OBSERVERS
from idealobs.observers.known_background import bke_observer
from idealobs.observers.methods import (
    BACKGROUND,
    DATA,
    EXPLICIT,
    KNOWN_SIGNAL,
    OBJECTS,
    Method,
    Observer,
    Reading,
    Scorer,
    Setup,
)
from idealobs.observers.object_observers import OBJECT_METHODS, OBJECT_OBSERVERS


def _bke(setup: Setup) -> Scorer:
    score = bke_observer(setup.task, setup.system)
    return lambda cases: score(cases.data, cases.background)


OBSERVERS = {
    "ideal": Observer(
        DATA,
        "makes the best possible use of a system's measurements, so its AUC measures the "
        "information that the system keeps.",
        (*OBJECT_METHODS, *IMAGE_METHODS),
    ),
    "bke": Observer(
        BACKGROUND,
        "knows each case's background exactly. It is a ceiling that no real observer reaches.",
        (Method("closed form", (KNOWN_SIGNAL, EXPLICIT), _bke),),
    ),
    **OBJECT_OBSERVERS,
    **IMAGE_OBSERVERS,
}


def observer_named(name: str) -> Observer:
    if name not in OBSERVERS:
        raise unknown("observer", name, OBSERVERS)
    return OBSERVERS[name]


def fitting_methods(name: str, task: Task, system: System | None) -> list[Method]:
    methods = observer_named(name).methods
    return [method for method in methods if all(need.met(task, system) for need in method.needs)]


def choose_method(name: str, task: Task, system: System | None) -> Method:
    observer = observer_named(name)
    if system is None and observer.sees != OBJECTS:
        raise ValueError(f"the observer {name!r} needs a system")
    if methods := fitting_methods(name, task, system):
        return methods[0]
    options = "; or ".join(" and ".join(need.words for need in m.needs) for m in observer.methods)
    raise ValueError(f"the observer {name!r} cannot do this task: it needs {options}")


def prepare(name: str, setup: Setup, tolerance: float | None = None) -> Callable[..., xr.Dataset]:
    """The named observer, trained and ready: `rate(data, background=None, reader=0)`.

    The result has `log_lr` and `error` for each case, and its `attrs` name the method.
    """
    sees, method = observer_named(name).sees, choose_method(name, setup.task, setup.system)
    limit = np.inf
    if method.tolerance is not None:
        limit = method.tolerance if tolerance is None else tolerance
    score = method.prepare(setup)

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
            if background.shape[:1] + background.shape[-1:] != (
                len(data),
                len(setup.task.variables),
            ):
                raise ValueError(
                    f"the observer {name!r} needs each case's true background, as the objects in "
                    "`cases.background`"
                )
        result = score(Reading(data, background, limit, setup.seed + (reader << 63)))
        return result.assign_attrs(
            method=method.name, tolerance=limit, sees=sees, random=method.random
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
