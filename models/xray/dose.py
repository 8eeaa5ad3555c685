"""A dose budget, which makes X-ray protocols comparable."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from idealobs.models._core.parameters import Entry
from idealobs.models.scan.settings import ScanSettings
from idealobs.models.simulation import Simulator
from idealobs.models.systems.base import System
from idealobs.models.task import Task
from idealobs.models.xray.spectral import Spectral

PATIENTS = 4096  # objects over which the energy imparted is averaged
BODY_PHANTOM_CM = 32


def dosed_patients(task: Task) -> np.ndarray:
    return Simulator(task, [], 0, "dose").draw(0, 0, PATIENTS).x


class Dose(Entry):
    """What each system may spend, over all its exposures. Give one of the first three.

    Parameters
    ----------
    air_kerma_ugy
        The air kerma at the isocentre, in µGy: of one ray, or of a scan's whole turn.
    energy_imparted_nj
        For one ray: the population's mean energy imparted, in nJ.
    ctdi_vol_mgy
        For a scan: CTDIvol, in mGy.
    phantom_cm
        The diameter of the CTDI phantom, in cm. By default it is 32.
    max_mas
        The most that one exposure may need, in mAs.
    """

    air_kerma_ugy: PositiveFloat | None = None
    energy_imparted_nj: PositiveFloat | None = None
    ctdi_vol_mgy: PositiveFloat | None = None
    phantom_cm: Literal[16, 32] | None = None
    max_mas: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.air_kerma_ugy, self.energy_imparted_nj, self.ctdi_vol_mgy].count(None) != 2:
            raise ValueError(
                "give either air_kerma_ugy or energy_imparted_nj, or for a scan ctdi_vol_mgy"
            )
        return self

    @property
    def phantom(self) -> int:
        return self.phantom_cm or BODY_PHANTOM_CM

    def __str__(self) -> str:
        if self.ctdi_vol_mgy:
            return f"a CTDIvol of {self.ctdi_vol_mgy:g} mGy in the {self.phantom} cm phantom"
        if self.air_kerma_ugy:
            return f"an air kerma of {self.air_kerma_ugy:g} µGy at the isocentre"
        return f"a mean energy imparted of {self.energy_imparted_nj:g} nJ a ray"

    def spend(self, task: Task, system: System) -> Any:
        """The system with the budget shared between its exposures."""
        system = task.bind(system)
        if not isinstance(system, Spectral | ScanSettings):
            raise ValueError("a dose budget is for spectral systems and scanners")
        shares = _shares(system)
        if self.air_kerma_ugy:
            amounts = [{"air_kerma_ugy": share * self.air_kerma_ugy} for share in shares]
        elif isinstance(system, ScanSettings):
            if not self.ctdi_vol_mgy:
                raise ValueError("energy_imparted_nj is for one ray; give a scan's ctdi_vol_mgy")
            if np.isnan(each := system.ctdi_mgy_per_mas(self.phantom)).any():
                number = np.isnan(each).argmax() + 1
                raise ValueError(f"exposure {number}: CTDIvol needs kvp, or photons_per_mas_mm2")
            amounts = [{"mas": mas} for mas in shares * self.ctdi_vol_mgy / each]
        elif self.ctdi_vol_mgy:
            raise ValueError("ctdi_vol_mgy is for a ct-scan; give one ray's air_kerma_ugy")
        else:
            each = system.imparted_nj_per_photon(dosed_patients(task))
            photons = shares * self.energy_imparted_nj / each
            amounts = [{"photons": count} for count in photons]
        pairs = zip(system.exposures, amounts, strict=True)
        return system.changed(exposures=[exposure.giving(**amount) for exposure, amount in pairs])

    def tube_load(self, system: System) -> np.ndarray:
        """Each exposure's mAs as a fraction of the limit."""
        if self.max_mas and isinstance(system, ScanSettings):
            return system.mas / self.max_mas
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


def _shares(system: Spectral | ScanSettings) -> np.ndarray:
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
