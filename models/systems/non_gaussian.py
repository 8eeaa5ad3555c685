"""Noise that is neither normal nor a plain count: Laplace's, and counts read with some error."""

from functools import cache
from typing import Any, Literal, Self

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import log_ndtr

from idealobs.models._core.floats import in_float64
from idealobs.models._core.parameters import Positive
from idealobs.models._core.prior_graphs import model_data
from idealobs.models._core.priors import scaled
from idealobs.models._core.random_streams import NUMPY
from idealobs.models.space import Space
from idealobs.models.systems.noise import NoiseLaw, PoissonNoise, without_tails
from idealobs.models.xray.integrated import Integrated


def laplace_quantile(mean: np.ndarray, scale: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The value at the same quantile as the standard normal `z`."""
    return mean - scale * np.sign(z) * (np.log(2) + log_ndtr(-abs(z)))


class LaplaceNoise(NoiseLaw):
    """Independent noise of density exp(−√2 |n| / sd) / (√2 sd), whose tails are heavy.

    Parameters
    ----------
    sd
        The SD of each measurement, in its own units.
    """

    pointwise, depends_on_mean = True, False

    model: Literal["laplace"] = "laplace"
    sd: Positive

    def add(self, name: str, mean: TensorVariable, **options: Any) -> TensorVariable:
        sd = model_data(f"{name}_noise_sd", self.sd)
        return pm.Laplace(name, mean, sd / np.sqrt(2), **options)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.sd**2, mean.shape)

    def log_p(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return -np.sqrt(2) * abs(y - mean) / self.sd


def _readings(mean: Any, gain: Any, sd: Any) -> tuple[Any, ...]:
    """The parameters of an integrating detector whose photons all have the energy `gain`."""
    return mean, mean / gain, mean * gain, sd


@cache
@in_float64
def _log_density() -> Any:
    y, mean, gain, sd = pt.vector("y"), pt.vector("mean"), pt.scalar("gain"), pt.scalar("sd")
    log_p = Integrated.logp(y, *_readings(mean, gain, sd))
    return pytensor.function([y, mean, gain, sd], log_p, mode=NUMPY)


class PoissonGaussianNoise(NoiseLaw):
    """y = gain · Poisson(mean / gain) + N(0, sd²): photons, and the noise of reading them out.

    Parameters
    ----------
    sd
        The SD of the normal part, in the units of y.
    gain
        What one photon adds to y, in the data's units.
    """

    pointwise = True

    model: Literal["poisson-gaussian"] = "poisson-gaussian"
    sd: Positive
    gain: Positive = 1

    def add(self, name: str, mean: TensorVariable, **options: Any) -> TensorVariable:
        gain, sd = (model_data(f"{name}_noise_{k}", getattr(self, k)) for k in ("gain", "sd"))
        return Integrated(name, *_readings(without_tails(mean), gain, sd), **options)

    def output(self, space: Space) -> Space:
        return PoissonNoise().output(space)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return self.gain * mean + self.sd**2

    def log_p(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        y, mean = np.broadcast_arrays(np.asarray(y, float), np.maximum(mean, 0.0))
        # A compiled function keeps its inputs in itself, so each call has a copy.
        found = _log_density().copy()(y.ravel(), mean.ravel(), float(self.gain), float(self.sd))
        return found.reshape(y.shape)

    def at_dose(self, factor: float) -> Self:
        """More photons make the same mean, and the readout's noise stays as many photons."""
        return self.changed(gain=scaled(self.gain, 1 / factor), sd=scaled(self.sd, 1 / factor))
