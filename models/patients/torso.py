"""Generated torso slices that vary in size and composition. They are schematic, not anatomy."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.ndimage import gaussian_filter

from idealobs.models._core.random_streams import stream
from idealobs.models.patients.decomposition import AIR_HU, material_maps
from idealobs.models.patients.fitted import USUAL_COMPONENTS, ComponentCount, Refits
from idealobs.models.patients.rays import RayPopulation, Sites
from idealobs.models.patients.segmentation import Slice

PIXELS = 250
PIXEL_MM = 2.0


class Torso(RayPopulation):
    """Rays through `patients` generated slices, from the lower chest to the abdomen. As in Xu
    and Noo's study, these are by default all the rays."""

    rays_through: Sites = ("anything",)
    patients: Annotated[int, Field(ge=1, le=10_000)] = 100
    mixture_components: ComponentCount = USUAL_COMPONENTS
    refits: Refits = 0

    @property
    def owners(self) -> range:
        return range(self.patients)

    def marked_slices(self) -> Iterator[Slice]:
        for patient in self.owners:
            hu = torso_slice(stream(self.seed, "torso", patient))
            yield Slice(material_maps(hu), (PIXEL_MM, PIXEL_MM))


def torso_slice(rng: np.random.Generator) -> np.ndarray:
    """CT numbers of one slice, front at the top."""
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
    if rng.random() < 0.35:  # lower chest
        lung = rng.normal(-790, 50)
        for side in (-1, 1):
            organ(lung, side * 0.47, 0, 0.35, 0.6)
        organ(rng.normal(42, 5), 0.1, -0.3, 0.36, 0.38)  # heart
    else:
        organ(rng.normal(52, 14), -0.42, -0.14, 0.4, 0.52)  # liver, lean to fatty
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
    return gaussian_filter(hu + (hu > AIR_HU) * 10 * texture / texture.std(), 0.5)
