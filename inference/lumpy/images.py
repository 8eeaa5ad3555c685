"""The likelihood of one image, in the forms that the compiled chain evaluates.

Each form has two methods, which numba compiles:

- `describe(lump)` fills in the features that follow a lump's row and column.
- `fit(lumps, kept, removed, added, h0, h1)` gives the log likelihoods under H0 and H1, less
  a shared constant, after a change. The list holds `kept` lumps, then one if `removed`, then one
  if `added`. `h0` and `h1` are the values before the change.

A test holds each of them equal to the PyMC graph.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from idealobs.inference.lumpy.fast_log import fast_log
from idealobs.models.noise import GaussianNoise
from idealobs.models.scene import Scene

INTERPOLATION_ERROR = 1e-3  # in a lump's log likelihood
MAX_GRID = 1500
FLOOR = 1e-250  # an expected count, where there is nothing at all

type Fits = tuple[float, float]


class Start(NamedTuple):
    """An image's likelihood, how many features its lumps have, and its fits with no lumps."""

    image: Any
    features: int
    fits: Fits


@numba.njit(inline="always")
def _cubic(position: float) -> tuple[int, tuple[float, float, float, float]]:
    """The first of four grid points around a position, and their Lagrange weights."""
    index = int(position)
    t = position - index
    outer, inner = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    return index, (-outer * (t - 2), inner * (t - 1), -inner * t, outer * (t + 1))


@numba.njit(inline="always")
def _linear(table: np.ndarray, position: float) -> float:
    index = int(position)
    return table[index] + (position - index) * (table[index + 1] - table[index])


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
        row, row_weights = _cubic(lump[0] * self.grid_per_pixel)
        column, column_weights = _cubic(lump[1] * self.grid_per_pixel)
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


@numba.njit(inline="always")
def _overlap(image: WhiteImage, y1: float, x1: float, y2: float, x2: float) -> float:
    exponent = image.falloff * ((y1 - y2) ** 2 + (x1 - x2) ** 2)
    if exponent > 22:
        return 0.0
    rows = _linear(image.row_overlap, (y1 + y2) / 2 * image.table_per_pixel)
    columns = _linear(image.column_overlap, (x1 + x2) / 2 * image.table_per_pixel)
    return np.exp(-exponent) * rows * columns


class ChannelImage(NamedTuple):
    """Gaussian noise seen through channels, whitened. A lump's features are its channel outputs."""

    outputs: np.ndarray  # (row, column, channel), on a grid like `WhiteImage.matches`
    grid_per_pixel: float
    data: np.ndarray
    signal: np.ndarray
    residual: np.ndarray  # working space

    def describe(self, lump: np.ndarray) -> None:
        row, row_weights = _cubic(lump[0] * self.grid_per_pixel)
        column, (a, b, c, d) = _cubic(lump[1] * self.grid_per_pixel)
        features = lump[2:]
        for channel in range(len(features)):
            features[channel] = 0
        for i in range(4):
            near = self.outputs[row + i, column:]
            for k in range(len(features)):
                along = a * near[0, k] + b * near[1, k] + c * near[2, k] + d * near[3, k]
                features[k] += row_weights[i] * along

    def fit(
        self, lumps: np.ndarray, kept: int, removed: int, added: int, h0: float, h1: float
    ) -> Fits:
        residual = self.residual
        for k in range(len(residual)):
            residual[k] = self.data[k]
        for slot in range(kept + removed + added):
            if slot < kept or slot >= kept + removed:
                features = lumps[slot, 2:]
                for k in range(len(residual)):
                    residual[k] -= features[k]
        absent = present = 0.0
        for k in range(len(residual)):
            absent += residual[k] ** 2
            present += (residual[k] - self.signal[k]) ** 2
        return -absent / 2, -present / 2


class CountImage(NamedTuple):
    """Poisson noise. A lump's features are its profiles along the rows and along the columns.

    The pixels are kept flat: a vectorised loop runs at full speed only if it is long.
    """

    counts: np.ndarray
    signal: np.ndarray  # from `signal_start` on; it is negligible elsewhere
    signal_start: int
    rows: int
    level: float
    peak: float
    falloff: float
    mean: np.ndarray  # working space

    def describe(self, lump: np.ndarray) -> None:
        _profile(lump[2 : 2 + self.rows], lump[0], self.peak, self.falloff)
        _profile(lump[2 + self.rows :], lump[1], 1.0, self.falloff)

    def fit(
        self, lumps: np.ndarray, kept: int, removed: int, added: int, h0: float, h1: float
    ) -> Fits:
        mean, counts, signal = self.mean, self.counts, self.signal
        for k in range(len(mean)):
            mean[k] = self.level
        for slot in range(kept + removed + added):
            if slot < kept or slot >= kept + removed:
                profile = lumps[slot, 2 + self.rows :]
                for row in range(self.rows):
                    height, line = lumps[slot, 2 + row], mean[row * len(profile) :]
                    if height > 1e-10 * self.level:
                        for k in range(len(profile)):
                            line[k] += height * profile[k]
        absent = difference = 0.0
        for k in range(len(mean)):
            absent += counts[k] * fast_log(mean[k]) - mean[k]
        mean, counts = mean[self.signal_start :], counts[self.signal_start :]
        for k in range(len(signal)):
            present = max(mean[k] + signal[k], FLOOR)
            difference += counts[k] * fast_log(present / mean[k]) - signal[k]
        return absent, absent + difference


@numba.njit(inline="always")
def _profile(values: np.ndarray, centre: float, peak: float, falloff: float) -> None:
    """peak · exp(−falloff · (pixel − centre)²), by a recurrence outwards from the nearest pixel."""
    nearest = int(centre)
    gap, shrink = nearest + 0.5 - centre, np.exp(-2 * falloff)
    values[nearest] = peak * np.exp(-falloff * gap**2)
    for direction in 1, -1:
        value, ratio = values[nearest], np.exp(-falloff * (1 + 2 * direction * gap))
        for pixel in range(nearest + direction, len(values) if direction > 0 else -1, direction):
            value = value * ratio if value > 1e-150 else 0.0  # subnormal numbers are slow
            ratio = max(ratio * shrink, 1e-150)
            values[pixel] = value


def _grid(scene: Scene, sd: float) -> tuple[float, list[np.ndarray], float]:
    """Points per pixel, each axis's profiles at them in units of the noise, and a lump's SNR²."""
    energy = np.pi * (scene.lump_sd * scene.lump_peak / sd) ** 2
    # Cubic interpolation of a Gaussian of height 2·energy and variance 2·lump_sd² errs by this.
    spacing = scene.lump_sd * min((INTERPOLATION_ERROR / (0.07 * energy)) ** 0.25, 0.25)
    spacing = max(spacing, max(scene.shape) / MAX_GRID)
    scale = np.sqrt(scene.lump_peak / sd)
    profiles = [
        scale * scene.profiles(axis, spacing * np.arange(-1, side / spacing + 3))
        for axis, side in enumerate(scene.shape)
    ]
    return 1 / spacing, profiles, energy


def whole_image(scene: Scene) -> Callable[[np.ndarray], Start]:
    """The function from an image to its likelihood."""
    if isinstance(scene.noise, GaussianNoise):
        return _white_image(scene, scene.noise.sd)
    level, falloff = max(scene.level, FLOOR), 1 / (2 * scene.lump_sd**2)
    lit = np.flatnonzero(
        abs(scene.signal) >= min(1e-6 * np.sqrt(scene.level), abs(scene.signal).max())
    )
    first, signal = int(lit[0]), scene.signal.ravel()[lit[0] : lit[-1] + 1]

    def start(y: np.ndarray) -> Start:
        counts, rows = y.ravel(), len(y)
        image = CountImage(
            counts, signal, first, rows, level, scene.lump_peak, falloff, np.empty(y.size)
        )
        h0 = (counts * np.log(level) - level).sum()
        log_ratios = np.log(np.maximum(level + signal, FLOOR) / level)
        return Start(
            image,
            sum(y.shape),
            (h0, h0 + counts[first : first + len(signal)] @ log_ratios - signal.sum()),
        )

    return start


def _white_image(scene: Scene, sd: float) -> Callable[[np.ndarray], Start]:
    grid_per_pixel, (rows, columns), energy = _grid(scene, sd)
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


def channel_image(scene: Scene, channels: np.ndarray) -> Callable[[np.ndarray], Start]:
    """The same, for an observer who sees only the outputs of `channels` (channel, row, column)."""
    if not isinstance(scene.noise, GaussianNoise):
        raise ValueError("the likelihood of channel outputs is known only for Gaussian noise")
    sd, flat = scene.noise.sd, channels.reshape(len(channels), -1)
    basis = np.linalg.qr(flat.T)[0].T  # the same information, with white noise
    grid_per_pixel, (rows, columns), _ = _grid(scene, sd)
    if len(rows) * len(columns) * len(basis) > 2e8:
        raise ValueError("there are too many channels for lumps this narrow and this clear")
    outputs = np.ascontiguousarray(
        np.moveaxis(rows @ basis.reshape(channels.shape) @ columns.T, 0, -1)
    )
    signal = basis @ scene.signal.ravel() / sd

    def start(y: np.ndarray) -> Start:
        data = basis @ (y.ravel() - scene.level) / sd
        image = ChannelImage(outputs, grid_per_pixel, data, signal, np.empty(len(basis)))
        return Start(image, len(basis), (-data @ data / 2, -(data - signal) @ (data - signal) / 2))

    return start
