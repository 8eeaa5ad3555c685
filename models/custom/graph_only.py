"""Wrappers that show a model's PyMC graph, and none of the structure that it declares."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from idealobs.models.objects.base import ObjectModel
from idealobs.models.signals.base import Signal
from idealobs.models.space import KINDS, Space
from idealobs.models.systems.base import System


class GraphObject(ObjectModel):
    inner: ObjectModel

    @property
    def variables(self) -> tuple[str, ...]:
        return self.inner.space.variables

    @property
    def space(self) -> Space:
        return self.inner.space

    @property
    def few_latents(self) -> bool:
        return self.inner.few_latents

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        return self.inner.add(name, dims)


class GraphSignal(Signal):
    kinds = tuple(KINDS.values())

    inner: Signal

    def add(
        self, variables: tuple[str, ...], name: str = "signal", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        return self.inner.add(variables, name, dims)

    @property
    def adds_to(self) -> tuple[str, ...]:
        return self.inner.adds_to

    def variables_for(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        return self.inner.variables_for(variables)

    def combine(
        self, background: TensorVariable, signal: TensorVariable, space: Space
    ) -> TensorVariable:
        return self.inner.combine(background, signal, space)

    def combined_space(self, space: Space) -> Space:
        return self.inner.combined_space(space)


class GraphSystem(System):
    """`inner` is already bound to its task."""

    kinds = tuple(KINDS.values())

    inner: System

    @property
    def coords(self) -> dict[str, Any]:
        return self.inner.coords

    @property
    def explicit(self) -> bool:
        return self.inner.explicit

    def on(self, space: Space) -> Self:
        return self

    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        return self.inner.add(x, observed, name, dims)

    def checked(self, y: ArrayLike) -> np.ndarray:
        return self.inner.checked(y)

    def check_flux(self, population: ObjectModel) -> None:
        self.inner.check_flux(population)
