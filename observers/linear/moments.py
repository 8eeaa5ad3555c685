"""The means and covariance of a source's data: all that a linear observer asks of it."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from idealobs.models.moments import Ensemble

if TYPE_CHECKING:
    from idealobs.observers.linear.channels import Channels

MAX_EXAMPLE_VALUES = 75_000_000


def flat(stack: np.ndarray) -> np.ndarray:
    return stack.reshape(len(stack), -1)


class Moments(Ensemble):
    """`signal` is the difference of the classes' means, and K the mean of their covariances."""

    scale: Any = 1.0  # what brings each measurement's noise to about one size
    count: float = np.inf  # of the training cases behind K
    ridge: float | None = None  # that `solve_each` chose, as a multiple of the mean variance

    @abstractmethod
    def solve_each(self, images: np.ndarray) -> np.ndarray:
        """K⁻¹ applied to each of a stack."""

    def between(self, templates: np.ndarray) -> np.ndarray:
        """The covariance of the templates' outputs."""
        return flat(templates) @ flat(self.covariance(templates)).T

    def variances(self, templates: np.ndarray) -> np.ndarray:
        """The diagonal of `between`."""
        return np.vecdot(flat(templates), flat(self.covariance(templates)))

    @property
    def held_out(self) -> "Moments":
        """The moments by which to judge a template that was made from these."""
        return self

    def settled(self, channels: "Channels") -> "Channels":
        """The channels, with whatever they leave open chosen to suit the data."""
        return channels


def channel_weights(covariance: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The Hotelling template on channel outputs, some of which may be constant or redundant."""
    sd = np.sqrt(np.diag(covariance))
    sd = np.where(sd > 0, sd, 1)
    return np.linalg.lstsq(covariance / sd / sd[:, None], shift / sd)[0] / sd
