"""Moments that are estimated from two stacks of noisy images.

The stacks stay in their own data type, and on the disk if they are mapped. Only a block of them is
ever held as floats.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import scipy

from idealobs.models.moments import Ensemble

BLOCK = 2**22  # values
MAX_EXAMPLE_VALUES = 75_000_000


def blocks(count: int, values_each: int) -> Iterator[slice]:
    step = max(BLOCK // values_each, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def outputs(stack: np.ndarray, templates: np.ndarray) -> np.ndarray:
    """(image, ..., template): each template's output for a stack of (image, ..., row, column)."""
    parts = (stack[part].astype(float, copy=False) for part in blocks(len(stack), stack[0].size))
    return np.concatenate([np.tensordot(part, templates, ((-2, -1), (1, 2))) for part in parts])


def residual_products(stacks: Sequence[np.ndarray]) -> np.ndarray:
    """The dot product of every two images, each less the mean of its own stack."""
    flat = [stack.reshape(len(stack), -1) for stack in stacks]
    count = sum(map(len, flat))
    products = np.zeros((count, count))
    for part in blocks(flat[0].shape[1], count):
        residuals = np.concatenate([f[:, part] - f[:, part].mean(0, dtype=float) for f in flat])
        products += residuals @ residuals.T
    return products


class SampleEnsemble(Ensemble):
    """Moments estimated from two stacks of images. `solve` adds `ridge` times the mean variance."""

    def __init__(
        self, absent: np.ndarray, present: np.ndarray, centre: tuple[float, float]
    ) -> None:
        self.absent, self.present, self.signal_centre = absent, present, centre
        self.count = len(absent) + len(present)

    @cached_property
    def signal(self) -> np.ndarray:
        return self.present.mean(0, dtype=float) - self.mean_background

    @cached_property
    def mean_background(self) -> np.ndarray:
        return self.absent.mean(0, dtype=float)

    def _root(self) -> Iterator[np.ndarray]:
        """Blocks of rows of R, where the covariance is K = RᵀR."""
        means = self.mean_background, self.mean_background + self.signal
        for stack, mean in zip((self.absent, self.present), means, strict=True):
            for part in blocks(len(stack), mean.size):
                yield (stack[part] - mean).reshape(-1, mean.size) / np.sqrt(self.count - 2)

    def covariance(self, images: np.ndarray) -> np.ndarray:
        flat = images.reshape(-1, self.signal.size)
        return np.reshape(sum(flat @ rows.T @ rows for rows in self._root()), images.shape)

    def examples(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        absent, present = self.absent[:count], self.present[:count]
        if absent.size + present.size > MAX_EXAMPLE_VALUES:
            raise ValueError(
                f"these channels learn from at most {MAX_EXAMPLE_VALUES:,} pixels; give a region "
                "of interest, or fewer images"
            )
        return absent.astype(float), present.astype(float)

    @cached_property
    def _modes(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of RᵀR or of RRᵀ, whichever is smaller."""
        if self.count > self.signal.size:
            products = np.zeros((self.signal.size,) * 2)
            for rows in self._root():
                products += rows.T @ rows
        else:
            products = residual_products([self.absent, self.present])
            products /= self.count - 2
        variances, axes = scipy.linalg.eigh(products.T, overwrite_a=True, check_finite=False)
        return variances.clip(0), axes

    def solve(self, image: np.ndarray, ridge: float = 1e-6) -> np.ndarray:
        return self.solve_each(image, [ridge])[0]

    def solve_each(self, image: np.ndarray, ridges: Sequence[float]) -> np.ndarray:
        """(ridge, row, column)."""
        (variances, axes), flat = self._modes, image.ravel()
        floors = np.array(ridges)[:, None] * variances.sum() / image.size
        if self.count > image.size:
            return (flat @ axes / (variances + floors) @ axes.T).reshape(-1, *image.shape)
        overlaps = np.concatenate([rows @ flat for rows in self._root()])
        weights, left = overlaps @ axes / (variances + floors) @ axes.T, np.tile(flat, floors.shape)
        for rows in self._root():
            left -= weights[:, : len(rows)] @ rows
            weights = weights[:, len(rows) :]
        return (left / floors).reshape(-1, *image.shape)
