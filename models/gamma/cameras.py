"""Planar and SPECT gamma cameras. An object's values are activity, in kBq/ml."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveFloat
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Nonnegative, Positive
from idealobs.models._core.priors import may_vary, scaled
from idealobs.models._core.symbolic import maths
from idealobs.models.gamma.collimators import AnyCollimator
from idealobs.models.gamma.projection import WATER_PER_MM, CollimatedProjection, Orbit
from idealobs.models.space import Space
from idealobs.models.systems.noise import AnyNoise, PoissonNoise
from idealobs.models.systems.spread import GaussianSpread
from idealobs.models.systems.staged import ImageSystem
from idealobs.models.systems.stages import Gain, LinearMap, Stage

LEAKY = 0.05  # of the photons, through a septum


class _Camera(ImageSystem):
    collimator: AnyCollimator
    pixel_mm: PositiveFloat
    seconds: Positive
    slice_mm: Positive = 10
    efficiency: Annotated[float, Field(gt=0, le=2), may_vary] = 0.8
    noise: AnyNoise = PoissonNoise()

    @property
    def _photons(self) -> Any:
        """That would be counted without a collimator, from a pixel of 1 kBq/ml: 1 Bq/mm³."""
        return self.pixel_mm**2 * self.slice_mm * self.seconds * self.efficiency

    def at_dose(self, factor: float) -> Self:
        return self.changed(seconds=scaled(self.seconds, factor))

    @property
    def omits(self) -> list[str]:
        leak = getattr(self.collimator, "penetration", 0)
        septa = f"photons that cross the septa, of which {leak:.0%} would on the shortest path"
        return ["scatter", "activity outside the slice", "dead time", *[septa] * (leak > LEAKY)]


class _OffAxis(Stage):
    """The sensitivity and the attenuation of each pixel of a plane, as a share of the central's."""

    linear = True

    camera: Any

    def _shares(self, space: Space) -> Any:
        camera, (rows, columns) = self.camera, (np.arange(n) - (n - 1) / 2 for n in space.shape)
        offset, distance = camera.pixel_mm * np.hypot(rows[:, None], columns), camera.distance_mm
        further = camera.depth_mm * ((1 + (offset / distance) ** 2) ** 0.5 - 1)
        passing = maths(lost := camera.attenuation_per_mm * further).exp(-lost)
        return passing * camera.collimator.sensitivity(distance, offset) / camera._sensitivity

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        return x * self._shares(space)

    def operator(self, space: Space) -> LinearMap:
        shares = self._shares(space)
        return LinearMap(*[lambda images: images * shares] * 2)


class PlanarCamera(_Camera):
    """A gamma camera that faces a flat layer of activity. Its pixels are the images of the layer's.

    With parallel holes it is a Gaussian blur, so a lumpy background has an exact ideal observer.

    Parameters
    ----------
    collimator
        A table with a `model`: `parallel-hole` or `pinhole`.
    pixel_mm
        The side of a pixel of the object, in mm.
    seconds
        The length of the exposure, in seconds.
    slice_mm
        The thickness of the layer, in mm.
    efficiency
        The counts for each decay whose photons reach the detector.
    distance_mm
        The distance from the layer to the collimator's face or pinhole, in mm.
    depth_mm
        How much of that distance is tissue, in mm.
    attenuation_per_mm
        The attenuation coefficient of that tissue, in 1/mm. The default is water's at 140 keV, with
        no scatter counted.
    intrinsic_fwhm_mm
        The detector's own resolution, in mm.
    noise
        The law of each pixel's counts.
    size
        The image's rows and columns. It is taken from the object if it is left out.
    """

    fixed: ClassVar[tuple[str, ...]] = ("pixel_mm",)

    distance_mm: Positive
    depth_mm: Nonnegative = 0
    attenuation_per_mm: Nonnegative = WATER_PER_MM
    intrinsic_fwhm_mm: Nonnegative = 3.5

    @property
    def _sensitivity(self) -> Any:
        return self.collimator.sensitivity(self.distance_mm)

    def check(self) -> None:
        if self.depth_mm > self.distance_mm:
            raise ValueError("depth_mm is a part of distance_mm, and cannot be more")

    def chain(self) -> tuple[Stage, ...]:
        passing = maths(lost := self.attenuation_per_mm * self.depth_mm).exp(-lost)
        blur_mm = self.collimator.blur_sd_mm(self.distance_mm, self.intrinsic_fwhm_mm)
        return (
            *[_OffAxis.model_construct(camera=self)] * (not self.collimator.parallel),
            GaussianSpread.model_construct(width=blur_mm / self.pixel_mm, magnitude=1.0),
            Gain.model_construct(factor=self._photons * passing * self._sensitivity),
        )


class Spect(Orbit, _Camera):
    """A gamma camera that circles one slice. The data are the counts in each view and bin.

    It is a gain, which gives the photons of one view, and the stage `CollimatedProjection`.

    Parameters
    ----------
    collimator
        A table with a `model`: `parallel-hole` or `pinhole`.
    pixel_mm
        The side of a pixel, in mm.
    seconds
        The length of the whole scan in seconds, which the views share.
    slice_mm
        The thickness of the slice, in mm.
    efficiency
        The counts for each decay whose photons reach the detector.
    views
        The number of even steps over the arc.
    radius_mm
        The distance from the image's centre to the collimator's face or pinhole, in mm.
    arc_deg
        The angle that the camera covers, in degrees.
    intrinsic_fwhm_mm
        The detector's own resolution, in mm.
    attenuation_per_mm
        The attenuation coefficient of tissue of density 1, in 1/mm. The default is water's at 140
        keV, with no scatter counted.
    body
        The density of each pixel, in g/ml. The default is 1 in the largest ellipse that the image
        holds.
    noise
        The law of each bin's counts.
    size
        The image's rows and columns. It is taken from the object if it is left out.
    """

    def chain(self) -> tuple[Stage, ...]:
        orbit = {key: getattr(self, key) for key in Orbit.model_fields}
        return (
            Gain.model_construct(factor=self._photons / self.views),
            CollimatedProjection.model_construct(**orbit),
        )
