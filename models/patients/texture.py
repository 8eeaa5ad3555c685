"""The texture of tissue: what an observer does not know about a patient."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from idealobs.models._core.parameters import Entry, Matrix, position
from idealobs.models.patients.slices import TextureCovariance

USUAL_IODINE_SHARE = 0.5


class Texture(Entry):
    """A Gaussian field inside the body, with covariance
    sd_k · sd_l · correlation_kl · exp(−distance / `scale_mm`).

    Without `sd_mg_ml` it is fitted to each patient's tissue, after the image's noise is removed.

    Parameters
    ----------
    sd_mg_ml
        The standard deviation of each material's density, in mg/ml. `{}` means no texture.
    correlation
        The correlation between the materials of `sd_mg_ml`, with no unit. It is one number for
        every pair, or a matrix in their order.
    scale_mm
        The distance over which the correlation falls by a factor of e, in mm.
    iodine_share
        For a texture fitted to single-energy images, which cannot measure it: the share of the
        variance of the CT number that is iodine, the rest being water. By default it is a half.
    """

    fixed = ("sd_mg_ml", "correlation", "scale_mm", "iodine_share")

    sd_mg_ml: dict[str, Annotated[NonNegativeFloat, Field(le=1000)]] | None = None
    correlation: Annotated[float, Field(ge=-1, le=1)] | Matrix | None = None
    scale_mm: Annotated[float, Field(ge=0.05, le=200)] | None = None
    iodine_share: Annotated[float, Field(ge=0, le=1)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.sd_mg_ml is None:
            if self.correlation is not None:
                raise ValueError("a correlation is that of sd_mg_ml, so give sd_mg_ml too")
            return self
        if self.iodine_share is not None:
            raise ValueError("iodine_share divides a fitted texture, so it cannot go with sd_mg_ml")
        if self.materials and self.scale_mm is None:
            raise ValueError("a stated texture needs scale_mm")
        matrix, count = self._correlations, len(self.sd_mg_ml)
        if matrix.shape != (count, count):
            raise ValueError(f"correlation must be one number, or a matrix of {count} × {count}")
        proper = np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1)
        if not proper or (np.linalg.eigvalsh(matrix) < -1e-9).any():
            raise ValueError(
                "these correlations are impossible: their matrix must be symmetric and positive "
                "semi-definite, with ones on its diagonal"
            )
        return self

    @property
    def materials(self) -> tuple[str, ...]:
        """Those that are stated to vary."""
        return tuple(name for name, sd in (self.sd_mg_ml or {}).items() if sd)

    @property
    def _correlations(self) -> np.ndarray:
        if isinstance(self.correlation, np.ndarray):
            return self.correlation
        return np.where(np.eye(len(self.sd_mg_ml or {})), 1.0, self.correlation or 0.0)

    def stated(self, materials: tuple[str, ...]) -> TextureCovariance | None:
        """None if it is to be fitted."""
        if self.sd_mg_ml is None:
            return None
        factors = np.zeros((len(materials), len(self.sd_mg_ml)))
        for column, (name, sd) in enumerate(self.sd_mg_ml.items()):
            if sd:
                factors[position(name, materials, "the object's materials"), column] = sd / 1000
        return TextureCovariance(factors @ self._correlations @ factors.T, self.scale_mm or 1.0)


NO_TEXTURE = Texture(sd_mg_ml={})
