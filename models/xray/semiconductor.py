"""Photon counters whose response comes from photon transport in the sensor."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from idealobs.models._core.parameters import Nonnegative
from idealobs.models._core.priors import nominal
from idealobs.models.xray.attenuation import material
from idealobs.models.xray.detectors import Counting
from idealobs.models.xray.pulses import Pulses
from idealobs.models.xray.sensors import Sensor, sensor_pulses
from idealobs.models.xray.tube import Spectrum

CLEAR_OF_NOISE = 3  # SDs, for the lowest threshold

_KEYS = "thickness_mm", "pitch_mm", "charge_cloud_um", "electronic_noise_kev"
_FACE_ON = {"geometry": "face-on", "foil_um": 0.0, "segments": 1}
# The manual's page on detectors gives the source of each value.
DEFAULTS: dict[str, dict[str, Any]] = {
    "cdte": dict(zip(_KEYS, (1.6, 0.225, 11.0, 2.0), strict=True)),
    "czt": dict(zip(_KEYS, (1.6, 0.25, 22.0, 3.5), strict=True)),
    "si": dict(zip(_KEYS, (60.0, 0.5, 6.0, 1.6), strict=True))
    | {"geometry": "edge-on", "foil_um": 20.0, "segments": 9},
}
DEFAULTS["silicon"] = DEFAULTS["si"]


class Semiconductor(Counting):
    """A counter with K-fluorescence, Compton scatter, charge sharing and electronic noise.

    A key that is left out takes the default of CdTe, CZT or Si. Other sensors must state the four
    that follow `sensor`.

    Parameters
    ----------
    sensor
        The material that the sensor is made of.
    thickness_mm
        The sensor's depth along the ray, in mm.
    pitch_mm
        The side of a square pixel, in mm.
    charge_cloud_um
        The SD of a cloud of charge along each axis when it reaches the pixels, in µm.
    electronic_noise_kev
        The SD of the noise in a pulse's height, in keV.
    geometry
        With `edge-on`, each row of pixels is a wafer, which shares no charge with the next.
    foil_um
        The tungsten between two edge-on wafers, in µm. It is part of the pitch.
    segments
        How many counters a pixel has, one behind another. Their counts are added.
    dead_time_ns
        The time after a count within which further pulses pile up on it, in ns.
    pixels_a_ray
        How many pixels share a ray's photons evenly. It matters only with a dead time.
    pile_up
        Whether a pulse within the dead time starts it again (`paralysable`) or not.
    """

    fixed: ClassVar[tuple[str, ...]] = ("thickness_mm", "pitch_mm", "charge_cloud_um", "foil_um")

    model: Literal["semiconductor"] = "semiconductor"

    sensor: str = "CdTe"
    thickness_mm: Annotated[float, Field(ge=0.01, le=500)] | None = None
    pitch_mm: Annotated[float, Field(ge=0.01, le=100)] | None = None
    charge_cloud_um: Annotated[float, Field(ge=0)] | None = None
    electronic_noise_kev: Nonnegative | None = None
    geometry: Literal["face-on", "edge-on"] | None = None
    foil_um: Annotated[float, Field(ge=0)] | None = None
    segments: Annotated[int, Field(ge=1, le=64)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        material(self.sensor)
        if missing := [key for key in _KEYS if key not in self._design]:
            raise ValueError(f"only CdTe, CZT and Si have defaults; give {', '.join(missing)}")
        sensor = self._sensor
        if self.foil_um and not sensor.edge_on:
            raise ValueError('foil_um is for geometry = "edge-on"')
        if max(sensor.cloud_mm, sensor.foil_mm) > sensor.pitch_mm / 2:
            raise ValueError("charge_cloud_um and foil_um may each be at most half the pitch")
        return self

    @property
    def _design(self) -> dict[str, Any]:
        design = _FACE_ON | DEFAULTS.get(self.sensor.strip().casefold(), {})
        design |= {k: v for k in (*_KEYS, *_FACE_ON) if (v := getattr(self, k)) is not None}
        return design if design["geometry"] == "edge-on" else design | {"foil_um": 0.0}

    @property
    def _sensor(self) -> Sensor:
        d = self._design
        lengths = d["thickness_mm"], d["pitch_mm"], d["charge_cloud_um"] / 1000
        wafers = d["geometry"] == "edge-on", d["foil_um"] / 1000, d["segments"]
        return Sensor(self.sensor, *lengths, *wafers)

    @property
    def counters_a_ray(self) -> Any:
        return self.pixels_a_ray * self._design["segments"]

    def pulses(self, beam: Spectrum, thresholds_kev: Any) -> Pulses:
        noise_kev = self._design["electronic_noise_kev"]
        least = max(CLEAR_OF_NOISE * nominal(noise_kev), 1)
        if thresholds_kev is None or np.min(nominal(thresholds_kev)) < least:
            raise ValueError(
                f"this {self.sensor} counter needs thresholds_kev that start at {least:g} keV or "
                f"more, which is {CLEAR_OF_NOISE} times its electronic noise and at least 1 keV"
            )
        return sensor_pulses(self._sensor, noise_kev, beam)

    def resolved(self) -> Self:
        return self.changed(**self._design)

    @property
    def omits(self) -> list[str]:
        charge = ["trapped charge", "dead layers", "counts from noise alone"]
        return [*super().omits, *charge, "the correlation of neighbouring rays"]
