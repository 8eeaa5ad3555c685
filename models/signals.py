"""Additive signals: under H1 the object is background + signal."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pydantic import Field, PositiveFloat
from pytensor.tensor import TensorVariable

from idealobs.models.components import Chord, Components, StandardNormal
from idealobs.models.entry import Entry, position
from idealobs.models.objects import ObjectModel
from idealobs.models.space import QUANTITIES, Space


class Signal(Entry):
    kind: ClassVar[str] = QUANTITIES  # of the objects that it can be added to

    @abstractmethod
    def add(
        self, variables: tuple[str, ...], name: str = "signal", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        """Add the signal to the current PyMC model, as a vector over the object's `variables`."""

    def combine(self, background: TensorVariable, signal: TensorVariable) -> TensorVariable:
        return background + signal

    def combined_space(self, space: Space) -> Space:
        return space

    def displace(self, background: Components, variables: tuple[str, ...]) -> Components | None:
        """The components of background + signal, if the sum keeps that structure."""
        return None


def _unit(name: str, variables: tuple[str, ...]) -> np.ndarray:
    return np.eye(len(variables))[position(name, variables, "the object's variables")]


class FixedSignal(Signal):
    """A signal that is known exactly."""

    @abstractmethod
    def value(self, variables: tuple[str, ...]) -> np.ndarray: ...

    def add(
        self, variables: tuple[str, ...], name: str = "signal", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        lengths = [pm.modelcontext(None).dim_lengths[dim] for dim in dims]
        vector = pt.broadcast_to(self.value(variables), (*lengths, len(variables)))
        return pm.Deterministic(name, vector, dims=Space(variables).dims(name, dims))


class KnownSignal(FixedSignal):
    """A fixed amount of each named variable, such as `amounts={"iodine": 0.02}`."""

    amounts: Annotated[dict[str, float], Field(min_length=1)]

    def value(self, variables: tuple[str, ...]) -> np.ndarray:
        return np.sum([value * _unit(key, variables) for key, value in self.amounts.items()], 0)

    def displace(self, background: Components, variables: tuple[str, ...]) -> Components:
        return background.shifted(self.value(variables))


class NormalSignal(Signal):
    """u ~ N(mean, sd²), added to one variable."""

    variable: str
    mean: float
    sd: PositiveFloat

    def add(
        self, variables: tuple[str, ...], name: str = "signal", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        amount = pm.Normal(f"{name}_amount", self.mean, self.sd, dims=dims or None)
        vector = amount[..., None] * _unit(self.variable, variables)
        return pm.Deterministic(name, vector, dims=Space(variables).dims(name, dims))

    def displace(self, background: Components, variables: tuple[str, ...]) -> Components:
        unit = _unit(self.variable, variables)
        centred = background.shifted(self.mean * unit)
        if unit[background.bounded] and np.isfinite(background.lower):
            return replace(centred, direction=self.sd * unit, amplitude=StandardNormal())
        return replace(centred, covariances=centred.covariances + np.diag(self.sd**2 * unit))


class Disk(Signal):
    """A ray through a disk of contrast material, at a uniformly random distance from its centre.

    u = concentration · diameter · √(1 − ρ²),  ρ ~ Uniform(0, 1),  in mm × g/ml.
    """

    material: str
    diameter_mm: PositiveFloat
    concentration_mg_ml: PositiveFloat

    def _longest(self, variables: tuple[str, ...]) -> np.ndarray:
        return self.diameter_mm * self.concentration_mg_ml / 1000 * _unit(self.material, variables)

    def add(
        self, variables: tuple[str, ...], name: str = "signal", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        offset = pm.Uniform(f"{name}_offset", 0, 1, dims=dims or None)
        vector = pt.sqrt(1 - offset**2)[..., None] * self._longest(variables)
        return pm.Deterministic(name, vector, dims=Space(variables).dims(name, dims))

    def displace(self, background: Components, variables: tuple[str, ...]) -> Components:
        return replace(background, direction=self._longest(variables), amplitude=Chord())


class WithSignal(ObjectModel):
    """The population x = background + signal, with the two independent."""

    background: ObjectModel
    signal: Signal

    @property
    def variables(self) -> tuple[str, ...]:
        return self.background.variables

    @property
    def space(self) -> Space:
        return self.signal.combined_space(self.background.space)

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        background = self.background.add(f"{name}_background", dims)
        signal = self.signal.add(self.variables, f"{name}_signal", dims)
        x = self.signal.combine(background, signal)
        return pm.Deterministic(name, x, dims=self.space.dims(name, dims))

    def components(self) -> Components | None:
        background = self.background.components()
        if background is None or background.amplitude is not None:
            return None
        return self.signal.displace(background, self.variables)
