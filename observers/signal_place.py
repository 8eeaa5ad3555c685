"""Where two stacks of images show a signal, if they clearly show one."""

from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.special import ndtr, stdtrit

SCALES = (1, 2, 4, 8, 16)
NOISE_IMAGES = 12  # of a class
CLEAR_PEAK = 6  # standard errors, which noise alone does not reach anywhere in an image
POOLED = 4  # a blob's variance is also averaged over so many of its own widths
POOLED_BLOBS = 10  # fewer than are independent in that area


def signal_place(absent: np.ndarray, present: np.ndarray) -> tuple[float, float] | None:
    """The clearest blob in the difference of two stacks of independent images, at a few scales.

    Among thousands of pixels, a few images give some a tiny variance by chance. So no pixel's
    variance is taken to be below that of its surroundings.
    """
    stacks = absent, present
    noise = [stack[:NOISE_IMAGES] - stack[:NOISE_IMAGES].mean(0, dtype=float) for stack in stacks]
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
        if z.max() > best:
            peak = np.unravel_index(z.argmax(), z.shape)
            labels = ndimage.label(z > 0.6 * z.max())[0]
            row, column = ndimage.center_of_mass(z, labels, labels[peak])
            best, place = z.max(), (float(row) + 0.5, float(column) + 0.5)
    return place
