"""Polynomials that stand in for smooth functions on the cube [−1, 1]ᵈ, for d up to 3.

The nodes are those points of a Chebyshev grid whose indices are all even or all odd; on a square
they are the Padua points. A function is replaced by the polynomial of full degree through them. The
error is taken to be twice the most by which the best polynomial of lower degree misses a node.
"""

from functools import cache
from itertools import product

import numpy as np

DEGREES = {1: 12, 2: 8, 3: 6}  # by dimension
SPARE_DEGREES = {1: 2, 2: 1, 3: 1}
SURVEY = {1: 65, 2: 13, 3: 7}  # points along each axis of an even grid


class Polynomials:
    """Values lie along a last axis of `nodes`, and a series along a last axis of `powers`."""

    def __init__(self, size: int) -> None:
        self.degree = degree = DEGREES[size]
        steps = degree + np.arange(size)
        grid = np.array([*product(*map(range, steps + 1))])
        self.nodes = np.cos(np.pi * grid[np.ptp(grid % 2, axis=1) == 0] / steps).T
        every = np.array([*product(range(degree + 1), repeat=size)])
        self.powers = every[every.sum(1) <= degree].T
        self.at_nodes = basis = self.basis(self.nodes)
        self.survey = np.array([*product(np.linspace(-1, 1, SURVEY[size]), repeat=size)]).T
        self._top = self.powers.sum(0) > degree - SPARE_DEGREES[size]
        self._to_series, lower = np.linalg.pinv(basis), basis[~self._top]
        self._to_misses = np.eye(basis.shape[1]) - np.linalg.pinv(lower) @ lower

    def basis(self, places: np.ndarray) -> np.ndarray:
        """(power, ...), at `places` (axis, ...)."""
        each, twice = np.ones((len(places), self.degree + 1, *places.shape[1:])), 2 * places
        each[:, 1] = places
        for k in range(2, self.degree + 1):
            np.subtract(twice * each[:, k - 1], each[:, k - 2], out=each[:, k])
        basis = each[0][self.powers[0]]
        for own, powers in zip(each[1:], self.powers[1:], strict=True):
            basis *= own[powers]
        return basis

    def series(self, values: np.ndarray) -> np.ndarray:
        return values @ self._to_series

    def error(self, values: np.ndarray) -> np.ndarray:
        return np.fmin(2 * abs(values @ self._to_misses).max(-1), np.inf)

    def roughness(self, values: np.ndarray) -> np.ndarray:
        """(..., axis): how much of the error lies along each axis."""
        return abs(self.series(values)[..., self._top]) @ self.powers[:, self._top].T ** 2


polynomials = cache(Polynomials)
