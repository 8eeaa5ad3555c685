"""The discrete Fourier transform of an image, which gives complex data."""

from typing import Annotated, Self

import numpy as np
from pydantic import model_validator
from scipy import fft

from idealobs.models._core.parameters import Matrix, from_file
from idealobs.models.space import PARTS, Axis, Space, as_complex, as_pairs
from idealobs.models.systems.stages import ArrayStage


class Fourier(ArrayStage):
    """The unitary 2-D Fourier transform of a real or complex image, with frequency zero at
    (rows // 2, columns // 2). Noise is then added to the real and the imaginary part alike.

    Parameters
    ----------
    mask
        An array of the image's size that is not zero at the frequencies that are measured. They
        are given row by row. Without it, all are.
    """

    mask: Annotated[Matrix | None, from_file("array")] = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mask is not None and not self.mask.any():
            raise ValueError("the mask keeps no frequency")
        return self

    def output(self, space: Space) -> Space:
        self._need_pixels(space.ending_in() if space.is_complex else space)
        size = space.shape[:2]
        if self.mask is None:
            bands = (range(-(side // 2), side - side // 2) for side in size)
            return Space((*map(Axis, ("k_row", "k_column"), bands), PARTS))
        if self.mask.shape != size:
            raise ValueError(f"the mask has shape {self.mask.shape}, but the image {size}")
        return Space((Axis("sample", range(np.count_nonzero(self.mask))), PARTS))

    def forward(self, stack: np.ndarray, space: Space) -> np.ndarray:
        images = as_complex(stack) if space.is_complex else stack
        spectra = fft.fftshift(fft.fft2(images, norm="ortho"), (1, 2))
        return as_pairs(spectra if self.mask is None else spectra[:, self.mask != 0])

    def adjoint(self, stack: np.ndarray, space: Space) -> np.ndarray:
        spectra = as_complex(stack)
        if self.mask is not None:
            spectra = np.zeros((len(stack), *self.mask.shape), complex)
            spectra[:, self.mask != 0] = as_complex(stack)
        images = fft.ifft2(fft.ifftshift(spectra, (1, 2)), norm="ortho")
        return as_pairs(images) if space.is_complex else images.real.copy()
