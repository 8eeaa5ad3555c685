"""The interface of a stochastic object model: a population of objects x."""

from abc import abstractmethod
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Entry, declared_by
from idealobs.models._core.random_streams import sampler, stream
from idealobs.models.space import Space

MAX_LATENT = 64  # numbers that the general engine integrates over


@declared_by("lumps")
class Lumps(NamedTuple):
    """The structure of a Poisson number of equal blobs, uniform over the field, on an offset."""

    mean_count: float
    slots: int
    width: float
    magnitude: float
    offset: float


@declared_by("fields")
class Fields(NamedTuple):
    """The structure of a mixture of stationary Gaussian fields. `spectra` has the variance of each
    unitary Fourier coefficient, in `rfft2`'s layout."""

    weights: np.ndarray
    means: np.ndarray
    spectra: np.ndarray


@declared_by("with_modes")
class Anatomy(NamedTuple):
    """The structure of `stationary` fields plus `modes` (mode, row, column) in standard normal
    amounts."""

    stationary: "ObjectModel"
    modes: np.ndarray


class Fold(NamedTuple):
    """A `fit`, and real `objects` that it never saw. Those of one group are not independent."""

    fit: "ObjectModel"
    objects: np.ndarray
    groups: np.ndarray
    training: tuple[np.ndarray, ...] = ()  # what it was fitted to, in parts
    richer: "ObjectModel | None" = None  # a fit with more components, if that differs


class ObjectModel(Entry):
    """A population. `variables` names the entries of x along its last dimension, `quantity`."""

    if TYPE_CHECKING:

        @property
        def variables(self) -> tuple[str, ...]: ...

    @property
    def space(self) -> Space:
        return Space.quantities(self.variables)

    @abstractmethod
    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        """Add x to the current PyMC model: one object for each entry of the leading `dims`."""

    def examples(self, count: int) -> np.ndarray:
        """Some objects, from a stream that no case comes from."""
        return sampler(partial(self.add, "x"), count)(stream(0, "examples"))

    @property
    def few_latents(self) -> bool:
        """Whether its random variables may be few enough for importance sampling."""
        return not self.space.field_of_view

    def log_p(self, x: TensorVariable) -> TensorVariable | None:
        """The log density at one object, if x is itself a random variable."""
        if self.space.field_of_view:
            return None
        with pm.Model(model=None) as model:
            variable = self.add()
        return pm.logp(variable, x).sum() if model.free_RVs == [variable] else None

    @property
    def refit_count(self) -> int:
        """How many times a study fits the population again, to show what the fit decides."""
        return 0

    def refitted(self, number: int) -> "ObjectModel":
        return self

    def folds(self) -> list[Fold]:
        """For a population fitted to a stack of images: what its fit must be tested on."""
        return []

    def source(self) -> xr.Dataset | None:
        """What the population was fitted to, for a report to show."""
        return None


class PixelObject(ObjectModel):
    """A population of images of `size` pixels."""

    if TYPE_CHECKING:

        @property
        def size(self) -> tuple[int, int]: ...

    @property
    def space(self) -> Space:
        return Space.pixels(self.size)

    def mean_image(self) -> np.ndarray:
        return self._sample_mean

    @cached_property
    def _sample_mean(self) -> np.ndarray:
        return self.examples(200).mean(0)
