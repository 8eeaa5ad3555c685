"""The interface of an imaging system: the likelihood p(y | x)."""

from abc import abstractmethod
from contextlib import suppress
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pydantic import Field, InstanceOf
from pytensor.graph.utils import MissingInputError
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from idealobs.models._core.checks import checked_images, checked_rows
from idealobs.models._core.parameters import Entry
from idealobs.models._core.prior_graphs import scratch_model
from idealobs.models._core.random_streams import NUMPY
from idealobs.models._core.symbolic import is_tensor
from idealobs.models._core.vectorize import independent_draws
from idealobs.models.objects.base import ObjectModel
from idealobs.models.space import BLOBS, PARTS, QUANTITIES, Space, as_pairs, space_of
from idealobs.models.systems.structures import Blur, Imaging


class System(Entry):
    """The likelihood p(y | x). `Pipeline` makes one from stages and a noise law; a subclass for
    anything else writes `coords`, `on` and `add`.

    Physical parameters enter the model as `pm.Data`, so one compilation serves all values.
    """

    kinds: ClassVar[tuple[str, ...]] = (QUANTITIES,)  # of the objects that it can image

    takes: InstanceOf[Space] | None = Field(default=None, exclude=True, repr=False)  # set by `on`

    @property
    @abstractmethod
    def coords(self) -> dict[str, Any]:
        """The labels along each dimension of y, such as `measurement`, or `row` and `column`."""

    @abstractmethod
    def on(self, space: Space) -> Self:
        """This system, set up to image such objects."""

    @abstractmethod
    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        """Add y given x to the current PyMC model. `dims` names the leading dimensions of x."""

    @property
    def input_space(self) -> Space:
        if self.takes is None:
            raise ValueError("the system needs to know its objects; use `task.bind(system)`")
        return self.takes

    def on_input(self, x: TensorVariable, dims: tuple[str, ...]) -> Self:
        """This system, set up for whatever x is: by its labels in the model, or by its shape."""
        if (ndim := x.ndim - len(dims)) < 1:
            raise ValueError(f"x has {x.ndim} axes, so it cannot be objects along {dims}")
        if (space := space_of(x, ndim)) is None:
            shape = x.type.shape[len(dims) :]
            if None in shape and not self.takes:
                with suppress(MissingInputError):
                    shape = tuple(map(int, x.shape.eval(mode=NUMPY)[len(dims) :]))
            space = self.input_space if self.takes or None in shape else self._unlabelled(shape)
            expected = (None, space.shape[1]) if space.kind == BLOBS else space.shape
            if len(shape) != len(expected) or any(
                None not in sides and sides[0] != sides[1]
                for sides in zip(shape, expected, strict=True)
            ):
                raise ValueError(f"this system images {space}, but x has shape {shape}")
        if space.kind not in self.kinds:
            raise ValueError(f"this system images {' or '.join(self.kinds)}, but x is {space.kind}")
        return self.on(space)

    def _unlabelled(self, shape: tuple[int, ...]) -> Space:
        if len(shape) > 2:
            raise ValueError(f"one object cannot have shape {shape}; name the leading axes in dims")
        if len(shape) == 2:
            return Space.pixels(shape)
        return Space.quantities([f"x{k + 1}" for k in range(shape[0])])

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
        return not self.uncertain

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

    @property
    def is_complex(self) -> bool:
        return [*self.coords.items()][-1] == PARTS[:2]

    def as_pairs(self, y: Any) -> Any:
        """Complex measurements as their real and imaginary parts, and any others as they are."""
        if y is None or is_tensor(y) or not np.iscomplexobj(y):
            return y
        if not self.is_complex:
            raise ValueError("the data are complex, but this system's measurements are real")
        return as_pairs(np.asarray(y))

    def checked(self, y: ArrayLike) -> np.ndarray:
        """`y` as float64 of shape (cases, *shape), or an error that names the bad value."""
        if len(self.shape) > 1:
            return checked_images(self.as_pairs(y), self.shape)
        return checked_rows(self.as_pairs(y), self.coords["measurement"])

    def conditional(self, x: TensorVariable) -> TensorVariable:
        """y given a batch of objects of any length, and given the current model's values of any
        uncertain parameters. It is not added to that model."""
        with scratch_model(coords={"case": [0]}):
            y = self.add(x, dims=("case",))
        if not isinstance((node := y.owner).op, RandomVariable):
            return y
        return node.op(*node.op.dist_params(node), rng=node.inputs[0], return_next_rng=True)[1]

    def distribution(self, x: TensorVariable) -> TensorVariable:
        """The same, with each case's own draw of every uncertain parameter."""
        if not self.uncertain:
            return self.conditional(x)
        with pm.Model(model=None):
            y = self.add(one := pt.tensor(shape=x.type.shape[1:]))
        flat = pt.specify_shape(y.ravel(), prod(self.shape))
        return independent_draws(flat, x.shape[0], {one: x}).reshape((-1, *self.shape))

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
