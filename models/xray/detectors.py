"""X-ray detectors: what a photon of each energy adds to each measurement.

A photon is recorded at most once, so a Poisson beam gives independent measurements.
"""

from abc import abstractmethod
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pydantic import Field, model_validator
from pytensor.tensor import TensorVariable
from scipy.special import pdtr

from idealobs.models._core.parameters import Entry, Nonnegative, from_file
from idealobs.models._core.prior_graphs import model_data
from idealobs.models._core.priors import nominal
from idealobs.models._core.symbolic import maths
from idealobs.models.space import Axis, Space
from idealobs.models.systems.noise import NoiseLaw, PoissonNoise
from idealobs.models.xray.attenuation import Layers, transmission
from idealobs.models.xray.integrated import Integrated
from idealobs.models.xray.response import Response, share_above
from idealobs.models.xray.tube import Spectrum
from idealobs.models.zoo import registered

FWHM_IN_SDS = np.sqrt(8 * np.log(2))
FINEST_KEV = 1.0  # the least noise of an integrator: a spectrum's bins are no finer
SOFTEST_KEV = 10  # below the mean energy of any beam that has crossed a patient
SMOOTHING_KEV = 60  # this much noise hides the shape of any spectrum
FEW_PHOTONS, RARE = 3, 0.01
PASSING, SCATTERING = "photons that pass the sensor", "Compton scatter in the sensor"

FAR_KEV = 1e9  # an open end of a bin; at infinity its derivatives would not be numbers


def _absorbed(sensor_mm: Layers | None, energy_kev: np.ndarray) -> np.ndarray:
    return 1 - transmission(sensor_mm, energy_kev) if sensor_mm else np.ones(len(energy_kev))


class Detector(Entry):
    """What the photons of each energy add to each measurement. A subclass writes `chances`.

    Unless it says otherwise, a measurement is a Poisson count of the photons that it records.
    """

    powers: ClassVar[tuple[int, ...]] = (0,)  # its law takes the recorded photons' sums of Eᵏ

    @abstractmethod
    def chances(self, beam: Spectrum, thresholds_kev: np.ndarray | None) -> dict[str, np.ndarray]:
        """For each measurement, by label: the chance that a photon of each energy is recorded."""

    def law(self) -> NoiseLaw:
        return PoissonNoise()

    def least_variance(self, y: np.ndarray) -> np.ndarray:
        """Of a measurement whose mean is y."""
        return y

    def check_flux(self, recorded: Callable[[int], np.ndarray]) -> None:
        """Raise if its law does not hold. `recorded(k)` is the sum of Eᵏ for some patients."""

    @property
    def omits(self) -> list[str]:
        """The physics of a real detector that it leaves out, for the report."""
        return []


AnyDetector = Annotated[Detector, registered("detector")]


class PhotonCounting(Detector):
    """y ~ Poisson. The recorded energy is the photon's own, or normal about it with
    `resolution_fwhm_kev`, or drawn from `response`. Without `sensor_mm` no photon escapes."""

    model: Literal["photon-counting"] = "photon-counting"

    sensor_mm: Layers | None = None
    resolution_fwhm_kev: Nonnegative = 0
    response: Annotated[Response | None, from_file("response")] = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.response and self.resolution_fwhm_kev:
            raise ValueError("a response includes the resolution; give only one of them")
        return self

    def chances(self, beam: Spectrum, thresholds_kev: np.ndarray | None) -> dict[str, np.ndarray]:
        lower = np.array([-FAR_KEV]) if thresholds_kev is None else thresholds_kev
        xp = maths(lower, self.resolution_fwhm_kev)
        edges = xp.concatenate([lower, np.array([FAR_KEV])])
        if self.response:
            above = self.response.above(beam, edges)
        elif nominal(self.resolution_fwhm_kev):
            sd = self.resolution_fwhm_kev / FWHM_IN_SDS
            above = xp.ndtr((beam.energy_kev - edges[:, None]) / sd)
        else:
            above = share_above(beam.energy_kev, beam.bin_kev, edges)
        bins = _absorbed(self.sensor_mm, beam.energy_kev) * xp.maximum(above[:-1] - above[1:], 0)
        if thresholds_kev is None:
            return {"": bins[0]}
        named = pairwise([*nominal(thresholds_kev), np.inf])
        return {f"[{low:g}, {high:g}) keV": bins[k] for k, (low, high) in enumerate(named)}

    @property
    def omits(self) -> list[str]:
        sharing = [] if self.response else ["charge sharing", "K-escape"]
        blur = [] if self.response or self.resolution_fwhm_kev else ["finite energy resolution"]
        escape = [] if self.response else [SCATTERING if self.sensor_mm else PASSING]
        return ["pile-up", "dead time", "double counting", *sharing, *blur, *escape]


class Layer(Entry):
    """One sensor of a stack, behind any `filters_mm` that lie between it and the one before."""

    sensor_mm: Annotated[Layers, Field(min_length=1)]
    filters_mm: Layers = Field(default_factory=dict)


class IntegratedNoise(NoiseLaw):
    """The energy that is collected, given each measurement's sums of E, of 1 and of E² in turn."""

    electronic_kev: Nonnegative

    def output(self, space: Space) -> Space:
        labels = space.axes[-1].labels
        return space.ending_in(Axis("measurement", labels[: len(labels) // 3]))

    def add(self, name: str, sums: TensorVariable, **options: Any) -> TensorVariable:
        count = len(pm.modelcontext(None).coords[options["dims"][-1]])
        energy, photons, squares = (sums[..., k * count : (k + 1) * count] for k in range(3))
        noise = pt.maximum(model_data(f"{name}_electronic_noise", self.electronic_kev), FINEST_KEV)
        return Integrated(name, energy, photons, squares, noise, **options)


class EnergyIntegrating(Detector):
    """y is the energy of a Poisson number of absorbed photons plus electronic noise, in keV.

    For n(E) photons on average, its mean is Σ_E n(E)·E and its variance Σ_E n(E)·E² plus the
    noise's. `layers`, front first, makes a detector with a measurement for each layer.
    """

    powers = (1, 0, 2)

    model: Literal["energy-integrating"] = "energy-integrating"

    sensor_mm: Layers | None = None
    layers: Annotated[tuple[Layer, ...], Field(min_length=1, max_length=16)] | None = None
    electronic_noise_kev: Nonnegative = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.sensor_mm and self.layers:
            raise ValueError("give either sensor_mm or layers")
        return self

    def chances(self, beam: Spectrum, thresholds_kev: np.ndarray | None) -> dict[str, np.ndarray]:
        if thresholds_kev is not None:
            raise ValueError("an energy-integrating detector has no thresholds_kev")
        if not self.layers:
            return {"": _absorbed(self.sensor_mm, beam.energy_kev)}
        arriving, chances = np.ones(len(beam.energy_kev)), {}
        for number, layer in enumerate(self.layers, 1):
            arriving = arriving * transmission(layer.filters_mm, beam.energy_kev)
            chances[f"layer {number}"] = arriving * _absorbed(layer.sensor_mm, beam.energy_kev)
            arriving = arriving - chances[f"layer {number}"]
        return chances

    def law(self) -> NoiseLaw:
        return IntegratedNoise(electronic_kev=self.electronic_noise_kev)

    @property
    def _noise_kev(self) -> float:
        return max(float(self.electronic_noise_kev), FINEST_KEV)

    def least_variance(self, y: np.ndarray) -> np.ndarray:
        return self._noise_kev**2 + SOFTEST_KEV * np.maximum(y, 0)

    def check_flux(self, recorded: Callable[[int], np.ndarray]) -> None:
        """`recorded(k)` is the sum of Eᵏ for some patients. With next to no noise, a lone photon's
        energy could be read, and a normal does not describe that."""
        if self.electronic_noise_kev >= SMOOTHING_KEV:
            return
        count, energy, squares = (recorded(power) + 1e-300 for power in range(3))
        spread = np.sqrt(abs(squares / count - (energy / count) ** 2))
        few = (pdtr(FEW_PHOTONS, count) - np.exp(-count)) * (spread > self._noise_kev / 2)
        if (share := few.mean(0).max()) > RARE:
            raise ValueError(
                f"in {share:.0%} of the rays, the integrating detector absorbs only 1 to "
                f"{FEW_PHOTONS} photons, and has so little noise that it would read their "
                f"energies; give it electronic_noise_kev of at least {SMOOTHING_KEV}, as real ones "
                "have, or use a photon counter"
            )

    @property
    def omits(self) -> list[str]:
        noise = [] if self.electronic_noise_kev else ["electronic noise"]
        escape = [SCATTERING if self.sensor_mm or self.layers else PASSING]
        return ["Swank noise", "K-escape", "cross-talk", "afterglow", *noise, *escape]
