"""A background that is the same in every case."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pydantic import ConfigDict, Field
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Real, declared_by
from idealobs.models.objects.base import Fields, PixelObject
from idealobs.models.space import Size


@declared_by("constant")
class Constant(NamedTuple):
    """The structure of a population that has only this `image`."""

    image: np.ndarray


class Flat(PixelObject):
    """A uniform image. With a known signal, only the noise limits detection.

    Parameters
    ----------
    size
        The image's side in pixels, or its rows and columns.
    level
        The value of every pixel, in the object's units.
    """

    model_config = ConfigDict(validate_by_name=True)

    pixels: Size = Field(alias="size")
    level: Real = 0

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels

    @property
    def few_latents(self) -> bool:
        return self.uncertain

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        lengths = [pm.modelcontext(None).dim_lengths[dim] for dim in dims]
        image = pt.full((*lengths, *self.size), self.in_graph(name).level, "float64")
        return pm.Deterministic(name, image, dims=self.space.dims(name, dims))

    def mean_image(self) -> np.ndarray:
        return np.full(self.size, float(self.level))

    def constant(self) -> Constant:
        return Constant(self.mean_image())

    def fields(self) -> Fields:
        rows, columns = self.size
        return Fields(np.ones(1), self.mean_image()[None], np.zeros((1, rows, columns // 2 + 1)))
