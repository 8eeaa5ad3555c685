"""A photon counter's measured or simulated energy response."""

from typing import Self

import numpy as np
from pydantic import model_validator

from idealobs.models._core.parameters import Entry, Matrix, Vector
from idealobs.models._core.symbolic import maths
from idealobs.models.xray.attenuation import check_energies
from idealobs.models.xray.tube import Spectrum

ROUNDING = 1e-3  # by which a row of printed probabilities may exceed 1
UNCOVERED = 0.05  # of a beam may be softer than the table; next to none of that leaves a patient


def share_above(energy_kev: np.ndarray, bin_kev: float | None, edges: np.ndarray) -> np.ndarray:
    """(edge, energy): how much of each energy's bin lies at or above each edge."""
    gap = energy_kev - edges[:, None]
    return maths(gap).clip(gap / bin_kev + 0.5, 0, 1) if bin_kev else 1.0 * (gap >= 0)


class Response(Entry):
    """`chance[i, j]`: that a photon of `incident_kev[i]` gives a count at `recorded_kev[j]`."""

    incident_kev: Vector
    recorded_kev: Vector
    chance: Matrix

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_energies(self.incident_kev, lowest=0)
        check_energies(self.recorded_kev, lowest=0)
        if self.chance.shape != (len(self.incident_kev), len(self.recorded_kev)):
            raise ValueError("give a row for each incident energy, a column for each recorded one")
        if self.chance.min() < 0:
            raise ValueError(f"a chance cannot be negative, and one is {self.chance.min():g}")
        counts = self.chance.sum(1)
        if self.chance.sum(0) @ self.recorded_kev > 1.05 * counts @ self.incident_kev:
            raise ValueError(
                "it records more energy than arrives: the rows must be the incident energies, and "
                "the columns the recorded ones"
            )
        if counts.max() > 1 + ROUNDING:
            raise ValueError(
                f"a photon of {self.incident_kev[counts.argmax()]:g} keV gives {counts.max():.4g} "
                "counts. More than one count a photon makes the bins dependent, which is not "
                "modelled: each row must sum to 1 or less"
            )
        return self

    def above(self, beam: Spectrum, edges: np.ndarray) -> np.ndarray:
        """(edge, energy): the chance that a photon of the beam is recorded at or above an edge."""
        energy, known = beam.energy_kev, self.incident_kev
        softer = np.average(energy < known[0], weights=beam.photons)
        if softer > UNCOVERED or (highest := energy[beam.photons > 0][-1]) > known[-1] + 1:
            reach = f"{softer:.0%} of it is softer" if softer > UNCOVERED else f"{highest:g} keV"
            raise ValueError(
                f"the response covers {known[0]:g} to {known[-1]:g} keV, but the spectrum goes "
                f"beyond that ({reach})"
            )
        width = np.diff(self.recorded_kev).min(initial=np.ptp(self.recorded_kev))
        rows = share_above(self.recorded_kev, beam.bin_kev and width, edges) @ self.chance.T
        return rows @ np.array(
            [np.interp(energy, known, row, left=0) for row in np.eye(len(known))]
        )
