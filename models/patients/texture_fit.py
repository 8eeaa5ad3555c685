"""Fits a texture to the tissue in CT images, apart from the images' own noise.

The two differ in their spectra. A texture's power is greatest at low frequencies and falls as 1/f³.
Reconstruction noise rises from nothing in proportion to f, until the kernel cuts it off. So

    power(f) = variance · texture(f; scale) + Σ_j a_j · f · exp(−(f / cutoff_j)²) + a_0,   a ≥ 0,

where the white term a_0 is noise that coarse pixels have folded. Each term is seen through the
tissue's outline as the image is, and the fit is by Whittle's likelihood over rings of frequency.
Each organ's mean and its boundaries are anatomy, and are left out.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np
from scipy import fft, ndimage
from scipy.optimize import nnls

from idealobs.models.patients.segmentation import Slice, distance_mm
from idealobs.models.patients.slices import TextureCovariance

EDGE_MM = 3  # of the tissue, where it blends with its neighbours
ANATOMY_MM = 15  # the sd of a Gaussian: slower changes are anatomy, which the observer knows
LONGEST_LAG_MM = 48
IMAGE_BLUR_MM = 0.4  # the sd of a soft-tissue kernel's point response
NOISE_CUTOFFS_PER_MM = (0.12, 0.16, 0.22, 0.35, np.inf)
HIGHEST_PER_MM = 0.2  # above this, the kernel decides too much of what an image shows
SCALES_MM = np.geomspace(1.5, 24, 25)
USUAL_SCALE_MM, LOG_SCALE_SD = 5.0, 0.7  # a prior, which decides where the texture is faint
SLOPE_MM = 2  # the sd of the Gaussian over which a slope is measured
STEEPEST = 3  # times the median slope, which a Gaussian field exceeds in 1 pixel of 512
SMALLEST_MM2 = 200  # of an organ, whose own mean is removed
LEAST_AREA_MM2 = 1000
REWEIGHTINGS = 4


class TissueSpectrum:
    """The periodogram of the `marked` tissue in slices of one pixel size."""

    def __init__(self, slices: Sequence[Slice], relative: np.ndarray) -> None:
        """`relative` weights the maps into a CT number."""
        self.pixel_mm, self.relative, materials = slices[0].pixel_mm, relative, len(relative)
        self.lags = tuple(max(4, round(LONGEST_LAG_MM / mm)) for mm in self.pixel_mm)
        shape = tuple(2 * lag for lag in self.lags)
        self.outline, self.products = np.zeros(shape), np.zeros((materials, materials, *shape))
        self.area_mm2 = 0.0
        for one in slices:
            self._gather(one)

    def _gather(self, one: Slice) -> None:
        organs, count = ndimage.label(_inside_organs(one, self.relative))
        inner = (np.bincount(organs.ravel()) * np.prod(self.pixel_mm) >= SMALLEST_MM2)[organs]
        if not (inner := inner & (organs > 0)).any():
            return
        box = ndimage.find_objects(inner.astype(int))[0]
        inner, maps = inner[box].astype(float), np.moveaxis(one.maps[box], -1, 0).astype(float)
        with np.errstate(invalid="ignore"):  # the box leaves out some small organs
            for image in maps:
                image -= ndimage.mean(image, organs[box], np.arange(count + 1))[organs[box]]
        self.area_mm2 += inner.sum() * np.prod(self.pixel_mm)

        size = [fft.next_fast_len(n + 2 * k) for n, k in zip(inner.shape, self.lags, strict=True)]
        seen = fft.rfft2([inner, *(inner * maps)], size)
        smooth = fft.irfft2(seen * _slow(_frequency(size, self.pixel_mm)), size)
        smooth = smooth[:, : len(inner), : inner.shape[1]]
        detail = fft.rfft2(inner * (maps - smooth[1:] / np.maximum(smooth[0], 1e-9)), size)
        self.outline += _near(fft.irfft2(abs(seen[0]) ** 2, size), self.lags)
        self.products += _near(fft.irfft2((detail[:, None] * detail.conj()).real, size), self.lags)

    def _rings(self, products: np.ndarray) -> np.ndarray:
        """The mean power in each ring, from sums of products at each lag. Parzen's window keeps it
        positive."""
        return np.tensordot(products, _ring_means(self.lags, self.pixel_mm), 2) / self.outline[0, 0]

    def fit(self, weights: np.ndarray, scale_mm: float | None = None) -> tuple[float, float]:
        """The texture's variance and scale, in a weighted sum of maps."""
        scales_mm = [scale_mm] if scale_mm else SCALES_MM
        measured = self._rings(np.einsum("k,l,kl...->...", weights, weights, self.products))
        if measured.max() <= 1e-14 * (weights**2).sum():  # uniform, but for rounding
            return 0.0, scale_mm or USUAL_SCALE_MM
        noises, textures = _covariances(self.lags, self.pixel_mm, tuple(scales_mm))
        noise, fits = self._rings(noises * self.outline), []
        for texture in self._rings(textures * self.outline):
            fits.append(_whittle(np.vstack([texture, noise]).T, measured))
        modes = np.pi * self.area_mm2 / (2 * self.lags[0] * self.pixel_mm[0]) ** 2  # in ring 1
        unusual = (np.log(np.divide(scales_mm, USUAL_SCALE_MM)) / LOG_SCALE_SD) ** 2 / 2
        best = int(np.argmin(modes * np.array([cost for cost, _ in fits]) + unusual))
        return float(fits[best][1][0]), float(scales_mm[best])

    def covariance(self, scale_mm: float | None) -> TextureCovariance:
        """Between maps that were measured apart. The CT number has the least noise, so it sets the
        scale."""
        relative = self.relative
        scale_mm = scale_mm or self.fit(relative)[1]
        units, sums = np.diag(relative), np.zeros((len(relative),) * 2)
        for k, other in combinations_with_replacement(range(len(relative)), 2):
            sums[k, other] = sums[other, k] = self.fit(units[k] + units[other], scale_mm)[0]
        own = np.diag(sums) / 4
        values, vectors = np.linalg.eigh((sums - own - own[:, None]) / 2)
        nearest = vectors * values.clip(0) @ vectors.T
        return TextureCovariance(nearest / np.outer(relative, relative), scale_mm)


def _inside_organs(one: Slice, relative: np.ndarray) -> np.ndarray:
    """The marked pixels, away from their edge and from any slope too steep to be texture."""

    def away_from(edges: np.ndarray) -> np.ndarray:
        room = distance_mm(np.pad(edges, 1, constant_values=True), one.pixel_mm)[1:-1, 1:-1]
        return room > max(EDGE_MM, *one.pixel_mm)

    inner = within = away_from(~np.asarray(one.marked))
    smooth = ndimage.gaussian_filter(one.maps @ relative, SLOPE_MM / np.array(one.pixel_mm))
    slope = np.hypot(*np.gradient(smooth, *one.pixel_mm))
    for _ in range(2):
        if inner.any():
            inner = within & away_from(within & (slope > STEEPEST * np.median(slope[inner]) + 1e-7))
    return inner


def _whittle(terms: np.ndarray, measured: np.ndarray) -> tuple[float, np.ndarray]:
    """Amounts ≥ 0 by reweighted least squares. A ring counts in proportion to its circumference."""
    counts, floor = np.arange(1, len(measured) + 1), 1e-6 * measured.max()
    expected = measured = measured + floor
    for _ in range(REWEIGHTINGS):
        weighted = terms * (np.sqrt(counts) / expected)[:, None]
        norms = np.linalg.norm(weighted, axis=0)
        target = np.sqrt(counts) * (measured - floor) / expected
        amounts = nnls(weighted / norms, target, maxiter=1000)[0] / norms
        expected = terms @ amounts + floor
    return counts @ (np.log(expected) + measured / expected), amounts


def _frequency(shape: Sequence[int], pixel_mm: tuple[float, float]) -> np.ndarray:
    down, across = fft.fftfreq(shape[0], pixel_mm[0]), fft.rfftfreq(shape[1], pixel_mm[1])
    return np.hypot(down[:, None], across)


def _slow(frequency: np.ndarray) -> np.ndarray:
    return np.exp(-2 * (np.pi * ANATOMY_MM * frequency) ** 2)


def _near(covariance: np.ndarray, lags: tuple[int, ...]) -> np.ndarray:
    """The shortest lags, in the same wrapped order."""
    rows, columns = (np.r_[:lag, -lag:0] for lag in lags)
    return covariance[..., rows[:, None], columns]


@lru_cache(8)
def _ring_means(lags: tuple[int, int], pixel_mm: tuple[float, float]) -> np.ndarray:
    """(lag, lag, ring), from the lowest frequency that the lags resolve."""
    from scipy.signal.windows import parzen

    shape = [2 * lag for lag in lags]
    window = np.outer(*(fft.ifftshift(parzen(n, sym=False)) for n in shape))
    ring = np.round(_frequency(shape, pixel_mm) * shape[0] * pixel_mm[0])
    rings = np.arange(1, int(lags[0] * pixel_mm[0] * min(2 * HIGHEST_PER_MM, 1 / max(pixel_mm))))
    means = fft.irfft2(ring == rings[:, None, None], shape)
    return np.moveaxis(window * means / means[:, :1, :1], 0, -1)


@lru_cache(8)
def _covariances(
    lags: tuple[int, int], pixel_mm: tuple[float, float], scales_mm: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """At each lag, of the noises and of a unit texture of each scale, as the image shows them."""
    f = _frequency(shape := [4 * lag for lag in lags], pixel_mm)
    noises = [
        np.ones_like(f),
        f**3,
        *(f * np.exp(-((f / cut) ** 2)) for cut in NOISE_CUTOFFS_PER_MM),
    ]
    blur_mm2 = IMAGE_BLUR_MM**2 + np.prod(pixel_mm) / 12
    seen = np.exp(-4 * np.pi**2 * blur_mm2 * f**2) / np.prod(pixel_mm)
    textures = [TextureCovariance(np.eye(1), scale).power(f) * seen for scale in scales_mm]
    noise, texture = (
        _near(fft.irfft2(np.array(powers) * (1 - _slow(f)) ** 2, shape), lags)
        for powers in (noises, textures)
    )
    return noise, texture
