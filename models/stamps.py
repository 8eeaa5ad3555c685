"""Draws thousands of oriented blobs by adding precomputed images of one.

A blob's long tail is added from the pixel that it lies in. Its cusp is then corrected from a finer
table. Angles are rounded to 1/48 of a half turn, and places to an eighth of a pixel.
"""

from collections.abc import Callable

import numba
import numpy as np

from idealobs.models.threads import in_threads

ANGLES, STEPS, NEAR = 48, 8, 12


class Stamps:
    """`blob(row, column, angle)` is the value at an offset. Blobs may lie `margin` pixels
    outside."""

    def __init__(self, blob: Callable[..., np.ndarray], size: tuple[int, int], margin: int) -> None:
        self.size, self.margin = size, margin
        angles = (np.arange(ANGLES) + 0.5) * np.pi / ANGLES
        rows, columns = (np.arange(-side - margin, side + margin + 1.0) for side in size)
        self.far = np.array([blob(rows[:, None], columns, angle) for angle in angles], np.float32)
        whole = np.arange(-NEAR, NEAR + 1.0)
        exact = whole - ((np.arange(STEPS) + 0.5) / STEPS - 0.5)[:, None]
        taper = (
            np.cos(np.pi / 2 * np.clip(2 * np.hypot(whole[:, None], whole) / NEAR - 1, 0, 1)) ** 2
        )
        corrections = (
            taper
            * (blob(exact[:, None, :, None], exact[:, None], a) - blob(whole[:, None], whole, a))
            for a in angles
        )
        self.near = np.array(list(corrections), np.float32)

    def render(self, *clusters: np.ndarray) -> np.ndarray:
        """Stacks of: the cluster count, and each cluster's blob count, angle, centre and
        offsets."""

        def one(case: int) -> np.ndarray:
            image = np.zeros(self.size, np.float32)
            _stamp(image, self.far, self.near, self.margin, *(part[case] for part in clusters))
            return image

        return np.array(in_threads(one, range(len(clusters[0]))))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _stamp(
    image: np.ndarray, far: np.ndarray, near: np.ndarray, margin: int, count: int,
    blobs: np.ndarray, angles: np.ndarray, centres: np.ndarray, offsets: np.ndarray,
) -> None:  # fmt: skip
    rows, columns = image.shape
    for cluster in np.argsort(angles[:count]):  # so that each angle's table is loaded once
        angle = min(int(angles[cluster] / np.pi * ANGLES), ANGLES - 1)
        for blob in range(min(blobs[cluster], offsets.shape[1])):
            y = min(max(centres[cluster, 0] + offsets[cluster, blob, 0], -margin), rows + margin)
            x = min(max(centres[cluster, 1] + offsets[cluster, blob, 1], -margin), columns + margin)
            row, column = int(np.floor(y)), int(np.floor(x))
            for i in range(rows):
                _add(image[i], far[angle, i + rows + margin - row, columns + margin - column :])
            cusp = near[angle, int((y - row) * STEPS) % STEPS, int((x - column) * STEPS) % STEPS]
            left, right = max(column - NEAR, 0), max(min(column + NEAR + 1, columns), 0)
            for i in range(max(row - NEAR, 0), min(row + NEAR + 1, rows)):
                _add(image[i, left:right], cusp[i - row + NEAR, left - column + NEAR :])


@numba.njit(inline="always")
def _add(line: np.ndarray, values: np.ndarray) -> None:
    for k in range(len(line)):
        line[k] += values[k]
