"""X-ray spectra and exposures."""

from functools import cache, cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from idealobs.models.attenuation import check_energies, linear_attenuation
from idealobs.models.cache import on_disk
from idealobs.models.entry import Entry, Vector, from_file

MAX_PHOTONS = 1e13
MAX_ENERGY_BINS = 5000
LOWEST_TUBE_ENERGY_KEV = 5
ANODE_ANGLE_DEG = 7.0


class Spectrum(Entry):
    """The photons in each energy bin, at the bin's centre."""

    energy_kev: Vector
    photons: Vector

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.energy_kev) > MAX_ENERGY_BINS:
            raise ValueError(f"the limit is {MAX_ENERGY_BINS} energy bins")
        check_energies(self.energy_kev)
        if self.photons.shape != self.energy_kev.shape:
            raise ValueError("give one number of photons for each energy")
        if self.photons.min() < 0:
            raise ValueError(f"negative photons at {self.energy_kev[self.photons.argmin()]:g} keV")
        if self.photons.max() == 0:
            raise ValueError("the spectrum has no photons")
        return self

    @property
    def mean_energy_kev(self) -> float:
        return float(np.average(self.energy_kev, weights=self.photons))


@cache
def tube_spectrum(kvp: float, anode_angle_deg: float) -> Spectrum:
    """SpekPy's unfiltered tungsten spectrum, in 1 keV bins."""
    energy_kev, photons = _spekpy(kvp, anode_angle_deg)
    kept = energy_kev > LOWEST_TUBE_ENERGY_KEV
    return Spectrum(energy_kev=energy_kev[kept], photons=photons[kept])


@on_disk
def _spekpy(kvp: float, anode_angle_deg: float) -> tuple[np.ndarray, np.ndarray]:
    from spekpy import Spek

    return Spek(kvp=kvp, th=anode_angle_deg, dk=1).get_spectrum(diff=False)


class Exposure(Entry):
    """A tube voltage or a given spectrum, its filters, and the count of an air scan after them.

    `thresholds_kev=[25, 50]` records the ideal bins [25, 50) and [50, ∞) in place of one total.
    """

    kvp: Annotated[float, Field(ge=10, le=500)] | None = None
    anode_angle_deg: Annotated[float, Field(gt=0, lt=90)] | None = None
    spectrum: Annotated[Spectrum | None, from_file("spectrum")] = None
    filters_mm: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    photons: Annotated[float, Field(gt=0, le=MAX_PHOTONS)]
    thresholds_kev: Vector | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.kvp is None) == (self.spectrum is None):
            raise ValueError("give either kvp or spectrum")
        if self.kvp is None and self.anode_angle_deg is not None:
            raise ValueError("anode_angle_deg applies to kvp, not to a given spectrum")
        if self.thresholds_kev is not None and (np.diff(self.thresholds_kev) <= 0).any():
            raise ValueError("thresholds_kev must rise")
        for label, photons in self.windows.items():
            if not photons.any():
                raise ValueError(f"no photons fall in the bin {label}")
        return self

    @cached_property
    def beam(self) -> Spectrum:
        """The filtered spectrum that enters the patient; it sums to `photons`."""
        source = self.spectrum or tube_spectrum(self.kvp, self.anode_angle_deg or ANODE_ANGLE_DEG)
        shape = source.photons / source.photons.max()
        for name, thickness in self.filters_mm.items():
            shape = shape * np.exp(-thickness * linear_attenuation(name, source.energy_kev))
        if shape.max() < 1e-100:
            raise ValueError("the filters let no photons through")
        return Spectrum(energy_kev=source.energy_kev, photons=self.photons * shape / shape.sum())

    @property
    def windows(self) -> dict[str, np.ndarray]:
        """The part of `beam` that each recorded count sees, by label."""
        energy, photons = self.beam.energy_kev, self.beam.photons
        if self.thresholds_kev is None:
            return {"all": photons}
        edges = zip(self.thresholds_kev, [*self.thresholds_kev[1:], np.inf], strict=True)
        return {
            f"[{low:g}, {high:g}) keV": photons * ((low <= energy) & (energy < high))
            for low, high in edges
        }

    def resolved(self) -> "Exposure":
        return Exposure(
            spectrum=self.beam, photons=self.photons, thresholds_kev=self.thresholds_kev
        )
