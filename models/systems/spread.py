"""A Gaussian point spread function, as a stage."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Positive
from idealobs.models._core.prior_graphs import model_data
from idealobs.models._core.symbolic import maths
from idealobs.models.signals.spots import blob_image
from idealobs.models.space import BLOBS, Space
from idealobs.models.systems.stages import LinearMap, Stage


def _spread(side: int, width: Any) -> Any:
    """The share of the blur about each pixel's centre that falls in each pixel, along one axis."""
    gaps, erf = np.subtract.outer(np.arange(side), np.arange(side)), maths(width).erf
    return (erf((gaps + 0.5) / (width * 2**0.5)) - erf((gaps - 0.5) / (width * 2**0.5))) / 2


class GaussianSpread(Stage):
    """Pixel m sees the object through magnitude / (2π width²) · exp(−|r − r_m|² / (2 width²)).

    So a blob of width s and magnitude a becomes one of width √(width² + s²) and magnitude
    a · magnitude · s² / (width² + s²). An object's pixels are uniform squares, with nothing outside
    them.

    Parameters
    ----------
    width
        The SD of the spread, in pixels.
    magnitude
        The output for a uniform object of value 1, in the data's units.
    """

    linear = takes_blobs = True

    width: Positive
    magnitude: Positive = 1

    def output(self, space: Space) -> Space:
        if space.kind != BLOBS:
            self._need_pixels(space)
        return Space.pixels(space.field_of_view or ())

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        width, magnitude = (
            model_data(f"{name}_{k}", getattr(self, k)) for k in ("width", "magnitude")
        )
        if not space.field:
            rows, columns = (_spread(side, width) for side in space.shape)
            return magnitude * (rows @ x @ columns)
        # An offset is a blob of infinite width, whose derivatives must stay finite.
        own = pt.minimum(x[..., 2:3], 1e30)
        peak = x[..., 3:] * magnitude / (1 + (width / own) ** 2)
        return blob_image(
            pt.concatenate([x[..., :2], pt.sqrt(width**2 + own**2), peak], -1), space.field
        )

    def operator(self, space: Space) -> LinearMap:
        rows, columns = (_spread(side, self.width) for side in space.shape)
        rows *= self.magnitude
        return LinearMap(*[lambda images: rows @ images @ columns] * 2)
