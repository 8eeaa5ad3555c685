"""A lumpy task as its images show it: what the chains and the linear observers work from.

    mean image = level + lump_peak · Σ_n r(row_n) ⊗ r(column_n) + signal under H1

It restates the PyMC graph in separable form, and a test holds the two equal.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from idealobs.models.ensemble import Ensemble
from idealobs.models.measuring import mean_measurer
from idealobs.models.noise import Noise, PoissonNoise
from idealobs.models.signals import FixedSignal
from idealobs.models.simulation import Simulator
from idealobs.models.systems import System
from idealobs.models.task import Task


@dataclass(frozen=True, eq=False)
class Scene(Ensemble):
    task: Task
    system: System
    mean_lumps: float
    slots: int
    lump_sd: float
    lump_peak: float
    level: float
    signal: np.ndarray
    blur_width: float
    noise: Noise

    def profiles(self, axis: int, centres: np.ndarray) -> np.ndarray:
        """r(centre) along one axis, of shape (centre, pixel)."""
        pixels = np.arange(self.shape[axis]) + 0.5
        return np.exp(-((pixels - centres[:, None]) ** 2) / (2 * self.lump_sd**2))

    @cached_property
    def mean_background(self) -> np.ndarray:
        rows, columns = (_mean_bump(np.arange(n) + 0.5, self.lump_sd, n) for n in self.shape)
        return self.level + self.mean_lumps * self.lump_peak * np.outer(rows, columns)

    @cached_property
    def noise_variance(self) -> np.ndarray:
        """Averaged over the backgrounds and both classes."""
        return self.noise.variance(self.mean_background + self.signal / 2)

    def background_covariance(self, images: np.ndarray) -> np.ndarray:
        """K_b applied to (..., row, column). By Campbell's theorem K_b = N̄·E[lump lumpᵀ]."""
        rows, columns = self._second_moments
        return self.mean_lumps * self.lump_peak**2 * (rows @ images @ columns)

    def covariance(self, images: np.ndarray) -> np.ndarray:
        return self.background_covariance(images) + self.noise_variance * images

    def examples(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Each image serves in both classes, so noise does not blur their difference."""
        absent = Simulator(self.task, [self.system], seed, "channels").draw(0, 0, count).y[0]
        return absent, absent + self.signal

    @cached_property
    def _second_moments(self) -> list[np.ndarray]:
        return [
            np.exp(-((p - p[:, None]) ** 2) / (4 * self.lump_sd**2))
            * _mean_bump((p + p[:, None]) / 2, self.lump_sd / np.sqrt(2), len(p))
            for p in (np.arange(side) + 0.5 for side in self.shape)
        ]


def _mean_bump(at: np.ndarray, sd: float, side: int) -> np.ndarray:
    """The mean of exp(−(at − c)² / (2 sd²)) for c uniform on [0, side]."""
    return np.sqrt(2 * np.pi) * sd / side * (ndtr((side - at) / sd) - ndtr(-at / sd))


def is_lumpy(task: Task, system: System | None) -> bool:
    return bool(
        task.h0.lumps() and isinstance(task.signal, FixedSignal) and system and system.blur()
    )


def lumpy_scene(task: Task, system: System) -> Scene:
    system, signal = task.bind(system), task.signal
    lumps, blur = task.h0.lumps(), system.blur()
    if not (lumps and blur and isinstance(signal, FixedSignal)):
        raise ValueError("this needs a lumpy background, a known signal and a Gaussian blur")
    image = mean_measurer(task, system)(signal.value(task.variables)[None, None])[0]
    if not image.any():
        raise ValueError("the signal and the blur are so narrow that no pixel sees the signal")
    level, variance = lumps.offset * blur.magnitude, lumps.width**2 + blur.width**2
    if isinstance(blur.noise, PoissonNoise) and level + image.min() < 0:
        raise ValueError("under Poisson noise, a negative signal needs an offset at least as large")
    peak = lumps.magnitude * blur.magnitude * lumps.width**2 / variance
    return Scene(
        task,
        system,
        lumps.mean_count,
        lumps.slots,
        variance**0.5,
        peak,
        level,
        image,
        blur.width,
        blur.noise,
    )
