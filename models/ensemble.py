"""The first two moments of a detection task's images: all that a linear observer needs."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, cg


class Ensemble(ABC):
    """`signal` is the difference of the classes' mean images. Pixel m is centred at m + 0.5."""

    signal: np.ndarray
    blur_width: float | None

    @property
    @abstractmethod
    def mean_background(self) -> np.ndarray: ...

    @property
    def shape(self) -> tuple[int, ...]:
        return self.signal.shape

    @cached_property
    def signal_centre(self) -> tuple[float, float]:
        row, column = ndimage.center_of_mass(abs(self.signal))
        return float(row) + 0.5, float(column) + 0.5

    @abstractmethod
    def covariance(self, images: np.ndarray) -> np.ndarray:
        """The covariance of the noisy images, applied to (..., row, column)."""

    @abstractmethod
    def examples(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` training images without the signal, and as many with it."""

    def solve(self, image: np.ndarray) -> np.ndarray:
        """K⁻¹ image, by conjugate gradients. K is never formed."""
        covariance = LinearOperator(
            (image.size,) * 2, lambda v: self.covariance(v.reshape(self.shape)).ravel(), dtype=float
        )
        solution, failed = cg(covariance, image.ravel(), rtol=1e-9, maxiter=50_000)
        if failed:
            raise ValueError(
                "the images' covariance is too ill-conditioned for the Hotelling observer"
            )
        return solution.reshape(self.shape)


class SampleEnsemble(Ensemble):
    """Moments estimated from two stacks of images. `solve` adds `ridge` times the mean variance."""

    blur_width = None

    def __init__(
        self, absent: np.ndarray, present: np.ndarray, centre: tuple[float, float]
    ) -> None:
        self.absent, self.present, self.signal_centre = absent, present, centre
        mean_present = present.mean(0)
        self.signal = mean_present - self.mean_background
        residuals = np.concatenate([absent - self.mean_background, present - mean_present])
        self._root = residuals.reshape(len(residuals), -1) / np.sqrt(len(residuals) - 2)

    @cached_property
    def mean_background(self) -> np.ndarray:
        return self.absent.mean(0)

    def covariance(self, images: np.ndarray) -> np.ndarray:
        flat = images.reshape(-1, self.signal.size)
        return (flat @ self._root.T @ self._root).reshape(images.shape)

    def examples(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return self.absent[:count], self.present[:count]

    @cached_property
    def _modes(self) -> tuple[np.ndarray, np.ndarray]:
        """K = modesᵀ modes, with orthogonal rows whose squared norms are the variances."""
        root = self._root
        if len(root) > root.shape[1]:
            variances, axes = np.linalg.eigh(root.T @ root)
            return variances.clip(0), np.sqrt(variances.clip(0))[:, None] * axes.T
        variances, axes = np.linalg.eigh(root @ root.T)
        return variances.clip(0), axes.T @ root

    def solve(self, image: np.ndarray, ridge: float = 1e-6) -> np.ndarray:
        variances, modes = self._modes
        floor = ridge * variances.sum() / image.size
        explained = (modes @ image.ravel() / (variances + floor)) @ modes
        return (image - explained.reshape(image.shape)) / floor
