"""Checks of the arrays that users hand in, with errors that point at the bad value."""

import numpy as np
from numpy.typing import ArrayLike


class BadValue(ValueError):
    """One value that cannot be used. A reader can turn `index` into a place in its file."""

    def __init__(self, index: tuple[int, ...], problem: str) -> None:
        super().__init__(f"at index {list(index)}: {problem}")
        self.index, self.problem = index, problem


def refuse(cases: np.ndarray, bad: np.ndarray, reason: str) -> None:
    if bad.any():
        index = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
        raise BadValue(index, f"{cases[index]:.15g} {reason}")


def checked_rows(values: ArrayLike, columns: tuple[str, ...]) -> np.ndarray:
    """One case, or a row for each case, as a finite float64 array of shape (cases, columns)."""
    cases = np.atleast_2d(np.asarray(values, dtype=float))
    if cases.ndim != 2 or cases.shape[1] != len(columns):
        found = f"{cases.shape[1]}" if cases.ndim == 2 else f"an array of shape {cases.shape}"
        names = f" ({', '.join(map(str, columns))})" if len(columns) <= 20 else ""
        raise ValueError(f"expected {len(columns)} column(s) for each case{names}, found {found}")
    return _finite(cases)


def checked_images(values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """One image, a stack, or a row of pixels for each, as finite float64 (cases, rows, columns)."""
    images = np.asarray(values, dtype=float)
    if shape not in (images.shape, images.shape[1:]) and images.shape[1:] != (np.prod(shape),):
        raise ValueError(
            f"expected images of {' × '.join(map(str, shape))} pixels, stacked along the first "
            f"axis; found an array of shape {images.shape}"
        )
    return _finite(np.ascontiguousarray(images).reshape(-1, *shape))


def _finite(cases: np.ndarray) -> np.ndarray:
    if len(cases) == 0:
        raise ValueError("there are no cases")
    refuse(cases, ~np.isfinite(cases), "is not a finite number")
    return cases
