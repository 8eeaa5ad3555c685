"""Detector noise, as a part that any imaging operator can be combined with.

Each kind turns the operator's output into y. Its `log_p` restates the PyMC density in NumPy, less
any term in y alone, and a test holds the two equal.
"""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pydantic import Field, NonNegativeFloat, PositiveFloat
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Entry
from idealobs.models.systems.poisson import Counts, check_counts


class NoiseModel(Entry):
    gaussian: ClassVar[bool] = False  # normal about its input, with an `sd` that is fixed
    smooth: ClassVar[bool] = False  # it has the `slopes` that Newton's method needs

    def at_dose(self, factor: float) -> Self:
        raise ValueError("this noise has no dose to change")


class Beam(NoiseModel):
    """`photons` in air, and electronic noise in photons."""

    photons: Annotated[float, Field(gt=0, le=1e13)]
    electronic_sd: NonNegativeFloat = 0

    def at_dose(self, factor: float) -> Self:
        return self.changed(photons=factor * self.photons)


class GaussianNoise(NoiseModel):
    model: Literal["gaussian"] = "gaussian"
    depends_on_mean: ClassVar[bool] = False
    gaussian = smooth = True
    sd: PositiveFloat

    def add(self, name: str, mean: TensorVariable, **options: Any) -> TensorVariable:
        return pm.Normal(name, mean, pm.Data(f"{name}_noise_sd", self.sd), **options)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.sd**2, mean.shape)

    def log_p(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return -(((y - mean) / self.sd) ** 2) / 2

    def slopes(self, y: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The derivative of `log_p`, its negative second derivative, and the expectation of
        that."""
        weight = 1 / self.variance(mean)
        return (y - mean) * weight, weight, weight

    def check(self, y: np.ndarray) -> None:
        """Any finite value can occur."""


class UnevenNoise(GaussianNoise):
    sd: Any  # for each measurement


class PoissonNoise(NoiseModel):
    model: Literal["poisson"] = "poisson"
    depends_on_mean: ClassVar[bool] = True

    def add(self, name: str, mean: TensorVariable, **options: Any) -> TensorVariable:
        return Counts(name, mean, **options)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def log_p(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return y * np.log(np.maximum(mean, 1e-300)) - mean

    def check(self, y: np.ndarray) -> None:
        check_counts(y)


class Transmission(Beam):
    """y ~ Poisson(photons · exp(−l) + electronic_sd²) for a line integral l: the shifted Poisson
    model, which has the variance of a count plus electronic noise."""

    model: Literal["transmission"] = "transmission"
    smooth = True
    depends_on_mean: ClassVar[bool] = True

    def add(self, name: str, line: TensorVariable, **options: Any) -> TensorVariable:
        photons, sd = (
            pm.Data(f"{name}_{k}", getattr(self, k)) for k in ("photons", "electronic_sd")
        )
        return Counts(name, photons * pt.exp(-line) + sd**2, **options)

    def log_p(self, y: np.ndarray, line: np.ndarray) -> np.ndarray:
        mean = self.photons * np.exp(-line) + self.electronic_sd**2 + 1e-300
        return y * np.log(mean / np.maximum(y, 1)) - (mean - y)

    def slopes(self, y: np.ndarray, line: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        photons = self.photons * np.exp(-line)
        share = photons / (photons + self.electronic_sd**2 + 1e-300)
        return photons - y * share, photons - y * share * (1 - share), photons * share

    def skews(self, y: np.ndarray, line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The third and fourth derivatives of `log_p`."""
        photons = self.photons * np.exp(-line)
        share = photons / (photons + self.electronic_sd**2 + 1e-300)
        both = share * (1 - share)
        return photons - y * both * (1 - 2 * share), y * both * (1 - 6 * both) - photons

    def check(self, y: np.ndarray) -> None:
        check_counts(y)


class LogTransmission(Beam):
    """y = l + normal noise of variance (N + electronic_sd²) / N², with N = photons · exp(−l̄) for
    the population's mean line integral l̄: the usual model of CT data after the logarithm."""

    model: Literal["log-transmission"] = "log-transmission"

    def through(self, line: np.ndarray) -> UnevenNoise:
        if abs(line).max() > 50:
            raise ValueError(
                f"the mean line integral reaches {abs(line).max():.3g}; attenuation is in 1/mm"
            )
        photons = self.photons * np.exp(-line)
        return UnevenNoise(sd=np.sqrt(photons + self.electronic_sd**2) / photons)


Noise = Annotated[GaussianNoise | PoissonNoise, Field(discriminator="model")]
AnyNoise = Annotated[
    GaussianNoise | PoissonNoise | Transmission | LogTransmission, Field(discriminator="model")
]
