"""Generated torso slices that vary in size and composition. They are schematic, not anatomy."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.ndimage import gaussian_filter

from idealobs.models._core.random_streams import stream
from idealobs.models.patients.decomposition import AIR_HU, material_maps
from idealobs.models.patients.fitted import USUAL_COMPONENTS, ComponentCount, Refits
from idealobs.models.patients.given_slices import MAX_KEPT_SLICES
from idealobs.models.patients.rays import ALL_RAYS, RayPopulation, Sites
from idealobs.models.patients.segmentation import Slice
from idealobs.models.patients.slice_objects import Patients
from idealobs.models.patients.texture import Texture

PIXELS = 250
PIXEL_MM = 2.0
LIVER_TEXTURE = Texture(sd_mg_ml={"water": 4, "iodine": 0.15}, scale_mm=5)


class Torso(RayPopulation):
    """Rays through `patients` generated slices, from the lower chest to the abdomen. As in Xu
    and Noo's study, these are by default all the rays.

    Parameters
    ----------
    patients
        How many are generated, with one slice each.
    organ
        With `"liver"`, every slice is of the abdomen, and a lesion lies in its liver.
    """

    usual_texture = LIVER_TEXTURE

    organ: Literal["liver"] | None = None
    rays_through: Sites = ("anything",)
    patients: Annotated[int, Field(ge=1, le=10_000)] = 100
    mixture_components: ComponentCount = USUAL_COMPONENTS
    refits: Refits = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.organ and self.rays_through != ALL_RAYS:
            raise ValueError("give either organ or rays_through, not both")
        if self.texture and self.texture.sd_mg_ml is None:
            raise ValueError("generated torsos have no real texture to fit, so state its sd_mg_ml")
        return self

    @property
    def _everywhere(self) -> bool:
        return not self.organ and super()._everywhere

    @property
    def _about_sites(self) -> str:
        return f"the {self.organ}" if self.organ else super()._about_sites

    def whole_slices(self) -> Patients:
        if self.patients > MAX_KEPT_SLICES:
            raise ValueError(f"the limit for a scan is {MAX_KEPT_SLICES:,} patients")
        return super().whole_slices()

    def resolved_slices(self) -> Self:
        """Its parameters already settle them."""
        return self

    @property
    def owners(self) -> range:
        return range(self.patients)

    def marked_slices(self) -> Iterator[Slice]:
        for patient in self.owners:
            hu, liver = _painted(stream(self.seed, "torso", patient), abdomen=bool(self.organ))
            yield Slice(material_maps(hu), (PIXEL_MM, PIXEL_MM), liver if self.organ else None)


def torso_slice(rng: np.random.Generator) -> np.ndarray:
    """CT numbers of one slice, front at the top."""
    return _painted(rng, abdomen=False)[0]


def _painted(rng: np.random.Generator, abdomen: bool) -> tuple[np.ndarray, np.ndarray]:
    """The CT numbers, and where the liver is."""
    half_width = np.clip(rng.normal(150, 15), 110, 190)
    half_depth = half_width * rng.uniform(0.62, 0.78)
    fat_mm = np.clip(rng.lognormal(np.log(15), 0.5), 3, 50)
    centres = (np.arange(PIXELS) - (PIXELS - 1) / 2) * PIXEL_MM
    across, back = centres / half_width, centres[:, None] / half_depth
    hu = np.full((PIXELS, PIXELS), AIR_HU)

    def paint(value: float, x: float, y: float, a: float, b: float) -> None:
        """An ellipse, in units of the trunk's half-width and half-depth."""
        hu[((across - x) / a) ** 2 + ((back - y) / b) ** 2 < 1] = value

    def organ(value: float, x: float, y: float, a: float, b: float) -> None:
        size = rng.uniform(0.85, 1.1)
        paint(value, x + rng.normal(0, 0.015), y + rng.normal(0, 0.015), a * size, b * size)

    fat, muscle = rng.normal(-100, 10), rng.normal(45, 8)
    cortex, marrow = rng.normal(800, 150), rng.normal(170, 50)
    paint(fat, 0, 0, 1 + fat_mm / half_width, 1 + fat_mm / half_depth)
    paint(muscle, 0, 0, 1, 1)
    paint(muscle + rng.uniform(0.2, 0.9) * (fat - muscle), 0, -0.04, 0.88, 0.8)  # visceral fat
    liver = np.nan
    if rng.random() < 0.35 and not abdomen:  # lower chest
        lung = rng.normal(-790, 50)
        for side in (-1, 1):
            organ(lung, side * 0.47, 0, 0.35, 0.6)
        organ(rng.normal(42, 5), 0.1, -0.3, 0.36, 0.38)  # heart
    else:
        organ(liver := rng.normal(52, 14), -0.42, -0.14, 0.4, 0.52)  # lean to fatty
        organ(rng.normal(46, 5), 0.66, 0.15, 0.15, 0.3)  # spleen
        for side in (-1, 1):
            organ(rng.normal(32, 5), side * 0.38, 0.42, 0.16, 0.2)  # kidney
        for _ in range(rng.integers(3, 8)):  # bowel, some of it holding gas
            content = AIR_HU if rng.random() < 0.3 else rng.normal(20, 15)
            organ(content, rng.uniform(0, 0.5), rng.uniform(-0.55, 0), 0.09, 0.12)
    organ(rng.normal(42, 5), 0.08, 0.18, 0.07, 0.1)  # aorta
    paint(cortex, 0, 0.48, 0.14, 0.17)
    paint(marrow, 0, 0.48, 0.12, 0.145)
    paint((cortex + marrow) / 2, 0, 0.76, 0.17, 0.05)  # vertebral arch
    for angle in np.linspace(-0.9, 1.1, rng.integers(3, 7)) + rng.normal(0, 0.05):
        for side in (-1, 1):  # ribs
            x, y = side * 0.92 * np.cos(angle), 0.89 * np.sin(angle)
            organ((cortex + marrow) / 2, x, y, 0.035, 0.06)
    texture = gaussian_filter(rng.normal(size=hu.shape), 3)
    return gaussian_filter(hu + (hu > AIR_HU) * 10 * texture / texture.std(), 0.5), hu == liver
