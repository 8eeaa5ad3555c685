"""The likelihood of an image with Poisson noise, for the chain."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

from idealobs.inference.lumpy.kernel import Fits, Start
from idealobs.inference.lumpy.likelihoods.fast_log import fast_log
from idealobs.models.scene import Scene

NEGLIGIBLE = 1e-4  # of the noise SD: tails fainter than this are left out
FLOOR = 1e-250  # an expected count, where there is nothing at all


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
        faint = min(NEGLIGIBLE * np.sqrt(self.level), NEGLIGIBLE * self.level)
        for k in range(len(mean)):
            mean[k] = self.level
        columns = lumps.shape[1] - 2 - self.rows
        for slot in range(kept + removed + added):
            if slot < kept or slot >= kept + removed:
                profile = lumps[slot, 2 + self.rows :]
                for row in range(self.rows):
                    height, first = lumps[slot, 2 + row], np.uint64(row * columns)
                    if height > faint:
                        for k in range(np.uint64(columns)):
                            mean[first + k] += height * profile[k]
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


def count_image(scene: Scene) -> Callable[[np.ndarray], Start]:
    level, falloff = max(scene.level, FLOOR), 1 / (2 * scene.lump_sd**2)
    size = abs(scene.signal)
    lit = np.flatnonzero(size >= min(NEGLIGIBLE * np.sqrt(scene.level), size.max()))
    lit = lit if size.any() else lit[:1]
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
