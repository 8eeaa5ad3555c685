"""A user's own linear operator on pixels, as a stage and as a system."""

from math import prod
from threading import Lock
from typing import Annotated, Any

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationInfo,
    field_validator,
)
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from idealobs.models._core.parameters import Entry, checksum, path_from, read_named_file
from idealobs.models._core.random_streams import stream
from idealobs.models.space import Axis, Space
from idealobs.models.systems.staged import ImageSystem
from idealobs.models.systems.stages import ArrayStage, Stage

MAX_MEASUREMENTS = 2**20

_one_at_a_time = Lock()  # a user's operator need not be safe in threads


def _stated(operator: LinearOperator, info: SerializationInfo) -> str:
    """By its checksum, or with a folder as the context, by the path of its file from there."""
    if info.context and (file := getattr(getattr(operator, "A", None), "file", None)):
        return path_from(info.context, file)
    probe = operator.matvec(stream(0, "probe").normal(size=operator.shape[1]))
    return f"{operator.shape} {checksum(np.asarray(probe, np.float32))}"


class _Matrix(Entry):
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


class OperatorProduct(_Matrix, ArrayStage):
    """Any sparse matrix, array or SciPy `LinearOperator`.

    Parameters
    ----------
    matrix
        The operator, with a column for each input, row by row. A study file gives `file`, from
        `scipy.sparse.save_npz`.
    """

    def output(self, space: Space) -> Space:
        if (pixels := prod(space.shape)) != self.matrix.shape[1]:
            raise ValueError(f"the matrix has {self.matrix.shape[1]} columns, for {pixels} pixels")
        return Space((Axis("measurement", range(self.matrix.shape[0])),))

    def forward(self, stack: np.ndarray, space: Space) -> np.ndarray:
        with _one_at_a_time:
            return np.array(self.matrix.matmat(stack.reshape(len(stack), -1).T)).T

    def adjoint(self, stack: np.ndarray, space: Space) -> np.ndarray:
        with _one_at_a_time:
            return np.array(self.matrix.rmatmat(stack.T)).T.reshape(-1, *space.shape)


class Operator(_Matrix, ImageSystem):
    """y = noise(H x), for any sparse matrix, array or SciPy `LinearOperator` H.

    Parameters
    ----------
    matrix
        H, with a column for each pixel, row by row. A study file gives `file`, from
        `scipy.sparse.save_npz`.
    noise
        The law of each measurement.
    size
        The image's rows and columns. It is taken from the object if it is left out.
    """

    def chain(self) -> tuple[Stage, ...]:
        return (OperatorProduct.model_construct(matrix=self.matrix),)

    @property
    def coords(self) -> dict[str, Any]:
        return super().coords if self.takes else {"measurement": range(self.matrix.shape[0])}
