"""What each X-ray protocol costs."""

from contextlib import suppress

import numpy as np
import xarray as xr

from idealobs.models.xray.detectors import EnergyIntegrating
from idealobs.models.xray.dose import imparted_nj_per_photon
from idealobs.models.xray.spectral import Spectral
from idealobs.studies.study import Study

UNITS = ("photons", "mas", "air_kerma_ugy")


def dose_table(study: Study) -> xr.Dataset | None:
    """A row for each exposure of each spectral system. An amount that cannot be known is NaN."""
    rows = []
    for name, system in study.imaging.items():
        if isinstance(system, Spectral):
            imparted = imparted_nj_per_photon(study.task, system)
            fewest = _fewest_integrated(study, system)
            for index, beam in enumerate(system.beams):
                photons, amounts = beam.photons.sum(), dict.fromkeys(UNITS, np.nan)
                for unit in UNITS:
                    with suppress(ValueError):
                        amounts[unit] = photons / system.photons_per(unit, index)
                rows.append(
                    {"protocol": name, "number": index + 1, "mean_energy_kev": beam.mean_energy_kev}
                    | amounts
                    | {"energy_imparted_nj": photons * imparted[index], "fewest_integrated": fewest}
                )
    columns = {key: ("exposure", [row[key] for row in rows]) for key in (rows[0] if rows else ())}
    return xr.Dataset(columns) if rows else None


def _fewest_integrated(study: Study, system: Spectral) -> float:
    """The median number of photons in an integrating detector's faintest measurement."""
    if not isinstance(system.detector, EnergyIntegrating):
        return np.nan
    return np.median(system.recorded(study.task.h0.examples(256)), 0).min()
