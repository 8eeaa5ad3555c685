"""What a detector records of a spectrum, in air and behind a patient."""

from typing import Any

import numpy as np
import xarray as xr

from idealobs.models.xray.attenuation import Layers, transmission
from idealobs.models.xray.spectral import Spectral
from idealobs.models.xray.tube import Exposure, Spectrum


def recorded(
    spectrum: Spectrum, patient_mm: Layers, detector: Any, thresholds_kev: Any = None
) -> xr.Dataset:
    """For one photon of the spectrum: those that each measurement records `in_air` and `behind`
    the patient, and all that are `sent` and `arriving`, by their true energy."""
    exposure = Exposure(spectrum=spectrum, photons=1, thresholds_kev=thresholds_kev)
    system = Spectral(exposures=(exposure,), detector=detector)
    sent, passing = system.on_grid(system.beams[0]), transmission(patient_mm, system.energy_kev)
    if not np.any(sent * passing):
        raise ValueError("no photons pass through the patient")
    labels = [name.removeprefix("exposure 1").strip() for name in system.coords["measurement"]]
    by_measurement = ("measurement", "energy_kev")
    return xr.Dataset(
        {
            "sent": ("energy_kev", sent),
            "arriving": ("energy_kev", sent * passing),
            "in_air": (by_measurement, system.spectra),
            "behind": (by_measurement, system.spectra * passing),
        },
        {"measurement": [label or "all" for label in labels], "energy_kev": system.energy_kev},
    )
