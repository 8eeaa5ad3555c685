"""The structure that a population declares when it is a mixture of normal components.

    x = b + u·direction,    b ~ Σ_c π_c N(mean_c, covariance_c) · 1[b[bounded] ≥ lower]

The scalar amplitude u follows one of two standard laws, and is absent without a random signal.
The last `agents` variables of b have no variance: only the signal changes them.
Fast methods work from this record; a contract test holds it equal to the PyMC graph.
"""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from idealobs.models._core.parameters import declared_by
from idealobs.models._core.symbolic import maths


class Amplitude(Protocol):
    """The law of u, as exp(−precision·u²/2) times a factor that `rule` folds into its weights."""

    support: tuple[float, float]
    precision: float

    def rule(self, low: Any, high: Any, nodes: Any, weights: Any) -> tuple[Any, Any]:
        """Carry a quadrature rule from [0, 1] to [low, high]. Arrays may be NumPy's or JAX's."""


@dataclass(frozen=True)
class Chord:
    """u = √(1 − ρ²) with ρ uniform on [0, 1]: a disk's chord as a fraction of its diameter."""

    support = (0.0, 1.0)
    precision = 0.0

    def rule(self, low: Any, high: Any, nodes: Any, weights: Any) -> tuple[Any, Any]:
        # The density of u is infinite at 1. It is smooth in t, with ρ = 2t / (1 + t²).
        first, last = (((1 - u) / (1 + u)) ** 0.5 for u in (high, low))
        t = first + (last - first) * nodes
        scale = 1 / (1 + t * t)
        u = (1 - t * t) * scale
        return u, 2 * u * scale * (last - first) * weights


@dataclass(frozen=True)
class StandardNormal:
    support = (-np.inf, np.inf)
    precision = 1.0

    def rule(self, low: Any, high: Any, nodes: Any, weights: Any) -> tuple[Any, Any]:
        return low + (high - low) * nodes, (high - low) * weights / np.sqrt(2 * np.pi)


@dataclass(frozen=True)
@declared_by("components")
class Components:
    """Shapes: `log_weights` (c,), `means` (c, d), `covariances` (c, d, d), `direction` (d,).

    The weights are scaled so that the density integrates to one after truncation.
    """

    log_weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    direction: np.ndarray
    amplitude: Amplitude | None = None
    bounded: int = 0
    lower: float = -np.inf
    agents: int = 0

    def shifted(self, offset: np.ndarray) -> Self:
        return replace(self, means=self.means + offset, lower=self.lower + offset[self.bounded])

    @property
    def plain(self) -> bool:
        """Whether this is an ordinary Gaussian mixture."""
        return self.amplitude is None and self.lower == -np.inf and not self.agents

    def with_agents(self, count: int) -> Self:
        none, more = (0, 0), (0, count)
        return replace(
            self,
            means=np.pad(self.means, (none, more)),
            covariances=np.pad(self.covariances, (none, more, more)),
            direction=np.pad(self.direction, more),
            agents=self.agents + count,
        )

    @property
    def free(self) -> int:
        """How many variables have a variance."""
        return len(self.direction) - self.agents

    @property
    def free_covariances(self) -> np.ndarray:
        return self.covariances[:, : self.free, : self.free]

    @property
    def roots(self) -> np.ndarray:
        """(c, d, free): each component's objects are its mean + root @ z, for standard normal z."""
        return np.pad(np.linalg.cholesky(self.free_covariances), ((0, 0), (0, self.agents), (0, 0)))

    def scattered(self, noise: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        """Objects from each component in turn, at `noise` (rows, free) in its SDs."""
        c = np.arange(len(noise)) % len(self.means)
        x = self.means[c] + np.matvec(self.roots[c], noise)
        x[:, self.bounded] = np.maximum(x[:, self.bounded], self.lower)
        return x + amplitudes[:, None] * self.direction

    def reordered(self, order: np.ndarray) -> Self:
        return replace(
            self,
            means=self.means[:, order],
            covariances=self.covariances[:, order][:, :, order],
            direction=self.direction[order],
            bounded=list(order).index(self.bounded),
        )

    @property
    def log_peaks(self) -> np.ndarray:
        """Each component's weighted log density at its own mean."""
        return (
            self.log_weights
            - maths(self.covariances).linalg.slogdet(2 * np.pi * self.free_covariances)[1] / 2
        )

    @property
    def bounded_first(self) -> np.ndarray:
        """The order of the variables that puts the bounded one first."""
        return np.argsort(np.arange(len(self.direction)) != self.bounded, kind="stable")
