"""A dose budget, which makes X-ray protocols comparable."""

from typing import Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from idealobs.models._core.parameters import Entry
from idealobs.models.simulation import Simulator
from idealobs.models.systems.base import System
from idealobs.models.task import Task
from idealobs.models.xray.spectral import Spectral

PATIENTS = 4096  # objects over which the energy imparted is averaged


def dosed_patients(task: Task) -> np.ndarray:
    return Simulator(task, [], 0, "dose").draw(0, 0, PATIENTS).x


class Dose(Entry):
    """What each system may spend on one ray, over all its exposures: air kerma at the isocentre,
    or the population's mean energy imparted. `max_mas` is the most that one exposure may need."""

    air_kerma_ugy: PositiveFloat | None = None
    energy_imparted_nj: PositiveFloat | None = None
    max_mas: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.air_kerma_ugy is None) == (self.energy_imparted_nj is None):
            raise ValueError("give either air_kerma_ugy or energy_imparted_nj")
        return self

    def __str__(self) -> str:
        if self.air_kerma_ugy:
            return f"an air kerma of {self.air_kerma_ugy:g} µGy at the isocentre"
        return f"a mean energy imparted of {self.energy_imparted_nj:g} nJ a ray"

    def spend(self, task: Task, system: System) -> Spectral:
        """The system with the budget shared between its exposures."""
        system = task.bind(system)
        if not isinstance(system, Spectral):
            raise ValueError("a dose budget is for spectral systems")
        shares = _shares(system)
        if self.air_kerma_ugy:
            amounts = [{"air_kerma_ugy": share * self.air_kerma_ugy} for share in shares]
        else:
            each = system.imparted_nj_per_photon(dosed_patients(task))
            photons = shares * self.energy_imparted_nj / each
            amounts = [{"photons": count} for count in photons]
        pairs = zip(system.exposures, amounts, strict=True)
        return system.changed(exposures=[exposure.giving(**amount) for exposure, amount in pairs])

    def tube_load(self, system: System) -> np.ndarray:
        """Each exposure's mAs as a fraction of the limit."""
        if self.max_mas is None or not isinstance(system, Spectral):
            return np.zeros(1)
        mas = [b.photons.sum() / system.photons_per("mas", k) for k, b in enumerate(system.beams)]
        return np.array(mas) / self.max_mas

    def check(self, system: System) -> None:
        if (load := self.tube_load(system)).max() > 1:
            raise ValueError(
                f"exposure {load.argmax() + 1} needs {load.max() * self.max_mas:.4g} mAs for its "
                f"share of the dose, which is above max_mas = {self.max_mas:g}"
            )


def _shares(system: Spectral) -> np.ndarray:
    for number, exposure in enumerate(system.exposures, 1):
        if fixed := exposure.amounts.keys() - {"dose_share"}:
            raise ValueError(
                f"exposure {number} has {fixed.pop()}, but the [dose] budget sets its amount; "
                "remove that key, or give a dose_share"
            )
    shares = np.array([exposure.dose_share or 0.0 for exposure in system.exposures])
    left, unstated = 1 - shares.sum(), shares == 0
    if left < 1e-9 if unstated.any() else abs(left) > 0.011:
        rest = " and leave nothing for the others" if unstated.any() else ", not 1"
        raise ValueError(f"the dose_share values sum to {shares.sum():g}{rest}")
    shares[unstated] = left / max(unstated.sum(), 1)
    return shares / shares.sum()
