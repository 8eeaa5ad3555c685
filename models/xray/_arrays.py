"""Array code that is written once, for NumPy, JAX and PyTensor alike."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable


def namespace(*arrays: Any) -> Any:
    """The module whose functions suit all these arrays."""
    if any(isinstance(array, Variable) for array in arrays):
        return pt
    others = (a for a in arrays if not isinstance(a, np.ndarray | np.generic | float | int))
    return next((array.__array_namespace__() for array in others), np)


def outer(a: Any, b: Any) -> Any:
    return a[..., :, None] * b[..., None, :]


def diagonal_matrix(values: Any, size: int) -> Any:
    return values[..., None] * np.eye(size)


def unfolded(upper: Any, size: int) -> Any:
    """The symmetric matrices whose upper triangles lie along the last axis, row by row."""
    places = np.zeros((size, size), int)
    rows, columns = np.triu_indices(size)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return upper[..., places]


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
    return unmixing, namespace(covariance).stack(variances, axis=-1)
