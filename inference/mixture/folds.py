"""How much of a population lies beyond a fold of a system, where the data have a second solution.

Beam hardening, and a K-edge above all, turn the direction in which each measurement responds. Where
the Jacobian changes sign, two objects give the same data. Let A be the prior's whitening matrix on
top of the Jacobian in units of the noise, and A₀ the same with the directions of a reference
object. An object counts as beyond a fold once

    det(A₀ᵀA) / √(det(A₀ᵀA₀) · det(AᵀA))

has fallen from 1 to `ALIGNED`. With as many measurements as variables and many photons, this is the
Jacobian's sign. With fewer, it says how far the ridge of solutions has turned within the prior.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, logsumexp

from idealobs.inference.mixture.taylor_pass import Envelope
from idealobs.models.objects.components import Components

ALIGNED = 0.7
RADII = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8.5, 10, 13, 18, 26, 37])  # in SDs
STEP = 1e-6  # of the population's spread, for differences

type Signals = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # x → means and their SDs


class Folds:
    """Each component is searched along rays from its mean. What lies outside its largest ellipsoid
    without a fold is `hidden`: a method that finds one mode may miss that much of the prior."""

    @np.errstate(all="ignore")
    def __init__(self, signals: Signals, parts: Components, broad: Envelope) -> None:
        self.signals, self.parts = signals, parts
        self.centre, self.spread = (
            np.asarray(broad.mean).T,
            np.linalg.inv(np.asarray(broad.precision)[..., 0]),
        )
        self.points, self.possible = _rays(parts)
        self.slopes = np.zeros((*self.possible.shape, *self._slopes(self.centre).shape[1:]))
        self.slopes[self.possible] = self._slopes(self.points[self.possible])

    @cached_property
    def hidden_from_one_fit(self) -> float:
        """The log of the prior mass that one expansion for all the components may miss."""
        return logsumexp(self._hidden(self.centre, np.linalg.cholesky(self.spread)))

    @cached_property
    def hidden(self) -> np.ndarray:
        """The same for each component, when it has a fit of its own."""
        roots = self.parts.roots[:, None, None]
        return self._hidden(self.points[:, :1, :1], roots)

    def _slopes(self, x: np.ndarray) -> np.ndarray:
        """(..., measurement, variable), in units of the noise."""
        rows, steps = x.reshape(-1, x.shape[-1]), STEP * np.sqrt(self.spread.diagonal())
        mean, sd = self.signals(rows)
        slopes = np.stack([(self.signals(rows + step)[0] - mean) / sd for step in np.diag(steps)])
        return np.moveaxis(slopes, 0, -1).reshape(*x.shape[:-1], -1, len(steps)) / steps

    @np.errstate(all="ignore")
    def _hidden(self, reference: np.ndarray, roots: np.ndarray) -> np.ndarray:
        here, there = self.slopes @ roots, self._slopes(reference) @ roots
        sizes = (np.linalg.norm(rows, axis=-1, keepdims=True) for rows in (here, there))
        there = there * (next(sizes) / (next(sizes) + 1e-300))
        cross, first, second = (
            np.linalg.det(np.eye(roots.shape[-1]) + a.mT @ b)
            for a, b in ((there, here), (there, there), (here, here))
        )
        # An object that overflows, or has more counts than doubles resolve, gives no valid data.
        folded = (cross < ALIGNED * np.sqrt(first * second)) & (abs(here).max((-1, -2)) < 3e7)
        folded = (folded & self.possible).any(-1)
        clear = np.where(folded.any(1), RADII[np.maximum(folded.argmax(1) - 1, 0)], RADII[-1])
        return self.parts.log_weights + np.log(chdtrc(self.parts.free, clear**2))


def _rays(parts: Components) -> tuple[np.ndarray, np.ndarray]:
    """Objects (component, radius, ray, variable), and which of them respect the bound."""
    if parts.free <= 2:
        angles = np.linspace(0, 2 * np.pi, 2 if parts.free == 1 else 12, endpoint=False)
        directions = np.c_[np.cos(angles), np.sin(angles)][:, : parts.free]
    else:
        directions = np.random.default_rng(0).normal(size=(8 * parts.free**2, parts.free))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    x = parts.means[:, None, None] + (RADII[:, None, None] * directions) @ parts.roots[:, None].mT
    possible = x[..., parts.bounded] >= parts.lower
    if not parts.amplitude:
        return x, possible
    low, high = parts.amplitude.support
    ends = (np.clip(end, -RADII - 1, RADII + 1)[:, None, None] for end in (low, high))
    return np.concatenate([x + u * parts.direction for u in ends], 2), np.tile(possible, 2)
