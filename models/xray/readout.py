"""From the photons that arrive along a ray to its measurements: mean, covariance and noise law.

One photon of energy E adds a random vector k to the measurements, so n(E) photons on average give

    mean = Σ_E n(E)·E[k],    covariance = Σ_E n(E)·E[k kᵀ].

Every detector depends on the photons only through such sums, `photons @ weights.T`. What follows
them works on NumPy arrays and in a PyTensor graph, with any leading axes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from idealobs.models._core.common_noise import Inverting
from idealobs.models._core.floats import in_float64
from idealobs.models._core.parts import described
from idealobs.models._core.prior_graphs import model_data
from idealobs.models._core.vectorize import row_function
from idealobs.models.systems.poisson import Counts, check_counts
from idealobs.models.xray._arrays import decorrelated, diagonal_matrix, unfolded
from idealobs.models.xray.correlated import CorrelatedCounts

DARK = 1e-30  # counts that are added to a bin, so that it has a variance when no photon arrives
FEW_COUNTS, NEARLY_POISSON = 10, 0.05  # with so few, a bin's variance must be so near its mean
LEAST_DISPERSION = 0.25  # of a bin, given those that share its photons
RARE = 0.01  # of the rays may be beyond a law's reach
AT_ONCE = 2**15  # sums, so that what is made of them stays in the processor's cache
MAX_CORRELATED = 32  # measurements of one exposure

type Law = tuple[Any, tuple[Any, ...]]  # a PyMC distribution, and its parameters


@dataclass(frozen=True, eq=False)
class Readout(ABC):
    """What a detector makes of one exposure. `weights` is (sum, energy), on the beam's energies."""

    labels: tuple[str, ...]
    weights: Any

    independent: ClassVar[bool] = False
    groups: ClassVar[int] = (
        0  # if the sums are only so many groups, each with one for a measurement
    )
    data: ClassVar[tuple[str, ...]] = ()  # the fields that enter a model as pm.Data

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def sums(self) -> int:
        """How many there are. The weights may be a tensor, which has no length."""
        return self.groups * self.size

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
        if self.size > MAX_CORRELATED:
            raise ValueError(f"the limit is {MAX_CORRELATED} bins, where they are correlated")
        mean = self.mean(sums) + DARK
        unmixing, variances = decorrelated(self.covariance(sums), self.size)
        return CorrelatedCounts, (mean, variances / mean, unmixing)

    def near(self, sums: np.ndarray) -> Self:
        """A readout whose density is quicker, and nearly the same at most of these (ray, sum)."""
        return self

    def check(self, y: np.ndarray) -> None:
        check_counts(y)

    def check_flux(self, sums: np.ndarray) -> None:
        """Raise if the law's density is not that of the physics, for these (ray, sum)."""
        mean, dispersion, _ = self.law(sums)[1]
        few = (mean < FEW_COUNTS) & (abs(dispersion - 1) > NEARLY_POISSON)
        if (share := few.any(1).mean()) > RARE:
            raise ValueError(
                f"in {share:.0%} of the rays, a bin that shares its photons has under {FEW_COUNTS} "
                f"counts, most often {self.labels[few.sum(0).argmax()] or 'the total'}; the law of "
                "correlated counts does not hold there, so use more photons or wider bins"
            )

    def least_variance(self, y: np.ndarray) -> np.ndarray:
        """Of a measurement whose value is y, given the others."""
        return LEAST_DISPERSION * y

    def solve(self, sums: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """covariance⁻¹·v for each v in (..., k, measurement), in NumPy."""
        if self.independent or self.size == 1:
            return vectors / self.variance(sums)[..., None, :]
        return np.linalg.solve(self.covariance(sums), vectors.mT).mT

    def information(self, sums: np.ndarray, d_sums: np.ndarray) -> np.ndarray:
        """(..., k, k): the Fisher matrix that lies in the mean, in NumPy."""
        if sums.ndim > 1 and sums.size > AT_ONCE and len(sums) > 1:
            blocks = min(-(-sums.size // AT_ONCE), len(sums))
            each = (np.array_split(array, blocks) for array in (sums, d_sums))
            return np.concatenate([*map(self.information, *each)])
        slope = self.slope(sums, d_sums)
        return np.einsum("...km,...lm->...kl", slope, self.solve(sums, slope))

    @property
    def form(self) -> str:
        """Equal for readouts that make the same law of their sums."""
        return described(replace(self, labels=("",) * self.size, weights=None))

    def in_graph(self, name: str) -> Self:
        """With its numbers as data of the current model, so that other values share its code."""
        return replace(self, **{k: model_data(f"{name}_{k}", getattr(self, k)) for k in self.data})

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
        y, sums = pt.vector(shape=(self.size,)), pt.vector(shape=(self.sums,))
        distribution, parameters = self.law(sums)
        return row_function([y, sums], pm.logp(distribution.dist(*parameters), y).sum())

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_log_p"}


class Counter(Readout):
    """A photon leaves at most one count, so the bins are independent and Poisson."""

    independent, groups = True, 1

    def variance(self, sums: Any) -> Any:
        return self.mean(sums) + DARK

    def covariance(self, sums: Any) -> Any:
        return diagonal_matrix(self.variance(sums), self.size)

    def law(self, sums: Any) -> Law:
        return Counts, (sums,)

    def check_flux(self, sums: np.ndarray) -> None:
        """Poisson's law holds at any flux."""

    def least_variance(self, y: np.ndarray) -> np.ndarray:
        return y


class SharingCounter(Readout):
    """A photon can leave several counts. The sums are E[k], then the upper triangle of E[k kᵀ]."""

    @property
    def sums(self) -> int:
        return self.size * (self.size + 3) // 2

    def covariance(self, sums: Any) -> Any:
        return unfolded(sums[..., self.size :], self.size) + DARK * np.eye(self.size)
