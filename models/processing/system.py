"""A system whose noisy data go through processing steps."""

from functools import cached_property, reduce
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pymc as pm
from pydantic import Field, model_validator
from pytensor.tensor import TensorVariable

from idealobs.models._core.ops import RowOp
from idealobs.models._core.parameters import declared_by, listed
from idealobs.models.objects.base import ObjectModel
from idealobs.models.processing.base import Process, Step
from idealobs.models.space import KINDS, Axis, Space
from idealobs.models.systems.base import System
from idealobs.models.zoo import registered

MAX_STEPS = 32
VALUES_AT_ONCE = 2**22


@declared_by("processed")
class Processed(NamedTuple):
    """The structure of data that are `apply` of a stack of the `raw` system's."""

    raw: System
    apply: Process


def processing_of(system: System) -> Processed | None:
    """As `system.structure(Processed)`, but also where a parameter is uncertain."""
    return system.processed() if isinstance(system, ProcessedSystem) else None


def before_processing(system: System) -> System | None:
    """The raw system, if there is any processing. It need not be set up for objects."""
    return system.system if isinstance(system, ProcessedSystem) else None


class ProcessedSystem(System):
    """Any system, followed by a reconstruction, a filter or a user's function.

    The result has no likelihood, so only observers that learn from examples can read it. In a
    study file, any system's table may simply have the key `processing`.

    Parameters
    ----------
    system
        The system that makes the raw data.
    processing
        The steps that are applied to the raw data, in order.
    """

    kinds = tuple(KINDS.values())

    system: Annotated[System, registered("system")]
    processing: Annotated[
        tuple[Annotated[Step, registered("processing")], ...],
        Field(min_length=1, max_length=MAX_STEPS),
        listed,
    ]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if before_processing(self.system):
            raise ValueError("list all the steps under one processing")
        return self

    @cached_property
    def _spaces(self) -> list[Space]:
        """Before each step, and after the last."""
        spaces = [Space(tuple(Axis(*axis) for axis in self.system.coords.items()))]
        for step in self.processing:
            spaces.append(step.output(spaces[-1], self.system))
        return spaces

    @property
    def coords(self) -> dict[str, Any]:
        if (space := self._spaces[-1]).ndim == 1:
            return {"measurement": space.axes[0].labels}
        return {axis.name.removeprefix("field_"): axis.labels for axis in space.axes}

    def _around(self, system: System) -> Self:
        return self if system is self.system else self.changed(system=system)

    def on(self, space: Space) -> Self:
        if space.kind not in self.system.kinds:
            raise ValueError(
                f"this system images {' or '.join(self.system.kinds)}, but the object is "
                f"{space.kind}"
            )
        system = self._around(self.system.on(space))
        system.coords  # noqa: B018 (a step that does not fit fails here)
        return system

    def given(self, population: ObjectModel) -> Self:
        return self._around(self.system.given(population))

    def at_dose(self, factor: float) -> Self:
        return self._around(self.system.at_dose(factor))

    def check(self) -> None:
        self.system.check()

    def check_flux(self, population: ObjectModel) -> None:
        self.system.check_flux(population)

    @property
    def omits(self) -> list[str]:
        return self.system.omits

    @property
    def explicit(self) -> bool:
        return False

    @cached_property
    def _steps(self) -> list[Process]:
        each = zip(self.processing, self._spaces, strict=False)
        return [step.prepare(space, self.system) for step, space in each]

    def _apply(self, stack: np.ndarray) -> np.ndarray:
        parts = np.array_split(stack, min(stack.size // VALUES_AT_ONCE + 1, len(stack)))
        done = (reduce(lambda y, step: step(y), self._steps, np.asarray(p, float)) for p in parts)
        return np.concatenate(list(done))

    def processed(self) -> Processed:
        return Processed(self.system, self._apply)

    def _in_graph(self, raw: TensorVariable) -> TensorVariable:
        return RowOp(self._apply, (len(self.system.shape),), self.shape)(raw)

    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        if observed is not None:
            raise ValueError("processed data have no likelihood; observe the raw system's instead")
        system = self._around(self.system.on_input(x, dims))
        y = system._in_graph(system.system.add(x, name=f"{name}_raw", dims=dims))
        return pm.Deterministic(name, y, dims=system._dims(name, dims))

    def distribution(self, x: TensorVariable) -> TensorVariable:
        return self._in_graph(self.system.distribution(x))
