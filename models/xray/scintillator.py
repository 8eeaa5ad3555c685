"""Energy-integrating detectors whose response comes from photon transport in the sensor."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from idealobs.models._core.priors import prior_of
from idealobs.models._core.symbolic import maths
from idealobs.models.xray._arrays import upper
from idealobs.models.xray.detectors import EnergyIntegrating, Layer
from idealobs.models.xray.integrators import Integrator, SharingIntegrator
from idealobs.models.xray.readout import Readout
from idealobs.models.xray.sensors import absorbed
from idealobs.models.xray.transport import Body
from idealobs.models.xray.tube import Spectrum


class Scintillator(EnergyIntegrating):
    """An integrating detector with Swank noise: photons leave varying shares of their energy,
    since fluorescence and scatter escape or reach another layer.

    Parameters
    ----------
    sensor_mm
        The scintillator's thickness in mm, by material.
    layers
        In place of that, a stack of scintillators, front first, each with its own measurement.
    electronic_noise_kev
        The SD of the noise in one measurement, in keV.
    optical_swank
        The Swank factor of the light that a given absorbed energy yields, with no unit.
    """

    fixed: ClassVar[tuple[str, ...]] = ("sensor_mm", "layers")

    model: Literal["scintillator"] = "scintillator"  # type: ignore[assignment]

    @model_validator(mode="after")
    def _check_stack(self) -> Self:
        if not (self.sensor_mm or self.layers):
            raise ValueError("a scintillator needs sensor_mm, such as { GOS = 1.4 }, or layers")
        if any(prior_of(mm) for _, mm, _ in self._slabs):
            raise ValueError("a scintillator's thicknesses cannot take a prior")
        if not all(any(layer.sensor_mm.values()) for layer in self._stack):
            raise ValueError("every sensor must have some thickness")
        return self

    @property
    def _stack(self) -> tuple[Layer, ...]:
        return self.layers or (Layer(sensor_mm=self.sensor_mm or {}),)

    @property
    def _slabs(self) -> list[tuple[str, float, int]]:
        """Each one's material, thickness and measurement, front first. A filter has none."""
        return [
            (name, mm, number if slabs is layer.sensor_mm else -1)
            for number, layer in enumerate(self._stack)
            for slabs in (layer.filters_mm, layer.sensor_mm)
            for name, mm in slabs.items()
            if mm
        ]

    def readout(self, beam: Spectrum, thresholds_kev: Any, view_ms: Any = None) -> Readout:
        labels = tuple(self.chances(beam, thresholds_kev))
        materials, thickness_mm, groups = zip(*self._slabs, strict=True)
        energy, photons, products = absorbed(Body(materials, thickness_mm), groups, beam)
        sums = [energy.T, photons.T, products.diagonal(0, 1, 2).T / self._swank]
        if (size := len(labels)) > 1:
            sums.append(upper(products * (1 - np.eye(size)), size))
        kind = SharingIntegrator if size > 1 else Integrator
        return kind(labels, maths(sums).concatenate(sums), self._noise_kev)

    @property
    def omits(self) -> list[str]:
        light = ["the variation of the light's yield"] if self._swank == 1 else []
        noise = [] if self.electronic_noise_kev else ["electronic noise"]
        return [*light, "the gaps between pixels", "cross-talk", "afterglow", *noise]
