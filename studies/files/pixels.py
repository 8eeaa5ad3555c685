"""What the readers of image files share."""

from typing import NamedTuple

import numpy as np

MAX_PIXELS = 1_000_000_000  # in a stack that must be read whole


class Placed(NamedTuple):
    """Values (..., row, column), and the matrix that takes (column, row, slice, 1) to mm towards
    the patient's right, front and head."""

    values: np.ndarray
    affine: np.ndarray


def check_pixels(count: int) -> None:
    if count > MAX_PIXELS:
        raise ValueError(
            f"the limit is {MAX_PIXELS:,} pixels; a larger stack must be one .npy file"
        )


def as_stack(array: np.ndarray) -> np.ndarray:
    if array.ndim not in (2, 3) or array.dtype.kind not in "iuf" or not array.size:
        raise ValueError(f"expected greyscale images, found {array.dtype} of shape {array.shape}")
    return array if array.ndim == 3 else array[None]
