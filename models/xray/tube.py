"""X-ray spectra and exposures."""

from collections.abc import Callable
from functools import cache, cached_property
from math import ceil, floor
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from idealobs.models._core.parameters import Entry, Positive, Vector, from_file
from idealobs.models._core.priors import may_vary, nominal, span
from idealobs.models._core.symbolic import maths
from idealobs.models.xray.anode import anode_photons
from idealobs.models.xray.attenuation import Layers, check_energies, transmission

MAX_PHOTONS = 1e13
MAX_ENERGY_BINS = 5000
LOWEST_TUBE_ENERGY_KEV = 5
ANODE_ANGLE_DEG = 7.0
KVP_RANGE = (10, 500)
ANGLE_KNOTS = 5
NEGLIGIBLE = 1e-20  # of a beam's fullest bin: less than a millionth of a photon at any dose
AMOUNTS = ("photons", "mas", "air_kerma_ugy", "dose_share")


class Spectrum(Entry):
    """The photons at each energy.

    Parameters
    ----------
    energy_kev
        The energies in keV, rising.
    photons
        The number of photons at each, on any scale.
    bin_kev
        The width in keV of the bins that they fill, centred on those energies. A detector's
        threshold can then divide a bin. Without it, they are lines.
    """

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
    """SpekPy's unfiltered tungsten spectrum in 1 keV bins, per mAs and mm² at 1 m."""
    photons = _tube_photons(kvp, anode_angle_deg, nominal)
    energy_kev = LOWEST_TUBE_ENERGY_KEV + 0.5 + np.arange(len(photons))
    return Spectrum(energy_kev=energy_kev, photons=photons, bin_kev=1)


def _tube_photons(kvp: Any, anode_angle_deg: Any, value: Callable[[Any], Any]) -> Any:
    """Between whole kilovolts it is a blend of its neighbours, so all voltages share one grid.

    The table spans the priors of an uncertain voltage or angle, and the grid their highest voltage.
    """
    low, high = np.clip(span(kvp), *KVP_RANGE)
    voltages = np.arange(floor(low), ceil(high) + 1)
    least, most = np.clip(span(anode_angle_deg), 1e-3, 90)
    angles = np.unique(np.linspace(least, most, ANGLE_KNOTS))
    table = np.zeros((len(voltages), len(angles), voltages[-1] - LOWEST_TUBE_ENERGY_KEV))
    for i, j in np.ndindex(table.shape[:2]):
        photons = _whole_kilovolts(int(voltages[i]), float(angles[j]))
        table[i, j, : len(photons)] = photons
    shares = _blend(value(kvp), voltages)[:, None] * _blend(value(anode_angle_deg), angles)
    return shares.ravel() @ table.reshape(-1, table.shape[-1])


def _blend(value: Any, knots: np.ndarray) -> Any:
    """The weights of linear interpolation between even knots."""
    xp, step = maths(value), knots[1] - knots[0] if len(knots) > 1 else 1
    return xp.maximum(1 - abs(xp.clip(value, knots[0], knots[-1]) - knots) / step, 0)


@cache
def _whole_kilovolts(kvp: int, anode_angle_deg: float) -> np.ndarray:
    return anode_photons(kvp, anode_angle_deg, LOWEST_TUBE_ENERGY_KEV) / 1000**2


class Exposure(Entry):
    """A tube voltage or a given spectrum, its filters, and one measure of its amount.

    Parameters
    ----------
    kvp
        The voltage of a tungsten tube, in kV.
    anode_angle_deg
        The anode's angle, in degrees. It is 7 if it is left out.
    spectrum
        A spectrum in place of `kvp`.
    photons_per_mas_mm2
        For a given spectrum, its photons for each mAs and mm² at 1 m, before the filters. `mas`
        needs it.
    filters_mm
        The thickness of each filter material, in mm.
    photons
        The mean number of photons that the ray counts in an air scan, after the filters.
    mas
        The tube's charge, in mAs.
    air_kerma_ugy
        The air kerma at the isocentre, in µGy.
    dose_share
        The exposure's share of a dose budget. Exposures with none share what is left equally.
    thresholds_kev
        A photon counter's thresholds in keV. [25, 50] records the bins [25, 50) and [50, ∞) in
        place of one total.
    """

    kvp: Annotated[float, Field(ge=KVP_RANGE[0], le=KVP_RANGE[1]), may_vary] | None = None
    anode_angle_deg: Annotated[float, Field(gt=0, lt=90), may_vary] | None = None
    spectrum: Annotated[Spectrum | None, from_file("spectrum")] = None
    photons_per_mas_mm2: Positive | None = None
    filters_mm: Layers = Field(default_factory=dict)
    photons: Annotated[float, Field(gt=0, le=MAX_PHOTONS), may_vary] | None = None
    mas: Positive | None = None
    air_kerma_ugy: Positive | None = None
    dose_share: Annotated[float, Field(gt=0, le=1)] | None = None
    thresholds_kev: Annotated[Vector, may_vary] | None = None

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
        return {key: getattr(self, key) for key in AMOUNTS if getattr(self, key) is not None}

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

    def emitted(self, name: str) -> Any:
        """The photons of `output`, as a function of the current model's uncertain parameters."""
        p = self.in_graph(name)
        if self.spectrum:
            scale = 1 if p.photons_per_mas_mm2 is None else p.photons_per_mas_mm2
            source = scale * self.spectrum.scaled_to(1).photons
        else:
            angle = ANODE_ANGLE_DEG if p.anode_angle_deg is None else p.anode_angle_deg
            source = _tube_photons(p.kvp, angle, lambda tensor: tensor)
        return source * transmission(p.filters_mm, self.output.energy_kev)

    def giving(self, **amount: float) -> Self:
        """The same exposure in another amount."""
        return self.changed(**dict.fromkeys(AMOUNTS) | amount)

    def resolved(self) -> "Exposure":
        if self.uncertain:
            return self
        return self.changed(
            kvp=None,
            anode_angle_deg=None,
            filters_mm={},
            spectrum=self.output,
            photons_per_mas_mm2=self.output.photons.sum() if self.calibrated else None,
        )
