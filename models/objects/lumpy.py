"""The lumpy background of Rolland and Barrett."""

from typing import Annotated

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pydantic import Field
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Nonnegative, Positive
from idealobs.models._core.priors import may_vary, span
from idealobs.models._core.symbolic import maths
from idealobs.models.objects.base import Lumps, ObjectModel
from idealobs.models.space import BLOB_VARIABLES, Size, Space

TAIL = 1e-12
MAX_MEAN_LUMPS = 200
LAST_SLOT = "the number of lumps reached the last slot; it is far above what mean_lumps allows"


class Lumpy(ObjectModel):
    """f(r) = offset + Σ_n lump_magnitude · exp(−|r − c_n|² / (2 lump_width²)),  n = 1 … N,

    with N ~ Poisson(mean_lumps) and each c_n uniform over the field. The model has a count, and a
    centre for each of a fixed number of slots; lumps beyond the count have magnitude 0. The offset
    is a last blob of infinite width.

    Parameters
    ----------
    size
        The image's side in pixels, or its [rows, columns].
    mean_lumps
        The mean number of lumps in the field.
    lump_width
        The SD of a lump, in pixels.
    lump_magnitude
        A lump's value at its centre, in the object's units.
    offset
        A uniform level under the lumps, in the object's units.
    """

    size: Size
    mean_lumps: Annotated[float, Field(gt=0, le=MAX_MEAN_LUMPS), may_vary]
    lump_width: Annotated[float, Field(ge=0.5), may_vary]
    lump_magnitude: Positive
    offset: Nonnegative = 0

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        slots, p = self.lumps().slots, self.in_graph(name)
        pm.modelcontext(None).add_coords({f"{name}_slot": range(slots), "axis": BLOB_VARIABLES[:2]})
        count = pm.Poisson(f"{name}_count", p.mean_lumps, dims=dims or None)
        centres = pm.Uniform(
            f"{name}_centres",
            0,
            self.size,
            dims=(*dims, f"{name}_slot", "axis"),
            default_transform=None,
        )
        count = CheckAndRaise(ValueError, LAST_SLOT)(count, pt.all(count < slots))
        magnitude = p.lump_magnitude * (np.arange(slots) < count[..., None])[..., None]
        lumps = pt.concatenate([centres, pt.zeros_like(magnitude) + p.lump_width, magnitude], -1)
        offset = pt.zeros_like(lumps[..., :1, :]) + maths(p.offset).asarray(
            [0.0, 0.0, np.inf, p.offset]
        )
        blobs = pt.concatenate([lumps, offset], -2)
        return pm.Deterministic(name, blobs, dims=self.space.dims(name, dims))

    @property
    def variables(self) -> tuple[str, ...]:
        return BLOB_VARIABLES

    @property
    def space(self) -> Space:
        return Space.blobs(self.size, self.lumps().slots + 1)

    def lumps(self) -> Lumps:
        most = min(span(self.mean_lumps)[1], 2 * MAX_MEAN_LUMPS)
        slots = int(scipy.stats.poisson.isf(TAIL, most)) + 1  # the last is reached less often
        return Lumps(self.mean_lumps, slots, self.lump_width, self.lump_magnitude, self.offset)
