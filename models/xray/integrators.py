"""The readout of a detector that adds up the energy that it absorbs, in keV."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import pdtr

from idealobs.models.xray._arrays import decorrelated, diagonal_matrix, unfolded
from idealobs.models.xray.integrated import Bright, BrightLayered, Integrated, Layered
from idealobs.models.xray.readout import RARE, Law, Readout

SOFTEST_KEV = 10  # below the mean energy of any beam that has crossed a patient
SMOOTHING_KEV = 60  # this much noise hides the shape of any spectrum
FEW_PHOTONS, MANY_PHOTONS = 3, 100


@dataclass(frozen=True, eq=False)
class Integrator(Readout):
    """The sums are each layer's energy, its photons, and their squared signals."""

    noise_kev: Any
    bright: bool = False  # whether the sum over the number of photons gives way to a series

    independent: ClassVar[bool] = True
    groups: ClassVar[int] = 3
    data = ("noise_kev",)

    @property
    def recorded(self) -> np.ndarray:
        return self.weights[self.size : 2 * self.size]

    def _sums(self, sums: Any) -> list[Any]:
        return [sums[..., k * self.size : (k + 1) * self.size] for k in range(3)]

    def variance(self, sums: Any) -> Any:
        return self._sums(sums)[2] + self.noise_kev**2

    def covariance(self, sums: Any) -> Any:
        return diagonal_matrix(self.variance(sums), self.size)

    def law(self, sums: Any) -> Law:
        return Bright if self.bright else Integrated, (*self._sums(sums), self.noise_kev)

    def near(self, sums: np.ndarray) -> Self:
        many = np.quantile(self._sums(sums)[1].min(1), 0.1) >= MANY_PHOTONS
        return replace(self, bright=True) if many else self

    def check(self, y: np.ndarray) -> None:
        """Any finite value can occur."""

    def least_variance(self, y: np.ndarray) -> np.ndarray:
        return self.noise_kev**2 + SOFTEST_KEV * np.maximum(y, 0)

    def check_flux(self, sums: np.ndarray) -> None:
        """With next to no noise, a lone photon's energy could be read, and a normal does not
        describe that."""
        if self.noise_kev >= SMOOTHING_KEV:
            return
        energy, count, squares = self._sums(sums + 1e-300)
        spread = np.sqrt(abs(squares / count - (energy / count) ** 2))
        few = (pdtr(FEW_PHOTONS, count) - np.exp(-count)) * (spread > self.noise_kev / 2)
        if (share := few.mean(0).max()) > RARE:
            raise ValueError(
                f"in {share:.0%} of the rays, the integrating detector absorbs only 1 to "
                f"{FEW_PHOTONS} photons, and has so little noise that it would read their "
                f"energies; give it electronic_noise_kev of at least {SMOOTHING_KEV}, as real ones "
                "have, or use a photon counter"
            )


class SharingIntegrator(Integrator):
    """A photon can leave energy in several layers. The last sums are the upper triangle of the
    products of two layers' energies, with zeros on its diagonal."""

    independent, groups = False, 0

    @property
    def sums(self) -> int:
        return self.size * (self.size + 7) // 2

    def covariance(self, sums: Any) -> Any:
        return super().covariance(sums) + unfolded(sums[..., 3 * self.size :], self.size)

    def law(self, sums: Any) -> Law:
        energy, count, _ = self._sums(sums)
        unmixing, variances = decorrelated(self.covariance(sums), self.size)
        noise = self.noise_kev + 0 * energy
        kind = BrightLayered if self.bright else Layered
        return kind, (energy, count, abs(variances - noise**2), noise, unmixing)
