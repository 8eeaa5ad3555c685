"""Grids of pixels that are centred on the isocentre."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse


def centres(count: int, pixel_mm: float) -> np.ndarray:
    return (np.arange(count) - (count - 1) / 2) * pixel_mm


def covering(extent_mm: np.ndarray, pixel_mm: float) -> tuple[int, int]:
    """The even numbers of rows and columns that hold it."""
    rows, columns = 2 * np.ceil(np.asarray(extent_mm) / (2 * pixel_mm) - 1e-9).astype(int)
    return int(rows), int(columns)


def padded(image: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """In the middle of a larger grid. Further axes stay as they are."""
    margins = [((wide - own) // 2,) * 2 for wide, own in zip(shape, image.shape, strict=False)]
    return np.pad(image, margins + [(0, 0)] * (image.ndim - len(margins)))


def resampled(
    image: np.ndarray, from_mm: tuple[float, float], shape: tuple[int, int], to_mm: float
) -> np.ndarray:
    """Linear interpolation on to finer pixels, and an average over coarser ones. The image is
    taken to be zero beyond its edges."""
    for axis, (old_mm, count) in enumerate(zip(from_mm, shape, strict=True)):
        width, margin = max(old_mm, to_mm), 2 + int(2 * to_mm / old_mm)
        old = centres(image.shape[axis] + 2 * margin, old_mm)
        weights = (1 - abs(centres(count, to_mm)[:, None] - old) / width).clip(0)
        weights /= np.maximum(weights.sum(1, keepdims=True), 1e-300)
        moved = np.moveaxis(image, axis, 0)
        rows = sparse.csr_array(weights[:, margin:-margin]) @ moved.reshape(len(moved), -1)
        image = np.moveaxis(rows.reshape(count, *moved.shape[1:]), 0, axis)
    return image


def ellipse_coverage(
    shape: tuple[int, ...],
    pixel_mm: float,
    diameters_mm: tuple[float, float],
    at_mm: tuple[float, float] = (0, 0),
) -> np.ndarray:
    """The exact share of each pixel inside an ellipse, whose diameters lie along x and then y."""
    x, y = (
        ((centres(count + 1, pixel_mm) - at) / (diameter / 2)).clip(-1, 1)
        for count, at, diameter in zip(shape[1::-1], at_mm, diameters_mm, strict=True)
    )
    rows, columns = (np.flatnonzero(np.diff(edges)) for edges in (y, x))
    coverage = np.zeros(shape[:2])
    if len(rows) and len(columns):
        corners = _corner_area(x[columns[0] : columns[-1] + 2], y[rows[0] : rows[-1] + 2, None])
        share = np.diff(np.diff(corners, axis=0)) * np.prod(diameters_mm) / (2 * pixel_mm) ** 2
        coverage[np.ix_(rows, columns)] = np.where(share > 1e-9, share.clip(0, 1), 0)
    return coverage


def _corner_area(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The signed area of the unit disk within the rectangle from its centre to (x, y)."""

    def under_arc(end: np.ndarray) -> np.ndarray:
        return (end * np.sqrt(1 - end**2) + np.arcsin(end)) / 2

    flat = np.minimum(abs(x), np.sqrt(1 - y**2))
    return np.sign(x) * np.sign(y) * (flat * abs(y) + under_arc(abs(x)) - under_arc(flat))
