"""Images of pixels that are stationary Gaussian fields, or a mixture of them."""

from abc import abstractmethod
from functools import cached_property, partial
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    model_validator,
)
from pytensor.tensor import TensorVariable
from scipy import fft

from idealobs.models._core.ops import linear_map
from idealobs.models._core.parameters import (
    AS_DIGEST,
    Matrices,
    Nonnegative,
    Positive,
    Real,
    Vector,
    from_file,
    listed,
)
from idealobs.models._core.priors import may_vary, nominal
from idealobs.models._core.symbolic import is_tensor, maths
from idealobs.models.objects.base import Anatomy, Fields, Fold, PixelObject
from idealobs.models.objects.field_fit import FOLDS, filtered, fit_fields, fold_numbers
from idealobs.models.space import MAX_SIDE, Size

MAX_FIELDS = 16
MAX_MODES = 64
MODE_VALUES = 2**19  # results store the modes, so large images get fewer
NEW_TEXTURE = 0.5  # in log power
FEWEST_IMAGES = 5  # for each component


def _textured(white: TensorVariable, spectrum: Any, size: tuple[int, int]) -> TensorVariable:
    """White noise, filtered to that power spectrum."""
    if not is_tensor(spectrum):
        apply = partial(filtered, np.sqrt(spectrum))
        return linear_map(apply, apply, white, size, size)
    # PyTensor's FFT works in neither JAX nor numba, so this is the transform as real matrices.
    gain, half = pt.sqrt(spectrum), np.arange(size[1] // 2 + 1)
    down, across = fft.fft(np.eye(size[0])), fft.rfft(np.eye(size[1]))
    re, im = white @ across.real, white @ across.imag
    re, im = gain * (down.real @ re - down.imag @ im), gain * (down.real @ im + down.imag @ re)
    re, im = down.real @ re + down.imag @ im, down.real @ im - down.imag @ re
    back = (across * np.where(2 * half % size[1], 2, 1) / np.prod(size)).T
    return re @ back.real + im @ back.imag


class FieldMixture(PixelObject):
    """x = mean_c + (white noise, filtered by √spectrum_c) + Σ_k a_k mode_k, with c drawn by weight
    and each a_k standard normal. The field is periodic: its opposite edges are correlated."""

    @property
    def size(self) -> tuple[int, int]:
        rows, columns = self.textures().means.shape[1:]
        return rows, columns

    @abstractmethod
    def textures(self) -> Fields:
        """The population without its modes."""

    def anatomy(self) -> np.ndarray | None:
        """The modes (mode, row, column), if there are any."""
        return None

    def fields(self) -> Fields | None:
        return self.textures() if self.anatomy() is None else None

    def with_modes(self) -> Anatomy | None:
        return None if (modes := self.anatomy()) is None else Anatomy(self.stationary(), modes)

    def stationary(self) -> "GivenFields":
        weights, means, spectra = self.textures()
        return GivenFields(weights=weights, means=means, spectra=spectra)

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        p, labelled = self.in_graph(name), self.space.dims(name, dims)
        (weights, means, spectra), count = p.textures(), len(self.textures().weights)
        white = pm.Normal(f"{name}_white", dims=labelled)
        images = [means[c] + _textured(white, spectra[c], self.size) for c in range(count)]
        if len(images) > 1:
            chosen = pm.Categorical(f"{name}_component", weights, dims=dims or None)[
                ..., None, None
            ]
            images = [pt.add(*(pt.eq(chosen, c) * image for c, image in enumerate(images)))]
        if (modes := p.anatomy()) is not None:
            pm.modelcontext(None).add_coord(f"{name}_mode", range(len(nominal(modes))))
            amounts = pm.Normal(f"{name}_modes", dims=(*dims, f"{name}_mode"))
            images[0] += pt.tensordot(amounts, modes, 1)
        return pm.Deterministic(name, images[0], dims=labelled)

    def mean_image(self) -> np.ndarray:
        return np.tensordot(*self.textures()[:2], 1)


class PowerLaw(FieldMixture):
    """A field whose power falls as (1 + (2π f · scale_px)²)^(−exponent/2), with that pixel `sd`.

    Lists for any of its numbers make a mixture, by default with equal `weights`.

    Parameters
    ----------
    size
        The image's side in pixels, or its [rows, columns].
    mean
        The mean pixel value, in the object's units. For a projector they are 1/mm.
    sd
        The SD of a pixel's value, in the object's units.
    exponent
        How steeply the power falls at high frequencies, with no unit. Mammograms have about 3.
    scale_px
        The length below which that fall sets in, in pixels.
    weights
        Each component's share of a mixture, on any scale.
    """

    pixels: Size = Field(alias="size")
    mean: Annotated[tuple[Real, ...], listed] = (0,)
    sd: Annotated[tuple[Positive, ...], listed]
    exponent: Annotated[tuple[Annotated[float, Field(ge=0, le=8), may_vary], ...], listed] = (3,)
    scale_px: Annotated[tuple[Nonnegative, ...], listed] = (8,)
    weights: Annotated[tuple[Positive, ...], listed] = (1,)

    model_config = ConfigDict(validate_by_name=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        lengths = {len(v) for v in (self.mean, self.sd, self.exponent, self.scale_px, self.weights)}
        if len(lengths - {1}) > 1 or not 1 <= min(lengths) <= max(lengths) <= MAX_FIELDS:
            raise ValueError(f"the lists must have one length, from 1 to {MAX_FIELDS}")
        return self

    def textures(self) -> Fields:
        lists = self.mean, self.sd, self.exponent, self.scale_px, self.weights
        ones = np.ones(max(map(len, lists)))
        mean, sd, exponent, scale, weights = (
            (maths(values).asarray(values) * ones)[:, None, None] for values in lists
        )
        f = np.hypot(fft.fftfreq(self.pixels[0])[:, None], fft.fftfreq(self.pixels[1]))
        power = (1 + (2 * np.pi * f * scale) ** 2) ** (-exponent / 2)
        power = power * (sd**2 / power.mean((1, 2), keepdims=True))
        half = power[..., : self.pixels[1] // 2 + 1]
        return Fields(weights.ravel() / weights.sum(), mean + np.zeros(self.pixels), half)


class GivenFields(FieldMixture):
    """A mixture of stationary Gaussian fields, given as arrays.

    Parameters
    ----------
    weights
        Each component's share of the population, on any scale.
    means
        Each component's mean image, in the object's units.
    spectra
        Each component's variance of the unitary Fourier coefficients, in the object's units squared
        and in the layout of `rfft2`.
    modes
        Images in the object's units that are added to the field, each in a standard normal amount.
    """

    weights: Annotated[Vector, may_vary]
    means: Annotated[Matrices, may_vary]
    spectra: Annotated[Matrices, may_vary]
    modes: Annotated[Matrices, may_vary] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        count, rows, columns = self.means.shape
        if len(self.weights) != count or self.spectra.shape != (count, rows, columns // 2 + 1):
            raise ValueError(
                "means must be (c, rows, columns), and spectra (c, rows, columns // 2 + 1)"
            )
        if self.weights.min() <= 0 or self.spectra.min() < 0:
            raise ValueError("weights must be positive, and spectra 0 or more")
        if self.modes is not None and self.modes.shape[1:] != (rows, columns):
            raise ValueError("modes must be (k, rows, columns)")
        return self

    def anatomy(self) -> np.ndarray | None:
        return self.modes

    def textures(self) -> Fields:
        # The columns that are their own mirror images must be symmetric, as a real field's are.
        real = self.spectra
        if not is_tensor(real):
            real = fft.rfft2(fft.irfft2(real, nominal(self.means).shape[1:])).real.clip(0)
        return Fields(self.weights / self.weights.sum(), self.means, real)


def _range(fit: GivenFields) -> float:
    """Between the components' log power, in the band of frequencies where that is widest."""
    rows, columns = fit.size
    f = np.hypot(fft.fftfreq(rows)[:, None], fft.rfftfreq(columns))
    bands = [band for band in ((f > 0) & (f <= 0.2), f > 0.2) if band.any()]
    return max((np.ptp(np.log(fit.spectra[:, band]).mean(1)) for band in bands), default=0)


class LearnedFields(FieldMixture):
    """Fields fitted to a stack of `images`. A study file gives `file`.

    The fit has the mean image, up to `max_modes` modes in which the anatomy varies, and stationary
    textures. It is tested on held-out images before any observer uses it.

    Parameters
    ----------
    images
        Noise-free objects, as (image, row, column). A study file gives `file`.
    mixture_components
        The number of textures to fit.
    max_modes
        The most modes of anatomy to fit.
    seed
        The seed of the fit.
    """

    model_config = ConfigDict(validate_by_name=True)

    images: Annotated[Matrices, AS_DIGEST, Field(alias="file"), from_file("stack")]
    mixture_components: Annotated[int, Field(ge=1, le=MAX_FIELDS)] = 1
    max_modes: Annotated[int, Field(ge=0, le=MAX_MODES)] = MAX_MODES
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.images) < (least := FEWEST_IMAGES * self.mixture_components):
            raise ValueError(f"{len(self.images)} images are too few; give at least {least}")
        if max(self.images.shape[1:]) > MAX_SIDE or not np.ptp(self.images, (1, 2)).all():
            raise ValueError(f"each image must vary, and have at most {MAX_SIDE} pixels a side")
        return self

    def _fit(self, images: np.ndarray, more: int = 0) -> GivenFields:
        most = min(self.max_modes, MODE_VALUES // images[0].size)
        fields, modes = fit_fields(images, self.mixture_components + more, most, self.seed)
        return GivenFields(**fields._asdict(), modes=modes if len(modes) else None)

    @cached_property
    def _fitted(self) -> GivenFields:
        return self._fit(self.images)

    @cached_property
    def _folds(self) -> list[Fold]:
        images, places, folds = self.images, np.arange(len(self.images)), []
        more = min(2, len(images) // (2 * FEWEST_IMAGES) - self.mixture_components)
        # More components matter only if they find textures of another strength.
        varied = more > 0 and _range(self._fit(images, more)) > _range(self._fitted) + NEW_TEXTURE
        for a, b in pairwise(np.searchsorted(fold_numbers(len(images)), range(FOLDS + 1))):
            training = np.concatenate(parts := (images[:a], images[b:]))
            richer = self._fit(training, more) if varied else None
            folds.append(Fold(self._fit(training), images[a:b], places[a:b], parts, richer))
        return folds

    def folds(self) -> list[Fold]:
        return self._folds

    def textures(self) -> Fields:
        return self._fitted.textures()

    def anatomy(self) -> np.ndarray | None:
        return self._fitted.modes

    def resolved(self) -> GivenFields:
        return self._fitted
