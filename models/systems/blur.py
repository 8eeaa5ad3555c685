"""A continuous-to-discrete system with Gaussian blur, such as a parallel-hole collimator."""

from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat, model_validator
from pytensor.tensor import TensorVariable
from scipy.special import erf

from idealobs.models.space import BLOBS, FIELD, PIXELS, Size, Space
from idealobs.models.systems.base import System
from idealobs.models.systems.noise import Noise
from idealobs.models.systems.structures import Blur, Imaging


def _spread(side: int, width: Any, erf: Any) -> Any:
    """The share of the blur about each pixel's centre that falls in each pixel, along one axis."""
    gaps = np.subtract.outer(np.arange(side), np.arange(side))
    return (erf((gaps + 0.5) / (width * 2**0.5)) - erf((gaps - 0.5) / (width * 2**0.5))) / 2


class GaussianBlur(System):
    """Pixel m sees the object through magnitude / (2π width²) · exp(−|r − r_m|² / (2 width²)).

    So a blob of width s and magnitude a gives the image

        a · magnitude · s² / (width² + s²) · exp(−|r_m − c|² / (2 (width² + s²))),

    and an offset is multiplied by `magnitude`. An object's pixels are uniform squares, with
    nothing outside them. A task sets `size` to its object's.

    A collimator's sensitivity grows as the square of its blur. `magnitude_per_width2` states that
    in place of `magnitude`, so that changing `width` trades resolution for counts.
    """

    kinds = (BLOBS, PIXELS)

    width: PositiveFloat
    magnitude: PositiveFloat | None = None
    magnitude_per_width2: PositiveFloat | None = None
    noise: Noise
    size: Size = (64, 64)
    images: str = Field(BLOBS, exclude=True, repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.magnitude is None) == (self.magnitude_per_width2 is None):
            raise ValueError("give either magnitude or magnitude_per_width2")
        return self

    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        coords = pm.modelcontext(None).coords
        size = tuple(len(coords[dim]) for dim in FIELD if dim in coords)
        if size and size != self.size:  # the model's objects set it
            return self._taking("size", size).add(x, observed, name, dims)
        width, magnitude = (
            pm.Data(f"{name}_width", self.width),
            pm.Data(f"{name}_magnitude", self.blur().magnitude),
        )
        if self.images == PIXELS:
            rows, columns = (_spread(side, width, pt.erf) for side in self.size)
            mean = magnitude * (rows @ x @ columns)
            return self.noise.add(name, mean, observed=observed, dims=self._dims(name, dims))
        variance = (width**2 + x[..., 2] ** 2)[..., None]
        peak = (x[..., 3] * magnitude / (1 + (width / x[..., 2]) ** 2))[..., None]
        rows, columns = (
            pt.exp(pt.sqr(np.arange(side) + 0.5 - x[..., axis, None]) * (-0.5 / variance))
            for axis, side in enumerate(self.size)
        )
        mean = (peak * rows).mT @ columns
        return self.noise.add(name, mean, observed=observed, dims=self._dims(name, dims))

    @property
    def coords(self) -> dict[str, Any]:
        return {"row": range(self.size[0]), "column": range(self.size[1])}

    def on(self, space: Space) -> Self:
        system = self._taking("size", space.field_of_view)
        return system if system.images == space.kind else system.changed(images=space.kind)

    def imaging(self) -> Imaging | None:
        rows, columns = (_spread(side, self.width, erf) for side in self.size)
        rows *= self.blur().magnitude

        def blurred(images: np.ndarray) -> np.ndarray:
            return rows @ images @ columns

        return Imaging(blurred, blurred, self.noise) if self.images == PIXELS else None

    @property
    def omits(self) -> list[str]:
        return ["attenuation", "scatter", "blur that changes with depth", "correlated noise"]

    def blur(self) -> Blur:
        magnitude = self.magnitude or (self.magnitude_per_width2 or 0) * self.width**2
        return Blur(self.width, magnitude, self.noise)

    def at_dose(self, factor: float) -> Self:
        if not self.noise.depends_on_mean:
            raise ValueError("a blur has a dose only under Poisson noise")
        return self.changed(magnitude=factor * self.blur().magnitude, magnitude_per_width2=None)

    def checked(self, y: ArrayLike) -> np.ndarray:
        images = super().checked(y)
        self.noise.check(images)
        return images
