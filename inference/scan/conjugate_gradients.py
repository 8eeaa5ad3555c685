"""Preconditioned conjugate gradients for (I + G) z = b, with a system on each last index.

SciPy's solves one system at a time. Here the systems share each pass through the projector.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np


class Iterate(NamedTuple):
    """`gain` rises to bᵀ(I + G)⁻¹b. What it lacks is at most `residual`, which is rᵀr, and
    about `lacking` if the preconditioner is good."""

    z: np.ndarray
    gain: np.ndarray
    lacking: np.ndarray
    residual: np.ndarray


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a.reshape(-1, a.shape[-1]), b.reshape(-1, b.shape[-1]))


def iterates(
    gram: Callable[[np.ndarray], np.ndarray], diagonal: np.ndarray, b: np.ndarray
) -> Iterator[Iterate]:
    """`gram` applies G, and `diagonal` is near G. The iterates never end."""
    inverse, tiny = 1 / (1 + diagonal), np.finfo(float).tiny
    z, residual, gain = np.zeros_like(b), b, np.zeros(b.shape[-1])
    direction = inverse * residual
    lacking = _dot(residual, direction)
    while True:
        image = direction + gram(direction)
        step = lacking / (_dot(direction, image) + tiny)
        z, residual, gain = z + step * direction, residual - step * image, gain + step * lacking
        before, lacking = lacking, _dot(residual, downhill := inverse * residual)
        direction = downhill + lacking / (before + tiny) * direction
        yield Iterate(z, gain, lacking, _dot(residual, residual))
