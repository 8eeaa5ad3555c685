"""X-ray spectra and exposures."""

from functools import cache, cached_property
from math import ceil
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from idealobs.models._core.parameters import Entry, Vector, from_file
from idealobs.models.xray._cache import on_disk
from idealobs.models.xray.attenuation import Layers, check_energies, transmission

MAX_PHOTONS = 1e13
MAX_ENERGY_BINS = 5000
LOWEST_TUBE_ENERGY_KEV = 5
ANODE_ANGLE_DEG = 7.0
NEGLIGIBLE = 1e-20  # of a beam's fullest bin: less than a millionth of a photon at any dose
AMOUNTS = ("photons", "mas", "air_kerma_ugy", "dose_share")


class Spectrum(Entry):
    """The photons at each energy. With `bin_kev` they fill bins of that width, centred there, and
    a detector's threshold can divide a bin."""

    energy_kev: Vector
    photons: Vector
    bin_kev: PositiveFloat | None = None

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

    def filtered(self, layers_mm: Layers) -> Self:
        photons = self.photons * transmission(layers_mm, self.energy_kev)
        if photons.max() <= 1e-100 * self.photons.max():
            raise ValueError("the filters let no photons through")
        return self.changed(photons=photons * (photons > NEGLIGIBLE * photons.max()))

    def scaled_to(self, photons: float) -> Self:
        return self.changed(photons=self.photons / self.photons.sum() * photons)

    def binned(self) -> Self:
        """As a histogram, if its energies are close enough together to be one."""
        gaps = np.diff(self.energy_kev)
        return self.changed(bin_kev=gaps.min()) if len(gaps) >= 10 else self


def tube_spectrum(kvp: float, anode_angle_deg: float) -> Spectrum:
    """SpekPy's unfiltered tungsten spectrum in 1 keV bins, per mAs and mm² at 1 m.

    Between whole kilovolts it is a blend of its neighbours, so all voltages share one grid.
    """
    photons = _whole_kilovolts(ceil(kvp), anode_angle_deg)
    if short := ceil(kvp) - kvp:
        below = np.append(_whole_kilovolts(ceil(kvp) - 1, anode_angle_deg), 0)
        photons = (1 - short) * photons + short * below
    energy_kev = LOWEST_TUBE_ENERGY_KEV + 0.5 + np.arange(len(photons))
    return Spectrum(energy_kev=energy_kev, photons=photons, bin_kev=1)


@cache
@on_disk
def _whole_kilovolts(kvp: int, anode_angle_deg: float) -> np.ndarray:
    from spekpy import Spek

    energy_kev, per_cm2 = Spek(kvp=kvp, th=anode_angle_deg, dk=1).get_spectrum(diff=False)
    return per_cm2[energy_kev > LOWEST_TUBE_ENERGY_KEV] / 100


class Exposure(Entry):
    """A tube voltage or a given spectrum, its filters, and one measure of its amount.

    `photons` is the ray's count in an air scan, and `air_kerma_ugy` the kerma at the isocentre.
    Under a dose budget there is a `dose_share` instead, or none for an equal share of what is left.
    `photons_per_mas_mm2` relates a given spectrum to `mas`: its fluence at 1 m, before the filters.
    `thresholds_kev=[25, 50]` records the bins [25, 50) and [50, ∞) in place of one total.
    """

    kvp: Annotated[float, Field(ge=10, le=500)] | None = None
    anode_angle_deg: Annotated[float, Field(gt=0, lt=90)] | None = None
    spectrum: Annotated[Spectrum | None, from_file("spectrum")] = None
    photons_per_mas_mm2: PositiveFloat | None = None
    filters_mm: Layers = Field(default_factory=dict)
    photons: Annotated[float, Field(gt=0, le=MAX_PHOTONS)] | None = None
    mas: PositiveFloat | None = None
    air_kerma_ugy: PositiveFloat | None = None
    dose_share: Annotated[float, Field(gt=0, le=1)] | None = None
    thresholds_kev: Vector | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.kvp is None) == (self.spectrum is None):
            raise ValueError("give either kvp or spectrum")
        if self.kvp is None and self.anode_angle_deg is not None:
            raise ValueError("anode_angle_deg applies to kvp, not to a given spectrum")
        if self.kvp and self.photons_per_mas_mm2:
            raise ValueError("photons_per_mas_mm2 applies to a given spectrum, not to kvp")
        if len(self.amounts) > 1:
            raise ValueError(f"give only one of {' and '.join(self.amounts)}")
        if self.thresholds_kev is not None and (np.diff(self.thresholds_kev) <= 0).any():
            raise ValueError("thresholds_kev must rise")
        self.output  # noqa: B018 (a bad filter fails here)
        return self

    @property
    def amounts(self) -> dict[str, float]:
        return {key: getattr(self, key) for key in AMOUNTS if getattr(self, key)}

    @property
    def calibrated(self) -> bool:
        return bool(self.kvp or self.photons_per_mas_mm2)

    @cached_property
    def output(self) -> Spectrum:
        """The filtered spectrum: per mAs and mm² at 1 m if `calibrated`, else on no set scale."""
        if self.spectrum:
            source = self.spectrum.scaled_to(self.photons_per_mas_mm2 or 1)
        else:
            source = tube_spectrum(self.kvp or 0, self.anode_angle_deg or ANODE_ANGLE_DEG)
        return source.filtered(self.filters_mm)

    def giving(self, **amount: float) -> Self:
        """The same exposure in another amount."""
        return self.changed(**dict.fromkeys(AMOUNTS) | amount)

    def resolved(self) -> "Exposure":
        return self.changed(
            kvp=None,
            anode_angle_deg=None,
            filters_mm={},
            spectrum=self.output,
            photons_per_mas_mm2=self.output.photons.sum() if self.calibrated else None,
        )
