"""Where two stacks of images show a signal, if they clearly show one."""

from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.special import ndtr, stdtrit

from idealobs.observers.linear.sample_moments import outputs

SCALES = (1, 2, 4, 8, 16)
NOISE_IMAGES, NOISE_PIXELS = 12, 1_000_000  # of a class, whichever is more, map the variance
CLEAR_PEAK = 6  # standard errors, which noise alone does not reach anywhere in an image
CONFIRMED = 5  # the same, with the variance at the peak from all the images
POOLED = 4  # a blob's variance is also averaged over so many of its own widths
POOLED_BLOBS = 10  # fewer than are independent in that area


def signal_place(absent: np.ndarray, present: np.ndarray) -> tuple[float, float] | None:
    """The clearest blob in the difference of two stacks of independent images, at a few scales.

    Among thousands of pixels, a few images give some a tiny variance by chance. So no pixel's
    variance is taken to be below that of its surroundings.
    """
    stacks, count = (absent, present), max(NOISE_IMAGES, NOISE_PIXELS // absent[0].size)
    noise = [stack[:count] - stack[:count].mean(0, dtype=float) for stack in stacks]
    if (df := sum(map(len, noise)) - 2) < 2:
        return None
    difference = present.mean(0, dtype=float) - absent.mean(0, dtype=float)
    images = np.concatenate([difference[None], *noise])
    blurred = (ndimage.gaussian_filter(images, scale, axes=(1, 2)) for scale in SCALES)
    best, place = -stdtrit(POOLED_BLOBS * df, ndtr(-CLEAR_PEAK)), None
    for scale, (narrow, wide) in zip(SCALES, pairwise(blurred), strict=False):
        blobs = narrow - wide
        variance = np.square(blobs[1:]).sum(0) / df * (1 / len(absent) + 1 / len(present))
        variance = np.maximum(variance, ndimage.gaussian_filter(variance, POOLED * scale))
        z = abs(blobs[0]) / np.sqrt(variance + variance.mean() / 10 + 1e-300)
        peak = np.unravel_index(z.argmax(), z.shape)
        if z.max() > best and _confirmed(stacks, peak, scale, 2 * scale):
            labels = ndimage.label(z > 0.6 * z.max())[0]
            row, column = ndimage.center_of_mass(z, labels, labels[peak])
            best, place = z.max(), (float(row) + 0.5, float(column) + 0.5)
    return place


def _confirmed(stacks: tuple[np.ndarray, ...], peak: tuple[np.intp, ...], *widths: int) -> bool:
    """A bright speck in one image is no signal."""
    point = np.zeros(stacks[0].shape[1:])
    point[peak] = 1
    blob = np.subtract(*(ndimage.gaussian_filter(point, width) for width in widths))
    absent, present = (outputs(stack, blob[None]) for stack in stacks)
    variance = sum(values.var() / max(len(values) - 1, 1) for values in (absent, present))
    return bool(abs(present.mean() - absent.mean()) > CONFIRMED * np.sqrt(variance))
