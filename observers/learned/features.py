"""A few numbers that describe each case, for a classifier that has little data to learn from.

They are linear channels and, for images, sums of nonlinear functions of the pixels and of filtered
copies. Those see noise that is not normal, a change of texture, and a spot whose place varies.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from idealobs.observers.linear.moments import flat

COMPONENTS = 48
SCALES = (1.0, 2.0, 4.0, 8.0, 16.0)  # in pixels, of the blurs that split an image into bands
THRESHOLD = 4.0  # times the energy of its own noise, below which a band shows no signal
SMALLEST_WINDOW = 32
CASES_AT_ONCE = 64


class Pooling(NamedTuple):
    """In the `window` (top, bottom, left, right), `pools` (pixel, pool) sum the functions."""

    window: tuple[int, ...]
    mean: np.ndarray
    pools: np.ndarray
    spreads: np.ndarray

    def __call__(self, images: np.ndarray) -> np.ndarray:
        top, bottom, left, right = self.window
        centred = (images[:, top:bottom, left:right] - self.mean).astype(np.float32)
        found = []
        for band, spread in zip(_filtered(centred), self.spreads, strict=True):
            x = flat(band) / np.float32(spread)
            size, peaks = abs(x), np.exp(np.clip(2 * x, -40, 40))
            odd = [np.tanh(steepness * x) @ self.pools for steepness in (1, 4)]
            even = [np.log(v @ abs(self.pools) + 1e-6) for v in (size, size * size)]
            extremes = [np.log(v.mean(1, keepdims=True)) for v in (peaks, 1 / peaks)]
            found += [x @ self.pools, *odd, *even, *extremes]
        return np.hstack(found)


class Features(NamedTuple):
    """`channels` are (channel, measurement), and act on the data less their `mean`."""

    mean: np.ndarray
    channels: np.ndarray
    pooling: Pooling | None

    def __call__(self, data: np.ndarray) -> np.ndarray:
        found = []
        for start in range(0, len(data), CASES_AT_ONCE):
            part = data[start : start + CASES_AT_ONCE]
            pooled = [] if self.pooling is None else [self.pooling(part)]
            found.append(np.hstack([flat(part - self.mean) @ self.channels.T, *pooled]))
        return np.concatenate(found)


def features_for(
    sample: np.ndarray,
    difference: np.ndarray,
    uncertainty: float,
    templates: np.ndarray,
    rng: np.random.Generator,
) -> Features:
    """`sample` has cases of both classes. `difference` is that of the classes' means, and has
    `uncertainty` times the variance of one case. `templates` are further channels."""
    from sklearn.utils.extmath import randomized_svd

    mean = sample.mean(0, float)
    centred, channels, pooling = sample - mean, [templates.reshape(-1, mean.size)], None
    if difference.ndim == 2 and min(difference.shape) >= 8:
        bands = _clear_bands(difference, centred[:200], uncertainty)
        window, pooling = _pooling(centred[:200], mean, bands.sum(0))
        channels.append(flat(bands))
    else:
        sd = centred.std(0)
        window = np.divide(1, sd, np.zeros_like(sd), where=sd > 0)
    seen = np.flatnonzero(window)
    weighted = flat(centred)[:, seen] * window.ravel()[seen]
    if count := min(COMPONENTS, len(sample) // 8, len(seen)):
        components = np.zeros((count, mean.size))
        seed = rng.integers(2**31)
        components[:, seen] = randomized_svd(weighted, count, n_iter=2, random_state=seed)[2]
        channels.append(components * window.ravel())
    return Features(mean, np.vstack(channels), pooling)


def _blurred(images: np.ndarray, scale: float) -> np.ndarray:
    rows, columns = (
        ndimage.gaussian_filter1d(np.eye(side, dtype=images.dtype), scale, axis=0)
        for side in images.shape[-2:]
    )
    return rows @ images @ columns.T


def _filtered(images: np.ndarray) -> list[np.ndarray]:
    """The pixels, the pixels less their surroundings, and three bands."""
    blurs = [_blurred(images, scale) for scale in SCALES[:4]]
    return [images, images - blurs[1], *(fine - coarse for fine, coarse in pairwise(blurs))]


def _clear_bands(difference: np.ndarray, centred: np.ndarray, uncertainty: float) -> np.ndarray:
    """The difference, split into bands, with each shrunk to 0 wherever chance could explain it."""
    images = np.concatenate([difference[None], centred])
    blurs = [images, *(_blurred(images, scale) for scale in SCALES), 0 * images]
    bands = []
    for scale, (fine, coarse) in zip((1.0, *SCALES), pairwise(blurs), strict=True):
        band = fine - coarse
        energy, noise = _blurred(np.array([band[0] ** 2, np.square(band[1:]).mean(0)]), 1.5 * scale)
        bands.append(
            band[0] * np.maximum(1 - THRESHOLD * uncertainty * noise / (energy + 1e-300), 0)
        )
    return np.array(bands)


def _pooling(
    centred: np.ndarray, mean: np.ndarray, signal: np.ndarray
) -> tuple[np.ndarray, Pooling]:
    """A soft window about the signal, or over everything if none is clear, and the sums in it."""
    shape = signal / abs(signal).max() if signal.any() else np.ones_like(signal)
    bounds = []
    for axis, side in enumerate(signal.shape):
        inside = np.flatnonzero(abs(shape).max(1 - axis) > 0.2)
        length = min(max(2 * int(np.ptp(inside)), SMALLEST_WINDOW), side)
        start = int(np.clip((inside[0] + inside[-1] + 1 - length) // 2, 0, side - length))
        bounds += [start, start + length]
    box = np.s_[..., bounds[0] : bounds[1], bounds[2] : bounds[3]]
    window = np.zeros_like(shape)
    window[box] = np.sqrt(_blurred(shape[box] ** 2, (bounds[1] - bounds[0]) / 8))
    pools = flat(np.array([shape[box], shape[box] * abs(shape[box]), np.ones_like(shape[box])]))
    pools /= abs(pools).sum(1, keepdims=True)
    spreads = np.array([band.std() or 1 for band in _filtered(centred[box])])
    return window, Pooling(tuple(bounds), mean[box], pools.T.astype(np.float32), spreads)
