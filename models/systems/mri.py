"""MRI of one slice on a Cartesian grid: coils, the Fourier transform, and a sampling mask."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo, model_validator
from scipy import fft

from idealobs.models._core.parameters import read_named_file
from idealobs.models.space import PARTS, Axis, Space, as_complex, as_pairs
from idealobs.models.systems.fourier import Fourier
from idealobs.models.systems.staged import ImageSystem
from idealobs.models.systems.stages import ArrayStage, Stage

MAX_COILS = 64
RING = 1.5  # the coils' distance from the centre, in half widths of the image


def _array(value: Any, info: ValidationInfo) -> np.ndarray:
    value = read_named_file("complex", info, value) if isinstance(value, str) else value
    try:
        array = np.array(value, complex)
    except (TypeError, ValueError):
        raise ValueError("must be an array of numbers") from None
    if not (np.isfinite(array).all() and array.any()):
        raise ValueError("must be finite, and not 0 everywhere")
    return array


def _coils(value: Any, info: ValidationInfo) -> int | np.ndarray:
    if not isinstance(value, int | float):
        maps = _array(value, info)
        maps = as_complex(maps.real) if maps.ndim == 4 and maps.shape[3] == 2 else maps
        value = maps[None] if maps.ndim == 2 else maps
    count = len(value) if np.ndim(value) == 3 else value if np.ndim(value) == 0 else 0
    if not (1 <= count <= MAX_COILS and count == int(count)):
        raise ValueError(f"must be from 1 to {MAX_COILS} coils, or their maps (coil, row, column)")
    return value if np.ndim(value) else int(value)


def _mask(value: Any, info: ValidationInfo) -> np.ndarray:
    if (mask := _array(value, info)).ndim != 2:
        raise ValueError(f"must have the image's rows and columns, not shape {mask.shape}")
    return 1.0 * (mask != 0)


CoilMaps = Annotated[
    int | np.ndarray,
    PlainValidator(_coils),
    PlainSerializer(lambda maps: as_pairs(maps).tolist() if np.ndim(maps) else maps),
]
Mask = Annotated[np.ndarray, PlainValidator(_mask), PlainSerializer(lambda m: m.tolist())]


def _complex_view(pairs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pairs, float).view(complex)[..., 0]


def _pairs_view(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, complex)[..., None].view(float)


def ring_of_coils(count: int, size: tuple[int, ...]) -> np.ndarray:
    """Each is a long wire beside the object, whose field falls as 1/r and turns with the angle.
    Together they have a root sum of squares of 1 in every pixel. One coil alone is uniform."""
    rows, columns = ((2 * np.arange(side) + 1) / side - 1 for side in size)
    wires = RING * np.exp(2j * np.pi * np.arange(count) / count)[:, None, None]
    maps = wires / (wires - columns - 1j * rows[:, None]) if count > 1 else np.ones((1, *size))
    return maps / np.linalg.norm(maps, axis=0)


class Coils(ArrayStage):
    """The complex image that each coil sees of a real one.

    Parameters
    ----------
    coils
        The coils' sensitivity maps as (coil, row, column), real or complex and on any scale, or how
        many coils to put in a ring.
    """

    fixed: ClassVar[tuple[str, ...]] = ("coils",)

    coils: CoilMaps

    def _maps(self, space: Space) -> np.ndarray:
        if isinstance(self.coils, int):
            return ring_of_coils(self.coils, space.shape)
        if self.coils.shape[1:] != space.shape:
            raise ValueError(
                f"the coil maps have shape {self.coils.shape}, but (coil, row, column) is needed "
                f"for an image of {space.shape}"
            )
        return self.coils

    def output(self, space: Space) -> Space:
        self._need_pixels(space)
        return Space((Axis("coil", range(len(self._maps(space)))), *space.axes, PARTS))

    def forward(self, stack: np.ndarray, space: Space) -> np.ndarray:
        return _pairs_view(stack[:, None] * self._maps(space))

    def adjoint(self, stack: np.ndarray, space: Space) -> np.ndarray:
        return (_complex_view(stack) * self._maps(space).conj()).real.sum(1)


class CoilFourier(Fourier):
    """The stage `Fourier`, for each coil's image if there are coils.

    Parameters
    ----------
    mask
        An array of the image's size that is not zero at the frequencies that are measured. Without
        it, all are.
    """

    def output(self, space: Space) -> Space:
        if space.names[0] != "coil":
            return super().output(space)
        return Space((space.axes[0], *super().output(Space(space.axes[1:])).axes))

    def forward(self, stack: np.ndarray, space: Space) -> np.ndarray:
        if space.names[0] != "coil":
            return super().forward(stack, space)
        spectra = fft.fft2(_complex_view(stack), norm="ortho").reshape(*stack.shape[:2], -1)
        return _pairs_view(spectra.take(self._places(space), -1))

    def adjoint(self, stack: np.ndarray, space: Space) -> np.ndarray:
        if space.names[0] != "coil":
            return super().adjoint(stack, space)
        spectra = np.zeros((len(stack), *space.shape[:3]), complex)
        spectra.reshape(*stack.shape[:2], -1)[:, :, self._places(space)] = _complex_view(stack)
        return _pairs_view(fft.ifft2(spectra, norm="ortho", overwrite_x=True))

    def _places(self, space: Space) -> np.ndarray:
        """Of the samples in a flattened transform, so that no spectrum has to be shifted."""
        rows, columns = space.shape[1:3]
        places = fft.fftshift(np.arange(rows * columns).reshape(rows, columns))
        return places if self.mask is None else places[self.mask != 0]


class Mri(ImageSystem):
    """y_c = mask · F(S_c x) + noise for each coil c, with F the unitary Fourier transform.

    The data are complex, and the real and imaginary part of each sample get the noise separately.

    Parameters
    ----------
    coils
        The coils' sensitivity maps S as (coil, row, column), real or complex and on any scale, or
        how many coils to put in a ring.
    mask
        An array of the image's size that is not zero where k-space is sampled. Frequency zero is
        at (rows // 2, columns // 2).
    acceleration
        In place of `mask`, the step between the rows of k-space that are sampled. With 4, it is
        every fourth row.
    central_rows
        With `acceleration`, how many rows about frequency zero are all sampled.
    noise
        The law of each part of each sample, such as `gaussian`.
    size
        The image's rows and columns. It is taken from the object if it is left out.
    """

    fixed: ClassVar[tuple[str, ...]] = ("coils", "mask")

    coils: CoilMaps = 1
    mask: Mask | None = None
    acceleration: Annotated[int, Field(ge=1)] = 1
    central_rows: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mask is None:
            return self
        if self.acceleration > 1 or self.central_rows:
            raise ValueError("give either mask, or acceleration and central_rows")
        if self.mask[0, 0] and not self.mask[len(self.mask) // 2, len(self.mask.T) // 2]:
            raise ValueError(
                "the mask samples its corner and not its middle, where frequency zero must be; "
                "apply numpy.fft.fftshift to it"
            )
        return self

    @property
    def sampled(self) -> np.ndarray:
        """The mask, however it was stated."""
        if self.mask is not None:
            return self.mask
        k, half = np.arange(self.size[0]) - self.size[0] // 2, self.central_rows / 2
        rows = (k % self.acceleration == 0) | ((-half <= k) & (k < half))
        return np.outer(rows, np.ones(self.size[1]))

    def chain(self) -> tuple[Stage, ...]:
        return Coils.model_construct(coils=self.coils), CoilFourier(mask=self.sampled)

    @property
    def omits(self) -> list[str]:
        return ["the object's phase", "noise that coils share", "relaxation in a readout", "motion"]
