"""Systems that apply a linear operator to an image of pixels, and add noise."""

from abc import abstractmethod
from functools import cached_property
from threading import Lock
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import (
    ConfigDict,
    Field,
    PlainSerializer,
    PositiveFloat,
    SerializationInfo,
    ValidationInfo,
    field_validator,
)
from pytensor.tensor import TensorVariable
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from idealobs.models._core.ops import linear_map
from idealobs.models._core.parameters import checksum, path_from, read_named_file
from idealobs.models._core.random_streams import stream
from idealobs.models.objects.base import ObjectModel, PixelObject
from idealobs.models.space import PIXELS, Size, Space
from idealobs.models.systems.base import System
from idealobs.models.systems.noise import AnyNoise, Beam, LogTransmission
from idealobs.models.systems.projection import line_integrals
from idealobs.models.systems.structures import Imaging

MAX_MEASUREMENTS = 2**20

_one_at_a_time = Lock()  # a user's operator need not be safe in threads


class OperatorSystem(System):
    """y = noise(H x). A task sets `size` to its object's, and `typical` to its mean."""

    kinds = (PIXELS,)

    noise: AnyNoise
    size: Size = (64, 64)
    typical: np.ndarray | None = Field(None, exclude=True, repr=False)

    @abstractmethod
    def forward(self, images: np.ndarray) -> np.ndarray:
        """H, on a stack."""

    @abstractmethod
    def adjoint(self, data: np.ndarray) -> np.ndarray:
        """Hᵀ, on a stack."""

    @property
    def _ray_noise(self) -> Any:
        return self.noise

    @cached_property
    def _imaging(self) -> Imaging:
        noise = self._ray_noise
        if isinstance(noise, LogTransmission):
            if self.typical is None:
                raise ValueError("this noise needs the mean object; use `task.bind(system)`")
            noise = noise.through(self.forward(self.typical[None])[0])
        return Imaging(self.forward, self.adjoint, noise)

    def imaging(self) -> Imaging:
        return self._imaging

    def on(self, space: Space) -> Self:
        return self._taking("size", space.field_of_view)

    def given(self, population: ObjectModel) -> Self:
        if isinstance(self.noise, LogTransmission) and isinstance(population, PixelObject):
            typical = population.mean_image()
            return self if np.array_equal(typical, self.typical) else self.changed(typical=typical)  # type: ignore[arg-type]
        return self

    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        linear = linear_map(self.forward, self.adjoint, x, self.size, self.shape)
        return self._imaging.noise.add(name, linear, observed=observed, dims=self._dims(name, dims))

    def checked(self, y: ArrayLike) -> np.ndarray:
        values = super().checked(y)
        self._imaging.noise.check(values)
        return values

    def at_dose(self, factor: float) -> Self:
        return self.changed(noise=self.noise.at_dose(factor))


class Projector(OperatorSystem):
    """Parallel-beam line integrals of attenuation in 1/mm, at `views` even angles over 180°.

    The detector's bins are a pixel wide, and span the image's diagonal. A transmission noise's
    `photons` is what one bin gets in air over the whole scan, so more views divide the same dose.
    """

    views: Annotated[int, Field(ge=1, le=1440)]
    pixel_mm: PositiveFloat = 1

    @property
    def coords(self) -> dict[str, Any]:
        bins = int(np.ceil(np.hypot(*self.size)))
        return {"view": range(self.views), "bin": range(bins + (bins - self.size[1]) % 2)}

    @property
    def omits(self) -> list[str]:
        return ["beam hardening", "scatter", "the focal spot", "detector blur", "a bowtie"]

    @property
    def _ray_noise(self) -> Any:
        return self.noise.at_dose(1 / self.views) if isinstance(self.noise, Beam) else self.noise

    @cached_property
    def _rays(self) -> tuple[np.ndarray, np.ndarray]:
        view, place = np.indices(self.shape).reshape(2, -1, 1)
        cos, sin = np.cos(np.pi * view / self.views), np.sin(np.pi * view / self.views)
        points = (place - (self.shape[1] - 1) / 2) * np.c_[-sin, cos] + (
            np.array(self.size) - 1
        ) / 2
        return points, np.c_[cos, sin] / self.pixel_mm

    def forward(self, images: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(self._rays[0]), len(images)))
        line_integrals(
            np.array(np.moveaxis(images, 0, -1), float, order="C"), sums, *self._rays, False
        )
        return np.ascontiguousarray(sums.T).reshape(-1, *self.shape)

    def adjoint(self, data: np.ndarray) -> np.ndarray:
        maps = np.zeros((*self.size, len(data)))
        line_integrals(
            maps, np.array(data.reshape(len(data), -1).T, float, order="C"), *self._rays, True
        )
        return np.ascontiguousarray(np.moveaxis(maps, -1, 0))


def _stated(operator: LinearOperator, info: SerializationInfo) -> str:
    """By its checksum, or with a folder as the context, by the path of its file from there."""
    if info.context and (file := getattr(getattr(operator, "A", None), "file", None)):
        return path_from(info.context, file)
    probe = operator.matvec(stream(0, "probe").normal(size=operator.shape[1]))
    return f"{operator.shape} {checksum(np.asarray(probe, np.float32))}"


class Operator(OperatorSystem):
    """Any sparse matrix, array or SciPy `LinearOperator`, with a column for each pixel, row by row.

    A study file gives `file`, from `scipy.sparse.save_npz`.
    """

    model_config = ConfigDict(validate_by_name=True)

    matrix: Annotated[LinearOperator, Field(alias="file"), PlainSerializer(_stated)]

    @field_validator("matrix", mode="before")
    @classmethod
    def _checked(cls, matrix: Any, info: ValidationInfo) -> LinearOperator:
        matrix = read_named_file("sparse", info, matrix) if isinstance(matrix, str) else matrix
        if not (isinstance(matrix, LinearOperator | np.ndarray) or sparse.issparse(matrix)):
            raise ValueError("must be a sparse matrix, an array or a LinearOperator")
        operator, rng = aslinearoperator(matrix), stream(0, "adjoint")
        if (rows := operator.shape[0]) > MAX_MEASUREMENTS:
            raise ValueError(f"{rows:,} measurements are over the limit of {MAX_MEASUREMENTS:,}")
        y, x = (rng.normal(size=length) for length in operator.shape)
        try:
            forth, back = operator.matvec(x), operator.rmatvec(y)
        except NotImplementedError:
            raise ValueError("the operator needs its adjoint, rmatvec") from None
        if not abs(y @ forth - back @ x) <= 1e-5 * np.linalg.norm(forth):
            raise ValueError("the operator must be finite, and rmatvec its adjoint")
        return operator

    @property
    def coords(self) -> dict[str, Any]:
        return {"measurement": range(self.matrix.shape[0])}

    def on(self, space: Space) -> Self:
        if (pixels := np.prod(space.field_of_view or 0)) != self.matrix.shape[1]:
            raise ValueError(f"the matrix has {self.matrix.shape[1]} columns, for {pixels} pixels")
        return super().on(space)

    def forward(self, images: np.ndarray) -> np.ndarray:
        with _one_at_a_time:
            return np.array(self.matrix.matmat(images.reshape(len(images), -1).T)).T

    def adjoint(self, data: np.ndarray) -> np.ndarray:
        with _one_at_a_time:
            return np.array(self.matrix.rmatmat(data.T)).T.reshape(-1, *self.size)
