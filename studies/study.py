"""A comparison of systems on one task, as Python objects."""

import hashlib
import json
from functools import cached_property
from importlib.metadata import version
from typing import Annotated, Any, Self

from pydantic import Field, InstanceOf, PositiveFloat, model_validator

from idealobs.models.entry import Entry
from idealobs.models.simulation import MAX_CASES
from idealobs.models.systems import System
from idealobs.models.task import Task
from idealobs.models.zoo import entry_name
from idealobs.observers.catalogue import choose_method, observer_named
from idealobs.studies.errors import place

MAX_SYSTEMS = 100
MAX_SCORES = 200_000_000  # log LRs held in memory, at 16 bytes each


class Study(Entry):
    """`cases` is the number in each class. `tolerance` is an error in log LR."""

    task: InstanceOf[Task]
    systems: Annotated[dict[str, System], Field(min_length=1, max_length=MAX_SYSTEMS)]
    cases: Annotated[int, Field(ge=2, le=MAX_CASES)] = 10_000
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    observers: Annotated[tuple[str, ...], Field(min_length=1)] = ("intrinsic", "ideal")
    tolerance: Annotated[PositiveFloat, Field(ge=1e-5)] | None = None
    name: str = "study"

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, system in self.systems.items():
            if not name.strip() or not name.isprintable():
                raise ValueError(f"a system needs a printable name, not {name!r}")
            with place(f"system {name!r}"):
                system.on(self.task.variables)
        if len(set(self.observers)) < len(self.observers):
            raise ValueError("an observer is listed twice")
        if (total := 2 * self.cases * len(self.pairs)) > MAX_SCORES:
            raise ValueError(f"the study asks for {total:,} scores; the limit is {MAX_SCORES:,}")
        return self

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        """Each (system, observer) to score. An observer that sees objects has the system ""."""
        return [
            (system, observer)
            for observer in self.observers
            for system in ([""] if observer_named(observer).sees_objects else self.systems)
        ]

    def check_methods(self) -> None:
        """Refuse, before any case is scored, an observer that cannot do the task."""
        for system, observer in self.pairs:
            choose_method(observer, self.task, self.systems.get(system))

    def statement(self, resolved: bool = False) -> dict[str, Any]:
        """The study in a study file's layout, with files' contents in place of their names."""

        def table(entry: Entry) -> dict[str, Any]:
            entry = entry.resolved() if resolved else entry
            values = entry.model_dump(mode="json", by_alias=True, exclude_none=True)
            return {"model": entry_name(entry), **values}

        task = self.task
        settings = {"cases", "seed", "observers", "tolerance"}
        parts = {"object": task.h0, "signal": task.signal}
        if task.signal is None:
            parts = {"h0": task.h0, "h1": task.h1}
        return {
            **self.model_dump(mode="json", include=settings, exclude_none=True),
            **{key: table(entry) for key, entry in parts.items() if entry},
            "systems": {name: table(s.on(task.variables)) for name, s in self.systems.items()},
        }

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two studies only if they give the same results."""
        text = json.dumps([version("idealobs"), self.statement()])
        return hashlib.sha256(text.encode()).hexdigest()
