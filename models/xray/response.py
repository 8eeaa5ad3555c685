"""A photon counter's measured or simulated energy response."""

from functools import cached_property
from itertools import permutations
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from idealobs.models._core.parameters import Entry, Matrices, Matrix, Vector
from idealobs.models._core.symbolic import maths
from idealobs.models.xray.attenuation import check_energies
from idealobs.models.xray.pulses import Pulses
from idealobs.models.xray.tube import Spectrum

ROUNDING = 1e-3  # by which a row of printed probabilities may exceed 1
UNCOVERED = 0.05  # of a beam may be softer than the table; next to none of that leaves a patient
MAX_PAIRS = 40_000_000  # incident energies times recorded ones squared, if photons are shared
MAX_COUNTS = 10  # from one photon


def share_above(energy_kev: np.ndarray, bin_kev: float | None, edges: np.ndarray) -> np.ndarray:
    """(edge, energy): how much of each energy's bin lies at or above each edge."""
    gap = energy_kev - edges[:, None]
    return maths(gap).clip(gap / bin_kev + 0.5, 0, 1) if bin_kev else 1.0 * (gap >= 0)


class Response(Entry):
    """The counts that one photon leaves, in all the pixels together.

    If a row sums to more than 1 and there is no `covariance`, a photon is taken to leave all its
    energy or none, in as few counts as the means allow, with its highest count beside its lowest.

    Parameters
    ----------
    incident_kev
        The photon's energy in each row, in keV, rising.
    recorded_kev
        The recorded energy in each column, in keV, rising.
    chance
        The mean number of counts at each recorded energy, for one photon of each incident energy.
    covariance
        For one photon of each incident energy, the covariance of its counts at two recorded ones.
        It has no unit.
    """

    incident_kev: Vector
    recorded_kev: Vector
    chance: Matrix
    covariance: Matrices | None = None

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
        kept = self.chance.sum(0) @ self.recorded_kev / max(self.incident_kev.sum(), 1e-9)
        if counts.max() > MAX_COUNTS or (self.shared and kept > 1.05):
            raise ValueError(
                f"a photon of {self.incident_kev[counts.argmax()]:g} keV gives {counts.max():.4g} "
                f"counts; they may be at most {MAX_COUNTS}, with no more energy than the photon has"
            )
        if self.shared and self.chance.size * len(self.recorded_kev) > MAX_PAIRS:
            raise ValueError(
                "where a photon can give several counts, the rows times the square of the columns "
                f"may be at most {MAX_PAIRS:,}; use wider steps of energy"
            )
        if self.covariance is not None:
            self._check_covariance(self.covariance)
        return self

    def _check_covariance(self, covariance: np.ndarray) -> None:
        if covariance.shape != (shape := (*self.chance.shape, len(self.recorded_kev))):
            raise ValueError(f"the covariance must have the shape {shape}, not {covariance.shape}")
        if abs(covariance - covariance.mT).max() > ROUNDING * abs(covariance).max():
            raise ValueError("the covariance must be symmetric in its two recorded energies")
        slack = ROUNDING * self.chance.max(1)
        wrong = np.linalg.eigvalsh(covariance)[:, 0] < -slack
        if (wrong := wrong | (self._stated_pairs().min((1, 2)) < -slack)).any():
            raise ValueError(
                f"at {self.incident_kev[wrong.argmax()]:g} keV, no whole counts with those means "
                "can have that covariance"
            )
        # A photon's counts cannot add up to much more than its energy.
        spread = np.sqrt(abs(self.recorded_kev @ covariance @ self.recorded_kev))
        if np.median(spread / np.maximum(self.incident_kev, 1)) > 0.55:
            raise ValueError(
                "the recorded energy varies more than one photon's can, as it would for a Poisson "
                "number of them; subtract the product of the two means from the covariance"
            )

    @property
    def shared(self) -> bool:
        """Whether a photon can give more than one count."""
        return self.covariance is not None or self.chance.sum(1).max() > 1 + ROUNDING

    def _stated_pairs(self) -> np.ndarray:
        rest = self.chance[:, None, :] - np.eye(len(self.recorded_kev))
        return self.covariance + self.chance[..., None] * rest

    @cached_property
    def _pairs(self) -> np.ndarray | None:
        if self.covariance is not None:
            return self._stated_pairs()
        if not self.shared:
            return None
        kept = self.chance @ self.recorded_kev / np.maximum(self.incident_kev, 1e-9)
        absorbed = np.maximum(kept, self.chance.sum(1) / MAX_COUNTS).clip(1e-12, 1)
        rows = zip(self.chance, absorbed, strict=True)
        return np.array([share * _folded(counts / share) for counts, share in rows])

    def pulses(self, beam: Spectrum) -> Pulses:
        energy, known = beam.energy_kev, self.incident_kev
        softer = np.average(energy < known[0], weights=beam.photons)
        if softer > UNCOVERED or (highest := energy[beam.photons > 0][-1]) > known[-1] + 1:
            reach = f"{softer:.0%} of it is softer" if softer > UNCOVERED else f"{highest:g} keV"
            raise ValueError(
                f"the response covers {known[0]:g} to {known[-1]:g} keV, but the spectrum goes "
                f"beyond that ({reach})"
            )
        width = np.diff(self.recorded_kev).min(initial=np.ptp(self.recorded_kev))
        blend = np.array([np.interp(energy, known, row, left=0) for row in np.eye(len(known))]).T

        def above(edges: Any) -> Any:
            return share_above(self.recorded_kev, beam.bin_kev and width, edges)

        return Pulses(self.recorded_kev, above, 1.0, blend, self.chance[None], self._pairs)


def _folded(counts: np.ndarray) -> np.ndarray:
    """The ordered pairs of one photon's counts. Their means are laid end to end from the highest
    energy down, and folded to and fro over [0, 1]. A photon gives those at one random place."""
    ends = np.cumsum(counts[::-1])
    breaks = np.unique(np.r_[0, 1, 1 - abs(ends % 2 - 1)])
    places, chances = (breaks[1:] + breaks[:-1]) / 2, np.diff(breaks)
    at = [
        len(counts) - 1 - np.searchsorted(ends, fold + (1 - places if fold % 2 else places))
        for fold in range(int(ends[-1]) + 1)
    ]
    pairs = np.zeros((len(counts) + 1,) * 2)  # the last index is for a place beyond the end
    for first, second in permutations(at, 2):
        np.add.at(pairs, (first, second), chances)
    return pairs[:-1, :-1]
