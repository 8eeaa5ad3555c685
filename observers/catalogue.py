"""The observers by name, and the calls that fit one and rate cases with it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from idealobs.models._core.checks import checked_rows
from idealobs.models._core.floats import in_float64
from idealobs.models._core.parameters import unknown
from idealobs.models._core.parts import renewed
from idealobs.models.systems.base import System
from idealobs.models.task import Task
from idealobs.models.zoo import ZOO, entries, entry_class, entry_name
from idealobs.observers.base import BACKGROUND, OBJECTS, Method, Observer, Reading
from idealobs.observers.scores import as_scores
from idealobs.observers.sources import Simulation, Source

BRACKET = ("learned", "hotelling", "scanning-hotelling", "bke")
SHARED = ("channels", "training")  # settings that go to whichever observers have them


def observer_class(name: str) -> Any:
    if name not in ZOO["observer"] and name not in entries("observer"):
        raise unknown("observer", name, entries("observer"))
    return entry_class("observer", name)


def observer_named(observer: str | Observer) -> Observer:
    """The registered observer with its default settings, or an instance as it is."""
    return observer if isinstance(observer, Observer) else observer_class(observer)()


def name_of(observer: str | Observer) -> str:
    """Its registered name, or else its class's."""
    return observer if isinstance(observer, str) else entry_name(observer).rpartition(":")[2]


def fitting_method(observer: str | Observer, task: Task, system: System | None) -> Method | None:
    return observer_named(observer).method_for(Simulation(task, system).verified())


def fitting_observers(source: Source) -> list[str]:
    """Those that need no setting, and whose needs the source meets."""
    return [
        name
        for name in entries("observer")
        if not any(field.is_required() for field in observer_class(name).model_fields.values())
        and observer_named(name).method_for(source)
    ]


def usual_observers(task: Task, systems: Sequence[System]) -> tuple[str, ...]:
    """The ideal observers, or where there is none, the learned one, linear ones and the ceiling."""

    def fits(name: str) -> bool:
        return all(fitting_method(name, task, system) for system in systems)

    bracket = [] if fits("ideal") else [name for name in BRACKET if fits(name)]
    return *["intrinsic"] * bool(fitting_method("intrinsic", task, None)), *(bracket or ["ideal"])


def required_method(observer: str | Observer, source: Source) -> Method:
    """The observer's method for the source, or an error that says what is lacking."""
    own = observer_named(observer)
    if method := own.method_for(source):
        return method
    if own.sees not in source.shows:
        lacking = "a system" if source.has_model else f"to see the {own.sees}"
        raise ValueError(f"the observer {name_of(observer)!r} needs {lacking}")
    options = "; ".join(dict.fromkeys(method.lacking(source) for method in own.methods))
    raise ValueError(
        f"the observer {name_of(observer)!r} cannot do this task: each of its methods lacks "
        f"something: {options}. These can: {', '.join(fitting_observers(source)) or 'none'}"
    )


def choose_method(observer: str | Observer, task: Task, system: System | None) -> Method:
    method = required_method(observer, Simulation(task, system).verified())
    if system:
        system.check_flux(task.h0)
    return method


@in_float64
def prepare(
    observer: str | Observer, source: Simulation, tolerance: float | None = None
) -> Callable[..., xr.Dataset]:
    """The observer, fitted and ready: `rate(data, background=None, reader=0)`.

    The result has `log_lr` and `error` for each case, and its `attrs` name the method. If the task
    has a goal and the observer can estimate, there are also the `estimate` and its `joint_rating`.
    """
    from idealobs.observers.fit_checks.held_out import require_good_fit  # it prepares observers

    own, method = observer_named(observer), choose_method(observer, source.task, source.system)
    own.check(source)
    require_good_fit(own, source)
    source, limit = source.verified(), method.limit(tolerance)
    score, task, system, seed = method.fit(source), source.task, source.system, source.seed
    decide = task.goal and task.goal.decider(task.signal_support(), task.signal_variables)

    @in_float64
    def rate(data: ArrayLike, background: ArrayLike | None = None, reader: int = 0) -> xr.Dataset:
        data = checked_rows(data, task.variables) if own.sees == OBJECTS else system.checked(data)
        if own.sees != BACKGROUND:
            background = None
        else:
            background = np.asarray(() if background is None else background, float)
            last = task.h0.space.variables or range((task.h0.space.field_of_view or [0])[-1])
            if background.shape[:1] + background.shape[-1:] != (len(data), len(last)):
                raise ValueError(
                    f"the observer {name_of(observer)!r} needs each case's true background, as "
                    "the objects in `cases.background`"
                )
        cases = Reading(data, background, limit, seed + (reader << 63))
        result = as_scores(score(cases), len(data))
        if decide and "chance" in result:
            estimate, worth = decide(result["chance"].values)
            result["estimate"] = ("case", "number"), estimate
            result["joint_rating"] = result["log_lr"] + np.log(worth + 1e-300)
        return result.drop_dims("candidate", errors="ignore").assign_attrs(
            method=method.name, tolerance=limit, sees=own.sees
        )

    return rate


def observe(
    name: str | Observer,
    task: Task,
    system: System | None,
    data: ArrayLike,
    background: ArrayLike | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    **settings: Any,
) -> xr.Dataset:
    """Fit an observer and rate cases with it. Gives each case's `log_lr` and `error`.

    Parameters
    ----------
    name
        A registered observer's name, or an `Observer`.
    task
        The two populations.
    system
        The imaging system, or None for an observer that sees the objects.
    data
        The measurements, or the objects, with the cases along the first axis.
    background
        Each case's true background, for an observer that is told it.
    tolerance
        The error in log LR that is allowed, in place of the method's default.
    seed
        Of the training cases and of random methods.
    **settings
        The observer's own. `channels` and `training` are ignored by one that has none.
    """
    shared = {key: settings.pop(key) for key in SHARED if key in settings}
    if isinstance(name, str):
        observer = observer_class(name)(**settings).sharing(**shared)
    else:
        given = {k: v for k, v in shared.items() if k in type(name).model_fields} | settings
        observer = name.changed(**given) if given else name
    task, system = renewed((task, system), {})
    source = Simulation(task, system and task.bind(system), seed)
    return prepare(observer, source, tolerance)(data, background)


def ideal_observer(
    task: Task, system: System, y: ArrayLike, tolerance: float | None = None, seed: int = 0
) -> xr.Dataset:
    """The extrinsic log LR, log pr(y | H1) / pr(y | H0), of each case, with its `error`.

    Parameters
    ----------
    task
        The two populations.
    system
        The imaging system.
    y
        The measurements, with the cases along the first axis.
    tolerance
        The error in log LR that is allowed, in place of the method's default.
    seed
        For a random method.
    """
    return observe("ideal", task, system, y, tolerance=tolerance, seed=seed)


def intrinsic_observer(task: Task, x: ArrayLike) -> xr.Dataset:
    """The intrinsic log LR, log p₁(x) / p₀(x), of each object: what no system can beat.

    Parameters
    ----------
    task
        The two populations.
    x
        A row for each object, with a column for each of the task's variables.
    """
    return observe("intrinsic", task, None, x)
