"""The lumpy background of Rolland and Barrett, and a Gaussian signal to find in it."""

from typing import Annotated

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pydantic import Field, NonNegativeFloat, PositiveFloat
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from idealobs.models.objects.base import Lumps, ObjectModel
from idealobs.models.space import BLOB_VARIABLES, Size, Space

TAIL = 1e-12
MAX_MEAN_LUMPS = 200
LAST_SLOT = "the number of lumps reached the last slot; it is far above what mean_lumps allows"


class Lumpy(ObjectModel):
    """f(r) = offset + Σ_n lump_magnitude · exp(−|r − c_n|² / (2 lump_width²)),  n = 1 … N,

    with N ~ Poisson(mean_lumps) and each c_n uniform over a field of `size` pixels, or of
    [rows, columns]. The model has a count and a centre for each of `slots` lumps; those beyond the
    count have magnitude 0. The offset is a last blob of infinite width.
    """

    size: Size
    mean_lumps: Annotated[float, Field(gt=0, le=MAX_MEAN_LUMPS)]
    lump_width: Annotated[float, Field(ge=0.5)]
    lump_magnitude: PositiveFloat
    offset: NonNegativeFloat = 0

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        slots = self.lumps().slots
        pm.modelcontext(None).add_coords({f"{name}_slot": range(slots), "axis": BLOB_VARIABLES[:2]})
        count = pm.Poisson(f"{name}_count", self.mean_lumps, dims=dims or None)
        centres = pm.Uniform(
            f"{name}_centres",
            0,
            self.size,
            dims=(*dims, f"{name}_slot", "axis"),
            default_transform=None,
        )
        count = CheckAndRaise(ValueError, LAST_SLOT)(count, pt.all(count < slots))
        magnitude = self.lump_magnitude * (np.arange(slots) < count[..., None])[..., None]
        lumps = pt.concatenate([centres, pt.full_like(magnitude, self.lump_width), magnitude], -1)
        offset = pt.zeros_like(lumps[..., :1, :]) + np.array([0, 0, np.inf, self.offset])
        blobs = pt.concatenate([lumps, offset], -2)
        return pm.Deterministic(name, blobs, dims=self.space.dims(name, dims))

    @property
    def variables(self) -> tuple[str, ...]:
        return BLOB_VARIABLES

    @property
    def space(self) -> Space:
        return Space(BLOB_VARIABLES, self.size, self.lumps().slots + 1)

    def lumps(self) -> Lumps:
        slots = (
            int(scipy.stats.poisson.isf(TAIL, self.mean_lumps)) + 1
        )  # the last is reached less often
        return Lumps(self.mean_lumps, slots, self.lump_width, self.lump_magnitude, self.offset)
