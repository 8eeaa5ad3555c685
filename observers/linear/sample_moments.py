"""Moments that are estimated from stacks of training cases.

The stacks stay in their own data type, and on the disk if they are mapped. Only a block of them is
ever held as floats.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from idealobs.observers.linear.moments import MAX_EXAMPLE_VALUES, Moments, flat

BLOCK = 2**22  # values
MAX_RANK = 10_000


def blocks(count: int, values_each: int) -> Iterator[slice]:
    step = max(BLOCK // values_each, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def outputs(stack: np.ndarray, templates: np.ndarray) -> np.ndarray:
    """(case, ..., template): each template's output, for a stack whose last axes are theirs."""
    parts = (stack[part].astype(float, copy=False) for part in blocks(len(stack), stack[0].size))
    axes = range(1 - templates.ndim, 0), range(1, templates.ndim)
    return np.concatenate([np.tensordot(part, templates, axes) for part in parts])


def residual_products(stacks: Sequence[np.ndarray], scale: Any = 1.0) -> np.ndarray:
    """The dot product of every two images, each less the mean of its own stack and scaled."""
    rows, count = list(map(flat, stacks)), sum(map(len, stacks))
    products, scale = np.zeros((count, count)), np.broadcast_to(scale, stacks[0].shape[1:]).ravel()
    for part in blocks(len(scale), count):
        residuals = np.concatenate([r[:, part] - r[:, part].mean(0, dtype=float) for r in rows])
        residuals *= scale[part]
        products += residuals @ residuals.T
    return products


class SampleMoments(Moments):
    """K = RᵀR + diag(`noise`), where R has the residuals of each class's stack about its mean.

    With a `noise` variance for each measurement, the stacks are free of noise.
    """

    def __init__(self, stacks: Sequence[np.ndarray], noise: np.ndarray | None = None) -> None:
        self.stacks, self.noise, self.count = stacks, noise, sum(map(len, stacks))
        if noise is not None:
            self.scale = np.maximum(noise, 1e-12 * noise.mean()) ** -0.5

    @cached_property
    def means(self) -> list[np.ndarray]:
        return [stack.mean(0, dtype=float) for stack in self.stacks]

    @cached_property
    def signal(self) -> np.ndarray:
        return self.means[-1] - self.means[0]

    @cached_property
    def mean_background(self) -> np.ndarray:
        return self.means[0]

    def _root(self, scale: Any = 1.0) -> Iterator[np.ndarray]:
        """Blocks of rows of R, with each measurement scaled."""
        scale = scale / np.sqrt(self.count - len(self.stacks))
        for stack, mean in zip(self.stacks, self.means, strict=True):
            for part in blocks(len(stack), mean.size):
                yield flat((stack[part] - mean) * scale)

    def covariance(self, images: np.ndarray) -> np.ndarray:
        each = images.reshape(-1, self.signal.size)
        found = np.reshape(sum(each @ rows.T @ rows for rows in self._root()), images.shape)
        return found if self.noise is None else found + self.noise * images

    def _outputs(self, templates: np.ndarray) -> np.ndarray:
        """R times the templates."""
        residuals = [
            found - found.mean(0) for found in (outputs(s, templates) for s in self.stacks)
        ]
        return np.concatenate(residuals) / np.sqrt(self.count - len(self.stacks))

    def between(self, templates: np.ndarray) -> np.ndarray:
        root = self._outputs(templates)
        noise = 0 if self.noise is None else flat(templates * self.noise) @ flat(templates).T
        return root.T @ root + noise

    def variances(self, templates: np.ndarray) -> np.ndarray:
        noise = 0 if self.noise is None else np.square(flat(templates)) @ self.noise.ravel()
        return np.square(self._outputs(templates)).sum(0) + noise

    def examples(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        absent, present = (stack[:count] for stack in self.stacks)
        if absent.size + present.size > MAX_EXAMPLE_VALUES:
            raise ValueError(
                f"an observer learns from at most {MAX_EXAMPLE_VALUES:,} pixels at once; give a "
                "region of interest, or fewer images"
            )
        return absent.astype(float), present.astype(float)

    @cached_property
    def _modes(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of the scaled RᵀR or RRᵀ, whichever is smaller."""
        if min(self.count, self.signal.size) > MAX_RANK:
            raise ValueError("hotelling needs fewer training cases or images, or a smaller region")
        if self.count > self.signal.size:
            products = np.zeros((self.signal.size,) * 2)
            for rows in self._root(self.scale):
                products += rows.T @ rows
        else:
            products = residual_products(self.stacks, self.scale)
            products /= self.count - len(self.stacks)
        variances, axes = scipy.linalg.eigh(products.T, overwrite_a=True, check_finite=False)
        return variances.clip(0), axes

    def solve_each(self, images: np.ndarray) -> np.ndarray:
        return self.solve_with(images, self.ridge or 0)

    def solve_with(self, images: np.ndarray, ridges: Any) -> np.ndarray:
        """For a stack of images and one ridge, or one image and several. A ridge adds that multiple
        of the mean variance to every scaled measurement."""
        return self._solve(images, *self._ridged(ridges))

    def _ridged(self, ridges: Any) -> tuple[np.ndarray, np.ndarray]:
        variances = self._modes[0]
        floors = np.reshape(ridges, (-1, 1)) * (variances.sum() or 1) / self.signal.size
        return variances + floors, floors

    def _solve(self, images: np.ndarray, totals: np.ndarray, floors: np.ndarray) -> np.ndarray:
        """With the modes' variances replaced by `totals`, and `floors` in all other directions."""
        (variances, axes), scaled = self._modes, flat(images * self.scale)
        noise = self.noise is not None
        if self.count > self.signal.size:
            solved = scaled @ axes / (totals + noise) @ axes.T
        else:  # by Woodbury's identity
            gains = (totals - floors) / np.maximum(variances, 1e-300) / (totals + noise)
            overlaps = np.hstack([scaled @ rows.T for rows in self._root(self.scale)])
            weights, solved = overlaps @ axes * gains @ axes.T, scaled + 0 * floors
            for rows in self._root(self.scale):
                solved -= weights[:, : len(rows)] @ rows
                weights = weights[:, len(rows) :]
            solved /= floors + noise
        return solved.reshape(-1, *self.shape) * self.scale
