"""A linear detector with Gaussian noise."""

from typing import Any, Self

import numpy as np
import pymc as pm
from pydantic import PositiveFloat, model_validator
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Matrix
from idealobs.models.space import Space
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import LinearGaussian, Monotone


class Linear(System):
    """y = Hx + n,  n ~ N(0, noise_sd² I).

    H is `matrix`, with a row for each measurement, or [[cos θ, sin θ]] for θ = `angle_deg`: the
    one-pixel detector of Xu and Noo's toy problem.
    """

    matrix: Matrix | None = None
    angle_deg: float | None = None
    noise_sd: PositiveFloat

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.matrix is None) == (self.angle_deg is None):
            raise ValueError("give either matrix or angle_deg")
        return self

    @property
    def response(self) -> np.ndarray:
        if self.matrix is not None:
            return self.matrix
        angle = np.radians(self.angle_deg or 0)
        return np.array([[np.cos(angle), np.sin(angle)]])

    @property
    def coords(self) -> dict[str, Any]:
        return {"measurement": tuple(f"y{row}" for row in range(len(self.response)))}

    def on(self, space: Space) -> Self:
        if (columns := self.response.shape[1]) != len(variables := space.variables):
            raise ValueError(
                f"the detector weighs {columns} variables, but the object has "
                f"{len(variables)} ({', '.join(variables)})"
            )
        return self

    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        response = pm.Data(f"{name}_response", self.response)
        noise_sd = pm.Data(f"{name}_noise_sd", self.noise_sd)
        return pm.Normal(
            name, x @ response.T, noise_sd, observed=observed, dims=self._dims(name, dims)
        )

    def linear_gaussian(self) -> LinearGaussian:
        return LinearGaussian(self.response, self.noise_sd**2 * np.eye(len(self.response)))

    def monotone(self) -> Monotone:
        peak = -np.linalg.slogdet(2 * np.pi * self.linear_gaussian().covariance)[1] / 2
        return Monotone(lambda y: np.full(len(y), peak), lambda objects: self)
