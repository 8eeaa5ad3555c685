"""A dense matrix as a stage, and the linear detector with Gaussian noise that is made of it."""

from math import prod
from typing import Annotated, Self

import numpy as np
from pydantic import model_validator
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Matrix, Positive, Real
from idealobs.models._core.prior_graphs import model_data
from idealobs.models._core.priors import may_vary
from idealobs.models._core.symbolic import maths
from idealobs.models.space import QUANTITIES, Axis, Space
from idealobs.models.systems.noise import GaussianNoise, NoiseLaw
from idealobs.models.systems.staged import StagedSystem
from idealobs.models.systems.stages import LinearMap, Stage


class MatrixProduct(Stage):
    """Weighted sums of all the input's values, taken row by row.

    Parameters
    ----------
    matrix
        The weights, with a row for each output and a column for each input. They turn the input's
        units into the output's.
    """

    linear = True

    matrix: Annotated[Matrix, may_vary]

    def output(self, space: Space) -> Space:
        rows, columns = self.matrix.shape
        if columns != (count := prod(space.shape)):
            what = space if space.kind == QUANTITIES else f"({space})"
            raise ValueError(
                f"the detector weighs {columns} variables, but the object has {count} {what}"
            )
        return Space((Axis("measurement", tuple(f"y{row}" for row in range(rows))),))

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        flat = x if space.ndim == 1 else x.flatten(x.ndim - space.ndim + 1)
        return flat @ model_data(f"{name}_response", self.matrix).T

    def operator(self, space: Space) -> LinearMap:
        return LinearMap(
            lambda x: x.reshape(len(x), -1) @ self.matrix.T,
            lambda y: (y @ self.matrix).reshape(-1, *space.shape),
        )


class Linear(StagedSystem):
    """y = Hx + n,  n ~ N(0, noise_sd² I).

    Parameters
    ----------
    matrix
        H, with a row for each measurement and a column for each variable or pixel. It turns the
        object's units into the data's units.
    angle_deg
        In place of `matrix`, the θ of H = [[cos θ, sin θ]], in degrees. That is the one-pixel
        detector of Xu and Noo's toy problem.
    noise_sd
        The SD of each measurement's noise, in the units of y.
    """

    matrix: Annotated[Matrix, may_vary] | None = None
    angle_deg: Real | None = None
    noise_sd: Positive

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.matrix is None) == (self.angle_deg is None):
            raise ValueError("give either matrix or angle_deg")
        return self

    @property
    def response(self) -> np.ndarray:
        if self.angle_deg is None:
            return self.matrix  # type: ignore[return-value]
        xp, angle = maths(self.angle_deg), self.angle_deg * np.pi / 180
        return xp.asarray([[xp.cos(angle), xp.sin(angle)]])

    @property
    def input_space(self) -> Space:
        return self.takes or self._unlabelled(self.response.shape[1:])

    def chain(self) -> tuple[Stage, ...]:
        return (MatrixProduct.model_construct(matrix=self.response),)

    def law(self) -> NoiseLaw:
        return GaussianNoise(sd=self.noise_sd)
