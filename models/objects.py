"""The interface of a stochastic object model: a population of objects x."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable

from idealobs.models.components import Components
from idealobs.models.entry import Entry

QUANTITY = "quantity"


class ObjectModel(Entry):
    """A population. `variables` names the entries of x, along the dimension `quantity`."""

    if TYPE_CHECKING:

        @property
        def variables(self) -> tuple[str, ...]: ...

    @abstractmethod
    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        """Add x to the current PyMC model: one object for each entry of the leading `dims`."""

    def components(self) -> Components | None:
        """The population as normal components, if it has that structure."""
        return None

    def source(self) -> xr.Dataset | None:
        """What the population was fitted to, for a report to show."""
        return None


def quantity_dims(variables: tuple[str, ...], dims: tuple[str, ...]) -> tuple[str, ...]:
    """Label the object's own dimension in the current model, and append it to `dims`."""
    pm.modelcontext(None).add_coord(QUANTITY, variables)
    return (*dims, QUANTITY)
