"""Images of pixels that are stationary Gaussian fields, or a mixture of them."""

from abc import abstractmethod
from functools import cached_property, partial
from typing import Annotated, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)
from pytensor.tensor import TensorVariable
from scipy import fft, ndimage
from scipy.special import softmax

from idealobs.models.drawing import stream
from idealobs.models.entry import AS_DIGEST, Matrices, Vector, from_file, listed
from idealobs.models.objects import Fields, PixelObject
from idealobs.models.row_op import linear_map
from idealobs.models.space import MAX_SIDE, Size

MAX_FIELDS = 16
FEWEST_IMAGES = 5  # for each component


def filtered(gain: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Periodic convolution, with `gain` laid out as `rfft2`'s result."""
    return fft.irfft2(gain * fft.rfft2(images), images.shape[-2:])


class FieldMixture(PixelObject):
    """x = mean_c + (white noise, filtered by √spectrum_c), with c drawn by weight. The field is
    periodic: its opposite edges are correlated."""

    @property
    def size(self) -> tuple[int, int]:
        rows, columns = self.fields().means.shape[1:]
        return rows, columns

    @abstractmethod
    def fields(self) -> Fields: ...

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        (weights, means, spectra), labelled = self.fields(), self.space.dims(name, dims)
        white = pm.Normal(f"{name}_white", dims=labelled)
        filters = (partial(filtered, np.sqrt(spectrum)) for spectrum in spectra)
        images = [
            m + linear_map(f, f, white, self.size, self.size)
            for m, f in zip(means, filters, strict=True)
        ]
        if len(images) > 1:
            chosen = pm.Categorical(f"{name}_component", weights, dims=dims or None)[
                ..., None, None
            ]
            images = [pt.add(*(pt.eq(chosen, c) * image for c, image in enumerate(images)))]
        return pm.Deterministic(name, images[0], dims=labelled)

    def mean_image(self) -> np.ndarray:
        return np.tensordot(*self.fields()[:2], 1)


class PowerLaw(FieldMixture):
    """A field whose power falls as (1 + (2π f · scale_px)²)^(−exponent/2), with that pixel `sd`.

    Lists for any of its numbers make a mixture, by default with equal `weights`.
    """

    pixels: Size = Field(alias="size")
    mean: Annotated[tuple[float, ...], listed] = (0,)
    sd: Annotated[tuple[PositiveFloat, ...], listed]
    exponent: Annotated[tuple[Annotated[float, Field(ge=0, le=8)], ...], listed] = (3,)
    scale_px: Annotated[tuple[NonNegativeFloat, ...], listed] = (8,)
    weights: Annotated[tuple[PositiveFloat, ...], listed] = (1,)

    model_config = ConfigDict(validate_by_name=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        lengths = {len(v) for v in (self.mean, self.sd, self.exponent, self.scale_px, self.weights)}
        if len(lengths - {1}) > 1 or not 1 <= min(lengths) <= max(lengths) <= MAX_FIELDS:
            raise ValueError(f"the lists must have one length, from 1 to {MAX_FIELDS}")
        return self

    def fields(self) -> Fields:
        numbers = np.broadcast_arrays(
            self.mean, self.sd, self.exponent, self.scale_px, self.weights
        )
        mean, sd, exponent, scale, weights = np.array(numbers, float)[..., None, None]
        f = np.hypot(fft.fftfreq(self.pixels[0])[:, None], fft.fftfreq(self.pixels[1]))
        power = (1 + (2 * np.pi * f * scale) ** 2) ** (-exponent / 2)
        power *= sd**2 / power.mean((1, 2), keepdims=True)
        half = power[..., : self.pixels[1] // 2 + 1]
        return Fields(weights.ravel() / weights.sum(), mean + np.zeros(self.pixels), half)


class GivenFields(FieldMixture):
    """Each component's weight, mean image, and power per unit frequency in `rfft2`'s layout."""

    weights: Vector
    means: Matrices
    spectra: Matrices

    @model_validator(mode="after")
    def _check(self) -> Self:
        count, rows, columns = self.means.shape
        if len(self.weights) != count or self.spectra.shape != (count, rows, columns // 2 + 1):
            raise ValueError(
                "means must be (c, rows, columns), and spectra (c, rows, columns // 2 + 1)"
            )
        if self.weights.min() <= 0 or self.spectra.min() < 0:
            raise ValueError("weights must be positive, and spectra 0 or more")
        return self

    def fields(self) -> Fields:
        # The columns that are their own mirror images must be symmetric, as a real field's are.
        real = fft.rfft2(fft.irfft2(self.spectra, self.means.shape[1:])).real.clip(0)
        return Fields(self.weights / self.weights.sum(), self.means, real)


class LearnedFields(FieldMixture):
    """Fields fitted to a stack of `images` by expectation-maximisation. A study file gives `file`.

    Each has a constant mean and a smoothed periodogram, so it describes texture and not anatomy.
    """

    model_config = ConfigDict(validate_by_name=True)

    images: Annotated[Matrices, AS_DIGEST, Field(alias="file"), from_file("stack")]
    mixture_components: Annotated[int, Field(ge=1, le=MAX_FIELDS)] = 1
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.images) < (least := FEWEST_IMAGES * self.mixture_components):
            raise ValueError(f"{len(self.images)} images are too few; give at least {least}")
        if max(self.images.shape[1:]) > MAX_SIDE or not np.ptp(self.images, (1, 2)).all():
            raise ValueError(f"each image must vary, and have at most {MAX_SIDE} pixels a side")
        return self

    @cached_property
    def _fitted(self) -> GivenFields:
        from sklearn.cluster import KMeans

        level, size = self.images.mean((1, 2)), self.images.shape[1:]
        power = abs(fft.fft2(self.images - level[:, None, None], norm="ortho")) ** 2
        traits = np.c_[
            level / self.images.std(), np.log([power.mean((1, 2)), np.median(power, (1, 2))]).T
        ]
        seed = int(stream(self.seed, "fields").integers(2**31))
        labels = KMeans(self.mixture_components, n_init=4, random_state=seed).fit_predict(traits)
        shares = np.eye(self.mixture_components)[labels].T
        f = np.hypot(fft.fftfreq(size[0])[:, None] * size[0], fft.fftfreq(size[1]) * size[1])
        for _ in range(10):
            shares = shares[shares.sum(1) >= 2]
            within = shares / shares.sum(1, keepdims=True)
            means, spectra = within @ level, np.tensordot(within, power, 1)
            # Near zero frequency the spectrum is too steep to smooth.
            spectra = np.where(
                f > 6, ndimage.uniform_filter(spectra, 3, mode="wrap", axes=(1, 2)), spectra
            )
            gaps = np.prod(size) * (level - means[:, None]) ** 2
            spectra[:, 0, 0] = (within * gaps).sum(1)
            spectra += 1e-12 * spectra.max()
            misfit = np.tensordot(1 / spectra, power, ((1, 2), (1, 2))) + gaps / spectra[:, :1, 0]
            weights = shares.sum(1)
            shares = softmax(
                (np.log(weights) - np.log(spectra).sum((1, 2)) / 2)[:, None] - misfit / 2, 0
            )
        return GivenFields(
            weights=weights / weights.sum(),
            means=means[:, None, None] + np.zeros(size),
            spectra=spectra[..., : size[1] // 2 + 1],
        )

    def fields(self) -> Fields:
        return self._fitted.fields()

    def resolved(self) -> GivenFields:
        return self._fitted
