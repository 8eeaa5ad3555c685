"""Additive signals: under H1 the object is background + signal."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pydantic import Field
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Entry, Positive, Real, declared_by, position
from idealobs.models._core.priors import prior_of
from idealobs.models._core.random_streams import NUMPY
from idealobs.models.objects.base import Fields, ObjectModel
from idealobs.models.objects.components import Chord, Components, StandardNormal
from idealobs.models.signals.amplitude import Line
from idealobs.models.space import QUANTITIES, Space


class Signal(Entry):
    """What H1 adds to the background. A subclass writes `add`."""

    kinds: ClassVar[tuple[str, ...]] = (QUANTITIES,)  # of the objects that it can be added to

    @abstractmethod
    def add(
        self, variables: tuple[str, ...], name: str = "signal", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        """Add the signal to the current PyMC model, as a vector over the object's `variables`."""

    @property
    def adds_to(self) -> tuple[str, ...]:
        """The names of the variables that it changes."""
        return ()

    def line(self, variables: tuple[str, ...]) -> Line | None:
        """The signal as a point or a random place on a line, if it has that structure."""
        return None

    def variables_for(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        """What the signal's own numbers are called, given the object's."""
        return variables

    def support(self, variables: tuple[str, ...]) -> np.ndarray | None:
        """Rows of the values that it can take, or a fine grid of them."""
        line = self.line(variables)
        return line and line.offset + line.grid[:, None] * line.direction

    def _named(
        self, name: str, value: TensorVariable, variables: tuple[str, ...], dims: tuple[str, ...]
    ) -> TensorVariable:
        return pm.Deterministic(
            name, value, dims=Space.quantities(self.variables_for(variables)).dims(name, dims)
        )

    def combine(
        self, background: TensorVariable, signal: TensorVariable, space: Space
    ) -> TensorVariable:
        return background + signal

    def combined_space(self, space: Space) -> Space:
        return space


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
        value = self.in_graph(name).value(variables)
        vector = pt.broadcast_to(value, (*lengths, len(self.variables_for(variables))))
        return self._named(name, vector, variables, dims)


class KnownSignal(FixedSignal):
    """A fixed amount of each named variable, such as `amounts={"iodine": 0.02}`.

    Parameters
    ----------
    amounts
        What is added to each variable, in its own unit. For X-rays that is mm × g/ml.
    """

    amounts: Annotated[dict[str, Real], Field(min_length=1)]

    def value(self, variables: tuple[str, ...]) -> np.ndarray:
        return sum(
            (self.amounts[k] * _unit(k, variables) for k in self.adds_to), np.zeros(len(variables))
        )

    @property
    def adds_to(self) -> tuple[str, ...]:
        return tuple(name for name, amount in self.amounts.items() if prior_of(amount) or amount)

    def line(self, variables: tuple[str, ...]) -> Line:
        return Line(self.value(variables), np.zeros(len(variables)), None)


class NormalSignal(Signal):
    """u ~ N(mean, sd²), added to one variable.

    Parameters
    ----------
    variable
        The name of the variable that it is added to.
    mean
        The mean amount, in that variable's unit.
    sd
        The SD of the amount, in that variable's unit.
    """

    variable: str
    mean: Real
    sd: Positive

    def add(
        self, variables: tuple[str, ...], name: str = "signal", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        p = self.in_graph(name)
        amount = pm.Normal(f"{name}_amount", p.mean, p.sd, dims=dims or None)
        vector = amount[..., None] * _unit(self.variable, variables)
        return self._named(name, vector, variables, dims)

    @property
    def adds_to(self) -> tuple[str, ...]:
        return (self.variable,)

    def line(self, variables: tuple[str, ...]) -> Line:
        unit = _unit(self.variable, variables)
        return Line(self.mean * unit, self.sd * unit, StandardNormal())


class Disk(Signal):
    """A ray through a disk of contrast material, at a uniformly random distance from its centre.

    u = concentration · diameter · √(1 − ρ²),  ρ ~ Uniform(0, 1),  in mm × g/ml.

    Parameters
    ----------
    material
        The contrast material, such as iodine.
    diameter_mm
        The disk's diameter, in mm.
    concentration_mg_ml
        The material's concentration in the disk, in mg/ml.
    """

    material: str
    diameter_mm: Positive
    concentration_mg_ml: Positive

    def _longest(self, variables: tuple[str, ...]) -> np.ndarray:
        return self.diameter_mm * self.concentration_mg_ml / 1000 * _unit(self.material, variables)

    def add(
        self, variables: tuple[str, ...], name: str = "signal", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        offset = pm.Uniform(f"{name}_offset", 0, 1, dims=dims or None)
        vector = pt.sqrt(1 - offset**2)[..., None] * self.in_graph(name)._longest(variables)
        return self._named(name, vector, variables, dims)

    @property
    def adds_to(self) -> tuple[str, ...]:
        return (self.material,)

    def line(self, variables: tuple[str, ...]) -> Line:
        return Line(np.zeros(len(variables)), self._longest(variables), Chord())


class WithSignal(ObjectModel):
    """The population x = background + signal, with the two independent."""

    background: ObjectModel
    signal: Signal

    @property
    def variables(self) -> tuple[str, ...]:
        return self.background.space.variables

    @property
    def space(self) -> Space:
        return self.signal.combined_space(self.background.space)

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        background = self.background.add(f"{name}_background", dims)
        signal = self.signal.add(self.variables, f"{name}_signal", dims)
        x = self.signal.combine(background, signal, self.background.space)
        return pm.Deterministic(name, x, dims=self.space.dims(name, dims))

    @property
    def few_latents(self) -> bool:
        known = isinstance(self.signal, FixedSignal) or not self.space.field_of_view
        return known and self.background.few_latents

    def fields(self) -> Fields | None:
        if not (
            (fields := self.background.structure(Fields)) and isinstance(self.signal, FixedSignal)
        ):
            return None
        means = self.signal.combine(
            pt.constant(fields.means), pt.constant(self.signal.value(())), self.space
        )
        return fields._replace(means=means.eval(mode=NUMPY))

    def along_line(self) -> "AlongLine | None":
        line = self.signal.line(self.variables)
        return line and AlongLine(self.background, line)

    def components(self) -> Components | None:
        """A normal amplitude becomes part of the covariances, where the bound allows."""
        parts = (shifted := self.along_line()) and shifted.with_amplitude()
        if not parts or parts.amplitude != StandardNormal():
            return parts
        direction = parts.direction
        if (direction[parts.bounded] and np.isfinite(parts.lower)) or direction[parts.free :].any():
            return parts
        covariances = parts.covariances + np.outer(direction, direction)
        return replace(parts, covariances=covariances, direction=0 * direction, amplitude=None)


@declared_by("along_line")
class AlongLine(NamedTuple):
    """The structure of a background plus a signal that is a point or a random place on a line."""

    background: ObjectModel
    line: Line

    def with_amplitude(self) -> Components | None:
        """The background's components, with the signal's amplitude kept apart from them."""
        if (parts := self.background.structure(Components)) is None or parts.amplitude:
            return None
        offset, direction, amplitude = self.line
        return replace(parts.shifted(offset), direction=direction, amplitude=amplitude)
