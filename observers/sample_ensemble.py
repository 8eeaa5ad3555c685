"""Moments that are estimated from two stacks of noisy images."""

from functools import cached_property

import numpy as np

from idealobs.models.ensemble import Ensemble


class SampleEnsemble(Ensemble):
    """Moments estimated from two stacks of images. `solve` adds `ridge` times the mean variance."""

    def __init__(
        self, absent: np.ndarray, present: np.ndarray, centre: tuple[float, float]
    ) -> None:
        self.absent, self.present, self.signal_centre = absent, present, centre
        mean_present = present.mean(0)
        residuals = np.concatenate([absent - self.mean_background, present - mean_present])
        self._root = residuals.reshape(len(residuals), -1) / np.sqrt(len(residuals) - 2)

    @cached_property
    def signal(self) -> np.ndarray:
        return self.present.mean(0) - self.mean_background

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
