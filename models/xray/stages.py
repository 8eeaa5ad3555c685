"""The stages of X-ray transmission, for one ray or for any array of rays."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, InstanceOf, model_validator
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Vector, from_file
from idealobs.models._core.prior_graphs import model_data
from idealobs.models._core.symbolic import maths
from idealobs.models.space import QUANTITY, Axis, Space
from idealobs.models.systems.stages import Stage
from idealobs.models.xray.attenuation import Attenuation, check_energies, mass_attenuation


def coefficients(
    materials: tuple[str, ...], energy_kev: np.ndarray, table: Attenuation | None
) -> np.ndarray:
    """μ_k(E) in 1/mm per g/ml, of shape (materials, energies)."""
    look_up = table.at if table else mass_attenuation
    return np.array([look_up(name, energy_kev) for name in materials])


def transmitted(thickness: Any, mu: Any) -> Any:
    """(..., material) → (..., energy): the share of the photons that pass."""
    return maths(thickness, mu).exp(-thickness @ mu)


class BeerLambert(Stage):
    """The share of the photons of each energy that pass: exp(−Σ_k μ_k(E) x_k).

    The input's last axis has each material's thickness x_k, in mm × g/ml.

    Parameters
    ----------
    energy_kev
        The photons' energies in keV, rising.
    attenuation
        A table of mass attenuation coefficients, in place of xraydb's.
    """

    energy_kev: Vector
    attenuation: Annotated[Attenuation | None, from_file("attenuation")] = None
    mu: np.ndarray | None = Field(None, exclude=True, repr=False)  # if they are known already

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_energies(self.energy_kev)
        return self

    def _mu(self, space: Space) -> np.ndarray:
        if self.mu is not None:
            return self.mu
        return coefficients(space.variables, self.energy_kev, self.attenuation)

    def output(self, space: Space) -> Space:
        if space.names[-1] != QUANTITY:
            raise ValueError(f"BeerLambert takes thicknesses of materials, and is given {space}")
        self._mu(space)  # an unknown material fails here
        return space.ending_in(Axis("energy", tuple(self.energy_kev.tolist()), "keV"))

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        return transmitted(x, model_data(f"{name}_attenuation", self._mu(space)))


class EnergySums(Stage):
    """weights @ transmitted + offset: the sums over the photons that a detector's law needs.

    `weights` has a row for each of `sums`, and the offset is that of the scatter.
    """

    weights: Any
    offset: Any
    sums: InstanceOf[Axis]

    def output(self, space: Space) -> Space:
        return space.ending_in(self.sums)

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        weights, offset = (
            model_data(f"{name}_{k}", getattr(self, k)) for k in ("weights", "offset")
        )
        return x @ weights.T + offset
