"""The likelihood of an image with Gaussian noise, for the chain."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

from idealobs.inference.lumpy.kernel import Fits, Start
from idealobs.inference.lumpy.likelihoods.grid import INTERPOLATION_ERROR, cubic_weights, lump_grid
from idealobs.models.scene import Scene

DECAY = np.exp(-(np.arange(22 * 16 + 1) + 0.5) / 16)


class WhiteImage(NamedTuple):
    """Gaussian noise. The log likelihood is Σ_k ⟨y, L_k⟩ − ½ Σ_kl ⟨L_k, L_l⟩ in units of the noise.

    ⟨y, L⟩ and ⟨signal, L⟩ come from a grid. ⟨L_k, L_l⟩ is a Gaussian of the lumps' distance times,
    for each axis, a tabulated function of their midpoint. So a step never touches a pixel.
    """

    matches: np.ndarray  # (row, column, 2), on a grid that starts one point outside the field
    grid_per_pixel: float
    row_overlap: np.ndarray
    column_overlap: np.ndarray
    table_per_pixel: float
    falloff: float

    def describe(self, lump: np.ndarray) -> None:
        row, row_weights = cubic_weights(lump[0] * self.grid_per_pixel)
        column, column_weights = cubic_weights(lump[1] * self.grid_per_pixel)
        with_image = with_signal = 0.0
        for i in range(4):
            for j in range(4):
                weight = row_weights[i] * column_weights[j]
                with_image += weight * self.matches[row + i, column + j, 0]
                with_signal += weight * self.matches[row + i, column + j, 1]
        lump[2], lump[3] = with_image, with_signal

    def fit(
        self, lumps: np.ndarray, kept: int, removed: int, added: int, h0: float, h1: float
    ) -> Fits:
        change = signal_change = 0.0
        for k in range(kept, kept + removed + added):
            sign = -1.0 if k < kept + removed else 1.0
            row, column, value = lumps[k, 0], lumps[k, 1], lumps[k, 2]
            for other in range(kept):
                value -= _overlap(self, row, column, lumps[other, 0], lumps[other, 1])
            change += sign * value
            signal_change += sign * lumps[k, 3]
        return h0 + change, h1 + change - signal_change


@numba.njit(inline="always", fastmath=True)
def _overlap(image: WhiteImage, y1: float, x1: float, y2: float, x2: float) -> float:
    exponent = image.falloff * ((y1 - y2) ** 2 + (x1 - x2) ** 2)
    if exponent > 22:
        return 0.0
    rows = _linear(image.row_overlap, (y1 + y2) / 2 * image.table_per_pixel)
    columns = _linear(image.column_overlap, (x1 + x2) / 2 * image.table_per_pixel)
    index = int(16 * exponent)
    t = exponent - (index + 0.5) / 16  # a table and a short series beat a call to the C library
    return DECAY[index] * (1 - t * (1 - t * (0.5 - t * (1 / 6 - t / 24)))) * rows * columns


@numba.njit(inline="always")
def _linear(table: np.ndarray, position: float) -> float:
    index = int(position)
    return table[index] + (position - index) * (table[index + 1] - table[index])


def white_image(scene: Scene, sd: float) -> Callable[[np.ndarray], Start]:
    grid_per_pixel, (rows, columns), energy = lump_grid(scene, sd)
    signal = scene.signal / sd
    with_signal = rows @ signal @ columns.T
    alone = np.outer((rows**2).sum(1), (columns**2).sum(1)) / 2
    table_per_pixel = np.clip(np.sqrt(energy / INTERPOLATION_ERROR) / 3, 50, 20_000) / scene.lump_sd
    row_overlap, column_overlap = (
        scene.lump_peak / sd * _overlaps(scene, axis, table_per_pixel) for axis in (0, 1)
    )
    falloff = 1 / (4 * scene.lump_sd**2)

    def start(y: np.ndarray) -> Start:
        y = (y - scene.level) / sd
        matches = np.stack([rows @ y @ columns.T - alone, with_signal], -1)
        image = WhiteImage(
            matches, grid_per_pixel, row_overlap, column_overlap, table_per_pixel, falloff
        )
        return Start(image, 2, (0.0, float(np.vdot(signal, y - signal / 2))))

    return start


def _overlaps(scene: Scene, axis: int, per_pixel: float) -> np.ndarray:
    midpoints = np.arange(scene.shape[axis] * per_pixel + 2) / per_pixel
    parts = np.array_split(midpoints, len(midpoints) // 4096 + 1)
    return np.concatenate([(scene.profiles(axis, part) ** 2).sum(1) for part in parts])
