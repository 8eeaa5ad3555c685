"""What a study's numbers do and do not mean."""

import numpy as np
import xarray as xr

from idealobs.models.spectral import Spectral
from idealobs.observers.catalogue import observer_named
from idealobs.studies.study import Study
from idealobs.studies.verdict import Findings, listed


def notes(study: Study, findings: Findings) -> list[str]:
    lines = [
        "The AUC is the chance of telling which of two cases, one from each class, is H1: 0.5 is "
        "guessing and 1 is certainty.",
        *(f"The observer “{name}” {observer_named(name).about}" for name in study.observers),
    ]
    if "cio" in study.observers:
        lines.append(
            f"“cio” was trained on {study.training.backgrounds:,} backgrounds, none of them among "
            f"the cases, through {study.training.channels} channels."
        )
    if study.readers > 1:
        lines.append(
            f"Each chain was run {study.readers} times. The AUC is the mean over these readers, "
            "and its error is Gallas's one-shot estimate, which covers both readers and cases."
        )
    if agents := study.task.agents:
        lines.append(
            f"Only the signal contains {listed(list(agents))}, so the objects themselves are told "
            "apart without fail: the intrinsic AUC is exactly 1."
        )
    if target := findings.summary.attrs["cramer_rao_of"]:
        lines.append(
            f"The Cramér-Rao SD is the least noise in an unbiased estimate of {target} for the "
            "median object, with the other variables unknown. It ignores the population, and is "
            "infinite where the measurements cannot separate the variables."
        )
    spectral = [system for system in study.imaging.values() if isinstance(system, Spectral)]
    if spectral:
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
        lines.append(_omitted(spectral))
    return lines


def _omitted(systems: list[Spectral]) -> str:
    effects = dict.fromkeys(effect for system in systems for effect in system.detector.omits)
    plain = not all(system.scatter_to_air for system in systems)
    effects["scatter" if plain else "the dependence of scatter on the patient"] = None
    effects["the change of a bowtie's thickness across the fan"] = None
    where = " for at least one of the systems" if len(systems) > 1 else ""
    return f"Not modelled{where}: {listed(list(effects), most=len(effects))}."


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
