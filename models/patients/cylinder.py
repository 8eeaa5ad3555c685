"""A uniform phantom."""

from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from idealobs.models._core.parameters import pair
from idealobs.models.patients.grids import covering, ellipse_coverage
from idealobs.models.patients.slice_objects import (
    GridSize,
    Patients,
    Region,
    SliceObject,
    grid_for,
    water_equivalent_mm,
    with_zero_maps,
)
from idealobs.models.patients.slices import PatientSlice
from idealobs.models.patients.texture import NO_TEXTURE, Texture
from idealobs.models.signals.contrast_agents import new_agents
from idealobs.models.xray.attenuation import usual_density

Diameter = Annotated[float, Field(ge=2, le=1000)]


class Cylinder(SliceObject):
    """A slice of a uniform body, centred in the scanner.

    Parameters
    ----------
    material
        Its name, or a chemical formula.
    density_g_ml
        The density in g/ml. By default it is the named material's own.
    diameter_mm
        The body's diameter, in mm. Two diameters make an ellipse, along x and then y.
    texture
        A `Texture` with its `sd_mg_ml` stated. By default there is none.
    grid_mm
        The size of the maps' pixels, in mm. By default the body fills up to 512 of them.
    """

    fixed = ("density_g_ml", "diameter_mm", "grid_mm")

    material: str = "water"
    density_g_ml: Annotated[float, Field(gt=0, le=25)] | None = None
    diameter_mm: Annotated[tuple[Diameter, Diameter], BeforeValidator(pair)]
    texture: Texture | None = None
    grid_mm: GridSize | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.whole_slices()
        return self

    def whole_slices(self) -> Patients:
        return self._patients

    @cached_property
    def _patients(self) -> Patients:
        texture = self.texture or NO_TEXTURE
        materials = self.material, *new_agents(texture.materials, (self.material,))
        if (covariance := texture.stated(materials)) is None:
            raise ValueError("a cylinder has no tissue to fit a texture to, so state its sd_mg_ml")
        pixel_mm = grid_for(max(self.diameter_mm), self.grid_mm)
        shape = covering(np.array(self.diameter_mm[::-1]), pixel_mm)
        inside = ellipse_coverage(shape, pixel_mm, self.diameter_mm)
        density = self.density_g_ml or usual_density(self.material)
        maps = with_zero_maps((density * inside[..., None]).astype(np.float32), len(materials))
        size_mm = water_equivalent_mm(maps, materials, pixel_mm)
        one = PatientSlice(maps, inside > 0, pixel_mm, 0, covariance, size_mm)
        region = Region(inside > 0.999, (pixel_mm, pixel_mm))
        return Patients(materials, (one,), (region,), "the cylinder")
