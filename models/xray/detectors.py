"""X-ray detectors: what a photon of each energy adds to each measurement."""

from abc import abstractmethod
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from idealobs.models._core.parameters import Entry, Nonnegative, Positive, from_file
from idealobs.models._core.priors import may_vary, nominal
from idealobs.models._core.symbolic import is_tensor, maths
from idealobs.models.xray.attenuation import Layers, transmission
from idealobs.models.xray.integrators import Integrator
from idealobs.models.xray.pulses import DeadTime, Pulses, bin_labels, counted
from idealobs.models.xray.readout import Counter, Readout
from idealobs.models.xray.response import Response, share_above
from idealobs.models.xray.tube import Spectrum
from idealobs.models.zoo import registered

FWHM_IN_SDS = np.sqrt(8 * np.log(2))
FINEST_KEV = 1.0  # the least noise of an integrator: a spectrum's bins are no finer
SHORTEST_VIEW = 100  # in dead times
PASSING, SCATTERING = "photons that pass the sensor", "Compton scatter in the sensor"


def _absorbed(sensor_mm: Layers | None, energy_kev: np.ndarray) -> np.ndarray:
    return 1 - transmission(sensor_mm, energy_kev) if sensor_mm else np.ones(len(energy_kev))


class Detector(Entry):
    """What the photons of each energy add to each measurement. A subclass writes `chances`.

    Unless it says otherwise, a measurement is a Poisson count of the photons that it records.
    """

    @abstractmethod
    def chances(self, beam: Spectrum, thresholds_kev: np.ndarray | None) -> dict[str, np.ndarray]:
        """For each measurement, by label: the chance that a photon of each energy is recorded."""

    def readout(self, beam: Spectrum, thresholds_kev: Any, view_ms: Any = None) -> Readout:
        """The mean, covariance and noise law of one exposure's measurements."""
        chances = self.chances(beam, thresholds_kev)
        return Counter(tuple(chances), maths(rows := [*chances.values()]).stack(rows))

    @property
    def omits(self) -> list[str]:
        """The physics of a real detector that it leaves out, for the report."""
        return []


AnyDetector = Annotated[Detector, registered("detector")]


class Counting(Detector):
    """A detector that sorts pulses into bins, perhaps with a dead time."""

    dead_time_ns: Nonnegative | None = None
    pixels_a_ray: Positive = 1
    pile_up: Literal["non-paralysable", "paralysable"] = "non-paralysable"

    @abstractmethod
    def pulses(self, beam: Spectrum, thresholds_kev: Any) -> Pulses: ...

    @property
    def counters_a_ray(self) -> Any:
        return self.pixels_a_ray

    def chances(self, beam: Spectrum, thresholds_kev: np.ndarray | None) -> dict[str, np.ndarray]:
        pulses = self.pulses(beam, thresholds_kev)
        bins = pulses.expected(pulses.in_bins(thresholds_kev))
        return {label: bins[k] for k, label in enumerate(bin_labels(thresholds_kev))}

    def readout(self, beam: Spectrum, thresholds_kev: Any, view_ms: Any = None) -> Readout:
        pulses, dead = self.pulses(beam, thresholds_kev), self._dead_time(view_ms)
        if dead is None and pulses.pairs is None:
            return super().readout(beam, thresholds_kev)
        if type(self).chances is not Counting.chances:
            raise ValueError(
                f"{type(self).__name__} has its own `chances`, which cannot say how pulses pile up "
                "or are shared; write `pulses` instead"
            )
        return counted(pulses, thresholds_kev, dead)

    def _dead_time(self, view_ms: Any) -> DeadTime | None:
        if not nominal(self.dead_time_ns):
            return None
        if view_ms is None:
            raise ValueError("dead_time_ns needs the system's view_ms, the time of one measurement")
        if 1e6 * nominal(view_ms) < SHORTEST_VIEW * nominal(self.dead_time_ns):
            raise ValueError(
                f"a view of {nominal(view_ms):g} ms is under {SHORTEST_VIEW} times the dead time "
                f"of {nominal(self.dead_time_ns):g} ns"
            )
        share = self.dead_time_ns / (1e6 * view_ms)
        return DeadTime(share, self.counters_a_ray, self.pile_up == "paralysable")

    @property
    def omits(self) -> list[str]:
        return ["the shape of a pulse"] if self.dead_time_ns else ["pile-up", "dead time"]


class PhotonCounting(Counting):
    """A perfect counter, or one with a stated resolution or response.

    Parameters
    ----------
    sensor_mm
        The sensor's thickness in mm, by material. Without it, no photon escapes.
    resolution_fwhm_kev
        The FWHM of a normal error in the recorded energy, in keV.
    response
        In place of that, a table of the counts that each absorbed photon leaves.
    dead_time_ns
        The time after a count within which further pulses pile up on it, in ns.
    pixels_a_ray
        How many counters share a ray's photons evenly. It matters only with a dead time.
    pile_up
        Whether a pulse within the dead time starts it again (`paralysable`) or not.
    """

    model: Literal["photon-counting"] = "photon-counting"

    sensor_mm: Layers | None = None
    resolution_fwhm_kev: Nonnegative = 0
    response: Annotated[Response | None, from_file("response")] = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.response and self.resolution_fwhm_kev:
            raise ValueError("a response includes the resolution; give only one of them")
        return self

    def pulses(self, beam: Spectrum, thresholds_kev: Any) -> Pulses:
        energy_kev, absorbed = beam.energy_kev, _absorbed(self.sensor_mm, beam.energy_kev)
        if self.response:
            return self.response.pulses(beam)._replace(absorbed=absorbed)
        sd = self.resolution_fwhm_kev / FWHM_IN_SDS

        def above(edges: Any) -> Any:
            if is_tensor(sd) or sd:
                return maths(edges, sd).ndtr((energy_kev - edges[:, None]) / sd)
            return share_above(energy_kev, beam.bin_kev, edges)

        return Pulses(energy_kev, above, absorbed)

    @property
    def omits(self) -> list[str]:
        double = [] if self.response and self.response.shared else ["double counting"]
        if not double and self.response and self.response.covariance is None:
            double = ["the true covariance of double counts, which the response does not give"]
        sharing = [] if self.response else ["charge sharing", "K-escape"]
        blur = [] if self.response or self.resolution_fwhm_kev else ["finite energy resolution"]
        escape = [] if self.response else [SCATTERING if self.sensor_mm else PASSING]
        return [*super().omits, *double, *sharing, *blur, *escape]


class Layer(Entry):
    """One sensor of a stack.

    Parameters
    ----------
    sensor_mm
        Its thickness in mm, by material.
    filters_mm
        Whatever lies between it and the one before, in mm by material.
    """

    sensor_mm: Annotated[Layers, Field(min_length=1)]
    filters_mm: Layers = Field(default_factory=dict)


class EnergyIntegrating(Detector):
    """y is the energy of a Poisson number of absorbed photons plus electronic noise, in keV.

    For n(E) photons on average, its mean is Σ_E n(E)·E and its variance Σ_E n(E)·E² plus the
    noise's.

    Parameters
    ----------
    sensor_mm
        The sensor's thickness in mm, by material. Without it, no photon escapes.
    layers
        In place of that, a stack of sensors, front first, each with its own measurement.
    electronic_noise_kev
        The SD of the noise in one measurement, in keV.
    optical_swank
        The Swank factor of the light that a given absorbed energy yields, with no unit. It divides
        Σ_E n(E)·E².
    """

    model: Literal["energy-integrating"] = "energy-integrating"

    sensor_mm: Layers | None = None
    layers: Annotated[tuple[Layer, ...], Field(min_length=1, max_length=16)] | None = None
    electronic_noise_kev: Nonnegative = 0
    optical_swank: Annotated[float, Field(ge=0.1, le=1), may_vary] | None = None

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

    def readout(self, beam: Spectrum, thresholds_kev: Any, view_ms: Any = None) -> Readout:
        counter = super().readout(beam, thresholds_kev)
        factors = beam.energy_kev, 1.0, beam.energy_kev**2 / self._swank
        sums = [counter.weights * factor for factor in factors]
        return Integrator(counter.labels, maths(sums).concatenate(sums), self._noise_kev)

    @property
    def _swank(self) -> Any:
        return 1.0 if self.optical_swank is None else self.optical_swank

    @property
    def _noise_kev(self) -> Any:
        return maths(self.electronic_noise_kev).maximum(self.electronic_noise_kev, FINEST_KEV)

    @property
    def omits(self) -> list[str]:
        noise = [] if self.electronic_noise_kev else ["electronic noise"]
        escape = [SCATTERING if self.sensor_mm or self.layers else PASSING]
        swank = ["Swank noise"] if self._swank == 1 else []
        return [*swank, "K-escape", "cross-talk", "afterglow", *noise, *escape]
