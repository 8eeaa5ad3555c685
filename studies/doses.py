"""What each X-ray protocol costs, and the dose at which one system matches another."""

from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.optimize import brentq

from idealobs.models.detectors import EnergyIntegrating
from idealobs.models.dose import imparted_nj_per_photon
from idealobs.models.entry import unknown
from idealobs.models.spectral import Spectral
from idealobs.models.systems import System
from idealobs.observers.auc import expected_auc
from idealobs.studies.errors import place
from idealobs.studies.runner import runner
from idealobs.studies.study import Study

UNITS = ("photons", "mas", "air_kerma_ugy")
WIDEST_FACTOR = 1024
GROUPS = 20  # of cases, whose spread gives the interval
SLOPE_STEP = 0.2  # in log dose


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


class Match(NamedTuple):
    """A multiple of a system's dose, with a 95% interval. It is infinite if no dose up to 1,024
    times is enough, and 0 if a 1,024th still is."""

    factor: float
    low: float
    high: float


def matching_dose(study: Study, system: str, target: str, client: Any = None) -> Match:
    """The dose at which `system` has the ideal AUC that `target` has at its own."""
    for name in system, target:
        if name not in study.systems:
            raise unknown("system", name, study.systems)
    if study.cases < 5 * GROUPS:
        raise ValueError(f"matching a dose needs at least {5 * GROUPS} cases in each class")
    study.check()

    def log_misses(imaging: System) -> np.ndarray:
        """log(1 − AUC) over all the cases, and then over each group."""
        alone = study.changed(systems={system: imaging}, dose=None, readers=1, observers=["ideal"])
        log_lr = runner(client).rate(alone, [(system, "ideal")], "match")["log_lr"].values.ravel()
        groups = [log_lr, *(log_lr[k::GROUPS] for k in range(GROUPS))]
        return np.log([max(1 - expected_auc(group), 1e-15) for group in groups])

    with place(f"system {system!r}"):
        study.imaging[system].at_dose(1)  # a system without a dose fails here, before any work
    goal = log_misses(study.imaging[target])
    if goal[0] < np.log(1e-6):
        raise ValueError(f"{target!r} has an AUC of 1, which gives nothing to match")

    @cache
    def lead(log_factor: float) -> np.ndarray:
        return goal - log_misses(study.imaging[system].at_dose(np.exp(log_factor)))

    step, near = np.log(4) * (-1 if lead(0.0)[0] > 0 else 1), 0.0
    while lead(near + step)[0] * step < 0:
        near += step
        if abs(near) > np.log(WIDEST_FACTOR - 1):
            return Match(*[np.inf if step > 0 else 0.0] * 3)
    root = brentq(lambda log_factor: lead(log_factor)[0], near, near + step, xtol=0.003)
    slope = (lead(root + SLOPE_STEP)[0] - lead(root - SLOPE_STEP)[0]) / (2 * SLOPE_STEP)
    reach = 2.09 * lead(root)[1:].std(ddof=1) / np.sqrt(GROUPS) / max(slope, 1e-9)  # Student's t
    return Match(*map(float, np.exp(root + np.minimum(reach, 50) * np.array([0, -1, 1]))))
