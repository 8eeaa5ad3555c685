"""Mixtures of Student's t distributions, from which importance sampling draws."""

from dataclasses import dataclass
from functools import cached_property
from math import lgamma, log, pi
from typing import Self

import numba
import numpy as np

DEGREES = 7
EM_STEPS = 4


@dataclass(frozen=True, eq=False)
class Proposal:
    """Shapes: `weights` (k,), `means` (k, d), and `roots` (k, d, d), lower Cholesky factors."""

    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return _draw(self.weights.cumsum(), self.means, self.roots, count, rng)

    def log_density(self, z: np.ndarray) -> np.ndarray:
        return self._evaluate(np.ascontiguousarray(z.T))[0]

    def blended(self, other: Self, share: float) -> Self:
        """With `share` of the weight given to `other`."""
        weights = np.r_[(1 - share) * self.weights, share * other.weights]
        return type(self)(weights, np.r_[self.means, other.means], np.r_[self.roots, other.roots])

    @cached_property
    def _log_peaks(self) -> np.ndarray:
        size = self.means.shape[1]
        peak = lgamma((DEGREES + size) / 2) - lgamma(DEGREES / 2) - size / 2 * log(DEGREES * pi)
        return peak + np.log(self.weights) - np.log(self.roots.diagonal(0, 1, 2)).sum(1)

    def _evaluate(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At points (coordinate, point): the log density, each component's part of the density,
        and 1 / (1 + squared distance / DEGREES) from each."""
        top = self._log_peaks.max()
        parts, nearness = _parts(np.exp(self._log_peaks - top), self.means, self.roots, columns)
        return top + np.log(parts.sum(0)), parts, nearness

    @classmethod
    def fit(cls, z: np.ndarray, weights: np.ndarray, most: int, rng: np.random.Generator) -> Self:
        """By expectation-maximisation, with as many components, up to `most`, as the points
        allow."""
        weights, size = weights / weights.sum(), z.shape[1]
        effective = 1 / (weights @ weights)
        count = int(np.clip(effective / (8 * size + 10), 1, most))
        columns = np.ascontiguousarray(z.T)
        shares = pulls = _seeded(columns, weights, count, rng) * weights
        for step in range(EM_STEPS if count > 1 else 2):
            mass = shares.sum(1)
            kept = mass * effective >= min(size + 2, mass.max() * effective)
            mass, (means, scatter) = mass[kept], _moments(columns, pulls[kept])
            # One imagined point with the pooled spread keeps a small component from collapsing.
            pooled = scatter.sum(0)
            pooled += np.diag(1e-9 * pooled.diagonal() + 1e-18 * np.square(means).max(0) + 1e-200)
            scales = (effective * scatter + pooled) / (effective * mass + 1)[:, None, None]
            fitted = cls(mass / mass.sum(), means, np.linalg.cholesky(scales))
            if step < EM_STEPS - 1:
                _, parts, nearness = fitted._evaluate(columns)
                shares = parts * (weights / parts.sum(0))
                pulls = shares * nearness * (1 + size / DEGREES)
        return fitted


def _seeded(
    columns: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """(component, point): each point belongs to the nearest of `count` k-means++ seeds."""
    centred = columns - (columns @ weights)[:, None]
    scaled = centred / (abs(centred) @ weights + 1e-200)[:, None]
    norms, chances, distances = np.square(scaled).sum(0), weights, []
    for _ in range(count):
        seed = min(
            np.searchsorted(total := chances.cumsum(), rng.random() * total[-1]), len(norms) - 1
        )
        distances.append(abs(norms + norms[seed] - 2 * scaled[:, seed] @ scaled))
        chances = weights * np.sqrt(np.min(distances, 0))
    return np.argmin(distances, 0) == np.arange(count)[:, None]


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _moments(columns: np.ndarray, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of weights: the points' mean, and their scatter about it."""
    size, count = columns.shape
    means, scatter = np.empty((len(pulls), size)), np.empty((len(pulls), size, size))
    offsets = np.empty((size, count))
    for k in range(len(pulls)):
        pull, total = pulls[k], pulls[k].sum()
        for row in range(size):
            own, mean = offsets[row], 0.0
            for point in range(count):
                mean += pull[point] * columns[row, point]
            means[k, row] = mean = mean / total
            for point in range(count):
                own[point] = columns[row, point] - mean
            for column in range(row + 1):
                other, product = offsets[column], 0.0
                for point in range(count):
                    product += pull[point] * own[point] * other[point]
                scatter[k, row, column] = scatter[k, column, row] = product
    return means, scatter


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _draw(
    cumulative: np.ndarray,
    means: np.ndarray,
    roots: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    size = means.shape[1]
    z, noise = np.empty((count, size)), np.empty(size)
    for point in range(count):
        k = min(int(np.searchsorted(cumulative, rng.random())), len(means) - 1)
        stretch = np.sqrt(DEGREES / 2 / rng.standard_gamma(DEGREES / 2))
        for row in range(size):
            noise[row], z[point, row] = stretch * rng.standard_normal(), means[k, row]
            for column in range(row + 1):
                z[point, row] += roots[k, row, column] * noise[column]
    return z


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _parts(
    peaks: np.ndarray, means: np.ndarray, roots: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`z` is (coordinate, point), so that the inner loops run along the points."""
    size, count = z.shape
    parts, nearness = np.empty((len(means), count)), np.zeros((len(means), count))
    white = np.empty((size, count))
    for k in range(len(means)):
        part, near = parts[k], nearness[k]
        for row in range(size):
            own, mean, scale = white[row], means[k, row], 1 / roots[k, row, row]
            for point in range(count):
                own[point] = z[row, point] - mean
            for column in range(row):
                factor, other = roots[k, row, column], white[column]
                for point in range(count):
                    own[point] -= factor * other[point]
            for point in range(count):
                own[point] *= scale
                near[point] += own[point] ** 2
        for point in range(count):
            near[point] = 1 / (1 + near[point] / DEGREES)
            part[point] = peaks[k] * (np.sqrt(near[point]) if (DEGREES + size) % 2 else 1)
        for _ in range((DEGREES + size) // 2):  # far faster than a logarithm and an exponential
            for point in range(count):
                part[point] *= near[point]
        part += 1e-300
    return parts, nearness
