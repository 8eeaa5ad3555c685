"""Noise-free backgrounds on a grid, the noise to add to them, and their best linear denoiser."""

from itertools import product
from typing import NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from idealobs.observers.learned.grid import Grid

SHRINKAGES = (0.001, 0.03, 0.3, 1.0)  # of the covariance, towards its diagonal in cosine modes
MOMENT_CASES, CHECK_CASES = 8192, 2048
SLACK = 1.02  # the linear filter's error may grow by this for the sake of more training images
LEAST_VARIANCE = 0.02  # of a cell's noise, as a share of its mean over backgrounds


def turned(images: np.ndarray, symmetry: int, back: bool = False) -> np.ndarray:
    """Symmetries 0 to 3 are the flips, and 4 to 7 are those followed by a transposition."""
    images = images.mT if back and symmetry & 4 else images
    images = images[..., :: -1 if symmetry & 1 else 1, :: -1 if symmetry & 2 else 1]
    return images.mT if symmetry & 4 and not back else images


class Wiener(NamedTuple):
    """The noise's best linear estimate is (cells − mean) @ inverse. Its variance in a cell is
    1 + gain · (background − mean), and `spread` is the SD of a noisy cell. `clear` is the
    backgrounds' share of the variance in each cosine mode."""

    mean: np.ndarray
    inverse: np.ndarray
    spread: float
    gain: np.ndarray
    clear: np.ndarray = np.empty(0)

    def noise(self, cells: np.ndarray) -> np.ndarray:
        centred = (cells - self.mean).reshape(len(cells), -1)
        return (centred @ self.inverse).reshape(cells.shape)

    def whitened(self, backgrounds: np.ndarray) -> np.ndarray:
        """Estimates of them less their mean, with fine detail as strong as coarse."""
        weights = np.sqrt((1 - self.clear) / (np.square(self.clear).mean() + 1e-9))
        modes = fft.dctn(backgrounds, axes=(1, 2), norm="ortho") * weights
        return fft.idctn(modes, axes=(1, 2), norm="ortho")

    def variance(self, backgrounds: np.ndarray) -> np.ndarray:
        return np.maximum(1 + self.gain * (backgrounds - self.mean), LEAST_VARIANCE)

    def draw(self, backgrounds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal(backgrounds.shape, np.float32)
        return noise * np.sqrt(self.variance(backgrounds)) if self.gain.any() else noise


class Backgrounds(NamedTuple):
    """`surroundings` of a grid's window, less `origin`, and what may be done to make more."""

    surroundings: np.ndarray
    origin: float
    grid: Grid
    symmetries: int = 1
    shifts: bool = False

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        windows = sliding_window_view(self.surroundings, self.grid.window[2:], (1, 2))
        corner = rng.integers(windows.shape[1:3], size=(count, 2)).T
        top, left = corner if self.shifts else self.grid.window[:2]
        cells = windows[rng.permutation(max(count, len(windows)))[:count] % len(windows), top, left]
        for symmetry in range(1, self.symmetries):
            some = slice(symmetry, None, self.symmetries)
            cells[some] = turned(cells[some], symmetry).copy()
        return cells.astype(float) + self.origin


def signal_weights(signals: np.ndarray) -> np.ndarray:
    """The signals' power in each cosine mode, wherever they may lie. It sums to 1."""
    height, width = signals.shape[1:]
    power = np.square(abs(fft.rfft2(signals, (2 * height, 2 * width)))).mean(0)
    power = (power + np.roll(power[::-1], 1, 0))[:height, :width]
    return power / power.sum()


def weighted_error(errors: np.ndarray, weights: np.ndarray) -> float:
    return float((np.square(fft.dctn(errors, axes=(1, 2), norm="ortho")).mean(0) * weights).sum())


def best_linear(
    bank: Backgrounds,
    held_out: np.ndarray,
    gain: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Backgrounds, Wiener]:
    """With the flips and shifts that `held_out` backgrounds bear out, and its Wiener filter."""
    height, width = bank.grid.window[2:]
    groups = (1, 8 if height == width else 4)
    shifts = (False, True)[: 1 + (bank.surroundings.shape[1:] != (height, width))]
    held_out = held_out[np.arange(CHECK_CASES) % len(held_out)]
    noise = Wiener(held_out.mean(0), np.empty(0), 1, gain).draw(held_out, rng)

    def error(wiener: Wiener) -> float:
        return weighted_error(wiener.noise(held_out + noise) - noise, weights)

    found = []
    for shift, group in product(shifts, groups):
        choice = bank._replace(symmetries=group, shifts=shift)
        wiener = min(_filters(choice.sample(MOMENT_CASES, rng), gain), key=error)
        found.append((error(wiener), choice, wiener))
    least = min(loss for loss, _, _ in found)
    return [(choice, wiener) for loss, choice, wiener in found if loss <= SLACK * least][-1]


def _cosine_modes(shape: tuple[int, ...]) -> np.ndarray:
    return np.kron(*(fft.dct(np.eye(side), norm="ortho", axis=0) for side in shape))


def _filters(cells: np.ndarray, gain: np.ndarray) -> list[Wiener]:
    mean = cells.mean(0)
    centred = (cells - mean).reshape(len(cells), -1)
    covariance, identity = centred.T @ centred / len(cells), np.eye(mean.size)
    modes = _cosine_modes(mean.shape)
    powers = np.vecdot(modes @ covariance, modes).clip(0)
    diagonal, clear = modes.T * powers @ modes, (powers / (1 + powers)).reshape(mean.shape)
    spread = float(np.sqrt(np.trace(covariance) / mean.size + 1))
    blends = (covariance + share * (diagonal - covariance) + identity for share in SHRINKAGES)
    return [Wiener(mean, scipy.linalg.inv(b, assume_a="sym"), spread, gain, clear) for b in blends]
