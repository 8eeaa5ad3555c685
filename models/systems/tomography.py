"""Parallel-beam tomography: line integrals as a stage, and the system that is made of it."""

from functools import lru_cache
from math import prod
from typing import Annotated

import numpy as np
from pydantic import Field

from idealobs.models._core.parameters import Positive
from idealobs.models.space import Axis, Space
from idealobs.models.systems.noise import NoiseLaw
from idealobs.models.systems.projection import line_integrals
from idealobs.models.systems.staged import ImageSystem
from idealobs.models.systems.stages import ArrayStage, Gain, Stage

Views = Annotated[int, Field(ge=1, le=1440)]


@lru_cache(4)
def _rays(views: int, bins: int, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    view, place = np.indices((views, bins)).reshape(2, -1, 1)
    cos, sin = np.cos(np.pi * view / views), np.sin(np.pi * view / views)
    points = (place - (bins - 1) / 2) * np.c_[-sin, cos] + (np.array(size) - 1) / 2
    return points, np.c_[cos, sin]


class ParallelBeam(ArrayStage):
    """Line integrals through an image, with lengths in pixels. The detector's bins are a pixel
    wide, and span the image's diagonal.

    Parameters
    ----------
    views
        The number of even angles over 180°.
    """

    views: Views

    def _shape(self, space: Space) -> tuple[int, int]:
        bins = int(np.ceil(np.linalg.norm(space.shape)))
        return self.views, bins + (bins - space.shape[1]) % 2

    def output(self, space: Space) -> Space:
        self._need_pixels(space)
        return Space(tuple(map(Axis, ("view", "bin"), map(range, self._shape(space)))))

    def forward(self, stack: np.ndarray, space: Space) -> np.ndarray:
        shape, maps = self._shape(space), np.array(np.moveaxis(stack, 0, -1), float, order="C")
        sums = np.zeros((prod(shape), len(stack)))
        line_integrals(maps, sums, *_rays(*shape, space.shape), False)
        return np.ascontiguousarray(sums.T).reshape(-1, *shape)

    def adjoint(self, stack: np.ndarray, space: Space) -> np.ndarray:
        maps = np.zeros((*space.shape, len(stack)))
        sums = np.array(stack.reshape(len(stack), -1).T, float, order="C")
        line_integrals(maps, sums, *_rays(*self._shape(space), space.shape), True)
        return np.ascontiguousarray(np.moveaxis(maps, -1, 0))


class Projector(ImageSystem):
    """Parallel-beam line integrals of attenuation in 1/mm.

    It is the stage `ParallelBeam`, a gain of the pixel's size, and a noise law.

    Parameters
    ----------
    views
        The number of even angles over 180°.
    pixel_mm
        The side of a pixel and of a detector bin, in mm.
    noise
        The law of each ray's measurement. A transmission noise's `photons` is what one bin gets in
        air over the whole scan, so more views divide the same dose.
    size
        The image's rows and columns. It is taken from the object if it is left out.
    """

    views: Views
    pixel_mm: Positive = 1

    def chain(self) -> tuple[Stage, ...]:
        return ParallelBeam(views=self.views), Gain.model_construct(factor=self.pixel_mm)

    def law(self) -> NoiseLaw:
        return self.noise.shared_by(self.views)

    @property
    def omits(self) -> list[str]:
        return ["beam hardening", "scatter", "the focal spot", "detector blur", "a bowtie"]
