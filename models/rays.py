"""Populations of rays through images, made as Xu and Noo make theirs.

Image → water and iodine maps → fan-beam line integrals → Gaussian mixture.
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field, NonNegativeInt, PositiveFloat
from pytensor.tensor import TensorVariable

from idealobs.models.components import Components
from idealobs.models.decomposition import BASIS, material_maps
from idealobs.models.mixture import MAX_COMPONENTS, GaussianMixture
from idealobs.models.objects import ObjectModel
from idealobs.models.projection import FanBeam
from idealobs.models.simulation import stream
from idealobs.models.space import QUANTITY

SHOWN_RAYS = 4000
SHOWN_PIXELS = 256

type Image = tuple[np.ndarray, tuple[float, float]]


class RayPopulation(ObjectModel):
    """The (water, iodine) thicknesses of the rays that cross at least `min_water_mm` of patient.

    `rays` of the scanner's rays are picked at random and shared between the images: neighbouring
    rays are near copies, so the rest would add time and no information.
    """

    mixture_components: Annotated[int, Field(ge=1, le=MAX_COMPONENTS)] = 11
    min_water_mm: PositiveFloat = 10
    rays: Annotated[int, Field(ge=1000, le=800_000)] = 60_000
    seed: NonNegativeInt = 0

    @property
    def variables(self) -> tuple[str, ...]:
        return BASIS

    @property
    @abstractmethod
    def image_count(self) -> int: ...

    @abstractmethod
    def images(self) -> Iterator[Image]:
        """CT numbers, with only the patient in them, and the pixel's height and width in mm."""

    @cached_property
    def samples(self) -> np.ndarray:
        """The thicknesses that the mixture is fitted to, in mm × g/ml, of shape (ray, 2)."""
        scanner, rng = FanBeam(), stream(self.seed, "rays")
        each = -(-self.rays // self.image_count)
        parts = []
        for hu, pixel_mm in self.images():
            chosen = np.sort(rng.choice(scanner.views * scanner.channels, each, replace=False))
            parts.append(scanner.project(material_maps(hu), pixel_mm, chosen))
        thickness = rng.permutation(np.concatenate(parts))
        thickness = thickness[thickness[:, 0] >= self.min_water_mm]
        if len(thickness) < 10 * self.mixture_components:
            raise ValueError(
                f"only {len(thickness)} rays cross min_water_mm = {self.min_water_mm:g} of water, "
                f"too few for {self.mixture_components} mixture components"
            )
        return thickness

    @cached_property
    def mixture(self) -> GaussianMixture:
        return GaussianMixture.fit(self.samples, BASIS, self.mixture_components, self.seed)

    def resolved(self) -> GaussianMixture:
        return self.mixture

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        return self.mixture.add(name, dims)

    def components(self) -> Components:
        return self.mixture.components()

    def source(self) -> xr.Dataset:
        hu, pixel_mm = next(self.images())
        step = -(-max(hu.shape) // SHOWN_PIXELS)
        row_mm, column_mm = (
            ((np.arange(size) - (size - 1) / 2) * pixel)[::step]
            for size, pixel in zip(hu.shape, pixel_mm, strict=True)
        )
        maps = material_maps(hu[::step, ::step]).astype(np.float32)
        return xr.Dataset(
            {
                "density_g_ml": (("row_mm", "column_mm", QUANTITY), maps),
                "thickness": (("ray", QUANTITY), self.samples[:SHOWN_RAYS]),
            },
            coords={"row_mm": row_mm, "column_mm": column_mm, QUANTITY: list(BASIS)},
            attrs={
                "images": self.image_count,
                "rays_fitted": len(self.samples),
                "min_water_mm": self.min_water_mm,
            },
        )
