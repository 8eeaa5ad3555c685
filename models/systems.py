"""The interface of an imaging system: the likelihood p(y | x)."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from idealobs.models.entry import Entry


class System(Entry):
    """Physical parameters enter the model as `pm.Data`, so one compilation serves all values."""

    @property
    @abstractmethod
    def measurements(self) -> tuple[str, ...]:
        """A label for each entry of y."""

    @abstractmethod
    def on(self, variables: tuple[str, ...]) -> Self:
        """This system, set up to image objects with these variables."""

    @abstractmethod
    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        """Add y given x to the current PyMC model. `dims` names the leading dimensions of x."""

    def linear_gaussian(self) -> tuple[np.ndarray, np.ndarray] | None:
        """(H, K) if y ~ N(Hx, K)."""
        return None

    def checked(self, y: ArrayLike) -> np.ndarray:
        """`y` as float64 of shape (cases, measurements), or an error that names the bad value."""
        return checked_cases(y, self.measurements)

    def _dims(self, name: str, dims: tuple[str, ...]) -> tuple[str, ...]:
        pm.modelcontext(None).add_coord(f"{name}_measurement", self.measurements)
        return (*dims, f"{name}_measurement")


def checked_cases(values: ArrayLike, columns: tuple[str, ...]) -> np.ndarray:
    """One case, or a row for each case, as a finite float64 array of shape (cases, columns)."""
    cases = np.atleast_2d(np.asarray(values, dtype=float))
    if cases.ndim != 2 or cases.shape[1] != len(columns):
        found = f"{cases.shape[1]}" if cases.ndim == 2 else f"an array of shape {cases.shape}"
        raise ValueError(
            f"expected {len(columns)} column(s) for each case ({', '.join(columns)}), found {found}"
        )
    if len(cases) == 0:
        raise ValueError("there are no cases")
    refuse(cases, ~np.isfinite(cases), "is not a finite number")
    return cases


class BadValue(ValueError):
    """One value that cannot be used. A reader can turn `case` into a line of its file."""

    def __init__(self, case: int, column: int, problem: str) -> None:
        super().__init__(f"at index [{case}, {column}]: {problem}")
        self.case, self.column, self.problem = case, column, problem


def refuse(cases: np.ndarray, bad: np.ndarray, reason: str) -> None:
    if bad.any():
        case, column = map(int, np.unravel_index(bad.argmax(), bad.shape))
        raise BadValue(case, column, f"{cases[case, column]:.15g} {reason}")
