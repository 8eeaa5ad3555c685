"""The structure that a signal declares when it is a point, or a random place on a line."""

from typing import NamedTuple

import numpy as np

from idealobs.models.objects.components import Amplitude

GRID = 201


class Line(NamedTuple):
    """signal = offset + u · direction, where u follows `amplitude`, or is 0 without one."""

    offset: np.ndarray
    direction: np.ndarray
    amplitude: Amplitude | None

    @property
    def grid(self) -> np.ndarray:
        """Evenly spaced values of u, over which its posterior is reported."""
        low, high = np.clip(self.amplitude.support if self.amplitude else (0, 0), -6, 6)
        return np.linspace(low, high, GRID if self.amplitude else 1)

    def binned(
        self, u: np.ndarray, weights: np.ndarray, cases: np.ndarray, count: int
    ) -> np.ndarray:
        """(case, grid point): weighted values of u, each shared between its two nearest points."""
        size, place = len(self.grid), np.interp(u, self.grid, np.arange(len(self.grid)))
        below = np.floor(place).astype(int)
        chances = np.zeros(count * size + 1)
        for step, share in (0, 1 + below - place), (1, place - below):
            chances += np.bincount(
                (cases * size + below + step).ravel(), (weights * share).ravel(), len(chances)
            )
        table = chances[:-1].reshape(count, size)
        return table / np.maximum(table.sum(1, keepdims=True), 1e-300)

    def chances(self) -> np.ndarray:
        """The prior chance of each grid point."""
        if (law := self.amplitude) is None:
            return np.ones(1)
        u, weights = law.rule(self.grid[0], self.grid[-1], (np.arange(10_000) + 0.5) / 10_000, 1)
        return self.binned(u, weights * np.exp(-law.precision * u**2 / 2), np.zeros(1, int), 1)[0]
