"""Detector noise, as a part that any imaging operator can be combined with."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pymc as pm
from pydantic import Field, PositiveFloat
from pytensor.tensor import TensorVariable

from idealobs.models.counts import Counts, check_counts
from idealobs.models.entry import Entry


class GaussianNoise(Entry):
    model: Literal["gaussian"] = "gaussian"
    depends_on_mean: ClassVar[bool] = False
    sd: PositiveFloat

    def add(self, name: str, mean: TensorVariable, **options: Any) -> TensorVariable:
        return pm.Normal(name, mean, pm.Data(f"{name}_noise_sd", self.sd), **options)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.sd**2, mean.shape)

    def check(self, y: np.ndarray) -> None:
        """Any finite value can occur."""


class PoissonNoise(Entry):
    model: Literal["poisson"] = "poisson"
    depends_on_mean: ClassVar[bool] = True

    def add(self, name: str, mean: TensorVariable, **options: Any) -> TensorVariable:
        return Counts(name, mean, **options)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def check(self, y: np.ndarray) -> None:
        check_counts(y)


Noise = Annotated[GaussianNoise | PoissonNoise, Field(discriminator="model")]
