"""The interface of an imaging system: the likelihood p(y | x)."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from idealobs.models._core.checks import checked_images, checked_rows
from idealobs.models._core.parameters import Entry
from idealobs.models.objects.base import ObjectModel
from idealobs.models.space import QUANTITIES, Space
from idealobs.models.systems.structures import Blur, Imaging


class System(Entry):
    """Physical parameters enter the model as `pm.Data`, so one compilation serves all values."""

    kinds: ClassVar[tuple[str, ...]] = (QUANTITIES,)  # of the objects that it can image

    @property
    @abstractmethod
    def coords(self) -> dict[str, Any]:
        """The labels along each dimension of y: `measurement`, or `row` and `column`."""

    @abstractmethod
    def on(self, space: Space) -> Self:
        """This system, set up to image such objects."""

    @abstractmethod
    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        """Add y given x to the current PyMC model. `dims` names the leading dimensions of x."""

    def noise_law(self) -> Any:
        """The noise of a blur or an operator, or None."""
        structure = self.structure(Blur) or self.structure(Imaging)
        return structure and structure.noise

    def given(self, population: ObjectModel) -> Self:
        """This system, once it knows what it needs to of the population that it will image."""
        return self

    @property
    def explicit(self) -> bool:
        """Whether y given x is one distribution, with no hidden random variable."""
        return True

    @property
    def omits(self) -> list[str]:
        """The physics of a real system of this kind that the model leaves out, for the report."""
        return []

    def check(self) -> None:
        """Raise if something that is needed to image is still unset."""

    def check_flux(self, population: ObjectModel) -> None:
        """Raise if the noise law is not that of the physics, for what these objects let through."""

    def at_dose(self, factor: float) -> Self:
        """This system with `factor` times the photons."""
        raise ValueError(f"a {type(self).__name__} system has no dose to change")

    def smoothed(self) -> Self:
        """Nearly this system, with any steps in how it depends on its parameters made ramps."""
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coords.values()))

    def checked(self, y: ArrayLike) -> np.ndarray:
        """`y` as float64 of shape (cases, *shape), or an error that names the bad value."""
        if len(self.shape) == 2:
            return checked_images(y, self.shape)
        return checked_rows(y, self.coords["measurement"])

    def distribution(self, x: TensorVariable) -> TensorVariable:
        """y given a batch of objects of any length, outside any model."""
        with pm.Model(coords={"case": [0]}, model=None):
            y = self.add(x, dims=("case",))
        if not isinstance((node := y.owner).op, RandomVariable):
            return y
        return node.op(*node.op.dist_params(node), rng=node.inputs[0], return_next_rng=True)[1]

    def _dims(self, name: str, dims: tuple[str, ...]) -> tuple[str, ...]:
        coords = {f"{name}_{dim}": labels for dim, labels in self.coords.items()}
        pm.modelcontext(None).add_coords(coords)
        return (*dims, *coords)

    def _taking(self, key: str, value: Any) -> Self:
        """This system with a parameter that must be the object's."""
        if getattr(self, key) == value:
            return self
        if key in self.model_fields_set:
            raise ValueError(f"the system has {key} {getattr(self, key)}, but the object {value}")
        return self.changed(**{key: value})
