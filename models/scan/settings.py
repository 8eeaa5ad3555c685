"""A CT scanner's settings, and what follows from them before there is a patient."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from idealobs.models._core.parameters import Entry, Positive, from_file
from idealobs.models._core.priors import may_vary, scaled
from idealobs.models._core.symbolic import maths
from idealobs.models.scan.bowtie import Bowtie
from idealobs.models.scan.fan import Fan
from idealobs.models.xray.attenuation import Attenuation, linear_attenuation
from idealobs.models.xray.detectors import AnyDetector, PhotonCounting
from idealobs.models.xray.spectral import Spectral
from idealobs.models.xray.tube import Exposure

MAX_RAYS = 2**23
MAX_EXPOSURES = 8
WIDEST_FAN_DEG = 70
USUAL_MAGNIFICATION = 1.8
USUAL_TURN_MS = 1000
USUAL_TUBE = {"max_ma": 1300, "max_kw": 120}
TUBE_UNITS = {"max_ma": "mA", "max_kw": "kW"}

Ratio = Annotated[float, Field(ge=0, le=100), may_vary]


class ScanSettings(Entry):
    """The keys are described with `CtScan`."""

    fixed: ClassVar[tuple[str, ...]] = (
        *("channel_mm", "aperture", "focal_spot_mm", "source_to_isocentre_mm"),
        *("source_to_detector_mm", "collimation_mm", "view_ms", "max_ma", "max_kw", "grid_mm"),
    )

    exposures: Annotated[tuple[Exposure, ...], Field(min_length=1, max_length=MAX_EXPOSURES)]
    acquisition: Literal["every-view", "dual-source", "kv-switching"] = "every-view"
    detector: AnyDetector = PhotonCounting()
    views: Annotated[int, Field(ge=4, le=10_000)] = 1152
    channels: Annotated[int, Field(ge=4, le=10_000)] = 736
    channel_mm: Annotated[float, Field(ge=0.005, le=50)] = 0.68
    aperture: Annotated[float, Field(ge=0.05, le=1)] = 1
    slice_mm: Positive = 1
    focal_spot_mm: Annotated[float, Field(ge=0, le=20)] = 0
    source_to_isocentre_mm: PositiveFloat = 595
    source_to_detector_mm: PositiveFloat | None = None
    collimation_mm: PositiveFloat = 40
    bowtie: Annotated[Bowtie | None, from_file("bowtie")] = None
    modulation: Annotated[float, Field(ge=0, le=1), may_vary] = 0
    scatter_to_primary: Ratio = 0
    cross_scatter_to_primary: Ratio = 0
    view_ms: PositiveFloat | None = None
    max_ma: PositiveFloat | None = None
    max_kw: PositiveFloat | None = None
    attenuation: Annotated[Attenuation | None, from_file("attenuation")] = None
    materials: tuple[str, ...] = ("water",)
    grid_mm: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        fan, count = self.fan, len(self.exposures)
        if fan.views * fan.channels > MAX_RAYS:
            raise ValueError(f"views × channels may be at most {MAX_RAYS:,}")
        if (angle := np.degrees(fan.channels * fan.pitch)) > WIDEST_FAN_DEG:
            raise ValueError(f"the channels span {angle:.0f}°; the limit is {WIDEST_FAN_DEG}°")
        if fan.detector_mm <= fan.source_mm:
            raise ValueError("source_to_detector_mm must be more than source_to_isocentre_mm")
        if self.acquisition == "dual-source" and count != 2:
            raise ValueError("a dual-source scanner has two exposures, one for each tube")
        if self.acquisition == "kv-switching" and (count < 2 or fan.views % count):
            raise ValueError("kV switching needs two or more exposures that share the views evenly")
        if self.cross_scatter_to_primary and self.acquisition != "dual-source":
            raise ValueError('cross_scatter_to_primary needs acquisition = "dual-source"')
        self.ray  # noqa: B018 (an exposure that the detector cannot record fails here)
        return self

    @property
    def fan(self) -> Fan:
        source = self.source_to_isocentre_mm
        detector = self.source_to_detector_mm or USUAL_MAGNIFICATION * source
        counts = self.views, self.channels, self.channel_mm
        return Fan(*counts, source, detector, self.focal_spot_mm, self.aperture)

    @property
    def stride(self) -> int:
        """The views from one of an exposure's to its next."""
        return len(self.exposures) if self.acquisition == "kv-switching" else 1

    @property
    def dwell_ms(self) -> float:
        return self.view_ms or USUAL_TURN_MS / self.views

    @cached_property
    def ray(self) -> Spectral:
        """The central ray of one view, at the tube's mean current."""

        def of_one_view(exposure: Exposure) -> Exposure:
            whole = {k: v for k, v in exposure.amounts.items() if k in ("mas", "air_kerma_ugy")}
            shares = {unit: scaled(v, self.stride / self.views) for unit, v in whole.items()}
            return exposure.giving(**shares) if shares else exposure

        return Spectral(
            exposures=tuple(map(of_one_view, self.exposures)),
            detector=self.detector,
            view_ms=self.dwell_ms,
            bowtie_mm=self.bowtie.at_centre_mm if self.bowtie else {},
            ray_area_mm2=scaled(self.slice_mm, self.aperture * self.channel_mm),
            source_to_isocentre_mm=self.source_to_isocentre_mm,
            attenuation=self.attenuation,
            materials=self.materials,
        )

    def bowtie_mu(self, energy_kev: np.ndarray) -> np.ndarray:
        """(layer, energy), in 1/mm."""
        layers = self.bowtie.materials if self.bowtie else ()
        rows = [linear_attenuation(name, energy_kev) for name in layers]
        return np.reshape(rows, (len(layers), len(energy_kev)))

    def bowtie_mm(self, fan_angle: np.ndarray) -> Any:
        """(..., layer), less the thicknesses along the central ray."""
        if self.bowtie is None:
            return np.zeros((*fan_angle.shape, 0))
        return self.bowtie.beyond_centre_mm(fan_angle, self.source_to_isocentre_mm)

    def across_bowtie(self, fan_angle: np.ndarray, energy_kev: np.ndarray) -> Any:
        """(angle, energy): its transmission, relative to that along the central ray."""
        depth = self.bowtie_mm(fan_angle) @ self.bowtie_mu(energy_kev)
        return maths(depth).exp(-depth)

    def ctdi_mgy_per_mas(self, phantom_cm: int = 32) -> np.ndarray:
        """Each exposure's CTDIvol, or NaN for a spectrum that has no scale."""
        from idealobs.models.xray.ctdi import ctdi_vol_mgy_per_mas

        geometry: Any = {
            "source_to_isocentre_mm": self.source_to_isocentre_mm,
            "collimation_mm": self.collimation_mm,
            "phantom_cm": phantom_cm,
        }
        return np.array(
            [
                ctdi_vol_mgy_per_mas(output, self.across_bowtie, **geometry)
                if exposure.calibrated
                else np.nan
                for exposure, output in zip(self.exposures, self.ray.outputs, strict=True)
            ]
        )

    @cached_property
    def mas(self) -> np.ndarray:
        """Each exposure's in a whole turn, or NaN for a spectrum that has no scale."""
        ray, views = self.ray, self.views // self.stride
        return np.array(
            [
                views * beam.photons.sum() / ray.photons_per("mas", k) if e.calibrated else np.nan
                for k, (beam, e) in enumerate(zip(ray.beams, self.exposures, strict=True))
            ]
        )

    def tube_loads(self) -> list[tuple[int, str, float, float]]:
        """An exposure's number, a limit's key, what the exposure needs, and the limit.

        The usual limits do not hold for an exposure that is stated in photons.
        """
        loads, seconds = [], self.dwell_ms * self.views / self.stride / 1000
        for number, (exposure, mas) in enumerate(zip(self.exposures, self.mas, strict=True), 1):
            kvp = exposure.kvp or np.ceil(
                exposure.output.energy_kev[exposure.output.photons > 0][-1]
            )
            for key, need in ("max_ma", mas / seconds), ("max_kw", mas / seconds * kvp / 1000):
                stated = getattr(self, key)
                if stated and not exposure.calibrated:
                    raise ValueError(f"exposure {number}: {key} needs kvp, or photons_per_mas_mm2")
                if exposure.calibrated and (stated or not exposure.photons):
                    loads.append((number, key, float(need), stated or USUAL_TUBE[key]))
        return loads

    @cached_property
    def tube_load(self) -> float:
        """The largest share of a limit that the mean current needs."""
        return max((need / limit for *_, need, limit in self.tube_loads()), default=0.0)

    def check_tube(self) -> None:
        for number, key, need, limit in self.tube_loads():
            if need > limit:
                raise ValueError(
                    f"the tube cannot give this dose: exposure {number} needs {need:,.0f} "
                    f"{TUBE_UNITS[key]} for {self.mas[number - 1]:,.0f} mAs in a turn of "
                    f"{self.dwell_ms * self.views / 1000:.3g} s, and {key} is {limit:,g}. Lower "
                    "the dose, or lengthen view_ms"
                )
