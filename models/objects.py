"""The interface of a stochastic object model: a population of objects x."""

from abc import abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable

from idealobs.models.components import Components
from idealobs.models.entry import Entry
from idealobs.models.space import Space


class Lumps(NamedTuple):
    """The structure of a Poisson number of equal blobs, uniform over the field, on an offset."""

    mean_count: float
    slots: int
    width: float
    magnitude: float
    offset: float


class ObjectModel(Entry):
    """A population. `variables` names the entries of x along its last dimension, `quantity`."""

    if TYPE_CHECKING:

        @property
        def variables(self) -> tuple[str, ...]: ...

    @property
    def space(self) -> Space:
        return Space(self.variables)

    @abstractmethod
    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        """Add x to the current PyMC model: one object for each entry of the leading `dims`."""

    def log_p(self, x: TensorVariable) -> TensorVariable | None:
        """The log density at one object, if x is itself a random variable."""
        if self.space.field_of_view:
            return None
        with pm.Model(model=None) as model:
            variable = self.add()
        return pm.logp(variable, x).sum() if model.free_RVs == [variable] else None

    def components(self) -> Components | None:
        """The population as normal components, if it has that structure."""
        return None

    def lumps(self) -> Lumps | None:
        """The population as a sum of lumps, if it has that structure."""
        return None

    @property
    def refit_count(self) -> int:
        """How many times a study fits the population again, to show what the fit decides."""
        return 0

    def refitted(self, number: int) -> "ObjectModel":
        return self

    def source(self) -> xr.Dataset | None:
        """What the population was fitted to, for a report to show."""
        return None
