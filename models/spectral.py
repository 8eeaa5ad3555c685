"""Polychromatic X-ray transmission along one ray, with Poisson noise."""

from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pydantic import Field
from pytensor.tensor import TensorVariable

from idealobs.models.attenuation import Attenuation, mass_attenuation
from idealobs.models.counts import Counts, check_counts
from idealobs.models.entry import from_file
from idealobs.models.space import QUANTITY, Space
from idealobs.models.spectra import Exposure
from idealobs.models.systems import System

ENERGY_BLOCK = 72  # grids are padded to a multiple, so that protocols share compiled code
MAX_EXPOSURES = 256


class Spectral(System):
    """y_i ~ Poisson( Σ_E N_i(E) · exp(−Σ_k μ_k(E) x_k) ).

    x_k is the thickness of basis material k in mm × g/ml, and N_i the spectrum that count i sees.
    A task sets `materials` to its object's variables.

    >>> Spectral(exposures=[Exposure(kvp=80, filters_mm={"Al": 2.5}, photons=2e6)]).coords
    {'measurement': ('exposure 1',)}
    """

    exposures: Annotated[tuple[Exposure, ...], Field(min_length=1, max_length=MAX_EXPOSURES)]
    attenuation: Annotated[Attenuation | None, from_file("attenuation")] = None
    materials: tuple[str, ...] = ("water", "iodine")

    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        variables = pm.modelcontext(None).coords.get(QUANTITY, self.materials)
        mu = self.on(Space(tuple(variables))).mu  # matched by name to the model's objects
        padding = (0, 0), (0, -len(self.energy_kev) % ENERGY_BLOCK)
        spectra = pm.Data(f"{name}_spectra", np.pad(self.spectra, padding))
        mu = pm.Data(f"{name}_attenuation", np.pad(mu, padding))
        mean = pt.exp(-x @ mu) @ spectra.T
        return Counts(name, mean, observed=observed, dims=self._dims(name, dims))

    @cached_property
    def energy_kev(self) -> np.ndarray:
        """Every energy at which some exposure has photons."""
        beams = [exposure.beam for exposure in self.exposures]
        return np.unique(np.concatenate([beam.energy_kev[beam.photons > 0] for beam in beams]))

    @cached_property
    def spectra(self) -> np.ndarray:
        """N_i(E), of shape (measurements, energies)."""
        rows = []
        for exposure in self.exposures:
            for photons in exposure.windows.values():
                lit, row = photons > 0, np.zeros(len(self.energy_kev))
                row[np.searchsorted(self.energy_kev, exposure.beam.energy_kev[lit])] = photons[lit]
                rows.append(row)
        return np.array(rows)

    @cached_property
    def mu(self) -> np.ndarray:
        """μ_k(E) in 1/mm per g/ml, of shape (materials, energies)."""
        look_up = self.attenuation.at if self.attenuation else mass_attenuation
        return np.array([look_up(name, self.energy_kev) for name in self.materials])

    @property
    def coords(self) -> dict[str, Any]:
        labels = tuple(
            f"exposure {number}" + ("" if exposure.thresholds_kev is None else f" {label}")
            for number, exposure in enumerate(self.exposures, 1)
            for label in exposure.windows
        )
        return {"measurement": labels}

    def on(self, space: Space) -> Self:
        system = self._taking("materials", space.variables)
        system.mu  # noqa: B018 (an unknown material fails here, before any work)
        return system

    def checked(self, y: ArrayLike) -> np.ndarray:
        counts = super().checked(y)
        check_counts(counts)
        return counts

    def resolved(self) -> "Spectral":
        table = dict(zip(self.materials, self.mu, strict=True))
        return Spectral(
            exposures=tuple(exposure.resolved() for exposure in self.exposures),
            attenuation=Attenuation(energy_kev=self.energy_kev, materials=table),
            materials=self.materials,
        )
