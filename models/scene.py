"""A lumpy task as its images show it: what the chains and the linear observers work from.

    mean image = level + lump_peak · Σ_n r(row_n) ⊗ r(column_n) + signal under H1

It restates the PyMC graph in separable form, and a test holds the two equal.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from idealobs.models.moments import TaskEnsemble
from idealobs.models.objects.base import Lumps
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import Blur
from idealobs.models.task import Task


@dataclass(frozen=True, eq=False)
class Scene(TaskEnsemble):
    mean_lumps: float
    slots: int
    lump_sd: float
    lump_peak: float
    level: float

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

    def solve_each(self, images: np.ndarray) -> np.ndarray:
        """Under Gaussian noise the covariance is diagonal in the two axes' own bases."""
        if self.noise.depends_on_mean:
            return super().solve_each(images)
        (down, rows), (across, columns) = map(np.linalg.eigh, self._second_moments)
        power = self.mean_lumps * self.lump_peak**2 * np.outer(down, across) + self.noise.sd**2
        return rows @ (rows.T @ images @ columns / power) @ columns.T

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
        task.h0.structure(Lumps) and task.spots is not None and system and system.structure(Blur)
    )


def blurred_lumps(lumps: Lumps, blur: Blur) -> tuple[float, float, float]:
    """In the image: a lump's SD and its peak, and the level beneath the lumps."""
    variance = lumps.width**2 + blur.width**2
    peak = lumps.magnitude * blur.magnitude * lumps.width**2 / variance
    return variance**0.5, peak, lumps.offset * blur.magnitude


def lumpy_scene(task: Task, system: System) -> Scene:
    system = task.bind(system)
    lumps, blur = task.h0.structure(Lumps), system.structure(Blur)
    if not (lumps and blur and task.spots is not None):
        raise ValueError("this needs a lumpy background, a spot and a Gaussian blur")
    scene = Scene(task, system, lumps.mean_count, lumps.slots, *blurred_lumps(lumps, blur))
    if scene.level + scene.signals.min() < 0 and blur.noise.depends_on_mean:
        raise ValueError("under Poisson noise, a negative signal needs an offset at least as large")
    return scene
