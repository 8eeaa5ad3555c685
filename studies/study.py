"""A comparison of systems on one task, as Python objects."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import xarray as xr
from pydantic import Field, InstanceOf, PositiveFloat, field_validator, model_validator

from idealobs.models._core.jax_cache import keep_compiled_code
from idealobs.models._core.parameters import Entry
from idealobs.models._core.parts import class_path, described, is_ours, own_parts
from idealobs.models.patients.slices import SliceSites, slice_sites
from idealobs.models.processing.system import before_processing
from idealobs.models.scan.scan import Scanner
from idealobs.models.simulation import MAX_CASES
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import OneRay
from idealobs.models.task import Task
from idealobs.models.xray.dose import Dose
from idealobs.models.zoo import entries, entry_name
from idealobs.observers.base import OBJECTS, Observer
from idealobs.observers.catalogue import (
    SHARED,
    choose_method,
    fitting_method,
    name_of,
    observer_class,
    observer_named,
    prepare,
    usual_observers,
)
from idealobs.observers.fit_checks.held_out import require_good_fit
from idealobs.observers.learned.training import Training
from idealobs.observers.linear.channels import AnyChannels
from idealobs.observers.sources import Simulation
from idealobs.studies.errors import place
from idealobs.studies.fingerprints import fingerprint
from idealobs.studies.processing import with_raw_systems

MAX_SYSTEMS = 100
MAX_READERS = 20
MAX_SITES = 10_000
MAX_IMAGES = 1_000_000
USUAL_CASES = 10_000
PASSING_CASES = 5000
SETTINGS = ("cases", "auc_se", "readers", "seed", "observers", "tolerance")
MAX_SCORES = 200_000_000  # log LRs held in memory, at 12 bytes each

type Pair = tuple[str, str]  # a system and an observer

keep_compiled_code()


def _usual_observers(values: dict[str, Any]) -> tuple[str, ...]:
    if (task := values.get("task")) and "systems" in values:
        with suppress(ValueError):  # a system that does not fit is reported later, with its name
            return usual_observers(task, [task.bind(s) for s in values["systems"].values()])
        return usual_observers(task, [])
    return ("ideal",)


@cache  # so that a sweep says it once
def _learned_for_ideal(names: tuple[str, ...]) -> list[str]:
    logging.getLogger("idealobs").warning(
        "A stack of objects has no exact ideal observer, so learned takes its place. Its AUC is a "
        "lower bound on the ideal one."
    )
    return list(dict.fromkeys("learned" if name == "ideal" else name for name in names))


class Study(Entry):
    """A comparison of imaging systems on one task.

    Parameters
    ----------
    task
        The two populations, and anything to estimate.
    systems
        The systems by name. One that ends in processing brings its raw system with it.
    auc_se
        The run stops when every AUC, LROC area and EROC area has this standard error. It has no
        unit.
    cases
        The number of cases in each class, by default 10,000. With `auc_se` it is the most that the
        run may use, by default 1,000,000.
    readers
        How many times each random method, such as a chain, rates every case.
    seed
        The random seed of the cases, the training and the random methods.
    observers
        The observers' names, or in Python `Observer`s. The default is `ideal` and `intrinsic` where
        they exist, and otherwise `learned`, the Hotelling observers and `bke`.
    observer
        Observers with settings of their own, under the names that `observers` gives them.
    tolerance
        The numerical error that is allowed in a case's log LR, which has no unit. Each method has a
        default of its own. For scans it is the share of d′ that is allowed, 0.02 by default.
    dose
        A budget, all of which every system spends.
    channels
        For each observer that has channels and was given none.
    training
        Likewise, for an observer that learns from backgrounds.
    name
        The report's title.
    """

    task: InstanceOf[Task]
    systems: Annotated[dict[str, System], Field(max_length=MAX_SYSTEMS)]
    auc_se: Annotated[float, Field(ge=1e-5, le=0.1)] | None = None
    cases: Annotated[int, Field(ge=2, le=MAX_CASES)] = Field(
        default_factory=lambda given: MAX_IMAGES if given.get("auc_se") else USUAL_CASES
    )
    readers: Annotated[int, Field(ge=1, le=MAX_READERS)] = 1
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    observers: tuple[str, ...] = Field(default_factory=_usual_observers)
    observer: dict[str, Observer] = Field(default_factory=dict)
    tolerance: Annotated[PositiveFloat, Field(ge=1e-5)] | None = None
    dose: Dose | None = None
    channels: AnyChannels | None = None
    training: Training = Training()
    name: str = "study"

    @model_validator(mode="before")
    @classmethod
    def _named(cls, values: Any) -> Any:
        """An `Observer` among the `observers` goes under its name."""
        listed = values.get("observers") if isinstance(values, dict) else None
        if not isinstance(listed, list | tuple):
            return values
        own = {name_of(one): one for one in listed if isinstance(one, Observer)}
        names = [name_of(one) if isinstance(one, Observer) else one for one in listed]
        if "ideal" in names and getattr(values.get("task"), "finite", None):
            names = _learned_for_ideal(tuple(names))
        return values | {"observers": names, "observer": values.get("observer", {}) | own}

    @field_validator("systems")
    @classmethod
    def _with_raw(cls, systems: dict[str, System]) -> dict[str, System]:
        return with_raw_systems(systems)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for what, names in ("a system", self.systems), ("an observer", self.observer):
            for name in names:
                if not name.strip() or not name.isprintable():
                    raise ValueError(f"{what} needs a printable name, not {name!r}")
        for name, own in self.observer.items():
            if name in entries("observer") and type(own) is not observer_class(name):
                raise ValueError(f"{name!r} is another observer's name; choose a new one")
        self.imaging  # noqa: B018 (a system that does not fit fails here)
        if not 0 < len(set(self.observers)) == len(self.observers):
            raise ValueError("observers must list at least one observer, and none twice")
        if not self.systems and any(own.sees != OBJECTS for own in self.chosen.values()):
            raise ValueError("the study needs at least one system, in a table [systems.NAME]")
        if self.task.h0.space.field_of_view and self.cases > MAX_IMAGES:
            raise ValueError(f"cases: the limit for images is {MAX_IMAGES:,} in each class")
        if self.scores > MAX_SCORES:
            raise ValueError(
                f"the study asks for {self.scores:,} scores; the limit is {MAX_SCORES:,}"
            )
        return self

    @cached_property
    def imaging(self) -> dict[str, System]:
        """The systems, set up for the task's objects and given their dose."""
        ready = {}
        for name, system in self.systems.items():
            with place(f"system {name!r}"):
                raw = before_processing(system) or system
                dosed = self.dose.spend(self.task, raw) if self.dose else raw
                ready[name] = self.task.bind(
                    dosed if raw is system else system.changed(system=dosed)
                )
                ready[name].check()
        return ready

    @property
    def rays(self) -> dict[str, OneRay]:
        """Those of the systems that send X-rays along one ray."""
        return {name: ray for name, s in self.imaging.items() if (ray := s.structure(OneRay))}

    @cached_property
    def scanned(self) -> SliceSites | None:
        """The task's slices and sites, if every system is a scanner. Such a study simulates no
        cases: its observers give d′ at each site."""
        scanners = [system.structure(Scanner) for system in self.imaging.values()]
        return slice_sites(self.task) if scanners and all(scanners) else None

    @property
    def has_ideal(self) -> bool:
        """Whether every system has an exact ideal observer."""
        return all(fitting_method("ideal", self.task, s) for s in self.imaging.values())

    @property
    def scores(self) -> int:
        """With `auc_se`, those of the fewest cases, since the run stops at the limit."""
        if self.scanned:
            return len(self.scanned.sites) * len(self.pairs)
        return 2 * (2 if self.auc_se else self.cases) * self.readers * len(self.pairs)

    def most_cases(self, points: int = 1) -> int:
        return min(self.cases, MAX_SCORES // (2 * self.readers * len(self.pairs) * points))

    def of_size(self, cases: int) -> Self:
        return self.changed(cases=cases, auc_se=None)

    def in_passing(self) -> Self:
        """For one of many systems or fits, each with too few cases to repay one ray's table."""
        if self.cases > PASSING_CASES or not self.rays:
            return self
        direct = {name: own.sharing(one_ray="case-by-case") for name, own in self.chosen.items()}
        changed = {name: own for name, own in direct.items() if own is not self.chosen[name]}
        return self.changed(observer=self.observer | changed) if changed else self

    @cached_property
    def pairs(self) -> list[Pair]:
        """Each (system, observer) to score. An observer that sees objects has the system ""."""
        return [
            (system, observer)
            for observer in self.observers
            for system in ([""] if self.chosen[observer].sees == OBJECTS else self.systems)
            if observer not in self._left_out.get(system, ())
        ]

    @cached_property
    def _left_out(self) -> dict[str, list[str]]:
        """For a processed system, the observers that cannot read it, as long as another can."""
        found = {
            name: [
                k for k, own in self.chosen.items() if not fitting_method(own, self.task, system)
            ]
            for name, system in self.imaging.items()
            if before_processing(system)
        }
        return {name: unfit for name, unfit in found.items() if len(unfit) < len(self.chosen)}

    def observer_for(self, name: str) -> Observer:
        """The observer of that name, with the study's settings."""
        own = self.observer.get(name) or observer_named(name)
        return own.sharing(**{key: getattr(self, key) for key in SHARED})

    @cached_property
    def chosen(self) -> dict[str, Observer]:
        return {name: self.observer_for(name) for name in self.observers}

    def tube_load(self, system: str) -> float:
        """The largest share of one of the tube's limits that a system needs."""
        scanner = (imaging := self.imaging[system]).structure(Scanner)
        budget = self.dose.tube_load(imaging).max() if self.dose else 0
        return max(budget, scanner.tube_load() if scanner else 0)

    def source(self, system: str) -> Simulation:
        """What an observer of that system may know. The name "" stands for none."""
        return Simulation(self.task, self.imaging.get(system), self.seed)

    def prepared(
        self, name: str, source: Simulation, system: str = "", trained: bytes | None = None
    ) -> Callable[..., xr.Dataset]:
        own = self.observer_for(name)
        own = own.changed(training_result=trained) if trained else own
        with place(f"{self.name}: observer {name!r}" + (f" on {system!r}" if system else "")):
            return prepare(own, source, self.tolerance)

    def check(self) -> None:
        """Refuse, before any work, an observer that cannot do the task or an overloaded tube."""
        if self.scanned:
            self._check_scans(self.scanned)
        for system, name in () if self.scanned else self.pairs:
            observer, source = self.chosen[name], self.source(system)
            choose_method(observer, self.task, source.system)
            observer.check(source)
            with place(f"{self.name}: system {system!r}"):
                require_good_fit(observer, source)
        for name, imaging in self.imaging.items():
            if self.dose:
                with place(f"system {name!r}"):
                    self.dose.check(before_processing(imaging) or imaging)

    def _check_scans(self, whole: SliceSites) -> None:
        for name, observer in self.chosen.items():
            if not hasattr(observer, "at_sites"):
                able = (k for k in entries("observer") if hasattr(observer_class(k), "at_sites"))
                raise ValueError(
                    f"the observer {name!r} gives no d′ in a scan. These do: {', '.join(able)}"
                )
        if len(whole.sites) > MAX_SITES:
            raise ValueError(
                f"the lesion has {len(whole.sites):,} sites; the limit is {MAX_SITES:,}"
            )
        if not any(site.contrast.any() for site in whole.sites):
            raise ValueError("the lesion is the same under both hypotheses, so nothing shows it")
        for name, system in self.imaging.items():
            with place(f"system {name!r}"):
                system.structure(Scanner).check_tube()  # type: ignore[union-attr]

    def statement(self, resolved: bool = False, folder: Path | None = None) -> dict[str, Any]:
        """The study in a study file's layout, with files' contents in place of their names.

        Python code is named as it was given, or by its path from `folder`.
        """

        def table(entry: Entry) -> dict[str, Any]:
            own, entry = _subclasses(entry), entry.stand_in() if resolved else entry
            values = entry.model_dump(mode="json", by_alias=True, exclude_none=True, context=folder)
            return {"model": entry_name(entry), **values, **own}

        def plain(entry: Entry) -> dict[str, Any]:
            return entry.model_dump(exclude_none=True) | _subclasses(entry, within=False)

        task = self.task
        parts: dict[str, Entry | None] = {"object": task.background, "signal": task.signal}
        if task.signal is None:
            parts = {"h0": task.h0, "h1": task.h1}
        parts |= {"estimate": task.goal}
        keys = {key for own in self.chosen.values() for key in type(own).model_fields}
        observers = {
            name: {
                k: v for k, v in table(own).items() if k not in SHARED or k in own.model_fields_set
            }
            for name, own in self.observer.items()
            if name in self.observers
        }
        return {
            **self.model_dump(mode="json", include=set(SETTINGS), exclude_none=True),
            **{key: table(entry) for key, entry in parts.items() if entry},
            **({"dose": plain(self.dose)} if self.dose else {}),
            "systems": {name: table(task.bind(s)) for name, s in self.systems.items()},
            **({"channels": table(self.channels)} if self.channels and "channels" in keys else {}),
            **({"training": plain(self.training)} if "training" in keys else {}),
            **({"observer": observers} if observers else {}),
        }

    @property
    def fingerprint(self) -> str:
        """Equal for two studies only if they give the same results, unless it has
        `unreadable_parts`."""
        return fingerprint(self)


def _subclasses(entry: Entry, within: bool = True) -> dict[str, Any]:
    """A key that no study file accepts, so that a subclass is never run as its parent."""
    found = [
        f"{path} {class_path(type(part))} {described(part)[:12]}".strip()
        for path, part in own_parts(entry)
        if isinstance(part, Entry)
        and not is_ours(type(part))
        and (":" in entry_name(part) if path else not within)
    ]
    return {"python_subclasses": found} if found else {}
