"""Collimators, whose resolution and sensitivity both follow from their geometry.

Distances are from the collimator's front face or its pinhole, along its axis. An `offset` is at
right angles to that. Photons that pass through the edges of the metal make a hole act wider or
shorter than it is; those that cross a whole septum are left out.
"""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from idealobs.models._core.parameters import Entry, Nonnegative, Positive
from idealobs.models._core.priors import may_vary, span
from idealobs.models._core.symbolic import maths
from idealobs.models.xray.attenuation import linear_attenuation
from idealobs.models.zoo import registered

FWHM_PER_SD = np.sqrt(8 * np.log(2))
# The hole's area over its width squared, and the share of the face that is open with no septa.
HOLES = {
    "hexagonal": (np.sqrt(3) / 2, 1),
    "square": (1, 1),
    "round": (np.pi / 4, np.pi / np.sqrt(12)),
}


class Collimator(Entry):
    """A subclass gives its `fwhm_mm` and `sensitivity`, and may magnify or limit the view."""

    fixed: ClassVar[tuple[str, ...]] = ("energy_kev",)
    parallel: ClassVar[bool] = True  # otherwise its rays meet in one point

    material: str = "Pb"
    energy_kev: Annotated[float, Field(ge=20, le=600)] = 140.5

    @cached_property
    def free_path_mm(self) -> float:
        """A photon's mean path in the metal."""
        return 1 / float(linear_attenuation(self.material, np.array([self.energy_kev]))[0])

    @abstractmethod
    def fwhm_mm(self, distance_mm: Any) -> Any:
        """The width of a point's image, as a length in the object."""

    @abstractmethod
    def sensitivity(self, distance_mm: Any, offset_mm: Any = 0.0) -> Any:
        """The share of a point's photons that get through, in air."""

    def magnification(self, distance_mm: Any) -> Any:
        return 1.0

    def blur_sd_mm(self, distance_mm: Any, intrinsic_fwhm_mm: Any) -> Any:
        """In the object, with the detector's own blur."""
        intrinsic = intrinsic_fwhm_mm / self.magnification(distance_mm)
        return (self.fwhm_mm(distance_mm) ** 2 + intrinsic**2) ** 0.5 / FWHM_PER_SD


AnyCollimator = Annotated[Collimator, registered("collimator")]


class ParallelHoles(Collimator):
    """Holes of width d and length l between septa of thickness t. With l' = l − 2/μ, a point at a
    distance b has a FWHM of d (l' + b) / l', and the sensitivity is K² (d / l')² d² / (d + t)².

    K is 0.263 for hexagonal holes, 0.282 for square ones and 0.238 for round ones.

    Parameters
    ----------
    hole_mm
        The width d across the flats of a hole, in mm.
    length_mm
        The length l of a hole, which is the collimator's thickness, in mm.
    septa_mm
        The thickness t of the walls between holes, in mm.
    holes
        The shape of the holes. Round ones lie on a hexagonal grid.
    material
        The metal, which gives μ.
    energy_kev
        The photons' energy, in keV. The default is technetium-99m's.
    """

    model: Literal["parallel-hole"] = "parallel-hole"
    hole_mm: Positive
    length_mm: Positive
    septa_mm: Nonnegative
    holes: Literal["hexagonal", "square", "round"] = "hexagonal"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if span(self.length_mm)[0] <= (least := 4 * self.free_path_mm):
            raise ValueError(
                f"holes in this material must be over {least:.3g} mm long to stop photons of "
                f"{self.energy_kev:g} keV"
            )
        return self

    @property
    def _length_mm(self) -> Any:
        return self.length_mm - 2 * self.free_path_mm

    def fwhm_mm(self, distance_mm: Any) -> Any:
        return self.hole_mm * (self._length_mm + distance_mm) / self._length_mm

    def sensitivity(self, distance_mm: Any, offset_mm: Any = 0.0) -> Any:
        area, packing = HOLES[self.holes]
        open_share = packing * (self.hole_mm / (self.hole_mm + self.septa_mm)) ** 2
        return open_share * area * (self.hole_mm / self._length_mm) ** 2 / (4 * np.pi)

    @property
    def penetration(self) -> float:
        """The share of photons that cross a septum along the shortest path through one."""
        path = self.length_mm * self.septa_mm / (2 * self.hole_mm + self.septa_mm)
        return float(np.exp(-path / self.free_path_mm))


class Pinhole(Collimator):
    """A knife-edged hole of diameter d and opening angle α, at a distance l from the detector.

    A point at a distance b, and θ off the axis, has a FWHM of (d + ln 2 · tan(α/2) / μ)(l + b) / l
    and a sensitivity of d (d + 2 tan(α/2) / μ) cos³θ / (16 b²). Outside the opening it is unseen.

    Parameters
    ----------
    hole_mm
        The diameter d of the hole, in mm.
    focal_length_mm
        The distance l from the hole to the detector, in mm. The magnification is l / b.
    opening_deg
        The full angle α of the cone, in degrees.
    material
        The metal, which gives μ.
    energy_kev
        The photons' energy, in keV. The default is technetium-99m's.
    """

    parallel = False

    model: Literal["pinhole"] = "pinhole"
    hole_mm: Positive
    focal_length_mm: Positive
    opening_deg: Annotated[float, Field(gt=0, le=150), may_vary] = 90

    @property
    def _slope(self) -> Any:
        return maths(self.opening_deg).tan(self.opening_deg * np.pi / 360)

    def magnification(self, distance_mm: Any) -> Any:
        return self.focal_length_mm / distance_mm

    def fwhm_mm(self, distance_mm: Any) -> Any:
        hole = self.hole_mm + np.log(2) * self._slope * self.free_path_mm
        return hole * (1 + 1 / self.magnification(distance_mm))

    def sensitivity(self, distance_mm: Any, offset_mm: Any = 0.0) -> Any:
        squared = self.hole_mm * (self.hole_mm + 2 * self._slope * self.free_path_mm)
        slope = abs(offset_mm) / distance_mm
        return (slope <= self._slope) * squared / (16 * distance_mm**2) * (1 + slope**2) ** -1.5
