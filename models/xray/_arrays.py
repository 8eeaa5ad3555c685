"""Stacks of small matrices, in NumPy and PyTensor alike."""

from typing import Any

import numpy as np

from idealobs.models._core.symbolic import is_tensor, maths


def outer(a: Any, b: Any) -> Any:
    return a[..., :, None] * b[..., None, :]


def times(rows: Any, matrix: Any) -> Any:
    """rows @ matrix as one large product, where NumPy's `@` would make many small ones."""
    return rows @ matrix if is_tensor([rows, matrix]) else np.tensordot(rows, matrix, 1)


def diagonal_matrix(values: Any, size: int) -> Any:
    return values[..., None] * np.eye(size)


def upper(matrices: Any, size: int) -> Any:
    """(energy, size, size) → (entry of the upper triangle, energy)."""
    return matrices[:, *np.triu_indices(size)].T


def unfolded(entries: Any, size: int) -> Any:
    """The symmetric matrices whose upper triangles lie along the last axis, row by row."""
    places = np.zeros((size, size), int)
    rows, columns = np.triu_indices(size)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return entries[..., places]


def decorrelated(covariance: Any, size: int) -> tuple[Any, Any]:
    """W, lower triangular with ones on its diagonal, and the variances of the uncorrelated W·y.

    Row i of W·y is what is left of y_i after its regression on the measurements before it.
    """
    unmixing, variances = np.eye(size) + 0 * covariance, []
    for i in range(size):
        variances.append(covariance[..., i, i])
        gain = covariance[..., i] / variances[i][..., None] * (np.arange(size) > i)
        unmixing = unmixing - outer(gain, unmixing[..., i, :])
        covariance = covariance - outer(gain, covariance[..., i, :])
    return unmixing, maths(covariance).stack(variances, axis=-1)
