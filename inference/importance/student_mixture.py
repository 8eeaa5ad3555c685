"""Mixtures of Student's t distributions, from which importance sampling draws."""

from dataclasses import dataclass
from functools import cache, cached_property
from math import lgamma, log, pi
from typing import Self

import numpy as np
import scipy
from scipy.special import chdtri, ndtr, ndtri, softmax

from idealobs.models._core.kernels import kernel

DEGREES = 7
EM_STEPS = 4
EVEN_DIMENSIONS, BITS = 5, 30
TILE = 256  # points whose coordinates stay in the fastest cache together


@dataclass(frozen=True, eq=False)
class Proposal:
    """Shapes: `weights` (k,), `means` (k, d), and `roots` (k, d, d), lower Cholesky factors."""

    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        stretch = np.sqrt(DEGREES / rng.chisquare(DEGREES, count))
        noise = rng.standard_normal((count, self.means.shape[1]))
        return _placed(self.weights, self.means, self.roots, rng.random(count), stretch, noise)

    def spread(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draws that are not independent but, in few dimensions, cover the density more evenly."""
        if (size := self.means.shape[1]) > EVEN_DIMENSIONS:
            return self.draw(rng, count)
        shift = rng.integers(2**BITS, size=size + 2)
        levels = ((_sobol(size + 2, count.bit_length())[:count] ^ shift) + 0.5) / 2**BITS
        scores = ndtri(levels[:, 1:])
        stretch = np.exp(np.interp(scores[:, -1], *_log_stretches()))
        noise = np.ascontiguousarray(scores[:, :-1])
        return _placed(self.weights, self.means, self.roots, levels[:, 0].copy(), stretch, noise)

    @classmethod
    def weighted(cls, log_weights: np.ndarray, means: np.ndarray, roots: np.ndarray) -> Self:
        return cls(softmax(log_weights) + 1e-300, means, roots)

    def levelled(self, power: float) -> Self:
        """With its weights raised to a power below 1, because they are rough."""
        return self.weighted(power * np.log(self.weights), self.means, self.roots)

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
        shares = pulls = (_seeded(columns, weights, count, rng) == np.c_[:count]) * weights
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


@cache
def _sobol(size: int, power: int) -> np.ndarray:
    points = scipy.stats.qmc.Sobol(size, bits=BITS, rng=0).random_base2(power)
    return (points * 2**BITS).astype(np.int64)


@cache
def _log_stretches() -> tuple[np.ndarray, np.ndarray]:
    """What turns a normal into Student's t, at each normal score of its own."""
    scores = np.linspace(-6.2, 6.2, 500)
    return scores, np.log(DEGREES / chdtri(DEGREES, ndtr(scores))) / 2


_kernel = kernel(nogil=True, fastmath=True, error_model="numpy")


@_kernel
def _seeded(
    columns: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """For each point, the nearest of `count` k-means++ seeds."""
    size, points = columns.shape
    scales = np.empty(size)
    for row in range(size):
        mean, spread = 0.0, 1e-100
        for point in range(points):
            mean += weights[point] * columns[row, point]
        for point in range(points):
            spread += weights[point] * abs(columns[row, point] - mean)
        scales[row] = 1 / spread
    labels, nearest, chances = np.zeros(points, np.int64), np.empty(points), weights.copy()
    for k in range(count):
        seed, distances = _pick(chances, rng.random() * chances.sum()), np.zeros(points)
        for row in range(size):
            centre, scale = columns[row, seed], scales[row]
            for point in range(points):
                distances[point] += (scale * (columns[row, point] - centre)) ** 2
        for point in range(points):
            closer = k == 0 or distances[point] < nearest[point]
            labels[point] = k if closer else labels[point]
            nearest[point] = distances[point] if closer else nearest[point]
            chances[point] = weights[point] * np.sqrt(nearest[point])
    return labels


@_kernel
def _pick(chances: np.ndarray, level: float) -> int:
    """Where the running sum of the chances passes `level`."""
    for index in range(len(chances)):
        level -= chances[index]
        if level < 0:
            break
    return index


@_kernel
def _moments(columns: np.ndarray, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of weights: the points' mean, and their scatter about it."""
    size, count = columns.shape
    means, scatter = np.empty((len(pulls), size)), np.zeros((len(pulls), size, size))
    offsets, pulled = np.empty((size, TILE)), np.empty(TILE)
    for k in range(len(pulls)):
        total = pulls[k].sum()
        for row in range(size):
            mean = 0.0
            for point in range(count):
                mean += pulls[k, point] * columns[row, point]
            means[k, row] = mean / total
        for start in range(0, count, TILE):
            pull = pulls[k, start : start + TILE]
            for row in range(size):
                own, given, mean = offsets[row], columns[row, start:], means[k, row]
                for point in range(len(pull)):
                    own[point] = given[point] - mean
                    pulled[point] = pull[point] * own[point]
                for column in range(row + 1):
                    other, product = offsets[column], scatter[k, row, column]
                    for point in range(len(pull)):
                        product += pulled[point] * other[point]
                    scatter[k, row, column] = scatter[k, column, row] = product
    return means, scatter


@_kernel
def _placed(
    weights: np.ndarray, means: np.ndarray, roots: np.ndarray,
    levels: np.ndarray, stretch: np.ndarray, noise: np.ndarray,
) -> np.ndarray:  # fmt: skip
    z = np.empty_like(noise)
    for point in range(len(z)):
        k = _pick(weights, levels[point])
        for row in range(z.shape[1]):
            offset = 0.0
            for column in range(z.shape[1]):
                offset += roots[k, row, column] * noise[point, column]
            z[point, row] = means[k, row] + stretch[point] * offset
    return z


@_kernel
def _parts(
    peaks: np.ndarray, means: np.ndarray, roots: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`z` is (coordinate, point), so that the inner loops run along the points."""
    size, total = z.shape
    parts, nearness = np.empty((len(means), total)), np.zeros((len(means), total))
    white = np.empty((size, TILE))
    for start in range(0, total, TILE):
        count = min(TILE, total - start)
        for k in range(len(means)):
            part, near = parts[k, start:], nearness[k, start:]
            for row in range(size):
                own, given, mean = white[row], z[row, start:], means[k, row]
                for point in range(count):
                    own[point] = given[point] - mean
                for column in range(row):
                    factor, other = roots[k, row, column], white[column]
                    for point in range(count):
                        own[point] -= factor * other[point]
                scale = 1 / roots[k, row, row]
                for point in range(count):
                    own[point] *= scale
                    near[point] += own[point] ** 2
            for point in range(count):
                near[point] = 1 / (1 + near[point] / DEGREES)
                part[point] = peaks[k] * (np.sqrt(near[point]) if (DEGREES + size) % 2 else 1)
            for _ in range((DEGREES + size) // 2):  # far faster than a logarithm and an exponential
                for point in range(count):
                    part[point] *= near[point]
    parts += 1e-300
    return parts, nearness
