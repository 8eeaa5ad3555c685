"""What is to be estimated once the signal is detected, and what an estimate is worth.

The ideal observer reports the estimate with the highest expected utility, and rates the case by the
likelihood ratio times that utility. Localisation is the case of a place and a utility of 0 or 1.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, model_validator
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from idealobs.models._core.parameters import Entry, position
from idealobs.models.custom.from_pymc import UsersCode
from idealobs.models.custom.functions import Function
from idealobs.models.space import BLOB_VARIABLES

type Decide = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Goal(Entry):
    curve: ClassVar[str] = "eroc"

    @abstractmethod
    def parameter(self, signals: np.ndarray, variables: tuple[str, ...]) -> np.ndarray:
        """What is estimated, (case, number), of signals (case, variable)."""

    @abstractmethod
    def utility(self, estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """From 0 to 1, for each row."""

    def _worth(self, estimates: np.ndarray, values: np.ndarray) -> Any:
        """The matrix of each estimate's utility for each true value."""
        return np.array(
            [self.utility(np.broadcast_to(one, values.shape), values) for one in estimates]
        )

    def decider(self, support: np.ndarray, variables: tuple[str, ...]) -> Decide:
        """The function from each case's chances over the signal's `support` to its best estimate
        and that one's expected utility. An estimate is a value that the signal can take, or the
        midpoint of two neighbouring ones."""
        values, places = np.unique(self.parameter(support, variables), axis=0, return_inverse=True)
        neighbours = KDTree(values).query(
            values, range(1, min(3 ** values.shape[1], len(values)) + 1)
        )[1]
        midpoints = ((values[:, None] + values[neighbours]) / 2).reshape(-1, values.shape[1])
        estimates = np.unique(midpoints, axis=0)
        worth = self._worth(estimates, values)
        own, others = (
            (v - values.mean(0)) / (np.ptp(values, 0) + 1e-300) for v in (estimates, values)
        )

        def decide(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            merged = np.zeros((len(values), len(chances)))
            np.add.at(merged, places.ravel(), chances.T)
            expected = worth @ merged
            # Of equally good estimates, take the one nearest the posterior mean.
            nearness = 2 * own @ (others.T @ merged) - np.square(own).sum(1)[:, None]
            best = (expected + 1e-9 * nearness).argmax(0)
            return estimates[best], expected[best, np.arange(len(chances))]

        return decide


class Location(Goal):
    """The goal of saying where a spot is.

    Parameters
    ----------
    radius_px
        How far from the spot's centre an answer is still right, in pixels.
    """

    curve = "lroc"

    radius_px: NonNegativeFloat

    def parameter(self, signals: np.ndarray, variables: tuple[str, ...]) -> np.ndarray:
        if variables != BLOB_VARIABLES:
            raise ValueError("only a spot in an image has a location")
        return signals[:, :2]

    def utility(self, estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return 1.0 * (np.linalg.norm(estimate - truth, axis=1) <= self.radius_px + 1e-9)

    def _worth(self, estimates: np.ndarray, values: np.ndarray) -> Any:
        near = KDTree(estimates).sparse_distance_matrix(
            KDTree(values), self.radius_px + 1e-9, output_type="ndarray"
        )
        return csr_array(
            (np.ones(len(near)), (near["i"], near["j"])), (len(estimates), len(values))
        )


class Amount(UsersCode, Goal):
    """The goal of estimating how much signal there is.

    Parameters
    ----------
    variable
        What is estimated: one of the signal's variables, or a spot's `magnitude` or `width`.
    utility
        What an estimate is worth: 1 within `margin` ("window"), exp(−error² / (2 margin²))
        ("gaussian"), or always 1 ("constant").
    margin
        The error that is tolerated, in the variable's unit.
    function
        In place of `utility`, `function(estimate, truth, **parameters)` on arrays, with values from
        0 to 1.
    parameters
        Values that are passed to the functions by name.
    """

    variable: str
    shape: Literal["window", "gaussian", "constant"] | None = Field(None, alias="utility")
    margin: PositiveFloat | None = None
    function: Function | None = None

    model_config = ConfigDict(validate_by_name=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.shape is None) == (self.function is None):
            raise ValueError("give either utility or function")
        if (self.margin is None) == (self.shape in ("window", "gaussian")):
            raise ValueError("margin is needed by the window and gaussian utilities, and no others")
        return self

    def parameter(self, signals: np.ndarray, variables: tuple[str, ...]) -> np.ndarray:
        return signals[:, [position(self.variable, variables, "the signal's variables")]]

    def utility(self, estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
        if self.function is None:
            error = abs(estimate - truth)[:, 0] / (self.margin or np.inf)
            return np.exp(-(error**2) / 2) if self.shape == "gaussian" else 1.0 * (error <= 1)
        given = self.function(estimate[:, 0], truth[:, 0], **self.parameters)
        worth = np.broadcast_to(np.asarray(given, float), len(truth))
        if not ((worth >= 0) & (worth <= 1)).all():
            raise ValueError(f"{self.function.name} must give utilities from 0 to 1")
        return worth
