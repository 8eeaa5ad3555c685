"""From the photons that arrive along a ray to its measurements: mean, covariance and noise law.

One photon of energy E adds a random vector k to the measurements, so n(E) photons on average give

    mean = Σ_E n(E)·E[k],    covariance = Σ_E n(E)·E[k kᵀ].

Every detector depends on the photons only through such sums, `photons @ weights.T`. What follows
them works on NumPy arrays, on JAX's and in a PyTensor graph, with any leading axes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from idealobs.models._core.common_noise import Inverting
from idealobs.models._core.floats import in_float64
from idealobs.models._core.vectorize import row_function
from idealobs.models.systems.poisson import Counts, check_counts
from idealobs.models.xray._arrays import decorrelated, diagonal_matrix, unfolded
from idealobs.models.xray.correlated import CorrelatedCounts
from idealobs.models.xray.integrated import Integrated

DARK = 1e-30  # counts that are added to a bin, so that it has a variance when no photon arrives

type Law = tuple[Any, tuple[Any, ...]]  # a PyMC distribution, and its parameters


@dataclass(frozen=True, eq=False)
class Readout(ABC):
    """What a detector makes of one exposure. `weights` is (sum, energy), on the beam's energies."""

    labels: tuple[str, ...]
    weights: np.ndarray

    independent: ClassVar[bool] = False
    data: ClassVar[tuple[str, ...]] = ()  # the fields that enter a model as pm.Data

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def for_mean(self) -> int:
        """How many of the first sums the mean depends on."""
        return self.size

    @property
    def recorded(self) -> np.ndarray:
        """(measurement, energy): the pulses that one photon leaves, on average, at a low rate."""
        return self.weights[: self.size]

    def mean(self, sums: Any) -> Any:
        return sums[..., : self.size]

    def slope(self, sums: Any, d_sums: Any) -> Any:
        """(..., k, measurement): how the mean changes with each of k changes of the sums."""
        return d_sums[..., : self.size]

    @abstractmethod
    def covariance(self, sums: Any) -> Any: ...

    def variance(self, sums: Any) -> Any:
        return self.covariance(sums)[..., np.arange(self.size), np.arange(self.size)]

    def law(self, sums: Any) -> Law:
        mean = self.mean(sums) + DARK
        unmixing, variances = decorrelated(self.covariance(sums), self.size)
        return CorrelatedCounts, (mean, variances / mean, unmixing)

    def check(self, y: np.ndarray) -> None:
        check_counts(y)

    def solve(self, sums: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """covariance⁻¹·v for each v in (..., k, measurement), in NumPy."""
        if self.independent or self.size == 1:
            return vectors / self.variance(sums)[..., None, :]
        return np.linalg.solve(self.covariance(sums), vectors.mT).mT

    def information(self, sums: np.ndarray, d_sums: np.ndarray) -> np.ndarray:
        """(..., k, k): the Fisher matrix that lies in the mean, in NumPy."""
        slope = self.slope(sums, d_sums)
        return np.einsum("...km,...lm->...kl", slope, self.solve(sums, slope))

    def in_graph(self, name: str) -> Self:
        """With its numbers as data of the current model, so that other values share its code."""
        fixed = (key for key in self.data if not isinstance(getattr(self, key), Variable))
        return replace(self, **{key: pm.Data(f"{name}_{key}", getattr(self, key)) for key in fixed})

    def add(self, name: str, sums: TensorVariable, **options: Any) -> TensorVariable:
        distribution, parameters = self.in_graph(name).law(sums)
        return distribution(name, *parameters, **options)

    def draw(self, sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """By inversion, so that readouts with as many measurements share their noise."""
        distribution, parameters = self.law(sums)
        y = distribution.rv_op.rng_fn(Inverting(rng.bit_generator), *parameters, None)
        return np.asarray(y, float)

    def log_p(self, y: np.ndarray, sums: np.ndarray) -> np.ndarray:
        shape = np.broadcast_shapes(y.shape[:-1], sums.shape[:-1])
        rows = (
            np.broadcast_to(a, (*shape, a.shape[-1])).reshape(-1, a.shape[-1]) for a in (y, sums)
        )
        return self._log_p(*rows).reshape(shape)

    @cached_property
    @in_float64
    def _log_p(self) -> Callable[..., np.ndarray]:
        y, sums = pt.vector(shape=(self.size,)), pt.vector(shape=(len(self.weights),))
        distribution, parameters = self.law(sums)
        return row_function([y, sums], pm.logp(distribution.dist(*parameters), y).sum())

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_log_p"}


class Counter(Readout):
    """A photon leaves at most one count, so the bins are independent and Poisson."""

    independent = True

    def variance(self, sums: Any) -> Any:
        return self.mean(sums) + DARK

    def covariance(self, sums: Any) -> Any:
        return diagonal_matrix(self.variance(sums), self.size)

    def law(self, sums: Any) -> Law:
        return Counts, (sums,)


class SharingCounter(Readout):
    """A photon can leave several counts. The sums are E[k], then the upper triangle of E[k kᵀ]."""

    def covariance(self, sums: Any) -> Any:
        return unfolded(sums[..., self.size :], self.size) + DARK * np.eye(self.size)


@dataclass(frozen=True, eq=False)
class Integrator(Readout):
    """The sums are each layer's energy, its photons and their squared energies, in keV."""

    noise_kev: Any
    swank_factor: Any = 1.0

    independent: ClassVar[bool] = True
    data = ("noise_kev", "swank_factor")

    @property
    def recorded(self) -> np.ndarray:
        return self.weights[self.size : 2 * self.size]

    def _squares(self, sums: Any) -> Any:
        return sums[..., 2 * self.size : 3 * self.size] / self.swank_factor

    def variance(self, sums: Any) -> Any:
        return self._squares(sums) + self.noise_kev**2

    def covariance(self, sums: Any) -> Any:
        return diagonal_matrix(self.variance(sums), self.size)

    def law(self, sums: Any) -> Law:
        photons = sums[..., self.size : 2 * self.size]
        return Integrated, (self.mean(sums), photons, self._squares(sums), self.noise_kev)

    def check(self, y: np.ndarray) -> None:
        """Any finite value can occur."""


def read_out(
    detector: Any, beam: Any, thresholds_kev: Any, view_ms: float | None = None
) -> Readout:
    chances = detector.chances(beam, thresholds_kev)
    labels, rows = tuple(chances), np.array([*chances.values()])
    if detector.model == "photon-counting":
        return Counter(labels, rows)
    weights = np.vstack([rows * beam.energy_kev**power for power in (1, 0, 2)])
    return Integrator(labels, weights, detector._noise_kev)
