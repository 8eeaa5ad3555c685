"""Sets a part in a small task and system, and holds it to the contract there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import singledispatch
from itertools import product
from typing import Any

import cloudpickle
import numpy as np

from idealobs import models as m
from idealobs.models._core.parameters import Entry
from idealobs.models._core.parts import has_own_code
from idealobs.models.custom.declarations import object_holds, signal_holds, system_holds
from idealobs.models.space import QUANTITIES
from idealobs.observers import Observer, observe
from idealobs.observers.base import OBJECTS
from idealobs.observers.catalogue import choose_method
from idealobs.studies.contract.parameters import check_priors
from idealobs.studies.contract.workflow import check_workflow

type Setting = Callable[[Any], tuple[m.Task, m.System]]  # a part → a task and system that hold it


class BrokenContract(AssertionError):
    """A part does not do what the zoo's users and methods rely on."""


def check_contract(part: Entry, task: m.Task | None = None, system: m.System | None = None) -> None:
    """Raise `BrokenContract` unless a part behaves as the zoo's own do.

    It must survive being saved and sent to a worker, and any structure that it declares must be
    that of its PyMC graph. In a model, it must allow prior and posterior predictive draws,
    `pm.sample`, `pm.do`, `az.summary`, and `laplace` if it has gradients. Each of its real numbers
    must take a prior, unless its class names it in `fixed`. An observer must rate each case as it
    would alone, and the same after it is fitted again.

    Parameters
    ----------
    part
        A small example of an object model, signal, system, stage, noise law, detector or observer.
    task, system
        Small ones to try it with, if neither a ray of water and iodine nor an 8 × 8 image suits it.
    """
    with _clause("it must survive being saved and pickled"):
        _check_copies(part.resolved())
    with _clause("it must fit a task and a system; give ones that suit it"):
        setting = _first_that_fits(part, task, system)
    task, system = setting(part)
    if isinstance(part, Observer):
        with _clause("it must rate each case by itself, and repeatably"):
            return _check_ratings(part, task, system)
    with _clause("what it declares must be what its graph does"):
        holds = object_holds(task.background) and system_holds(task, task.bind(system))
        _require(holds and (task.signal is None or signal_holds(task, task.signal)))
    check_workflow(task, system, _clause)
    check_priors(part, setting, _clause)


@contextmanager
def _clause(words: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise BrokenContract(f"{words}: {error}".removesuffix(": ")) from error


def _require(holds: Any) -> None:
    if not holds:
        raise ValueError


def _check_copies(part: Entry) -> None:
    _require(cloudpickle.loads(cloudpickle.dumps(part)) == part)
    stated = part.model_dump(mode="json")
    code = {k: v for k, v in part if k in stated and (callable(v) or has_own_code(v))}
    code |= {k: v for k, v in part if "sha256:" in str(stated.get(k))}  # patients' data
    _require(type(part)(**stated | code).model_dump(mode="json") == stated)


def _check_ratings(observer: Observer, task: m.Task, system: m.System) -> None:
    cases = m.simulate(task, system, 2)
    data = cases.x if observer.sees == OBJECTS else cases.y
    every, last = (
        observe(observer, task, system, data[k:], cases.background[k:])["log_lr"].values
        for k in (0, 3)
    )
    _require(every.shape == (4,) and not np.isnan(every).any())
    np.testing.assert_allclose(last, every[3:], rtol=1e-4, atol=1e-6)


def _tasks() -> Iterator[m.Task]:
    ray = m.MultivariateNormal(
        variables=("water", "iodine"), mean=np.array([50, 0.1]), covariance=np.diag([25, 1e-4])
    )
    yield m.Task.detection(ray, m.KnownSignal(amounts={"iodine": 0.01}))
    spot = m.GaussianSignal(width=1, magnitude=0.1, center=(4, 4))
    yield m.Task.detection(m.PowerLaw(size=(8, 8), mean=(1,), sd=(0.1,)), spot)
    lumps = m.Lumpy(size=(8, 8), mean_lumps=2, lump_width=2, lump_magnitude=1)
    yield m.Task.detection(lumps, spot)


_NOISE = m.GaussianNoise(sd=1)


def _first_that_fits(part: Entry, task: m.Task | None, system: m.System | None) -> Setting:
    problems = []
    systems = m.Pipeline(noise=_NOISE), m.GaussianBlur(width=1, magnitude=1, noise=_NOISE)
    for one, other in product([task] if task else _tasks(), [system] if system else systems):

        def setting(part: Entry, given: Any = (one, other)) -> tuple[m.Task, m.System]:
            return _placed(part, *given)

        try:
            m.simulate(*setting(part), 1)
            return setting
        except ValueError as problem:
            problems.append(str(problem))
    raise ValueError("; ".join(dict.fromkeys(problems)))


@singledispatch
def _placed(part: Any, task: m.Task, system: m.System) -> tuple[m.Task, m.System]:
    raise ValueError(f"a {type(part).__name__} is not a part that a model is made of")


def _observed(part: Observer, task: m.Task, system: m.System) -> tuple[m.Task, m.System]:
    choose_method(part, task, task.bind(system))
    return task, system


_TUBE = m.Exposure(kvp=80, filters_mm={"Al": 2.5}, photons=1e4)
_placed.register(Observer, _observed)
_placed.register(m.ObjectModel, lambda part, task, system: (_about(part, task), system))
_placed.register(
    m.Signal, lambda part, task, system: (m.Task.detection(task.background, part), system)
)
_placed.register(m.System, lambda part, task, _: (task, part))
_placed.register(m.Stage, lambda part, task, _: (task, m.Pipeline(stages=(part,), noise=_NOISE)))
_placed.register(m.NoiseLaw, lambda part, task, _: (task, m.Pipeline(noise=part)))
_placed.register(m.Detector, lambda part, task, system: (task, _detecting(part, system)))


def _about(population: m.ObjectModel, task: m.Task) -> m.Task:
    with suppress(ValueError):
        if task.signal and task.background.space.kind == population.space.kind != QUANTITIES:
            return m.Task.detection(population, task.signal)
    return m.Task(population, population)


def _detecting(detector: m.Detector, system: m.System) -> m.System:
    if "detector" in type(system).model_fields:
        return system.changed(detector=detector)
    return m.Spectral(exposures=(_TUBE,), detector=detector)
