"""What a study's numbers do and do not mean."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.observers.catalogue import observer_named
from idealobs.studies.areas import RATIOS
from idealobs.studies.results import observer_notes
from idealobs.studies.study import Study
from idealobs.studies.verdict import Findings, listed

UNSTATED = "anything that its own equations leave out"
NO_MODEL = (
    "The study names code or data that results.nc does not hold, so the figures and notes about "
    "its "
    "models are left out. To get them, delete report.html and run the study again into this folder."
)


def _observers(stated: dict[str, Any], results: xr.DataTree, study: Study | None) -> list[str]:
    """Older results do not carry these notes, and have only built-in observers."""
    if "observer_notes" in results.attrs:
        return json.loads(results.attrs["observer_notes"])
    if study:
        return observer_notes(study)
    return [f"The observer “{name}” {observer_named(name).about}" for name in stated["observers"]]


def notes(stated: dict[str, Any], findings: Findings, study: Study | None) -> list[str]:
    lines = [
        "The AUC is the chance of telling which of two cases, one from each class, is H1: 0.5 is "
        "guessing and 1 is certainty.",
        *_observers(stated, findings.results, study),
    ]
    if (findings.summary["auc_basis"] == RATIOS).any():
        lines.append(
            "An exact observer's likelihood ratio gives each case's chance of being H1. Its AUC is "
            "found from those chances, which is more precise than counting the pairs that it ranks "
            "rightly. The counted AUC is a check, and is reported if the two disagree."
        )
    if stated["readers"] > 1:
        lines.append(
            f"Each random method was run {stated['readers']} times. The AUC is the mean over these "
            "readers, and its error covers both readers and cases."
        )
    if curve := findings.summary.attrs["curve"]:
        lines.append(
            f"The {curve.upper()} area is the AUC with each detection weighted by the utility of "
            "its "
            "estimate, which for a location is 1 if it is right. The ideal observer gives the "
            "estimate "
            "of highest expected utility, and rates the case by that times its likelihood ratio."
        )
    return lines


def model_notes(study: Study, findings: Findings) -> list[str]:
    lines = []
    if agents := study.task.agents:
        lines.append(
            f"Only the signal contains {listed(list(agents))}, so the objects themselves are told "
            "apart without fail: the intrinsic AUC is exactly 1."
        )
    if target := findings.summary.attrs["cramer_rao_of"]:
        lines.append(
            f"The Cramér-Rao SD is the least noise in an unbiased estimate of {target} for the "
            "median object, with the other variables unknown. It ignores the population, and is "
            "infinite where the measurements cannot separate the variables, or very large if only "
            "their variances can."
        )
    if spectral := study.rays:
        lines.append(
            "Each AUC is for one ray, not for an image or a scan. A scan sees a lesion along many "
            "rays, so use these values to rank protocols, not to predict clinical accuracy."
        )
        if study.dose:
            limit = study.dose.max_mas
            lines.append(
                f"Dose is matched: every protocol gives {study.dose}"
                + (f", and no exposure needs more than {limit:g} mAs." if limit else ".")
            )
        elif len(spectral) > 1 and (dose := findings.group("dose")):
            lines.append(_unmatched(dose))
    return lines


def omitted_table(study: Study) -> pd.DataFrame:
    """Systems that leave out the same physics share a row."""
    systems: dict[str, list[str]] = {}
    for name, system in study.imaging.items():
        effects = listed(system.omits, len(system.omits)) if system.omits else UNSTATED
        systems.setdefault(effects, []).append(name)
    rows = [(", ".join(names), effects) for effects, names in systems.items()]
    return pd.DataFrame(rows, columns=["System", "Not modelled"])


def _unmatched(dose: xr.Dataset) -> str:
    totals = dose.to_dataframe().groupby("protocol")[["photons", "energy_imparted_nj"]].sum()
    photons, energy = totals["photons"], totals["energy_imparted_nj"]
    if np.allclose(photons, photons.max(), rtol=1e-6):
        opening = (
            f"The protocols have equal counts ({photons.max():,.0f} photons a ray in air), not "
            "equal dose: a [dose] budget would match it."
        )
    else:
        opening = (
            f"The protocols have unequal counts ({photons.min():,.0f} to {photons.max():,.0f} "
            "photons a ray in air), and no [dose] budget."
        )
    if (ratio := energy.max() / energy.min()) < 1.005:
        return f"{opening} They impart the same energy."
    return f"{opening} {energy.idxmax()} imparts {ratio:.3g} times the energy of {energy.idxmin()}."
