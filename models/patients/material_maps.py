"""The population of rays through given maps of each material's density."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from idealobs.models._core.parameters import position
from idealobs.models.patients.rays import ScannedPopulation, patient_volumes
from idealobs.models.patients.segmentation import NO_BODY, Slice, body_mask, patient_only
from idealobs.models.patients.sites import PixelSize, Volume, marked_pixels
from idealobs.models.xray.attenuation import mass_attenuation

DENSEST_G_ML = 5
MOST_ATTENUATING_PER_MM = 0.2  # at 60 keV: over three times cortical bone


class MaterialMaps(ScannedPopulation):
    """`maps` gives each material a volume, or a list with one for each patient: arrays, or in a
    study file NIfTI or `.npy` files. They are in g/ml unless `units` says otherwise.

    Parameters
    ----------
    maps
        Each material's volume (slice, row, column), or a list with one for each patient.
    pixel_mm
        The height and width of a pixel in mm, for maps that do not state them.
    units
        `"g/ml"` or `"mg/ml"`, by material.
    """

    about_maps = "The maps are the ones given, without anything that lies outside the body."
    one_energy = False

    maps: Annotated[dict[str, tuple[Volume, ...]], Field(min_length=1, max_length=8)]
    pixel_mm: PixelSize | None = None
    units: dict[str, Literal["g/ml", "mg/ml"]] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _volumes(cls, values: Any, info: ValidationInfo) -> Any:
        if not (isinstance(values, dict) and isinstance(values.get("maps"), dict)):
            return values
        return values | {"maps": {k: patient_volumes(v, info) for k, v in values["maps"].items()}}

    @model_validator(mode="after")
    def _check(self) -> Self:
        layouts = [[(v.values.shape, v.pixel_mm, v.grid) for v in m] for m in self.maps.values()]
        if not layouts[0] or layouts.count(layouts[0]) != len(layouts):
            raise ValueError("every material needs one map for each patient, on the same grid")
        self._check_grids(next(iter(self.maps.values())), self.pixel_mm)
        for name in self.units:
            position(name, self.variables, "the maps")
        for name in self.maps.keys() - self.units:
            highest, most = max(np.quantile(v.values, 0.999) for v in self.maps[name]), DENSEST_G_ML
            with suppress(ValueError):  # a material of the user's own attenuation table
                most = min(most, MOST_ATTENUATING_PER_MM / mass_attenuation(name, np.r_[60.0])[0])
            if highest > most:
                raise ValueError(
                    f"the {name} map reaches {highest:.3g}, which is too much to be g/ml; "
                    f'state its unit, as in units = {{ {name} = "mg/ml" }}'
                )
        return self

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.maps)

    @cached_property
    def _slices(self) -> list[tuple[int, Slice]]:
        milligrams = [name.casefold() for name, unit in self.units.items() if unit == "mg/ml"]
        scale = [1e-3 if name.casefold() in milligrams else 1 for name in self.maps]
        patients = list(zip(*self.maps.values(), strict=True))
        pixel_mm: list[Any] = [volumes[0].pixel_mm or self.pixel_mm for volumes in patients]
        maps = [np.stack([v.values for v in volumes], -1) * scale for volumes in patients]
        bodies = [
            [body_mask(1000 * (layer.sum(-1) - 1), pixel) for layer in own]
            for own, pixel in zip(maps, pixel_mm, strict=True)
        ]
        marked = self.mask and marked_pixels(self.mask, self.labels, bodies, pixel_mm)
        found = [
            (p, patient_only(maps[p][k], body, pixel_mm[p], marked[p][k] if marked else None))
            for p, own in enumerate(bodies)
            for k, body in enumerate(own)
            if body.any()
        ]
        if not found:
            raise ValueError(f"{NO_BODY}, with densities that sum to about 1 g/ml")
        return found

    @property
    def owners(self) -> list[int]:
        return [patient for patient, _ in self._slices]

    def marked_slices(self) -> Iterator[Slice]:
        return (one for _, one in self._slices)
