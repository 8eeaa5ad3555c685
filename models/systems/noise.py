"""Noise laws: how the last stage's output becomes measurements. Any goes with any stages."""

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pymc as pm
from pydantic import Field
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Entry, Nonnegative, Positive
from idealobs.models._core.prior_graphs import model_data
from idealobs.models._core.priors import may_vary, scaled
from idealobs.models._core.symbolic import is_tensor, maths
from idealobs.models.space import Space
from idealobs.models.systems.poisson import Counts, check_counts, poisson_log_p
from idealobs.models.zoo import registered


class NoiseLaw(Entry):
    """The distribution of the measurements, given the last stage's output. A subclass writes `add`.

    The zoo's `pointwise` laws also give their `log_p` in NumPy, less any term in y alone, and its
    derivatives, for the methods that work on large images.
    """

    pointwise: ClassVar[bool] = False
    gaussian: ClassVar[bool] = False  # normal about its input, with an `sd` that is fixed
    smooth: ClassVar[bool] = False  # it has the `slopes` that Newton's method needs
    stationary: ClassVar[bool] = False  # its input is the mean, and it is the same in every pixel
    depends_on_mean: ClassVar[bool] = True
    needs_mean: ClassVar[bool] = False  # it must be told the population's mean input, by `around`

    @abstractmethod
    def add(self, name: str, mean: TensorVariable, **options: Any) -> TensorVariable:
        """Add y to the current PyMC model. `options` are a distribution's `observed` and `dims`."""

    def output(self, space: Space) -> Space:
        """The space of y, given that of its input."""
        return space

    def around(self, mean: np.ndarray) -> Self:
        return self

    def check(self, y: np.ndarray) -> None:
        """Raise if a value cannot occur."""

    def at_dose(self, factor: float) -> Self:
        raise ValueError("this noise has no dose to change")

    def shared_by(self, views: int) -> Self:
        """The law of one view, if this one states the dose of them all."""
        return self


AnyNoise = Annotated[NoiseLaw, registered("noise")]


class _Normal(NoiseLaw):
    pointwise = gaussian = smooth = True
    depends_on_mean = False

    if TYPE_CHECKING:

        @property
        def sd(self) -> Any: ...

    def add(self, name: str, mean: TensorVariable, **options: Any) -> TensorVariable:
        sd = self.in_graph(f"{name}_noise").sd
        return pm.Normal(name, mean, model_data(f"{name}_noise_sd", sd), **options)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.sd**2, mean.shape)

    def log_p(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return -(((y - mean) / self.sd) ** 2) / 2

    def slopes(self, y: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The derivative of `log_p`, its negative second derivative, and the expectation of
        that."""
        weight = 1 / self.variance(mean)
        return (y - mean) * weight, weight, weight


class GaussianNoise(_Normal):
    """Independent normal noise of one size.

    Parameters
    ----------
    sd
        The SD of each measurement, in its own units. Complex data have this much in each part.
    """

    stationary = True

    model: Literal["gaussian"] = "gaussian"
    sd: Positive


def without_tails(mean: TensorVariable) -> TensorVariable:
    """Where an object is empty, the far tail of a negative signal must not count as negative."""
    return mean * ~((mean < 0) & (mean > -1e-6))


class PoissonNoise(NoiseLaw):
    """Independent Poisson counts, whose means are the last stage's output."""

    pointwise = stationary = True

    model: Literal["poisson"] = "poisson"

    def add(self, name: str, mean: TensorVariable, **options: Any) -> TensorVariable:
        return Counts(name, without_tails(mean), **options)

    def output(self, space: Space) -> Space:
        if space.is_complex:
            raise ValueError("complex data cannot be counts; use Gaussian noise")
        return space

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def log_p(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return poisson_log_p(y, np.maximum(mean, 0))

    def check(self, y: np.ndarray) -> None:
        check_counts(y)


class _Beam(NoiseLaw):
    photons: Annotated[float, Field(gt=0, le=1e13), may_vary]
    electronic_sd: Nonnegative = 0

    def at_dose(self, factor: float) -> Self:
        return self.changed(photons=scaled(self.photons, factor))

    def shared_by(self, views: int) -> Self:
        return self.at_dose(1 / views)


def _counts(photons: Any, electronic_sd: Any, line: Any) -> tuple[Any, Any]:
    """The photons that pass a line integral, and the variance of their reading."""
    passing = photons * maths(line).exp(-line)
    return passing, passing + electronic_sd**2


class Transmission(_Beam):
    """y ~ Poisson(photons · exp(−l) + electronic_sd²) for a line integral l: the shifted Poisson
    model, which has the variance of a count plus electronic noise.

    Parameters
    ----------
    photons
        The mean number of photons that a ray counts in air.
    electronic_sd
        The SD of the electronic noise, in photons.
    """

    pointwise = smooth = True

    model: Literal["transmission"] = "transmission"

    def add(self, name: str, mean: TensorVariable, **options: Any) -> TensorVariable:
        beam = (model_data(f"{name}_{k}", getattr(self, k)) for k in ("photons", "electronic_sd"))
        return Counts(name, _counts(*beam, mean)[1], **options)  # type: ignore[call-arg]

    def log_p(self, y: np.ndarray, line: np.ndarray) -> np.ndarray:
        return poisson_log_p(y, _counts(self.photons, self.electronic_sd, line)[1])

    def _share(self, line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        photons, mean = _counts(self.photons, self.electronic_sd, line)
        return photons, photons / (mean + 1e-300)

    def slopes(self, y: np.ndarray, line: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        photons, share = self._share(line)
        return photons - y * share, photons - y * share * (1 - share), photons * share

    def skews(self, y: np.ndarray, line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The third and fourth derivatives of `log_p`."""
        photons, share = self._share(line)
        both = share * (1 - share)
        return photons - y * both * (1 - 2 * share), y * both * (1 - 6 * both) - photons

    def check(self, y: np.ndarray) -> None:
        check_counts(y)


class LogTransmission(_Beam, _Normal):
    """y = l + normal noise of variance (N + electronic_sd²) / N², with N = photons · exp(−l̄) for
    the population's mean line integral l̄: the usual model of CT data after the logarithm.

    Parameters
    ----------
    photons
        The mean number of photons that a ray counts in air.
    electronic_sd
        The SD of the electronic noise, in photons.
    """

    needs_mean = True

    model: Literal["log-transmission"] = "log-transmission"
    line: Any = Field(default=None, exclude=True, repr=False)

    def around(self, mean: np.ndarray) -> Self:
        if not is_tensor(mean) and abs(mean).max() > 50:
            raise ValueError(
                f"the mean line integral reaches {abs(mean).max():.3g}; attenuation is in 1/mm"
            )
        return self.model_copy(update={"line": mean})

    @cached_property
    def sd(self) -> Any:
        photons, variance = _counts(self.photons, self.electronic_sd, self.line)
        return variance**0.5 / photons
